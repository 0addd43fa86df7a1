"""Checks of constructor arguments, with one wording for their errors."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any


def positive_int(name: str, value: Any) -> int:
    """Return `value` as an `int`, or raise if it is not a whole number above zero."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"`{name}` must be a positive integer. Received: {name}={value!r}")
    return int(value)


def positive_ints(name: str, value: Any) -> int | tuple[int, ...]:
    """Like `positive_int`, for an argument that may also give one value for each axis."""
    if isinstance(value, Sequence) and not isinstance(value, str):
        return tuple(positive_int(name, item) for item in value)
    return positive_int(name, value)


def per_axis(name: str, value: int | Sequence[int], rank: int) -> tuple[int, ...]:
    """Return one value for each of `rank` axes."""
    values = (value,) * rank if isinstance(value, int) else tuple(value)
    if len(values) != rank:
        raise ValueError(
            f"`{name}` must be one integer, or one for each of the input's {rank} spatial "
            f"axes. Received: {name}={value!r}"
        )
    return values


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    """Return `value`, or raise if it is not among `choices`."""
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {tuple(choices)}. Received: {name}={value!r}")
    return str(value)


def picture_shape(value: Any) -> tuple[int | None, ...]:
    """Return `value` as (height, width, channels), or raise."""
    sizes = tuple(value) if isinstance(value, Iterable) else ()
    if len(sizes) != 3:
        raise ValueError(
            "`input_shape` must be (height, width, channels), with 1 channel for grey pictures. "
            f"Received: input_shape={value!r}"
        )
    return tuple(None if size is None else positive_int("input_shape", size) for size in sizes)
