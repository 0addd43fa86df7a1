"""What is known of each signal, scene or volume of a manifest, once it has been read."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.arrays import fill_missing
from keras_capsnet.preprocessing.formats.arrays import TIFF, read_sample, read_values
from keras_capsnet.preprocessing.formats.columns import NO_HEADING, key_of, matched
from keras_capsnet.preprocessing.formats.images import Unreadable, ending_of
from keras_capsnet.preprocessing.formats.values import Values, Wanted
from keras_capsnet.preprocessing.resampling import resampled, size_at
from keras_capsnet.trainer.data.manifest import CHANNEL_PREFIX, Manifest
from keras_capsnet.trainer.data.sources import stored_arrays
from keras_capsnet.utils.aliases import Shape
from keras_capsnet.utils.progress import progress_bar
from keras_capsnet.utils.text import in_natural_order


class Recording(NamedTuple):
    """One whole array. Only what is known of it is held, and not its values."""

    name: str
    load: Callable[[], Values]
    #: That of its `values`.
    shape: Shape
    #: Its size in its file, without the channels.
    own_size: Shape
    #: What its file states, without the array.
    facts: Values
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
            values = load()
            x, filled = fill_missing(values.array)
        except Unreadable:
            raise
        except ValueError as error:
            raise Unreadable(f"{name}: {error}") from None
        facts = values._replace(array=np.empty(0))
        digest = hashlib.sha256(np.ascontiguousarray(x).data).digest()
        flat = np.flatnonzero(np.ptp(x, axis=0) == 0).tolist() if x.ndim == 2 else []
        constants = {channel: x[0, channel] for channel in flat}
        spread = float(x.std())
        return cls(name, load, x.shape, x.shape[:-1], facts, digest, filled, spread, constants)

    def at(self, spacing: tuple[float, ...]) -> "Recording":
        """Return it resampled to a spacing, if it has one of its own."""
        try:
            size = size_at(self.own_size, self.facts, spacing)
        except ValueError as error:
            raise UserError(f"{self.name}, once it is resampled: {error}.") from None
        return self._replace(shape=(*size, self.shape[-1]))

    def values(self) -> np.ndarray:
        return resampled(fill_missing(self.load().array)[0], self.shape[:-1])


def recordings_of(manifest: Manifest, wanted: Wanted) -> list[Recording | Unreadable]:
    """Return each sample's recording, or why it cannot be read. Windows share theirs."""
    known = manifest.cache.setdefault(("recordings", wanted.reads_as_0_3), {})
    keys = manifest.recordings
    _, firsts = np.unique(pd.factorize(keys)[0], return_index=True)
    new = [row for row in firsts.tolist() if not _is_read(known.get(keys[row]), wanted)]
    if new:
        with progress_bar("Checking the samples", len(new), "sample") as bar:
            for row, load in zip(new, _loaders(manifest.only(np.array(new)), wanted), strict=True):
                name = manifest["name"][row]
                if manifest.shared("window"):  # It ends in the window's place, such as [0:1024].
                    name = name.rpartition("[")[0] or name
                try:
                    known[keys[row]] = Recording.of(name, load)
                except Unreadable as error:
                    known[keys[row]] = error
                bar.update()
    return [known[key] for key in keys]


def _is_read(found: Recording | Unreadable | None, wanted: Wanted) -> bool:
    if not isinstance(found, Recording):
        return False
    return not (wanted.names and found.facts.names) or found.facts.names == wanted.names


