"""Export for LiteRT, on phones and small devices."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet import _compat
from keras_capsnet.atomic import replacing
from keras_capsnet.errors import UserError
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.serving.exportable import for_litert, require_exportable, sample_inputs
from keras_capsnet.serving.publish import writing_to

# How far the scores may be from those of `predict`, by the precision that `predict` works in.
_TOLERANCE = {"float32": 1e-3, "float16": 1e-2, "bfloat16": 5e-2}


def export_litert(model: CapsNet, path: str | os.PathLike[str]) -> Path:
    """Write `model` as one LiteRT file of built-in ops, and return its path.

    It maps float32 `images`, in a batch of any size, to `scores`. The file appears whole, in the
    place of any file at `path`, and only after LiteRT's interpreter has agreed with `predict`.
    """
    path = Path(path)
    require_exportable(model)
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file, such as {path / 'model.tflite'}.")
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError as error:
        raise UserError("The LiteRT export needs: pip install ai-edge-litert") from error

    content = _convert(model)
    _check(model, Interpreter(model_content=content))
    with replacing(path) as draft:
        draft.write_bytes(content)
    return path


def _convert(model: CapsNet) -> bytes:
    import tensorflow as tf
    from tensorflow.lite.python.convert_phase import ConverterError

    function = tf.function(
        lambda images: {"scores": model(images, training=False)}, autograph=False
    )
    with for_litert(model):
        traced = function.get_concrete_function(tf.TensorSpec(model.input_shape, name="images"))
    root = tf.Module()
    root.weights = list(traced.variables)
    with tempfile.TemporaryDirectory() as folder:
        with writing_to(tempfile.gettempdir()):
            tf.saved_model.save(root, folder, traced)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        try:
            return bytes(converter.convert())
        except ConverterError as error:
            names = ", ".join(sorted(set(re.findall(r"'tf\.(\w+)' op", str(error)))))
            raise UserError(
                f"LiteRT has no built-in ops for this model's {names or 'layers'}. Change the "
                "backbone or the dtype, or export a SavedModel."
            ) from error


def _check(model: CapsNet, interpreter: Any) -> None:
    tolerance = max(_TOLERANCE.get(layer.compute_dtype, 0) for layer in _compat.all_layers(model))
    images = sample_inputs(model, 3)
    expected = model.predict(images, verbose=0)
    for count in (1, len(images)):
        try:
            scores = interpreter.get_signature_runner()(images=images[:count])["scores"]
        except (RuntimeError, ValueError) as error:
            raise UserError(f"LiteRT cannot run the converted model: {error}") from error
        difference = np.abs(scores - expected[:count]).max()
        if not difference <= tolerance:
            raise UserError(
                f"The converted model's scores differ from those of `predict` by {difference:.2g}, "
                f"and {tolerance:g} is allowed. Nothing was written. Export a SavedModel instead."
            )
