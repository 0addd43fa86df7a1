"""predictions.csv, `compare` and `explain`."""

import csv
import io
import json
import re
import runpy
import shutil
import subprocess
from functools import partial
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
from PIL import Image
from run_files import read_csv
from sklearn import metrics

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.trainer.data import loader
from keras_capsnet.trainer.evaluation.predictions import read_outcomes
from keras_capsnet.trainer.experiments import robustness
from keras_capsnet.trainer.experiments.attacks import Attacker
from keras_capsnet.utils.text import as_csv, as_latex, as_markdown

SMALL = {"conv_filters": 4, "primary_types": 2, "epochs": 1, "epoch_steps": 25, "batch_size": 16}
NAMES = np.array(["=1+1", "<b>&", "$x_1$"])


@pytest.fixture(scope="module")
def data(digits):
    x, y = (array[digits[1] < 3][:300] for array in digits[:2])
    return x[:, ::2, ::2], NAMES[y]


@pytest.mark.parametrize("flags", [{}, pytest.param({"folds": 2}, marks=pytest.mark.long)])
def test_every_figure_follows_from_the_predictions(flags, data, tmp_path):
    quick = {**SMALL, "preset": "mnist", "no_decoder": True, "no_report": True}
    run = kc.train(data, out=tmp_path / "run", learning_rate=0.01, **quick, **flags)
    rows, test, names = (
        read_csv(run.path / "predictions.csv"),
        run.metrics["test"],
        run.model.class_names,
    )
    assert {row["truth"] for row in rows} == {"'=1+1", "<b>&", "$x_1$"}
    truth, label = ([row[key].lstrip("'") for row in rows] for key in ("truth", "label"))
    assert [data[1][int(row["file"].split()[-1])] for row in rows] == truth
    scores = np.array([[float(row[f"score_{name}"]) for name in names] for row in rows])
    each = metrics.precision_recall_fscore_support(truth, label, labels=names, zero_division=np.nan)
    for key, values in zip(("precision", "recall", "f1", "support"), each, strict=True):
        np.testing.assert_allclose(np.array([row[key] for row in test["classes"]], float), values)
    assert test["confusion_matrix"] == metrics.confusion_matrix(truth, label, labels=names).tolist()
    assert [
        test[key] for key in ("accuracy", "macro_f1", "balanced_accuracy", "auc")
    ] == pytest.approx(
        [
            metrics.accuracy_score(truth, label),
            metrics.f1_score(truth, label, average="macro"),
            metrics.balanced_accuracy_score(truth, label),
            metrics.roc_auc_score(np.array(truth)[:, None] == names, scores),
        ]
    )
    assert test["groups"] == len({row["group"] for row in rows})
    for fold in run.metrics.get("folds", ()):
        own = [row["truth"] == row["label"] for row in rows if row["fold"] == str(fold["fold"])]
        assert np.mean(own) == pytest.approx(fold["test_accuracy"])
    if not flags:
        sure = np.array([max(float(row[f"probability_{x}"]) for x in names) for row in rows])
        gaps = np.bincount((sure * 15).astype(int), sure - (np.array(truth) == label))
        assert run.metrics["calibration_error"] == pytest.approx(np.abs(gaps).sum() / len(rows))


