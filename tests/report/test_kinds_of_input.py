"""Each kind of input is shown and named by its preprocessor, and a new kind needs nothing else."""

import dataclasses

import keras
import numpy as np
import pytest

import keras_capsnet as kc
from keras_capsnet import report
from keras_capsnet.preprocessing import PREPROCESSORS
from keras_capsnet.trainer.cli.main import main


def always_wrong(shape):
    """Return a model, and the arguments with which it makes one mistake."""
    model = kc.Baseline(
        keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(2)])
    )
    return model, (np.random.default_rng(0).random((1, *shape)), [0], [[0.1, 0.9]])


def shown(model, arguments):
    """Return the only tile, without its frame."""
    return report.worst_mistakes(model, *arguments).axes[0].images[0].get_array()[1:-1, 1:-1]


@pytest.mark.parametrize(
    ("shape", "size"), [((50, 2), (96, 192)), ((6, 7, 3), (6, 7)), ((4, 5, 6, 1), (6, 18))]
)
def test_a_model_from_python_is_shown_by_its_axes(shape, size):
    assert shown(*always_wrong(shape)).shape == (*size, 3)


def test_a_new_kind_is_one_class_and_one_line(monkeypatch):
    class Grey(PREPROCESSORS["signal"]):
        def view(self, inputs):
            return np.full((*inputs.shape[:-2], 4, 4, 3), 0.2)

    monkeypatch.setitem(PREPROCESSORS, "grey", Grey)
    model, arguments = always_wrong((50, 2))
    model.contract = dataclasses.replace(model.contract, kind="grey")
    assert shown(model, arguments).tolist() == np.full((4, 4, 3), 51).tolist()


@pytest.mark.parametrize(
    ("kind", "shape", "size", "taken"),
    [
        ("signal", (1200,), "1,200 steps", "1,200 steps of 1 channel"),
        ("image", (8, 9, 3), "8×9 pixels", "8×9 pixels of 3 channels"),
        ("picture", (8, 9, 3), "8×9 pixels", "8×9 pixels of 3 channels"),
        ("volume", (8, 9, 10), "8×9×10 voxels", "8×9×10 voxels of 1 channel"),
    ],
)
def test_inspect_gives_sizes_in_their_units(kind, shape, size, taken, rng, tmp_path, capsys):
    np.savez(tmp_path / "data.npz", x=rng.random((20, *shape)), y=np.arange(20) % 2)
    assert main(["inspect", str(tmp_path / "data.npz"), "--kind", kind]) == 0
    assert f"Median size: {size}\nModel input: {taken}, for the preset" in capsys.readouterr().out
