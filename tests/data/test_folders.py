import numpy as np
import pytest
from layouts import Writer, by_split, opened, pixels_of
from PIL import Image
from prepared import files_in, prepared

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.trainer.opening import fingerprint


def write(root, names, size=(8, 6), mode="L"):
    """Write flat images whose value is their position in `names`."""
    for value, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", size, value).convert(mode).save(root / name, "PNG")


def contents(root):
    """Return the value and the class of every image, by split."""
    dataset = opened(root)
    return {
        split: [
            (int(pixels.max()), dataset.classes[label])
            for pixels, label in zip(pixels_of(each, (4, 4)), each.labels, strict=True)
        ]
        for split, each in by_split(dataset).items()
    }


def test_stray_and_hidden_files_change_nothing(tmp_path):
    write(tmp_path, ["cat/a.JPG", "cat/deeper/b.dat", "犬, big/c d.png"])
    write(tmp_path, [".git/x.png", "cat/._a.JPG", "__MACOSX/cat/a.png", "cover.png"])
    for name in ("LICENSE.txt", "cat/Thumbs.db", "cat/notes.txt", "cat/.DS_Store"):
        (tmp_path / name).write_text("Not a image.")
    assert contents(tmp_path) == {"train": [(0, "cat"), (1, "cat"), (2, "犬, big")]}


def test_split_folders(tmp_path):
    write(tmp_path, ["Train/a/0.png", "Train/b/1.png", "valid/b/2.png", "TEST_set/a/3.png"])
    expected = {"train": [(0, "a"), (1, "b")], "validation": [(2, "b")], "test": [(3, "a")]}
    assert contents(tmp_path) == expected


def test_a_class_may_be_called_train(tmp_path):
    write(tmp_path, ["bus/0.png", "train/1.png"])
    assert contents(tmp_path) == {"train": [(0, "bus"), (1, "train")]}


def test_an_unlabelled_test_folder_is_left_out(tmp_path):
    write(tmp_path, ["train/a/0.png", "train/b/1.png", "test/2.png"])
    assert contents(tmp_path) == {"train": [(0, "a"), (1, "b")]}


def test_class_names(tmp_path):
    write(tmp_path, ["train/10/a.png", "train/9/a.png", "train/e\u0301/a.png", "test/\xe9/a.png"])
    assert opened(str(tmp_path)).classes == ["9", "10", "\xe9"]


def test_unreadable_files_are_all_named_or_skipped(tmp_path):
    write(tmp_path, ["a/0.png", "a/1.png", "b/2.png", "b/3.png"])
    (tmp_path / "a/1.png").write_bytes(b"")
    (tmp_path / "b/2.png").write_bytes(b"text")
    with pytest.raises(UserError, match=r"(?s)1\.png: empty.*2\.png: damaged.*`skip_unreadable`"):
        contents(tmp_path)
    assert pixels_of(opened(tmp_path), (1, 1), skip_unreadable=True)[..., 0].ravel().tolist() == [
        0,
        3,
    ]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/0.png", "a/1.png"], "a single class, 'a'"),
        (["a/0.png", "a/1.png", "b/.hidden.png"], "no training \\w+: 'b'"),
        (["train/a/0.png", "train/b/0.png", "test/c/0.png"], "no training \\w+: 'c'"),
        (["0.png", "1.png"], "no images in class folders"),
        (["train/0.png", "test_images/0.png"], "named like splits"),
        (["bus/0.png", "train/steam/0.png", "train/diesel/0.png"], "a split, or one class"),
        (["a/0.png", "b/0.png"], "Too few samples"),
        (["test/a/0.png", "test/b/0.png"], "no training split"),
        (["train/a/0.png", "val/a/0.png", "dev/a/0.png"], "both the validation split"),
    ],
)
def test_unusable_folders(tmp_path, names, message):
    write(tmp_path, names)
    with pytest.raises(UserError, match=message):
        prepared(tmp_path)


def test_other_pixels_under_the_same_names_are_other_data(tmp_path):
    def digest(folder, names):
        write(tmp_path / folder, names)
        return fingerprint(opened(str(tmp_path / folder)))

    names = ["a/0.png", "b/0.png"]
    assert digest("one", names) == digest("two", names) != digest("x", names[::-1])


def test_new_images_hardly_move_the_split(tmp_path):
    def held_out(count):
        write(tmp_path, [f"{name}/{i}.png" for name in "ab" for i in range(count)])
        return set(files_in(prepared(tmp_path), "test"))

    assert len(held_out(100) - held_out(105)) <= 3


def test_classes_selects_and_orders(tmp_path):
    write(tmp_path, [f"{name}/{i}.png" for name in "abc" for i in range(5)])
    source = prepared(tmp_path, classes=["c", "a"]).manifest
    for part in by_split(source).values():
        assert [name[0] for name in part["name"]] == ["ca"[i] for i in part.labels]
    assert sum(len(part.labels) for part in by_split(source).values()) == 10


@pytest.mark.parametrize(
    ("size", "expected"), [((30, 20), ([20, 30], "compact")), ((320, 240), ([48, 48], "photos"))]
)
def test_size_and_preset_come_from_the_data(tmp_path, size, expected):
    write(tmp_path, ["a/0.png", "a/1.png", "b/0.png"], size)
    write(tmp_path, ["b/odd.png"], (100, 7))
    recipe = prepared(tmp_path).recipe
    assert (recipe.data.image_size, recipe.model.preset) == expected


@pytest.mark.parametrize(("size", "shift"), [((28, 28), 2), ((8, 8), 1), ((1, 60), 0)])
def test_the_default_shift_is_at_most_an_eighth(tmp_path, size, shift):
    write(tmp_path, ["a/0.png", "a/1.png", "b/0.png"], size)
    recipe = prepared(tmp_path).recipe
    assert recipe.augment.shift == shift


def test_channels_come_from_the_pixels(tmp_path):
    def channels():
        data = prepared(tmp_path)
        images, _ = data.dataset.samples.read(np.arange(2))
        assert images.shape[1:] == (*data.recipe.data.image_size, data.recipe.data.channels)
        return images.shape[-1]

    write(tmp_path, ["a/0.png", "a/1.png", "b/2.png"], mode="RGB")
    assert channels() == 1
    Image.new("RGB", (4, 4), "red").save(tmp_path / "b/red.png")
    assert channels() == 3


def test_likely_slips_are_pointed_out(tmp_path, caplog):
    write(tmp_path, ["cat/0.png", "cat/1.png", "cta/2.png"])
    prepared(tmp_path)
    assert "single sample. Are they slips? 'cta'" in caplog.text
    assert "nearly black" in caplog.text


@pytest.mark.parametrize("word", ["images", "pictures", "photos"])
@pytest.mark.parametrize("form", ["{split}/{word}", "{split}_{word}"])
def test_a_splits_folder_may_say_what_it_holds(tmp_path, word, form):
    folders = (form.format(split=split, word=word) for split in ("train", "test"))
    root = Writer(tmp_path).pictures(*(folder + "/{name}/{id}.png" for folder in folders))
    found = kc.inspect_dataset(root)
    assert (found["classes"], found["splits"]["test"]) == (["cat", "dog", "fox"], 30)
