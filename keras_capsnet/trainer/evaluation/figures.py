"""A model's scores on test samples, and the figures that are made of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsnet.data.samples import Samples
from keras_capsnet.models.capsule_model import has_decoder
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.models.segmenter import Segmenter
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.batches import Batches
from keras_capsnet.trainer.data.splits import Division
from keras_capsnet.trainer.evaluation.masks import case_counts
from keras_capsnet.utils.aliases import Tensor


def predict_scores(model: Classifier, samples: Samples) -> np.ndarray:
    """Return the capsule lengths for all samples, or a segmenter's counts of pixels."""
    if isinstance(model, Segmenter):
        return case_counts(model, samples)
    return np.asarray(model.predict(Batches.for_model(model, samples).in_order(), verbose=0))


def ensemble_scores(models: Sequence[Classifier], samples: Sequence[Samples]) -> np.ndarray:
    """Return the mean length. It ranks classes as the paper's sum does, and suits a threshold."""
    return np.mean([predict_scores(*pair) for pair in zip(models, samples, strict=True)], axis=0)


def reconstruction_figures(model: Classifier, samples: Samples) -> dict[str, float]:
    """Return the mean squared error of a sample's drawing, if the model has a decoder."""
    if not has_decoder(model):
        return {}

    @tf.function(autograph=False)
    def summed_error(x: Tensor, y: Tensor) -> Tensor:
        error = model.squared_error(x, y, encoder(x))
        return error * tf.cast(tf.shape(x)[0], error.dtype)

    encoder, batches = model.encoder(), Batches.for_model(model, samples).in_order()
    traced = summed_error.get_concrete_function(*batches.element_spec)
    total = sum(float(traced(x, y)) for x, y in batches)
    return {"reconstruction_error": total / len(samples)}


def split_facts(division: Division, selection: DataRecipe) -> dict[str, Any]:
    """Return what a reader of a test's figures must know about its samples."""
    return {
        "left_out": division.left_out,
        "groups": len(np.unique(division.groups[division.tested])),
        "ignore_groups": selection.ignore_groups or selection.group_column == "none",
        "overlap_with_training": division.overlap,
    }


def model_figures(model: Classifier, scores: np.ndarray, samples: Samples) -> dict[str, Any]:
    """Return the figures of a model's task, with their intervals."""
    return model.task.figures(scores, samples.labels, class_names(model), samples.groups)


def calibration_error(probabilities: np.ndarray, labels: np.ndarray, bins: int = 15) -> float:
    """Return how far the top probability is from the share of right answers, on average."""
    confidence = probabilities.max(axis=1)
    gaps = confidence - (probabilities.argmax(axis=1) == labels)
    by_bin = np.bincount(np.minimum(confidence * bins, bins - 1).astype(int), gaps)
    return float(np.abs(by_bin).sum() / len(labels))
