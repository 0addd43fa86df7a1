"""A model's scores on test samples, and the metrics that are made of them."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsnet.data.samples import Samples
from keras_capsnet.models.capsnet import has_decoder
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.batches import Batches
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.tasks import task_of_model
from keras_capsnet.utils.aliases import Tensor


def predict_scores(model: Classifier, samples: Samples) -> np.ndarray:
    """Return the capsule lengths for all samples, or a segmenter's counts of pixels."""
    return task_of_model(model).scores([model], [samples])


def reconstruction_metrics(model: Classifier, samples: Samples) -> dict[str, float]:
    """Return the mean squared error of a sample's reconstruction, if the model has a decoder."""
    if not has_decoder(model):
        return {}

    @tf.function(autograph=False)
    def summed_error(x: Tensor, y: Tensor) -> Tensor:
        error = model.squared_error(x, y, encoder(x))
        return error * tf.cast(tf.shape(x)[0], error.dtype)

    encoder = model.encoder()
    batches = Batches.for_model(model, samples).in_order()
    traced = summed_error.get_concrete_function(*batches.element_spec)
    total = sum(float(traced(x, y)) for x, y in batches)
    return {"reconstruction_error": total / len(samples)}


def split_facts(manifest: Manifest, selection: DataRecipe) -> dict[str, Any]:
    """Return what a reader of a test's metrics must know about its samples."""
    return {
        "left_out": manifest.left_out,
        "groups": len(np.unique(manifest.clusters[manifest.is_tested])),
        "ignore_groups": selection.ignore_groups or selection.group_column == "none",
        "overlap_with_training": manifest.overlap,
    }


def model_metrics(model: Classifier, scores: np.ndarray, samples: Samples) -> dict[str, Any]:
    """Return the metrics of a model's task, with their intervals."""
    return task_of_model(model).metrics(model, scores, samples)
