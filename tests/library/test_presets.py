import keras
import numpy as np
import pytest

import keras_capsnet as kc


def test_mnist_is_the_papers_network():
    assert kc.CapsNet.from_preset("mnist").count_params() == 8_215_568
    assert kc.CapsNet.from_preset("mnist", decoder=False).count_params() == 6_804_224


@pytest.mark.parametrize("shape", [(48, 48, 3), (5, 9, 1)])
def test_photos_takes_any_size_and_survives_saving(shape, tmp_path, rng):
    model = kc.CapsNet.from_preset("photos", input_shape=shape, num_classes=3, conv_filters=2)
    x = rng.random((3, *shape), "float32")
    model(x, training=True)  # Moves the statistics of the batch normalisation.
    model.save(tmp_path / "photos.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "photos.keras")(x), model(x))


def test_an_unknown_preset_lists_the_known():
    with pytest.raises(ValueError, match="photos"):
        kc.CapsNet.from_preset("fotos")
