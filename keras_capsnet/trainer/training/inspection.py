"""How a run would read its data, without the run."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import InputContract
from keras_capsnet.report.drawing import Tiles, literal, mosaic_figure
from keras_capsnet.report.masks import overlays
from keras_capsnet.report.views import viewed
from keras_capsnet.trainer.data.dataset import ROLES, class_counts
from keras_capsnet.trainer.data.masks.cases import Patches
from keras_capsnet.trainer.data.opening import requested
from keras_capsnet.trainer.data.preparing import staged, usual_size
from keras_capsnet.trainer.request import Request
from keras_capsnet.trainer.training.data import prepare
from keras_capsnet.utils.atomic import replacing
from keras_capsnet.utils.recording import recorded_warnings

_SHEET_CLASSES, _SHEET_PICTURES = 40, 8


def inspect(request: Request, sheet: Path | None = None) -> dict[str, Any]:
    """Read and check the data as `train` does. Return what was found, and perhaps draw some."""
    if sheet and sheet.suffix.lower() != ".png":
        raise UserError(f"`sheet` must name a .png file, not {sheet}.")
    with recorded_warnings() as messages:
        selection = request.recipe.data
        data = prepare(request, dataset := requested(request))
    names, samples, division = dataset.class_names, data.splits(), data.division
    if selection.folds:  # They are drawn from one pool.
        samples = staged(
            {"train": division.test_samples(data.decoded.samples)}, data.recipe, len(names)
        )
    if sheet:
        _write_sheet(sheet, samples["train"], names, data.contract)
    return {
        "classes": names,
        "multi_label": dataset.multi_label and not dataset.masks,
        "splits": {split: len(samples.get(split, ())) for split in ROLES},
        "counts": {
            split: class_counts(samples[split].labels, len(names)).tolist()
            for split in ROLES
            if split in samples
        },
        "usual_size": list(usual_size(dataset, data.contract.depth) or ()),
        "input_shape": list(samples["train"].picture_shape),
        "kind": data.contract.kind,
        "bit_depth": (data.contract.depth.bits or 8) if data.contract.kind == "picture" else 32,
        "notes": data.notes(),
        "preset": data.recipe.model.preset,
        "layout": str(dataset.layout),
        "groups": len(np.unique(division.groups[division.is_used])),
        "left_out": division.left_out,
        "ignored": list(dataset.ignored),
        "warnings": messages,
    }


def _write_sheet(
    path: Path, samples: Samples, names: Sequence[str], contract: InputContract
) -> None:
    """Draw a row for each class, of training pictures from its first to its last."""
    names, labels = names[:_SHEET_CLASSES], samples.labels

    def view(x: np.ndarray, y: Any) -> np.ndarray:
        if isinstance(samples, Patches):
            return np.stack([overlays(each, [mask])[1] for each, mask in zip(x, y, strict=True)])
        return viewed(replace(contract, shape=x.shape[1:], value_range=(0, 255)), x)

    tiles = np.ones((len(names), _SHEET_PICTURES, *view(*samples.read(np.arange(1))).shape[1:]))
    for number, row in enumerate(tiles):
        own = np.flatnonzero(labels == number if labels.ndim == 1 else labels[:, number])
        shown = own[np.linspace(0, len(own) - 1, min(len(own), _SHEET_PICTURES), dtype=int)]
        if len(shown):
            row[: len(shown)] = view(*samples.read(shown))
    figure = mosaic_figure(Tiles(tiles, list(map(literal, names))))
    with replacing(path) as draft, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(draft)
