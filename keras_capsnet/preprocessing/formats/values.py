"""What a file of measurements holds, beside its numbers."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class Wanted(NamedTuple):
    """What to read from a file."""

    #: The columns or arrays that are the channels. Without any, the file's structure decides.
    names: tuple[str, ...] = ()
    #: As in `InputContract`.
    reads_as_0_3: bool = False


class Values(NamedTuple):
    """An array, and as much of its meaning as its file states."""

    array: np.ndarray
    #: From one place to the next on each axis: seconds in a signal, and else millimetres.
    spacing: tuple[float, ...] = ()
    #: A spacing that differs by less than this share is the same.
    tolerance: float = 0.01
    #: The usual step of a clock whose unit is unknown.
    tick: float = 0.0
    #: The steps at which a recording goes on after a gap in its clock.
    gaps: tuple[int, ...] = ()
    orientation: str = ""
    #: The axis of the channels, if the array has one more than its kind.
    channel_axis: int | None = None
    #: The value that marks a place without data.
    no_data: float = np.nan
    #: The columns, arrays or files that were read as channels.
    names: tuple[str, ...] = ()
    #: What `role_of` says of each column, read or not.
    roles: Mapping[str, str] = {}
    #: The value of each column that has only one.
    constants: Mapping[str, str] = {}
