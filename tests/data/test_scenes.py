"""MultiMNIST, moved and distorted digits, and affNIST's files."""

from collections import Counter

import numpy as np
import pytest
import scipy.io

from keras_capsnet.data.affine import Placed, _transformed, affnist_like
from keras_capsnet.data.multimnist import MultiMNIST, Pairs
from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import InputContract
from keras_capsnet.recipe.parts import DataRecipe
from keras_capsnet.trainer.data.batches import Batches
from keras_capsnet.trainer.experiments.reproduce import open_affnist
from keras_capsnet.trainer.opening import open_dataset


@pytest.fixture(scope="module")
def some(digits):
    return Samples(np.rint(digits[0][:200] * 255).astype("uint8"), digits[1][:200])


def find(canvas, pictures):
    """Return the row of the picture that `canvas` holds, and its offset from the centre."""
    (found,) = [
        (row, top - 4, left - 4)
        for top, left in np.ndindex(9, 9)
        for row in np.flatnonzero(
            (canvas[top : top + 28, left : left + 28] == pictures).all(axis=(1, 2, 3))
        )
        if pictures[row].sum() == canvas.sum()
    ]
    return found


def test_a_pair_is_two_shifted_digits_of_its_own_split(some):
    pairs = Pairs(some, 10, 4, (0,))
    images, targets = pairs.read(np.arange(60))
    parts, classes = targets["parts"], targets["classes"]
    assert images.shape == (60, 36, 36, 1)
    np.testing.assert_array_equal(images, np.clip(parts.astype(int).sum(axis=1), 0, 255))
    assert (classes[:, 0] != classes[:, 1]).all()
    np.testing.assert_array_equal(np.eye(10)[classes].sum(axis=1), pairs.labels[:60])
    found = np.array([[find(part, some.inputs) for part in pair] for pair in parts])
    np.testing.assert_array_equal(found[:, 0, 0], np.arange(60))
    np.testing.assert_array_equal(some.labels[found[..., 0]], classes)
    assert set(found[..., 1:].ravel()) == set(range(-4, 5))


def test_a_pair_depends_on_its_seed_and_row_alone(some):
    rows = np.array([5, 205, 405, 7])
    images = Pairs(some, 10, 4, (0,)).read(rows)[0]
    np.testing.assert_array_equal(Pairs(some, 10, 4, (0,)).read(rows[::-1])[0], images[::-1])
    assert not np.array_equal(images[0], images[1])
    assert not np.array_equal(images, Pairs(some, 10, 4, (1,)).read(rows)[0])
    many = Pairs(some, 10, 4, (0,), copies=3)
    assert len(many) == len(many.labels) == 600
    hot = np.eye(10)[many.read(rows)[1]["classes"]].sum(axis=1)
    np.testing.assert_array_equal(many.labels[rows], hot)


def test_a_shift_past_the_canvas_loses_only_the_edge(some):
    parts = Pairs(some, 10, 6, (0,)).read(np.arange(200))[1]["parts"]
    kept = parts[:, 0].sum(axis=(1, 2, 3)) / some.inputs.sum(axis=(1, 2, 3))
    assert kept.min() > 0.7 and kept.max() == 1


@pytest.mark.parametrize("fixed", [False, True])
def test_epochs_have_new_pairs_unless_fixed(some, fixed):
    data = MultiMNIST(some.inputs[..., 0], some.labels, 64, fixed=fixed)
    assert [len(data[i][0]) for i in range(len(data))] == [64, 64, 64, 8]
    before = data[0][0]
    assert before.dtype == np.float32 and before.max() == 1
    data.on_epoch_end()
    assert np.array_equal(data[0][0], before) == fixed


def test_bad_digits_are_named(some):
    with pytest.raises(ValueError, match="uint8"):
        MultiMNIST(some.inputs / 255, some.labels)
    with pytest.raises(ValueError, match="200 class numbers"):
        MultiMNIST(some.inputs, some.labels[1:])
    with pytest.raises(ValueError, match="two classes"):
        MultiMNIST(some.inputs, 0 * some.labels)


def test_placed_digits_are_only_moved_and_reach_every_edge(some):
    canvases, labels = Placed(some, (0,)).read(np.arange(400))
    np.testing.assert_array_equal(labels, np.tile(some.labels, 2))
    for canvas, digit in zip(canvases, [*some.inputs] * 2, strict=True):
        np.testing.assert_array_equal(canvas[canvas > 0], digit[digit > 0])
    assert canvases.any(axis=0)[[0, -1, 20, 20], [20, 20, 0, -1]].all()
    assert not np.array_equal(canvases[:200], canvases[200:])


