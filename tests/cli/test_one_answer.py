"""One image gets one answer: from `predict`, `evaluate`, a lone file and every export."""

import csv
import io
import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from drawn import on_paper, turned_file

import keras_capsnet as kc

QUICK = ["--epochs", 1, "--epoch-steps", 30, "--no-report", "--no-decoder", "--routings", 1]
QUICK += ["--conv-filters", 4, "--primary-types", 2, "--learning-rate", 0.005]


def predicted(cli, model, files, *flags):
    rows = list(
        csv.DictReader(io.StringIO(cli("predict", model, *files, "--all-scores", *flags).out))
    )
    return np.array([[float(v) for k, v in row.items() if k.startswith("score_")] for row in rows])


def served(version, files):
    encoded = tf.saved_model.load(str(version)).signatures["encoded"]
    return encoded(tf.constant([path.read_bytes() for path in files]))["scores"].numpy()


def write(folder, contents):
    folder.mkdir(parents=True, exist_ok=True)
    for number, content in enumerate(contents):
        (folder / f"{number}.png").write_bytes(content)
    return [folder / f"{number}.png" for number in range(len(contents))]


@pytest.mark.long
def test_every_orientation_and_depth_by_every_route(cli, digits, tmp_path):
    x, y = np.rint(digits[0][:60, ..., 0] * 4095).astype("uint16"), digits[1][:60] % 2
    np.savez(tmp_path / "deep.npz", x=x, y=y)
    cli(
        "train",
        "--dataset",
        tmp_path / "deep.npz",
        "--out",
        tmp_path / "run",
        "--preset",
        "mnist",
        *QUICK,
    )
    run = kc.open_run(tmp_path / "run")
    expected = run.model.predict(x[:1, ..., None] / 4095, verbose=0)
    lone = shutil.copy(run.path / "model.keras", tmp_path)

    eight = np.uint8(np.rint(x[0] / 4095 * 255))
    files = write(
        tmp_path / "files", [turned_file(p, o, "PNG") for p in (x[0], eight) for o in range(1, 9)]
    )
    cli("export", lone, "--to", tmp_path / "serving")
    for scores in (
        predicted(cli, run.path, files),
        predicted(cli, lone, files),
        served(tmp_path / "serving/1", files),
    ):
        np.testing.assert_allclose(scores, expected.repeat(16, axis=0), atol=2e-3)
    assert np.abs(run.model.predict(x[:1, ::-1, :, None] / 4095, verbose=0) - expected).max() > 0.01

    for bits in (10, 14, 16):
        (other,) = write(
            tmp_path / "other", [turned_file(np.uint16(x[0] * ((2**bits - 1) / 4095)), 6, "PNG")]
        )
        np.testing.assert_allclose(
            predicted(cli, lone, [other], "--bit-depth", bits), expected, atol=5e-3
        )
    assert "--bit-depth 16" in cli("predict", lone, other, status=2).err
    with pytest.raises(tf.errors.InvalidArgumentError, match="white is 4,095"):
        served(tmp_path / "serving/1", [other])
    cli("export", lone, "--to", tmp_path / "serving", "--bit-depth", 16)
    np.testing.assert_allclose(served(tmp_path / "serving/2", [other]), expected, atol=5e-3)

    onnxruntime = pytest.importorskip("onnxruntime")
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    model = keras.saving.load_model(lone)
    images = kc.load_images(model, files)
    session = onnxruntime.InferenceSession(kc.export_onnx(model, tmp_path / "m.onnx"))
    phone = litert.Interpreter(str(kc.export_litert(model, tmp_path / "m.tflite")))
    for scores in (
        session.run(None, {"images": images})[0],
        phone.get_signature_runner()(images=images)["scores"],
    ):
        np.testing.assert_allclose(scores, expected.repeat(16, axis=0), atol=2e-3)
    contract = json.loads(session.get_modelmeta().custom_metadata_map["input_contract"])
    assert (contract["shape"], contract["depth"]["bits"]) == ([28, 28, 1], 12)


