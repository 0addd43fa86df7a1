"""A run's model card: README.md, in the form of the Hugging Face Hub."""

import zlib
from collections.abc import Mapping
from typing import Any

from keras_capsnet.errors import some
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import viewer_for
from keras_capsnet.trainer.data.manifest import SPLITS, Manifest
from keras_capsnet.trainer.report.findings import notes_on
from keras_capsnet.trainer.report.method import command_of
from keras_capsnet.trainer.report.rendering import TEMPLATES, has_capsules, write_text
from keras_capsnet.utils.text import as_markdown, markdown_text
from keras_capsnet.version import __version__

_MARKDOWN = TEMPLATES.overlay(autoescape=False)
_MARKDOWN.filters["markdown"] = markdown_text


def write_card(run: Any, model: Classifier, manifest: Manifest, test: Mapping[str, Any]) -> None:
    """Write the card of a finished run, unless someone has edited the one that is there."""
    path = run.card_file
    if path.exists():
        written = path.read_text("utf-8", "replace")
        if _signed(written.rpartition("\n<!-- ")[0]) != written:
            return
    recipe = run.recipe
    figures = {name: x for name, x in test.items() if isinstance(x, float)}
    result = {
        "task": {"type": "other"},
        "dataset": {"type": "other", "name": recipe.data.title},
        "metrics": [{"type": name, "value": round(x, 6)} for name, x in figures.items()],
    }
    rows = [
        ["test samples", f"{test['samples']:,}"],
        *([k, f"{x:.4g}"] for k, x in figures.items()),
    ]
    counts = ([split, f"{sum(manifest['split'] == split):,}"] for split in SPLITS)
    text = _MARKDOWN.get_template("card.md").render(
        name=run.name,
        model=model,
        has_capsules=has_capsules(model),
        version=__version__,
        recipe=recipe,
        data=recipe.data.title,
        sizes=as_markdown([["split", "samples"], *counts]).strip(),
        names=some(class_names(model), 50),
        command=command_of(run.config.command),
        index=[{"name": run.name, "results": [result]}],
        figures=as_markdown([["metric", "value"], *rows]),
        viewer=viewer_for(model.contract),
        contract=as_markdown([["entry", "value"], *_stated(model.contract)]),
        notes=notes_on(test),
    )
    write_text(path, _signed(text))


def _stated(contract: InputContract) -> list[list[str]]:
    """Return the entries of a contract that say something."""
    usual = vars(InputContract((), None, kind=""))
    own = {name: x for name, x in vars(contract).items() if x != usual[name]}
    own |= {"vocabulary": f"{len(contract.vocabulary):,} tokens"} if contract.vocabulary else {}
    return [[name, str(value)] for name, value in own.items()]


def _signed(text: str) -> str:
    """A checksum shows whether the text is still as it was written."""
    return f"{text}\n<!-- keras-capsnet {zlib.crc32(text.encode(errors='replace')):08x} -->\n"
