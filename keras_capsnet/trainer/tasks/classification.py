"""One or several classes for each sample."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from keras_capsnet.data.affine import Placed
from keras_capsnet.data.multimnist import Pairs
from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError
from keras_capsnet.models.calibration import ENOUGH_SAMPLES, FEWEST_SAMPLES
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.models.contract import InputContract
from keras_capsnet.ops.device import has_bfloat16_gpu, has_fast_bfloat16
from keras_capsnet.recipe.parts import DataRecipe, Recipe
from keras_capsnet.report.views import viewed
from keras_capsnet.trainer.data import loader
from keras_capsnet.trainer.data.batches import Batches
from keras_capsnet.trainer.data.checks import check_classes
from keras_capsnet.trainer.data.inputs import Inputs, inputs_of
from keras_capsnet.trainer.data.loader import Dataset
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.new_samples import NewSamples
from keras_capsnet.trainer.metrics.classification import as_truth, label_metrics
from keras_capsnet.trainer.report.classification import write_report
from keras_capsnet.trainer.report.evaluated import Evaluated
from keras_capsnet.trainer.request import ARGUMENTS, Request
from keras_capsnet.trainer.tasks import classifiers, labelling
from keras_capsnet.trainer.tasks.task import (
    Columns,
    PredictOptions,
    Shown,
    Task,
    by_class,
    class_columns,
    scene_seed,
)

log = logging.getLogger(__name__)

# Small data sets get smaller batches and more epochs, so that they see enough steps.
_SMALL_DATA, _MOST_EPOCHS = 2000, 100


class Classification(Task):
    model_class: ClassVar[type[Classifier]] = Classifier
    headline = "accuracy"
    has_labels = True
    keeps_start = False

    def suits(self, manifest: Manifest) -> bool:
        return True

    def read_targets(self, manifest: Manifest, selection: DataRecipe) -> Manifest:
        return manifest

    def identity(self, manifest: Manifest) -> bytes:
        return manifest.labels.astype("<i4").tobytes()

    def check(self, manifest: Manifest, request: Request) -> None:
        check_classes(manifest, request.recipe.data)

    def choose(
        self, request: Request, manifest: Manifest, base: CapsNet | None
    ) -> tuple[Recipe, InputContract]:
        return inputs_of(manifest).choose(request, base)

    def needs_many_to_validate(self, manifest: Manifest) -> bool:
        return inputs_of(manifest).are_often_few

    def load(self, manifest: Manifest, contract: InputContract, skip_unreadable: bool) -> Dataset:
        return loader.load(manifest, contract, skip_unreadable)

    def fit_recipe(
        self, preset: Recipe, request: Request, dataset: Dataset, contract: InputContract
    ) -> Recipe:
        inputs = inputs_of(dataset.manifest)
        inputs.finish(dataset.samples, request)
        *size, channels = dataset.samples.sample_shape
        if not preset.data.image_size:  # It was not made for one size.
            side = min(size)
            shift = side if preset.augment.shift is None else preset.augment.shift
            cut_out = min(preset.augment.cut_out, side // 4)
            preset = preset.replace(shift=min(shift, side // 8), cut_out=cut_out)
        preset = _with_enough_steps(preset, request, inputs)
        preset = preset.replace(precision=_precision(preset, request, inputs))
        return preset.replace(**request.given).replace(
            image_size=size, channels=channels, window=contract.window, hop=contract.hop
        )

    def stage(self, split: str, samples: Samples, recipe: Recipe, classes: int) -> Samples:
        if not recipe.data.scene:
            return samples
        if recipe.data.scene == "placed":
            return Placed(samples, scene_seed(split, recipe))
        copies = recipe.data.test_pairs if split == "test" else 1
        try:
            return Pairs(samples, classes, recipe.augment.shift, scene_seed(split, recipe), copies)
        except ValueError as error:
            preset = recipe.model.preset
            raise UserError(f"The {split} split does not suit {preset}. {error}") from None

    def build(
        self, recipe: Recipe, manifest: Manifest, inputs: dict[str, Any], base: Any, own: Any
    ) -> tuple[Classifier, dict[str, Any]]:
        options = classifiers.model_options(recipe, manifest) | self.outputs(manifest) | inputs
        model = own or classifiers.new_model(recipe, base, **options)
        config = model.get_config()
        flags = {
            name: config[argument] for name, argument in ARGUMENTS.items() if argument in config
        }
        return classifiers.baseline_of(model, recipe) if recipe.model.baseline else model, flags

    def adopt(
        self, built: Any, manifest: Manifest, precision: str
    ) -> tuple[Classifier, dict[str, Any]]:
        model = classifiers.as_classifier(built, multi_label=manifest.multi_label, dtype=precision)
        return model, {"multi_label": True} if manifest.multi_label else {}

    def calibrate(self, model: Classifier, validation: Samples | None) -> int:
        count = len(validation) if validation else 0
        if validation is None or count < FEWEST_SAMPLES:
            log.info(
                f"The model is not calibrated: {count} validation samples are too few for "
                f"probabilities. It takes {FEWEST_SAMPLES}, and {ENOUGH_SAMPLES} for reliable "
                "ones. Add samples, or raise `validation_split`."
            )
            return 0
        model.calibrate(Batches.for_model(model, validation).in_order(), validation.labels)
        return count

    def scores(self, models: Sequence[Classifier], samples: Sequence[Samples]) -> np.ndarray:
        """The mean length ranks classes as the paper's sum does, and suits a threshold."""
        each = [
            model.predict(Batches.for_model(model, own).in_order(), verbose=0)
            for model, own in zip(models, samples, strict=True)
        ]
        return np.asarray(np.mean(each, axis=0))

    def metrics(self, model: Classifier, scores: np.ndarray, samples: Samples) -> dict[str, Any]:
        return label_metrics(model.task, scores, samples.labels, class_names(model), samples.groups)

    def answers(self, model: Classifier, scores: np.ndarray, samples: Samples) -> Columns:
        truth = as_truth(samples.labels, model.num_classes)
        classes = class_columns(model, truth, np.asarray(model.present(scores)))
        return classes | by_class(model, score=scores)

    def outcomes(self, predictions: pd.DataFrame) -> np.ndarray | None:
        return np.asarray(predictions["truth"] == predictions["label"], float)

    def require_testable(self, model: Classifier, samples: Samples) -> None:
        if samples.labels.ndim == 2 and not model.multi_label:
            raise UserError("The data has several labels a sample, but the model predicts one.")
        if samples.labels.ndim == 1 and model.objects > 1:
            raise UserError(
                f"The data has one label an image, but the model finds {model.objects}. Give "
                "images with that many labels, or the model's run folder, which makes pairs."
            )

    def write_report(
        self, path: Path, evaluated: Evaluated, folds: np.ndarray, tester: Callable[[int], Any]
    ) -> None:
        if 1 in folds:
            with suppress(UserError):  # Without its checkpoint, the page shows the kept model.
                evaluated = evaluated._replace(model=tester(1), rows=np.flatnonzero(folds == 1))
        write_report(path, evaluated)

    def view(self, contract: InputContract, samples: Samples, rows: np.ndarray) -> np.ndarray:
        if contract.vocabulary:
            raise UserError("A `sheet` shows images, and this data is written. Drop it.")
        x, _ = samples.read(rows)
        return viewed(replace(contract, shape=x.shape[1:], value_range=(0, 255)), x)

    def predict(self, model: Any, new: NewSamples, options: PredictOptions) -> Iterator[list[str]]:
        if options.to:
            raise UserError("Only a segmenter takes `to`.")
        return labelling.label_rows(model, new, options.all_scores)

    def shown(self, model: Any, file: str) -> list[Shown]:
        classes = np.array(class_names(model))
        shown = []
        for name, x, views in labelling.first_samples(model, file):
            found = model.assess(x)
            (scores,), (is_present,) = found["scores"], np.asarray(model.present(found["scores"]))
            answer = ", ".join(classes[is_present]) or "no label"
            each = Shown(name, answer, views, dict(zip(classes, scores, strict=True)))
            shown.append(each._replace(is_unfamiliar=any(found.get("unfamiliar", ()))))
        return shown

    def explain(self, model: Classifier, files: Sequence[str], folder: Path) -> Iterator[list[str]]:
        return labelling.write_maps(model, files, folder)


