"""The examples in the docstrings and in the manual run."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
from legacy_weights import write_capsnet_keras_file

import keras_capsnet as kc

PACKAGE = Path(kc.__file__).parent
DOCS = Path(__file__).parents[2] / "docs"
EXAMPLES = DOCS.with_name("examples")
PAGES = [
    path.relative_to(DOCS).with_suffix("").as_posix()
    for path in sorted(DOCS.rglob("*.md"))
    # The deployment guide's blocks are clients, which need a server or exported files.
    if "```python" in path.read_text(encoding="utf-8") and path.stem != "deploy"
]
WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstring_examples(module):
    namespace = {"kc": kc, "np": np, "keras": keras}
    result = doctest.testmod(importlib.import_module(module), globs=namespace)
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.long
def test_page_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page == "guides/capsnet-keras":
        weights = kc.CapsNet((28, 28, 1), 10).get_weights()
        write_capsnet_keras_file(tmp_path / "trained_model.h5", weights)
    text = (DOCS / f"{page}.md").read_text(encoding="utf-8")
    text = re.sub(r"^steps = \d+", "steps = 2", text, flags=re.MULTILINE)
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert blocks
    namespace = {}
    for number, block in enumerate(blocks, 1):
        exec(compile(block, f"{page}.md, example {number}", "exec"), namespace)


def test_the_api_reference_lists_every_public_name():
    text = (DOCS / "reference/api.md").read_text(encoding="utf-8")
    listed = re.findall(r"^::: keras_capsnet\.(\w+)$", text, re.MULTILINE)
    assert set(listed) == {*kc.__all__, "report"}


def test_every_example_has_a_test():
    tests = "".join(path.read_text("utf-8") for path in DOCS.with_name("tests").rglob("test_*.py"))
    assert [path.name for path in EXAMPLES.glob("*.py") if path.name not in tests] == []


@pytest.mark.long
def test_the_example_of_signals_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(EXAMPLES / "signals.py"))
    assert example["run"].metrics["test_accuracy"] > 0.95
    assert example["answer"] == "knocking"


@pytest.mark.slow
def test_the_example_of_segmentation_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(EXAMPLES / "segmentation.py"))
    assert example["run"].metrics["test"]["dice"] > 0.8
