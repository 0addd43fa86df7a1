"""When labels are numbers to predict, and how they are read."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.trainer.opening import requested
from keras_capsnet.trainer.request import Request

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 30, 1))
REAL = RNG.normal(50, 20, 40).round(2)


def opened(dataset, **flags):
    return requested(Request(dataset=dataset, **flags))


@pytest.fixture
def table(tmp_path):
    def write(options={}, **columns):  # noqa: B006
        files = [f"{i:02}.png" for i in range(40)]
        for file in files:
            Image.fromarray(RNG.integers(256, size=(8, 8), dtype="uint8")).save(tmp_path / file)
        pd.DataFrame({"file": files, **columns}).to_csv(tmp_path / "t.csv", index=False, **options)
        return tmp_path

    return write


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_many_numbers_that_are_not_whole_are_a_regression(table, options):
    manifest = opened(table(options, weight=REAL))
    assert manifest.classes == ["weight"] and manifest.values[:, 0].tolist() == REAL.tolist()


def test_many_whole_numbers_are_a_question(table):
    folder = table(age=18 + np.arange(40) % 25)
    with pytest.raises(UserError, match="Are they classes, or a number to predict"):
        opened(folder)
    assert len(opened(folder, task="classification").classes) == 25
    assert opened(folder, task="regression").values.max() == 42


@pytest.mark.parametrize(
    ("cells", "message"),
    [([f"{x:,.0f}" for x in 30 * REAL], "may mark thousands"), (1.7e9 + REAL, "float32")],
)
def test_numbers_that_would_be_misread_are_refused(table, cells, message):
    with pytest.raises(UserError, match=message):
        opened(table(price=cells))


def test_a_few_numbers_stay_classes(table):
    assert opened(table(dose=[0.5, 1.5] * 20)).classes == ["0.5", "1.5"]


def test_several_numbers_keep_their_names_through_a_manifest(table, tmp_path_factory):
    file = tmp_path_factory.mktemp("out") / "manifest.csv"
    found = kc.inspect_dataset(table(y=REAL, x=-REAL), label_column="y,x", manifest=file)
    assert found["classes"] == ["x", "y"] and not found["multi_label"]
    assert opened(file).values.tolist() == np.c_[-REAL, REAL].tolist()


@pytest.mark.parametrize("slip", ["", "n/a", "12 kg", "inf"])
def test_a_sample_without_its_number_is_named(table, slip):
    with pytest.raises(UserError, match="line 41|39.png"):
        opened(table(weight=[*REAL[:-1], slip]))


@pytest.mark.parametrize(
    "y", [REAL, REAL[:, None], np.c_[REAL, -REAL]], ids=["flat", "column", "two"]
)
def test_arrays_of_real_targets(y):
    assert opened((X, y)).values.tolist() == y.reshape(40, -1).tolist()


def test_the_targets_of_a_ts_file(tmp_path):
    lines = [f"{','.join(map(str, x[:, 0]))}:{i}" for i, x in enumerate(X)]
    (tmp_path / "a.ts").write_text("\n".join(["@targetLabel true", "@data", *lines]))
    assert opened(tmp_path).values[:, 0].tolist() == list(range(40))


def test_a_number_in_the_names_is_no_group(tmp_path):
    for i in range(60):
        image = Image.fromarray(RNG.integers(256, size=(8, 8), dtype="uint8"))
        image.save(tmp_path / f"{20 + i % 10}_{i}.png")
    manifest = opened(tmp_path, pattern="{label}_*.png", task="regression")
    assert set(manifest.values[:, 0]) == set(range(20, 30)) and not any(manifest["group"])
