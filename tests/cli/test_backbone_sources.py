"""Each source's size, output and normalisation, on tiny untrained networks."""

import json

import keras
import numpy as np
import pytest

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.models import normalisation


@pytest.fixture
def hub():
    return pytest.importorskip("keras_hub", reason='needs pip install ".[hub]"')


def load_backbone(source, size=None, pixels="auto"):
    return kc.CapsNet.from_backbone(source, 2, size, pixels).backbone


def saved(folder, model):
    model.save(folder / "net.keras")
    return str(folder / "net.keras")


def white(backbone):
    return np.ravel(backbone.layers[1](np.ones((1, 1, 1, 3), "float32")))


def test_a_text_encoder_gets_one_message_and_works_when_wrapped(tmp_path):
    inputs = {name: keras.Input((None,), name=name) for name in ("token_ids", "padding_mask")}
    words = keras.layers.Embedding(9, 4)(inputs["token_ids"])
    encoder = keras.Model(inputs, words * inputs["padding_mask"][..., None])
    with pytest.raises(UserError, match="one input.*token_ids.*CapsuleModel"):
        kc.CapsNet((6,), 2, backbone=encoder, decoder=False, value_range=None)
    with pytest.raises(UserError, match="takes text.*CapsuleModel"):
        kc.CapsNet.from_backbone(saved(tmp_path, encoder), 2)

    ids = keras.Input((6,), dtype="int32")
    wrapped = keras.Model(ids, encoder({"token_ids": ids, "padding_mask": ids > 0}))
    model = kc.CapsNet((6,), 2, backbone=wrapped, decoder=False, value_range=None)
    assert model(np.ones((1, 6))).shape == (1, 2)


def test_a_backbone_that_cannot_take_the_input_gets_one_message(tmp_path):
    network = keras.Sequential([keras.Input((None, None, 3)), keras.layers.Conv2D(2, 9)])
    with pytest.raises(UserError, match=r"cannot be called on .*\(12, 12, 1\)"):
        kc.CapsNet((12, 12, 1), 2, backbone=network)
    with pytest.raises(UserError, match="cannot be called on .*4×4.*`image_size`"):
        load_backbone(saved(tmp_path, network), (4, 4))


def test_the_deepest_stage_is_taken_and_rival_maps_are_refused(tmp_path):
    x = keras.Input((8, 8, 3))
    stem, first, second = (keras.layers.Conv2D(n, 1, s)(x) for n, s in [(9, 1), (4, 2), (5, 2)])
    stages = keras.Model(x, {"stem": stem, "stage1": first, "stage2": second})
    assert load_backbone(saved(tmp_path, stages)).output_shape == (None, 5)
    with pytest.raises(UserError, match="one feature map"):
        load_backbone(saved(tmp_path, keras.Model(x, [first, -first])))


@pytest.mark.parametrize("name", ["MobileNetV3Small", "efficientnetv2-b0", "convnext_tiny"])
def test_an_application_without_its_preprocessing_is_refused(name, tmp_path):
    def network(*first):
        layers = [keras.Input((4, 4, 3)), *first, keras.layers.Conv2D(2, 1)]
        return keras.Sequential(layers, name=name)

    with pytest.raises(UserError, match="without its preprocessing.*`backbone_pixels`"):
        load_backbone(saved(tmp_path, network()))
    np.testing.assert_allclose(white(load_backbone(saved(tmp_path, network()), None, "signed")), 1)
    with pytest.raises(UserError, match=f"holds {name}.*`backbone_pixels`"):
        load_backbone(saved(tmp_path, keras.Sequential([keras.Input((4, 4, 3)), network()])))
    for first in (keras.layers.Rescaling(1 / 255), keras.layers.Normalization(-1, 120.0, 9.0)):
        np.testing.assert_allclose(white(load_backbone(saved(tmp_path, network(first)))), 255)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"do_normalize": False, "image_mean": [5] * 3, "image_std": [2] * 3}, 1),
        ({"do_rescale": False, "image_mean": 5, "image_std": [2] * 3}, 125),
    ],
)
def test_a_transformers_normalisation_is_followed_and_never_guessed(config, expected):
    scale, offset, _ = normalisation.of_transformers(config)
    np.testing.assert_allclose(scale + offset, expected)
    assert normalisation.of_transformers({"do_normalize": True}) is None


@pytest.mark.slow
def test_a_text_preset_gets_one_message(hub, cli, small_digits, tmp_path):
    encoder = hub.models.BertBackbone(9, 1, 1, 4, 4)
    with pytest.raises(UserError, match="segment_ids.*CapsuleModel"):
        kc.CapsNet((6,), 2, backbone=encoder, decoder=False, value_range=None)
    encoder.save_to_preset(tmp_path / "bert")
    flags = ["--dataset", small_digits, "--out", tmp_path / "run", "--backbone", tmp_path / "bert"]
    assert "takes text" in cli("train", *flags, status=2).err


