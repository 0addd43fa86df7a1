"""A data set of signals, images of many bands, or volumes. They keep their values."""

import hashlib
import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.errors import UserError, refuse_unless_skipped, refuse_unusable, some
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.preprocessing.channel_files import files_of_case
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.preprocessing.formats.arrays import (
    as_sample,
    read_sample,
    read_values,
)
from keras_capsnet.preprocessing.formats.columns import TIME, key_of
from keras_capsnet.preprocessing.formats.images import Unreadable
from keras_capsnet.preprocessing.formats.values import Values, Wanted
from keras_capsnet.recipe.parts import DataRecipe, Recipe
from keras_capsnet.recipe.presets import RECIPES
from keras_capsnet.trainer.data.duplicates import Marks
from keras_capsnet.trainer.data.inputs import windows
from keras_capsnet.trainer.data.inputs.base import Inputs, Reader
from keras_capsnet.trainer.data.inputs.recordings import (
    Recording,
    channel_columns,
    recordings_of,
    require_alike,
    shared_channels,
    usual_spacing,
)
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources import signals_in_file, subjects_of
from keras_capsnet.trainer.request import Request
from keras_capsnet.utils.aliases import Shape

log = logging.getLogger(__name__)

#: The longest signal that is one sample.
MAX_LENGTH = 2**17

# The longest side of an image or a volume, unless `image_size` says otherwise.
_LARGEST_SIDE = 64

# Volumes whose standard deviations differ by this factor are not on one scale.
_UNRELATED = 5

# A signal is shifted by up to this share of the median length.
_SIGNAL_SHIFT = 0.03

_BLOCK_VALUES, _BATCH, _BATCH_VALUES = 2**20, 512, 2**22


