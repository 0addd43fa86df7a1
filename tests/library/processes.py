"""Running the scripts in programs/, which each need a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent

# Only a hang takes this long.
TIMEOUT = 600


def start(program, *args, **environment):
    path = [str(HERE), str(HERE.parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return subprocess.Popen(
        [sys.executable, HERE / "programs" / program, *map(str, args)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(path), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """Return the standard output of a process that must succeed."""
    try:
        output, errors = process.communicate(timeout=TIMEOUT)
    finally:
        process.kill()
    assert process.returncode == 0, errors[-6000:]
    return output


def run(program, *args, **environment):
    return finish(start(program, *args, **environment))
