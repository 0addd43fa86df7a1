"""Figures of what the decoder draws from the class capsules."""

from typing import Any

import keras
import numpy as np
from matplotlib.figure import Figure

from keras_capsnet.models.capsule_model import CapsuleModel, has_decoder
from keras_capsnet.models.classifier import class_names
from keras_capsnet.report.drawing import (
    NotApplicable,
    Tiles,
    checked_images,
    listed,
    mosaic_figure,
)
from keras_capsnet.report.views import viewed

#: What the paper adds to one dimension at a time.
OFFSETS = np.linspace(-0.25, 0.25, 11)

# A change is clear if this share of the pixels moves by this share of the way from black to white.
_CLEAR_SHARE, _CLEAR_CHANGE = 0.03, 0.3

# Orange and blue: they sum to white, and colour-blind readers can tell them apart.
_COLOURS = np.array([[1.0, 0.5, 0.0], [0.0, 0.5, 1.0]])


def reconstructions(model: keras.Model, images: Any) -> Figure:
    """Show inputs above what the decoder draws from the capsules of the model's answer."""
    return mosaic_figure(reconstruction_tiles(model, images))


def reconstruction_tiles(model: keras.Model, images: Any) -> Tiles:
    """Return a column for each picture: itself, and its drawing."""
    model = with_decoder(model)
    images = checked_images(model, images)
    capsules = model.encode(images)
    answers = np.asarray(model.present(np.linalg.norm(capsules, axis=-1)))
    if model.objects > 1:  # Its decoder draws one object at a time.
        drawn = _each_object(model, capsules)[1].max(axis=1)
    else:
        drawn = model.reconstruct(images, answers.astype("float32"))
    pictures = viewed(model.contract, np.stack([images, drawn]))
    return Tiles(pictures, ["input", "drawn"], [listed(model, row) for row in answers])


def separations(model: keras.Model, images: Any) -> Figure:
    """Show overlapping objects, and the two longest capsules drawn in two colours and apart."""
    return mosaic_figure(separation_tiles(model, images))


def separation_tiles(model: keras.Model, images: Any, truth: np.ndarray | None = None) -> Tiles:
    """Return a column for each picture: itself, both of its objects, and each alone.

    The titles are the model's answers, after the `truth` if that is given as rows of booleans.
    """
    model = with_decoder(model)
    images = checked_images(model, images)
    if model.objects != 2:
        raise NotApplicable("Only a model with `objects=2` separates two objects.")
    classes, drawn = _each_object(model, model.encode(images))
    grey = viewed(model.contract, drawn).mean(axis=-1, keepdims=True)
    first, second = (grey[:, i] * _COLOURS[i] for i in (0, 1))
    pictures = np.stack([viewed(model.contract, images), first + second, first, second])
    names = class_names(model)
    titles = [f"{names[a]}, {names[b]}" for a, b in classes]
    if truth is not None:
        are_right = map(all, np.take_along_axis(truth, classes, axis=1))
        each = zip(truth, titles, are_right, strict=True)
        titles = [f"{listed(model, row)}\n→ {t}" + "\nwrong" * (not ok) for row, t, ok in each]
    return Tiles(pictures, ["input", "both", "longest", "second"], titles)


def perturbations(model: keras.Model, image: Any) -> Figure:
    """Show the paper's grid: each dimension of the longest capsule moved from -0.25 to 0.25."""
    _, pictures = perturbed(model, image)
    rows = [f"dimension {number}" for number in range(1, len(pictures) + 1)]
    return mosaic_figure(Tiles(pictures, rows, [f"{each:+.2f}" for each in OFFSETS]), inches=0.5)


def visible_dimensions(pictures: np.ndarray) -> np.ndarray:
    """Return, for each row of `perturbed`, whether its two ends clearly differ."""
    changes = np.abs(pictures[:, 0] - pictures[:, -1]).max(axis=-1)
    return np.asarray((changes > _CLEAR_CHANGE).mean(axis=(1, 2)) >= _CLEAR_SHARE)


def perturbed(model: keras.Model, image: Any) -> tuple[int, np.ndarray]:
    """Return the longest capsule's class, and RGB drawings for each dimension and offset."""
    model = with_decoder(model)
    (capsules,) = model.encode(checked_images(model, [image]))
    label, dim = int(np.linalg.norm(capsules, axis=-1).argmax()), capsules.shape[-1]
    moves = (np.eye(dim)[:, None] * OFFSETS[:, None]).reshape(-1, 1, dim)
    drawn = model.decode((capsules + moves).astype("float32"), np.full(len(moves), label))
    return label, viewed(model.contract, drawn.reshape(dim, len(OFFSETS), *drawn.shape[1:]))


def with_decoder(model: keras.Model) -> CapsuleModel:
    """Return the model, if it can draw."""
    if not has_decoder(model):
        raise NotApplicable("This model has no decoder, so it cannot draw its capsules.")
    return model


def _each_object(model: CapsuleModel, capsules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes of the longest capsules, and each one drawn alone."""
    classes = np.argsort(-np.linalg.norm(capsules, axis=-1), axis=1)[:, : model.objects]
    return classes, np.stack([model.decode(capsules, column) for column in classes.T], axis=1)
