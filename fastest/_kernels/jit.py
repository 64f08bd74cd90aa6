"""How every kernel is compiled and cached."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.registry import CPUDispatcher

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCES = sorted(Path(__file__).parent.rglob("*.py"))
_SOURCE_STAMP = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()


class _PackageCache(FunctionCache):  # type: ignore[misc]
    """A cache that goes stale when any kernel source changes; Numba's watches one file only."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = IndexDataCacheFile(
            self.cache_path, self._impl.filename_base, source_stamp=_SOURCE_STAMP
        )

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk should cost a compilation, not the result.
            super().save_overload(signature, compiled)


class _Piece(CPUDispatcher):  # type: ignore[misc]
    """Compiles faster for having no entry from Python, whose rare calls go to a twin."""

    @cached_property
    def twin(self) -> Any:
        return _compile(self.py_func, **self.options)

    def __call__(self, *arguments: Any) -> Any:
        return self.twin(*arguments)


def kernel(function: Function) -> Function:
    """An entry point for Python, cached on disk: serial, strict IEEE arithmetic, no GIL."""
    return _cached(_compile(function))


def lean_kernel(function: Function) -> Function:
    """A kernel that cannot allocate, and so need not count references to its many small views."""
    return _cached(_compile(function, _nrt=False))


def piece(function: Function) -> Function:
    """A part of a kernel, cached only within its callers."""
    return _piece(function)


def inlined(function: Function) -> Function:
    """A piece that LLVM must inline, so that the loop around it can vectorise."""
    return _piece(function, forceinline=True)


def summing(function: Function) -> Function:
    """A piece whose sums may be reordered, so that they vectorise. NaN still propagates."""
    return _piece(function, fastmath={"reassoc", "contract"})


def _piece(function: Function, **options: Any) -> Function:
    dispatcher: Any = _compile(function, no_cpython_wrapper=True, **options)
    if isinstance(dispatcher, CPUDispatcher):  # Not with the JIT switched off
        dispatcher.__class__, dispatcher.options = _Piece, options
    return dispatcher


def _cached(dispatcher: Any) -> Any:
    if isinstance(dispatcher, CPUDispatcher):
        with suppress(RuntimeError):  # No writable folder: compile in each process.
            dispatcher._cache = _PackageCache(dispatcher.py_func)
    return dispatcher


def _compile(function: Function, fastmath: set[str] | bool = False, **options: bool) -> Function:
    # `fastmath` is always spelt out, or a callee would inherit its first caller's.
    return numba.njit(
        function,
        nogil=True,
        error_model="numpy",
        fastmath=fastmath,
        no_cfunc_wrapper=True,
        **options,
    )
