"""A SavedModel that answers the JSON of TF Serving's REST protocol.

Each of our signatures has one input. Requests come as rows, in `instances`, or as columns, in
`inputs`, and are answered in the same form.
"""

import base64
import json
import re
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.json_format import MessageToDict

from keras_capsnet import _compat
from keras_capsnet.errors import UserError


class Servable:
    """One numbered version of a SavedModel, in a session as in the real server."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.version = name, folder.name
        with tf.Graph().as_default():
            self._session = tf.compat.v1.Session()
            self._signatures = _compat.load_into_session(self._session, str(folder)).signature_def
        self._functions = {
            name: _compat.session_function(self._session, fed.name, _names(each.outputs))
            for name, each in self._signatures.items()
            for fed in each.inputs.values()
        }

    def status(self) -> dict[str, Any]:
        status = {"error_code": "OK", "error_message": ""}
        state = {"version": self.version, "state": "AVAILABLE", "status": status}
        return {"model_version_status": [state]}

    def metadata(self) -> dict[str, Any]:
        signatures = {
            name: MessageToDict(each, True, preserving_proto_field_name=True)
            for name, each in self._signatures.items()
        }
        return {
            "model_spec": {"name": self.name, "signature_name": "", "version": self.version},
            "metadata": {"signature_def": {"signature_def": signatures}},
        }

    def predict(self, body: bytes) -> dict[str, Any]:
        """Return the answer to a request, or raise a `UserError`."""
        request = _parsed(body)
        name = request.get("signature_name", "") or "serving_default"
        if not isinstance(name, str) or name not in self._functions:
            raise UserError(f'Serving signature name: "{name}" not found in signature def')
        signature = self._signatures[name]
        ((key, fed),) = signature.inputs.items()
        batch = _tensor(_values(request, key), tf.as_dtype(fed.dtype))
        try:
            outputs = dict(
                zip(sorted(signature.outputs), self._functions[name](batch), strict=True)
            )
        except (tf.errors.InvalidArgumentError, ValueError) as error:
            raise UserError(_reason(error)) from None
        columns = {name: _listed(values) for name, values in outputs.items()}
        if len(columns) == 1:  # A lone output loses its name.
            return {"outputs" if "inputs" in request else "predictions": columns.popitem()[1]}
        if "inputs" in request:
            return {"outputs": columns}
        rows = zip(*columns.values(), strict=True)
        return {"predictions": [dict(zip(columns, row, strict=True)) for row in rows]}


def _names(outputs: Mapping[str, Any]) -> list[str]:
    return [outputs[key].name for key in sorted(outputs)]


def _parsed(body: bytes) -> Mapping[str, Any]:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise UserError(f"JSON Parse error: {error}") from None
    if not isinstance(request, dict) or ("inputs" in request) == ("instances" in request):
        raise UserError("A request is a JSON object with either the key 'inputs' or 'instances'.")
    return request


def _values(request: Mapping[str, Any], key: str) -> Any:
    """Return the nested lists of the input `key`, which a request may name or not."""

    def is_named(value: Any) -> bool:
        return isinstance(value, dict) and value.keys() != {"b64"}

    if "inputs" in request:
        inputs = request["inputs"]
        if is_named(inputs) and key not in inputs:
            raise UserError(f"Missing named input: {key} in 'inputs' object.")
        return inputs[key] if is_named(inputs) else inputs
    rows = request["instances"]
    if not (isinstance(rows, list) and rows):
        raise UserError("'instances' must be a list with at least one element.")
    if not any(map(is_named, rows)):
        return rows
    if not all(is_named(row) and row.keys() == {key} for row in rows):
        raise UserError(f"If 'instances' has objects, each must have the one key {key}.")
    return [row[key] for row in rows]


def _tensor(values: Any, dtype: tf.DType) -> np.ndarray:
    if dtype == tf.string:
        if not isinstance(values, list):
            raise UserError("The input must be a list, with a string for each sample.")
        return np.array(list(map(_bytes, values)), object)
    try:
        array = np.array(values)
    except ValueError:
        raise UserError("The input's lists must have one length on each level.") from None
    if array.dtype.kind not in "iuf":
        raise UserError(f"The input must hold nothing but numbers: {reprlib.repr(values)}")
    with np.errstate(over="ignore"):
        return array.astype(dtype.as_numpy_dtype)


def _bytes(value: Any) -> bytes:
    try:
        if isinstance(value, str):
            return value.encode()
        text = re.sub(r"\s|=*\s*\Z", "", value["b64"])
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except (TypeError, LookupError, ValueError):
        raise UserError(f'Expected a string, or {{"b64": "…"}}: {reprlib.repr(value)}') from None


def _listed(values: np.ndarray) -> Any:
    return (np.char.decode(values.astype(bytes)) if values.dtype == object else values).tolist()


def _reason(error: Exception) -> str:
    """Return what the graph objects to, without its stack of Python files."""
    lines = str(getattr(error, "message", error)).strip().splitlines()
    cause = [line for line in lines if not re.match(r"\s|$|Graph exec|Detected at|Original", line)]
    text = next((line for line in lines if "assertion failed" in line), [*cause, ""][0])
    return re.sub(r".*assertion failed: |[\[\]]", "", text).strip()