class ArrayInputs(Inputs):
    reads_ahead = fit_in_bfloat16 = False
    are_often_few = True
    value_range = None

    def __init__(self, manifest: Manifest, contract: InputContract | None = None) -> None:
        """The samples come in the units of a trained model's `contract`, or else in their usual."""
        super().__init__(manifest)
        self.window: int = manifest.shared("window")
        self._contract: InputContract | None = contract or manifest.cache.get("contract")

    @property
    def _wanted(self) -> Wanted:
        names = tuple(filter(None, self.manifest.shared("columns").split(";")))
        if self._contract:
            return Wanted(self._contract.channel_names or names, self._contract.reads_as_0_3)
        return Wanted(names)

    @cached_property
    def _as_stored(self) -> list[Recording]:
        found = recordings_of(self.manifest, self._wanted)
        refuse_unusable({str(each) for each in found if isinstance(each, Unreadable)})
        return [each for each in found if isinstance(each, Recording)]

    @cached_property
    def _grid(self) -> tuple[float, ...]:
        """The spacing to which the samples are brought. Windows keep that of their cutting."""
        if rate := self.manifest.shared("window_rate"):
            return (1 / float(rate),)
        if self._contract:
            return self._contract.grid
        is_trained = self.manifest["given"] == "train"
        return usual_spacing(list(itertools.compress(self._as_stored, is_trained)))

    @property
    def _rate(self) -> float:
        return round(1 / self._grid[0], 9) if len(self._grid) == 1 else 0.0

    @cached_property
    def _of_samples(self) -> list[Recording]:
        distinct = {id(each): each for each in self._as_stored}
        resampled = {key: each.at(self._grid) for key, each in distinct.items()}
        return [resampled[id(each)] for each in self._as_stored]

    @cached_property
    def _recordings(self) -> list[Recording]:
        return list({id(each): each for each in self._of_samples}.values())

    @cached_property
    def _sizes(self) -> np.ndarray:
        """Each sample's size, as (samples, axes)."""
        sizes = np.array([each.shape[:-1] for each in self._of_samples])
        return np.full_like(sizes, self.window) if self.window else sizes

    @property
    def _channels(self) -> int:
        return self._recordings[0].shape[-1] or 0

    @property
    def _names(self) -> tuple[str, ...]:
        """Those of the channels, if all files that have names have the same."""
        names = {each.facts.names for each in self._recordings} - {()}
        return names.pop() if len(names) == 1 else ()

    @property
    def _filled(self) -> int:
        return sum(each.filled for each in self._recordings)

    def survey(self, selection: DataRecipe) -> Manifest:
        manifest = self._with_columns(selection.columns)
        found = recordings_of(manifest, ArrayInputs(manifest)._wanted)
        problems = [_problem(each, bool(self.window or selection.window)) for each in found]
        is_unreadable = np.array(problems, bool)
        may_skip = selection.skip_unreadable and not is_unreadable.all()
        refuse_unless_skipped(set(filter(None, problems)), may_skip)
        manifest = manifest.leave_out(is_unreadable, "unreadable")
        inputs = ArrayInputs(manifest)
        recordings = inputs._of_samples
        require_alike(recordings)
        known = {key_of(x) for each in recordings for x in each.facts.roles or each.facts.names}
        if lacking := [name for name in selection.columns if key_of(name) not in known]:
            raise UserError(f"`columns`: no file has a column or an array {some(lacking)}.")
        if self.window:
            _require_windows_within(manifest, recordings)
            *size, channels = recordings[0].shape
            windows.require_room(len(manifest) * self.window ** len(size) * (channels or 1))
            return manifest
        if not manifest.shared("span"):
            facts = [each.facts for each in recordings]
            subjects = subjects_of(manifest, facts, inputs._wanted.reads_as_0_3)
            if manifest.grouped_by and all(subjects):  # The files' own word beats their names.
                manifest = replace(manifest.assign(group=""), grouped_by="")
            groups = zip(manifest["group"], subjects, strict=True)
            manifest = manifest.assign(group=[group or subject for group, subject in groups])
        _require_no_label(manifest, recordings)
        if not selection.window:
            return manifest
        manifest = manifest.assign(window_rate=str(inputs._rate or ""))
        hop = selection.hop or selection.window
        return windows.grouped_windows(manifest, recordings, selection.window, hop)

    def _with_columns(self, asked: Sequence[str]) -> Manifest:
        """Return the manifest with the columns or arrays to read from each file."""
        wanted = self._wanted
        names = tuple(asked) or wanted.names
        if not names and not wanted.reads_as_0_3:
            found = recordings_of(self.manifest, wanted)
            names = shared_channels([each for each in found if isinstance(each, Recording)])
        return self.manifest.assign(columns=";".join(names)) if names else self.manifest

    def identity(self) -> bytes:
        digests = b"".join(each.digest for each in self._recordings)
        return hashlib.sha256(digests + ascii(self.manifest["name"].tolist()).encode()).digest()

    def usual_size(self, contract: InputContract) -> Shape:
        sizes = self._sizes[self.manifest["given"] == "train"]
        return tuple(np.median(sizes if len(sizes) else self._sizes, axis=0).astype(int).tolist())

    def own_sizes(self) -> list[Shape]:
        return [each.own_size for each in self._as_stored]

    def choose(self, request: Request, base: CapsNet | None) -> tuple[Recipe, InputContract]:
        chosen = request.recipe.model
        kind = self.kind
        name = chosen.preset or ("own" if chosen.model else kind)
        if name not in (kind, "own") or (base is not None and base.contract.kind != kind):
            raise UserError(
                f"{chosen.source} does not suit this data, which needs `preset={kind}`."
            )
        unused = ("channels", "bit_depth", "crop", "brightness")
        request.refuse(f"A {kind} keeps its values: drop", *unused)
        if kind != "signal":
            request.refuse(f"A {kind} does not take", "reflect", "noise")
        size = self._input_size(request.recipe.data.image_size)
        preset = request.base or RECIPES[kind]
        if name == "own" and not request.base:
            preset = preset.replace(optimizer="adam", rate_factor=3, weight_decay=0.0)
        if preset.augment.shift is None:
            preset = preset.replace(shift=int(_SIGNAL_SHIFT * np.median(self._sizes)))
        contract = replace(
            self.contract_at_own_size(request.recipe.data),
            shape=(*size.tolist(), self._channels),
            varies=bool((self._sizes != size).any()),
            pads=name == "signal" if base is None else base.contract.pads,
            window=self.window,
            hop=self.manifest.shared("hop"),
        )
        if base is not None:
            varies = contract.varies or base.contract.varies
            contract = replace(contract, shape=base.contract.shape, varies=varies)
        return preset.replace(preset=name), contract

    def _input_size(self, asked: list[int] | None) -> np.ndarray:
        """Return the length of the longest signal, or else the usual size."""
        if self.kind == "signal" or self.window:
            size = self._sizes.max(axis=0)
            if asked and asked[1:] and asked != size.tolist():
                raise UserError("`image_size` is for images and volumes. `window` cuts recordings.")
            if size[0] > MAX_LENGTH:
                raise UserError(
                    f"{self.manifest['name'][self._sizes.argmax()]} has {size[0]:,} steps, and the "
                    f"limit for one sample is {MAX_LENGTH:,}. Cut the recordings, such as with "
                    "`window=1024`."
                )
            return np.asarray(size)
        if asked and len(asked) == self._sizes.shape[1]:
            return np.array(asked)
        usual = np.median(self._sizes, axis=0)
        scale = max(asked) / usual.max() if asked else min(_LARGEST_SIDE / usual.max(), 1)
        return np.asarray(np.maximum(np.rint(usual * scale), 1).astype(int))

    def contract_at_own_size(self, selection: DataRecipe) -> InputContract:
        # As often in MRI, the scale of volumes may differ so much that it means nothing.
        low, high = np.percentile([each.spread for each in self._recordings], [5, 95])
        standardizes = self.kind == "volume" and bool(high > _UNRELATED * low > 0)
        shape = (*[None] * self._sizes.shape[1], self._channels)
        return InputContract(
            shape,
            None,
            kind=self.kind,
            standardizes=standardizes,
            sampling_rate=self._rate,
            spacing=() if self._rate else self._grid,
            orientation=max(each.facts.orientation for each in self._recordings),
            channel_names=self._names,
            channels_in_files=bool(channel_columns(self.manifest)),
        )

    def require_suited(self, contract: InputContract) -> None:
        inputs = ArrayInputs(self.manifest, contract)
        first = inputs._recordings[0]
        (length, *_, channels) = contract.shape
        if (self.kind, inputs._channels) != (contract.kind, channels):
            raise UserError(
                f"The model takes {preprocessor_for(contract).noun}s of {channels} channel(s), and "
                f"{first.name} has the shape {first.shape}."
            )
        if contract.sampling_rate and not np.isclose(contract.sampling_rate, inputs._rate):
            raise UserError(
                f"The model takes {contract.sampling_rate:g} Hz, and the windows were cut at "
                f"{inputs._rate:g} Hz."
            )
        if self.kind == "signal" and length:
            lengths = inputs._sizes[:, 0]
            slack = length // 50 + 1 if contract.sampling_rate else 0  # Resampling rounds them.
            is_wrong = lengths > 2 * length if contract.varies else abs(lengths - length) > slack
            if is_wrong.any():
                row = is_wrong.argmax()
                limit = "up to " if contract.varies else ""
                raise UserError(
                    f"{self.manifest['name'][row]} has {lengths[row]:,} steps, but the model was "
                    f"trained on {limit}{length:,}."
                )

    def blocks(self, contract: InputContract) -> Iterator[Reader]:
        """Each recording is read once, when its turn comes."""
        resampled = ArrayInputs(self.manifest, contract)._of_samples
        samples = zip(resampled, self.manifest["start"], strict=True)
        for _, own in itertools.groupby(samples, lambda sample: id(sample[0])):
            recordings, starts = zip(*own, strict=True)
            x = recordings[0].values()
            if not self.window:
                yield from [partial(Block, x[None])] * len(starts)
                continue
            count = max(_BLOCK_VALUES // (self.window ** (x.ndim - 1) * x.shape[-1]), 1)
            for first in range(0, len(starts), count):
                yield partial(windows.windows_of, x, starts[first : first + count], self.window)

    def marks(self, block: Block) -> Marks:
        return Marks.exact(block.pixels)

    def notes(self, contract: InputContract) -> list[str]:
        notes = []
        if contract.channel_names:
            notes.append(f"Read from each file: {', '.join(contract.channel_names)}.")
        roles = self._recordings[0].facts.roles
        rising = [x for x in roles if roles[x] == "rising" and not TIME.search(x)]
        if unread := some(name for name in rising if name not in contract.channel_names):
            notes.append(f"Not read, because it only rises: {unread}. `columns` can ask for it.")
        if contract.grid:
            spacing = "×".join(f"{side:g}" for side in contract.spacing)
            units = f"{spacing} mm" if spacing else f"{contract.sampling_rate:g} Hz"
            others = sum(each.own_size != each.shape[:-1] for each in self._recordings)
            done = f" Resampled {others:,} file(s) to that." if others else ""
            notes.append(f"The model takes {units}.{done}")
        if gaps := sum(len(each.facts.gaps) for each in self._recordings):
            notes.append(f"The clock has {gaps:,} gap(s), and no window lies across one.")
        if self._filled:
            notes.append(f"Filled {self._filled:,} missing value(s) from those around them.")
        if contract.standardizes:
            notes.append("The volumes are on very different scales, so each is standardised.")
        if contract.varies:
            size = "×".join(map(str, contract.shape[:-1]))
            notes.append(f"The {self.noun}s differ in size, and are brought to {size}.")
        return notes

    @staticmethod
    def batches_of_files(
        files: Sequence[str], contract: InputContract
    ) -> Iterator[tuple[list[str], np.ndarray]]:
        preprocessor = preprocessor_for(contract)
        problems = []
        names: list[str] = []
        batch: list[np.ndarray] = []
        for file in files:
            try:
                inputs = _inputs_in(Path(file), contract)
                inputs.require_suited(contract)
                places = iter(inputs.manifest["name"])
                for read in inputs.blocks(contract):
                    batch += preprocessor.fit([read()])
                    names += itertools.islice(places, len(batch[-1]))
                    if len(names) >= _BATCH or sum(x.size for x in batch) >= _BATCH_VALUES:
                        yield names, np.concatenate(batch)
                        names, batch = [], []
            except UserError as error:
                problems.append(str(error))
        if names:
            yield names, np.concatenate(batch)
        refuse_unusable(problems)


def _problem(found: Recording | Unreadable, has_windows: bool) -> str:
    """Return why a recording cannot be used, if it cannot."""
    if isinstance(found, Unreadable):
        return str(found)
    if has_windows or not found.facts.gaps:
        return ""
    return (
        f"{found.name}: its clock has a gap after step {found.facts.gaps[0]:,}. Save each part as "
        "a file, or train with `window`, whose windows avoid gaps"
    )


def _inputs_in(path: Path, contract: InputContract) -> ArrayInputs:
    """Return the samples of one new file: itself, its windows, or a signal for each of its rows."""
    try:
        samples = _samples_in(path, contract)
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"{path}: {error}") from None
    names = [f"{path}[{row}]" for row in range(len(samples))] if samples[1:] else [str(path)]
    recordings = [
        Recording.of(name, partial(Values, *values)).at(contract.grid)
        for name, values in zip(names, samples, strict=True)
    ]
    require_alike(recordings)
    if problem := _problem(recordings[0], bool(contract.window)):
        raise UserError(problem)
    manifest = Manifest.of(Path(), {"file": names, "name": names, "kind": contract.kind})
    known = dict(zip(manifest.recordings, recordings, strict=True))
    manifest.cache.update({("recordings", contract.reads_as_0_3): known, "contract": contract})
    whole = ArrayInputs(manifest)
    if whole._filled:
        log.warning(f"Filled {whole._filled:,} missing value(s) in {path}.")
    if not contract.window or (whole._sizes == contract.window).all():
        return whole
    cut = windows.cut(manifest, recordings, contract.window, contract.hop)
    if whole._sizes.min() < contract.window or not len(cut):
        raise UserError(f"{path} is smaller than the model's window of {contract.window:,}.")
    return ArrayInputs(cut)


