"""Grids of capsules, `(batch, *positions, types, dimension)`: windows over them, and masks."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from keras import ops

from keras_capsnet.ops.geometry import Axis
from keras_capsnet.utils.aliases import Shape, Sizes, Tensor
from keras_capsnet.utils.arguments import per_axis


class Window(NamedTuple):
    """A kernel's size and stride on each axis of positions, with Keras's rules for padding."""

    taps: tuple[int, ...]
    strides: tuple[int, ...]
    padding: str

    @classmethod
    def of(cls, size: Sizes, strides: Sizes, padding: str, rank: int) -> "Window":
        """Return the window of a layer's arguments, on `rank` axes."""
        return cls(per_axis("kernel_size", size, rank), per_axis("strides", strides, rank), padding)

    def counts(self, sizes: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Return how often the window fits along each axis. A size may be a tensor, or `None`."""
        return tuple(
            None if size is None else self._count(size, taps, stride)
            for size, taps, stride in zip(sizes, self.taps, self.strides, strict=True)
        )

    def _count(self, size: Tensor, taps: int, stride: int) -> Tensor:
        return Axis(size, taps, stride, self.padding).outputs

    def positions(self, sizes: Shape, owner: str) -> Shape:
        """Return the `counts` for a layer's input, or raise if the window does not fit."""
        positions = self.counts(sizes)
        if any(count is not None and count < 1 for count in positions):
            raise ValueError(
                f"{owner}'s kernel {self.taps} does not fit on an input of size {tuple(sizes)}. "
                'Use a larger input, a smaller `kernel_size` or `padding="same"`.'
            )
        return positions

    def padded(self, x: Tensor) -> Tensor:
        """Return `(batch, *positions, channels)` with the zeros of the padding "same" around it."""
        sizes = zip(ops.shape(x)[1:-1], self.taps, self.strides, strict=True)
        return ops.pad(x, [(0, 0), *(zeros_around(*each) for each in sizes), (0, 0)])

    def contents(self, grid: Tensor) -> Tensor:
        """Return the capsules in each window, as `(batch, *positions', window × types, d)`."""
        *_, types, dim = grid.shape
        x = as_channels(grid)
        if self.padding == "same":
            x = self.padded(x)
        for axis in reversed(range(len(self.taps))):  # The last axis ends up innermost.
            taps = self.taps[axis]
            stride = self.strides[axis]
            earlier = (slice(None),) * (axis + 1)
            # Tap t sees all but the first t pixels and the last taps − 1 − t.
            under_each = (slice(tap, tap + 1 - taps or None, stride) for tap in range(taps))
            x = ops.concatenate([x[(*earlier, cut)] for cut in under_each], axis=-1)
        return ops.reshape(x, (*ops.shape(x)[:-1], math.prod(self.taps) * types, dim))

    def mask_after(self, mask: Tensor | None) -> Tensor | None:
        """Return the mask `(batch, steps')` of a sequence's windows. Other grids pass on none.

        Without padding, a window is masked if it touches a masked step.
        """
        if mask is None or len(self.taps) != 1:
            return None
        if len(mask.shape) == 3:  # One for each type.
            mask = ops.any(mask, axis=-1)
        gaps = ops.expand_dims(ops.cast(ops.logical_not(mask), "float32"), -1)
        reach = self.taps if self.padding == "valid" else 1
        gaps = ops.max_pool(gaps, reach, self.strides, data_format="channels_last")
        return ops.equal(gaps[:, :, 0], 0)


class TransposedWindow(Window):
    """A window whose strides enlarge the grid. It slides over the inputs with gaps between them."""

    def _count(self, size: Tensor, taps: int, stride: int) -> Tensor:
        return size * stride + (max(taps - stride, 0) if self.padding == "valid" else 0)

    def contents(self, grid: Tensor) -> Tensor:
        x = as_channels(grid)
        ends = []
        for axis, (taps, stride) in enumerate(zip(self.taps, self.strides, strict=True), 1):
            x = spread(x, axis, stride, ops.zeros_like)
            overhang = max(taps - stride, 0)
            cut = overhang // 2 if self.padding == "same" else 0
            ends.append((taps - 1 - cut, cut if self.padding == "same" else overhang))
        x = ops.pad(x, [(0, 0), *ends, (0, 0)])
        plain = Window(self.taps, (1,) * len(self.taps), "valid")
        return plain.contents(ops.reshape(x, (*ops.shape(x)[:-1], *grid.shape[-2:])))

    def mask_after(self, mask: Tensor | None) -> None:
        return None


def zeros_around(size: Tensor, taps: int, stride: int) -> tuple[Tensor, Tensor]:
    """Return the padding "same" of an axis whose `size` may be known only when the graph runs."""
    missing = taps - 1 - (size - 1) % stride
    missing = max(missing, 0) if isinstance(missing, int) else ops.maximum(missing, 0)
    return missing // 2, missing - missing // 2


def without_masked(x: Tensor, mask: Tensor | None) -> Tensor:
    """Return `x` with zeros wherever `mask`, which covers its first axes, is false."""
    if mask is None:
        return x
    for _ in range(len(x.shape) - len(mask.shape)):
        mask = ops.expand_dims(mask, -1)
    return ops.where(mask, x, ops.zeros_like(x))


def as_channels(grid: Tensor) -> Tensor:
    """Return the capsules at each place end to end, as `(batch, *positions, types × d)`."""
    return ops.reshape(grid, (*ops.shape(grid)[:-2], grid.shape[-2] * grid.shape[-1]))


def spread(x: Tensor, axis: int, factor: int, filler: Callable[[Tensor], Tensor]) -> Tensor:
    """Lengthen an axis `factor` times, by following each of its entries with `filler(entry)`."""
    if factor == 1:
        return x
    shape = ops.shape(x)
    rows = ops.reshape(x, (-1, math.prod(shape[axis + 1 :])))
    rows = ops.concatenate([rows, *[filler(rows)] * (factor - 1)], axis=1)
    return ops.reshape(rows, (*shape[:axis], shape[axis] * factor, *shape[axis + 1 :]))


def count_of(shape: Shape) -> int | None:
    """Return the number of capsules in one sample of a grid or list, if it is known."""
    return None if None in tuple(shape[1:-1]) else math.prod(shape[1:-1])


def as_list(grid: Tensor) -> Tensor:
    """Return a grid's capsules as `(batch, n, d)`, ordered by row, then column, then type."""
    if len(grid.shape) == 3:
        return grid
    return ops.reshape(grid, (-1, math.prod(ops.shape(grid)[1:-1]), grid.shape[-1]))
