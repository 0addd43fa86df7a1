"""How a run would read its data, without the run."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError
from keras_capsnet.report.drawing import Tiles, literal, mosaic_figure
from keras_capsnet.trainer.data.inputs import inputs_of
from keras_capsnet.trainer.data.manifest import SPLITS, Manifest, class_counts
from keras_capsnet.trainer.data.manifest_file import write_manifest
from keras_capsnet.trainer.opening import data_folders, requested
from keras_capsnet.trainer.request import Request
from keras_capsnet.trainer.training.data import Prepared, prepare
from keras_capsnet.utils.atomic import replacing
from keras_capsnet.utils.outputs import require_outside, require_replaceable
from keras_capsnet.utils.recording import recorded_warnings

_SHEET_CLASSES, _SHEET_IMAGES = 40, 8

_SOFTWARE = "keras-capsnet inspect"


def inspect(
    request: Request, sheet: Path | None = None, manifest_file: Path | None = None
) -> dict[str, Any]:
    """Read and check the data as `train` does, and return what was found.

    `sheet` gets some images of each class, and `manifest_file` a row for each sample.
    """
    request.require_consistent()
    if sheet and sheet.suffix.lower() != ".png":
        raise UserError(f"`sheet` must name a .png file, not {sheet}.")
    if manifest_file:
        _require_free(manifest_file)
    with recorded_warnings() as messages:
        data = prepare(request, requested(request))
    manifest = data.manifest
    samples = data.splits()
    names = manifest.classes
    inputs = inputs_of(manifest)
    if manifest.folds:  # They are drawn from one pool.
        samples = {"train": data.stage("train", data.dataset.tested())}
    if sheet:
        require_outside(sheet, data_folders(data.recipe.data, manifest))
        require_replaceable(sheet, _SOFTWARE)
        _write_sheet(sheet, samples["train"], data)
    if manifest_file:
        folders = data_folders(data.recipe.data, manifest)
        require_outside(manifest_file, (x for x in folders if x != manifest_file.resolve().parent))
        write_manifest(manifest_file, manifest)
    return {
        "classes": names,
        "ranges": np.percentile(manifest.values, [0, 100], axis=0).T.tolist()
        if manifest.has_values
        else [],
        "multi_label": manifest.multi_label and data.task.has_labels,
        "splits": {split: len(samples.get(split, ())) for split in SPLITS},
        "counts": {
            split: _counts(samples[split], manifest) for split in SPLITS if split in samples
        },
        "usual_size": list(inputs.usual_size(data.contract)),
        "input_shape": list(samples["train"].sample_shape),
        "kind": data.contract.kind,
        "bit_depth": inputs.bit_depth(data.contract),
        "notes": data.notes(),
        "preset": data.recipe.model.preset,
        "layout": manifest.layout,
        "groups": len(np.unique(manifest.clusters)),
        "kept_together": data.kept_together(),
        "left_out": manifest.left_out,
        "ignored": list(manifest.unused),
        "warnings": messages,
    }


def _counts(samples: Samples, manifest: Manifest) -> list[int]:
    """Return the samples of each class, or those that have each number."""
    labels = np.ones_like(samples.labels, int) if manifest.has_values else samples.labels
    return list(class_counts(labels, len(manifest.classes)).tolist())


def _require_free(path: Path) -> None:
    """A manifest may have been edited by hand, and another table may hold the labels."""
    if path.suffix.lower() != ".csv":
        raise UserError(f"`manifest` must name a .csv file, not {path}.")
    if path.exists():
        raise UserError(f"{path} exists already. Remove it, or give another `manifest`.")


def _write_sheet(path: Path, samples: Samples, data: Prepared) -> None:
    """Draw a row for each class, of training samples from its first to its last."""
    names = data.manifest.classes[:_SHEET_CLASSES]
    labels = samples.labels
    view = partial(data.task.view, data.contract, samples)
    tiles = np.ones((len(names), _SHEET_IMAGES, *view(np.arange(1)).shape[1:]))
    for number, row in enumerate(tiles):
        own = np.flatnonzero(labels == number if labels.ndim == 1 else labels[:, number])
        shown = own[np.linspace(0, len(own) - 1, min(len(own), _SHEET_IMAGES), dtype=int)]
        if len(shown):
            row[: len(shown)] = view(shown)
    figure = mosaic_figure(Tiles(tiles, list(map(literal, names))))
    with replacing(path) as draft, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(draft, metadata={"Software": _SOFTWARE})
