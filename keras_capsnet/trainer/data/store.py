"""Pictures at the model's size, on disk, in any order of access."""

import tempfile
import threading
import weakref

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.utils.aliases import Shape


class PictureStore:
    """Stands in for an array of pictures or measurements, without the memory.

    The file has no name, so it goes with the process, however that ends. It is read and not
    mapped, because mapped pages would count as the process's memory.
    """

    def __init__(self, picture_shape: Shape, dtype: str = "uint8") -> None:
        self._dtype = np.dtype(dtype)
        self._stored = tuple(picture_shape)
        self._channels = picture_shape[-1]
        self._count = 0
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        self.is_grey = True
        weakref.finalize(self, self._file.close)

    @property
    def shape(self) -> Shape:
        return (self._count, *self._stored[:-1], self._channels)

    def append(self, pictures: np.ndarray) -> None:
        try:
            pictures.astype(self._dtype, copy=False).tofile(self._file)
        except OSError as error:
            raise UserError(
                f"No room for the resized pictures in {tempfile.gettempdir()} ({error}). "
                "Set TMPDIR to a folder on a larger disk."
            ) from None
        self._count += len(pictures)
        self.is_grey = self.is_grey and bool((pictures == pictures[..., :1]).all())

    def keep_one_channel(self) -> None:
        self._channels = 1

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        pictures = np.empty((len(rows), *self._stored), self._dtype)
        with self._lock:
            for picture, row in zip(pictures, rows, strict=True):
                self._file.seek(int(row) * picture.nbytes)
                self._file.readinto(picture.data)
        return pictures[..., : self._channels]
