"""Figures of a segmenter: its answers and the truth, laid over the inputs."""

from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from PIL import Image

from keras_capsnet.models.contract import InputContract
from keras_capsnet.report.views import viewed
from keras_capsnet.tasks import case_dice, overlaps

# The longest side at which a case is shown.
SIDE = 384

_COLOURS = np.array(matplotlib.color_sequences["tab10"])[[1, 0, 2, 3, 4, 8, 9, 6, 5]]


def colour_of(classes: Any) -> np.ndarray:
    """Return the colour of each class but the first, which is left clear."""
    return np.asarray(_COLOURS[(np.asarray(classes) - 1) % len(_COLOURS)])


def overlays(x: np.ndarray, masks: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return an input as RGB, and then under each mask.

    Of a volume, they show the slice in which the first mask has the most outside the first class.
    """
    if x.ndim == 4:
        axis = int(np.argmin(x.shape[:3]))
        place = np.sum(masks[0] > 0, tuple({0, 1, 2} - {axis})).argmax()
        x, *masks = (np.rot90(each.take(place, axis)) for each in (x[..., :1], *masks))
    step = -(-max(x.shape[:2]) // (2 * SIDE))
    x, *masks = (each[::step, ::step] for each in (x, *masks))
    kind = "picture" if x.dtype == np.uint8 else "bands"
    plain = viewed(InputContract(x.shape, (0, 255), kind=kind), x)
    tinted = (np.where(m[..., None] > 0, (plain + colour_of(m)) / 2, plain) for m in masks)
    return [plain, *tinted]


def shown_cases(
    cases: Any, counts: np.ndarray, names: Sequence[str], answer: Callable[[int], np.ndarray]
) -> list[dict[str, Any]]:
    """Return the best, the median and the worst case, by their mean Dice."""
    dice = case_dice(overlaps(counts)["dice"], names)
    order = np.argsort(dice, kind="stable")[: max(np.isfinite(dice).sum(), 1)]  # NaN comes last.
    rows = {"best": order[-1], "median": order[len(order) // 2], "worst": order[0]}
    dice, found = np.nan_to_num(dice, nan=1), []
    for title, row in rows.items():
        case = cases.pictures[row]
        views = overlays(case.values, [case.mask, answer(row)])
        images = [Image.fromarray(np.rint(255 * each).astype("uint8")) for each in views]
        found.append({"title": title, "name": case.name, "dice": dice[row], "images": images})
    return found
