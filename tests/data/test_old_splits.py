"""A run of format 2 finds the splits that it had, and is not tested on what it learned."""

import json
from collections import Counter
from pathlib import Path

import old_data
import pytest

from keras_capsnet.models.contract import InputContract
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.groups import TrainedOn
from keras_capsnet.trainer.data.loader import load
from keras_capsnet.trainer.runs.legacy.formats_1_and_2 import old_manifest, old_splits

#: What release 0.2 made of each data set.
STORED = json.loads((Path(__file__).parents[1] / "fixtures/splits_of_format_2.json").read_text())


@pytest.fixture
def found(tmp_path):
    def found(name):
        path, flags = old_data.write(tmp_path)[name]
        return old_manifest(DataRecipe(dataset=str(path), **flags), STORED[name]["fingerprint"])

    return found


@pytest.mark.parametrize("name", STORED)
def test_the_old_splits_are_found(found, name):
    assert Counter(found(name)["given"]) == STORED[name]["sizes"]


def test_other_data_is_not_taken_for_the_runs(tmp_path):
    path, _ = old_data.write(tmp_path)["copies"]
    (path / "a/0.bmp").unlink()
    assert old_manifest(DataRecipe(dataset=str(path)), STORED["copies"]["fingerprint"]) is None


def test_an_old_split_trains_as_it_did_and_tests_only_what_is_new(found):
    dataset = load(found("copies"), InputContract((6, 6, 1)))
    manifest, given = old_splits(dataset, None, TrainedOn()), dataset.manifest["given"]
    splits, digests = manifest["split"], dataset.following(manifest).marks.digests
    assert list(manifest["name"][splits == "train"]) == list(
        dataset.manifest["name"][given == "train"]
    )
    assert not set(digests[splits == "test"]) & set(digests[splits == "train"])
    assert 0 < manifest.left_out["trained_on"] == sum(given == "test") - sum(splits == "test")


def test_an_old_split_that_leaks_throughout_can_train_on_and_says_so(found):
    dataset = load(found("unnoticed groups"), InputContract((6, 6, 1)))
    manifest = old_splits(dataset, None, TrainedOn())
    assert (manifest.overlap, sum(manifest.is_tested)) == ("all", sum(manifest["given"] == "test"))
