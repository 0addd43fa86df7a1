"""`inspect` writes a manifest, and `dataset` follows it exactly, unless it leaks.

tests/recorded/test_readings.py follows the manifest of each layout of images.
"""

import csv
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from layouts import Writer
from PIL import Image
from prepared import assert_same, prepared
from test_masks import LAYOUTS
from test_measurements import FORMS, recordings

import keras_capsnet as kc
from keras_capsnet.errors import UserError


def assert_followed(dataset, path, **flags):
    """Write the manifest to `path`. It must give the same samples and splits, with no flag."""
    kc.inspect_dataset(dataset, manifest=path, **flags)
    found, followed = prepared(dataset, **flags), prepared(path)
    assert_same(found, followed)
    return followed


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def written(data, tmp_path):
    """The manifest of 30 images in three classes, in pairs by patient, and a way to change it."""
    table = Writer(data).table(
        "t.csv", "file,label,patient", lambda r: f"{r.id}.png,{r.name},{r.id[:-1]}-{r.i // 2}"
    )
    kc.inspect_dataset(table, manifest=tmp_path / "m.csv")

    def changed(change, **options):
        rows = pd.read_csv(tmp_path / "m.csv", dtype=str, keep_default_na=False)
        change(rows)
        rows.to_csv(tmp_path / "changed.csv", index=False, **options)
        return tmp_path / "changed.csv"

    return changed


@pytest.mark.parametrize("form", FORMS)
def test_each_layout_of_arrays(form, data, tmp_path):
    assert_followed(FORMS[form][0](data), tmp_path / "m.csv")


@pytest.mark.parametrize("layout", sorted(LAYOUTS.keys() - {"planes"}))
def test_each_layout_of_masks(layout, data, tmp_path):
    make, flags = LAYOUTS[layout]
    followed = assert_followed(make(data), tmp_path / "m.csv", **flags)
    assert followed.recipe.model.preset == "masks"
    assert list(pd.read_csv(tmp_path / "m.csv"))[:2] == ["file", "mask"]


@pytest.mark.parametrize("folds", [None, 3])
def test_windows_and_folds(folds, data, tmp_path, rng):
    flags = {"window": 32, "hop": 20, "folds": folds, "validation_split": 0.1}
    followed = assert_followed(recordings(data, 1, rng), tmp_path / "m.csv", **flags)
    assert followed.recipe.data.folds == (folds or 0)


def test_its_columns_and_paths(written, tmp_path):
    rows = pd.read_csv(tmp_path / "m.csv")
    assert list(rows)[:6] == ["file", "label", "group", "split", "fold", "left_out"]
    assert all((tmp_path / file).is_file() for file in rows["file"])


@pytest.mark.parametrize(
    "options",
    [
        {"sep": ";", "encoding": "utf-8-sig", "lineterminator": "\r\n"},
        {"sep": "\t", "encoding": "utf-16"},
        {"quoting": csv.QUOTE_ALL},
    ],
)
def test_a_spreadsheet_may_save_it(written, tmp_path, options):
    assert_same(prepared(written(lambda rows: None, **options)), prepared(tmp_path / "m.csv"))


def test_awkward_names_stay_as_they_are(data, tmp_path):
    for name in ("=1+1", "'=a", "a;b\\", "007"):
        Writer(data).pictures(name + "/{id}, " + os.fsdecode(b"\xe9.png"))
    for number, path in enumerate(data.glob("*/*")):
        Image.fromarray(np.random.default_rng(number).integers(256, size=(8, 8), dtype="u1")).save(
            path
        )
    followed = assert_followed(data, tmp_path / "m.csv")
    assert followed.manifest.classes == ["007", "'=a", "=1+1", "a;b\\"]
    with (tmp_path / "m.csv").open(encoding="utf-8") as file:
        assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)


def test_changes_are_followed(written):
    def change(rows):
        rows.loc[rows["split"] == "validation", "split"] = "test"
        rows.loc[0, "left_out"] = "blurred"
        rows.loc[rows["label"] == "fox", "label"] = "dog"

    found = kc.inspect_dataset(written(change))
    assert (found["classes"], found["left_out"]) == (["cat", "dog"], {"blurred": 1})
    assert (found["splits"]["validation"], sum(found["splits"].values())) == (0, 29)


def test_cleared_splits_are_drawn_again(written, tmp_path):
    cleared = written(lambda rows: rows.update(rows.assign(split="")))
    assert_same(prepared(cleared), prepared(tmp_path / "m.csv"))
    assert prepared(cleared, folds=2).manifest.folds == 2


def test_the_data_may_move(written, data, tmp_path):
    before = prepared(tmp_path / "m.csv")
    data.rename(tmp_path / "elsewhere")
    assert_same(prepared(tmp_path / "m.csv", data_dir=tmp_path / "elsewhere"), before)


def test_three_columns_are_enough(data):
    table = Writer(data).table("t.csv", "file,label,left_out", lambda r: f"{r.id}.png,{r.name},")
    assert kc.inspect_dataset(table)["splits"] == {"train": 21, "validation": 3, "test": 6}


