"""Processes that start in moments, because they are forked from one that has imported TensorFlow.

That one has computed nothing, so each fork may still choose its devices and its cluster.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

# Only a hang takes this long.
TIMEOUT = 600

if "forkserver" in multiprocessing.get_all_start_methods():
    _context = multiprocessing.get_context("forkserver")
    _context.set_forkserver_preload(["keras_capsnet.trainer.cli.commands"])
else:  # Windows, where each process imports TensorFlow afresh.
    _context = multiprocessing.get_context("spawn")


def _run(folder, environment, function, arguments):
    os.environ.update(environment)
    for number in (1, 2):
        os.dup2(os.open(f"{folder}/{number}", os.O_WRONLY | os.O_CREAT), number)
    status = function(*arguments)
    sys.stdout.flush()
    os._exit(status or 0)


def run_command(arguments, threads):
    import tensorflow as tf

    from keras_capsnet.trainer.cli.main import main

    tf.config.threading.set_intra_op_parallelism_threads(threads)
    return main(arguments)


class Forked:
    """Runs `function(*arguments)`, whose result is the exit status."""

    def __init__(self, function, *arguments, **environment):
        self._folder = tempfile.TemporaryDirectory()
        job = (self._folder.name, environment, function, arguments)
        self._process = _context.Process(target=_run, args=job, daemon=True)
        self._process.start()
        self.kill, self.is_alive = self._process.kill, self._process.is_alive

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def finish(self, status=0):
        """Wait, check the exit status unless it is `None`, and return both outputs."""
        self._process.join(TIMEOUT)
        self._process.kill()
        out, err = (Path(self._folder.name, name).read_text("utf-8") for name in "12")
        assert status in (None, self._process.exitcode), err[-6000:]
        return out, err
