"""Numbered folders that appear whole or not at all."""

import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from keras_capsnet.errors import UserError
from keras_capsnet.utils.atomic import DRAFT_PREFIX, sync

_STAGING_PREFIX = f"{DRAFT_PREFIX}export-"

# A staging folder this old belongs to a process that was killed.
_ABANDONED_SECONDS = 24 * 3600


def publish_version(base_dir: Path, write: Callable[[Path], None]) -> Path:
    """Have `write` fill a folder, and make that the next numbered version under `base_dir`."""
    with _staging(base_dir) as staging:
        write(staging)
        for path in (*staging.rglob("*"), staging):
            sync(path)
        while True:
            version = base_dir / str(_latest_version(base_dir) + 1)
            try:
                staging.rename(version)  # Fails if another exporter has taken the number.
            except OSError:
                if not version.exists():
                    raise
            else:
                sync(base_dir)
                return version


@contextmanager
def writing_to(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Turn a full disk, a missing permission or the like into a `UserError`."""
    import tensorflow as tf

    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror or error}") from error
    except (tf.errors.ResourceExhaustedError, tf.errors.OutOfRangeError) as error:
        reason = error.message.rpartition("; ")[2]  # It follows the name of a temporary file.
        raise UserError(f"Cannot write to {folder}: {reason}") from error


@contextmanager
def _staging(parent: Path) -> Iterator[Path]:
    """Lend a hidden folder in `parent`. Afterwards remove it, and the parents made for nothing."""
    staging = parent / f"{_STAGING_PREFIX}{uuid.uuid4().hex}"
    new_parents = []
    try:
        with writing_to(parent):
            new_parents = [folder for folder in staging.parents if not folder.exists()]
            staging.mkdir(parents=True)  # `tempfile` would hide it from other users' servers.
            _remove_abandoned(parent)
            yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        for folder in new_parents:
            with suppress(OSError):
                folder.rmdir()


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_STAGING_PREFIX}*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder)


def _latest_version(base_dir: Path) -> int:
    names = (entry.name for entry in base_dir.iterdir())
    return max((int(name) for name in names if name.isascii() and name.isdigit()), default=0)
