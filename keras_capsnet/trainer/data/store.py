"""Decoded samples on disk, in any order of access."""

import tempfile
import threading
import weakref
from functools import cached_property

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.utils.aliases import Shape


class Store:
    """Stands in for an array of samples, without the memory. They may differ in size.

    The file has no name, so it goes with the process, however that ends.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        self._dtype = np.dtype("uint8")
        self._starts: list[int] = []
        self._shapes: list[Shape] = []
        #: Whether each sample has equal channels.
        self.is_grey = True
        #: If set, no more channels than these are read.
        self.channels: int | None = None
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self._starts)

    def append(self, samples: np.ndarray) -> None:
        start = self._file.tell()
        try:
            samples.tofile(self._file)
        except OSError as error:
            raise UserError(
                f"No room for the decoded samples in {tempfile.gettempdir()} ({error}). "
                "Set TMPDIR to a folder on a larger disk."
            ) from None
        self._starts += range(start, start + samples.nbytes, samples[0].nbytes)
        self._shapes += [samples.shape[1:]] * len(samples)
        self._dtype = samples.dtype
        self.is_grey = self.is_grey and bool((samples == samples[..., :1]).all())

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """Return samples of one size. They are read: mapped pages would count as memory."""
        shape = self._shapes[rows[0] if len(rows) else 0]
        samples = np.empty((len(rows), *shape), self._dtype)
        with self._lock:
            for sample, row in zip(samples, rows, strict=True):
                self._file.seek(self._starts[row])
                self._file.readinto(sample.data)
        return samples[..., : self.channels]

    def view(self, row: int) -> np.ndarray:
        """Return one sample, of which the system holds only the parts that are used."""
        return np.ndarray(self._shapes[row], self._dtype, self._mapped, self._starts[row])

    @cached_property
    def _mapped(self) -> np.ndarray:
        return np.memmap(self._file, "uint8", "r")