def shared_channels(recordings: Sequence[Recording]) -> tuple[str, ...]:
    """Return the columns that are sensors. One may rest, or only rise, in some of the files."""
    tables = [each for each in recordings if each.facts.roles]
    tables = [x for x in tables if not x.facts.names[0].startswith(NO_HEADING)] or tables
    votes: Counter[str] = Counter()
    spellings = {}
    for each in tables:
        for name, role in each.facts.roles.items():
            votes[key_of(name)] += {"sensor": 10, "rising": -1, "other": 0}[role]
            spellings[key_of(name)] = name
    sensors = [key for key, count in votes.items() if count > 0]
    found = [set(map(key_of, each.facts.roles)) for each in tables]
    shared = [spellings[key] for key in sensors if all(key in own for own in found)]
    if len(shared) == len(sensors):
        return tuple(shared)
    if all(len(each.facts.names) == 1 for each in tables):  # A lone sensor may have any name.
        return ()
    kinds = {some(each.facts.names): each.name for each in reversed(tables)}
    examples = some((f"{name} has {names}" for names, name in kinds.items()), 4, "; ")
    remedy = " ".join("".join(name.split()) for name in shared) or "NAME NAME"
    raise UserError(
        f"The recordings differ in their sensors: {examples}. Name those to read, as with "
        f"`columns={remedy}`."
    )


def usual_spacing(recordings: Sequence[Recording]) -> tuple[float, ...]:
    """Return the median spacing, or for signals that of the lowest rate that is not a stray.

    At a higher rate, the frequencies that a file lacks would tell where it came from.
    """
    spacings = np.array([each.facts.spacing for each in recordings if each.facts.spacing])
    if not spacings.size:
        return ()
    if spacings.shape[1] > 1:
        return tuple(map(_rounded, np.quantile(spacings, 0.5, axis=0, method="higher")))
    rates = 1 / spacings
    lowest = rates[rates < 1.05 * np.quantile(rates, 0.1, method="lower")]
    return (1 / _rounded(np.quantile(lowest, 0.5, method="lower")),)


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")


def require_alike(recordings: Sequence[Recording]) -> None:
    """Raise unless the recordings can be brought to the same channels and the same rate."""
    counts = {each.shape[-1]: each.name for each in reversed(recordings)}
    if len(counts) > 1:
        examples = some((f"{name} has {count}" for count, name in counts.items()), 4, "; ")
        raise UserError(
            f"The samples differ in their number of channels: {examples}. Make them alike."
        )
    ticks = sorted((each.facts.tick, each.name) for each in recordings if each.facts.tick)
    if ticks and ticks[-1][0] > 1.2 * ticks[0][0]:
        examples = " and ".join(f"by {tick:.4g} in {name}" for tick, name in (ticks[0], ticks[-1]))
        raise UserError(
            f"The sampling rates differ: the clock steps {examples}. To have them resampled, end "
            "its heading with its unit, as in time_ms."
        )


def from_array(x: np.ndarray) -> Values:
    """Return a sample that has its channels last already."""
    return Values(np.asarray(x, "float32"))


def channel_columns(manifest: Manifest) -> list[str]:
    """Return the names of the channels that have a file each."""
    columns = in_natural_order(name for name in manifest.table if name.startswith(CHANNEL_PREFIX))
    return [name.removeprefix(CHANNEL_PREFIX) for name in columns]


def _loaders(manifest: Manifest, wanted: Wanted) -> Iterator[Callable[[], Values]]:
    kind = manifest.shared("kind")
    root = manifest.root
    if manifest.shared("row") >= 0:
        file = root / manifest.shared("file")
        rows = (x for run in stored_arrays(manifest) for x in run)
        if ending_of(file) in TIFF:
            no_data = read_values(file, wanted).no_data
            rows = (np.where(x == np.float32(no_data), np.nan, x) for x in rows)
        return (partial(from_array, x) for x in rows)
    columns = ["file"]
    if names := channel_columns(manifest):
        try:
            columns = [CHANNEL_PREFIX + name for name in matched(wanted.names, names, names)]
        except ValueError as error:
            raise UserError(f"{manifest.origin}: {error}.") from None
        wanted = wanted._replace(names=wanted.names or tuple(names))
    cases = zip(*(manifest[column] for column in columns), strict=True)
    return (partial(read_sample, [root / x for x in case], kind, wanted) for case in cases)
