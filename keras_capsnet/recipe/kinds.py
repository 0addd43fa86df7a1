"""The kinds of value that flags take, typed as text or passed from Python."""

import math
import os
import re
import reprlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_capsnet.utils.arguments import ROUTERS

#: The name of the digits that come with the package.
SAMPLE = "mnist-sample"

#: What a run calls data that it was given as arrays in memory.
ARRAYS = "(arrays)"

_LARGEST_SIDE = 1024


@dataclass(frozen=True)
class Kind:
    """Converts a value, and says what was expected if that fails."""

    #: What stands for the value in `--help`.
    placeholder: str
    expected: str
    convert: Callable[[Any], Any]
    allowed: Callable[[Any], Any] = lambda value: True

    def __call__(self, value: Any) -> Any:
        try:
            converted = self.convert(value)
            if self.allowed(converted):
                return converted
        except (TypeError, ValueError):
            pass
        raise ValueError(f"expected {self.expected}, not {reprlib.repr(value)}")


def whole(least: int) -> Kind:
    """Return the kind of whole numbers from `least` up."""
    expected = f"a whole number from {least} up"
    return Kind("N", expected, lambda value: int(str(value)), lambda n: least <= n < 2**31)


def choice(choices: Iterable[Any], **stored_as: str) -> Kind:
    """Return the kind whose values are `choices`.

    A choice may be `stored_as` another name, which is then accepted too.
    """
    known = {str(each): stored_as.get(each, each) for each in choices}
    accepted = known | {name: name for name in stored_as.values()}
    return Kind(
        "{" + ",".join(known) + "}",
        f"one of {', '.join(known)}",
        lambda value: accepted.get(str(value)),
        lambda value: value is not None,
    )


def _size(value: Any) -> list[int]:
    """Read 64, "48x64" or (48, 64) as height and width."""
    parts = value if isinstance(value, list | tuple) else re.split("[xX×,]", str(value))
    sides = [int(str(side)) for side in parts]
    return sides * 2 if len(sides) == 1 else sides


def _absolute(value: Any) -> str:
    return str(Path(value).expanduser().resolve())


def _name_or_path(value: Any) -> str:
    """Return a path in a form that holds from any folder, and a name as it is."""
    is_path = value != SAMPLE and Path(value).expanduser().exists()
    return _absolute(value) if is_path else str(os.fspath(value))


def _function(value: Any) -> str:
    """Return FILE.py:FUNCTION in a form that holds from any folder, or a function's name."""
    if hasattr(value, "weights"):
        raise TypeError("A model is callable too, but builds none.")
    if callable(value):
        return str(getattr(value, "__name__", type(value).__name__))
    file, name = str(value).rsplit(":", 1)
    return f"{_absolute(file)}:{name}"


def _router(value: Any) -> str:
    """Return a name, FILE.py:CLASS in a form that holds from any folder, or an object in words."""
    if isinstance(value, str):
        return value if value in ROUTERS else _function(value)
    if isinstance(value, type) or not hasattr(value, "get_config"):
        raise TypeError("A router is a layer.")
    of_any_layer = ("name", "trainable", "dtype")
    own = (f"{name}={x}" for name, x in value.get_config().items() if name not in of_any_layer)
    return f"{type(value).__name__}({', '.join(own)})".removesuffix("()")


def _names(value: Any) -> list[str]:
    return [] if isinstance(value, str) else [str(name) for name in value]


COUNT, NATURAL = whole(1), whole(0)
BITS = Kind("N", "a number of bits from 8 to 16", COUNT.convert, lambda n: 8 <= n <= 16)
POSITIVE = Kind("X", "a number above 0", float, lambda x: 0 < x < math.inf)
NON_NEGATIVE = Kind("X", "a number from 0 up", float, lambda x: 0 <= x < math.inf)
SHARE = Kind("F", "a fraction between 0 and 1, such as 0.2", float, lambda x: 0 < x < 1)
SHARE_OR_ZERO = Kind("F", "a fraction from 0 to below 1, such as 0.1", float, lambda x: 0 <= x < 1)
ACCURACY = Kind("F", "a fraction up to 1, such as 0.99", float, lambda x: 0 < x <= 1)
WARP = Kind("F", "a number from 0 to below 0.5, such as 0.15", float, lambda x: 0 <= x < 0.5)
SIZE = Kind(
    "H[xW]",
    f"a size such as 64, 48x64 or 32x48x32, with sides up to {_LARGEST_SIDE}",
    _size,
    lambda sides: len(sides) in (2, 3) and all(1 <= side <= _LARGEST_SIDE for side in sides),
)
TEXT = Kind("TEXT", "text", lambda value: value, lambda value: isinstance(value, str))
MASK_VALUE = Kind(
    "N",
    "a whole number, a colour such as #e0e0c0, or none",
    lambda value: str(value).lower(),
    re.compile(r"-?\d+|#[0-9a-f]{6}|none").fullmatch,
)
FOLDER = Kind("FOLDER", "a folder or a column", os.fspath)
PATH = Kind("PATH", "a path", _absolute)
NAME_OR_PATH = Kind("NAME|PATH", "a name or a path", _name_or_path)
FUNCTION = Kind(
    "FILE.py:FUNCTION", "a function that builds a model, or FILE.py:FUNCTION", _function
)
ROUTER = Kind(
    "{" + ",".join(ROUTERS) + ",FILE.py:CLASS}",
    f"one of {', '.join(ROUTERS)}, FILE.py:CLASS or a router",
    _router,
)
NAMES = Kind("NAME", "a list of names", _names, bool)
#: A flag without a value. It has a negative form too.
SWITCH = Kind("", "True or False", lambda value: value, lambda value: isinstance(value, bool))
