"""Programs and commands written for a release keep working."""

import json
from pathlib import Path

import keras
import pytest
import released

import keras_capsnet as kc

FILES = sorted((Path(__file__).parent / "fixtures").glob("interface_*.json"))


@pytest.fixture(params=FILES, ids=lambda path: path.stem)
def interface(request):
    return json.loads(request.param.read_text())


def test_functions_keep_their_arguments_and_defaults(interface):
    today = released.callables()
    for name, then in interface.items():
        if "positional" not in then:
            continue
        if name not in today:  # It may now be inherited from Keras, or be set by the constructor.
            owner, _, member = name.removeprefix("keras_capsnet.").partition(".")
            assert hasattr(getattr(kc, owner), member), name
            continue
        assert today[name]["positional"][: len(then["positional"])] == then["positional"], name
        assert then["defaults"].items() <= today[name]["defaults"].items(), name


def test_commands_keep_their_flags(interface):
    today = released.flags()
    for name, then in interface.items():
        if "values" in then:
            assert today[name]["values"] == then["values"], name
            assert set(then["choices"]) <= set(today[name]["choices"]), name


def test_registered_names_still_load(interface):
    names = [name for name in interface if ">" in name]
    assert names
    assert [name for name in names if keras.saving.get_registered_object(name) is None] == []
