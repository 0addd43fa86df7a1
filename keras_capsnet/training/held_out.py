"""The samples on which stored runs are tested."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from keras_capsnet.data.affine import Placed
from keras_capsnet.data.locate import absolute, open_source
from keras_capsnet.data.preparing import prepare, usual_size
from keras_capsnet.data.samples import Readable
from keras_capsnet.data.source import Part, Source
from keras_capsnet.errors import UserError
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.training import run_data
from keras_capsnet.training.run_folder import RunConfig, RunFolder
from keras_capsnet.training.scenes import staged
from keras_capsnet.training.settings import Settings


@dataclass(frozen=True)
class DataFlags:
    """The flags that name other data than a run's own, or its new place."""

    dataset: str | None = None
    data_dir: str | None = None
    label_separator: str | None = None
    skip_unreadable: bool = False

    @classmethod
    def of(cls, options: object) -> "DataFlags":
        return cls(**{field.name: getattr(options, field.name) for field in fields(cls)})


def held_out_samples(
    runs: Sequence[Path], models: Sequence[Classifier], flags: DataFlags
) -> list[Readable]:
    """Return the same test samples for each model, at its size."""
    first = models[0]
    stored = [RunFolder(path).read_config() if path.is_dir() else None for path in runs]
    part, configs = _test_part(stored, class_names(first), flags)
    if not any(configs) and _needs_staging(part, stored, first):
        configs = stored
    own = next(filter(None, configs), None)
    skip = flags.skip_unreadable or bool(own and own.settings.skip_unreadable)
    settings = own.settings if own else Settings()

    def at(shape: tuple[int, ...]) -> Readable:
        samples = prepare({"test": part}, shape[:-1], shape[-1], skip)["test"]
        return staged(samples, "test", settings, first.num_classes)

    # A scene is built from pictures of the run's size, and comes out at the model's.
    if _scene(own):
        if len({model.picture_shape[:2] for model in models}) > 1:
            raise UserError(f"The scenes of {settings.preset} suit only models of one input size.")
        configs = [own] * len(models)
    sizes = [config.settings.image_size if config else None for config in configs]
    shapes = [
        (*size, model.picture_shape[-1]) if size else model.picture_shape
        for model, size in zip(models, sizes, strict=True)
    ]
    samples = {shape: at(shape) for shape in set(shapes)}
    labels = samples[shapes[0]].labels
    if labels.ndim == 2 and not first.multi_label:
        raise UserError("The data has several labels a picture, but the model predicts one.")
    if labels.ndim == 1 and first.objects > 1:
        raise UserError(
            f"The data has one label a picture, but the model finds {first.objects}. Give pictures "
            "with that many labels, or a multimnist run folder, which makes pairs of them."
        )
    return [samples[shape] for shape in shapes]


def distorted(samples: Readable) -> Readable:
    """Return the affNIST-like test set made of the same digits. It is the same for every run."""
    if not isinstance(samples, Placed):
        raise UserError(
            "--distort needs the folder of a run that placed digits on a canvas (--preset affine, "
            "affnist or their CNNs), and digits that are not on one yet."
        )
    return Placed(samples.digits, (0,), distort=True)


def _scene(config: RunConfig | None) -> str | None:
    return config.settings.recipe.scene if config else None


def _needs_staging(part: Part, configs: Sequence[RunConfig | None], model: Classifier) -> bool:
    """Return whether other data holds lone objects, where the runs saw scenes made of them."""
    scenes = set(map(_scene, configs))
    if scenes == {"pairs"}:
        return part.labels.ndim == 1
    return scenes == {"placed"} and usual_size(part) != model.picture_shape[:2]


def _test_part(
    configs: Sequence[RunConfig | None], names: Sequence[str], flags: DataFlags
) -> tuple[Part, list[RunConfig | None]]:
    """Return what to test on, and the configuration of each run whose own data it is.

    A run's own data, wherever it now lies, gives only the samples that were held out from it.
    """
    if not any(configs) and not flags.dataset:
        raise UserError("A .keras file does not record its data. Give --dataset.")
    stored = next((config.settings for config in configs if config), Settings())
    dataset = absolute(flags.dataset or stored.dataset)
    data_dir = flags.data_dir or (stored.data_dir if dataset == stored.dataset else None)
    source = open_source(dataset, data_dir, flags.label_separator or stored.label_separator)

    parts = [_held_out(source, config) if config else None for config in configs]
    own = [
        config
        if part or not flags.dataset or (config and dataset == config.settings.dataset)
        else None
        for config, part in zip(configs, parts, strict=True)
    ]
    if not any(own):
        return run_data.test_part(source, names), own
    if len({config.data_fingerprint for config in own if config}) > 1:
        raise UserError(
            "These runs held out different samples, so one may have trained on another's test "
            "split. Give --dataset with samples that none of them has seen."
        )
    if len({_scene(config) for config in own if config}) > 1:
        raise UserError(
            "The presets of these runs show the data in different ways. Give --dataset."
        )
    part = next(filter(None, parts), None)
    if part is None:
        raise UserError(
            f"{dataset} has changed since training, so its held-out samples cannot be told from "
            "the rest. metrics.json has the run's own results; --dataset takes new data."
        )
    return part, own


def _held_out(source: Source, config: RunConfig) -> Part | None:
    """Return the run's test split, if `source` is what it was trained on."""
    try:
        selected = run_data.select_from(source, config.settings)
    except UserError:
        return None
    return selected.parts["test"] if selected.fingerprint() == config.data_fingerprint else None
