"""Sharing the processor's cores among threads."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import joblib
import threadpoolctl


@cache
def usable_cores() -> int:
    """Return the cores that this process may use, within a container's or a scheduler's limit."""
    return int(joblib.cpu_count())


def single_threaded_blas() -> AbstractContextManager[Any]:
    """Return a block for threads of our own. NumPy's would spin on the cores that they need."""
    return _libraries().limit(limits=1, user_api="blas")


@cache
def _libraries() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()  # Finding them takes a tenth of a second.
