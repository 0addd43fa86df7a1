"""`compile()` on a preset's model, and on a backbone's, trains as a run does."""

import keras
import numpy as np
import pytest

import keras_capsnet as kc


class Rates(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.seen = []

    def on_train_batch_begin(self, batch, logs=None):
        self.seen.append(float(self.model.optimizer.learning_rate))


def test_each_fit_runs_the_whole_schedule_even_after_saving(rng, tmp_path):
    small = {"input_shape": (4, 4, 1), "conv_filters": 2, "primary_types": 1, "decoder": False}
    model, rates = kc.CapsNet.from_preset("compact", **small), Rates()
    x, y = rng.random((10, 4, 4, 1), "float32"), np.arange(10)
    expected = [0.0, *(0.005 * (1 + np.cos(np.pi * np.arange(9) / 9)))]
    model.compile(run_eagerly=True)
    for first in (0, 1):
        model.fit(x, y, 2, 2, 0, [rates], initial_epoch=first)
        assert rates.seen == pytest.approx(expected[5 * first :], abs=1e-8)
        model.save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
        assert float(model.optimizer.learning_rate) == pytest.approx(0.01)


def test_trained_weights_and_plain_networks_get_the_papers_optimizer():
    trained = kc.CapsNet.from_preset("compact", weights="mnist")
    for model in (trained, kc.CapsNet.from_preset("compact").with_new_classes(10)):
        model.compile()
        assert float(model.optimizer.learning_rate) == pytest.approx(0.001)


@pytest.mark.parametrize("is_stream", [False, True])
def test_the_first_fit_standardises_a_backbones_features(is_stream, rng, tmp_path):
    keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Conv2D(6, 3)]).save(tmp_path / "n.keras")
    model = kc.CapsNet.from_backbone(tmp_path / "n.keras", 2)
    x, y = rng.random((40, 4, 4, 3), "float32"), np.arange(40) % 2
    model.compile(run_eagerly=True)
    for pixels in (x, x / 2):  # The second leaves them alone.
        stream = ((pixels[i : i + 20], y[i : i + 20]) for i in (0, 20))
        model.fit(*((stream,) if is_stream else (pixels, y)), shuffle=False, verbose=0)
        features = np.asarray(model.backbone(x))
        np.testing.assert_allclose([features.mean(0), features.std(0) - 1], 0, atol=0.03)
    assert model.optimizer.iterations == 4 and model.optimizer.weight_decay == 0.5
