"""Data as a new run has it."""

import numpy as np

from keras_capsnet.trainer.opening import requested
from keras_capsnet.trainer.request import Request
from keras_capsnet.trainer.training.data import prepare

TRAIN, VALIDATION, TEST = "train", "validation", "test"


def prepared(dataset, **flags):
    request = Request(dataset=dataset, **flags)
    return prepare(request, requested(request))


def assert_same(one, other):
    assert one.contract == other.contract
    assert one.manifest.left_out == other.manifest.left_out
    for column in ("name", "label", "group", "fold", *one.manifest.all_splits()):
        assert one.manifest[column].tolist() == other.manifest[column].tolist()
    np.testing.assert_array_equal(one.dataset.samples.digests(), other.dataset.samples.digests())


def splits_of(data):
    """Return a row of splits for each fold, and a last one for the model that is kept."""
    return np.roll(list(data.manifest.all_splits().values()), -1, axis=0)


def files_in(data, split, model=-1):
    return data.manifest["name"][splits_of(data)[model] == split].tolist()
