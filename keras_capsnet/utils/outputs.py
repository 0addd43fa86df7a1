"""The rule for all outputs: they replace only our own files, and stay out of the user's data.

A file is known as ours by a signature in its content, and a folder by a hidden file in it.
"""

import mmap
from collections.abc import Iterable
from pathlib import Path

from keras_capsnet.errors import UserError

#: Where runs go by default. It may lie in a data set, because it is marked.
RUNS = Path("runs")

_MARKER = ".keras-capsnet"


def require_replaceable(path: Path, *signatures: str) -> None:
    """Raise if `path` is a file that holds none of the `signatures` of its kind of output."""
    if not path.is_file() or not path.stat().st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if all(content.find(each.encode()) < 0 for each in signatures):
            raise UserError(
                f"{path} exists, and keras-capsnet did not write it. Choose another name."
            )


def require_outside(path: Path, data_folders: Iterable[Path]) -> None:
    """Raise if `path` lies in a folder of data, unless it is in an output folder there."""
    target = path.resolve()
    for folder in map(Path.resolve, data_folders):
        if folder not in (target, *target.parents):
            continue
        branch = folder.joinpath(*target.relative_to(folder).parts[:1])
        if not is_output(branch) and (branch != RUNS.resolve() or branch.exists()):
            raise UserError(f"{path} lies among the data in {folder}. Choose a place outside it.")


def require_no_data_set(folder: Path) -> None:
    """Raise if a new subfolder of `folder` could be taken for one more class."""
    others = {file.parent for file in folder.glob("[!.]*/*") if file.is_file()}
    if sum(not is_output(each) for each in others) > 1:
        raise UserError(f"{folder} holds folders of other files. Choose a folder of its own.")


def make_output_folder(path: Path) -> None:
    """Make a folder that is never read as part of a data set. One that exists stays as it is."""
    if path.resolve().is_relative_to(RUNS.resolve()) and not RUNS.exists():
        RUNS.mkdir(exist_ok=True)
        (RUNS / _MARKER).touch()
    if not path.exists():
        path.mkdir(parents=True, exist_ok=True)
        (path / _MARKER).touch()


def is_output(folder: Path) -> bool:
    """Return whether a folder was made for outputs, or is a SavedModel."""
    return (folder / _MARKER).exists() or (folder / "saved_model.pb").exists()