def _samples_in(path: Path, contract: InputContract) -> list[Values]:
    """Unless a file says how its array is laid out, the model's channels tell."""
    if signals := signals_in_file(path, contract):
        return [Values(np.asarray(x, "float32")) for x in signals]
    wanted = Wanted(contract.channel_names, contract.reads_as_0_3)
    files = files_of_case(path, contract)
    if len(files) > 1:
        return [read_sample(files, contract.kind, wanted)]
    values = read_values(path, wanted)
    x = values.array
    *size, channels = contract.shape
    rows = [x]
    if x.ndim == len(contract.shape) + 1 and x.shape[-1] == channels:
        rows = list(x)
    elif (x.ndim, len(size), channels) == (2, 1, 1) and x.shape[1] == size[0]:
        rows = list(x[..., None])
    ends = [axis for axis in (-1, 0) if rows[0].shape[axis] == channels]
    if ends and values.channel_axis is None:
        values = values._replace(channel_axis=ends[0])
    return [as_sample(values._replace(array=row), contract.kind) for row in rows]


def _require_windows_within(manifest: Manifest, recordings: Sequence[Recording]) -> None:
    """Raise for a manifest's window that lies outside its recording. A patch's middle counts."""
    window = manifest.shared("window")
    for name, start, recording in zip(manifest["name"], manifest["start"], recordings, strict=True):
        size: Any = recording.shape[:-1]
        first, last = (0, window - 1) if len(size) == 1 else (window // 2, window // 2)
        ends = zip(start, size, strict=False)
        if len(start) != len(size) or any(not -first <= at < side - last for at, side in ends):
            raise UserError(f"The window {name} does not lie within its recording of {size}.")


def _require_no_label(manifest: Manifest, recordings: Sequence[Recording]) -> None:
    """Raise for a channel that only holds the class, whatever its name."""
    labels = manifest["label"]
    for channel in set.intersection(*(set(each.constants) for each in recordings)):
        values = [each.constants[channel] for each in recordings]
        pairs = set(zip(values, labels, strict=True))
        if 1 < len(set(values)) == len(set(labels)) == len(pairs):
            raise UserError(
                f"Channel {channel + 1} has one value for each class, so it gives the answer away. "
                "Remove it, or name the others with `columns`."
            )
