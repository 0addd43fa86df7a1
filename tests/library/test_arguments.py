"""What the Python interface is given is used, or refused."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tiny
from PIL import Image

import keras_capsnet as kc


def segmenter(channels=1):
    layers = [keras.Input((None, None, channels)), keras.layers.Conv2D(2, 1)]
    return kc.Segmenter(keras.Sequential(layers))


@pytest.mark.parametrize("is_plain", [False, True])
def test_no_rows_give_no_answers(is_plain):
    model = kc.Baseline(tiny.model()) if is_plain else tiny.model()
    x, y = tiny.data(24)
    model.calibrate(x, y)
    assert model.predict(x[:0]).shape == (0, 3)
    assert [each.shape for each in model.assess(x[:0]).values()] == [(0, 3), (0, 3), (0,)]
    assert is_plain or model.reconstruct(x[:0]).shape == (0, *tiny.SHAPE)


def test_a_backbone_refuses_the_first_convolutions_sizes_but_a_stored_one_loads():
    with pytest.raises(ValueError, match="`conv_kernel_size`"):
        tiny.model(backbone=keras.layers.Conv2D(4, 3), conv_kernel_size=5)
    config = tiny.model(backbone=keras.layers.Conv2D(4, 3)).get_config()
    assert kc.CapsNet.from_config({**config, "conv_kernel_size": 5}).backbone


@pytest.mark.parametrize("unused", [{"num_classes": 5}, {"multi_label": True}])
def test_a_baseline_of_a_model_refuses_what_that_decides(unused):
    with pytest.raises(ValueError, match="has its own"):
        kc.Baseline(tiny.model(), **unused)


def test_a_segmenter_refuses_weights_that_its_loss_would_ignore():
    model = segmenter()
    model.compile()
    with pytest.raises(ValueError, match="no `class_weight`"):
        model.fit(np.zeros((2, 4, 4, 1)), np.zeros((2, 4, 4)), class_weight={0: 1, 1: 5})


def test_set_params_refuses_an_unknown_name():
    with pytest.raises(TypeError, match="Did you mean 'epochs'"):
        kc.CapsuleClassifier().set_params(epoch=2)


def test_load_images_takes_a_folder_and_a_segmenter(tmp_path):
    for name in "ab":
        Image.new("L", (12, 9), 51).save(tmp_path / f"{name}.png")
    assert kc.load_images(tiny.model(), tmp_path).shape == (2, *tiny.SHAPE)
    np.testing.assert_allclose(kc.load_images(segmenter(3), tmp_path), np.full((2, 9, 12, 3), 0.2))
    Image.new("L", (5, 5)).save(tmp_path / "c.png")
    assert kc.load_images(segmenter(), tmp_path)[2].shape == (5, 5, 1)


def test_load_dataset_gives_masks(rng):
    x = rng.integers(256, size=(10, 16, 16), dtype="uint8")
    data = kc.load_dataset((x, (x > 127).astype("uint8")), epoch_steps=1)
    for images, masks in data.test:
        np.testing.assert_array_equal(masks, images[..., 0] > 0.5)
    model = segmenter()
    model.compile()
    assert np.isfinite(model.fit(data.train, shuffle=False, verbose=0).history["loss"]).all()


def test_the_export_of_a_regressor_names_no_classes(tmp_path):
    layers = [keras.Input((3,)), keras.layers.Dense(1), keras.layers.Rescaling(12.0, 40.0)]
    model = keras.Sequential(layers)
    version = kc.export_saved_model(model, tmp_path)
    x = np.ones((2, 3), "float32")
    served = tf.saved_model.load(str(version)).signatures["serving_default"](tf.constant(x))
    assert list(served) == ["scores"]
    np.testing.assert_allclose(served["scores"], model(x), rtol=1e-6)
