"""The examples in the docstrings and in the library's pages run."""

import doctest
import importlib
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from legacy_weights import write_capsnet_keras_file

import keras_capsnet as kc

PACKAGE = Path(kc.__file__).parent
DOCS = Path(__file__).parents[2] / "docs"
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


@pytest.mark.parametrize(
    "page",
    [
        "library",
        "keras",
        "confidence",
        "backbone",
        "sequences",
        "capsnet-keras",
        "filters",
        "report",
        "reconstructions",
        "experiments",
        "routing",
        "grids",
        "own-network",
    ],
)
@pytest.mark.long
def test_page_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page == "capsnet-keras":
        weights = kc.CapsNet((28, 28, 1), 10).get_weights()
        write_capsnet_keras_file(tmp_path / "trained_model.h5", weights)
    text = (DOCS / f"{page}.md").read_text(encoding="utf-8")
    text = re.sub(r"^steps = \d+", "steps = 2", text, flags=re.MULTILINE)
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert blocks
    namespace = {}
    for number, block in enumerate(blocks, 1):
        exec(compile(block, f"{page}.md, example {number}", "exec"), namespace)
