"""Export for LiteRT, on phones and small devices."""

import io
import os
import re
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsnet.errors import NotExportable, UserError
from keras_capsnet.export.converting import (
    converter_input,
    file_path,
    metadata,
    require_same_on_trial,
    written,
)
from keras_capsnet.export.preparing import TOLERANCE, exportable
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.tasks import Numbers
from keras_capsnet.utils.cores import usable_cores

# How far 8-bit weights may move a score. The trial's inputs are noise, on which it moves most.
_QUANTIZED_TOLERANCE = 0.1
# The share of the training samples whose answer whole numbers may change.
_MOST_CHANGED = 0.05


def export_litert(
    model: keras.Model,
    path: str | os.PathLike[str],
    quantize: bool = False,
    *,
    int8: np.ndarray | None = None,
    class_names: Sequence[str] | None = None,
    value_range: Sequence[float] | None = None,
) -> Path:
    """Write `model` as one LiteRT file of built-in ops, and return its path.

    It maps float32 `images`, in a batch of any size, to `scores`. The file appears whole, in the
    place of an earlier export at `path`, and only after LiteRT's interpreter has agreed with
    `predict`. It needs the `litert` extra.

    Args:
        model, class_names, value_range: As in `export_saved_model`.
        path: The file to write, such as `"digits.tflite"`.
        quantize: Whether to store the weights in 8 bits, at about a quarter of the size.
        int8: A few hundred training inputs. If given, the file computes in whole numbers alone,
            from an int8 input to int8 scores, on scales that are fitted to these.

    Example:

    >>> import tempfile
    >>> model = kc.CapsNet((20, 20, 1), 2, conv_filters=4, primary_types=2, decoder=False)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     kc.export_litert(model, f"{folder}/digits.tflite", quantize=True).name
    'digits.tflite'
    """
    path = file_path(path, ".tflite")
    model = exportable(model, class_names, value_range)
    _interpreter()
    if int8 is not None:
        if model.contract.vocabulary or len(model.input_shape) == 2:
            raise NotExportable("Token numbers do not fit in an int8 input. Quantize the weights.")
        int8 = np.asarray(model._check_data(int8), "float32")
    content = _with_metadata(_convert(model, quantize, int8), model)
    if int8 is None:
        tolerance = _QUANTIZED_TOLERANCE if quantize else TOLERANCE
        require_same_on_trial(model, "LiteRT", lambda x: litert_runner(content)(x), tolerance)
    else:
        _require_whole_numbers(content)
        _require_same_answers(model, litert_runner(content)(int8), model.predict(int8, verbose=0))
    return written(path, content)


def _interpreter() -> Any:
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError as error:
        raise UserError('LiteRT needs the litert extra: pip install ".[litert]"') from error
    return Interpreter


def litert_runner(content: bytes) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from float32 inputs to float32 scores, whatever the file computes in."""
    interpreter = _interpreter()(model_content=content, num_threads=usable_cores())
    classify = interpreter.get_signature_runner()
    step, zero = classify.get_input_details()["images"]["quantization"]
    score_step, score_zero = classify.get_output_details()["scores"]["quantization"]

    def run(x: np.ndarray) -> np.ndarray:
        if not step:
            return np.asarray(classify(images=x)["scores"])
        scores = classify(images=np.rint(x / step + zero).clip(-128, 127).astype("int8"))["scores"]
        return np.asarray(score_step * (scores.astype("float32") - score_zero), "float32")

    return run


def _require_whole_numbers(content: bytes) -> None:
    """The converter leaves an op in float32 if it has no other form, and says nothing."""
    tensors = _interpreter()(model_content=content).get_tensor_details()
    if floats := [each["name"] for each in tensors if np.dtype(each["dtype"]).kind == "f"]:
        raise NotExportable(
            f"LiteRT cannot compute all of the model in whole numbers, such as {floats[-1][-60:]}. "
            "Nothing was written. Quantize only the weights instead."
        )


def _require_same_answers(model: Classifier, scores: np.ndarray, expected: np.ndarray) -> None:
    """Rounding may move a score far, so what counts is how many answers it changes."""
    if model.task == Numbers():
        is_same = np.abs(scores - expected) <= 0.25 * expected.std(axis=0)
    else:
        is_same = np.asarray(model.present(scores)) == np.asarray(model.present(expected))
    if (changed := 1 - is_same.all(axis=-1).mean()) > _MOST_CHANGED:
        raise NotExportable(
            f"In whole numbers, {changed:.0%} of the answers change. Nothing was written. Quantize "
            "only the weights instead."
        )


def _convert(model: Classifier, quantize: bool = False, typical: np.ndarray | None = None) -> bytes:
    import tensorflow as tf
    from tensorflow.lite.python.convert_phase import ConverterError

    with converter_input(model, "converter" if typical is None else "whole numbers") as (folder, _):
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        is_rounded = quantize or typical is not None
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if is_rounded else []
        if typical is not None:
            converter.representative_dataset = lambda: ([x[None]] for x in typical)
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
            converter.inference_input_type = converter.inference_output_type = tf.int8
        try:
            return bytes(converter.convert())
        except ConverterError as error:
            names = ", ".join(sorted(set(re.findall(r"'tf\.(\w+)' op", str(error)))))
            raise NotExportable(
                f"LiteRT has no built-in ops for this model's {names or 'layers'}. Recurrent "
                "layers and float64 are common causes. Export to ONNX or a SavedModel instead."
            ) from error


def _with_metadata(content: bytes, model: Classifier) -> bytes:
    """Append a zip archive, which is how LiteRT files carry their labels."""
    file = io.BytesIO(content)
    with zipfile.ZipFile(file, "a") as archive:
        for name, text in metadata(model).items():
            archive.writestr(zipfile.ZipInfo(f"{name}.json"), text)
    return file.getvalue()
