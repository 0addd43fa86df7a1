"""What the command line does, as functions."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from keras_capsnet import _compat
from keras_capsnet.errors import UserError
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.preprocessing.images import in_range
from keras_capsnet.recipe import RECIPES, Recipe
from keras_capsnet.schedules import scheduled_optimizer
from keras_capsnet.trainer.data.batches import Batches
from keras_capsnet.trainer.data.inputs import batches_of_files
from keras_capsnet.trainer.evaluation.new_answers import as_frame, predicted_rows
from keras_capsnet.trainer.evaluation.new_files import find_samples
from keras_capsnet.trainer.experiments import compare as comparing
from keras_capsnet.trainer.experiments.grid import Vary
from keras_capsnet.trainer.opening import requested
from keras_capsnet.trainer.request import DATA_FLAGS, Request
from keras_capsnet.trainer.runs import hub
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.runs.loading import load_model, load_predictor
from keras_capsnet.trainer.tasks import task_of_model
from keras_capsnet.trainer.training import inspection, job
from keras_capsnet.trainer.training.data import prepare
from keras_capsnet.utils.aliases import Shape
from keras_capsnet.utils.arguments import one_of, positive_int, require_known

AnyPath = str | os.PathLike[str]


def train(
    dataset: AnyPath | tuple[Any, ...] | None = None,
    *,
    out: AnyPath | None = None,
    resume: bool = False,
    callbacks: Sequence[Any] = (),
    recipe: Recipe | None = None,
    **flags: Any,
) -> Run:
    """Train, test and export a model as `keras-capsnet train` does, and return the run.

    Args:
        dataset: A path or a name, as on the command line. By default, the bundled digits.
            Or arrays, as for `load_dataset`. The run does not store them.
        out: The run folder. By default, a new one in runs/.
        resume: Whether to continue from the last checkpoint in `out`.
        callbacks: Keras callbacks. They see each fold, and the last model, as one training.
        recipe: The `recipe` of another run, to repeat it. Flags replace its fields.
        **flags: The command's other flags, such as `epochs=3` or `no_report=True`. `model` may be
            a function that builds a model from `input_shape` and `num_classes`, and `router` an
            object.

    Returns:
        The run, with its `model`, `metrics`, `history` and `path`.
    """

    request = Request(recipe, dataset=dataset, **flags)
    run = job.run_for(request, Path(out) if out else None, resume)
    job.train(request, run, resume, callbacks)
    return run


def compare(
    dataset: AnyPath | tuple[Any, ...] | None = None,
    *,
    runs: Sequence[AnyPath | Run] = (),
    out: AnyPath | None = None,
    seeds: int | None = None,
    vary: Vary = (),
    **flags: Any,
) -> dict[str, Any]:
    """Compare capsules with their rivals, as `keras-capsnet compare` does.

    Args:
        dataset: As for `train`. The capsule model and each rival are trained on it.
        runs: In the place of that, finished runs. Those that differ only in their seed are pooled.
        out: The folder for the runs, the page and the tables. The same call goes on there.
        seeds: How many runs each row gets. By default 3, or as many as those in `out` have.
        vary: Values for some flags, such as `{"router": [MyRouter(), "dynamic"]}`. Each
            combination is a row.
        **flags: Those of `train`.

    Returns:
        What comparison.json holds. Its `models` have a `name`, `parameters`, `step_ms`, the
        `accuracies` of the seeds and their mean `accuracy`. All but the first have a
        `difference_interval`, a `conclusion` and a `winner`, which may be `None`.
    """

    paths = list(map(_path_of, runs))
    request = Request(dataset=dataset, **flags)
    results, _ = comparing.compare(request, paths, Path(out) if out else None, seeds, vary)
    return results


def open_run(path: AnyPath) -> Run:
    """Return a stored run, with its `model`, `metrics` and `history`."""

    run = Run(_path_of(path))
    _ = run.config  # Raises if this is no run.
    return run


def _path_of(run: AnyPath | Run) -> Path:
    return run.path if isinstance(run, Run) else hub.local(Path(run))


def predict(
    run: AnyPath | Run | Classifier,
    inputs: Any,
    *,
    all_scores: bool = False,
    to: AnyPath | None = None,
    bit_depth: int | None = None,
) -> pd.DataFrame:
    """Return what `keras-capsnet predict` prints.

    Args:
        run: As for that command. A model, or what `open_run` returns, is not read again each time.
        inputs: A file or a folder, or a list of those. Or an array of samples, as a data set would
            hold them, except for a segmenter. For a model of text or DNA, also a list of strings.
        all_scores: Whether to add each class's score, and any probabilities.
        to: The folder that gets a segmenter's masks.
        bit_depth: The bits in use in 16-bit files, if not those that the model was trained on.

    Example:
    >>> kc.predict("compact:mnist", np.zeros((2, 28, 28), "uint8")).columns.tolist()
    ['file', 'label', 'score']
    """
    if isinstance(run, Classifier):
        origin, model = None, run
    else:
        origin = _path_of(run)
        model = run.model if isinstance(run, Run) else load_predictor(origin)
    if bit_depth:
        model = _compat.sharing_weights(model)  # The caller's model stays as it is.
        model.contract = model.contract.with_bit_depth(
            Request(bit_depth=bit_depth).get("bit_depth")
        )
    return as_frame(predicted_rows(model, origin, inputs, Path(to) if to else None, all_scores))


def serve(run: AnyPath | Run, *, port: int = 8501, host: str = "127.0.0.1") -> None:
    """Answer over HTTP until interrupted, as `keras-capsnet serve` does. It needs that extra."""
    try:
        from keras_capsnet.trainer.serving import app
    except ImportError:
        raise UserError(
            'The server needs its extra. In a checkout: pip install ".[serve]"'
        ) from None
    path = _path_of(run)
    model = load_model(path)
    if not path.is_dir():
        return app.serve(path.stem.replace(":", "-"), model, None, host, port)
    stored = Run(path)
    return app.serve(stored.name, model, stored.saved_model, host, port)


def inspect_dataset(
    path: AnyPath, *, sheet: AnyPath | None = None, manifest: AnyPath | None = None, **flags: Any
) -> dict[str, Any]:
    """Return how `train` would read a data set, as `keras-capsnet inspect` shows it.

    Args:
        path: A path or a name, as for `train`.
        sheet: A .png file to write, with some images of each class.
        manifest: A .csv file to write, with a row for each sample.
        **flags: The data flags of `train`, such as `label_column="diagnosis"`.
    """

    require_known("inspect_dataset", flags, DATA_FLAGS)
    files = [Path(each) if each else None for each in (sheet, manifest)]
    return inspection.inspect(Request(dataset=path, **flags), *files)


@dataclass(frozen=True)
class LoadedData:
    """Splits as `tf.data.Dataset`s of (inputs, labels), ready for `model.fit`.

    Pixels run from 0 to 1. Signals, bands and volumes keep their values.
    With masks, `train` and `validation` hold patches, and `test` whole inputs, one in a batch.
    A pixel without a class is −1.
    """

    #: Shuffled and augmented afresh in every epoch.
    train: Any
    #: `None` if nothing was held out.
    validation: Any
    test: Any
    class_names: list[str]
    input_shape: Shape
    multi_label: bool
    #: The number of samples that are in no split, by reason.
    left_out: dict[str, int]


def load_dataset(path: Any, **flags: Any) -> LoadedData:
    """Read, split, resize and augment a data set as `train` does.

    Args:
        path: A path or a name, as for `train`. Or arrays in memory: `(x, y)`, or
            `((x_train, y_train), (x_test, y_test))` as `keras.datasets` returns them.
        **flags: The data flags of `train`, such as `image_size=64` or `batch_size=16`.
            `preset="compact"` prepares and augments the images as that preset does.
    """

    require_known("load_dataset", flags, DATA_FLAGS)
    request = Request(dataset=path, **flags)
    request.require_consistent()
    manifest = requested(request)
    if flags.get("folds") or manifest.folds:
        raise UserError("`folds` belongs to `train`. `load_dataset` gives one set of splits.")
    data = prepare(request, manifest)
    recipe = data.recipe
    samples = data.splits()

    *size, channels = samples["train"].sample_shape
    size = [side - recipe.data.crop for side in size]
    contract = replace(data.contract, shape=(*size, channels))
    shape = preprocessor_for(contract).model_input(contract.shape)["input_shape"]
    batches = {
        split: Batches(each, recipe.schedule.batch_size, contract, recipe.schedule.epoch_steps)
        for split, each in samples.items()
    }
    return LoadedData(
        train=batches["train"].every_epoch(recipe),
        validation=batches["validation"].in_order() if "validation" in batches else None,
        test=batches["test"].in_order() if data.task.has_labels else _whole(batches["test"]),
        class_names=manifest.classes,
        input_shape=shape,
        multi_label=data.task.has_labels
        and samples["train"].labels.ndim == 2
        and not manifest.has_values,
        left_out=data.manifest.left_out,
    )


def _whole(batches: Batches) -> Any:
    """Return a batch for each input with its mask, since they may differ in size."""
    *size, channels = batches.contract.shape
    any_size = [None] * len(size)

    def cases() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for case in batches.samples.inputs:
            yield _whole_input(case.values, batches.contract), case.mask

    specs = (tf.TensorSpec((*any_size, channels)), tf.TensorSpec(any_size, "int32"))
    return tf.data.Dataset.from_generator(cases, output_signature=specs).batch(1)


def _whole_input(stored: np.ndarray, contract: InputContract) -> np.ndarray:
    """A grey image may be among colour ones."""
    x = np.broadcast_to(stored, (*stored.shape[:-1], contract.shape[-1]))
    return np.asarray(in_range(x, contract.value_range) if x.dtype == np.uint8 else x)


def load_images(model: Classifier, files: Sequence[AnyPath], bit_depth: int | None = None) -> Any:
    """Return files as one array of the model's inputs, prepared as `predict` does it.

    A recording gives a row for each of its windows. The model's exports take the same array.
    A `Segmenter`'s inputs keep their sizes. If those differ, they come as a list, for `segment`.

    Args:
        model: Any model of this package. Its `contract` says how to prepare an image.
        files: The paths of files, or of folders that are searched at any depth.
        bit_depth: The bits in use in 16-bit files, if not those that the model was trained on.
    """

    paths = [files] if isinstance(files, str | os.PathLike) else files
    contract = model.contract.with_bit_depth(Request(bit_depth=bit_depth).get("bit_depth"))
    if not len(paths):
        return np.zeros((0, *(size or 0 for size in contract.shape)), "float32")
    found = find_samples(list(map(Path, paths)), contract)
    if task_of_model(model).has_labels:
        return np.concatenate([x for _, x in batches_of_files(found, contract)])
    preprocessor = preprocessor_for(contract)
    stored = (preprocessor.fit([preprocessor.read(Path(file))])[0][0] for file in found)
    inputs = [_whole_input(x, contract) for x in stored]
    return np.stack(inputs) if len({x.shape for x in inputs}) == 1 else inputs


def preset_optimizer(name: str, model: Classifier, steps: int) -> Any:
    """Return the optimizer with which `train` would give `model` that many `steps` of a preset.

    Example:

    >>> model = kc.CapsNet.from_preset("compact")
    >>> model.compile(kc.preset_optimizer("compact", model, steps=1000))
    >>> model.optimizer.weight_decay
    0.05
    """
    schedule = RECIPES[one_of("name", name, list(RECIPES))].schedule
    return scheduled_optimizer(model, schedule, positive_int("steps", steps))
