"""What `import keras_capsnet` loads, and what it leaves for later."""

import importlib
import re
import sys
from pathlib import Path
from unittest import mock

import keras
import pytest

import keras_capsnet as kc


def our_modules():
    return [name for name in sys.modules if name.split(".")[0] == "keras_capsnet"]


@pytest.fixture
def fresh():
    """Import the package anew. A new process would spend five seconds on TensorFlow."""
    usual = {name: sys.modules.pop(name) for name in our_modules()}
    with mock.patch.dict(keras.saving.get_custom_objects(), clear=True):
        yield importlib.import_module("keras_capsnet")
    for name in our_modules():
        del sys.modules[name]
    sys.modules.update(usual)


@pytest.mark.usefixtures("zero_weights")
def test_building_a_model_loads_few_modules_and_no_trainer(fresh):
    fresh.CapsNet((28, 28, 1), 10)
    assert len(our_modules()) <= 60
    assert [name for name in our_modules() if ".trainer" in name] == []


def test_the_import_alone_registers_all_that_a_file_may_hold(fresh):
    sources = "".join(path.read_text("utf-8") for path in Path(kc.__file__).parent.rglob("*.py"))
    names = re.findall(r"serializable\(package=.keras_capsnet.\)\n(?:class|def) (\w+)", sources)
    assert set(keras.saving.get_custom_objects()) == {f"keras_capsnet>{name}" for name in names}


def test_a_module_is_an_attribute(fresh):
    assert callable(fresh.report.perturbations)


def test_every_public_name_is_an_attribute():
    for name in kc.__all__:
        assert getattr(kc, name).__name__.endswith(name)
    assert set(kc.__all__) <= set(dir(kc))
    with pytest.raises(AttributeError, match="no attribute 'trian'"):
        kc.trian  # noqa: B018
