"""Decoding each sample of a manifest once, before training starts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError, refuse_unless_skipped
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.preprocessing.formats.images import Unreadable
from keras_capsnet.trainer.data.duplicates import Marks
from keras_capsnet.trainer.data.inputs import inputs_of
from keras_capsnet.trainer.data.inputs.base import in_threads
from keras_capsnet.trainer.data.manifest import SPLITS, Manifest
from keras_capsnet.trainer.data.overlaps import Trace
from keras_capsnet.trainer.data.store import Store
from keras_capsnet.utils.progress import progress_bar


@dataclass(frozen=True)
class Dataset:
    """A manifest with its decoded samples, and the marks by which each can be recognised."""

    manifest: Manifest
    samples: Samples
    marks: Marks
    traces: Sequence[Trace]

    def following(self, manifest: Manifest) -> "Dataset":
        """Return the data set of a later `manifest`, which may have left samples out."""
        rows = self.manifest.samples.index.get_indexer(manifest.samples.index)
        samples = self.samples.take(rows).grouped(manifest.clusters)
        return Dataset(manifest, samples, self.marks.take(rows), [self.traces[row] for row in rows])

    def splits(self, fold: int = 0) -> dict[str, Samples]:
        """Return the splits of one fold's model, or by default of the model that is kept."""
        return split_samples(self.samples, self.manifest, fold)

    def tested(self) -> Samples:
        """Return the samples that some model is tested on."""
        return self.samples.take(np.flatnonzero(self.manifest.is_tested))


def split_samples(samples: Samples, manifest: Manifest, fold: int = 0) -> dict[str, Samples]:
    """Return the splits that are not empty, of anything that has a row for each sample."""
    rows = {split: np.flatnonzero(manifest.splits(fold) == split) for split in SPLITS}
    return {split: samples.take(own) for split, own in rows.items() if len(own)}


def load(manifest: Manifest, contract: InputContract, skip_unreadable: bool = False) -> Dataset:
    """Bring every sample into the form that `contract` asks for."""
    inputs = inputs_of(manifest)
    preprocessor = preprocessor_for(contract)
    inputs.require_suited(contract)

    def fit_and_mark(blocks: list[Block]) -> list[tuple[np.ndarray, Marks, list[Trace]]]:
        marks = list(map(inputs.marks, blocks))
        traces = map(inputs.traces, blocks, marks)
        return list(zip(preprocessor.fit(blocks), marks, traces, strict=True))

    store = Store()
    marks = []
    traces = []
    problems: list[str] = []
    is_unreadable = np.zeros(len(manifest), bool)
    with progress_bar(f"Reading the {inputs.noun}s", len(manifest), inputs.noun) as bar:
        for result in in_threads(inputs.blocks(contract), fit_and_mark, inputs.reads_ahead):
            if isinstance(result, Unreadable):
                is_unreadable[len(store) + len(problems)] = True
                problems.append(str(result))
            elif isinstance(result, UserError):
                raise result
            else:
                store.append(result[0])
                marks.append(result[1])
                traces += result[2]
                bar.update(len(result[0]))
    refuse_unless_skipped(problems, skip_unreadable and len(store) > 0)
    manifest = manifest.leave_out(is_unreadable, "unreadable")
    origins = np.column_stack([manifest["name"], manifest.groups, inputs_of(manifest).texts])
    samples = Samples(store, manifest.labels, manifest.clusters, origins)
    return Dataset(manifest, samples, Marks.joined(marks), traces)
