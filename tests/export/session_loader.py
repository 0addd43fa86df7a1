"""A stand-in for TF Serving: TensorFlow's C++ session loader, in a process of its own.

The process has TensorFlow's C library, but can import neither its Python nor keras_capsnet.
`Loader` is the tests' end, and the rest runs there.
"""

import ctypes
import importlib.util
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

# Values of TF_DataType.
_FLOAT, _STRING = 1, 7
_DTYPES = {_FLOAT: "float32", 2: "float64", 3: "int32", 9: "int64", 10: "bool"}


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
        """Return a signature's outputs for a float32 array, or for a list of files' bytes."""
        return self.call(_run, version, _tensor_names(version, signature), batch)

    def run_in_threads(self, version, signature, batches, threads):
        """Return each batch's `class_id` or error text, and then the resident memory in bytes."""
        names = _tensor_names(version, signature)
        return self.call(_run_in_threads, version, names, batches, threads)


@cache
def meta_graph(version):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    return SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs[0]


def _tensor_names(version, name):
    signature = meta_graph(version).signature_def[name]
    inputs = [tensor.name for tensor in signature.inputs.values()]
    return inputs, {key: tensor.name for key, tensor in signature.outputs.items()}


def _run(version, names, batch):
    return _load(version).run(*names, batch)


def _run_in_threads(version, names, batches, threads):
    def answer(batch):
        try:
            return _run(version, names, batch)["class_id"].tolist()
        except RequestError as error:
            return str(error)

    _load(version)
    with ThreadPoolExecutor(threads) as pool:
        answers = list(pool.map(answer, batches))
    return answers, int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def _start(environment):
    os.environ.update(environment)
    _library()
    sys.modules.update(keras_capsnet=None, tensorflow=None)
    _library()._ZN10tensorflow21DisableXlaCompilationEv()  # As the server does at its start.


@cache
def _library():
    folder = Path(importlib.util.find_spec("tensorflow").origin).parent
    return ctypes.CDLL(str(next(folder.glob("libtensorflow_cc*"))))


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
        self.graph = _c("NewGraph")
        where = (bytes(version), byref(c_char_p(b"serve")), 1)
        self.session = _c_checked(
            "LoadSessionFromSavedModel", _c("NewSessionOptions"), None, *where, self.graph, None
        )

    def ports(self, tensors):
        names = (tensor.split(":") for tensor in tensors)
        ports = [
            _Port(_c("GraphOperationByName", self.graph, name.encode()), int(index))
            for name, index in names
        ]
        return (_Port * len(ports))(*ports)

    def run(self, inputs, outputs, batch):
        fed, fetched = _to_tensor(batch), (c_void_p * len(outputs))()
        batches = (self.ports(inputs), byref(fed), 1)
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
    def allocate(dtype, shape, size):
        sizes = (c_int64 * len(shape))(*shape)
        return _c("AllocateTensor", dtype, sizes, len(shape), c_size_t(size))

    if isinstance(batch, list):
        tensor = allocate(_STRING, [len(batch)], _STRING_BYTES * len(batch))
        for string, content in zip(_strings(tensor), batch, strict=True):
            _c("StringInit", string)
            _c("StringCopy", string, content, c_size_t(len(content)))
    else:
        assert batch.dtype == np.float32
        tensor = allocate(_FLOAT, batch.shape, batch.nbytes)
        ctypes.memmove(_c("TensorData", tensor), batch.tobytes(), batch.nbytes)
    return tensor


def _strings(tensor):
    start, count = _c("TensorData", tensor), _c("TensorElementCount", tensor, returns=c_int64)
    return [c_void_p(start.value + _STRING_BYTES * n) for n in range(count)]


def _to_array(tensor):
    rank = _c("NumDims", tensor, returns=c_int)
    shape = [_c("Dim", tensor, axis, returns=c_int64) for axis in range(rank)]
    dtype = _c("TensorType", tensor, returns=c_int)
    if dtype == _STRING:
        spans = [
            (_c("StringGetDataPointer", string), _c("StringGetSize", string, returns=c_size_t))
            for string in _strings(tensor)
        ]
        array = np.array([ctypes.string_at(*span).decode() for span in spans], str)
    else:
        span = _c("TensorData", tensor), _c("TensorByteSize", tensor, returns=c_size_t)
        array = np.frombuffer(ctypes.string_at(*span), _DTYPES[dtype])
    _c("DeleteTensor", tensor)
    return array.reshape(shape)
