"""The commands in the guides run."""

import re
import shlex
import shutil
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from scipy.io import wavfile

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.mark.slow
def test_own_images(cli, tiny, write_digit_folders, tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    pets = write_digit_folders(tmp_path / "pets", {0: "cats", 1: "dogs"})
    write_digit_folders(tmp_path / "birds", {2: "owls", 3: "wrens"})
    shutil.copytree(pets / "cats", "new-photos")
    shutil.copy(pets / "cats/00.png", pets / "cats/IMG_0001.JPG")
    shutil.copy(pets / "dogs/00.png", pets / "dogs/rex, asleep.png")
    Path("recordings").mkdir()
    for label, person, take in np.ndindex(2, 5, 2):
        sound = rng.integers(-999, 999, 64, "int16")
        wavfile.write(f"recordings/{('yes', 'no')[label]}_person{person}_{take}.wav", 8000, sound)
    _, table = blocks("guides/data.md", "csv")  # The first is a manifest, which `inspect` writes.
    more = "".join(f"{kind}s/{i:02}.png,{kind}\n" for kind in ("cat", "dog") for i in range(1, 9))
    (pets / "labels.csv").write_text(table + more)

    outputs = []
    for line in "".join(blocks("guides/data.md", "sh")).splitlines():
        _, command, *arguments = shlex.split(line.partition(" > ")[0])
        quick = [*tiny, "--no-decoder", "--epochs", 1] if command == "train" else []
        outputs.append(cli(command, *arguments, *quick).out)
    assert sum("Test accuracy" in output for output in outputs) == 4
    assert any(output.startswith("file,label,score\nnew-photos/00.png,") for output in outputs)


@pytest.mark.slow
def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(DOCS / "tutorial.ipynb", 4)
    nbclient.execute(notebook, cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 6
    assert "answer: 5" in printed
    assert int(re.search(r"(\d+)% of the test images", printed)[1]) >= 90
