"""Which stored values are black and white, and bringing arrays to 8 bits."""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import HEADROOM, Depth

# How far rounding may carry pixels out of their range, as a share of it.
_SLACK = 0.002

# Whole numbers up to this are a few grey levels, as in scikit-learn's digits.
_FEW_LEVELS = 16


class Block(NamedTuple):
    """Upright, opaque uint8 images at their own size, as (n, height, width, channels)."""

    pixels: np.ndarray
    #: How their file was compressed, if they had one.
    encoding: str = ""


def depth_of_arrays(arrays: Sequence[np.ndarray], known: Depth | None = None) -> Depth:
    """Return how to read the values of some images. A `known` depth holds if they suit it."""
    highs = [float(x.max()) for x in arrays]
    high = float(np.max(highs))
    low = float(np.min([x.min() for x in arrays]))
    are_floats = any(x.dtype.kind == "f" for x in arrays)
    if are_floats and min(highs) <= 1 + _SLACK < high:
        raise UserError(f"The images of one split end at 1, but those of another at {high:g}.")
    are_bytes = all(x.itemsize == 1 for x in arrays)
    if known is not None:
        black, white = _ends(known, arrays[0])
        is_unit = high <= 1 + _SLACK < white and (are_floats or are_bytes)
        if low >= black - _SLACK * (white - black) and high <= HEADROOM * white and not is_unit:
            return known
        if are_bytes and low >= 0 and high > 1:
            return Depth()
    found = _depth_of(low, high, all(map(_is_whole, arrays)))
    if known is not None and found.bits and (known.bits or found.bits < 16):
        refuse_depth("The images", high, known)
    return found


def may_be_pixels(x: np.ndarray) -> bool:
    """Return whether values lie in one of the usual ranges of pixels."""
    try:
        return bool(x.size and _depth_of(float(x.min()), float(x.max()), _is_whole(x)))
    except (UserError, TypeError, ValueError):
        return False


def refuse_depth(what: str, peak: float, depth: Depth) -> NoReturn:
    """Raise for values that do not suit `depth`."""
    raise UserError(
        f"{what}: the highest value is {peak:,.0f}, but {depth.expectation}. Give the bits that "
        f"are in use, such as `bit_depth={bits_for(peak)}`."
    )


def bits_for(peak: float) -> int:
    """Return the usual depth that holds values up to `peak`."""
    return next((bits for bits in (8, 10, 12, 14) if peak < 2**bits), 16)


def _ends(depth: Depth, x: np.ndarray) -> tuple[float, float]:
    """Return the values of black and white in `x`."""
    return depth.array_range or (0, depth.white if depth.bits and x.itemsize > 1 else 255)


def _is_whole(x: np.ndarray) -> bool:
    return x.dtype.kind != "f" or not (x[:1000] % 1).any()


def _depth_of(low: float, high: float, is_whole: bool) -> Depth:
    """Return the narrowest of the usual ranges that holds the values."""
    ranges: list[tuple[float, float]] = [(0, 1), (-1, 1)]
    if high > 0:
        ranges.insert(0, (0, 1 / 255))  # They were divided by 255 twice.
    if high > _FEW_LEVELS:
        ranges.append((0, 255))
    elif is_whole:
        ranges.append((0, high))
    for black, white in ranges:
        slack = _SLACK * (white - black)
        if black - slack <= low and high <= white + slack:
            return Depth(array_range=None if white == 255 else (black, white))
    if is_whole and 0 <= low <= high < 2**16:
        return Depth(bits_for(high))
    raise UserError(
        f"The images run from {low:g} to {high:g}. Scale them to the range 0 to 1, or 0 to 255. "
        "To keep them as they are, pass `kind=image` or `kind=signal`."
    )


def at_eight_bits(x: np.ndarray, depth: Depth) -> Block:
    """Return images whose values are meant as `depth` says."""
    black, white = _ends(depth, x)
    if (black, white) != (0, 255) or x.dtype != np.uint8:
        x = np.rint((x.astype("float32") - black) * (255 / (white - black))).clip(0, 255)
    return Block(np.ascontiguousarray(x, "uint8"))
