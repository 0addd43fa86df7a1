"""TF Serving's REST protocol: from `serve`, and from the real server where that is installed."""

import base64
import http.client
import json
import re
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from serving_samples import file_of

import keras_capsnet as kc
from keras_capsnet.trainer.serving.protocol import Servable

uvicorn = pytest.importorskip("uvicorn")
app = pytest.importorskip("keras_capsnet.trainer.serving.app")

REAL = shutil.which("tensorflow_model_server")
MODEL = "/v1/models/digits"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    sizes = {"conv_filters": 4, "primary_types": 2, "decoder_widths": [8]}
    model = kc.CapsNet((28, 28, 1), 3, class_names=["<b>", "ü", "c"], **sizes)
    return model, kc.export_saved_model(model, tmp_path_factory.mktemp("digits"))


@contextmanager
def our_server(model, version):
    application = app.application(Servable("digits", version), model)
    server = uvicorn.Server(uvicorn.Config(application, log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield listener.getsockname()[1]
        server.should_exit = True
        thread.join()


@contextmanager
def real_server(version):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        grpc, port = a.getsockname()[1], b.getsockname()[1]
    flags = {"port": grpc, "rest_api_port": port, "model_name": "digits"}
    flags["model_base_path"] = version.parent
    with subprocess.Popen([REAL, *(f"--{k}={v}" for k, v in flags.items())]) as server:
        for _ in range(600):
            with suppress(OSError):
                if "AVAILABLE" in str(call(port, MODEL)):
                    break
            time.sleep(0.2)
        yield port
        server.kill()


@pytest.fixture(scope="module")
def ours(exported):
    with our_server(*exported) as port:
        yield port


@pytest.fixture(scope="module", params=["ours", *["real"] * bool(REAL)])
def port(request, exported, ours):
    if request.param == "ours":
        yield ours
    else:
        with real_server(exported[1]) as port:
            yield port


def call(port, path, body=None, **options):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    content = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, content, **options)
    with connection.getresponse() as response:
        text = response.read().decode()
        is_json = "json" in response.headers["content-type"]
        return response.status, json.loads(text) if is_json else text


def png(image):
    return file_of(np.round(255 * image).astype("uint8"))


def b64(content):
    return {"b64": base64.b64encode(content).decode()}


def test_rows_and_columns_named_or_not_score_as_predict_does(port, exported, digits):
    images = digits[2][:3]
    expected = exported[0].predict(images, verbose=0)
    files = [b64(png(image)) for image in images]
    for signature, key, values in (
        ("", "images", images.tolist()),
        ("encoded", "image_bytes", files),
    ):
        for rows in (values, [{key: each} for each in values]):
            body = {"signature_name": signature, "instances": rows}
            answers = call(port, f"{MODEL}:predict", body)[1]["predictions"]
            np.testing.assert_allclose([each["scores"] for each in answers], expected, atol=1e-5)
        for columns in (values, {key: values}):
            body = {"signature_name": signature, "inputs": columns}
            outputs = call(port, f"{MODEL}/versions/1:predict", body)[1]["outputs"]
            assert outputs == {name: [each[name] for each in answers] for name in answers[0]}
    assert outputs["label"] == [exported[0].class_names[i] for i in expected.argmax(axis=1)]


def test_status_and_metadata(port):
    (version,) = call(port, MODEL)[1]["model_version_status"]
    ok = {"error_code": "OK", "error_message": ""}
    assert version == {"version": "1", "state": "AVAILABLE", "status": ok}
    metadata = call(port, f"{MODEL}/metadata")[1]
    assert metadata["model_spec"] == {"name": "digits", "signature_name": "", "version": "1"}
    fed = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]
    assert fed["images"]["dtype"] == "DT_FLOAT"
    assert [x["size"] for x in fed["images"]["tensor_shape"]["dim"]] == ["-1", "28", "28", "1"]
    assert call(port, "/v1/models/other")[0] == call(port, f"{MODEL}/versions/2")[0] == 404


IMAGE = np.zeros((28, 28, 1)).tolist()
BAD = [
    "{",
    "[]",
    "[" * 10_000,
    {},
    {"instances": []},
    {"instances": [IMAGE], "inputs": [IMAGE]},
    {"instances": [IMAGE], "signature_name": "none"},
    {"instances": [IMAGE, IMAGE[1:]]},
    {"instances": [IMAGE[1:]]},
    {"instances": [{"image": IMAGE}]},
    {"instances": [np.full((28, 28, 1), "1").tolist()]},
    {"instances": [np.full((28, 28, 1), 255).tolist()]},
    {"inputs": [np.full((28, 28, 1), np.nan).tolist()]},
    {"inputs": {"image": [IMAGE]}},
    {"signature_name": "encoded", "instances": [1]},
    {"signature_name": "encoded", "instances": [{"b64": "!"}]},
    {"signature_name": "encoded", "instances": [b64(b"not an image")]},
]


def test_each_bad_request_fails_alone_with_a_reason(port):
    bodies = [each for bad in BAD for each in (bad, {"instances": [IMAGE]})]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda body: call(port, f"{MODEL}:predict", body), bodies))
    assert [status for status, _ in replies] == [400, 200] * len(BAD)
    assert all(reply["error"] for _, reply in replies[::2])
    assert "not a PNG" in replies[-2][1]["error"]


def test_no_error_names_the_servers_files(ours):
    for body in BAD:
        assert ".py" not in call(ours, f"{MODEL}:predict", body)[1]["error"]


def test_a_large_body_is_refused_unread_or_as_it_passes_the_limit(ours, monkeypatch):
    claim = {"Content-Length": str(app.MAX_BODY_BYTES + 1)}
    assert call(ours, f"{MODEL}:predict", b"", headers=claim)[0] == 413
    monkeypatch.setattr(app, "MAX_BODY_BYTES", 100)
    assert call(ours, "/try", iter([b" " * 60] * 2))[0] == 413


def test_the_page_answers_a_file_and_keeps_names_as_text(ours, exported, digits):
    assert "Drop a file here" in call(ours, "/")[1]
    _, part = call(ours, "/try?name=../%3Ci%3E.png", png(digits[2][0]))
    assert "its reconstruction" in part and "<b>" not in part and "../&lt;i&gt;.png" in part
    assert f"{exported[0].predict(digits[2][:1], verbose=0).max():.4f}" in part
    status, reply = call(ours, "/try?name=a.png", b"no image")
    assert status == 400 and "a.png" in reply["error"] and "tmp" not in reply["error"]


def test_the_guides_client_runs(port, exported, digits, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    Path("digit.png").write_bytes(png(digits[2][0]))
    guide = (Path(__file__).parents[2] / "docs/guides/deploy.md").read_text("utf-8")
    (client,) = [x for x in re.findall(r"```python\n(.*?)```", guide, re.DOTALL) if "urllib" in x]
    exec(client.replace("8501", str(port)), {})
    assert capsys.readouterr().out.strip() in exported[0].class_names
