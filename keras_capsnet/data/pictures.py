"""What every source of pictures offers, and the source that is held in memory."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, NoReturn, Protocol

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import HEADROOM, Depth

# How far rounding may carry pixels out of their range, as a share of it.
_SLACK = 0.002

# Whole numbers up to this are a few grey levels, as in scikit-learn's digits.
_FEW_LEVELS = 16

_BLOCK_VALUES = 2**18


class Block(NamedTuple):
    """Upright, opaque uint8 pictures at their own size, as (n, height, width, channels)."""

    pixels: np.ndarray
    #: How their file was compressed, if they had one.
    encoding: str = ""


class Pictures(Protocol):
    """Pictures of any size, in a fixed order."""

    @property
    def channels(self) -> int | None:
        """The number of channels, or `None` if only decoding will tell."""

    @property
    def names(self) -> Sequence[str]:
        """The name of each picture's file, or nothing."""

    def take(self, rows: np.ndarray) -> "Pictures":
        """Return the pictures at the ascending positions `rows`."""

    def depth(self, known: Depth | None) -> Depth:
        """Return how to read the values. They decide it only if no depth is `known` yet."""

    def blocks(self, depth: Depth) -> Iterator[Callable[[], Block]]:
        """Yield functions that decode the pictures in turn, and may run in other threads.

        One that raises `UserError` stands for one picture that cannot be used.
        """

    def identity(self) -> bytes:
        """Return bytes that change when pictures are added, removed, replaced or reordered."""


@dataclass(frozen=True)
class PictureArray:
    """Arrays of samples with their channels last, one after another, with the values as stored."""

    parts: Sequence[np.ndarray]
    names: Sequence[str] = ()

    @property
    def channels(self) -> int:
        return int(max((part.shape[-1] for part in self.parts), default=1))

    def take(self, rows: np.ndarray) -> "PictureArray":
        starts = np.cumsum([0, *map(len, self.parts)])
        chosen = zip(
            self.parts, starts, np.split(rows, rows.searchsorted(starts[1:])), strict=False
        )
        return PictureArray(
            [x if len(own) == len(x) else x[own - start] for x, start, own in chosen if len(own)]
        )

    def depth(self, known: Depth | None) -> Depth:
        highs = [float(x.max()) for x in self.parts]
        low, high = float(np.min([x.min() for x in self.parts])), float(np.max(highs))
        are_floats = any(x.dtype.kind == "f" for x in self.parts)
        if are_floats and min(highs) <= 1 + _SLACK < high:
            raise UserError(f"The images of one split end at 1, but those of another at {high:g}.")
        are_bytes = all(x.itemsize == 1 for x in self.parts)
        if known is not None:
            black, white = _ends(known, self.parts[0])
            is_unit = high <= 1 + _SLACK < white and (are_floats or are_bytes)
            if low >= black - _SLACK * (white - black) and high <= HEADROOM * white and not is_unit:
                return known
            if are_bytes and low >= 0 and high > 1:
                return Depth()

        found = _depth_of(low, high, all(map(_is_whole, self.parts)))
        if known is not None and found.bits and (known.bits or found.bits < 16):
            refuse_depth("The images", high, known)
        return found

    def blocks(self, depth: Depth) -> Iterator[Callable[[], Block]]:
        for x in self.parts:
            count = max(_BLOCK_VALUES // x[0].size, 1)
            for start in range(0, len(x), count):
                yield partial(_scaled, x[start : start + count], *_ends(depth, x))

    def identity(self) -> bytes:
        digest = hashlib.sha256()
        for x in self.parts:
            digest.update(np.ascontiguousarray(x).data)
        return digest.digest()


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
    ranges = [(0, 1 / 255)] if high > 0 else []  # They were divided by 255 twice.
    ranges += [(0, 1), (-1, 1), *([(0, 255)] if high > _FEW_LEVELS else [])]
    ranges += [(0, high)] if is_whole and high <= _FEW_LEVELS else []
    for black, white in ranges:
        slack = _SLACK * (white - black)
        if black - slack <= low and high <= white + slack:
            return Depth(array_range=None if white == 255 else (black, white))
    if is_whole and 0 <= low <= high < 2**16:
        return Depth(bits_for(high))
    raise UserError(
        f"The images run from {low:g} to {high:g}. Scale them to the range 0 to 1, or 0 to 255. "
        "To keep them as they are, pass `kind=picture` or `kind=signal`."
    )


def _scaled(x: np.ndarray, black: float, white: float) -> Block:
    if (black, white) != (0, 255) or x.dtype != np.uint8:
        x = np.rint((x.astype("float32") - black) * (255 / (white - black))).clip(0, 255)
    return Block(np.ascontiguousarray(x, "uint8"))
