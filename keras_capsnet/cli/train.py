"""`keras-capsnet train`."""

import argparse
import dataclasses
import logging
import shlex
import signal
from pathlib import Path
from typing import Any, NoReturn

import tensorflow as tf

from keras_capsnet.data.locate import SAMPLE, absolute
from keras_capsnet.errors import UserError
from keras_capsnet.training.job import train
from keras_capsnet.training.loop import Stopped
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
    if options.out:
        folder = RunFolder(options.out)
    else:
        folder = RunFolder.default(given.get("dataset", SAMPLE), options.resume)
    to_resume = f"keras-capsnet train --out {shlex.quote(str(folder.path))} --resume"

    previous = signal.signal(signal.SIGTERM, _stop)
    try:
        results = train(given, folder, options.resume)
    except KeyboardInterrupt:
        log.info(f"Stopped. To continue:\n  {to_resume}" if folder.is_occupied() else "Stopped.")
        raise
    except _LOST_WORKER as error:
        raise UserError(
            f"Lost touch with a worker ({error.message.splitlines()[0]}). "
            f"To continue, start every worker with: {to_resume}"
        ) from None
    finally:
        signal.signal(signal.SIGTERM, previous)

    if results is not None:
        print(f"Test accuracy: {results['test_accuracy']:.2%} of {results['test']['samples']:,}")
        print(f"Run folder: {folder.path}")
        print(f"SavedModel: {folder.path / results['saved_model']}")
        if folder.read_config().settings.dataset == SAMPLE:
            log.info("That was a sample. For all of MNIST: keras-capsnet train --dataset mnist")


def _stop(number: int, frame: Any) -> NoReturn:
    raise Stopped(number)
