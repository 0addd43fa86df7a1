"""What a page is about."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_capsnet.data.samples import Samples
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.recipe import Recipe


class Origin(NamedTuple):
    """Where a model comes from, as far as that is known."""

    name: str
    #: Its preset or backbone.
    design: str = ""
    trained_on: str = ""
    #: The numbers of training and validation samples.
    sizes: tuple[int, int] = (0, 0)
    #: With folds, those numbers for each fold's model.
    fold_sizes: tuple[Sequence[int], Sequence[int]] = ((), ())
    #: The share of the samples that were held out for the test.
    test_share: float = 0.0
    #: The name of the test data, if that is not held out from `trained_on`.
    tested_on: str = ""
    #: What else a reader must know about the test data.
    about_test: str = ""
    folds: int = 0
    history: Mapping[str, Sequence[float]] = {}
    #: Whether the data came with its test split.
    has_given_test: bool = False
    #: The record of its run.
    recipe: Recipe | None = None
    metrics: Mapping[str, Any] = {}
    versions: Mapping[str, str] = {}
    #: What a user's function gave to `compile`.
    compiled: Mapping[str, Any] = {}
    #: The command that repeats its run, if there is one.
    command: str = ""
    was_extended: bool = False


class Evaluated(NamedTuple):
    """A model, the `scores` of test `samples`, and their `evaluation`."""

    origin: Origin
    model: Classifier
    samples: Samples
    scores: np.ndarray
    evaluation: Mapping[str, Any]
    #: With folds, `model` is that of the first, and these are the samples that it was tested on.
    rows: np.ndarray | None = None
