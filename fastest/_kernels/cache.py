"""Compiled kernels on disk: one file for each kernel, signature and CPU, and no index.

Numba's own cache watches only a function's own file, and its index can point to the wrong machine
code after a failed write or a race. Here a file's name is a digest of all that its code depends on,
and the file begins with a checksum.
"""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, config, serialize
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from fastest._files import whole_file

_VERSIONS = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """It reads Numba's folders in their order, as far as the first that it can write to."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._prefix = f"{function.__module__.rpartition('.')[2]}.{function.__name__}-"
        self._stamp = _stamp(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole compiler, though machine code needs only the runtime.
        rtsys.initialize(context)
        payload = self._payload(signature, context)
        return CompileResult._rebuild(context, *payload) if payload else None

    def holds(self, signature: Any, context: Any) -> bool:
        return self._payload(signature, context) is not None

    def writable_folder(self) -> Path | None:
        locator = next(filter(_is_writable, self._locators()), None)
        return Path(locator.get_cache_path()) if locator else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        folder = self.writable_folder()
        if folder is None or compiled.library.has_dynamic_globals:  # Addresses in this process
            return
        data = serialize.dumps((signature, compiled._reduce()))
        with suppress(OSError):  # A full disk should cost a compilation, not the result.
            with whole_file(folder / self._file_name(signature, compiled.codegen)) as file:
                file.write(hashlib.sha256(data).digest() + data)
            for path in folder.glob(f"{self._prefix}*.nb[ci]"):
                if self._stamp not in path.name:
                    path.unlink(missing_ok=True)

    def _payload(self, signature: Any, context: Any) -> tuple[Any, ...] | None:
        name = self._file_name(signature, context.codegen())
        for locator in self._locators():
            if payload := _read(Path(locator.get_cache_path(), name), signature):
                return payload
            if _is_writable(locator):
                break
        return None

    def _file_name(self, signature: Any, codegen: Any) -> str:
        captured = [cell.cell_contents for cell in self._function.__closure__ or ()]
        target = codegen.magic_tuple(), _VERSIONS, config.BOUNDSCHECK
        key = repr((signature, target, self._function.__code__.co_firstlineno)).encode()
        return f"{self._prefix}{self._stamp}-{_digest(key + serialize.dumps(captured))}.nbc"

    def _locators(self) -> Iterator[Any]:
        source = self._function, self._function.__code__.co_filename
        if config.CACHE_DIR:
            yield caching.UserProvidedCacheLocator(*source)
        yield caching.InTreeCacheLocator(*source)
        yield caching.UserWideCacheLocator(*source)


@cache
def _stamp(module: str) -> str:
    """A hash of a kernel module's source, and of every module of ours that it imports."""
    source = Path(__file__).parents[2].joinpath(*module.split(".")).with_suffix(".py").read_bytes()
    imported = re.findall(r"from (fastest\.(?:_types|_kernels\.\S+)) import", source.decode())
    return _digest(source + "".join(map(_stamp, imported)).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]  # Windows limits the length of a path.


def _read(path: Path, signature: Any) -> tuple[Any, ...] | None:
    """None if the file is missing or damaged, or is for other types that only print alike."""
    with suppress(OSError, ImportError, AttributeError):  # A type's class may have moved.
        content = path.read_bytes()
        checksum, data = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(data).digest():
            saved, payload = pickle.loads(data)
            return payload if saved == signature else None
    return None


def _is_writable(locator: Any) -> bool:
    try:
        locator.ensure_cache_path()
    except OSError:
        return False
    return True
