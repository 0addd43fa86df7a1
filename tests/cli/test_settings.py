"""One table of presets, one declaration of each flag, and the same from Python."""

import re
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
from run_files import read_csv

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.recipe import PRESETS
from keras_capsnet.trainer.cli.parser import in_flags

#: The fields of a recipe that only presets set.
NO_FLAGS = {"scene", "untouched", "decay", "warm_up", "rate_factor", "min_steps"}


@pytest.fixture
def train_help(cli, capfd):
    def show(flag="--help-all"):
        with pytest.raises(SystemExit):
            cli("train", flag)
        return capfd.readouterr().out

    return show


def test_the_help_takes_its_defaults_from_the_table(train_help, monkeypatch):
    for name, preset in PRESETS.items():
        monkeypatch.setitem(PRESETS, name, preset.replace(test_split=0.321))
    assert "0.321" in train_help()


def test_the_short_help_fits_a_screen_and_the_long_one_has_every_flag(train_help, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert len(train_help("--help").splitlines()) <= 70
    whole, flags = train_help(), PRESETS["mnist"].fields().keys() - NO_FLAGS
    assert [name for name in flags if f"--{name.replace('_', '-')}" not in whole] == []


@pytest.mark.parametrize("baseline", [False, True])
@pytest.mark.parametrize("name", PRESETS)
def test_a_request_resolves_to_a_value_for_every_field(
    name, baseline, begin, digits, rng, tmp_path
):
    small = {"conv_filters": 2, "primary_types": 1, "no_decoder": True, "baseline": baseline}
    shape = {"signal": (50, 2), "bands": (9, 9, 6), "volume": (8, 8, 8, 1)}.get(name)
    data = (rng.normal(size=(20, *shape)) if shape else digits[0][:20], np.arange(20) % 4)
    if name in ("text", "sequence"):
        tokens = (
            ["AC", "GT", "CA"]
            if name == "sequence"
            else ["to ", "be ", "or ", "not ", "so ", "it "]
        )
        rows = (f"{''.join(rng.choice(tokens, 8))},{label}" for label in data[1])
        (data := tmp_path / "t.csv").write_text("\n".join(["x,label", *rows]))
        small["ignore_groups"] = True
    run, preset = begin(data, preset=name, **small), PRESETS[name]
    assert None not in run.recipe.fields().values()
    assert run.recipe.data.scene == preset.data.scene
    assert run.recipe.augment.flip == preset.augment.flip
    assert isinstance(run.model, kc.Baseline) == baseline


@pytest.mark.parametrize(("name", "side"), [("mnist", 64), ("digits", 12), ("compact", 40)])
def test_python_builds_the_commands_network_and_optimizer(name, side, begin, small_digits):
    small = {"conv_filters": 2, "primary_types": 1}
    run = begin(dataset=small_digits, preset=name, image_size=side, **small)
    model = kc.CapsNet.from_preset(name, input_shape=(side, side, 1), **small)
    assert model.design == run.model.design
    assert model.reconstruction_weight == run.model.reconstruction_weight
    model.compile()
    assert type(model.optimizer) is type(run.model.optimizer)
    assert model.optimizer.weight_decay == run.model.optimizer.weight_decay
    assert float(model.optimizer.learning_rate) == pytest.approx(run.recipe.schedule.learning_rate)


def test_a_presets_switch_can_be_turned_off(cli, begin, small_digits, tmp_path, monkeypatch):
    monkeypatch.setattr(keras.Model, "fit", mock.Mock(side_effect=KeyboardInterrupt))
    flags = ["--preset", "affine", "--no-share-weights", "--no-decoder", "--decoder"]
    flags += ["--conv-filters", 2, "--primary-types", 1, "--dataset", small_digits]
    cli("train", *flags, "--out", tmp_path, status=130)
    affine = begin(out=tmp_path, resume=True)
    assert not affine.recipe.model.share_weights and not affine.recipe.model.no_decoder
    assert not affine.model.class_capsules.share_weights
    small = {"conv_filters": 2, "primary_types": 1}
    assert begin(small_digits, preset="photos", no_decoder=False, **small).model.decoder is not None


def test_a_cut_out_fits_the_images(begin, small_digits):
    small = {"dataset": small_digits, "preset": "deep", "conv_filters": 1, "image_size": 8}
    assert begin(**small).recipe.augment.cut_out == 2
    with pytest.raises(ValueError, match="smaller than the images, which are 8×8"):
        begin(**small, cut_out=8)


def test_only_the_command_line_spells_flags():
    package = Path(kc.__file__).parent
    spelt = re.compile(r"(?<![\w-])--(?!help)[a-z]")
    others = [path for path in package.rglob("*.py") if path.parent.name != "cli"]
    assert [path.name for path in others if spelt.search(path.read_text("utf-8"))] == []
    message = "`image_size=[4, 6]` `flip=False` `resume=True` `batch_size` `decoder=False`"
    assert in_flags(message) == "--image-size 4x6 --no-flip --resume --batch-size `decoder=False`"


@pytest.mark.parametrize(
    "flags", [{"epochs": 2.5}, {"flip": "no"}, {"classes": "cat"}, {"image_size": (1, 2, 3, 4)}]
)
def test_keywords_are_checked_as_flags_are(flags):
    with pytest.raises(UserError, match=f"`{next(iter(flags))}`: expected"):
        kc.train(**flags)


def test_only_volumes_have_three_sides():
    with pytest.raises(UserError, match="three sides, and the data is not volumes"):
        kc.train(image_size=(1, 2, 3))


def test_a_presets_rate_warms_up_and_then_follows_a_cosine():
    model = kc.CapsNet.from_preset("compact", conv_filters=2)
    optimizer, rates = kc.preset_optimizer("compact", model, 100), []
    for step in (0, 5, 10, 55, 100):
        optimizer.iterations.assign(step)
        rates.append(float(optimizer.learning_rate))
    assert rates == pytest.approx([0, 0.005, 0.01, 0.005, 0], abs=1e-8)


@pytest.mark.slow
def test_the_library_trains_as_the_command_does(small_digits, tmp_path):
    flags = {"preset": "compact", "image_size": 12, "classes": ["0", "1"], "batch_size": 8}
    small = {"conv_filters": 2, "primary_types": 1}
    own = {"epochs": 2, "no_decoder": True, "no_report": True, "precision": "float32"}
    run = kc.train(small_digits, out=tmp_path, **own, **small, **flags)
    assert kc.open_run(tmp_path).metrics["test_accuracy"] == run.metrics["test_accuracy"]

    data = kc.load_dataset(small_digits, **flags)
    keras.utils.set_random_seed(0)
    model = kc.CapsNet.from_preset(
        "compact", input_shape=data.input_shape, num_classes=2, decoder=False, **small
    )
    model.compile()
    history = model.fit(data.train, validation_data=data.validation, epochs=2, verbose=0).history
    assert data.class_names == run.model.class_names
    for name in ("loss", "val_loss"):
        assert history[name] == pytest.approx(run.history[name], rel=1e-4)


def test_arrays_in_memory_load_as_a_file_does(digits):
    x, y, x_test, y_test = (array[:100] for array in digits)
    data = kc.load_dataset(((x, y), (x_test, y_test)), preset="affine", batch_size=100)
    assert data.input_shape == (40, 40, 1)
    np.testing.assert_array_equal(next(iter(data.test))[1], y_test)
    assert len(kc.load_dataset((x, y), validation_split=0, batch_size=1).train) in range(75, 85)


def test_the_settings_say_what_the_preset_chose(begin, small_digits):
    affine, photos = (
        begin(small_digits, preset=name, conv_filters=2).recipe.model
        for name in ("affine", "photos")
    )
    assert (affine.share_weights, affine.no_decoder) == (True, False)
    assert (photos.share_weights, photos.no_decoder) == (False, True)


@pytest.mark.parametrize(
    "flags", [{"preset": "deep", "cut_out": 9}, {"preset": "affine", "baseline": True}]
)
def test_a_recipe_repeats_its_run_and_a_flag_replaces_a_field(flags, begin, small_digits):
    first = begin(dataset=small_digits, conv_filters=2, primary_types=1, epochs=1, **flags)
    again = begin(recipe=first.recipe)
    assert again.recipe == first.recipe
    np.testing.assert_equal(again.model.get_weights(), first.model.get_weights())
    assert begin(recipe=first.recipe, seed=1).recipe == first.recipe.replace(seed=1)


def test_a_repeated_recipe_keeps_a_small_validation_split(begin, rng):
    data = (rng.normal(size=(40, 32)), np.arange(40) % 2)
    first = begin(dataset=data, kind="signal", validation_split=0.2, conv_filters=2)
    again = begin(recipe=first.recipe, dataset=data)
    assert again.recipe == first.recipe
    assert "validation" in {row["split"] for row in read_csv(again.path / "samples.csv")}
