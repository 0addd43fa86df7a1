"""MkDocs hooks: the pages that lie outside docs/, and the reference that is made from the code.

Links are written for a Git host, as paths in the repository. Here they become paths in the site.
"""

import argparse
import contextlib
import io
import json
import os
import posixpath
import re
from pathlib import Path
from unittest import mock

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))

#: Each file outside docs/, and its name in the site.
COPIED = {
    "README.md": "index.md",
    "CONTRIBUTING.md": "contributing.md",
    "CHANGELOG.md": "changelog.md",
    "LICENSE": "LICENSE.txt",
    "CITATION.cff": "CITATION.cff",
}
#: Where a link leads, if not to the same name below docs/.
PLACES = {
    **COPIED,
    "docs/tutorial.ipynb": "tutorial.md",
    "examples": "examples.md",
    **{f"examples/{path.name}": f"examples.md#{path.stem}py" for path in EXAMPLES},
}
#: The presets whose shift depends on the size of the samples.
RELATIVE_SHIFTS = {"photos": "an eighth of the side", "signal": "3% of the length"}
LINK = re.compile(r'(\]\(|src=")(?!\w+:)([^)"#\s]+)(#[^)"\s]*)?')


def on_files(files, config):
    for source, name in COPIED.items():
        files.append(File.generated(config, name, abs_src_path=str(ROOT / source)))
    files.append(File.generated(config, "tutorial.md", content=tutorial()))
    files.append(File.generated(config, "examples.md", content=examples()))


def on_page_markdown(markdown, page, **_):
    name = page.file.src_uri
    folder = "" if name in COPIED.values() else posixpath.dirname(f"docs/{name}")

    def in_site(link):
        target = posixpath.normpath(posixpath.join(folder, link[2]))
        place = PLACES.get(target, target.removeprefix("docs/"))
        anchor = "" if "#" in place else link[3] or ""
        return link[1] + posixpath.relpath(place, posixpath.dirname(name) or ".") + anchor

    generators = {"commands": commands, "presets": presets}
    markdown = LINK.sub(in_site, markdown)
    return re.sub(r"<!-- generated: (\w+) -->", lambda m: generators[m[1]](), markdown)


def fenced(language, code):
    return f"```{language}\n{code.strip()}\n```"


def tutorial():
    notebook = json.loads((ROOT / "docs/tutorial.ipynb").read_text(encoding="utf-8"))
    cells = [(cell["cell_type"], "".join(cell["source"])) for cell in notebook["cells"]]
    parts = [fenced("python", text) if kind == "code" else text for kind, text in cells]
    parts.insert(1, '<a href="tutorial.ipynb" download>Download it</a> to see its plots.')
    return "\n\n".join(parts)


def examples():
    parts = ["# Examples", "These scripts are in the folder `examples/` of a checkout."]
    for path in EXAMPLES:
        parts += [f"## {path.name}", fenced("python", path.read_text(encoding="utf-8"))]
    return "\n\n".join(parts)


def commands():
    from keras_capsnet.trainer.cli.parser import build_parser

    parser = build_parser()
    (group,) = (each for each in parser._actions if isinstance(each, argparse._SubParsersAction))
    parts = []
    for name in group.choices:
        with (
            mock.patch.dict(os.environ, COLUMNS="88", NO_COLOR="1"),
            contextlib.redirect_stdout(io.StringIO()) as printed,
            contextlib.suppress(SystemExit),
        ):
            parser.parse_args([name, "--help-all" if name == "train" else "--help"])
        parts += [f"## {name}", fenced("text", printed.getvalue())]
    return "\n\n".join(parts)


def presets():
    from keras_capsnet.models.capsnet import preset_network
    from keras_capsnet.recipe import PRESETS
    from keras_capsnet.schedules import highest_rate

    header = ("preset", "data", "input", "parameters", "augmentation", "schedule")
    rows = [header, ("---",) * len(header)]
    for name, preset in PRESETS.items():
        model, schedule = preset_network(name), preset.schedule
        changes = [f"{key} {value}" for key, value in vars(preset.augment).items() if value]
        if preset.augment.shift is None:
            changes.append(f"shift by {RELATIVE_SHIFTS[name]}")
        decay = "exponential decay" if schedule.decay == "paper" else "a cosine"
        training = (
            f"{schedule.epochs} epochs of {schedule.optimizer.title()}, learning rate "
            f"{highest_rate(model, schedule):.2g} with {decay}, "
            f"weight decay {schedule.weight_decay:g}"
        )
        shape, size = "×".join(map(str, model.input_shape[1:])), f"{model.count_params():,}"
        augmentation = ", ".join(changes).replace(" True", "") or "none"
        rows.append((f"`{name}`", f"`{preset.data.dataset}`", shape, size, augmentation, training))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
