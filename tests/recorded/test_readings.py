"""Each layout is read and split as readings.json records it. records.py says how to renew that.

A held-out sample is recorded as the number of the written sample that it resembles most, so that
no decoder's rounding matters. `load_dataset` gives no masks and no folds, so test_weights.py
has the samples of those.
"""

import generated as g
import numpy as np
import pytest
from layouts import Writer
from prepared import assert_same, prepared
from records import recorded
from test_layouts import READ

import keras_capsnet as kc
from keras_capsnet.trainer.data.batches import Batches

FACTS = ("classes", "splits", "counts", "groups", "left_out", "input_shape", "kind", "preset")
IMAGES, Y = g.samples(36, 12, 12)
SIGNALS, CHANNELS = g.measurements(36, 30)[0], g.measurements(36, 30, 3)[0]
BANDS, VOLUMES = g.measurements(36, 9, 9, 6)[0], g.measurements(18, 18, 20, 22)[0]
RECORDINGS = g.measurements(36, 240, 2)[0]
DUPLICATES = np.concatenate([IMAGES[:24], IMAGES[:6], IMAGES[6:12, :, ::-1]])
CASES, MASKS = g.cases(12, 16, 16, classes=6)
STEPS = ",".join(f"t{step}" for step in range(30))
LAYOUTS = {}


def layout(name, written, *steps, **flags):
    """Each step takes the folder, and the last one returns the data set.

    `written` has the samples to look for in the splits, if `load_dataset` gives those.
    """
    LAYOUTS[name] = pytest.param(written, steps, flags, id=name)


def files(pattern, x=IMAGES):
    return lambda root: g.files(root, pattern, x)


def table(header, line, count=36, name="t.csv"):
    return lambda root: g.table(root / name, header, line, count)


def text(name, *lines):
    return lambda root: g.text(root / name, lines)


def npz(**arrays):
    return lambda root: g.npz(root, **arrays)


def folder(root):
    return root


def rows(line, x=SIGNALS, separator=","):
    return [line.format(x=g.joined(each, separator), y=n % 3) for n, each in enumerate(x)]


def windows(count, hop=20):
    starts = range(0, RECORDINGS.shape[1] - 19, hop)
    return [values[start : start + 20] for values in RECORDINGS[:count] for start in starts]


def patches():
    bands = np.pad(g.scene_values()[0], [(1, 1), (1, 1), (0, 0)], "reflect")
    return [bands[row : row + 3, column : column + 3] for row, column in np.ndindex(24, 24)]


TREE, FLAT = files("{label}/{n}.png"), files("{n}.png")
PATIENTS = table("file,label,patient_id", "{n}.png,{label},P{group}")

