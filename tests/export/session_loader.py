"""A stand-in for TF Serving: TensorFlow's C++ session loader, in a process of its own.

The process cannot import keras_capsnet. `Loader` is the tests' end, and the rest runs there.
"""

import ctypes
import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path

import numpy as np

_HUNG_AFTER_SECONDS = 600
_STRING_BYTES = 24  # sizeof(TF_TString)


class RequestError(Exception):
    """TensorFlow's answer to a load or a request that failed."""


class Loader:
    def __init__(self, **environment):
        self._pool = multiprocessing.get_context("spawn").Pool(1, _start, (environment,))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pool.terminate()

    def call(self, function, *args):
        return self._pool.apply_async(function, args).get(_HUNG_AFTER_SECONDS)

    def run(self, version, signature, batch):
        return self.call(run, version, signature, batch)


def run(version, signature, batch):
    """Return a signature's outputs for an array, or for a list of files' bytes."""
    return _load(version).run(signature, batch)


def run_in_threads(version, signature, batches, threads):
    """Return each batch's `class_id` or error text, and then the resident memory in bytes."""

    def answer(batch):
        try:
            return run(version, signature, batch)["class_id"].tolist()
        except RequestError as error:
            return str(error)

    _load(version)
    with ThreadPoolExecutor(threads) as pool:
        answers = list(pool.map(answer, batches))
    return answers, int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def _start(environment):
    os.environ.update(environment)
    sys.modules["keras_capsnet"] = None
    _library()._ZN10tensorflow21DisableXlaCompilationEv()  # As the server does at its start.


@cache
def _library():
    import tensorflow as tf

    return ctypes.CDLL(str(next(Path(tf.__file__).parent.glob("libtensorflow_cc*"))))


def _c(name, *args, returns=c_void_p):
    result = ctypes.CFUNCTYPE(returns)((f"TF_{name}", _library()))(*args)
    return c_void_p(result) if returns is c_void_p else result


def _c_checked(name, *args):
    status = _c("NewStatus")
    try:
        result = _c(name, *args, status)
        if _c("GetCode", status, returns=c_int):
            raise RequestError(_c("Message", status, returns=c_char_p).decode())
        return result
    finally:
        _c("DeleteStatus", status)


class _Port(ctypes.Structure):
    _fields_ = [("operation", c_void_p), ("index", c_int)]


class _Session:
    def __init__(self, version):
        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

        saved = SavedModel.FromString((version / "saved_model.pb").read_bytes())
        self.signatures = saved.meta_graphs[0].signature_def
        self.graph = _c("NewGraph")
        where = (bytes(version), byref(c_char_p(b"serve")), 1)
        self.session = _c_checked(
            "LoadSessionFromSavedModel", _c("NewSessionOptions"), None, *where, self.graph, None
        )

    def ports(self, tensors):
        names = (tensor.name.split(":") for tensor in tensors)
        ports = [
            _Port(_c("GraphOperationByName", self.graph, name.encode()), int(index))
            for name, index in names
        ]
        return (_Port * len(ports))(*ports)

    def run(self, name, batch):
        signature = self.signatures[name]
        outputs = dict(signature.outputs)
        fed, fetched = _to_tensor(batch), (c_void_p * len(outputs))()
        batches = (self.ports(signature.inputs.values()), byref(fed), 1)
        fetches = (self.ports(outputs.values()), fetched, len(outputs))
        try:
            _c_checked("SessionRun", self.session, None, *batches, *fetches, None, 0, None)
        finally:
            if isinstance(batch, list):
                for string in _strings(fed):
                    _c("StringDealloc", string)
            _c("DeleteTensor", fed)
        return {key: _to_array(c_void_p(t)) for key, t in zip(outputs, fetched, strict=True)}


_load = cache(_Session)


def _to_tensor(batch):
    import tensorflow as tf

    def allocate(dtype, shape, size):
        sizes = (c_int64 * len(shape))(*shape)
        return _c("AllocateTensor", dtype.as_datatype_enum, sizes, len(shape), c_size_t(size))

    if isinstance(batch, list):
        tensor = allocate(tf.string, [len(batch)], _STRING_BYTES * len(batch))
        for string, content in zip(_strings(tensor), batch, strict=True):
            _c("StringInit", string)
            _c("StringCopy", string, content, c_size_t(len(content)))
    else:
        tensor = allocate(tf.as_dtype(batch.dtype), batch.shape, batch.nbytes)
        ctypes.memmove(_c("TensorData", tensor), batch.tobytes(), batch.nbytes)
    return tensor


def _strings(tensor):
    start, count = _c("TensorData", tensor), _c("TensorElementCount", tensor, returns=c_int64)
    return [c_void_p(start.value + _STRING_BYTES * n) for n in range(count)]


def _to_array(tensor):
    import tensorflow as tf

    rank = _c("NumDims", tensor, returns=c_int)
    shape = [_c("Dim", tensor, axis, returns=c_int64) for axis in range(rank)]
    dtype = tf.as_dtype(_c("TensorType", tensor, returns=c_int))
    if dtype == tf.string:
        spans = [
            (_c("StringGetDataPointer", string), _c("StringGetSize", string, returns=c_size_t))
            for string in _strings(tensor)
        ]
        array = np.array([ctypes.string_at(*span).decode() for span in spans], str)
    else:
        span = _c("TensorData", tensor), _c("TensorByteSize", tensor, returns=c_size_t)
        array = np.frombuffer(ctypes.string_at(*span), dtype.as_numpy_dtype)
    _c("DeleteTensor", tensor)
    return array.reshape(shape)
