"""`keras-capsnet train`."""

import argparse
import dataclasses
import logging
import shlex
from pathlib import Path

import tensorflow as tf

from keras_capsnet.data.locate import SAMPLE, absolute
from keras_capsnet.errors import UserError
from keras_capsnet.training.job import train
from keras_capsnet.training.loop import stopping_on_sigterm
from keras_capsnet.training.presets import PRESETS
from keras_capsnet.training.run_folder import RunFolder
from keras_capsnet.training.settings import Settings

log = logging.getLogger(__name__)

_LOST_WORKER = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.DeadlineExceededError)


def run(options: argparse.Namespace) -> None:
    names = {field.name for field in dataclasses.fields(Settings)}
    given = {name: value for name, value in vars(options).items() if name in names}
    if "dataset" in given:
        given["dataset"] = absolute(given["dataset"])
    for name in given.keys() & {"data_dir", "init_from"}:
        given[name] = str(Path(given[name]).expanduser().resolve())
    dataset = given.get("dataset", PRESETS[given.get("preset", "mnist")].dataset)
    folder = RunFolder(options.out) if options.out else RunFolder.default(dataset, options.resume)
    if not folder.config_file.exists():
        given["dataset"] = dataset
    to_resume = f"keras-capsnet train --out {shlex.quote(str(folder.path))} --resume"

    try:
        with stopping_on_sigterm():
            results = train(given, folder, options.resume)
    except KeyboardInterrupt:
        log.info(f"Stopped. To continue:\n  {to_resume}" if folder.is_occupied() else "Stopped.")
        raise
    except _LOST_WORKER as error:
        raise UserError(
            f"Lost touch with a worker ({error.message.splitlines()[0]}). "
            f"To continue, start every worker with: {to_resume}"
        ) from None

    if results is not None:
        print(f"Test accuracy: {results['test_accuracy']:.2%} of {results['test']['samples']:,}")
        if "object_accuracy" in results["test"]:
            print(f"Each object by itself: {results['test']['object_accuracy']:.2%}")
        print(f"Run folder: {folder.path}")
        if folder.report_file.exists():
            print(f"Report: {folder.report_file}")
        if results["saved_model"]:
            print(f"SavedModel: {folder.path / results['saved_model']}")
        if folder.read_config().settings.dataset == SAMPLE:
            log.info("That was a sample. For all of MNIST: keras-capsnet train --dataset mnist")