layout("shares and a seed", IMAGES, TREE, test_split=0.3, validation_split=0.25, split_seed=7)
layout("some classes", IMAGES, TREE, classes=["c", "a"])
layout("groups in a table", IMAGES, FLAT, PATIENTS)
layout("groups, ignored", IMAGES, FLAT, PATIENTS, ignore_groups=True)
layout("groups beside folders", IMAGES, g.grouped_folders)
layout("groups in folders", IMAGES, files("{label}/patient{group}/{half}.png"))
layout("groups in names", IMAGES, files("{label}/subject{group}_slice{half}.png"))
layout("groups in an array", IMAGES, npz(x=IMAGES, y=Y, groups=np.arange(36) // 3))
layout(
    "groups across classes", IMAGES, FLAT, table("file,label,subject", "{n}.png,{label},{subject}")
)
layout(
    "groups in a named column",
    IMAGES,
    FLAT,
    table("file,label,plot", "{n}.png,{label},{group}"),
    group_column="plot",
)
layout(
    "groups and given splits",
    IMAGES,
    FLAT,
    table("file,label,group,split", "{n}.png,{label},{group},{split}"),
    validation_split=0.25,
)
layout("duplicates", DUPLICATES, files("{label}/{n}.png", DUPLICATES))
layout("duplicates in an array", DUPLICATES, npz(x=DUPLICATES, y=Y))
layout("duplicates of the test", DUPLICATES, files("{split}/{label}/{n}.png", DUPLICATES))
layout("duplicates by name", IMAGES, TREE, files("{label}/{n}_aug1.png", IMAGES[:12] // 2 + 9))
layout("conflicting labels", IMAGES, npz(x=IMAGES[[1, *range(1, 36)]], y=Y))
layout("an unreadable file", IMAGES, TREE, text("a/0.png", "No."), folder, skip_unreadable=True)
layout("labels in a cell", IMAGES, g.several_labels)
layout("labels in columns", IMAGES, FLAT, table("file,label1,label2", "{n}.png,{label},half{half}"))
layout("labels in rows", IMAGES, FLAT, table("file,label", "{n}.png,{label}\n{n}.png,half{half}"))
layout("labels in an array", IMAGES, npz(x=IMAGES, y=g.noise(36, 4) // 110))
layout("folds", None, TREE, folds=3)
layout("folds of groups", None, FLAT, PATIENTS, folds=3)
layout("folds of given splits", None, files("{split}/{label}/{n}.png"), folds=2)

ARFF = ["@relation a", *(f"@attribute a{n} numeric" for n in range(30)), "@attribute c {0,1,2}"]
layout("signals, ts", SIGNALS, text("A_TRAIN.ts", "@data", *rows("{x}:{y}")))
layout("signals, arff", SIGNALS, text("A_TRAIN.arff", *ARFF, "@data", *rows("{x},{y}")))
layout(
    "signals, UCR",
    SIGNALS,
    text("A_TRAIN.tsv", *rows("{y}\t{x}", SIGNALS[:24], "\t")),
    text("A_TEST.tsv", *rows("{y}\t{x}", SIGNALS[24:], "\t")),
    folder,
)
layout("signals, label last", SIGNALS, text("t.csv", *rows("{x},{y}")))
layout("signals, headings", SIGNALS, text("t.csv", f"label,{STEPS}", *rows("{y},{x}")))
layout(
    "signals, channels in a row",
    CHANNELS,
    text(
        "t.csv",
        ",".join([*(STEPS.replace("t", axis) for axis in "xyz"), "class"]),
        *rows("{x},{y}", CHANNELS.swapaxes(1, 2)),
    ),
)
layout("signals, array", SIGNALS, npz(x=SIGNALS, y=Y), validation_split=0.2)
layout("signals, channels first", CHANNELS, npz(x=CHANNELS.swapaxes(1, 2), y=Y))
layout("signals, duplicates", SIGNALS, npz(x=SIGNALS[np.arange(36) % 24], y=Y))
for ending in ("csv", "npy", "wav"):
    layout(f"signals, {ending} files", CHANNELS, files("{label}/{n}." + ending, CHANNELS))
layout("signals, mat files", SIGNALS, files("{label}/x{n}.mat", SIGNALS))
layout("signals, given splits", CHANNELS, files("{split}/{label}/{n}.csv", CHANNELS))
layout("signals, subjects", CHANNELS, files("{label}/sub-{subject}_run-{half}.csv", CHANNELS))
layout(
    "signals, listed",
    CHANNELS,
    files("{n}.csv", CHANNELS),
    table("file,label,subject", "{n}.csv,{label},{subject}", name="labels.csv"),
)

ONLY = files("{label}/{n}.csv", RECORDINGS[:3])
layout("windows, split in time", windows(3), ONLY, window=20)
layout("windows, with validation", windows(3), ONLY, window=20, validation_split=0.15)
layout("windows that overlap", windows(3, hop=10), ONLY, window=20, hop=10)
layout("windows, folds", None, ONLY, window=20, folds=2)
layout("windows of many files", windows(15), files("{label}/{n}.npy", RECORDINGS[:15]), window=20)
layout(
    "windows of subjects",
    windows(24),
    files("{label}/subject{subject}/{half}.npy", RECORDINGS[:24]),
    window=20,
)
layout(
    "windows, too short", windows(3), ONLY, files("a/short.csv", [RECORDINGS[4, :15]]), window=20
)

layout("scene", patches(), g.scene, window=3)
layout("scene, another seed", patches(), lambda root: g.scene(root, ".npy"), window=3, split_seed=1)
layout("scene, at random", patches(), g.scene, window=3, ignore_groups=True, test_split=0.1)
layout("scene, folds", None, g.scene, window=3, folds=2)
layout("bands, array", BANDS, npz(x=BANDS, y=Y))
layout("bands, tif files", BANDS, files("{label}/{n}.tif", BANDS))
layout("volumes, array", VOLUMES, npz(x=VOLUMES, y=Y[:18]))
layout("volumes, npy files", VOLUMES, files("{label}/{n}.npy", VOLUMES))
layout("volumes, nifti files", VOLUMES, files("{label}/{n}.nii", VOLUMES))
layout(
    "volumes, listed",
    VOLUMES,
    files("{n}.nii.gz", VOLUMES),
    table("file,label,patient", "{n}.nii.gz,{label},{group}", 18),
)


def masks(name, inputs, outlines, *steps, y=MASKS, **flags):
    """The masks differ in their classes, so that the counts depend on which are held out."""
    layout(f"masks, {name}", None, files(inputs, CASES), files(outlines, y), *steps, **flags)


SIBLINGS = "images/{n}.png", "masks/{n}.png"
masks("siblings", *SIBLINGS)
masks("with validation", *SIBLINGS, validation_split=0.25, split_seed=2)
masks("folds", *SIBLINGS, folds=3)
masks("an ignored value", *SIBLINGS, ignore_value=2)
masks("0 and 255", *SIBLINGS, y=(MASKS > 0) * np.uint8(255))
masks("colours", *SIBLINGS, y=np.uint8([[0, 0, 0], [0, 128, 0], [128, 0, 0]])[MASKS % 3])
masks("decathlon", "imagesTr/{n}.png", "labelsTr/{n}.png")
masks("wrapped", "v1/imgs/a{n}.bmp", "v1/masks/a{n}_mask.png")
masks("carvana", "train/{n}.png", "train_masks/{n}_seg.png")
masks("side by side", "{n}.png", "{n}_gt.png")
masks("a table", "a/{n}.png", "b/m{n}.png", table("mask,image", "b/m{n}.png,a/{n}.png", 12))
masks("a named folder", "Data/{n}.png", "Truth/{n}_segmentation.png", masks="Truth")
masks("class folders", "{label}/{n}.png", "{label}/{n}_mask.png", masks=".")
masks("a folder for each case", "case_{n}/imaging.png", "case_{n}/segmentation.png")
masks("splits outside", "{split}/images/{n}.png", "{split}/masks/{n}.png")
masks("splits inside", "images/{split}/{n}.png", "masks/{split}/{n}.png")
masks("patients' folders", "patient{group}/{half}.png", "patient{group}/{half}_mask.png")
masks("patients inside", "images/case{group}/{half}.png", "masks/case{group}/{half}.png")
masks(
    "a table beside",
    *SIBLINGS,
    table("file,split,patient", "images/{n}.png,{split},p{group}", 12),
    folder,
)
masks(
    "Pascal VOC",
    "JPEGImages/{n}.png",
    "SegmentationClass/{n}.png",
    text("ImageSets/Segmentation/train.txt", *map(str, range(8))),
    text("ImageSets/Segmentation/val.txt", *map(str, range(8, 12))),
    folder,
)
layout("masks, arrays", None, npz(images=CASES, masks=MASKS))
layout(
    "masks, volumes",
    None,
    lambda root: g.masks(root, "imagesTr/{n}.nii.gz", "labelsTr/{n}.nii.gz", (8, 10, 12), 5),
)


class RememberingWriter(Writer):
    def __init__(self, root):
        super().__init__(root)
        self.written = []

    def picture(self, *arguments, **options):
        self.written.append(super().picture(*arguments, **options))
        return self.written[-1]


def standardized(samples):
    values = np.reshape(samples, (len(samples), -1)).astype("float64")
    values -= values.mean(axis=1, keepdims=True)
    return values / np.linalg.norm(values, axis=1, keepdims=True)


def numbers_in(split, written):
    """Return the number of the written sample that each of a split's samples resembles most."""
    x = np.concatenate([inputs for inputs, _ in split.as_numpy_iterator()])
    if x[0].size > written[0].size:  # Of colour images, the first channel was remembered.
        x = x[..., 0]
    likeness = np.abs(standardized(x) @ standardized(written).T).round(6)
    return likeness.argmax(axis=1).tolist()


def check(name, path, written, flags, manifest=None):
    report = kc.inspect_dataset(path, manifest=manifest, **flags)
    found = {fact: report[fact] for fact in FACTS}
    if name.startswith("scene"):
        found["left_out"].pop("unlabelled", None)
    if written is not None:
        data = kc.load_dataset(path, shift=0, **flags)  # A shift takes long to trace.
        found["test"] = numbers_in(data.test, written)
        if data.validation is not None:
            found["validation"] = numbers_in(data.validation, written)
    assert found == recorded("readings.json", name, found)


@pytest.mark.parametrize("name", READ)
def test_images_as_people_download_them(name, tmp_path, monkeypatch):
    """The manifest that is written must also give the same samples and splits, with no flag."""
    # The training batches take long to trace, and no layout of images changes how they are made.
    monkeypatch.setattr(Batches, "every_epoch", lambda *_: None)
    steps, _, _, flags = READ[name].values
    writer = RememberingWriter(tmp_path / "data")
    path = [step(writer) for step in steps][-1]
    check(name, path, writer.written, flags, manifest=tmp_path / "m.csv")
    assert_same(prepared(path, **flags), prepared(tmp_path / "m.csv"))


@pytest.mark.parametrize(("written", "steps", "flags"), LAYOUTS.values())
def test_other_layouts(written, steps, flags, tmp_path, request):
    path = [step(tmp_path / "data") for step in steps][-1]
    check(request.node.callspec.id, path, written, flags)
