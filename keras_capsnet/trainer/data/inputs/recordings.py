"""What is known of each signal, scene or volume of a manifest, once it has been read."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.arrays import fill_missing
from keras_capsnet.preprocessing.formats.arrays import READERS, Values, channels_last, read_values
from keras_capsnet.preprocessing.formats.images import Unreadable, ending_of, opened, upright_pixels
from keras_capsnet.trainer.data.manifest import CHANNEL_PREFIX, Manifest
from keras_capsnet.trainer.data.sources import stored_arrays
from keras_capsnet.utils.aliases import Shape
from keras_capsnet.utils.progress import progress_bar
from keras_capsnet.utils.text import in_natural_order


class Recording(NamedTuple):
    """One whole array. Only what is known of it is held, and not its values."""

    name: str
    load: Callable[[], Values]
    shape: Shape
    #: Its sampling rate, or the names of its channels.
    encoding: str
    #: The subject that its file names.
    group: str
    digest: bytes
    #: How many of its values were missing.
    filled: int
    #: The standard deviation of its values.
    spread: float
    #: The value of each channel of a signal that never changes, by its number.
    constants: dict[int, float]

    @classmethod
    def of(cls, name: str, load: Callable[[], Values]) -> "Recording":
        """Read it once. Raise `Unreadable` if it cannot be used."""
        try:
            stored, encoding, group = load()
            x, filled = fill_missing(stored)
        except Unreadable:
            raise
        except ValueError as error:
            raise Unreadable(f"{name}: {error}") from None
        digest = hashlib.sha256(np.ascontiguousarray(x).data).digest()
        flat = np.flatnonzero(np.ptp(x, axis=0) == 0).tolist() if x.ndim == 2 else []
        constants = {channel: x[0, channel] for channel in flat}
        return cls(name, load, x.shape, encoding, group, digest, filled, float(x.std()), constants)

    def values(self) -> np.ndarray:
        return fill_missing(self.load().array)[0]


def recordings_of(manifest: Manifest) -> list[Recording | Unreadable]:
    """Return each sample's recording, or why it cannot be read. Windows share theirs."""
    known = manifest.cache.setdefault("recordings", {})
    keys = manifest.recordings
    _, firsts = np.unique(pd.factorize(keys)[0], return_index=True)
    new = [row for row in firsts.tolist() if keys[row] not in known]
    if new:
        with progress_bar("Checking the samples", len(new), "sample") as bar:
            for row, load in zip(new, _loaders(manifest.only(np.array(new))), strict=True):
                name = manifest["name"][row]
                if manifest.shared("window"):  # It ends in the window's place, such as [0:1024].
                    name = name.rpartition("[")[0] or name
                try:
                    known[keys[row]] = Recording.of(name, load)
                except Unreadable as error:
                    known[keys[row]] = error
                bar.update()
    return [known[key] for key in keys]


def require_alike(recordings: list[Recording]) -> None:
    """Raise unless the recordings agree in their channels and their encoding."""
    _require_one("number of channels", ((x.shape[-1], x.name) for x in recordings))
    _require_one("sampling rate or columns", ((x.encoding, x.name) for x in recordings))


def from_array(x: np.ndarray, encoding: str = "") -> Values:
    """Return a sample that has its channels last already."""
    return Values(np.asarray(x, "float32"), encoding)


def _loaders(manifest: Manifest) -> Iterator[Callable[[], Values]]:
    kind = manifest.shared("kind")
    root = manifest.root
    channels = in_natural_order(name for name in manifest.table if name.startswith(CHANNEL_PREFIX))
    if manifest.shared("row") >= 0:
        return (partial(from_array, x) for run in stored_arrays(manifest) for x in run)
    if channels:
        cases = zip(*(manifest[name] for name in channels), strict=True)
        names = ", ".join(name.removeprefix(CHANNEL_PREFIX) for name in channels)
        return (partial(_from_channels, [root / x for x in case], kind, names) for case in cases)
    return (partial(_from_file, root / file, kind) for file in manifest["file"])


def _from_file(path: Path, kind: str) -> Values:
    values = read_values(path)
    return values._replace(array=channels_last(values.array, kind))


def _from_channels(paths: list[Path], kind: str, names: str) -> Values:
    """Stack the files of a case. Plain images may be among them."""
    parts = [
        _from_file(path, kind) if ending_of(path) in READERS else _from_image(path)
        for path in paths
    ]
    if len({(part.array.shape[:-1], part.encoding) for part in parts}) > 1:
        raise ValueError(f"its channels differ in their size or their rate: {some(paths)}")
    stacked = np.concatenate([part.array for part in parts], axis=-1)
    return Values(stacked, parts[0].encoding or names, parts[0].group)


def _from_image(path: Path) -> Values:
    with opened(path) as image:
        plain = image.convert("RGB") if image.mode == "P" else image
        return from_array(upright_pixels(image, np.atleast_3d(np.asarray(plain))))


def _require_one(what: str, found: Iterable[tuple[object, str]]) -> None:
    stated = [(value, name) for value, name in found if value]
    counts = Counter(value for value, _ in stated)
    if len(counts) > 1:
        first_with = dict(reversed(stated))
        examples = (f"{first_with[value]} has {value}" for value, _ in counts.most_common())
        raise UserError(
            f"The samples differ in their {what}: {some(examples, 4, '; ')}. Make them alike."
        )
