"""An ONNX or LiteRT export as a model again, so that all that tests a model can test the file."""

import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsnet.errors import UserError
from keras_capsnet.export.litert import litert_runner
from keras_capsnet.export.onnx import onnx_session
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.contract import InputContract
from keras_capsnet.models.regressor import Regressor
from keras_capsnet.models.segmenter import Segmenter
from keras_capsnet.tasks import task_for
from keras_capsnet.utils.aliases import Shape, Tensor

#: From a batch of inputs to their scores.
Run = Callable[[np.ndarray], np.ndarray]


def _onnx(path: Path) -> tuple[Run, Mapping[str, Any]]:
    session = onnx_session(path.read_bytes())
    facts = session.get_modelmeta().custom_metadata_map
    return lambda x: session.run(["scores"], {"images": x})[0], facts


def _litert(path: Path) -> tuple[Run, Mapping[str, Any]]:
    run = litert_runner(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        return run, {Path(name).stem: archive.read(name) for name in archive.namelist()}


#: By a file's ending: what returns its function and its `metadata`.
READERS = {".onnx": _onnx, ".tflite": _litert}


class _Runtime(keras.layers.Layer):
    def __init__(self, run: Run, scores: Shape) -> None:
        super().__init__(dtype="float32")
        self.run, self.scores = run, scores
        self.supports_jit = False
        self.activation = keras.activations.softmax  # A segmenter's scores are probabilities.

    def call(self, inputs: Tensor) -> Tensor:
        return tf.ensure_shape(tf.numpy_function(self.run, [inputs], tf.float32), self.scores)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.scores


def read_export(path: Path) -> tuple[Classifier, float]:
    """Return a model whose scores come from the file's runtime, and its source's `weight_sum`."""
    try:
        run, texts = READERS[path.suffix.lower()](path)
        facts = {name: json.loads(text) for name, text in texts.items()}
        contract = InputContract(()).with_config(facts["input_contract"])
        task = facts["task"]
    except (UserError, OSError):
        raise
    except Exception:  # Each runtime has errors of its own.
        raise UserError(
            f"{path} is damaged, or does not say what it takes and predicts. Export it again."
        ) from None
    x = keras.Input(contract.shape)
    scores = _Runtime(run, (None, *task["scores"]))(x)
    shared: dict[str, Any] = {
        "value_range": contract.value_range,
        "class_names": facts["class_names"] or None,
    }
    model: Classifier
    if "palette" in task:
        options = {name: task[name] for name in ("margin", "palette")}
        model = Segmenter(keras.Model(x, scores), **options, **shared)
    elif "mean" in task:
        model = Regressor(keras.Model(x, scores - np.float32(task["mean"])), **shared)
        model.scale.mean.assign(task["mean"])
    else:
        if task["scores"] == [1]:  # A lone probability is the second class's.
            scores = keras.ops.concatenate([1 - scores, scores], axis=1)
        model = Classifier(x, scores, task_for(task["multi_label"], task["objects"]), **shared)
    model.contract = contract
    return model, facts["weight_sum"]
