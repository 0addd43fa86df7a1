"""What an export returns, which depends on the model's task."""

from typing import Any

import tensorflow as tf

from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.preprocessing.formats.masks import values_of
from keras_capsnet.tasks import Numbers, PixelLabels
from keras_capsnet.utils.aliases import Tensor


class LabelOutputs:
    """The outputs of a model that labels whole samples."""

    #: Those of an ONNX or LiteRT file, in its order. They can hold no text.
    converted: tuple[str, ...] = ("scores",)
    #: How many samples of a request a server takes at a time, or `None` for all.
    chunk_size: int | None = 128

    def served(self, model: Classifier, scores: Tensor) -> dict[str, Tensor]:
        """Return the outputs of a SavedModel."""
        names = tf.constant(class_names(model))
        if scores.shape[1] < model.num_classes:  # A lone probability, of the second class.
            class_id = tf.cast(scores[:, 0] > 0.5, tf.int64)
        else:
            class_id = tf.argmax(scores, axis=-1)
        outputs = {"scores": scores, "class_id": class_id, "label": tf.gather(names, class_id)}
        if model.multi_label:
            outputs["present"] = model.present(scores)
            outputs["labels"] = tf.where(outputs["present"], names, "")
        return outputs

    def facts(self, model: Any) -> dict[str, Any]:
        """Return what a reader of the scores must know."""
        return {"multi_label": model.multi_label, "objects": model.objects}


class NumberOutputs(LabelOutputs):
    def facts(self, model: Any) -> dict[str, Any]:
        return {"mean": model.scale.mean.numpy().tolist() if hasattr(model, "scale") else [0.0]}

    def served(self, model: Classifier, scores: Tensor) -> dict[str, Tensor]:
        return {"scores": scores}


class MaskOutputs(LabelOutputs):
    """A segmenter's outputs. Its inputs are large, and come few at a time."""

    converted = ("class_id", "scores")
    chunk_size = None

    def facts(self, model: Any) -> dict[str, Any]:
        return {"margin": model.margin, "palette": model.palette}

    def served(self, model: Classifier, scores: Tensor) -> dict[str, Tensor]:
        class_id = tf.argmax(scores, axis=-1)
        mask = tf.gather(values_of(class_names(model)).astype("int32"), class_id)
        return {"scores": scores, "class_id": class_id, "mask": mask}


# By the model's task. All others have labels.
_OUTPUTS: dict[type, LabelOutputs] = {PixelLabels: MaskOutputs(), Numbers: NumberOutputs()}


def outputs_of(model: Classifier) -> LabelOutputs:
    return _OUTPUTS.get(type(model.task), LabelOutputs())