def test_one_sample_never_changes_anothers_answer(cli, rng, tmp_path):
    x, y = rng.integers(1000, size=(90, 8, 8), dtype="uint16"), np.array(["dim", "lit"] * 30)
    x[:60][y == "lit"] *= 4
    np.savez(tmp_path / "both.npz", x=x[:60], y=y)
    flags = [
        *QUICK,
        "--preset",
        "mnist",
        "--epoch-steps",
        60,
        "--learning-rate",
        0.01,
        "--shift",
        0,
    ]
    result = cli("train", "--dataset", tmp_path / "both.npz", "--out", tmp_path / "run", *flags)
    assert "4095 as white" in result.err
    for dim in (x[60:], x[60:] // 8, np.float32(x[60:])):
        np.savez(tmp_path / "dim.npz", x=dim, y=["dim"] * 30)
        assert (
            "100.00% of 30"
            in cli("evaluate", tmp_path / "run", "--dataset", tmp_path / "dim.npz").out
        )
    np.savez(tmp_path / "deep.npz", x=x[60:] * 16, y=["dim"] * 30)
    arguments = ["evaluate", tmp_path / "run", "--dataset", tmp_path / "deep.npz"]
    assert "--bit-depth 14" in cli(*arguments, status=2).err
    assert "100.00% of 30" in cli(*arguments, "--bit-depth", 16).out


@pytest.mark.long
def test_an_affine_model_carries_its_canvas(cli, small_digits, digits, tmp_path):
    cli("train", "--dataset", small_digits, "--out", tmp_path / "run", "--preset", "affine", *QUICK)
    run = kc.open_run(tmp_path / "run")
    x = np.uint8(np.rint(255 * digits[2][50:56]))
    expected = run.model.predict(np.pad(x, ((0, 0), (6, 6), (6, 6), (0, 0))) / 255, verbose=0)
    lone = shutil.copy(run.path / "model.keras", tmp_path)
    files = write(tmp_path / "files", [turned_file(each[..., 0], 1, "PNG") for each in x])
    cli("export", lone, "--to", tmp_path / "serving")
    for scores in (
        predicted(cli, run.path, files),
        predicted(cli, lone, files),
        served(tmp_path / "serving/1", files),
    ):
        np.testing.assert_allclose(scores, expected, atol=2e-4)
    np.savez(tmp_path / "new.npz", x=x, y=expected.argmax(axis=1))
    assert "100.00% of 6" in cli("evaluate", lone, "--dataset", tmp_path / "new.npz").out


@pytest.fixture
def photos(digits, rng, tmp_path):
    x, y = np.uint8(255 * digits[2][:30, ..., 0]), digits[3][:30]
    return write(tmp_path, [turned_file(on_paper(each, rng), 6, "JPEG") for each in x]), y


def test_the_packages_digit_model_reads_ink_on_paper(cli, photos):
    files, truth = photos
    assert np.mean(predicted(cli, "compact:mnist", files).argmax(axis=1) == truth) >= 0.9
    header, row = cli("predict", "compact:mnist", files[0], "--all-scores").out.splitlines()
    assert header.endswith(",unfamiliar") and row.endswith(",false")


@pytest.mark.long
def test_its_export_reads_ink_too(cli, photos, tmp_path):
    cli("export", "compact:mnist", "--to", tmp_path / "serving")
    expected = predicted(cli, "compact:mnist", photos[0])
    np.testing.assert_allclose(served(tmp_path / "serving/1", photos[0]), expected, atol=2e-3)


def test_digits_like_mnists_and_blank_pages_are_left_as_they_are(digits, tmp_path):
    model, x = kc.CapsNet.from_preset("compact", weights="mnist"), digits[2][:20]
    pages = [*np.uint8(np.rint(255 * x[..., 0])), np.full((90, 70), 200, "uint8")]
    images = kc.load_images(model, write(tmp_path, [turned_file(p, 1, "PNG") for p in pages]))
    np.testing.assert_allclose(images, [*x, 0 * x[0]], atol=1e-6)


def test_the_model_of_pairs_reads_ink_too(digits, rng, tmp_path):
    from keras_capsnet.data.multimnist import MultiMNIST

    pairs, targets = MultiMNIST(np.uint8(255 * digits[2]), digits[3], 30)[0]
    photos = [turned_file(on_paper(np.uint8(255 * x[..., 0]), rng), 1, "JPEG") for x in pairs]
    model = kc.CapsNet.from_preset("overlap", weights="multimnist")
    present = np.asarray(model.present(model(kc.load_images(model, write(tmp_path, photos)))))
    assert np.take_along_axis(present, targets["classes"], axis=1).mean() > 0.8
