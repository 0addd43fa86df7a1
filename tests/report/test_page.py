"""report.html, as a file and in headless Chromium."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from pages import assert_fits_a_phone, figure_texts, figures, words

import keras_capsnet as kc
from keras_capsnet.trainer.cli.main import main

NAMES = ["</script><b>", r"$\bad{$", "四 & \x07"]


@pytest.fixture(scope="module")
def run(digits, no_export, tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    x, y = (array[digits[1] < 3][:90] for array in digits[:2])
    np.savez(root / "data.npz", x=x, y=np.array(NAMES)[y])
    flags = ["--conv-filters=8", "--primary-types=2", "--epochs=2", "--batch-size=8"]
    flags += [f"--dataset={root / 'data.npz'}", f"--out={root / 'run'}", "--preset=mnist"]
    assert main(["train", *flags]) == 0
    return root / "run"


def test_every_run_has_a_page_and_names_stay_text(run):
    texts = figure_texts(run / "report.html")
    assert texts.keys() - {"mistakes", "maps"} == {
        *("reconstructions", "dimensions", "couplings", "confusion-matrix", "roc", "filters"),
        *("precision-recall", "margin_loss", "reconstruction_error", "accuracy"),
    }
    assert {NAMES[0], NAMES[1], "四 &"} <= texts["confusion-matrix"]
    assert b"<image" not in figures(run / "report.html")["confusion-matrix"]
    assert not re.search(r'(src|href)="(?!data:|#)|<b>', (run / "report.html").read_text("utf-8"))


def test_the_page_says_what_was_trained_and_how_it_went(run):
    text, metrics = words(run / "report.html"), kc.open_run(run).metrics
    assert "images, each 28×28 pixels of 1 channel, into 3 classes" in text
    assert re.search(r"trained on 6\d images of data.npz for 2 epochs", text)
    assert f"reconstruction error is {metrics['reconstruction_error']:.1f}" in text
    assert "weight of 0.0005, as in the paper" in text
    assert "Routing did little here." in text
    assert f"The mean AUC is {metrics['test']['auc']:.3f}" in text
    assert "The loss was the margin loss, plus 0.0005 times" in text
    assert "CapsuleLayer 3 capsules of 16 values, squash, router dynamic, 3 iteration(s)" in text
    assert text.index("It gets") < text.index("It was trained on")


@pytest.mark.long
def test_the_pages_command_repeats_the_run(run, monkeypatch, tmp_path):
    (command,) = re.findall(
        r"<pre>keras-capsnet (.*)</pre>", (run / "report.html").read_text("utf-8")
    )
    monkeypatch.chdir(run.parent)
    assert main([*command.split(), "--no-report", "--out", str(tmp_path)]) == 0
    assert (tmp_path / "predictions.csv").read_bytes() == (run / "predictions.csv").read_bytes()


@pytest.mark.skipif(not shutil.which("rsvg-convert"), reason="needs rsvg-convert")
def test_saved_figures_convert_cleanly(run):
    for svg in figures(run / "report.html").values():
        done = subprocess.run(["rsvg-convert"], input=svg, capture_output=True, check=True)
        assert done.stdout.startswith(b"\x89PNG") and not done.stderr


@pytest.mark.long
def test_the_demo_shows_the_trained_model(tmp_path):
    assert main(["demo", "--to", str(tmp_path / "demo.txt")]) == 2
    assert main(["demo", "--to", str(tmp_path / "demo.html")]) == 0
    text = words(tmp_path / "demo.html")
    assert "trained on 59,000 images of MNIST" in text
    assert re.search(r"It gets 99\.\d0% of 1,000", text)
    assert re.search(r"both digits right in 9\d\.\d% of 1,000 such pairs", text)
    assert re.search(r"3, 4\s+→\s(3, 4|4, 3)", text)
    assert (tmp_path / "demo.html").stat().st_size < 5_000_000


@pytest.mark.long
def test_the_command_writes_the_same_figures(run, tmp_path):
    assert main(["report", str(run), "--to", str(tmp_path / "again.html")]) == 0
    assert figure_texts(tmp_path / "again.html") == figure_texts(run / "report.html")
    assert main(["report", str(run), "--to", str(run / "model.keras")]) == 2
    assert main(["report", str(run), "--dataset", str(run.parent / "data.npz")]) == 2


def test_in_a_browser_the_sliders_change_the_image(run, browser):
    browser.get((run / "report.html").as_uri())
    assert browser.execute_script("return [...document.images].every(i => i.naturalWidth > 0)")
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    buttons = browser.find_elements("css selector", "#examples button")
    assert buttons[0].accessible_name.startswith("image 1, answered as ")

    def images():
        return [
            i.get_attribute("src") for i in browser.find_elements("css selector", "#sliders img")
        ]

    before = images()
    browser.find_elements("css selector", "#sliders input")[2].send_keys("\ue010")  # The End key.
    assert [a != b for a, b in zip(before, images(), strict=True)] == [i == 2 for i in range(16)]
    assert browser.find_elements("css selector", "#sliders output")[2].text == "0.25"
    slider = browser.find_elements("css selector", "#sliders input")[2]
    assert slider.get_attribute("aria-valuetext") == "0.25"
    browser.find_element("id", "reset").click()
    assert images() == before
    slider.send_keys("\ue010")
    buttons[1].click()
    assert len(set(images())) == 1 and images()[0] != before[0]  # No offset carries over.

    sample = browser.find_element("css selector", ".sample button")
    place = sample.rect
    sample.click()
    assert browser.find_element("css selector", "dialog img").size["width"] > 300
    browser.find_element("css selector", "dialog").click()
    assert sample.rect == place

    links = browser.find_elements("css selector", "a[download]")
    assert all(link.get_attribute("href").startswith("data:image/svg") for link in links)
    assert_fits_a_phone(browser, run / "report.html")
    slider = browser.find_elements("css selector", "#sliders input")[0]
    assert slider.size["height"] >= 44
    browser.execute_script("scrollTo(0, document.body.scrollHeight); arguments[0].focus()", slider)
    top = "return arguments[0].getBoundingClientRect()"
    bar = browser.execute_script(top, browser.find_element("id", "reference"))
    assert browser.execute_script(top, slider)["top"] >= bar["bottom"]


@pytest.mark.parametrize(
    ("arguments", "classes", "absent"),
    [
        ({"input_shape": (20, 24, 3), "decoder": False}, 100, "has no decoder"),
        ({"input_shape": (130, 130, 3), "conv_strides": 8, "multi_label": True}, 3, None),
        ({"input_shape": (20, 20, 1), "router": "self", "decoder": False}, 2, "shows one pass"),
        ({"name": "photos", "input_shape": (16, 16, 3)}, 2, "not for a place"),
    ],
)
@pytest.mark.long
def test_other_models(arguments, classes, absent, rng, tmp_path, capsys):
    small = {"name": "mnist", "conv_filters": 2, "primary_types": 1, "num_classes": classes}
    model = kc.CapsNet.from_preset(**{**small, **arguments})
    labels = np.arange(200 if classes == 100 else 12) % classes
    labels = np.eye(classes, dtype="uint8")[labels] if model.multi_label else labels
    x = rng.integers(0, 256, (len(labels), *model.input_shape[1:]), "uint8")
    np.savez(tmp_path / "data.npz", x=x, y=labels)
    model.save(tmp_path / "other.keras")
    given = [str(tmp_path / "other.keras"), f"--dataset={tmp_path / 'data.npz'}"]
    assert main(["evaluate", *given, "--json"]) == 0
    evaluation = json.loads(capsys.readouterr().out)
    page = tmp_path / "report.html"
    assert main(["report", *given, f"--to={page}"]) == 0
    weakest = min(evaluation["classes"], key=lambda row: row["f1"])["name"]
    assert weakest in figure_texts(page)["confusion-matrix"]
    assert classes < 100 or f"The weakest classes are “{weakest}” (0 of 2 found)" in words(page)
    assert ("others" in figure_texts(page)["confusion-matrix"]) == (classes == 100)
    assert "filters" in figure_texts(page)
    assert (absent or 'type="range"') in page.read_text("utf-8")
    assert classes < 100 or re.search(r"Here are the 40 of the 1\d\d ", words(page))
    assert page.stat().st_size < 5_000_000