def test_tables_keep_names_as_text():
    rows = [["model", "a"], ["=x|$_\\input{a}&<b>", "-1.50"]]
    assert as_csv(rows).splitlines()[1] == "'=x|$_\\input{a}&<b>,-1.50"
    assert as_markdown(rows).splitlines()[2] == r"| =x\|\$\_\\input{a}\&\<b\> | -1.50 |"
    cell = r"\raggedright =x\textbar{}\$\_\textbackslash{}input\{a\}\&\textless{}b\textgreater{}"
    assert cell + r" & $-1.50$ \\" in as_latex(rows).replace(r"\allowbreak{}", "").splitlines()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_table_compiles_and_fits_a_column(tmp_path):
    name = "router=Sharpened_with_a_long_name, routings=3 & <more> 50%"
    result = [["model", "accuracy, %", "difference", "95% interval"]]
    result += [[name, "100.00 ± 10.00", "-10.00", "-13.2 to +17.8"]]
    cost = [["model", "turned 45°", "FGSM 8/255", "PGD 8/255"], [name, *["18,215,568"] * 3]]
    start = r"\documentclass[twocolumn]{article}\begin{document}"
    (tmp_path / "a.tex").write_text(start + as_latex(result, cost) + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "a.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Overfull" not in done.stdout


@pytest.mark.parametrize("steps", [1, 10])
@pytest.mark.parametrize("scale", [1, 1e-4])
def test_an_attack_breaks_just_the_answers_that_can_be_broken(steps, scale, rng):
    """In a linear model, a change of ε lowers the lead by up to ε times the weights' norm."""
    weights = rng.normal(size=(16, 2)).astype("float32")
    layers = [keras.Input((4, 4, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
    (linear := keras.Sequential(layers)).set_weights([weights, -weights.sum(axis=0) / 2])
    short = keras.layers.Rescaling(scale)(keras.ops.softmax(linear.outputs[0]))
    x = rng.uniform(0.2, 0.8, (100, 4, 4, 1)).astype("float32")
    gap = weights[:, 1] - weights[:, 0]
    lead = (x.reshape(100, 16) - 0.5) @ gap
    attacker = Attacker(Classifier(linear.inputs[0], short))
    stands = attacker.withstood(x, np.column_stack([lead < 0, lead > 0]), 0.03, steps)
    assert stands.tolist() == np.flatnonzero(np.abs(lead) > 0.03 * np.abs(gap).sum()).tolist()
    assert 20 < len(stands) < 80


def test_the_changes_move_a_dot_as_they_say():
    x, signs = np.zeros((1, 21, 21, 1), "float32"), np.ones((1, 2), int)
    x[0, 10, 14] = 1

    def place(change, amount):
        return divmod(int(np.argmax(change(amount, x, signs))), 21)

    assert place(robustness.turned, 90) in ((6, 10), (14, 10))
    assert place(robustness.scaled, 2) == (10, 18)
    assert place(robustness.shifted, 10) == (12, 16)


class Crash(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        raise ZeroDivisionError


@pytest.mark.long
def test_comparing_trains_the_rivals_alike_and_takes_finished_runs(data, cli, tmp_path):
    np.savez(path := tmp_path / "data.npz", x=data[0], y=data[1])
    out = tmp_path / "out"
    with pytest.raises(ZeroDivisionError):  # As if the comparison had been stopped there.
        kc.train(path, out=out / "plain-cnn", baseline=True, callbacks=[Crash()], **SMALL)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
    found = cli("compare", "--dataset", path, "--out", out, "--json", "--seeds=1", *flags).json()
    capsules, cnn, once = models = found["models"]
    runs = [kc.open_run(out / each["name"]) for each in models]
    assert [each["accuracy"] for each in models] == [x.metrics["test_accuracy"] for x in runs]
    assert [x.recipe.model.routings for x in runs[::2]] == [3, 1]
    assert len({x.metrics["steps"] for x in runs}) == 1
    assert cnn["parameters"] == pytest.approx(capsules["parameters"], rel=0.05)
    low, high = once["difference_interval"]
    assert low < once["accuracy"] - capsules["accuracy"] < high
    unturned = found["robustness"]["changes"]["turned by degrees"]["accuracy"]
    assert [unturned[each["name"]][0] for each in models] == [each["accuracy"] for each in models]
    assert once["winner"] is None and "No verdict" in once["conclusion"]
    assert json.loads((out / "comparison.json").read_text()) == found

    shutil.copytree(out / "plain-cnn", other := tmp_path / "<i>=&cnn")
    (other / "predictions.csv").unlink()  # As in a run of an earlier release.
    again = kc.compare(runs=[runs[0], other], out=tmp_path / "again")
    assert again["models"][1]["difference_interval"] == cnn["difference_interval"]
    assert "<i>" not in (tmp_path / "again" / "report.html").read_text("utf-8")

    kc.train(path, out=tmp_path / "other", split_seed=1, no_report=True, **SMALL)
    unlike = (out / "capsules", tmp_path / "other")
    refusal = cli("compare", *unlike, "--out", tmp_path / "unlike", status=2)
    assert "tested on different samples" in refusal.err
    with pytest.raises(UserError, match="is no comparison"):
        kc.compare(runs=runs, out=out / "capsules")


@pytest.mark.long
def test_a_continued_comparison_keeps_the_first_models_settings(data, tmp_path):
    flags = {**SMALL, "epoch_steps": 2, "routings": 1, "split_seed": 5, "seed": 2}
    first = kc.train(data, out=tmp_path / "out" / "capsules", no_report=True, **flags)
    capsules, cnn = kc.compare(data, out=tmp_path / "out")["models"]
    rival = kc.open_run(tmp_path / "out" / "plain-cnn").recipe
    assert (rival.data, rival.augment) == (first.recipe.data, first.recipe.augment)
    assert (rival.schedule.seed, rival.schedule.epoch_steps) == (2, 2)
    assert cnn["parameters"] == pytest.approx(capsules["parameters"], rel=0.05)
    with pytest.raises(UserError, match="no comparison of this kind"):
        kc.compare(runs=[first, first], out=tmp_path / "out")


@pytest.mark.long
def test_test_samples_are_known_by_their_content(data, tmp_path):
    (x, y), flags = data, {**SMALL, "epoch_steps": 1, "baseline": True, "no_report": True}
    sets = {
        "all": ((x[30:], y[30:]), (x[:30], y[:30])),
        "fewer": ((x[90:], y[90:]), (x[:30], y[:30])),
        "other": ((x[30:], y[30:]), (1 - x[:30], y[:30])),
    }
    for name, ((a, b), (c, d)) in sets.items():
        np.savez(path := tmp_path / f"{name}.npz", x_train=a, y_train=b, x_test=c, y_test=d)
        kc.train(path, out=tmp_path / name, **flags)
    found = kc.compare(runs=[tmp_path / "all", tmp_path / "fewer"], out=tmp_path / "out")
    assert found["samples"] == 30
    with pytest.raises(UserError, match="different samples"):
        kc.compare(runs=[tmp_path / "all", tmp_path / "other"], out=tmp_path / "out")


ROUTER = """
import keras_capsnet as kc

class Even(kc.routers.Router):
    def iterate(self, u_hat, rules):
        yield rules.activate(rules.even * u_hat.total()), rules.even
"""


@pytest.mark.long
def test_a_grid_with_a_router_of_ones_own_grows_and_is_pooled(rng, cli, tmp_path, monkeypatch):
    np.savez(path := tmp_path / "data.npz", x=rng.normal(size=(40, 24)), y=np.arange(40) % 2)
    (tmp_path / "mine.py").write_text(ROUTER)
    own, out = f"{tmp_path / 'mine.py'}:Even", tmp_path / "out"
    monkeypatch.setattr(loader, "load", load := mock.Mock(wraps=loader.load))
    flags = ["--dataset", path, "--epochs=1", "--epoch-steps=3", "--conv-filters=2", "--seed=4"]
    first = cli("compare", *flags, "--vary", f"router={own}", "--seeds=2", "--out", out, "--json")
    mine, cnn = first.json()["models"]
    assert load.call_count == 1
    assert (mine["name"], mine["seeds"], cnn["name"]) == ("router=Even", [4, 5], "plain-cnn")
    assert mine["accuracy"] == pytest.approx(np.mean(mine["accuracies"])) and mine["step_ms"] > 0
    assert "±" in (out / "comparison.md").read_text("utf-8")

    assert "--router" in cli("compare", "--out", out, status=2).err
    both = f"router={own},self"
    unlike = ("--vary", both, "--vary", "split-seed=1")
    cli("compare", "--vary", f"router={own}", "--conv-filters=4", "--out", out, status=2)
    assert "--router" in cli("compare", *unlike, "--out", out, status=2).err
    more = cli("compare", "--vary", both, "--out", out, "--json").json()["models"]
    assert [each["name"] for each in more] == ["router=Even", "router=self", "plain-cnn"]
    assert more[0]["accuracies"] == mine["accuracies"]

    (tmp_path / "other.py").write_text(ROUTER)
    other = f"router={tmp_path / 'other.py'}:Even"
    assert "another row" in cli("compare", "--vary", other, "--out", out, status=2).err
    assert "--epochs" in cli("compare", "--vary", both, "--epochs=2", "--out", out, status=2).err

    keras.saving.get_custom_objects().pop("Even")
    names = ("router=Even", "plain-cnn", "router=Even-seed-2", "plain-cnn-seed-2")
    pooled = kc.compare(runs=[out / name for name in names], out=tmp_path / "pooled")["models"]
    assert [each["accuracies"] for each in pooled] == [mine["accuracies"], cnn["accuracies"]]
    assert pooled[1]["difference_interval"] == cnn["difference_interval"]
    refusal = cli("evaluate", out / names[0], status=2).err
    assert "your own Even. Give --router" in refusal and len(refusal) < 300
    cli("evaluate", out / names[0], "--router", own)


@pytest.mark.long
def test_rows_may_be_objects_but_must_share_their_test(rng, tmp_path):
    data = rng.normal(size=(40, 24)), np.arange(40) % 2
    flags = {"epochs": 1, "epoch_steps": 2, "conv_filters": 2, "seeds": 1, "capsule_dim": 4}
    vary = {"router": [kc.routers.Cosine(sharpness=3)], "split_seed": [0, 1]}
    with pytest.raises(UserError, match="different samples"):
        kc.compare(data, out=tmp_path, vary=vary, **flags)
    row, _ = kc.compare(data, out=tmp_path, vary=vary | {"split_seed": [0]}, **flags)["models"]
    assert re.fullmatch(r"router=Cosine\(sharpness=3.0\), split-seed=0", row["name"])
    layer = kc.open_run(next(tmp_path.glob("router=*"))).model.class_capsules
    assert (layer.router.sharpness, layer.dim_capsule) == (3, 4)


@pytest.mark.long
def test_a_failed_row_can_be_given_up_and_a_changed_network_is_no_further_seed(rng, tmp_path):
    def network(width):
        def build(input_shape, num_classes):
            layers = [keras.Input(input_shape), kc.PrimaryCap(2, width, 3)]
            return keras.Sequential([*layers, kc.CapsuleLayer(num_classes, 2), kc.Length()])

        return build

    data = rng.normal(size=(40, 24)), np.arange(40) % 2
    compare = partial(kc.compare, data, out=tmp_path, epochs=1, epoch_steps=4)
    with pytest.raises(UserError, match="diverged"):
        compare(model=network(1), seeds=1, vary={"learning_rate": [0.01, 1e38]})
    assert len(compare(model=network(1), vary={"learning_rate": [0.01]})["models"]) == 2
    with pytest.raises(UserError, match="has changed"):
        compare(model=network(2), seeds=2)
    assert json.loads((tmp_path / "grid.json").read_text())["seeds"] == 1


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        (["routings"], "FLAG=A,B"),
        (["routing=1,2"], "routing"),
        (["seed=1,2"], "`seeds`"),
        (["routings=1,x"], "whole number"),
        (["test=yes,no"], "needs the test"),
        (["flip=maybe"], "True or False"),
        (["shift=1", "shift=2"], "twice"),
        ({"shift": 1}, "list of values"),
    ],
)
def test_a_wrong_grid_is_refused_before_anything_is_written(vary, message, tmp_path):
    with pytest.raises((UserError, TypeError), match=message):
        kc.compare(out=tmp_path / "out", vary=vary)
    assert not (tmp_path / "out").exists()


def test_a_false_alarm_on_a_healthy_case_counts(tmp_path):
    for name, healthy in (("calm", ""), ("alarmed", "0")):
        rows = ["a,a,,1,1,1,0.8", f"b,b,,0,0,1,{healthy}"]
        text = "\n".join(["file,group,fold,truth,label,dice_0,dice_1", *rows])
        (tmp_path / name).write_text(text)
    assert read_outcomes(tmp_path / "calm").values.tolist() == [0.8, 1]
    assert read_outcomes(tmp_path / "alarmed").values.tolist() == [0.8, 0]


@pytest.mark.long
def test_a_run_can_stop_before_its_test_and_be_tested_later(data, cli, tmp_path):
    run = kc.train(data, out=tmp_path, no_test=True, **SMALL)
    assert run.metrics["validation_accuracy"] == run.history["val_accuracy"][-1]
    assert not any("test" in name for name in run.metrics)
    assert not any(map(Path.exists, (run.predictions_file, run.report_file, run.saved_models)))
    with pytest.raises(UserError, match="not tested"):
        kc.compare(runs=[run, run], out=tmp_path / "out")
    tested = kc.train(data, out=tmp_path, resume=True, no_test=False, no_report=True)
    assert tested.metrics["steps"] == 25 and tested.metrics["test"]["samples"] > 50


@pytest.mark.slow
def test_the_example_of_a_search_tests_only_its_winner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "search.py"))
    run = example["search"](trials=2, epochs=1, epoch_steps=3, conv_filters=2, no_report=True)
    assert list(tmp_path.rglob("predictions.csv")) == [tmp_path / run.predictions_file]


@pytest.mark.slow
def test_on_a_backbone_the_features_are_computed_once(data, caplog, tmp_path):
    layers = [keras.Input((14, 14, 1)), keras.layers.Flatten(), keras.layers.Dense(32, "relu")]
    keras.Sequential(layers).save(backbone := tmp_path / "small.keras")
    caplog.set_level("INFO", "keras_capsnet")
    found = kc.compare(data, out=tmp_path / "out", backbone=backbone, folds=2, epochs=2, seeds=2)
    assert caplog.text.count("Computed the features") == 1
    probe = found["models"][-1]
    assert (probe["name"], probe["parameters"]) == ("linear-probe", 33 * 3) and probe[
        "accuracy"
    ] > 0.8
    assert len(found["robustness"]["changes"]["scaled by a factor"]["accuracy"]) == 4


@pytest.mark.slow
def test_segmenters_are_compared_by_dice(rng, tmp_path):
    x = rng.integers(256, size=(20, 16, 16), dtype="uint8")
    found = kc.compare((x, x > 127), out=tmp_path / "out", seeds=1, **{**SMALL, "epoch_steps": 3})
    dice = kc.open_run(tmp_path / "out" / "plain-cnn").metrics["test"]["dice"]
    assert found["models"][1]["dice"] == pytest.approx(dice)


@pytest.mark.parametrize("size", [(64,), (24, 32), (12, 12, 18)])
@pytest.mark.parametrize("last", [None, "softmax"])
@pytest.mark.parametrize("method", [None, "occlusion"])
def test_a_map_peaks_on_what_decides(size, last, method, rng):
    """The model's second class is the brightest value, and its first a constant."""
    pool = getattr(keras.layers, f"GlobalMaxPooling{len(size)}D")()
    model = keras.Sequential([keras.Input((*size, 1)), pool, keras.layers.Dense(2, last)])
    model.set_weights([np.array([[0, 4]]), np.array([2, 0])])
    x = rng.uniform(0, 0.2, (3, *size, 1))
    places = rng.integers(size, size=(3, len(size)))
    x[(range(3), *places.T)] = 1
    maps = kc.explain(model, x, method=method)
    assert maps.shape == (3, *size) and maps.min() >= 0
    peaks = [np.unravel_index(each.argmax(), size) for each in maps]
    assert (np.abs(peaks - places) <= np.divide(size, 5 if method else 12)).all()


@pytest.mark.parametrize("classes", [1, 3])
def test_a_map_does_not_depend_on_its_batch(classes, rng):
    layers = [keras.Input((8, 8, 1)), keras.layers.Flatten(), keras.layers.Dense(classes)]
    (model := keras.Sequential(layers)).layers[-1].bias.assign([0.3] * classes)
    x = rng.normal(size=(4, 8, 8, 1)) * np.reshape([0.01, 9, 9, 9], (4, 1, 1, 1))
    np.testing.assert_allclose(kc.explain(model, x[:1, ..., 0])[0], kc.explain(model, x)[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(({"labels": each}, "from 0 to 2") for each in (1, [0], [0, 3], [-1, 0], ["a", "b"])),
        ({"method": "lime"}, "occlusion"),
        ({"x": np.full((2, 8, 1), np.nan)}, "NaN"),
    ],
)
def test_what_cannot_be_explained_is_named(arguments, message):
    model = keras.Sequential([keras.Input((8, 1)), keras.layers.Flatten(), keras.layers.Dense(3)])
    with pytest.raises(ValueError, match=message):
        kc.explain(model, **{"x": np.ones((2, 8, 1)), **arguments})


def test_the_command_writes_a_map_for_each_file(digits, cli, tmp_path):
    for folder in "ab":
        (tmp_path / "in" / folder).mkdir(parents=True)
        Image.fromarray(np.uint8(255 * digits[2][0, ..., 0])).save(
            tmp_path / "in" / folder / "=7.png"
        )
    printed = cli("explain", "compact:mnist", tmp_path / "in", "--to", tmp_path / "maps").out
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert [row["label"] for row in rows] == [str(digits[3][0])] * 2
    assert len({row["map"] for row in rows}) == 2
    heat = np.load(rows[0]["map"].replace(".png.map.png", ".png.map.npy"))
    assert heat.shape == Image.open(rows[0]["map"]).size == (28, 28)
    assert heat[digits[2][0, ..., 0] > 0.5].mean() > 2 * heat[:, :4].mean()
