"""The samples on which stored runs are tested: their own test split, or other data."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.aliases import Shape
from keras_capsnet.data.affine import Placed
from keras_capsnet.data.dataset import Dataset, Split
from keras_capsnet.data.preparing import prepare, staged, usual_size
from keras_capsnet.data.readers import open_dataset
from keras_capsnet.data.samples import Samples
from keras_capsnet.data.selection import select_from, test_split
from keras_capsnet.errors import UserError
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.models.trained import SHIPPED
from keras_capsnet.runs.evaluation import ensemble_scores, model_figures, reconstruction_figures
from keras_capsnet.runs.folder import Run, RunConfig
from keras_capsnet.settings import DataSettings, Request, Selection

log = logging.getLogger(__name__)

#: For each model, its run's config, or `None` for a bare `.keras` file.
Configs = Sequence[RunConfig | None]


def held_out_results(
    paths: Sequence[Path], models: Sequence[Classifier], request: Request, distort: bool = False
) -> tuple[Samples, np.ndarray, dict[str, Any]]:
    """Return test samples, the scores that the models give them together, and their figures."""
    samples = held_out_samples(paths, models, request)
    if isinstance(samples[0], _AllFolds):
        log.info("Each sample is scored by the model of the fold that held it out.")
        files = [Run(path).fold_scores_file for path in paths]
        if not all(map(Path.exists, files)) or distort:
            raise UserError("Without other data, only finished runs with folds can be evaluated.")
        scores, drawing = np.mean([np.load(file) for file in files], axis=0), {}
    else:
        samples = list(map(distorted, samples)) if distort else samples
        scores = ensemble_scores(models, samples)
        drawing = reconstruction_figures(models[0], samples[0]) if len(models) == 1 else {}
    return samples[0], scores, {**model_figures(models[0], scores, samples[0].labels), **drawing}


class _AllFolds(Samples):
    """A cross-validated run's own data. The model that it kept has seen all of it."""


def held_out_samples(
    paths: Sequence[Path], models: Sequence[Classifier], request: Request
) -> list[Samples]:
    """Return the same test samples for each model, at its size. `request` may name other data."""
    first, names = models[0], class_names(models[0])
    stored = [Run(path).config if path.is_dir() else None for path in paths]
    split, configs = _test_split(stored, names, request)
    is_other_data = not any(configs)
    own: DataSettings | None = next((config.settings for config in configs if config), None)
    trained_with = [c.settings if c else _shipped(p) for c, p in zip(stored, paths, strict=True)]
    if is_other_data and _needs_staging(split, trained_with, first):
        own = trained_with[0]
    skip = request.get("skip_unreadable") or bool(own and own.skip_unreadable)

    shapes = [model.picture_shape for model in models]
    if own and own.scene:  # It is built from pictures of the run's size, and ends at the model's.
        if len({shape[:2] for shape in shapes}) > 1:
            raise UserError(f"The scenes of {own.preset} suit only models of one input size.")
        shapes = [(*own.image_size, shape[-1]) for shape in shapes]

    def at(shape: Shape) -> Samples:
        decoded = prepare({"test": split}, shape[:-1], shape[-1], skip)
        if own and own.folds:
            return _AllFolds(decoded["test"].pictures, decoded["test"].labels)
        return (staged(decoded, own, len(names)) if own else decoded)["test"]

    by_shape = {shape: at(shape) for shape in set(shapes)}
    samples = [by_shape[shape] for shape in shapes]
    _require_labels_for(first, samples[0].labels)
    for path, each in zip(paths, samples, strict=True):
        if is_other_data and path.is_dir():
            _warn_of_training_pictures(Run(path), each)
    return samples


def distorted(samples: Samples) -> Samples:
    """Return the affNIST-like test set made of the same digits. It is the same for every run."""
    if not isinstance(samples, Placed):
        raise UserError(
            "`distort` needs the folder of a run that placed digits on a canvas (`preset=affine`, "
            "affnist or their CNNs), and digits that are not on one yet."
        )
    return Placed(samples, (0,), distort=True)


