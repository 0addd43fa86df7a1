"""The number of processor cores to work on."""

from functools import cache

import joblib


@cache
def usable_cores() -> int:
    """Return the cores that this process may use, within a container's or a scheduler's limit."""
    return int(joblib.cpu_count())