def test_a_transform_moves_ink_as_its_matrix_says():
    dot = np.zeros((29, 29, 1), "uint8")
    dot[19:22, 9:12] = 255  # Its centre is 6 below the middle, and 4 to the left.
    matrix = np.array([[1.1, 0.3], [-0.2, 0.9]])
    moved = _transformed(dot, matrix)[..., 0].astype(float)
    centre = [(moved * index).sum() / moved.sum() - 28.5 for index in np.indices(moved.shape)]
    np.testing.assert_allclose(centre, matrix @ [6, -4], atol=0.05)


def test_affnist_like_keeps_its_ranges():
    bar = np.zeros((300, 28, 28), "uint8")
    bar[:, 13:15, 4:24] = 255
    images = affnist_like(bar, seed=3)
    np.testing.assert_array_equal(images, affnist_like(bar, seed=3))
    assert images.shape == (300, 40, 40) and not np.array_equal(images, affnist_like(bar, seed=4))
    ink = images.sum(axis=(1, 2)) / bar[0].sum()  # The determinant, if no ink is lost.
    assert 0.62 < ink.min() < 0.75 and 1.3 < ink.max() < 1.46
    slopes = [np.polyfit(*np.nonzero(image > 127)[::-1], 1)[0] for image in images]
    assert 15 < np.degrees(np.arctan(np.abs(slopes))).max() < 33


def test_short_epochs_continue_through_the_passes(data_settings):
    labels = np.arange(10, dtype="int32")
    samples = Samples(np.zeros((10, 2, 2, 1), "uint8"), labels)

    def stream(batches, epochs, first=0):
        data = [batches.epoch(data_settings(seed=7), epoch, first) for epoch in epochs]
        return np.concatenate([y for epoch in data for _, y in epoch.as_numpy_iterator()])

    whole, short = (
        stream(Batches(samples, 4, InputContract((None, None, 1))), range(3)),
        Batches(samples, 3, InputContract((None, None, 1)), epoch_steps=2),
    )
    np.testing.assert_array_equal(stream(short, range(5)), whole)
    np.testing.assert_array_equal(stream(short, [1], first=1), whole[9:12])


def test_patches_are_random_in_training_and_central_in_testing(data_settings):
    picture = 1 + np.arange(64, dtype="uint8").reshape(8, 8, 1)
    batches = Batches(
        Samples(np.stack([picture] * 300), np.zeros(300, int)),
        300,
        InputContract((4, 4, 1), (0, 255)),
    )
    np.testing.assert_allclose(next(iter(batches.in_order()))[0][0], picture[2:6, 2:6], atol=1e-4)
    patches = np.rint(next(iter(batches.epoch(data_settings(shift=2), 0)))[0])
    every = {picture[top : top + 4, left : left + 4].tobytes() for top, left in np.ndindex(5, 5)}
    assert {patch.astype("uint8").tobytes() for patch in patches} == every


def write_mat(path, images, labels):
    columns = np.stack([image.ravel() for image in images], axis=1)
    fields = {"original_id": labels[None], "image": columns, "label_int": labels[None]}
    scipy.io.savemat(path, {"affNISTdata": fields}, do_compression=True)


@pytest.mark.parametrize("count", [1, 7])
def test_affnist_files_hold_a_digit_a_column(some, tmp_path, count):
    images, labels = affnist_like(some.inputs[:count]), some.labels[:count].astype("uint8")
    for name in ("1.mat", "2.MAT", "test.mat"):
        write_mat(tmp_path / name, images, labels)
    (tmp_path / "._1.mat").write_bytes(b"macOS")
    part = open_affnist(tmp_path / "test.mat")
    np.testing.assert_array_equal(part.inputs[np.arange(count)], images)
    np.testing.assert_array_equal(part.labels, labels)
    sizes = Counter(open_dataset(DataRecipe(dataset=str(tmp_path)))["given"])
    assert sizes == {"train": 2 * count, "test": count}


def test_bad_mat_files_are_named(some, tmp_path):
    path, images = tmp_path / "bad.mat", affnist_like(some.inputs[:3])
    for write, cause in [
        (lambda: write_mat(path, images, np.array([1, 2, 10])), "does not know: '10'"),
        (lambda: write_mat(path, images, np.array([1, 2])), "3 images but 2 labels"),
        (lambda: path.write_bytes(path.read_bytes()[:300]), "damaged"),
        (lambda: path.write_text("text"), "damaged"),
        (lambda: scipy.io.savemat(path, {"X": images}), "It holds: X"),
    ]:
        write()
        with pytest.raises(UserError, match=cause):
            open_affnist(path)
