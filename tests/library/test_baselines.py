"""The plain CNN of any capsule model."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tiny
from keras import layers

import keras_capsnet as kc
from keras_capsnet.layers.routed import Routed
from keras_capsnet.models.paper_cnns import PAPER_CNNS
from keras_capsnet.recipe import PRESETS

FIXTURES = Path(__file__).parents[1] / "fixtures"


def own(shape, *middle, **options):
    encoder = keras.Sequential([keras.Input(shape), *middle, kc.CapsuleLayer(3, 16)])
    return kc.CapsuleModel(encoder, **options)


MODELS = {
    "deep": lambda: own(
        (12, 12, 1),
        layers.Conv2D(8, 3),
        kc.PrimaryCap(8, 4, 3, 1, flatten=False),
        kc.ConvCapsule(4, 8, 3, 2),
        augmentation=layers.RandomFlip(),
    ),
    "own primaries": lambda: own((12, 4), layers.Conv1D(32, 3), layers.Reshape((-1, 8))),
    "signal": lambda: kc.CapsNet((40, 2), 3, conv_filters=8, hidden_capsules=[(6, 8)]),
    "volume": lambda: own((6, 6, 6, 1), kc.PrimaryCap(8, 8, 3), multi_label=True),
    "any length": lambda: kc.CapsNet(
        (None, 2), 3, conv_filters=8, share_weights=True, decoder=False, value_range=(0, 2)
    ),
    "depthwise": lambda: kc.CapsNet.from_preset(
        "efficient", input_shape=(20, 20, 1), decoder=False
    ),
    "depthwise signal": lambda: own((12, 4), layers.Conv1D(32, 3), kc.DepthwiseCap(8, 4, 5)),
    "patches": lambda: kc.CapsNet.from_preset("cifar10", conv_filters=4, primary_types=8),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_has_the_size_and_the_inputs_of_the_capsules(name, rng, tmp_path):
    capsules = MODELS[name]()
    before = capsules.get_weights()
    cnn = kc.Baseline(capsules)
    assert cnn.count_params() == pytest.approx(capsules.encoder().count_params(), rel=0.02)
    assert not any(isinstance(each, Routed | kc.PrimaryCap) for each in cnn._flatten_layers())

    x = rng.random((4, *(size or 40 for size in capsules.input_shape[1:])), "float32")
    cnn.compile(run_eagerly=True)
    assert np.isfinite(cnn.train_on_batch(x, np.arange(4) % 3)).all()
    np.testing.assert_equal(capsules.get_weights(), before)
    cnn.save(tmp_path / "cnn.keras")
    loaded = keras.saving.load_model(tmp_path / "cnn.keras")
    assert (loaded.task, loaded.contract) == (capsules.task, capsules.contract)
    np.testing.assert_array_equal(loaded(x, training=False), cnn(x, training=False))


@pytest.mark.parametrize("name", sorted(set(PRESETS) - set(PAPER_CNNS)))
@pytest.mark.usefixtures("zero_weights")
def test_no_preset_gives_its_cnn_a_bottleneck(name):
    assert kc.Baseline(name).layers[-1].input.shape[-1] >= 32


def test_capsules_inside_another_model_are_refused():
    inner = keras.Sequential([layers.Conv2D(4, 3), kc.PrimaryCap(2, 2, 3)])
    with pytest.raises(ValueError, match="the encoder's own layers"):
        kc.Baseline(own(tiny.SHAPE, inner))


def test_a_baseline_of_format_1_gives_its_scores():
    model = keras.saving.load_model(FIXTURES / "format_1_baseline.keras")
    with np.load(FIXTURES / "format_1_baseline.npz") as stored:
        np.testing.assert_allclose(model(stored["images"]), stored["scores"], atol=1e-6)
    assert (model.objects, model.value_range) == (2, (0, 255))


@pytest.mark.parametrize(
    ("name", "side", "size"), [("compact", 28, 197_562), ("affine", 40, 183_162)]
)
@pytest.mark.usefixtures("zero_weights")
def test_a_baseline_that_stored_only_its_name_keeps_its_shape(name, side, size):
    config = {"experiment": name, "input_shape": [side, side, 1], "num_classes": 10}
    config.update(value_range=[0, 1], algorithm="auto", dtype="float32", format_version=1)
    assert kc.Baseline.from_config(config).count_params() == size


def test_branches_and_trained_models_are_refused():
    images = keras.Input(tiny.SHAPE)
    both = layers.Concatenate(1)([kc.PrimaryCap(2, 2, size)(images) for size in (3, 5)])
    with pytest.raises(ValueError, match="several branches"):
        kc.Baseline(kc.CapsuleModel(keras.Model(images, kc.CapsuleLayer(3, 4)(both))))
    with pytest.raises(ValueError, match="head start"):
        kc.Baseline(kc.CapsNet.from_preset("compact", weights="mnist"))