def setting(column, value, split="test"):
    def change(rows):
        rows.loc[(rows["split"] == split).idxmax(), column] = value

    return change


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (setting("split", "train"), {}, "groups have samples in several splits"),
        (setting("split", "tset"), {}, r"line \d+: the split cannot be 'tset'"),
        (setting("split", ""), {}, r"without a split: line \d+"),
        (setting("label", ""), {}, r"without a label: line \d+"),
        (setting("file", "gone.png"), {}, "gone.png"),
        (setting("fold", "3"), {}, "two folds or more"),
        (lambda rows: rows.update(rows.assign(split="train")), {}, "nothing to test"),
        (lambda rows: rows.pop("label"), {}, "a label or a mask"),
        (lambda rows: None, {"test_split": 0.5}, "drop `test_split`"),
        (lambda rows: None, {"folds": 2}, "has 0 folds"),
        (lambda rows: None, {"label_column": "group"}, "drop `label_column`"),
    ],
)
def test_mistakes_are_refused(written, change, flags, message):
    with pytest.raises(UserError, match=message):
        kc.inspect_dataset(written(change), **flags)


def test_a_duplicate_in_two_splits_is_refused(written, tmp_path):
    rows = pd.read_csv(tmp_path / "m.csv").query("label == 'cat'").groupby("split")["file"].first()
    shutil.copy(tmp_path / rows["test"], tmp_path / rows["train"])
    with pytest.raises(UserError, match="leaks"):
        kc.inspect_dataset(tmp_path / "m.csv")


def test_windows_that_overlap_across_splits_are_refused(data, tmp_path, rng):
    flags = {"window": 32, "hop": 8, "ignore_groups": True}
    kc.inspect_dataset(recordings(data, 2, rng), manifest=tmp_path / "m.csv", **flags)
    with pytest.raises(UserError, match="leaks"):
        kc.inspect_dataset(tmp_path / "m.csv")
    assert kc.inspect_dataset(tmp_path / "m.csv", ignore_groups=True)["splits"]["test"]


def test_no_table_is_overwritten(written, data):
    with pytest.raises(UserError, match="exists already"):
        kc.inspect_dataset(data, manifest=data / "t.csv")


def adding(column, value_of):
    return lambda rows: rows.insert(0, column, [value_of(n) for n in range(len(rows))])


def shouting(rows):
    row = (rows["split"] == "test").idxmax()
    rows.loc[row, ["group", "split"]] = rows.loc[row, "group"].upper(), "train"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (shouting, "groups have samples in several splits"),
        (adding("Patient ID", lambda n: n % 3), "only the column group"),
        (adding("name", lambda n: "Anna"), "uses the heading name"),
        (adding("row", lambda n: n), "uses the heading row"),
        (setting("label", "Cat"), "'Cat', 'cat'"),
        (lambda rows: rows.update(rows.assign(file="x" + rows["file"])), "`data_dir`"),
    ],
)
def test_what_could_be_misread_is_refused(written, change, message):
    with pytest.raises(UserError, match=message):
        kc.inspect_dataset(written(change))


def test_a_users_own_column_is_set_aside(written):
    assert kc.inspect_dataset(written(adding("catalog", str)))["ignored"] == ["the column catalog"]


def test_rows_of_one_file_need_no_names(data, tmp_path):
    found = assert_followed(FORMS["tsv"][0](data), tmp_path / "m.csv")
    pd.read_csv(tmp_path / "m.csv").drop(columns="name").to_csv(tmp_path / "m.csv", index=False)
    digests = prepared(tmp_path / "m.csv").dataset.samples.digests()
    np.testing.assert_array_equal(digests, found.dataset.samples.digests())


def test_a_row_that_is_added_to_folds_trains_in_the_others(data, tmp_path):
    kc.inspect_dataset(
        Writer(data).pictures("{name}/{id}.png"), folds=3, manifest=tmp_path / "m.csv"
    )
    rows = pd.read_csv(tmp_path / "m.csv")
    rows.loc[0, ["split", "fold", "split_1", "split_2", "split_3"]] = "train", 2, None, None, None
    rows.to_csv(tmp_path / "m.csv", index=False)
    splits = prepared(tmp_path / "m.csv").manifest.all_splits().values()
    assert [each[0] for each in splits] == ["train", "train", "test", "train"]


def test_channels_go_by_their_names(data, tmp_path):
    Writer(data).pictures("{name}/{id}_B2.png", "{name}/{id}_B10.png")
    found = assert_followed(data, tmp_path / "m.csv", pattern="{label}/{case}_{channel}.png")
    assert found.contract.channel_names == ("B2", "B10")
    pd.read_csv(tmp_path / "m.csv").iloc[:, ::-1].to_csv(tmp_path / "m.csv", index=False)
    assert_same(prepared(tmp_path / "m.csv"), found)
