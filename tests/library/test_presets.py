import keras
import numpy as np
import pytest
import tiny

import keras_capsnet as kc
from keras_capsnet.models.presets import NETWORKS, WHOLE_NETWORKS
from keras_capsnet.recipe import PRESETS


def test_every_preset_has_a_network():
    assert {*NETWORKS, *WHOLE_NETWORKS} == set(PRESETS)


@pytest.mark.usefixtures("zero_weights")
def test_mnist_is_the_papers_network():
    assert kc.CapsNet.from_preset("mnist").count_params() == 8_215_568
    assert kc.CapsNet.from_preset("mnist", decoder=False).count_params() == 6_804_224


def dense(*widths):
    return sum((a + 1) * b for a, b in zip(widths, widths[1:], strict=False))


@pytest.mark.parametrize(
    ("name", "image", "patch", "parameters"),
    [
        ("multimnist", 36, 36, 11_361_808),
        ("affnist", 40, 40, 5_329_664 + 12**2 * 32 * 1280 + dense(160, 512, 1024, 1600)),
        ("cifar10", 32, 24, dense(243, 256) + dense(81 * 256, 512) + 4**2 * 64 * 1280),
        ("cifar10-authors", 32, 24, dense(243, 256) + dense(81 * 256, 512) + 9216 * 1280 + 160),
        ("smallnorb", 48, 32, 5_329_664 + 8**2 * 32 * 640 + dense(80, 512, 1024, 1024)),
        (
            "svhn",
            32,
            32,
            dense(243, 64) + dense(81 * 64, 96) + 8**2 * 16 * 480 + dense(80, 512, 1024, 3072),
        ),
    ],
)
@pytest.mark.usefixtures("zero_weights")
def test_the_papers_other_networks(name, image, patch, parameters):
    model = kc.CapsNet.from_preset(name)
    assert (model.image_shape[0], model.input_shape[1]) == (image, patch)
    assert model.count_params() == parameters
    assert model.get_layer("class_capsules").leaky == name.startswith("cifar10")


@pytest.mark.usefixtures("zero_weights")
def test_the_baselines_have_the_papers_sizes():
    assert kc.Baseline("mnist").count_params() == 35_445_522
    assert kc.Baseline("multimnist").count_params() == 24_563_978
    capsules = kc.CapsNet.from_preset("affnist").count_params()
    assert kc.Baseline("affnist").count_params() == pytest.approx(capsules, rel=0.05)


@pytest.mark.parametrize("name", ["affnist", "multimnist"])
def test_a_baseline_has_cross_entropy_and_survives_saving(name, tmp_path):
    model, (x, y) = kc.Baseline(name, (4, 4, 1), 3), tiny.data(shape=(4, 4, 1))
    truth = tiny.one_hot(y) if name == "affnist" else 1 - tiny.one_hot(y)
    model.compile()
    model.save(tmp_path / "cnn.keras")
    p = model.predict(x, verbose=0).astype("float64")
    entropy = -truth * np.log(p) - (name == "multimnist") * (1 - truth) * np.log(1 - p)
    loss = keras.saving.load_model(tmp_path / "cnn.keras").evaluate(x, truth, verbose=0)[0]
    assert loss == pytest.approx(entropy.sum() / len(x), rel=1e-5)


def test_standardizing_ignores_brightness_and_contrast():
    model, (x, _) = tiny.model(standardize=True, value_range=(0, 255)), tiny.data()
    layer, axes = model.get_layer("standardize"), (1, 2, 3)
    expected = (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)
    np.testing.assert_allclose(layer(100 + 50 * x), expected, atol=1e-4)
    np.testing.assert_allclose(model(255 * x), model(100 + 50 * x), atol=1e-5)
    np.testing.assert_array_equal(layer(np.full_like(x, 7)), 0)


def test_the_authors_scale_comes_before_the_bias():
    scaled, plain = tiny.model(scale_primary=True), tiny.model()
    weights = tiny.randomize(scaled)
    weights[2] = weights[2] / tiny.SETTINGS["primary_types"]
    plain.set_weights(weights)
    np.testing.assert_allclose(scaled(tiny.data()[0]), plain(tiny.data()[0]), atol=1e-6)


