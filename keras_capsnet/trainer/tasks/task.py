"""What the trainer asks of a task, in the order of a run."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from keras_capsnet.data.samples import Samples
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.models.contract import InputContract
from keras_capsnet.recipe.parts import DataRecipe, Recipe
from keras_capsnet.trainer.data.loader import Dataset
from keras_capsnet.trainer.data.manifest import SPLITS, Manifest
from keras_capsnet.trainer.data.new_samples import NewSamples
from keras_capsnet.trainer.report.evaluated import Evaluated
from keras_capsnet.trainer.request import Request


class PredictOptions(NamedTuple):
    """What `predict` was given."""

    #: The files and folders, as the user named them.
    inputs: Sequence[Path]
    to: Path | None = None
    all_scores: bool = False


class Shown(NamedTuple):
    """An answer for one new sample, as a page shows it."""

    name: str
    answer: str
    #: Images by their titles.
    views: dict[str, np.ndarray]
    #: A number from 0 to 1 for each class, and what it is.
    scores: dict[str, float] = {}
    heading: str = "score"
    is_unfamiliar: bool = False


#: The cells of each sample, by their headings.
Columns = dict[str, list[str]]


class Task(ABC):
    """A kind of target. The model's own `task` has its loss, and what training logs."""

    model_class: ClassVar[type[Classifier]]
    #: The metric that sums up a test, and that picks the best epoch.
    headline: ClassVar[str]
    #: Whether a sample's targets are its labels, and nothing more.
    has_labels: ClassVar[bool]
    #: Whether a run stores the first weights of every model, as its config cannot give them again.
    keeps_start: ClassVar[bool]

    @abstractmethod
    def suits(self, manifest: Manifest) -> bool:
        """Return whether a manifest has such targets."""

    @abstractmethod
    def read_targets(self, manifest: Manifest, selection: DataRecipe) -> Manifest:
        """Return the manifest with each sample's labels."""

    @abstractmethod
    def identity(self, manifest: Manifest) -> bytes:
        """Return bytes that change with the targets."""

    @abstractmethod
    def check(self, manifest: Manifest, request: Request) -> None:
        """Raise if a new run cannot learn these targets, or would ignore a flag."""

    @abstractmethod
    def choose(
        self, request: Request, manifest: Manifest, base: CapsNet | None
    ) -> tuple[Recipe, InputContract]:
        """Return the preset, and the input. `base` is a model that the run starts from."""

    @abstractmethod
    def needs_many_to_validate(self, manifest: Manifest) -> bool:
        """Return whether a small validation split would cost more than it tells."""

    @abstractmethod
    def load(self, manifest: Manifest, contract: InputContract, skip_unreadable: bool) -> Dataset:
        """Decode the inputs and their targets."""

    @abstractmethod
    def fit_recipe(
        self, preset: Recipe, request: Request, dataset: Dataset, contract: InputContract
    ) -> Recipe:
        """Return the preset with the flags, and with the sizes that suit the split data."""

    @abstractmethod
    def stage(self, split: str, samples: Samples, recipe: Recipe, classes: int) -> Samples:
        """Return a split as the model sees it, such as in pairs or in patches."""

    def outputs(self, manifest: Manifest) -> dict[str, Any]:
        """Return the arguments of a `CapsNet` that say what it ends in."""
        return {"num_classes": len(manifest.classes), "class_names": manifest.classes}

    @abstractmethod
    def build(
        self, recipe: Recipe, manifest: Manifest, inputs: dict[str, Any], base: Any, own: Any
    ) -> tuple[Classifier, dict[str, Any]]:
        """Return the untrained model, which may be the user's `own`, and the flags that it has."""

    @abstractmethod
    def adopt(
        self, built: Any, manifest: Manifest, precision: str
    ) -> tuple[Classifier, dict[str, Any]]:
        """Return a user's Keras model as one of ours, and what the data adds to its config."""

    @abstractmethod
    def calibrate(self, model: Classifier, validation: Samples | None) -> int:
        """Calibrate a trained model, if that is possible. Return the number of samples used."""

    @abstractmethod
    def scores(self, models: Sequence[Classifier], samples: Sequence[Samples]) -> np.ndarray:
        """Return what a test finds for each sample. Each of several models has its `samples`."""

    @abstractmethod
    def metrics(self, model: Classifier, scores: np.ndarray, samples: Samples) -> dict[str, Any]:
        """Return the metrics of a test's `scores`, with their intervals."""

    @abstractmethod
    def answers(self, model: Classifier, scores: np.ndarray, samples: Samples) -> Columns:
        """Return what predictions.csv says of each sample."""

    @abstractmethod
    def outcomes(self, predictions: pd.DataFrame) -> np.ndarray | None:
        """Return each sample's `headline`, or `None` if a predictions.csv is of another task."""

    def require_testable(self, model: Classifier, samples: Samples) -> None:  # noqa: B027
        """Raise unless a test of the model on these samples means something."""

    def test_selection(self, selection: DataRecipe, trained: DataRecipe) -> DataRecipe:
        """Return how to read other data, to test a model whose own was read as `trained` says."""
        return selection

    @abstractmethod
    def write_report(
        self, path: Path, evaluated: Evaluated, folds: np.ndarray, tester: Callable[[int], Any]
    ) -> None:
        """Write the page. `tester` returns the model of one of the test samples' `folds`, or 0."""

    @abstractmethod
    def view(self, contract: InputContract, samples: Samples, rows: np.ndarray) -> np.ndarray:
        """Return some training samples as RGB images."""

    @abstractmethod
    def predict(self, model: Any, new: NewSamples, options: PredictOptions) -> Iterator[list[str]]:
        """Yield a header, and then the rows of the samples."""

    @abstractmethod
    def shown(self, model: Any, file: str) -> list[Shown]:
        """Return the answers for the first few samples in a file."""

    @abstractmethod
    def explain(self, model: Classifier, files: Sequence[str], folder: Path) -> Iterator[list[str]]:
        """Write a saliency map for each sample. Yield a header, and a row for each."""


def class_columns(model: Classifier, truth: np.ndarray, given: np.ndarray) -> Columns:
    """Return the true and the given classes of samples, from a boolean for each class."""
    names = class_names(model)
    # Only where a cell may list several classes does a semicolon divide them.
    cells = [re.sub(r"([;\\])", r"\\\1", name) for name in names] if model.multi_label else names
    return {
        heading: [";".join(cells[i] for i in np.flatnonzero(row)) for row in rows]
        for heading, rows in (("truth", truth), ("label", given))
    }


def by_class(model: Classifier, **numbers: np.ndarray) -> Columns:
    """Return a column for each class, of each of some numbers as (samples, classes)."""
    return {
        f"{heading}_{name}": ["" if np.isnan(x) else f"{x:.9g}" for x in column]
        for heading, own in numbers.items()
        for name, column in zip(class_names(model), own.T, strict=True)
    }


def scene_seed(split: str, recipe: Recipe) -> tuple[int, int, int]:
    """Return the seed of a split's scenes or patches. Held-out ones ignore the run's own seed."""
    seed = recipe.schedule.seed if split == "train" else recipe.data.split_seed
    return seed, 1 + SPLITS.index(split), 1
