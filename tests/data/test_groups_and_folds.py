"""Groups stay whole in every split, and folds are stratified."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from keras_capsnet.data.holding_out import fold_roles
from keras_capsnet.data.samples import Samples
from keras_capsnet.data.selection import select
from keras_capsnet.errors import UserError
from keras_capsnet.settings import Selection


def roles_of(labels, groups, folds=4, seed=0):
    settings = SimpleNamespace(
        folds=folds, split_seed=seed, validation_split=0.2, needs_validation=True
    )
    return fold_roles(Samples(None, labels, groups), settings, list("abc"))


def table(root, header, rows):
    for row in rows:
        Image.new("L", (2, 2)).save(root / row[0])
    (root / "t.csv").write_text("\n".join([header, *(",".join(row) for row in rows)]))
    return str(root / "t.csv")


def test_folds_are_stratified_and_seeded(rng):
    labels = rng.permutation(np.repeat([0, 1, 2], [100, 20, 8]))
    roles = roles_of(labels, None)
    for fold in roles[:-1]:
        assert np.bincount(labels[fold == 2]).tolist() == [25, 5, 2]
        assert np.bincount(labels[fold == 1]).tolist() == [15, 3, 1]
    assert ((roles == 2).sum(axis=0) == 1).all()
    assert (roles == roles_of(labels, None)).all() and (
        roles != roles_of(labels, None, seed=1)
    ).any()


@pytest.mark.parametrize("seed", range(6))
def test_no_fold_parts_a_group(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(40, size=300)
    labels = [groups % 3, rng.integers(3, size=300), np.uint8(rng.random((300, 3)) < 0.4)][seed % 3]
    roles = roles_of(labels, groups.astype(str), seed=seed)
    assert ((roles == 2).sum(axis=0) == 1).all()
    for fold in roles[:-1]:
        assert all(len(set(fold[groups == group])) == 1 for group in set(groups))
        assert 0.15 < np.mean(fold == 2) < 0.35 and 0.08 < np.mean(fold == 1) < 0.25


def test_too_few_pictures_or_groups_are_explained():
    labels = np.repeat([0, 1, 2], [9, 9, 1])
    with pytest.raises(UserError, match="two pictures or more.*'c'"):
        roles_of(labels, None)
    with pytest.raises(UserError, match="too few pictures, or groups"):
        roles_of(labels, np.array(list("xy" * 9 + "x")))


@pytest.mark.parametrize("header", ["file,label,group", "File,Species,Group ID"])
def test_a_tables_groups_stay_within_one_split(tmp_path, header):
    rows = [(f"{i}.png", "ab"[i // 3 % 2], f"{'Pp'[i % 2]}{i // 3}") for i in range(60)]
    path = table(tmp_path, header, rows)

    def patients(**flags):
        splits = select(Selection(dataset=path, **flags)).splits.values()
        return [{int(name[:-4]) // 3 for name in split.pictures.names} for split in splits]

    assert sorted(map(len, patients())) == [2, 4, 14]
    assert sum(map(len, patients(ignore_groups=True))) > 20


def test_a_lone_group_column_is_the_label_and_torn_groups_are_refused(tmp_path):
    rows = [(f"{i}.png", "ab"[i % 2]) for i in range(10)]
    assert select(Selection(dataset=table(tmp_path, "file,group", rows))).class_names == ["a", "b"]
    rows = [(*row, f"p{i // 4}", "train" if i < 6 else "test") for i, row in enumerate(rows)]
    with pytest.raises(UserError, match="several splits: 'p1'"):
        select(Selection(dataset=table(tmp_path, "file,label,group,split", rows)))


def test_a_column_that_sounds_like_a_group_is_pointed_out(tmp_path, caplog):
    rows = [(f"{i}.png", "ab"[i % 2], str(i)) for i in range(10)]
    select(Selection(dataset=table(tmp_path, "file,label,Patient ID", rows)))
    assert "keep each 'Patient ID' within one split" in caplog.text


def test_half_of_the_groups_is_no_validation_split(tmp_path):
    rows = [(f"{i}.png", "ab"[i % 2], str(i % 6)) for i in range(30)]
    splits = select(Selection(dataset=table(tmp_path, "file,label,group", rows))).splits
    assert {name: len(split.labels) for name, split in splits.items()} == {"train": 20, "test": 10}
