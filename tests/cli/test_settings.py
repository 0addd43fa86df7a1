"""One table of presets, one declaration of each flag, and the same from Python."""

import re
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.recipe import PRESETS
from keras_capsnet.trainer.cli.parser import build_parser, in_flags
from keras_capsnet.trainer.request import FLAGS, Request
from keras_capsnet.trainer.training.core import compile_for
from keras_capsnet.trainer.training.resolve import resolve


def train_help(capsys, flag="--help-all"):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["train", flag])
    return capsys.readouterr().out


def test_the_help_takes_its_defaults_from_the_table(capsys, monkeypatch):
    monkeypatch.setitem(PRESETS, "compact", PRESETS["compact"].replace(warp=0.321))
    text = " ".join(train_help(capsys).split())
    assert "(default: 0; efficient: 0.25; compact: 0.321; signal: 0.08)" in text


def test_the_short_help_fits_a_screen_and_the_long_one_has_every_flag(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert len(train_help(capsys, "--help").splitlines()) <= 70
    whole = train_help(capsys)
    assert [name for name in FLAGS if f"--{name.replace('_', '-')}" not in whole] == []


@pytest.mark.parametrize("baseline", [False, True])
@pytest.mark.parametrize("name", PRESETS)
def test_a_request_resolves_to_a_value_for_every_field(name, baseline, small_digits, rng):
    small = {"conv_filters": 2, "primary_types": 1, "no_decoder": True, "baseline": baseline}
    shape = {"signal": (50, 2), "bands": (9, 9, 6), "volume": (8, 8, 8, 1)}.get(name)
    data = (rng.normal(size=(20, *shape)), np.arange(20) % 2) if shape else small_digits
    job, preset = resolve(Request(dataset=data, preset=name, **small)), PRESETS[name]
    assert None not in job.recipe.fields().values()
    assert job.recipe.data.scene == preset.data.scene
    assert job.recipe.augment.flip == preset.augment.flip
    assert isinstance(job.model, kc.Baseline) == baseline


@pytest.mark.parametrize(("name", "side"), [("mnist", 64), ("digits", 12), ("compact", 40)])
def test_python_builds_the_commands_network_and_optimizer(name, side, small_digits):
    small = {"conv_filters": 2, "primary_types": 1}
    job = resolve(Request(dataset=small_digits, preset=name, image_size=side, **small))
    model = kc.CapsNet.from_preset(name, input_shape=(side, side, 1), **small)
    assert model.design == job.model.design
    assert model.reconstruction_weight == job.model.reconstruction_weight
    model.compile()
    compile_for(job.model, job.data.splits()["train"], job.recipe.schedule)
    assert type(model.optimizer) is type(job.model.optimizer)
    assert model.optimizer.weight_decay == job.model.optimizer.weight_decay
    assert float(model.optimizer.learning_rate) == pytest.approx(job.recipe.schedule.learning_rate)


def test_a_presets_switch_can_be_turned_off(small_digits):
    flags = ["train", "--preset", "affine", "--no-share-weights", "--no-decoder", "--decoder"]
    options = build_parser().parse_args(flags)
    assert (options.share_weights, options.no_decoder, options.flip) == (False, False, None)
    small = {"dataset": small_digits, "conv_filters": 2, "primary_types": 1}
    affine = resolve(Request(**small, preset="affine", share_weights=False)).model
    photos = resolve(Request(**small, preset="photos", no_decoder=False)).model
    assert not affine.class_capsules.share_weights and photos.decoder is not None


def test_a_cut_out_fits_the_pictures(small_digits):
    small = {"dataset": small_digits, "preset": "deep", "conv_filters": 1, "image_size": 8}
    assert resolve(Request(**small)).recipe.augment.cut_out == 2
    with pytest.raises(ValueError, match="smaller than the pictures, which are 8×8"):
        resolve(Request(**small, cut_out=8))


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


def test_the_settings_say_what_the_preset_chose(small_digits):
    affine, photos = (
        resolve(Request(dataset=small_digits, preset=name)).recipe.model
        for name in ("affine", "photos")
    )
    assert (affine.share_weights, affine.no_decoder) == (True, False)
    assert (photos.share_weights, photos.no_decoder) == (False, True)


@pytest.mark.parametrize(
    "flags", [{"preset": "deep", "cut_out": 9}, {"preset": "affine", "baseline": True}]
)
def test_a_recipe_repeats_its_run_and_a_flag_replaces_a_field(flags, small_digits):
    first = resolve(Request(dataset=small_digits, conv_filters=2, epochs=1, **flags))
    again = resolve(Request(first.recipe))
    assert again.recipe == first.recipe
    np.testing.assert_equal(again.model.get_weights(), first.model.get_weights())
    assert resolve(Request(first.recipe, seed=1)).recipe == first.recipe.replace(seed=1)


def test_a_repeated_recipe_keeps_a_small_validation_split(rng):
    data = (rng.normal(size=(40, 32)), np.arange(40) % 2)
    first = resolve(Request(dataset=data, kind="signal", validation_split=0.2, conv_filters=2))
    again = resolve(Request(first.recipe, dataset=data))
    assert again.data.has_validation and again.recipe == first.recipe
