"""Finding the file that a cell of a table stands for."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from keras_capsnet.trainer.data.sources.masks import lies_among_masks
from keras_capsnet.trainer.data.sources.names import split_within
from keras_capsnet.trainer.data.sources.place import Place, stem_of
from keras_capsnet.utils.text import clean_name

_T = TypeVar("_T")

# A table may still have the ending from before its images were converted.
_OLD_ENDING = re.compile(r"\.(dcm|jpe?g|png|tiff?|bmp)$")


@dataclass(frozen=True)
class Finder:
    """Turns cells into the names of files, relative to `root`."""

    place: Place
    root: Path

    def exact(self, cell: str) -> str | None:
        """Return the name under which the file exists, whichever system wrote the table."""
        name = Path(os.path.normpath(cell.replace("\\", "/"))).as_posix()
        spellings = (name, unicodedata.normalize("NFD", name))
        # Unlike `Path.is_file`, this does not raise for a cell too long to be a name.
        return next((s for s in spellings if os.path.isfile(self.root / s)), None)  # noqa: PTH113

    def is_exact_sample(self, cell: str) -> bool:
        name = self.exact(cell)
        return name is not None and self.place.is_sample(self.root / name)

    def is_sample(self, cell: str) -> bool:
        return any(self.place.is_sample(self.root / name) for name in self.matches(cell))

    def matches(self, cell: str, split: str = "") -> list[str]:
        """Return the files that a cell may mean, also without its ending or its folders.

        Of several, masks are passed over, and those in a folder named after `split` are preferred.
        """
        if name := self.exact(cell):
            return [name]
        last, *folders = _parts_backwards(cell) or [""]
        found = self._by_name.get(last) or self._by_name.get(_OLD_ENDING.sub("", last), [])
        found = [
            name for name in found if all(map(str.__eq__, _parts_backwards(name)[1:], folders))
        ]

        def likelihood(name: str) -> tuple[bool, bool]:
            return not lies_among_masks(name), split in map(split_within, name.split("/")[:-1])

        return best(found, likelihood)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Every sample below the root, by its name with and without the ending."""
        index = defaultdict(list)
        for path in self.place.samples_in(self.root) if self.root.is_dir() else ():
            for key in {path.name, path.stem, stem_of(path)}:
                index[clean_name(key).casefold()].append(path.relative_to(self.root).as_posix())
        return index


def best(candidates: Iterable[_T], likelihood: Callable[[_T], Any]) -> list[_T]:
    """Return the candidates that share the highest likelihood."""
    scores = {each: likelihood(each) for each in candidates}
    highest = max(scores.values(), default=None)
    return [each for each in scores if scores[each] == highest]


def _parts_backwards(name: str) -> list[str]:
    parts = PurePosixPath(clean_name(name).casefold().replace("\\", "/")).parts
    return [part for part in reversed(parts) if part not in ("/", "..")]