@pytest.mark.slow
@pytest.mark.parametrize("side", [384, 512])
def test_a_vit_gets_its_own_size(hub, side, tmp_path):
    hub.models.ViTBackbone((side, side, 3), 32, 1, 1, 4, 4).save_to_preset(tmp_path)
    assert load_backbone(str(tmp_path), None, "signed").input_shape == (None, side, side, 3)
    with pytest.raises(UserError, match=f"{side}×{side}: drop `image_size`"):
        load_backbone(str(tmp_path), (224, 224), "signed")


@pytest.mark.slow
def test_an_efficientnet_takes_the_size_that_is_asked_for(hub, tmp_path):
    stack = {"kernel_sizes": 3, "num_repeats": 1, "input_filters": 8, "output_filters": 8}
    stack |= {"expansion_ratios": 1, "squeeze_and_excite_ratios": 0, "strides": 1}
    stack |= {"block_types": "fused", "width_coefficients": 1, "depth_coefficients": 1}
    stack |= {"force_input_filters": 0, "nores_option": False}
    options = {f"stackwise_{name}": [value] for name, value in stack.items()}
    hub.models.EfficientNetBackbone(**options, input_shape=(40, 40, 3)).save_to_preset(tmp_path)
    for size, side in [(None, 40), ((32, 32), 32)]:
        assert load_backbone(str(tmp_path), size, "unit").input_shape == (None, side, side, 3)


@pytest.mark.slow
def test_hgnetv2_gives_its_last_stage(hub, tmp_path, rng):
    stages = [[4, 4, 6, 1, 1, 3], [6, 4, 10, 1, 1, 3]]
    network = hub.models.HGNetV2Backbone(
        [1, 1], 4, [6, 10], [3, 4, 4], "relu", False, stages, [False, True], [False, False]
    )
    network.save_to_preset(tmp_path)
    hub.layers.HGNetV2ImageConverter((32, 32), scale=1 / 255).save_to_preset(tmp_path)
    kc.CapsNet.from_backbone(tmp_path, 2).save(tmp_path / "model.keras")
    x = rng.random((2, 32, 32, 3), "float32")
    found = keras.saving.load_model(tmp_path / "model.keras").backbone(x)
    np.testing.assert_allclose(found, np.mean(network(x)["stage2"], (1, 2)), rtol=1e-3, atol=1e-9)


@pytest.mark.slow
def test_an_unread_file_is_not_taken_for_a_missing_one(hub, tmp_path, monkeypatch):
    import huggingface_hub

    def download(repo_id, filename):  # Offline, with a cache that holds only some of the files.
        if not (tmp_path / filename).exists():
            raise huggingface_hub.errors.LocalEntryNotFoundError("No connection.")
        return str(tmp_path / filename)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(UserError, match="Check its name and the network connection"):
        load_backbone("hf://a/b")
    hub.models.ViTBackbone((8, 8, 3), 4, 1, 1, 4, 4).save_to_preset(tmp_path)
    with pytest.raises(UserError, match="does not say how to normalise"):
        load_backbone(str(tmp_path))
    with pytest.raises(UserError, match="Cannot read how .* cannot be reached"):
        load_backbone("hf://a/b")
    assert load_backbone("hf://a/b", None, "signed").input_shape == (None, 8, 8, 3)
    (tmp_path / "image_converter.json").write_text("{")
    with pytest.raises(UserError, match="Cannot read how"):
        load_backbone(str(tmp_path))


@pytest.mark.slow
def test_swin_follows_do_normalize_which_keras_hub_ignores(hub, tmp_path, monkeypatch):
    from keras_hub.src.utils.transformers import convert_swin_transformer

    monkeypatch.setattr(convert_swin_transformer, "convert_weights", lambda *_: None)
    config = {"model_type": "swin", "image_size": 16, "patch_size": 4, "embed_dim": 4}
    config |= {"depths": [1], "num_heads": [1], "window_size": 2, "mlp_ratio": 1, "qkv_bias": True}
    config |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "drop_path_rate": 0}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="does not say how to normalise"):
        load_backbone(str(tmp_path))
    (tmp_path / "preprocessor_config.json").write_text('{"size": 16, "do_normalize": false}')
    backbone = load_backbone(str(tmp_path))
    assert backbone.input_shape == (None, 16, 16, 3)
    np.testing.assert_allclose(white(backbone), 1)


def test_a_rescaling_counts_behind_augmentation(tmp_path):
    augment = keras.Sequential([keras.layers.RandomFlip(), keras.layers.RandomZoom(0.1)])
    layers = [keras.Input((4, 4, 3)), augment, keras.layers.Rescaling(1 / 255)]
    keras.Sequential(layers).save(tmp_path / "net.keras")
    model = kc.CapsNet.from_backbone(tmp_path / "net.keras", 2)
    np.testing.assert_allclose(model.backbone(np.ones((1, 4, 4, 3))), 1, atol=1e-5)
