"""A segmenter's page."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.colors import to_hex

from keras_capsnet.models.classifier import class_names
from keras_capsnet.report.masks import case_figure, colour_of
from keras_capsnet.trainer.metrics.segmentation import case_dice, overlaps
from keras_capsnet.trainer.report.evaluated import Evaluated
from keras_capsnet.trainer.report.rendering import write_page

_MOST_LISTED = 200


def write_mask_report(
    path: Path, evaluated: Evaluated, answer: Callable[[int], np.ndarray]
) -> None:
    """Write the page, with the worst, the median and the best test case by their mean Dice.

    `answer` returns the classes that the case of that number was given.
    """
    _, model, samples, counts, _, _ = evaluated
    names = class_names(model)
    dice = case_dice(overlaps(counts)["dice"], names)
    order = np.argsort(dice, kind="stable")  # A case with nothing true or answered comes last.
    ranked = order[: max(np.isfinite(dice).sum(), 1)]
    rows = {"worst": ranked[0], "median": ranked[len(ranked) // 2], "best": ranked[-1]}
    shown = {}
    for title, row in rows.items():
        case = samples.inputs[row]
        figure = case_figure(model.contract, case.values, case.mask, answer(row), names)
        shown[title] = {
            "name": case.name,
            "dice": np.nan_to_num(dice[row], nan=1),
            "figure": figure,
        }
    right, answered, true = np.moveaxis(counts[:, 1:], -1, 0).sum(axis=2).astype(int)
    files = samples.names
    cases = [
        (
            files[row],
            None if np.isnan(dice[row]) else dice[row],
            true[row],
            answered[row] - right[row],
        )
        for row in order[:_MOST_LISTED]
    ]
    colours = list(map(to_hex, colour_of(range(len(names)))))
    write_page(
        path,
        "segmentation.html",
        evaluated,
        shown=shown,
        cases=cases,
        colours=colours,
        is_on_patches=True,
    )