def test_a_frame_smaller_than_the_input_is_refused():
    with pytest.raises(ValueError, match="crop_from"):
        tiny.model(crop_from=(9, 12))


@pytest.mark.parametrize("shape", [(48, 48, 3), (5, 9, 1)])
def test_photos_takes_any_size_and_survives_saving(shape, tmp_path, rng):
    model = kc.CapsNet.from_preset("photos", input_shape=shape, num_classes=3, conv_filters=2)
    x = rng.random((3, *shape), "float32")
    model(x, training=True)  # Moves the statistics of the batch normalisation.
    model.save(tmp_path / "photos.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "photos.keras")(x), model(x))


@pytest.mark.parametrize("preset", ["compact", "efficient", "signal"])
@pytest.mark.parametrize("setting", ["conv_kernel_size", "conv_strides"])
def test_a_stem_refuses_the_settings_of_the_convolution_that_it_replaces(preset, setting):
    with pytest.raises(ValueError, match=f"`{setting}` is for the paper's first convolution"):
        kc.CapsNet.from_preset(preset, **{setting: 3})


def test_an_unknown_preset_lists_the_known():
    with pytest.raises(ValueError, match="photos"):
        kc.CapsNet.from_preset("fotos")


@pytest.mark.parametrize(
    ("name", "capsules", "parameters"),
    [
        ("compact", 3**2 * 12, 613_520),
        ("affine", 10**2 * 12, 426_368),
        ("overlap", 4**2 * 12, 1_150_256),
        ("deep", 32, 1_272_544),
        ("toys", 16, 148_432),
    ],
)
@pytest.mark.usefixtures("zero_weights")
def test_the_small_presets_and_their_cnns(name, capsules, parameters):
    model, cnn = kc.CapsNet.from_preset(name), kc.Baseline(name)
    assert model.get_layer("primary_capsules").output.shape[1] == capsules
    assert model.count_params() == parameters
    assert cnn.count_params() == pytest.approx(model.encoder().count_params(), rel=0.005)
    assert (cnn.task, cnn.num_classes) == (model.task, model.num_classes)
    stem = [tuple(weight.shape) for weight in model.backbone.weights]
    assert [tuple(weight.shape) for weight in cnn.weights[: len(stem)]] == stem


@pytest.mark.parametrize(
    "shape", [(1, 3, 1), (8, 8, 1), (12, 64, 1), (32, 32, 3), (33, 20, 1), (224, 224, 3)]
)
@pytest.mark.usefixtures("zero_weights")
def test_compact_keeps_few_capsules_at_any_size(shape):
    model = kc.CapsNet.from_preset("compact", input_shape=shape, conv_filters=2)
    assert model.get_layer("primary_capsules").output.shape[1] <= 3**2 * 12
    assert model.decoder.output_shape[1:] == shape


def test_the_decoder_has_the_given_widths():
    sizes = [tiny.model(decoder_widths=widths).decoder.count_params() for widths in ((), [7, 5])]
    assert sizes == [dense(12, 100), dense(12, 7, 5, 100)]
    with pytest.raises(ValueError, match="max_parameters"):
        tiny.model(decoder_widths=[10**8])
    for widths in (128, [0], "128"):
        with pytest.raises(ValueError, match="decoder_widths"):
            tiny.model(decoder_widths=widths)


@pytest.mark.parametrize("build", [kc.CapsNet.from_preset, kc.Baseline])
@pytest.mark.parametrize("shape", [(32, 32), 32, (None, 32, 32, 3)])
def test_a_shape_without_its_channels_is_named(build, shape):
    with pytest.raises(ValueError, match=r"\(height, width, channels\)"):
        build("compact", input_shape=shape)


def test_a_baseline_takes_the_range_of_its_data(tmp_path, rng):
    unit, wide = (kc.Baseline("affnist", (8, 8, 1), value_range=(0, top)) for top in (1, 255))
    wide.set_weights(unit.get_weights())
    wide.save(tmp_path / "wide.keras")
    x = rng.random((3, 8, 8, 1), "float32")
    found = keras.saving.load_model(tmp_path / "wide.keras").predict(255 * x, verbose=0)
    np.testing.assert_allclose(found, unit(x), atol=1e-6)
