"""The kind of an array, and the formats beside CSV and NumPy's."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import keras_capsnet as kc
from keras_capsnet.errors import UserError

RNG = np.random.default_rng(0)
Y = np.arange(20) % 2


def tones(*shape):
    steps = np.arange(np.prod(shape)) * RNG.uniform(0.05, 0.3, (20, 1))
    return np.sin(steps + RNG.uniform(0, 7, (20, 1))).reshape(20, *shape)


def images(folder, names=("cat", "dog")):
    files = [f"{names[i % len(names)]}/{'abcdefghijklmnopqrst'[i]}.png" for i in range(20)]
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(RNG.integers(256, size=(8, 8), dtype="uint8")).save(folder / file)
    return files


def save(table, path):
    {".xlsx": table.to_excel, ".parquet": table.to_parquet}.get(path.suffix, table.to_csv)(
        path, index=False
    )
    return path


@pytest.mark.parametrize("scale", [2e-5, 1, 300])
@pytest.mark.parametrize(
    ("stored", "taken"),
    [((500, 12), (500, 12)), ((22, 500, 1), (500, 22)), ((1, 20, 6), (20, 6)), ((256,), (256, 1))],
)
def test_a_signal_is_one_at_any_scale(stored, taken, scale):
    assert kc.load_dataset((scale * tones(*stored), Y)).input_shape == taken


def test_one_hot_bytes_are_signals_and_rows_of_digits_are_images(digits):
    bases = np.eye(4, dtype="uint8")[RNG.integers(4, size=(20, 100))]
    assert kc.load_dataset((bases, Y)).input_shape == (100, 4)
    assert kc.load_dataset((digits[0][:20].reshape(20, -1), Y)).input_shape == (28, 28, 1)
    words = RNG.integers(256, size=(20, 32, 128), dtype="uint8")
    assert len(kc.load_dataset((words, Y)).input_shape) == 3


@pytest.mark.parametrize("ending", [".xlsx", ".parquet"])
def test_a_workbook_or_parquet_file_is_read_as_its_csv_is(tmp_path, ending):
    files = images(tmp_path / "data")
    labels = pd.DataFrame({"file": files, "label": Y, "patient": np.arange(20) // 2})
    signals = pd.DataFrame(tones(30)).add_prefix("t").assign(label=Y)
    kc.inspect_dataset(tmp_path / "data", manifest=tmp_path / "m.csv")
    tables = {"data/labels": labels, "signals": signals, "m": pd.read_csv(tmp_path / "m.csv")}
    for name, table in tables.items():
        found = []
        for each in (".csv", ending):
            path = save(table, tmp_path / f"{name}{each}")
            found.append(kc.inspect_dataset(path) | {"layout": ""})
            assert name != "data/labels" or kc.inspect_dataset(path.parent)["groups"] == 10
            path.unlink()
        assert found[0] == found[1]


def test_a_workbook_of_two_tables_is_refused(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for name in ("train", "test"):
            pd.DataFrame(tones(30)).assign(label=Y).to_excel(book, sheet_name=name)
    with pytest.raises(UserError, match="several sheets: train, test"):
        kc.inspect_dataset(tmp_path / "t.xlsx")


@pytest.mark.parametrize("name", ["a.h5", "a.mat"])
def test_hdf5_and_matlab_7_3_give_the_stored_values(tmp_path, name):
    x = RNG.integers(256, size=(20, 8, 10), dtype="uint8")
    with h5py.File(tmp_path / name, "w", userblock_size=512) as file:
        file["x"] = x.T if name == "a.mat" else x
        file["y"] = Y[None] if name == "a.mat" else list(map(str, Y))
    found, expected = (next(iter(kc.load_dataset(each).test)) for each in (tmp_path / name, (x, Y)))
    np.testing.assert_array_equal(found[0], expected[0])


@pytest.mark.parametrize("is_link", [True, False])
def test_hdf5_reads_no_other_file(tmp_path, is_link):
    with h5py.File(tmp_path / "other", "w") as file:
        file["x"] = tones(30)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["y"] = Y
        if is_link:
            file["x"] = h5py.ExternalLink(tmp_path / "other", "x")
        else:
            file.create_dataset("x", (20, 30), "u1", external=[(tmp_path / "other", 0, 600)])
    with pytest.raises(UserError, match="It holds: y" if is_link else "not in this file"):
        kc.inspect_dataset(tmp_path / "a.h5")


@pytest.mark.parametrize(
    ("ending", "name"), [(".dcm", "DICOM"), ("", "DICOM"), (".mhd", "mhd"), (".nrrd", "NRRD")]
)
def test_other_scans_are_named(tmp_path, ending, name):
    for label in "ab":
        (tmp_path / label).mkdir()
        (tmp_path / label / f"scan{ending}").write_bytes(bytes(128) + b"DICM")
    with pytest.raises(UserError, match=f"{name}.*Convert"):
        kc.inspect_dataset(tmp_path)


def annotate(folder, files, form):
    folder.mkdir(parents=True, exist_ok=True)
    for stem in (file[-5] for file in files):
        if form == "YOLO":
            (folder / f"{stem}.txt").write_text(f"0 0.5 0.5 0.1 {RNG.random():.3f}\n" * 9)
            (folder / "classes.txt").write_text("cat")
        elif form == "LabelMe":
            (folder / f"{stem}.json").write_text(json.dumps({"shapes": [{"points": []}]}))
        else:
            (folder / "all.json").write_text(json.dumps({"images": [{}], "annotations": [{}]}))


@pytest.mark.parametrize("form", ["YOLO", "LabelMe", "COCO"])
@pytest.mark.parametrize("folders", [["images"], ["images/train", "images/val"], ["train/images"]])
def test_polygons_are_named(tmp_path, form, folders):
    files = images(tmp_path, folders)
    for folder in folders:
        own = [file for file in files if file.startswith(folder)]
        annotate(tmp_path / folder.replace("images", "labels"), own, form)
    with pytest.raises(UserError, match=f"{form} polygons.*convert"):
        kc.inspect_dataset(tmp_path)


@pytest.mark.parametrize("form", ["YOLO", "LabelMe", "COCO"])
@pytest.mark.parametrize("folder", ["labels", "cat"])
def test_class_folders_beside_polygons_are_read(tmp_path, form, folder):
    annotate(tmp_path / folder, images(tmp_path), form)
    found = kc.inspect_dataset(tmp_path)
    assert (found["classes"], found["kind"]) == (["cat", "dog"], "picture")


@pytest.mark.parametrize("steps", [20, 100])
@pytest.mark.parametrize("cause", ["Spell them alike", "second header row", "no column of labels"])
def test_a_table_of_signals_gets_its_real_cause(tmp_path, steps, cause):
    table = pd.DataFrame(5 * tones(steps)).add_prefix("t")
    if cause != "no column of labels":
        table["label"] = ["WALKING" if cause == "Spell them alike" else "sitting", "walking"] * 10
    if cause == "second header row":
        table = pd.concat([pd.DataFrame("mV", [0], table.columns), table])
    with pytest.raises(UserError, match=cause):
        kc.inspect_dataset(save(table, tmp_path / "signals.csv"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.sort_index(axis=1), "t10 before t2"),
        (lambda table: table.replace({"label": {"b": "sit."}}), "Spell them alike"),
        (lambda table: table.assign(t3="2,079"), "may mark thousands"),
        (lambda table: table[:0], "no rows"),
    ],
)
def test_a_table_that_a_spreadsheet_has_changed_is_not_misread(tmp_path, change, cause):
    table = pd.DataFrame(tones(20)).add_prefix("t").assign(label=["sit", "b"] * 10)
    with pytest.raises(UserError, match=cause):
        kc.inspect_dataset(save(change(table), tmp_path / "signals.csv"))


def test_a_label_that_a_ts_file_does_not_declare_is_refused(tmp_path):
    lines = [f"1,2,{i},4:{label}" for i, label in enumerate("abababc")]
    (tmp_path / "a.ts").write_text("\n".join(["@classLabel true a b", "@data", *lines]))
    with pytest.raises(UserError, match="signal 7 has the label 'c'"):
        kc.inspect_dataset(tmp_path / "a.ts")
