"""A segmenter's page."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.colors import to_hex

from keras_capsnet.models.classifier import class_names
from keras_capsnet.report.masks import colour_of, overlays
from keras_capsnet.trainer.metrics.segmentation import case_dice, overlaps
from keras_capsnet.trainer.report.evaluated import Evaluated
from keras_capsnet.trainer.report.rendering import write_page


def write_mask_report(
    path: Path, evaluated: Evaluated, answer: Callable[[int], np.ndarray]
) -> None:
    """Write the page, with the best, the median and the worst test case by their mean Dice.

    `answer` returns the classes that the case of that number was given.
    """
    names = class_names(evaluated.model)
    dice = case_dice(overlaps(evaluated.scores)["dice"], names)
    ranked = np.argsort(dice, kind="stable")[: max(np.isfinite(dice).sum(), 1)]  # NaN comes last.
    rows = {"best": ranked[-1], "median": ranked[len(ranked) // 2], "worst": ranked[0]}
    cases = {}
    for title, row in rows.items():
        case = evaluated.samples.inputs[row]
        images = overlays(case.values, [case.mask, answer(row)])
        cases[title] = {
            "name": case.name,
            "dice": np.nan_to_num(dice[row], nan=1),
            "images": images,
        }
    colours = list(map(to_hex, colour_of(range(len(names)))))
    write_page(path, "segmentation.html", evaluated, cases=cases, colours=colours)
