"""No group and no copy is on two sides of a split, and every sample is used or counted."""

import shutil

import numpy as np
import pytest
from drawn import scene
from PIL import Image
from prepared import TEST, TRAIN, VALIDATION, files_in, prepared, splits_of

from keras_capsnet.errors import UserError
from keras_capsnet.trainer.data.manifest import SPLITS


@pytest.fixture
def roles_of(tmp_path, rng):
    """Divide arrays of unrelated pictures."""

    def roles_of(labels, groups=None, **flags):
        x = rng.integers(256, size=(len(labels), 8, 8), dtype="uint8")
        np.savez(
            tmp_path / "data.npz", x=x, y=labels, **({} if groups is None else {"groups": groups})
        )
        return splits_of(prepared(tmp_path / "data.npz", **flags))

    return roles_of


@pytest.fixture
def table(tmp_path, rng):
    def table(header, rows, name="t.csv"):
        for row in rows:
            Image.fromarray(scene(rng)).save(tmp_path / row[0])
        (tmp_path / name).write_text("\n".join([header, *(",".join(row) for row in rows)]))
        return tmp_path / name

    return table


def test_splits_are_stratified_and_seeded(roles_of, rng):
    labels = rng.permutation(np.repeat([0, 1, 2], [100, 20, 5]))
    (roles,) = roles_of(labels, validation_split=0.25)
    assert np.bincount(labels[roles == TEST]).tolist() == [20, 4, 1]
    assert np.bincount(labels[roles == VALIDATION]).tolist() == [20, 4, 1]
    assert (roles == roles_of(labels, validation_split=0.25)).all()
    assert (roles != roles_of(labels, validation_split=0.25, split_seed=1)).any()


@pytest.mark.parametrize("name", ["{}.png", "scan.{:03}", "1.2.840.{}", "scan.s{}"])
def test_files_are_drawn_at_random_whatever_follows_their_last_dot(tmp_path, rng, name):
    for number in range(60):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(scene(rng)).save(folder / name.format(number), "PNG")
    (roles,), (other,) = (splits_of(prepared(tmp_path, split_seed=n)) for n in (0, 1))
    assert ((roles == TEST) != (other == TEST)).sum() > 10


@pytest.mark.parametrize("name", ["scan{}{}.png", "scan.{:03}{}"])
def test_an_augmented_file_is_grouped_with_its_original_alone(tmp_path, rng, name):
    for number in range(20):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        for mark in ("", "_aug1"):
            Image.fromarray(scene(rng)).save(folder / name.format(number, mark), "PNG")
    assert (
        np.unique(prepared(tmp_path).manifest.clusters, return_counts=True)[1].tolist() == [2] * 20
    )


@pytest.mark.parametrize("seed", range(10))
def test_multi_label_splits_keep_every_class_in_training(roles_of, seed):
    labels = (np.random.default_rng(seed).random((20, 3)) < [0.7, 0.2, 0.1]).astype("uint8")
    labels[seed] = 1
    (roles,) = roles_of(labels, validation_split=0.25, split_seed=seed)
    assert labels[roles == TRAIN].any(axis=0).all()


def test_folds_are_stratified_and_seeded(roles_of, rng):
    labels, flags = rng.permutation(np.repeat([0, 1, 2], [100, 20, 8])), {"folds": 4}
    roles = roles_of(labels, validation_split=0.2, **flags)
    for fold in roles[:-1]:
        assert np.bincount(labels[fold == TEST]).tolist() == [25, 5, 2]
        assert np.bincount(labels[fold == VALIDATION]).tolist() == [15, 3, 1]
    assert ((roles == TEST).sum(axis=0) == 1).all()
    assert (roles == roles_of(labels, validation_split=0.2, **flags)).all()
    assert (roles != roles_of(labels, validation_split=0.2, split_seed=1, **flags)).any()


