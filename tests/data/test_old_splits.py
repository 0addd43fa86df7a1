"""A run of format 2 finds the splits that it had, and is not tested on what it learned."""

import json
from pathlib import Path

import numpy as np
import old_data
import pytest

from keras_capsnet.models.contract import InputContract
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.groups import TrainedOn
from keras_capsnet.trainer.data.preparing import decode
from keras_capsnet.trainer.data.splits import TEST, TRAIN
from keras_capsnet.trainer.runs.migrations import old_dataset, old_division

#: What release 0.2 made of each data set.
STORED = json.loads((Path(__file__).parents[1] / "fixtures/splits_of_format_2.json").read_text())


@pytest.fixture
def found(tmp_path):
    def found(name):
        path, flags = old_data.write(tmp_path)[name]
        return old_dataset(DataRecipe(dataset=str(path), **flags), STORED[name]["fingerprint"])

    return found


@pytest.mark.parametrize("name", STORED)
def test_the_old_splits_are_found(found, name):
    assert {s: len(each.labels) for s, each in found(name).splits.items()} == STORED[name]["sizes"]


def test_other_data_is_not_taken_for_the_runs(tmp_path):
    path, _ = old_data.write(tmp_path)["copies"]
    (path / "a/0.bmp").unlink()
    assert old_dataset(DataRecipe(dataset=str(path)), STORED["copies"]["fingerprint"]) is None


def test_an_old_split_trains_as_it_did_and_tests_only_what_is_new(found):
    dataset = found("copies")
    decoded = decode(dataset, InputContract((6, 6, 1)))
    division = old_division(dataset, decoded, None, TrainedOn())
    (roles,), digests = division.roles, decoded.marks.digests
    np.testing.assert_array_equal(roles == TRAIN, dataset.given == "train")
    assert not set(digests[roles == TEST]) & set(digests[roles == TRAIN])
    assert (
        0 < division.left_out["trained_on"] == np.sum(dataset.given == "test") - sum(roles == TEST)
    )


def test_an_old_split_that_leaks_throughout_can_train_on_and_says_so(found):
    dataset = found("unnoticed groups")
    division = old_division(dataset, decode(dataset, InputContract((6, 6, 1))), None, TrainedOn())
    assert (division.overlap, len(division.tested)) == ("all", np.sum(dataset.given == "test"))
