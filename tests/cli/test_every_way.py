"""For each kind of run, one file gets one answer: by the command, the server and each export."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import keras_capsnet as kc
from keras_capsnet.trainer.runs.loading import load_predictor
from keras_capsnet.trainer.serving import page
from keras_capsnet.trainer.serving.protocol import Servable

RNG = np.random.default_rng(0)
Y = np.arange(40) % 2
IMAGES = RNG.integers(256, size=(40, 16, 16, 3), dtype="uint8")


def of_images(y, **flags):
    def make(folder):
        Image.fromarray(IMAGES[0]).resize((16, 16) if y.ndim > 2 else (30, 20)).save(
            folder / "a.png"
        )
        return (IMAGES, y), folder / "a.png", flags

    return make


def of_arrays(shape, y=Y, **flags):
    def make(folder):
        x = RNG.normal(size=(40, *shape))
        np.save(folder / "a.npy", x[0])
        return (x, y), folder / "a.npy", flags

    return make


def of_letters(folder):
    sequences = ["".join(RNG.choice(list("ACGT"), 40)) for _ in Y]
    pd.DataFrame({"dna": sequences, "label": Y}).to_csv(folder / "t.csv", index=False)
    (folder / "a.fa").write_text(f">a\n{sequences[0]}")
    return folder / "t.csv", folder / "a.fa", {}


KINDS = {
    "images": of_images(Y),
    "several labels": of_images(RNG.integers(2, size=(40, 3))),
    "masks": of_images((IMAGES[..., 0] > 128).astype("uint8"), primary_types=2),
    "windows": of_arrays((64, 2), window=32),
    "bands": of_arrays((8, 8, 6), kind="image"),
    "volumes": of_arrays((8, 8, 8, 1), kind="volume"),
    "numbers": of_arrays((32, 2), RNG.normal(size=(40, 2))),
    "dna": of_letters,
}


@pytest.mark.long
@pytest.mark.exports
@pytest.mark.parametrize("kind", KINDS)
def test_one_answer(tmp_path, kind):
    pytest.importorskip("onnxruntime")
    (folder := tmp_path / "data").mkdir()
    data, file, flags = KINDS[kind](folder)
    flags |= {"conv_filters": 4, "epochs": 1, "epoch_steps": 2, "no_report": True}
    run = kc.train(data, out=tmp_path / "run", precision="float32", **flags)
    x = kc.load_images(run.model, file)
    expected = run.model.predict(x, verbose=0)

    sent = file.read_text().split()[1:] if kind == "dna" else x.tolist()
    served = Servable("m", run.saved_model).predict(json.dumps({"inputs": sent}))["outputs"]
    np.testing.assert_allclose(
        served if kind == "numbers" else served["scores"], expected, atol=1e-3
    )
    assert "<h2>" in page.answer(run.model, file.name, file.read_bytes())

    def answers(model):
        if kind == "masks":
            (mask,) = kc.predict(model, file, to=tmp_path / f"masks of {model.name}")["mask"]
            return np.asarray(Image.open(mask))
        return (
            kc.predict(model, file, all_scores=True)
            .filter(regex="^(score|value)_")
            .drop_duplicates()
        )

    if kind != "masks":
        np.testing.assert_allclose(answers(run.path), expected, atol=1e-3)
    for export, name in ((kc.export_onnx, "m.onnx"), (kc.export_litert, "m.tflite")):
        path = export(run.model, tmp_path / name)
        np.testing.assert_allclose(load_predictor(path).predict(x, verbose=0), expected, atol=1e-3)
        np.testing.assert_allclose(
            answers(path),
            answers(run.path) if kind != "masks" else expected[0].argmax(-1),
            atol=1e-3,
        )
