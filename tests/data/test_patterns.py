"""`pattern` takes labels, groups, splits, folds, channels and masks from the paths."""

from collections import Counter

import numpy as np
import pytest
from layouts import NAMES, Writer, opened
from PIL import Image
from prepared import prepared
from scipy.io import wavfile

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.trainer.data.sources import stored_masks


@pytest.fixture
def writer(tmp_path):
    return Writer(tmp_path / "data")


def test_labels_and_groups_of_recordings(writer, rng):
    for digit, speaker, take in np.ndindex(2, 6, 3):
        sound = rng.integers(-999, 999, 40).astype("int16")
        wavfile.write(writer.path(f"{digit}_Speaker{speaker}_{take}_raw.wav"), 8000, sound)
    wavfile.write(writer.path("noise.wav"), 8000, sound)
    found = kc.inspect_dataset(writer.root, pattern="{label}_{group}_*.wav")
    assert (found["classes"], found["kind"], found["groups"]) == (["0", "1"], "signal", 6)
    assert (found["left_out"], found["ignored"]) == ({"unlisted": 1}, ["noise.wav"])
    assert found["layout"] == "{label}_{group}_*.wav"


@pytest.mark.parametrize(
    ("written", "pattern"),
    [
        ("{id}-{name}.png", "*-{label}.png"),
        ("{id}-{name}.PNG", "./*-{label}.png"),
        ("v1/{half}/{name}/{id}.png", "*/{label}/*"),
        ("a (1)/{name}/{name}+{id}.png", "a (1)\\{label}\\{label}+*"),
    ],
)
def test_forms_of_a_pattern(writer, written, pattern):
    manifest = opened(writer.pictures(written), pattern=pattern)
    assert Counter(manifest["label"]) == {(name,): 10 for name in NAMES}
    assert all(
        label in file for (label,), file in zip(manifest["label"], manifest["file"], strict=True)
    )


def test_a_repeated_field_must_agree_and_none_spans_a_folder(writer):
    writer.pictures("{name}/{name}_{id}.png", "{name}/bird_{id}.png", "{name}/{name}_old/{id}.png")
    writer.text("cat/cat_notes.txt")
    manifest = opened(writer.root, pattern="{label}/{label}_*")
    assert (len(manifest), manifest.left_out) == (30, {"unlisted": 60})


def test_an_archive_is_read_like_its_folder(writer):
    writer.pictures("pets/{id}-{name}.png")
    assert opened(writer.archive("zip"), pattern="*-{label}.png").classes == NAMES


@pytest.mark.parametrize(
    ("written", "flags", "splits"),
    [
        ("{third}", {}, {"train": 18, "validation": 6, "test": 6}),
        ("site{half}", {"test_set": "site2"}, {"train": 15, "test": 15}),
    ],
)
def test_splits(writer, written, flags, splits):
    root = writer.pictures(written + "_{name}_{id}.png")
    assert Counter(opened(root, pattern="{split}_{label}_*", **flags)["given"]) == splits


def test_folds_are_numbered_in_natural_order_and_followed(writer):
    root = writer.pictures("fold2/{name}-{id}.png", "fold10/{name}-{id}.png")
    manifest = prepared(root, pattern="{fold}/{label}-*").manifest
    found = {(name.split("/")[0], fold) for name, fold in manifest.samples[["name", "fold"]].values}
    assert found == {("fold2", 1), ("fold10", 2)}


def test_the_files_of_a_case_stay_together_and_a_table_may_add_groups(writer):
    root = writer.pictures("{name}_{id}_left.png", "{name}_{id}_right.png")
    assert len(set(opened(root, pattern="{label}_{case}_*")["group"])) == 30
    writer.table("t.csv", "file,patient", lambda r: f"{r.name}_{r.id}_left.png,{r.i}", None)
    assert len(set(opened(root, pattern="{label}_*_left.png")["group"])) == 10


