"""Compiled code on disk: one file for each kernel or piece, signature and CPU, and no index.

Numba's own cache watches only a function's own file, and its index can point to the wrong machine
code after a failed write or a race. Here a file's name is a digest of all that its code depends on,
and the file begins with a checksum.
"""

import copy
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
from llvmlite import binding as llvm
from numba.core import caching, config, serialize
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompileResult, compile_result
from numba.core.runtime import rtsys

from fastest._files import whole_file

_VERSIONS = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """It reads Numba's folders in their order, as far as the first that it can write to."""

    _suffix = "nbc"

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._prefix = f"{function.__module__.rpartition('.')[2]}.{function.__name__}-"
        self._stamp = _stamp(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole compiler, though machine code needs only the runtime.
        rtsys.initialize(context)
        payload = self._payload(signature, context)
        return self._rebuilt(context, payload) if payload else None

    def holds(self, signature: Any, context: Any) -> bool:
        return self._payload(signature, context) is not None

    def writable_folder(self) -> Path | None:
        locator = next(filter(_is_writable, self._locators()), None)
        return Path(locator.get_cache_path()) if locator else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        folder = self.writable_folder()
        if folder is None or compiled.library.has_dynamic_globals:  # Addresses in this process
            return
        data = serialize.dumps((signature, self._reduced(compiled)))
        with suppress(OSError):  # A full disk should cost a compilation, not the result.
            with whole_file(folder / self._file_name(signature, compiled.codegen)) as file:
                file.write(hashlib.sha256(data).digest() + data)
            for path in folder.glob(f"{self._prefix}*.nb[cip]"):
                if self._stamp not in path.name:
                    path.unlink(missing_ok=True)

    def _reduced(self, compiled: Any) -> tuple[Any, ...]:
        return compiled._reduce()

    def _rebuilt(self, context: Any, payload: tuple[Any, ...]) -> Any:
        return CompileResult._rebuild(context, *payload)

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
        return (
            f"{self._prefix}{self._stamp}-{_digest(key + serialize.dumps(captured))}.{self._suffix}"
        )

    def _locators(self) -> Iterator[Any]:
        source = self._function, self._function.__code__.co_filename
        if config.CACHE_DIR:
            yield caching.UserProvidedCacheLocator(*source)
        yield caching.InTreeCacheLocator(*source)
        yield caching.UserWideCacheLocator(*source)


class PieceLibrary(JITCodeLibrary):  # type: ignore[misc]
    """LLVM code that is optimised, and becomes machine code, only as part of a kernel."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class PieceCache(KernelCache):
    """Kernels share most of their pieces, and translating those takes most of their time."""

    _suffix = "nbp"

    def _reduced(self, compiled: Any) -> tuple[Any, ...]:
        description = copy.copy(compiled.fndesc)
        description.typemap = description.calltypes = None  # Callers need neither.
        return compiled.library._final_module.as_bitcode(), description, compiled.signature

    def _rebuilt(self, context: Any, payload: tuple[Any, ...]) -> Any:
        bitcode, description, signature = payload
        library = PieceLibrary(context.codegen(), description.qualname)
        library._final_module = llvm.parse_bitcode(bitcode)
        library._finalize_final_module()
        return compile_result(
            target_context=context,
            typing_context=context.typing_context,
            library=library,
            entry_point=description,
            fndesc=description,
            signature=signature,
            objectmode=False,
            lifted=(),
        )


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
