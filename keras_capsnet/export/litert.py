"""Export for LiteRT, on phones and small devices."""

import io
import os
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from keras_capsnet.errors import NotExportable, UserError
from keras_capsnet.export.converting import converter_input, file_path, metadata, write_checked
from keras_capsnet.export.preparing import TOLERANCE, exportable
from keras_capsnet.models.classifier import Classifier

# How far 8-bit weights may move a score. The trial's inputs are noise, on which it moves most.
_QUANTIZED_TOLERANCE = 0.1


def export_litert(
    model: keras.Model,
    path: str | os.PathLike[str],
    quantize: bool = False,
    *,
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

    Example:

    >>> import tempfile
    >>> model = kc.CapsNet((20, 20, 1), 2, conv_filters=4, primary_types=2, decoder=False)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     kc.export_litert(model, f"{folder}/digits.tflite", quantize=True).name
    'digits.tflite'
    """
    path = file_path(path, ".tflite")
    model = exportable(model, class_names, value_range)
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError as error:
        raise UserError(
            'The LiteRT export needs the litert extra: pip install ".[litert]"'
        ) from error

    content = _with_metadata(_convert(model, quantize), model)

    def run(images: np.ndarray) -> np.ndarray:
        classify = Interpreter(model_content=content).get_signature_runner()
        return np.asarray(classify(images=images)["scores"])

    tolerance = _QUANTIZED_TOLERANCE if quantize else TOLERANCE
    return write_checked(path, content, model, "LiteRT", run, tolerance)


def _convert(model: Classifier, quantize: bool = False) -> bytes:
    import tensorflow as tf
    from tensorflow.lite.python.convert_phase import ConverterError

    with converter_input(model) as (folder, _):
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if quantize else []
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
