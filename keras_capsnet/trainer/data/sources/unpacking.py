"""Unpacking a zip or tar archive, within limits, into a temporary folder."""

import atexit
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from keras_capsnet.errors import UserError
from keras_capsnet.utils.progress import progress_bar

ENDINGS = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")

MAX_UNPACKED_BYTES = 20_000_000_000
MAX_ENTRIES = 2_000_000

_UTF8_FLAG = 0x800
_UNICODE_PATH = re.compile(rb"up(..)\x01(....)", re.DOTALL)
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)


class _Entry(NamedTuple):
    name: str
    size: int
    #: `None` for a folder.
    open: Callable[[], Any] | None


def unpacked(path: Path) -> Path:
    """Return a temporary folder with the archive's files. Every entry is checked first."""
    is_zip = path.suffix.lower() == ".zip"
    try:
        with zipfile.ZipFile(path) if is_zip else tarfile.open(path) as archive:
            entries = _checked(path, (_zip_entries if is_zip else _tar_entries)(archive))
            scratch = Path(tempfile.mkdtemp(prefix="keras-capsnet-"))
            atexit.register(shutil.rmtree, scratch, ignore_errors=True)
            folder = scratch / path.name  # Messages then show where a file came from.
            folder.mkdir()
            with progress_bar(f"Unpacking {path.name}", len(entries), "file") as bar:
                for entry in entries:
                    _write(folder.joinpath(*PureWindowsPath(entry.name).parts), entry)
                    bar.update()
    except FileExistsError as error:
        name = Path(error.filename).relative_to(folder)
        raise UserError(f"{path} holds the name {str(name)!r} twice. Pack it again.") from None
    except UserError:
        raise
    except (*_DAMAGE, RuntimeError, OSError, ValueError) as error:
        raise UserError(f"Cannot unpack {path}: {error}") from None
    return folder


def _zip_entries(archive: Any) -> Iterator[_Entry]:
    for info in archive.infolist():
        name = info.orig_filename if info.flag_bits & _UTF8_FLAG else _unflagged_name(info)
        is_folder = name.endswith(("/", "\\"))
        yield _Entry(name, info.file_size, None if is_folder else partial(archive.open, info))


def _unflagged_name(info: zipfile.ZipInfo) -> str:
    """Windows writes code page 437, some tools add a field of UTF-8, and macOS just writes that."""
    stored = info.orig_filename.encode("cp437")
    field = _UNICODE_PATH.search(info.extra)
    if field and field[2] == zlib.crc32(stored).to_bytes(4, "little"):
        stored = info.extra[field.end() : field.end(1) + int.from_bytes(field[1], "little")]
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return info.orig_filename


def _tar_entries(archive: Any) -> Iterator[_Entry]:
    for info in archive:
        if not (info.isfile() or info.isdir()):
            raise tarfile.TarError(f"{info.name!r} is a link or a device. Unpack it yourself.")
        yield _Entry(
            info.name, info.size, None if info.isdir() else partial(archive.extractfile, info)
        )
    if archive.fileobj.tell() <= archive.offset:  # `tarfile` misses a lost end marker.
        raise EOFError("it is cut short")
    archive.fileobj.read(2**20)  # The checksum of a compressed file is tested at its end.


def _checked(path: Path, entries: Iterator[_Entry]) -> list[_Entry]:
    checked: list[_Entry] = []
    size = 0
    room = shutil.disk_usage(tempfile.gettempdir()).free
    for entry in entries:
        place = PureWindowsPath(entry.name)  # It knows both kinds of slash, and drives.
        if place.anchor or ".." in place.parts:
            raise UserError(f"{path} has the path {entry.name!r}, which leaves its folder.")
        checked.append(entry)
        if (size := size + entry.size) > MAX_UNPACKED_BYTES or len(checked) > MAX_ENTRIES:
            raise UserError(
                f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes or "
                f"{MAX_ENTRIES:,} files. If you trust it, unpack it yourself and give the folder."
            )
        if size > room:
            raise UserError(f"No room to unpack {path}. Set TMPDIR to a folder on a larger disk.")
    return checked


def _write(target: Path, entry: _Entry) -> None:
    (target.parent if entry.open else target).mkdir(parents=True, exist_ok=True)
    if entry.open:
        with entry.open() as source, target.open("xb") as copy:
            shutil.copyfileobj(source, copy)
