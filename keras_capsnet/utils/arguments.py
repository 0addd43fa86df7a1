"""Checks of constructor arguments, with one wording for their errors."""

import difflib
import inspect
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from numbers import Integral
from typing import Any

#: The ways to compute a convolution. `PrimaryCap` explains them.
ALGORITHMS = ("auto", "direct", "fast")

#: The routers that have a name. `CapsuleLayer` explains them.
ROUTERS = ("dynamic", "cosine", "self", "em", "attention", "vb", "inverted")
ONE_PASS_ROUTERS = ("self", "attention")

#: What a pretrained network may expect of its pixels. `CapsNet.from_backbone` explains them.
PIXEL_SCALES = ("auto", "unit", "bytes", "signed", "imagenet", "caffe")


def require_known(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    """Raise for a keyword that `owner` does not take, and suggest the nearest one."""
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise TypeError(f"{owner} has no argument {name!r}.{hint}")


def require_keywords(model: type, kwargs: Iterable[str]) -> None:
    """Raise for a keyword that a model's constructor does not name. Keras would ignore it."""
    known = [*inspect.signature(vars(model)["__init__"]).parameters, "name", "trainable"]
    require_known(model.__name__, kwargs, known)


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


def optional(check: Callable[[str, Any], Any]) -> Callable[[str, Any], Any]:
    """Return `check`, for an argument that may also be `None`."""
    return lambda name, value: None if value is None else check(name, value)


def per_axis(name: str, value: int | Sequence[int], rank: int) -> tuple[int, ...]:
    """Return one value for each of `rank` axes."""
    values = tuple(value) if isinstance(value, Iterable) else (value,) * rank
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


def listed(name: str, value: Any, expected: str, length: int | None = None) -> tuple[int, ...]:
    """Return `value` as a tuple of positive integers. `expected` describes it in the error."""
    values = tuple(value) if isinstance(value, Iterable) else None
    if values is None or length not in (None, len(values)):
        raise ValueError(f"`{name}` must be {expected}. Received: {name}={value!r}")
    return tuple(positive_int(name, item) for item in values)


def input_sizes(value: Any, ranks: Collection[int], expected: str) -> tuple[Any, ...]:
    """Return an `input_shape` as a tuple, in which a size that may vary is `None`."""
    sizes = tuple(value) if isinstance(value, Iterable) else ()
    if len(sizes) not in ranks or (len(sizes) > 1 and sizes[-1] is None):
        raise ValueError(f"`input_shape` must be {expected}. Received: input_shape={value!r}")
    return tuple(optional(positive_int)("input_shape", size) for size in sizes)


def image_shape(value: Any) -> tuple[Any, ...]:
    """Return an `input_shape` that must be that of an image."""
    return input_sizes(value, [3], "(height, width, channels), with 1 channel for grey images")


def bounds(value_range: Any) -> tuple[float, float] | None:
    """Return a `value_range` as two floats, or `None`."""
    if value_range is None:
        return None
    ends = tuple(value_range) if isinstance(value_range, Iterable) else ()
    if len(ends) != 2 or not -math.inf < ends[0] < ends[1] < math.inf:
        raise ValueError(
            "`value_range` must be (lowest, highest), such as (0, 255), or None. "
            f"Received: value_range={value_range!r}"
        )
    return float(ends[0]), float(ends[1])
