"""Finding the picture that a cell of a table stands for."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from keras_capsnet.trainer.data.names import split_within
from keras_capsnet.trainer.data.sample_files import has_sample_ending, is_sample
from keras_capsnet.trainer.data.walking import walk
from keras_capsnet.utils.text import clean_name

#: Folders whose pictures only outline others of the same names.
OUTLINES = {"annotations", "mask", "masks", "segmentations"}

# A table may still have the ending from before its pictures were converted.
_BEFORE = re.compile(r"\.(dcm|jpe?g|png|tiff?|bmp)$")


class PictureFinder:
    """Turns cells into the names of files, relative to `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def exact(self, cell: str) -> str | None:
        """Return the name under which the file exists, whichever system wrote the table."""
        name = Path(os.path.normpath(cell.replace("\\", "/"))).as_posix()
        spellings = (name, unicodedata.normalize("NFD", name))
        # Unlike `Path.is_file`, this does not raise for a cell too long to be a name.
        return next((s for s in spellings if os.path.isfile(self.root / s)), None)  # noqa: PTH113

    def is_exact_sample(self, cell: str) -> bool:
        name = self.exact(cell)
        return name is not None and is_sample(self.root / name)

    def is_sample(self, cell: str) -> bool:
        return any(is_sample(self.root / name) for name in self.matches(cell))

    def matches(self, cell: str, split: str = "") -> list[str]:
        """Return the files that a cell may mean, also without its ending or its folders.

        Of several, masks are passed over, and those in a folder named after `split` are preferred.
        """
        if name := self.exact(cell):
            return [name]
        *folders, last = _parts(cell) or [""]
        found = [
            name
            for name in self._by_name.get(
                last if last in self._by_name else _BEFORE.sub("", last), []
            )
            if all(a == b for a, b in zip(_parts(name)[-2::-1], folders[::-1], strict=False))
        ]
        found = [name for name in found if not OUTLINES & set(_parts(name))] or found
        return [n for n in found if split in map(split_within, n.split("/")[:-1])] or found

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Every picture below the root, by its name with and without the ending."""
        index = defaultdict(list)
        for path in filter(has_sample_ending, walk(self.root)) if self.root.is_dir() else ():
            for key in {path.name, path.stem, path.stem.removesuffix(".nii")}:
                index[clean_name(key).casefold()].append(path.relative_to(self.root).as_posix())
        return index


def _parts(name: str) -> list[str]:
    parts = PurePosixPath(clean_name(name).casefold().replace("\\", "/")).parts
    return [part for part in parts if part not in ("/", "..")]
