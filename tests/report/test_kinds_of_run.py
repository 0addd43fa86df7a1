"""Each kind of run gets a page that is true of it."""

import base64
import csv
import re

import keras
import numpy as np
import pandas as pd
import pytest
from pages import assert_fits_a_phone, figure_texts, words

import keras_capsnet as kc
from keras_capsnet.models.contract import InputContract
from keras_capsnet.report.masks import case_figure

pytestmark = pytest.mark.long

NAMES = np.array(["dandelion", "sunflowers", "tulips"])


@pytest.fixture(scope="module")
def data(digits):
    x, y = (array[digits[1] < 3][::10] for array in digits[:2])
    return x[:, ::4, ::2], NAMES[y]


@pytest.fixture(scope="module")
def trained(data, no_export, tmp_path_factory):
    """Return a function from a kind of run to its folder. Each is trained once."""
    root = tmp_path_factory.mktemp("kinds")
    layers = [keras.Input((7, 14, 1)), keras.layers.Flatten(), keras.layers.Dense(32, "relu")]
    keras.Sequential(layers).save(backbone := root / "small.keras")
    two_hot = (data[1][:, None] == NAMES) | (np.roll(data[1], 50)[:, None] == NAMES)
    pairs = (np.concatenate([data[0], np.roll(data[0], 50, axis=0)], axis=2), two_hot)
    noise = np.random.default_rng(0)
    squares = noise.integers(256, size=(20, 16, 16), dtype="uint8")
    kinds = {
        "folds": (data, {"backbone": backbone, "folds": 2}),
        "fine-tuned": (data, {"backbone": backbone, "fine_tune": True}),
        "baseline": (data, {"baseline": True, "conv_filters": 4}),
        "signals": ((noise.normal(size=(40, 50, 2)), np.arange(40) % 2), {"conv_filters": 2}),
        "masks": ((squares, squares > 127), {"conv_filters": 2}),
        "labels": (pairs, {"conv_filters": 4, "primary_types": 2}),
    }

    def train(kind):
        if not (root / kind).exists():
            samples, flags = kinds[kind]
            kc.train(samples, out=root / kind, epochs=2, epoch_steps=4, batch_size=8, **flags)
        return kc.open_run(root / kind), root / kind / "report.html"

    return train


def test_a_frozen_backbone_with_folds(trained):
    run, page = trained("folds")
    text, learned = words(page), sum(np.prod(x.shape) for x in run.model.trainable_weights)
    assert f"backbone stayed frozen, so only {learned:,} of those parameters" in text
    for fold in run.metrics["folds"]:
        assert f"{fold['fold']} {fold['samples']} {fold['test_accuracy']:.2%}" in text
    splits = pd.read_csv(run.path / "samples.csv").filter(like="split_")
    assert f"trained alike, on {(splits == 'train').sum().min()}" in text
    assert f"Their mean is {run.metrics['fold_mean']:.2%}, with a standard deviation" in text
    assert f"F1 scores is {run.metrics['test']['macro_f1']:.3f}" in text
    assert "The optimizer was Adam" in text and f"keras {keras.__version__}" in text
    assert "are of the first fold's model" in text and "curves are of the last model" in text
    assert "filters" not in figure_texts(page)


def test_both_phases_of_fine_tuning_are_named_and_marked(trained):
    _, page = trained("fine-tuned")
    assert "fine-tuned from a pretrained backbone, which was frozen for 2 epochs" in words(page)
    assert "fine-tuning begins" in figure_texts(page)["accuracy"]
    assert "This is how the first test image was routed" in words(page)


def test_a_baseline_has_its_own_loss_and_every_mistake_can_be_traced(trained):
    run, page = trained("baseline")
    text = words(page)
    assert "cross-entropy" in text and not re.search("margin|apsule|outing", text)
    with run.predictions_file.open(newline="") as file:
        wrong = [row for row in csv.DictReader(file) if row["truth"] != row["label"]]
    assert 0 < len(wrong) <= 40 and all(re.fullmatch(r"sample \d+", row["file"]) for row in wrong)
    for row in wrong:
        score = float(row[f"score_{row['label']}"])
        assert f"{row['truth']} →&nbsp;{row['label']} ({score:.2f}) {row['file']}" in text


def test_several_labels_get_a_page_for_their_task(trained):
    _, page = trained("labels")
    assert "A label is given wherever its score is over 0.5" in words(page)
    assert re.search(r"truly \d, \d", words(page))
    assert {"found", "missed", "false alarm"} <= figure_texts(page)["confusion-matrix"]


def test_signals_are_plots_with_axes_and_each_mistake_has_a_map(trained):
    _, page = trained("signals")
    text = words(page)
    assert "Each has its saliency map" in text and "integrated gradients" in text
    assert "slant" not in text
    plots = re.findall(r'class="plot sample".*?base64,([^"]*)', page.read_text("utf-8"))
    assert plots and all(b">step<" in base64.b64decode(x) for x in plots)


def test_a_volume_is_shown_where_it_is_most_wrong():
    truth = np.zeros((10, 12, 14), int)
    truth[2:8, 2:9, 3] = 1
    answer = truth.copy()
    answer[1:6, 10, 4:9] = 1
    contract = InputContract((10, 12, 14, 1), None, kind="volume", orientation="RAS")
    figure = case_figure(contract, np.zeros((10, 12, 14, 1), "f4"), truth, answer, ["0", "1"])
    assert figure.get_suptitle() == "coronal slice 11 of 12"
    assert np.sum(figure.axes[3].images[0].get_array()[..., 0] == 1) == 25


def test_a_segmenters_page_has_its_patches_its_loss_and_its_cases(trained):
    run, page = trained("masks")
    text = words(page)
    assert "or 8 steps in batches of 8" in text and "patches of 16×16 pixels" in text
    assert "plus 1 − Dice" in text and "Each case, from the worst on" in text
    assert "false alarm" in figure_texts(page)["worst"]


@pytest.mark.parametrize("kind", ["folds", "fine-tuned", "baseline", "labels", "signals", "masks"])
def test_each_page_fits_a_phone(kind, trained, browser):
    assert_fits_a_phone(browser, trained(kind)[1])


def test_a_comparison_fits_a_phone(trained, browser, tmp_path):
    kc.compare(runs=[trained(kind)[0] for kind in ("fine-tuned", "baseline")], out=tmp_path / "out")
    assert_fits_a_phone(browser, tmp_path / "out" / "report.html")
