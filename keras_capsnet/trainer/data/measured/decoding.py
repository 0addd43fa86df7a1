"""Bringing measurements to a model's input, as its contract says."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError, refuse_unusable
from keras_capsnet.models.contract import Depth, InputContract
from keras_capsnet.preprocessing.fitting import as_measured
from keras_capsnet.preprocessing.formats.arrays import channels_last, read_values
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.detect import tables
from keras_capsnet.trainer.data.detect.columns import Source
from keras_capsnet.trainer.data.measured import windows
from keras_capsnet.trainer.data.measured.source import Measurements, Recording, from_array
from keras_capsnet.trainer.data.readers import ucr as archives
from keras_capsnet.trainer.data.readers.arrays import folded
from keras_capsnet.trainer.data.readers.finding import PictureFinder
from keras_capsnet.trainer.data.readers.tables import rows_of

log = logging.getLogger(__name__)

#: The longest signal that is one sample.
MAX_LENGTH = 2**17

# The longest side of a picture or a volume, unless `image_size` says otherwise.
_LARGEST_SIDE = 64

# Volumes whose standard deviations differ by this factor are not on one scale.
_UNRELATED = 5

_BATCH, _BATCH_VALUES = 512, 2**22


def contract_for(source: Measurements, image_size: list[int] | None) -> InputContract:
    """Return the input that suits a data set: its longest signal, or else its usual size."""
    sizes = source.sizes
    if source.kind == "signal" or source.window:
        size = sizes.max(axis=0)
        if image_size and image_size[1:] and image_size != size.tolist():
            raise UserError("`image_size` is for pictures and volumes. `window` cuts recordings.")
        if size[0] > MAX_LENGTH:
            raise UserError(
                f"{source.places[sizes.argmax()]} has {size[0]:,} steps, and the limit for one "
                f"sample is {MAX_LENGTH:,}. Cut the recordings, such as with `window=1024`."
            )
    elif image_size and len(image_size) == sizes.shape[1]:
        size = np.array(image_size)
    else:
        size = np.median(sizes, axis=0)
        scale = max(image_size) / size.max() if image_size else min(_LARGEST_SIDE / size.max(), 1)
        size = np.maximum(np.rint(size * scale), 1).astype(int)
    return InputContract(
        (*size.tolist(), source.channels),
        value_range=None,
        kind=source.kind,
        varies=bool((sizes != size).any()),
        standardizes=has_no_unit(source),
        window=source.window,
        hop=source.hop,
        encoding=source.encoding,
    )


def has_no_unit(source: Measurements) -> bool:
    """Return whether volumes differ so much in scale that it means nothing, as often in MRI."""
    low, high = np.percentile([each.spread for each in source.recordings], [5, 95])
    return source.kind == "volume" and bool(high > _UNRELATED * low > 0)


def fitted_blocks(
    source: Measurements, contract: InputContract
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield a few samples at a time: as they are stored, and as the model takes them."""
    _require_suited(source, contract)
    for load in source.blocks(Depth()):
        x = load().pixels
        is_ready = x.shape[1:] == contract.shape and not contract.standardizes
        yield x, x if is_ready else np.asarray(as_measured(x, replace(contract, varies=True)))


def _require_suited(source: Measurements, contract: InputContract) -> None:
    name, (*size, channels) = source.recordings[0].name, contract.shape
    if (source.kind, source.channels) != (contract.kind, channels):
        raise UserError(
            f"The model takes a {contract.noun} of {channels} channel(s), and {name} has the shape "
            f"{source.recordings[0].shape}."
        )
    if source.encoding and contract.encoding not in ("", source.encoding):
        raise UserError(
            f"The model was trained on {contract.encoding}, and {name} has {source.encoding}."
        )
    if source.kind == "signal" and (length := size[0]):
        lengths = source.sizes[:, 0]
        if (wrong := lengths > 2 * length if contract.varies else lengths != length).any():
            raise UserError(
                f"{source.places[wrong.argmax()]} has {lengths[wrong][0]:,} steps, but the model "
                f"was trained on {'up to ' * contract.varies}{length:,}."
            )


def measured_batches(
    files: Sequence[str], contract: InputContract
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield the names of new files' samples, and their inputs. Unusable files raise at the end."""
    problems, inputs = [], []
    names: list[str] = []
    for file in files:
        try:
            source = samples_in(Path(file), contract)
            places = iter(source.places)
            for _, x in fitted_blocks(source, contract):
                names += islice(places, len(x))
                inputs.append(x)
                if len(names) >= _BATCH or sum(each.size for each in inputs) >= _BATCH_VALUES:
                    yield names, np.concatenate(inputs)
                    names, inputs = [], []
        except UserError as error:
            problems.append(str(error))
    if names:
        yield names, np.concatenate(inputs)
    refuse_unusable(problems)


def samples_in(path: Path, contract: InputContract) -> Measurements:
    """Return the samples of one new file: itself, its windows, or a signal for each of its rows."""
    encoding = ""
    if path.suffix.lower() in (".ts", ".arff"):
        arrays = [x for x, _ in archives.signals_in(path)]
    elif not (arrays := _rows_in(path, contract)):
        array, encoding, _ = read_values(path)
        try:
            arrays = _as_samples(array, contract)
        except ValueError as error:
            raise UserError(f"{path}: {error}") from None
    names = [f"{path}[{row}]" for row in range(len(arrays))] if arrays[1:] else [str(path)]
    found = (Recording.of(name, from_array(x)) for name, x in zip(names, arrays, strict=True))
    source = Measurements.of(contract.kind, [x._replace(encoding=encoding) for x in found], True)
    if source.filled:
        log.warning(f"Filled {source.filled:,} missing value(s) in {path}.")
    if not contract.window or (source.sizes == contract.window).all():
        return source
    if source.sizes.min() < contract.window:
        raise UserError(f"{path} is smaller than the model's window of {contract.window:,}.")
    return windows.cut(source, contract.window, contract.hop)


def _rows_in(path: Path, contract: InputContract) -> list[np.ndarray]:
    """Return the signals of a table with a row for each, which is read as in training."""
    if contract.kind != "signal" or path.suffix.lower() not in tables.ENDINGS:
        return []
    flags = DataRecipe(kind="signal", label_column="none")
    try:
        table = tables.find(path, Source(path, PictureFinder(path), flags))
    except UserError:
        return []
    # A recording of many channels has wide rows too.
    if not table or not table.pixels or contract.shape[1] not in table.shape[:1]:
        return []
    x = folded(np.array([row.pixels for row in rows_of(path, table)]), table.shape, table.axes)
    if x.shape[1] == (contract.shape[0] or 0) + 1:  # One end may be a column of labels.
        ends = [end for end in (0, -1) if not (x[:, end] % 1).any()]
        x = np.delete(x, ends, axis=1) if len(ends) == 1 else x
    return list(x)


def _as_samples(x: np.ndarray, contract: InputContract) -> list[np.ndarray]:
    """The model's channels tell how an array is laid out."""
    *size, channels = contract.shape
    if x.ndim == len(contract.shape) + 1 and x.shape[-1] == channels:
        return list(x)
    if x.ndim == len(contract.shape) and channels in (x.shape[0], x.shape[-1]) and channels > 1:
        return [x if x.shape[-1] == channels else np.moveaxis(x, 0, -1)]
    if contract.kind == "signal" and channels == 1 and x.ndim == 2 and x.shape[1] == size[0]:
        return list(x[..., None])
    return [channels_last(x, contract.kind)]
