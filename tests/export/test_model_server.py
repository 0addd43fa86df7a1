"""End to end through the real TF Serving, where it is installed."""

import base64
import json
import shutil
import socket
import subprocess
import time
import urllib.error
import urllib.request

import numpy as np
import pytest
from serving_samples import file_of

import keras_capsnet as kc

SERVER = shutil.which("tensorflow_model_server")
pytestmark = pytest.mark.skipif(not SERVER, reason="tensorflow_model_server is not on the PATH")


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


def call(url, body=None):
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(url, body and json.dumps(body).encode(), timeout=60) as response:
        return json.load(response)


def wait_until_available(server, url):
    for _ in range(600):
        assert server.poll() is None, "The server has exited."
        try:
            if call(url)["model_version_status"][0]["state"] == "AVAILABLE":
                return
        except OSError:
            pass  # It is not listening yet.
        time.sleep(0.2)
    pytest.fail("The server did not load the model.")


@pytest.fixture
def served(tmp_path):
    model = kc.CapsNet((28, 28, 1), 10)
    kc.export_saved_model(model, tmp_path)
    grpc, rest = free_ports()
    flags = {"port": grpc, "rest_api_port": rest, "model_name": "m", "model_base_path": tmp_path}
    with subprocess.Popen([SERVER, *(f"--{k}={v}" for k, v in flags.items())]) as server:
        try:
            url = f"http://127.0.0.1:{rest}/v1/models/m"
            wait_until_available(server, url)
            yield model, f"{url}:predict"
        finally:
            server.kill()


def test_rest_requests_score_as_in_predict(served, digits):
    def encoded(files):
        instances = [{"b64": base64.b64encode(content).decode()} for content in files]
        return {"signature_name": "encoded", "instances": instances}

    model, url = served
    with pytest.raises(urllib.error.HTTPError) as caught:
        call(url, encoded([b"not an image"]))
    assert "not a PNG" in json.load(caught.value)["error"]

    for count in (1, 7, 128):
        images = digits[2][:count]
        files = [file_of(np.round(255 * image).astype("uint8")) for image in images]
        expected = model.predict(images, verbose=0)
        for body in ({"instances": images.tolist()}, encoded(files)):
            answers = call(url, body)["predictions"]
            np.testing.assert_allclose([a["scores"] for a in answers], expected, atol=1e-3)
            assert [a["label"] for a in answers] == [str(n) for n in expected.argmax(axis=1)]