def test_channels_are_stacked_in_natural_order(writer):
    for band in (2, 10):
        writer.pictures(f"{{name}}/{{i}}_B{band}.png", change=lambda x, n=band: x // 20 + 20 * n)
    data = prepared(writer.root, pattern="{label}/{case}_{channel}.png")
    x, _ = data.dataset.samples.read(np.arange(30))
    assert data.contract.kind == "bands"
    np.testing.assert_array_equal(x // 20, np.broadcast_to([2, 10], (30, 12, 12, 2)))
    assert data.manifest["file"].tolist() == data.manifest["channel_B2"].tolist()
    (writer.root / "dog/3_B10.png").unlink()
    with pytest.raises(UserError, match="dog/3_B2.png lacks the channel B10"):
        opened(writer.root, pattern="{label}/{case}_{channel}.png")


@pytest.mark.parametrize(
    ("inputs", "outline", "pattern", "masks"),
    [
        (["x/{}.png"], "drawn/{}.png", "*/*.png", "drawn"),
        (["{}.png"], "{}_mask.png", "*.png", "."),
        (["{}.png"], "{}-by-hand.png", "{case}.png", "{case}-by-hand.png"),
        (["{0}/{0}_t1.png"], "{0}/{0}_seg.png", "{case}/{case}_{channel}.png", "seg"),
        (["{}_t1.png", "{}_t2.png"], "{}_seg.png", "{case}_{channel}.png", "seg"),
        (["x/a_{}_0000.png", "x/a_{}_0001.png"], "y/a_{}.png", "x/{case}_{channel}.png", "y"),
        (["x/{}_a.png", "x/{}_b.png"], "y/m{}.png", "x/{case}_{channel}.png", "y/m{case}.png"),
    ],
)
def test_masks(writer, rng, inputs, outline, pattern, masks):
    for case in range(1, 7):
        for name in inputs:
            Image.fromarray(rng.integers(256, size=(8, 8), dtype="u1")).save(
                writer.path(name.format(case))
            )
        Image.fromarray(np.eye(8, dtype="uint8") * case).save(writer.path(outline.format(case)))
    manifest = opened(writer.root, pattern=pattern, masks=masks)
    assert manifest["file"].tolist() == [inputs[0].format(case) for case in range(1, 7)]
    assert [read().codes.max() for _, read in stored_masks(manifest)] == [*range(1, 7)]
    assert manifest.shared("kind") == ("bands" if len(inputs) > 1 else "picture")
    assert (manifest.left_out, manifest.unused) == ({}, ())
    (writer.root / outline.format(4)).unlink()
    with pytest.raises(UserError, match=f"{inputs[0].format(4)} has no mask"):
        opened(writer.root, pattern=pattern, masks=masks)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"pattern": "{class}_*"}, r"only have \*, {} and the fields {label}, {group}"),
        ({"pattern": "{label_*"}, "only have"),
        ({"pattern": "{label}_*.jpg"}, "matches no file.*for example: cat_p0_1.png"),
        ({"pattern": "{case}_*"}, "needs {label}.*`masks`"),
        ({"pattern": "{label}_{channel}_*"}, "needs {case}"),
        (
            {"pattern": "{label}_{case}_{channel}.png", "masks": "t9"},
            "no folder, channel or pattern",
        ),
        ({"pattern": "{case}_p*_{channel}.png", "masks": "1"}, "both the channel 2"),
        ({"pattern": "*.png", "masks": "{case}.png"}, "both need {case}"),
        ({"pattern": "{case}.png", "masks": "{case}.png"}, "only the masks"),
        ({"pattern": "{label}_*.{fold}"}, "only the fold 'png'"),
        ({"pattern": "{label}_*_{split}.png"}, "`test_set=1`"),
        ({"pattern": "{label}_*", "group_column": "site"}, "no column or split"),
    ],
)
def test_a_pattern_that_cannot_be_followed(writer, flags, message):
    with pytest.raises(UserError, match=message):
        opened(writer.pictures("{name}_{id}_{half}.png"), **flags)


def test_a_pattern_needs_a_folder():
    for dataset in ("mnist", "mnist-sample"):
        with pytest.raises(UserError, match="paths in a folder"):
            opened(dataset, pattern="{label}_*")


def test_a_layout_that_is_not_recognised_points_to_the_flag(writer):
    with pytest.raises(UserError, match="`pattern="):
        opened(writer.pictures("{id}-{name}.png"))


@pytest.mark.parametrize(
    "flags",
    [
        {"pattern": "{label}/{case}_{channel}.png"},
        {"pattern": "*/{case}_{channel}.png", "masks": "seg"},
    ],
)
def test_a_written_manifest_needs_no_pattern(writer, tmp_path, flags):
    writer.pictures("{name}/{id}_a.png", "{name}/{id}_b.png")
    writer.pictures("{name}/{id}_seg.png", change=lambda x: x // 128)
    found = kc.inspect_dataset(writer.root, manifest=tmp_path / "samples.csv", **flags)
    again = kc.inspect_dataset(tmp_path / "samples.csv")
    for fact in ("classes", "splits", "input_shape", "kind"):
        assert again[fact] == found[fact]
