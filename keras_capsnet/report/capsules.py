"""Plots of what the decoder reconstructs from the class capsules."""

from typing import Any

import keras
import numpy as np
from matplotlib.figure import Figure

from keras_capsnet.models.capsnet import CapsuleModel, has_decoder
from keras_capsnet.models.classifier import class_names
from keras_capsnet.report.drawing import NotApplicable, Tiles, checked_inputs, listed, mosaic_figure
from keras_capsnet.report.views import viewed

#: What the paper adds to one dimension at a time.
OFFSETS = np.linspace(-0.25, 0.25, 11)

# A change is clear if this share of the pixels moves by this share of the way from black to white.
_CLEAR_SHARE, _CLEAR_CHANGE = 0.03, 0.3

# They sum to white, and colour-blind readers can tell them apart.
_ORANGE, _BLUE = (1.0, 0.5, 0.0), (0.0, 0.5, 1.0)


def reconstructions(model: keras.Model, images: Any) -> Figure:
    """Show inputs above their reconstructions from the capsules of the model's answer."""
    return mosaic_figure(reconstruction_tiles(model, images))


def reconstruction_tiles(model: keras.Model, images: Any) -> Tiles:
    """Return a column for each input: itself, and its reconstruction."""
    x, capsules = _encoded(model, images)
    answers = np.asarray(model.present(np.linalg.norm(capsules, axis=-1)))
    if model.objects > 1:  # Its decoder reconstructs one object at a time.
        decoded = _each_object(model, capsules)[1].max(axis=0)
    else:
        decoded = model.decode(capsules, answers.astype("float32"))
    views = viewed(model.contract, np.stack([x, decoded]))
    return Tiles(views, ["input", "reconstruction"], [listed(model, row) for row in answers])


def separations(model: keras.Model, images: Any) -> Figure:
    """Show overlapping objects, and the two longest capsules' reconstructions, in two colours."""
    return mosaic_figure(separation_tiles(model, images))


def separation_tiles(model: keras.Model, images: Any, truth: np.ndarray | None = None) -> Tiles:
    """Return a column for each input: itself, both of its objects, and each alone.

    The titles are the model's answers, after the `truth` if that is given as rows of booleans.
    """
    if has_decoder(model) and model.objects != 2:
        raise NotApplicable("Only a model with `objects=2` separates two objects.")
    x, capsules = _encoded(model, images)
    classes, decoded = _each_object(model, capsules)
    first, second = viewed(model.contract, decoded).mean(axis=-1, keepdims=True)
    first, second = first * _ORANGE, second * _BLUE
    views = np.stack([viewed(model.contract, x), first + second, first, second])
    names = class_names(model)
    titles = [f"{names[a]}, {names[b]}" for a, b in classes]
    for i, row in enumerate(() if truth is None else truth):
        verdict = "" if row[classes[i]].all() else "\nwrong"
        titles[i] = f"{listed(model, row)}\n→ {titles[i]}{verdict}"
    return Tiles(views, ["input", "both", "longest", "second"], titles)


def perturbations(model: keras.Model, image: Any) -> Figure:
    """Show the paper's grid: each dimension of the longest capsule moved from -0.25 to 0.25."""
    _, views = perturbed(model, image)
    rows = [f"dimension {number}" for number in range(1, len(views) + 1)]
    return mosaic_figure(Tiles(views, rows, [f"{each:+.2f}" for each in OFFSETS]), inches=0.5)


def perturbed(model: keras.Model, image: Any) -> tuple[int, np.ndarray]:
    """Return the longest capsule's class, and its reconstruction for each dimension and offset."""
    _, (capsules,) = _encoded(model, [image])
    label = int(np.linalg.norm(capsules, axis=-1).argmax())
    dim = capsules.shape[-1]
    moves = (np.eye(dim)[:, None] * OFFSETS[:, None]).reshape(-1, 1, dim)
    decoded = model.decode((capsules + moves).astype("float32"), np.full(len(moves), label))
    return label, viewed(model.contract, decoded.reshape(dim, len(OFFSETS), *decoded.shape[1:]))


def visible_dimensions(views: np.ndarray) -> np.ndarray:
    """Return, for each row of `perturbed`, whether its two ends clearly differ."""
    changes = np.abs(views[:, 0] - views[:, -1]).max(axis=-1)
    return np.asarray((changes > _CLEAR_CHANGE).mean(axis=(1, 2)) >= _CLEAR_SHARE)


def _encoded(model: keras.Model, images: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the checked inputs and their class capsules, if the model can decode those."""
    if not has_decoder(model):
        raise NotApplicable("This model has no decoder, so it cannot reconstruct its inputs.")
    x = checked_inputs(model, images)
    return x, model.encode(x)


def _each_object(model: CapsuleModel, capsules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the longest capsules' classes as (samples, objects), and each object's batch."""
    classes = np.argsort(-np.linalg.norm(capsules, axis=-1), axis=1)[:, : model.objects]
    return classes, np.stack([model.decode(capsules, column) for column in classes.T])
