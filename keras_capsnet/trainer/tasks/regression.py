"""One or several numbers for each sample. Its inputs are read and prepared as a classifier's."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError
from keras_capsnet.models.capsnet import CapsNet, CapsuleModel
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.models.contract import InputContract
from keras_capsnet.models.regressor import Regressor
from keras_capsnet.recipe.parts import AugmentRecipe, DataRecipe, Recipe
from keras_capsnet.trainer.data.loader import Dataset
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.new_samples import NewSamples, batches_of
from keras_capsnet.trainer.metrics.regression import number_metrics, shares_of_r2
from keras_capsnet.trainer.report.evaluated import Evaluated
from keras_capsnet.trainer.report.regression import write_number_report
from keras_capsnet.trainer.request import Request
from keras_capsnet.trainer.tasks import labelling
from keras_capsnet.trainer.tasks.classification import Classification
from keras_capsnet.trainer.tasks.task import Columns, PredictOptions, Shown

# The last capsules, which a dense layer reads.
_CAPSULES = 4


class Regression(Classification):
    model_class = Regressor
    headline = "r2"
    keeps_start = True

    def suits(self, manifest: Manifest) -> bool:
        return manifest.has_values

    def identity(self, manifest: Manifest) -> bytes:
        return manifest.values.astype("<f4").tobytes()

    def check(self, manifest: Manifest, request: Request) -> None:
        unused = ("classes", "class_weights", "label_separator", "reconstruction_weight")
        request.refuse("A regression has no classes and no decoder: drop", *unused)
        if request.get("task") == "classification":
            raise UserError("The manifest has numbers to predict in its column value: drop `task`.")
        if request.recipe.data.scene or request.get("no_decoder") is False:
            raise UserError("A regression takes each sample as it is, and has no decoder.")
        for name, values in zip(manifest.classes, manifest.values.T, strict=True):
            if not np.ptp(values):
                raise UserError(f"The number to predict, {name}, is the same for every sample.")
            largest = np.abs(values).max()
            if largest > min(1e5 * values.std(), 1e18):
                raise UserError(
                    f"{name} runs from {values.min():.12g} to {values.max():.12g}, which float32 "
                    "cannot tell apart or square. Subtract an offset, or choose another unit."
                )

    def outputs(self, manifest: Manifest) -> dict[str, Any]:
        return {"num_classes": _CAPSULES, "class_names": None, "decoder": False}

    def choose(
        self, request: Request, manifest: Manifest, base: CapsNet | None
    ) -> tuple[Recipe, InputContract]:
        """The number may be a place, a size or a brightness, so only flags add augmentation."""
        preset, contract = super().choose(request, manifest, base)
        if not request.repeats:
            preset = replace(preset, augment=AugmentRecipe(shift=0))
        return preset, contract

    def load(self, manifest: Manifest, contract: InputContract, skip_unreadable: bool) -> Dataset:
        dataset = super().load(manifest, contract, skip_unreadable)
        own = dataset.samples
        values = dataset.manifest.values.astype("float32")
        return replace(dataset, samples=Samples(own.inputs, values, own.groups, own.origins))

    def build(
        self, recipe: Recipe, manifest: Manifest, inputs: dict[str, Any], base: Any, own: Any
    ) -> tuple[Classifier, dict[str, Any]]:
        if own and recipe.model.baseline:
            raise UserError("A regression's `model` gets no plain CNN. Train one as a `model` too.")
        model, flags = super().build(recipe, manifest, inputs, base, own)
        if own:
            return model, flags
        if isinstance(model, CapsuleModel):
            last = model.readout.input
        else:  # A plain CNN ends in a dense layer with an activation.
            options = {"kernel_initializer": "zeros", "dtype": "float32"}  # It starts at the mean.
            last = keras.layers.Dense(len(manifest.classes), **options)(model.layers[-1].input)
        regressor = Regressor(
            keras.Model(model.input, last),
            len(manifest.classes),
            class_names=manifest.classes,
            dtype=model.dtype_policy,
        )
        regressor.contract = model.contract
        return regressor, flags

    def adopt(
        self, built: Any, manifest: Manifest, precision: str
    ) -> tuple[Classifier, dict[str, Any]]:
        if not isinstance(built, Regressor):
            network = built.encoder() if isinstance(built, CapsuleModel) else built
            built = Regressor(network, len(manifest.classes), dtype=precision)
        return built, {}

    def calibrate(self, model: Classifier, validation: Samples | None) -> int:
        return 0

    def metrics(self, model: Any, scores: np.ndarray, samples: Samples) -> dict[str, Any]:
        mean = model.scale.mean.numpy()
        return number_metrics(scores, samples.labels, mean, class_names(model), samples.groups)

    def answers(self, model: Classifier, scores: np.ndarray, samples: Samples) -> Columns:
        return _columns("truth", model, samples.labels) | _columns("value", model, scores)

    def outcomes(self, predictions: pd.DataFrame) -> np.ndarray | None:
        values, truth = (predictions.filter(regex=f"^{x}(_|$)") for x in ("value", "truth"))
        if values.columns.empty:
            return None
        return shares_of_r2(values.to_numpy(float), truth.to_numpy(float))

    def require_testable(self, model: Classifier, samples: Samples) -> None:
        if samples.labels.shape[1] != model.num_classes:
            raise UserError(f"The model predicts {', '.join(class_names(model))}. Give just those.")

    def test_selection(self, selection: DataRecipe, trained: DataRecipe) -> DataRecipe:
        return replace(selection, task="regression")

    def write_report(
        self, path: Path, evaluated: Evaluated, folds: np.ndarray, tester: Callable[[int], Any]
    ) -> None:
        write_number_report(path, evaluated)

    def predict(self, model: Any, new: NewSamples, options: PredictOptions) -> Iterator[list[str]]:
        if options.to:
            raise UserError("Only a segmenter takes `to`.")
        yield ["file", *_columns("value", model, np.zeros((0, model.num_classes)))]
        for names, x in batches_of(new, model.contract):
            values = _columns("value", model, model.predict(x, verbose=0))
            yield from map(list, zip(names, *values.values(), strict=True))

    def shown(self, model: Any, file: str) -> list[Shown]:
        shown = []
        for name, x, views in labelling.first_samples(model, file):
            values = zip(class_names(model), model.predict_on_batch(x)[0], strict=True)
            shown.append(Shown(name, ", ".join(f"{k}: {value:.6g}" for k, value in values), views))
        return shown


def _columns(heading: str, model: Classifier, values: np.ndarray) -> Columns:
    """One number is just `heading`. Several have their names after it."""
    names = [f"{heading}_{name}" for name in class_names(model)]
    return {
        name if len(names) > 1 else heading: [np.format_float_positional(x, trim="-") for x in own]
        for name, own in zip(names, values.astype("float32").T, strict=True)
    }
