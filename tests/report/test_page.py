"""report.html, as a file and in headless Chromium."""

import base64
import os
import re
import shutil
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest

import keras_capsnet as kc
from keras_capsnet.cli.main import main
from keras_capsnet.data.samples import Samples
from keras_capsnet.report.page import write_report
from keras_capsnet.runs.evaluation import model_figures, predict_scores
from keras_capsnet.training import results

NAMES = ["</script><b>", r"$\bad{$", "四 & \x07"]


def figure_texts(path):
    """Return the texts in each figure of a page."""
    found = re.findall(
        r'"data:image/svg\+xml;base64,([^"]*)" alt="([^"]*)"', path.read_text("utf-8")
    )
    return {
        title: {text.strip() for text in ElementTree.fromstring(base64.b64decode(svg)).itertext()}
        for svg, title in found
    }


@pytest.fixture(scope="module")
def run(digits, tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    x, y = (array[digits[1] < 3][:90] for array in digits[:2])
    np.savez(root / "data.npz", x=x, y=np.array(NAMES)[y])
    flags = ["--conv-filters=8", "--primary-types=2", "--epochs=2", "--batch-size=8"]
    flags += [f"--dataset={root / 'data.npz'}", f"--out={root / 'run'}", "--preset=mnist"]
    with mock.patch.object(results, "export_saved_model", return_value=None):
        assert main(["train", *flags]) == 0
    return root / "run"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    switches = ["headless", "disable-gpu", "disable-background-networking", "disable-dev-shm-usage"]
    switches += ["disable-component-update", "disable-sync", "disable-quic", "no-first-run"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        switches.append("no-sandbox")
    for switch in switches:
        options.add_argument(f"--{switch}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def test_every_run_has_a_page_and_names_stay_text(run):
    texts = figure_texts(run / "report.html")
    assert len(texts.keys() - {"The worst mistakes"}) == 8
    assert {NAMES[0], NAMES[1], "四 &"} <= texts["Confusion matrix"]
    assert not re.search(r'(src|href)="(?!data:)|<b>', (run / "report.html").read_text("utf-8"))


def test_the_command_writes_the_same_figures(run, tmp_path):
    assert main(["report", str(run), "--to", str(tmp_path / "again.html")]) == 0
    assert figure_texts(tmp_path / "again.html") == figure_texts(run / "report.html")
    assert main(["report", str(run), "--to", str(run / "model.keras")]) == 2
    assert main(["report", str(run), "--dataset", str(run.parent / "data.npz")]) == 2


def test_in_a_browser_the_sliders_change_the_picture(run, browser):
    browser.get((run / "report.html").as_uri())
    assert browser.execute_script("return [...document.images].every(i => i.naturalWidth > 0)")
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    options = browser.find_elements("css selector", "#example option")
    assert options[0].get_attribute("textContent").removeprefix("1: ") in NAMES

    def pictures():
        return [
            i.get_attribute("src") for i in browser.find_elements("css selector", "#sliders img")
        ]

    before = pictures()
    browser.find_elements("css selector", "#sliders input")[2].send_keys("\ue010")  # The End key.
    assert [a != b for a, b in zip(before, pictures(), strict=True)] == [i == 2 for i in range(16)]
    assert browser.find_elements("css selector", "#sliders output")[2].text == "0.25"
    browser.find_element("id", "example").send_keys("2")
    assert pictures()[0] != before[0]
    assert browser.get_log("browser") == []


@pytest.mark.parametrize(
    ("arguments", "classes", "absent"),
    [
        ({"input_shape": (20, 24, 3), "decoder": False}, 100, "has no decoder"),
        ({"input_shape": (130, 130, 3), "conv_strides": 8, "multi_label": True}, 3, None),
        ({"name": "photos", "input_shape": (16, 16, 3)}, 2, "not for a place"),
    ],
)
def test_other_models(arguments, classes, absent, rng, tmp_path):
    small = {"name": "mnist", "conv_filters": 2, "primary_types": 1, "num_classes": classes}
    model = kc.CapsNet.from_preset(**{**small, **arguments})
    labels = np.arange(200 if classes == 100 else 12) % classes
    labels = np.eye(classes, dtype="uint8")[labels] if model.multi_label else labels
    samples = Samples(rng.integers(0, 256, (len(labels), *model.input_shape[1:]), "uint8"), labels)
    scores, page = predict_scores(model, samples), tmp_path / "report.html"
    write_report(page, "other", model, samples, scores, model_figures(model, scores, labels), {})
    assert str(classes - 1) in figure_texts(page)["Confusion matrix"]
    assert "First-layer filters" in figure_texts(page)
    assert (absent or 'type="range"') in page.read_text("utf-8")
    assert page.stat().st_size < 10_000_000
