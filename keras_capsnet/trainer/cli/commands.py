"""What each command calls, and what it prints. A command is the function of the same name."""

import json
import logging
import math
import platform
import shlex
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_capsnet import _compat
from keras_capsnet.errors import UserError
from keras_capsnet.export.litert import export_litert
from keras_capsnet.export.onnx import export_onnx
from keras_capsnet.export.preparing import exportable
from keras_capsnet.export.saved_model import export_saved_model
from keras_capsnet.layers.feature_conv import FeatureConv
from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.classifier import Classifier, class_names, copy_of
from keras_capsnet.recipe.kinds import SAMPLE
from keras_capsnet.trainer import api
from keras_capsnet.trainer.cli import tables
from keras_capsnet.trainer.cli.parser import in_flags
from keras_capsnet.trainer.evaluation.held_out import held_out_results, training_inputs
from keras_capsnet.trainer.evaluation.new_answers import predicted_rows, require_apart
from keras_capsnet.trainer.evaluation.new_files import find_samples
from keras_capsnet.trainer.evaluation.reporting import report_run, write_demo
from keras_capsnet.trainer.experiments import compare as comparing
from keras_capsnet.trainer.experiments.budget import Reproduction
from keras_capsnet.trainer.experiments.reproduce import open_affnist, reproduce_all
from keras_capsnet.trainer.opening import data_folders
from keras_capsnet.trainer.report.rendering import PAGE_SIGNATURES
from keras_capsnet.trainer.request import FLAGS, Request
from keras_capsnet.trainer.runs import hub
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.runs.loading import load_any_model, load_model, load_predictor
from keras_capsnet.trainer.runs.provenance import data_folders_of
from keras_capsnet.trainer.tasks import task_of_model
from keras_capsnet.trainer.training import inspection, job, memory, own_model
from keras_capsnet.trainer.training.cluster import is_chief, worker_count
from keras_capsnet.trainer.training.interruption import stopping_on_sigterm
from keras_capsnet.utils.outputs import RUNS, require_outside, require_replaceable
from keras_capsnet.utils.text import csv_line

log = logging.getLogger(__name__)

_FILE_FORMATS = {".onnx": "onnx", ".tflite": "litert"}
_LOST_WORKER = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.DeadlineExceededError)


def run_command(options: Namespace) -> None:
    """Run the command that `options` name, with the settings among them as its request."""
    request = Request(**{name: value for name, value in vars(options).items() if name in FLAGS})
    if options.command not in ("train", "compare"):
        own_model.import_code(request)
    if "run" in options:
        options.run = hub.local(options.run)
    if "runs" in options:
        options.runs = list(map(hub.local, options.runs))
    try:
        globals()[options.command](options, request)
    except (MemoryError, tf.errors.ResourceExhaustedError):
        raise UserError(f"Out of memory. {memory.REMEDY}") from None


def inspect(options: Namespace, request: Request) -> None:
    found = inspection.inspect(request, options.sheet, options.manifest)
    found |= {name: list(map(in_flags, found[name])) for name in ("warnings", "notes")}
    print(_json(found) if options.json else tables.describe_data(found))


def train(options: Namespace, request: Request) -> None:
    run = job.run_for(request, options.out, options.resume)
    quoted = f'"{run.path}"' if platform.system() == "Windows" else shlex.quote(str(run.path))
    to_resume = f"keras-capsnet train --out {quoted} --resume"
    try:
        with stopping_on_sigterm():
            job.train(request, run, options.resume)
    except KeyboardInterrupt:
        log.info(f"Stopped. To continue:\n  {to_resume}" if run.is_occupied() else "Stopped.")
        raise
    except _LOST_WORKER as error:
        raise UserError(
            f"Lost touch with a worker ({error.message.splitlines()[0]}). "
            f"To continue, start every worker with: {to_resume}"
        ) from None
    if is_chief():
        print(tables.describe_run(run))
        if run.recipe.data.dataset == SAMPLE:
            log.info("That was a sample. For all of MNIST: keras-capsnet train --dataset mnist")


def evaluate(options: Namespace, request: Request) -> None:
    models = [load_predictor(path) for path in options.runs]
    if len({tuple(class_names(model)) for model in models}) > 1:
        raise UserError("The runs of an ensemble must have the same classes, in the same order.")
    if len({model.task for model in models}) > 1:
        raise UserError("The runs of an ensemble must find the same number of objects an image.")
    *_, found = held_out_results(options.runs, models, request, options.distort)
    print(_json(found) if options.json else tables.describe(found))


def predict(options: Namespace, request: Request) -> None:
    model = load_predictor(options.run)
    model.contract = model.contract.with_bit_depth(request.get("bit_depth"))
    for row in predicted_rows(model, options.run, options.inputs, options.to, options.all_scores):
        print(csv_line(row))


def explain(options: Namespace, request: Request) -> None:
    model = load_model(options.run)
    files = find_samples(options.inputs, model.contract)
    require_apart(options.to, options.inputs, options.run)
    for row in task_of_model(model).explain(model, files, options.to):
        print(csv_line(row))


