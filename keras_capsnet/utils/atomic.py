"""Files that are replaced whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from keras_capsnet.errors import UserError

#: Names a file or folder that is still being written.
DRAFT_PREFIX = ".partial-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Lend a hidden name beside `path`. What is written there then takes the place of `path`."""
    draft = path.with_name(f"{DRAFT_PREFIX}{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        sync(draft)
        draft.replace(path)
        sync(path.parent)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of entries, has reached the disk."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def require_utf8(path: Path) -> None:
    """Raise for a path that TensorFlow cannot write to, though Python can."""
    if any("\ud800" <= letter <= "\udfff" for letter in str(path)):
        raise UserError(f"TensorFlow cannot write to {str(path)!a}, which is not UTF-8. Rename it.")
