"""Types of flag values, with messages that say what was expected."""

import argparse
import math
import re
from collections.abc import Callable
from typing import TypeVar

Number = TypeVar("Number", int, float)

_LARGEST_SIDE = 1024


def _number(
    kind: Callable[[str], Number], allowed: Callable[[Number], bool], expected: str
) -> Callable[[str], Number]:
    def parse(text: str) -> Number:
        try:
            if allowed(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")

    return parse


count = _number(int, lambda n: 1 <= n < 2**31, "a whole number from 1 up")
natural = _number(int, lambda n: 0 <= n < 2**31, "a whole number from 0 up")
positive = _number(float, lambda x: 0 < x < math.inf, "a number above 0")
non_negative = _number(float, lambda x: 0 <= x < math.inf, "a number from 0 up")
share = _number(float, lambda x: 0 < x < 1, "a fraction between 0 and 1, such as 0.2")
accuracy = _number(float, lambda x: 0 < x <= 1, "a fraction up to 1, such as 0.99")
share_or_none = _number(float, lambda x: 0 <= x < 1, "a fraction from 0 to below 1, such as 0.1")
warp = _number(float, lambda x: 0 <= x < 0.5, "a number from 0 to below 0.5, such as 0.15")


def size(text: str) -> list[int]:
    """Parse "64" or "48x64" as height and width."""
    if match := re.fullmatch(r"\s*(\d+)\s*(?:[xX×,]\s*(\d+)\s*)?", text):
        sides = [int(match[1]), int(match[2] or match[1])]
        if all(1 <= side <= _LARGEST_SIDE for side in sides):
            return sides
    raise argparse.ArgumentTypeError(
        f"expected a size such as 64 or 48x64, with sides up to {_LARGEST_SIDE}, not {text!r}"
    )
