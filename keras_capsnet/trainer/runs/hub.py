"""Runs on the Hugging Face Hub, which are named hf://USER/NAME or hf://USER/NAME@REVISION."""

import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from keras_capsnet.errors import UserError

# These hold only data. A SavedModel is a program, so it is made anew from the model.
_FILES = [
    *("model.keras", "config.json", "metrics.json", "history.csv", "predictions.csv"),
    *("samples.csv", "fold_scores.npy", "trained_on.npy", "trained_on.npz"),
]


def is_on_hub(path: Path) -> bool:
    return path.parts[:1] == ("hf:",)


def local(path: Path) -> Path:
    """Return the place of a run on this machine. One on the Hub is downloaded once."""
    if not is_on_hub(path):
        return path.expanduser()
    name = "/".join(path.parts[1:])
    found = re.fullmatch(r"(\w[\w.-]*)/(\w[\w.-]*)(?:@(.+))?", name)
    if not found:
        raise UserError(f"hf://{name} must have the form hf://USER/NAME.")
    try:
        import huggingface_hub
    except ImportError:
        raise UserError("A run on the Hub needs this: pip install huggingface-hub") from None
    user, model, revision = found.groups()
    try:
        options = {"revision": revision, "allow_patterns": _FILES}
        snapshot = Path(huggingface_hub.snapshot_download(f"{user}/{model}", **options))
    except Exception as error:  # The network and the Hub have errors of their own.
        raise UserError(f"Cannot download hf://{name}: {str(error).splitlines()[0]}") from None
    if not (snapshot / "model.keras").exists():
        raise UserError(f"hf://{name} has no model.keras. Upload a run's folder there.")
    # The Hub's cache holds links to nameless files, and must not get a report.
    folder = huggingface_hub.cached_assets_path("keras-capsnet", user, snapshot.name) / model
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
            for file in filter(Path.exists, map(snapshot.joinpath, _FILES)):
                Path(draft, model).mkdir(exist_ok=True)
                shutil.copyfile(file, Path(draft, model, file.name))
            with suppress(OSError):  # Another process may have been faster.
                Path(draft, model).rename(folder)
    return folder if (folder / "config.json").exists() else folder / "model.keras"