def _test_split(configs: Configs, names: Sequence[str], request: Request) -> tuple[Split, Configs]:
    """Return what to test on, and the config of each run whose own data it is.

    A run's own data, wherever it now lies, gives only the samples that were held out from it.
    """
    if not any(configs) and not request.get("dataset"):
        raise UserError("A model without a run folder does not record its data. Give `dataset`.")
    stored = next((config.settings for config in configs if config), Selection())
    place = request.get("dataset", stored.dataset)
    data_dir = request.get("data_dir", stored.data_dir if place == stored.dataset else "")
    options = {name: request.get(name, value) for name, value in stored.table_options.items()}
    dataset = open_dataset(place, data_dir, **options)

    found = [config and _as_selected(dataset, config) for config in configs]
    own = [
        config
        if config and (same or not request.get("dataset") or place == config.settings.dataset)
        else None
        for config, same in zip(configs, found, strict=True)
    ]
    if not any(own):
        return test_split(dataset, names), own
    if len({config.data_fingerprint for config in own if config}) > 1:
        raise UserError(
            "These runs held out different samples, so one may have trained on another's test "
            "split. Give `dataset`, with samples that none of them has seen."
        )
    if len({config.settings.scene for config in own if config}) > 1:
        raise UserError(
            "The presets of these runs show the data in different ways. Give `dataset`."
        )
    for same in found:
        if isinstance(same, Dataset):
            return same.splits.get("test", same.splits["train"]), own
    raise UserError(
        f"{place} has changed since training, so its held-out samples cannot be told from the "
        "rest. metrics.json has the run's own results; `dataset` takes new data."
    )


def _as_selected(dataset: Dataset, config: RunConfig) -> Dataset | None:
    """Return the run's splits, if `dataset` is what it was trained on."""
    try:
        selected = select_from(dataset, config.settings)
    except UserError:
        return None
    return selected if selected.fingerprint() == config.data_fingerprint else None


def _shipped(path: Path) -> DataSettings | None:
    """Return how a model of the package saw its digits, if `path` is the name of one."""
    shipped = SHIPPED.get(str(path))
    return Request(**shipped.note["flags"]).complete(DataSettings) if shipped else None


def _needs_staging(
    split: Split, trained_with: Sequence[DataSettings | None], model: Classifier
) -> bool:
    """Return whether other data holds lone objects, where the runs saw scenes made of them."""
    scenes = {settings.scene if settings else "" for settings in trained_with}
    if scenes == {"pairs"}:
        return split.labels.ndim == 1
    return scenes == {"placed"} and usual_size(split) != model.picture_shape[:2]


def _require_labels_for(model: Classifier, labels: np.ndarray) -> None:
    if labels.ndim == 2 and not model.multi_label:
        raise UserError("The data has several labels a picture, but the model predicts one.")
    if labels.ndim == 1 and model.objects > 1:
        raise UserError(
            f"The data has one label a picture, but the model finds {model.objects}. Give pictures "
            "with that many labels, or the model's run folder, which makes pairs of them."
        )


def _warn_of_training_pictures(run: Run, samples: Samples) -> None:
    if seen := int(np.isin(samples.digests(), _trained_on(run)).sum()):
        log.warning(
            f"{run.path} was trained on {seen:,} of these {samples.pictures.shape[0]:,} pictures, "
            "so the figures flatter it. Without `dataset`, it is tested on what it held out."
        )


def _trained_on(run: Run) -> np.ndarray:
    """Format 1 kept no digests of its training pictures, so they are made from its data."""
    if run.trained_on_file.exists():
        return np.asarray(np.load(run.trained_on_file))
    settings, dataset = run.config.settings, None
    if Path(settings.dataset).exists():
        with contextlib.suppress(UserError):
            found = open_dataset(settings.dataset, settings.data_dir, **settings.table_options)
            dataset = _as_selected(found, run.config)
    if dataset is None:
        log.warning(f"{run.path} does not record whether it was trained on any of these pictures.")
        return np.empty(0, "uint64")
    train = {"train": dataset.splits["train"]}
    return prepare(train, tuple(settings.image_size), settings.channels, True)["train"].digests()