def serve(options: Namespace, request: Request) -> None:
    api.serve(options.run, port=options.port, host=options.host)


def compare(options: Namespace, request: Request) -> None:
    with _resumable():
        results, out = comparing.compare(
            request, options.runs, options.out, options.seeds, options.vary
        )
    print(_json(results) if options.json else tables.describe_comparison(results, out))


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        with stopping_on_sigterm():
            yield
    except KeyboardInterrupt:
        log.info("Stopped. The same command continues from here.")
        raise


def _json(results: Mapping[str, Any]) -> str:
    return json.dumps(results, ensure_ascii=False)


def export(options: Namespace, request: Request) -> None:
    named = None if options.to.is_dir() else _FILE_FORMATS.get(options.to.suffix.lower())
    is_rounded = options.quantize or options.int8
    form = options.format or named or ("litert" if is_rounded else "saved_model")
    if named not in (None, form):
        raise UserError(f"--to names a file for {named}, but --format is {form}.")
    if is_rounded and form != "litert":
        raise UserError(f"{'--int8' if options.int8 else '--quantize'} belongs to --format litert.")
    if not options.int8:
        request.refuse("Only --int8 reads data: drop", "dataset")
    if options.algorithm == "fast" and form != "saved_model":
        raise UserError(f"{form} is always direct: drop --algorithm.")
    require_outside(options.to, data_folders_of(options.run))
    ends = options.value_range
    if ends and not -math.inf < ends[0] < ends[1] < math.inf:
        raise UserError("--value-range takes the lowest value, and then a higher one.")
    if options.algorithm:
        model = _with_algorithm(load_model(options.run), options.algorithm)
    else:
        model = load_any_model(options.run)

    if options.bit_depth:
        model = exportable(model, value_range=ends)
        model.contract = model.contract.with_bit_depth(options.bit_depth)

    to = options.to
    if form == "litert":
        file = to if named else to / "model.tflite"
        typical = (
            training_inputs(options.run, exportable(model, None, ends), request)
            if options.int8
            else None
        )
        print(export_litert(model, file, options.quantize, int8=typical, value_range=ends))
    elif form == "onnx":
        print(export_onnx(model, to if named else to / "model.onnx", value_range=ends))
    else:
        print(export_saved_model(model, to, value_range=ends))


def _with_algorithm(model: Classifier, algorithm: str) -> Classifier:
    """Return a copy in which every convolution that has a choice computes in that way."""
    features = model.primary_capsules.input if isinstance(model, CapsNet) else model.input
    if algorithm == "fast" and None in features.shape[1:]:
        raise UserError(
            "--algorithm fast needs inputs of one size. This model takes auto or direct."
        )
    if isinstance(model, CapsNet):
        return copy_of(model, algorithm=algorithm)
    copy = copy_of(model)
    for layer in _compat.all_layers(copy):
        if isinstance(layer, PrimaryCap | FeatureConv):
            layer.algorithm = algorithm
    return copy


def report(options: Namespace, request: Request) -> None:
    model = load_model(options.run)
    is_run = options.run.is_dir()
    run = Run.holding(options.run) or Run(options.run)
    if is_run and options.dataset and not options.to:
        raise UserError("With --dataset, give --to FILE, so that the run keeps its own report.")
    beside = options.run.parent / f"{options.run.stem.replace(':', '-')}.html"
    path = options.to or (run.report_file if is_run else beside)
    _require_html(path)
    if options.to:
        require_outside(path, data_folders_of(options.run) | data_folders(request.recipe.data))
    results = held_out_results([options.run], [model], request)
    report_run(path, run, model, *results, other_data=options.dataset)
    print(path)


def demo(options: Namespace, request: Request) -> None:
    _require_html(options.to)
    write_demo(options.to)
    print(options.to)


def _require_html(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--to must name an .html file, not {path}.")
    require_replaceable(path, *PAGE_SIGNATURES)


def reproduce(options: Namespace, request: Request) -> None:
    if worker_count() > 1:
        raise UserError("reproduce runs on one machine. Unset TF_CONFIG, or use train.")
    if options.affnist and options.experiment != "affnist":
        raise UserError("--affnist belongs to the experiment affnist.")
    name = options.experiment
    budget = options.budget
    folder = options.out or RUNS / f"{name}-{f'{budget:g}min' if budget else 'full'}"
    reproduction = Reproduction(
        name, folder, request, budget, options.rows, options.seeds, options.members
    )
    affnist = open_affnist(options.affnist) if options.affnist else None
    reproduction.time_rows()

    estimate = (
        f"{reproduction.run_count} run(s) in {folder}: about "
        f"{tables.duration(reproduction.seconds_left())} of training, and then testing."
        f"{'' if budget else ' --budget MINUTES shortens it.'}"
    )
    if options.estimate:
        print(estimate)
        return
    log.info(estimate)
    with _resumable():
        results = reproduce_all(reproduction, affnist)
    print(_json(results) if options.json else tables.describe_experiment(results))
