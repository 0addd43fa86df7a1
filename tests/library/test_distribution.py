"""Several devices and several workers give the result of one device."""

import json
import socket

import numpy as np
import pytest
import tensorflow as tf
from forked import Forked
from programs import distributed_fit


@pytest.fixture(scope="module")
def alone():
    return distributed_fit.results(tf.distribute.get_strategy())


def assert_same(path, alone):
    with np.load(path.with_suffix(".npz")) as together:
        assert set(together) == set(alone)
        for name, expected in alone.items():
            np.testing.assert_allclose(together[name], expected, 1e-4, 1e-5, err_msg=name)


@pytest.mark.slow
def test_two_devices_match_one(alone, tmp_path):
    Forked(distributed_fit.main, "mirrored", tmp_path / "result").finish()
    assert_same(tmp_path / "result", alone)


@pytest.mark.slow
def test_two_workers_match_one(alone, tmp_path):
    with socket.socket() as first, socket.socket() as second:
        addresses = []
        for listener in (first, second):
            listener.bind(("127.0.0.1", 0))
            addresses.append(f"127.0.0.1:{listener.getsockname()[1]}")
    workers = [
        Forked(
            distributed_fit.main,
            "workers",
            tmp_path / str(index),
            TF_CONFIG=json.dumps(
                {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
            ),
            no_grpc_proxy="127.0.0.1",
        )
        for index in range(2)
    ]
    try:
        for worker in workers:
            worker.finish()
    finally:
        for worker in workers:
            worker.kill()
    for index in range(2):
        assert_same(tmp_path / str(index), alone)
