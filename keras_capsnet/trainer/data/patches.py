"""Inputs and their masks at their own size, and the patches that are drawn from them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from keras_capsnet.data.samples import Samples
from keras_capsnet.recipe.parts import AugmentRecipe
from keras_capsnet.utils.aliases import Shape

#: The class of a pixel that has none.
IGNORED = -1

# This share of the patches lies on a class that is drawn first, however rare it is.
_AIMED = 0.5


class Case(NamedTuple):
    name: str
    #: uint8 pixels or float32 values, with the channels last.
    values: np.ndarray
    #: Each pixel's class, or `IGNORED`.
    mask: np.ndarray
    #: The same at the size of its file, from which the input may have been resampled.
    own_mask: np.ndarray | None = None


class Cases(Samples):
    """Samples whose `images` are a list of `Case`. Their labels are the classes in each mask."""

    @property
    def sample_shape(self) -> Shape:
        """The median size, and the channels."""
        shapes = [case.values.shape for case in self.inputs]
        return (*np.median(shapes, axis=0)[:-1].astype(int).tolist(), max(x[-1] for x in shapes))

    def take(self, rows: np.ndarray) -> "Cases":
        return Cases([self.inputs[row] for row in rows], *self._facts(rows))

    def chunks(self) -> Iterator[np.ndarray]:
        return (case.values[None] for case in self.inputs)


class Patches(Cases):
    """Patches of one `shape`, each with its mask. The `seed` and a row's number decide it all."""

    def __init__(
        self, cases: Samples, shape: Shape, moves: AugmentRecipe, seed: Sequence[int]
    ) -> None:
        super().__init__(cases.inputs, cases.labels, cases.groups)
        self._shape = tuple(shape)
        self._moves = moves
        self._seed = seed
        self._having = [rows for rows in map(np.flatnonzero, cases.labels.T) if len(rows)]
        self._classes = np.flatnonzero(cases.labels.any(axis=0))

    @property
    def sample_shape(self) -> Shape:
        return self._shape

    def remaining_augmentation(self, changes: AugmentRecipe) -> AugmentRecipe:
        return replace(changes, shift=0, warp=0.0, flip=False)

    def read(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, masks = zip(*map(self._patch, rows.tolist()), strict=True)
        return np.stack(values), np.stack(masks).astype("int32")

    def _patch(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng((*self._seed, row))
        moves = self._moves
        (*size, channels) = self._shape
        (case, aim) = self._aim(row, rng)
        half = (np.array(size) - 1) / 2
        room = np.array(case.mask.shape) - size
        corner = np.clip(np.rint(aim - half), np.minimum(room, 0), np.maximum(room, 0))
        corner += rng.integers(-moves.shift, moves.shift + 1, len(size))
        matrix = np.eye(len(size)) + rng.uniform(-moves.warp, moves.warp, (len(size),) * 2)
        if moves.flip and rng.random() < 0.5:
            # Left and right are an image's last axis, and a scan's first.
            matrix[:, 1 if len(size) == 2 else 0] *= -1
        where = (matrix, corner + half - matrix @ half, tuple(size))
        planes = np.moveaxis(case.values, -1, 0)
        values = [ndimage.affine_transform(x, *where, order=1, mode="nearest") for x in planes]
        mask = ndimage.affine_transform(
            case.mask, *where, order=0, mode="grid-constant", cval=IGNORED
        )
        return np.broadcast_to(np.stack(values, axis=-1), (*size, channels)), mask

    def _aim(self, row: int, rng: np.random.Generator) -> tuple[Case, np.ndarray]:
        """Return a case, and a place in it."""
        if rng.random() >= _AIMED:
            case = self.inputs[row % len(self)]
            return case, rng.integers(case.mask.shape)
        number = rng.integers(len(self._classes))
        case = self.inputs[rng.choice(self._having[number])]
        places = np.flatnonzero(case.mask == self._classes[number])
        place = rng.choice(
            places if len(places) else case.mask.size
        )  # Resampling may lose a speck.
        return case, np.array(np.unravel_index(place, case.mask.shape))