@pytest.mark.parametrize("seed", range(6))
def test_no_fold_parts_a_group(roles_of, seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(40, size=300)
    labels = [groups % 3, rng.integers(3, size=300), np.uint8(rng.random((300, 3)) < 0.4)][seed % 3]
    roles = roles_of(labels, groups, folds=4, validation_split=0.2, split_seed=seed)
    assert ((roles == TEST).sum(axis=0) == 1).all()
    for fold in roles[:-1]:
        assert all(len(set(fold[groups == group])) == 1 for group in set(groups))
        assert 0.15 < np.mean(fold == TEST) < 0.35 and 0.08 < np.mean(fold == VALIDATION) < 0.25


def test_too_few_pictures_or_groups_are_explained(roles_of):
    labels = np.repeat([0, 1, 2], [9, 9, 1])
    with pytest.raises(UserError, match="two samples or more.*'2'"):
        roles_of(labels, folds=4)
    with pytest.raises(UserError, match="too few samples, or groups"):
        roles_of(labels, np.array(list("xy" * 9 + "x")), folds=4)


@pytest.mark.parametrize(
    ("header", "flags"),
    [
        ("file,label,group", {}),
        ("File,Species,Group ID", {}),
        ("file,diagnosis,patient_id", {}),
        ("file,label,Participant No.", {}),
        ("file,label,subject", {}),
        ("file,label,plot", {"group_column": "plot"}),
    ],
)
def test_a_tables_groups_stay_within_one_split(table, header, flags):
    path = table(
        header, [(f"{i}.png", "ab"[i // 3 % 2], f"{'Pp'[i % 2]}{i // 3}") for i in range(60)]
    )

    def patients(data):
        return [{int(name[:-4]) // 3 for name in files_in(data, role)} for role in SPLITS]

    data = prepared(path, **flags)
    assert list(map(len, patients(data))) == [14, 2, 4]
    assert f"groups in column {header.split(',')[2]!r}" in data.describe()
    assert sum(map(len, patients(prepared(path, ignore_groups=True, **flags)))) > 20


def test_of_lesions_within_patients_the_patients_count(table):
    rows = [(f"{i}.png", "ab"[i // 4 % 2], str(i // 2), str(i // 4)) for i in range(40)]
    assert (
        len(set(prepared(table("file,label,lesion_id,patient_id", rows)).manifest.clusters)) == 10
    )


def test_a_column_that_is_the_label_is_no_group(table):
    path = table("file,subject", [(f"{i}.png", "ab"[i % 2]) for i in range(10)])
    assert len(set(prepared(path, label_column="subject").manifest.clusters)) == 10


def test_groups_that_the_given_splits_part_are_refused(table):
    rows = [(f"{i}.png", "ab"[i % 2], f"p{i // 4}", SPLITS[2 * (i > 5)]) for i in range(10)]
    with pytest.raises(UserError, match="several splits: 'p1'"):
        prepared(table("file,label,group,split", rows))


def test_groups_hold_though_one_table_has_none(table, tmp_path):
    table("file,label", [(f"t{i}.png", "ab"[i % 2]) for i in range(6)], "test.csv")
    table(
        "file,label,group", [(f"{i}.png", "ab"[i % 2], str(i % 12)) for i in range(36)], "train.csv"
    )
    assert len(set(prepared(tmp_path, folds=3).manifest.clusters)) == 12 + 6


def test_half_of_the_groups_is_no_validation_split(table):
    path = table("file,label,group", [(f"{i}.png", "ab"[i % 2], str(i % 6)) for i in range(30)])
    assert {name: len(s) for name, s in prepared(path).splits().items()} == {
        "train": 20,
        "test": 10,
    }


def test_training_copies_of_a_given_test_split_are_left_out(table, tmp_path):
    path = table("file,label,split", [(f"{i}.png", "ab"[i % 2], SPLITS[i % 3]) for i in range(30)])
    for original, copy in ((2, 0), (8, 4), (1, 3)):
        shutil.copy(tmp_path / f"{original}.png", tmp_path / f"{copy}.png")
    data = prepared(path)
    assert sorted(data.manifest.table.query("left_out != ''")["name"]) == [
        "0.png",
        "3.png",
        "4.png",
    ]
    assert data.manifest.left_out == {"copies_of_held_out": 3}


def write_copy(original, stem, kind, rng):
    """Store a picture again, in one of the ways that copies come about."""
    image = Image.open(original)
    if kind == 0:
        return shutil.copy(original, stem.with_suffix(".png"))
    if kind == 1:
        image = image.resize(rng.integers(24, 64, 2).tolist())
    elif kind == 2:
        image = image.transpose(rng.integers(7))
    elif kind == 3:  # Only its name tells this one.
        image = image.rotate(rng.uniform(20, 70))
        stem = stem.with_name(f"{original.stem}_png.rf.{rng.bytes(16).hex()}")
    image.save(path := stem.with_name(f"{stem.name}.jpg"), quality=int(rng.integers(70, 96)))
    return path


@pytest.mark.parametrize("seed", range(24))
def test_generated_data_never_leaks_and_loses_nothing(tmp_path, seed):
    rng = np.random.default_rng(seed)
    layout = ("folders", "split folders", "lists", "table", "tables", "table beside")[seed % 6]
    has_groups, has_splits = "table" in layout, layout not in ("folders", "table")
    rows = []
    for family in range(36):
        label, split = "abc"[family % 3], "test" if has_splits and family >= 27 else "train"
        patient = f"P{family}" if has_groups and rng.random() < 0.6 else ""
        for photo in range(rng.integers(1, 4) if patient else 1):
            (folder := tmp_path / (split if layout == "split folders" else "") / label).mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(scene(rng, 32)).save(original := folder / f"{family}-{photo}.png")
            rows.append((original, label, split, patient, family))
            for copy in range(rng.integers(3)):  # A copy may stray into the training split.
                own = split if rng.random() < 0.5 else "train"
                place = tmp_path / (own if layout == "split folders" else "") / label
                path = write_copy(
                    original, place / f"{family}-{photo}-{copy}", rng.integers(4), rng
                )
                rows.append((path, label, own, "", family))
    rows = [(path.relative_to(tmp_path).as_posix(), *rest) for path, *rest in rows]

    def write(name, header, line, split=None):
        lines = (line.format(*row) for row in rows if split in (None, row[2]))
        (tmp_path / name).write_text("\n".join(filter(None, [header, *lines])))

    flags = {"folds": 3} if seed // 6 % 2 else {}
    for split in ("train", "test"):
        if layout == "lists":
            write(f"{split}.txt", "", "{0}", split)
        if layout == "tables":
            write(f"{split}.csv", "file,label,subject", "{0},{1},{3}", split)
    if layout == "table":
        write("t.csv", "file,label,patient", "{0},{1},{3}")
    if layout == "table beside":
        write("t.csv", "path,split,video_id", "{0},{2},{3}")
    data = prepared(tmp_path / "t.csv" if layout == "table" else tmp_path, split_seed=seed, **flags)

    family_of = {row[0]: row[-1] for row in rows}
    for model in range(len(splits_of(data))):
        files = [files_in(data, role, model) for role in (TRAIN, VALIDATION, TEST)]
        families = [set(map(family_of.get, each)) for each in files]
        assert sum(map(len, families)) == len(set().union(*families)) == 36
        assert sum(map(len, files)) + sum(data.manifest.left_out.values()) == len(rows)
    if has_splits and not flags:
        assert set(files_in(data, TEST)) == {row[0] for row in rows if row[2] == "test"}
    if flags:
        assert data.manifest.is_tested.sum() == len(rows)
