"""Compiling a kernel once, and keeping it in Numba's cache on disk."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba

from keras_capsnet import _compat
from keras_capsnet.errors import UserError
from keras_capsnet.ops.fast.kernel.lanes import OPTIONS
from keras_capsnet.utils.atomic import replacing

_one_at_a_time = threading.Lock()


def compiled(function: Callable[..., None], *arguments: Any) -> Callable[..., None]:
    """Return `function` in machine code, for arguments of the types of these."""
    signature = tuple(map(numba.typeof, arguments))
    with _one_at_a_time:
        return _compiled(function, signature)


@cache
def _compiled(function: Callable[..., None], signature: tuple[Any, ...]) -> Callable[..., None]:
    with _compat.light_numba_optimisation():
        with suppress(RuntimeError, OSError):  # No folder is writable, or the disk is full.
            return _through_the_cache(function, signature)
        return numba.njit(signature, **OPTIONS)(function)


def _through_the_cache(function: Callable[..., None], signature: tuple[Any, ...]) -> Any:
    """Numba would run a damaged file. So it is left only files that match our checksum."""
    kernel = numba.njit(cache=True, **OPTIONS)(function)
    name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
    folder = Path(kernel.stats.cache_path)
    seal = folder / f"{name}.sha256"

    def stored() -> list[Path]:
        return sorted(folder.glob(f"{name}-*.nb[ci]"))

    def checksum() -> bytes:
        files = [*sorted(Path(__file__).parent.glob("*.py")), *stored()]
        return hashlib.sha256(b"".join(path.read_bytes() for path in files)).digest()

    if not (seal.exists() and seal.read_bytes() == checksum()):
        for path in stored():
            path.unlink(missing_ok=True)
    kernel.compile(signature)
    if kernel.stats.cache_misses:
        with suppress(UserError), replacing(seal) as draft:
            draft.write_bytes(checksum())
    return kernel.overloads[signature].entry_point
