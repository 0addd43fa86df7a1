"""Finding the files of a case that has one for each channel, such as a_t1.nii and a_flair.nii."""

import re
from pathlib import Path

from keras_capsnet.errors import some
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing.formats.images import Unreadable


def around_channel(path: Path, contract: InputContract) -> tuple[str, str] | None:
    """Return what comes before and after a channel's name in a path, if it has one."""
    if not contract.channels_in_files:
        return None
    names = "|".join(map(re.escape, sorted(contract.channel_names, key=len, reverse=True)))
    start = len(str(path)) - len(str(Path(*path.parts[-2:])))
    found = re.compile(rf"(?<![^\W_])({names})(?![^\W_])").finditer(str(path), start)
    return next(((x.string[: x.start()], x.string[x.end() :]) for x in [*found][-1:]), None)


def files_of_case(path: Path, contract: InputContract) -> list[Path]:
    """Return the file of each channel, given any of them. Another file holds all by itself."""
    around = around_channel(path, contract)
    if not around:
        return [path]
    files = [Path(name.join(around)) for name in contract.channel_names]
    if lacking := [file for file in files if not file.exists()]:
        raise Unreadable(f"{path}: its case lacks the channel {some(lacking)}")
    return files


def case_named(path: Path, contract: InputContract) -> Path:
    """Return a file's path without its channel's name, unless that is all of its stem."""
    before, after = around_channel(path, contract) or (str(path), "")
    plain = Path(before.rstrip("_- ") + after)
    return path if plain.name.startswith(".") else plain