def _with_enough_steps(preset: Recipe, request: Request, inputs: Inputs) -> Recipe:
    manifest = inputs.manifest
    schedule = preset.replace(**request.given).schedule
    folds = manifest.folds
    count = len(manifest) if folds else int(np.sum(manifest["split"] == "train"))
    batch = schedule.batch_size or (32 if count < _SMALL_DATA else 128)
    trained_share = 1 - 1 / folds if folds else 1
    steps = schedule.epoch_steps or math.ceil(count * trained_share / batch)
    fewest = math.ceil(schedule.min_steps / schedule.epochs)
    is_open = not {"epochs", "epoch_steps"} & request.given.keys()
    if inputs.are_often_few and is_open and steps < fewest:
        preset, steps = preset.replace(epoch_steps=fewest), fewest  # There may be just 20 signals.
    epochs = max(schedule.epochs, min(math.ceil(schedule.min_steps / steps), _MOST_EPOCHS))
    return preset.replace(batch_size=batch, epochs=epochs, min_steps=0)


def _precision(preset: Recipe, request: Request, inputs: Inputs) -> str:
    """Return bfloat16 for our own networks on images, where it is faster.

    A preset with float32 has a reason on a CPU, such as the paper's fast convolution. Other inputs
    and a backbone's features need more than bfloat16's eight bits on any device.
    """
    chosen = request.recipe.model
    stated = preset.model.precision
    if request.repeats and stated:
        return stated  # The user's own recipe.
    if chosen.model or chosen.init_from or chosen.backbone or not inputs.fit_in_bfloat16:
        return stated or "float32"
    is_faster = has_bfloat16_gpu() or (not stated and has_fast_bfloat16())
    return "mixed_bfloat16" if is_faster else "float32"
