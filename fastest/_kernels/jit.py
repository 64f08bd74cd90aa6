"""How every kernel is compiled and cached."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _stamp(module: str) -> str:
    """A hash of a kernel module's source, and of every kernel module that it imports."""
    source = Path(__file__).parent.joinpath(*module.split(".")[2:]).with_suffix(".py").read_bytes()
    imported = re.findall(r"from (fastest\._kernels\.\S+) import", source.decode())
    return hashlib.sha256(source + "".join(map(_stamp, imported)).encode()).hexdigest()


class _PackageCache(FunctionCache):  # type: ignore[misc]
    """A cache that goes stale when a piece's file changes; Numba's watches one file only."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = IndexDataCacheFile(
            self.cache_path, self._impl.filename_base, source_stamp=_stamp(function.__module__)
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole compiler, though machine code needs only the runtime.
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk should cost a compilation, not the result.
            super().save_overload(signature, compiled)


class _PieceLibrary(JITCodeLibrary):  # type: ignore[misc]
    """LLVM code that is optimised, and becomes machine code, only as part of a kernel."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _PieceCompiler(Compiler):  # type: ignore[misc]
    """Numba would optimise a piece and its callees anew at each level of calls."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        state.flags.no_compile = state.flags.no_cpython_wrapper = True
        state.library = _PieceLibrary(state.targetctx.codegen(), function.__qualname__)
        result = super().compile_extra(function)
        result.target_context.insert_user_function(result.fndesc, result.fndesc, [result.library])
        return result._replace(entry_point=result.fndesc)


class _Piece(CPUDispatcher):  # type: ignore[misc]
    """It has no machine code of its own, so Python's rare calls go to an ordinary twin."""

    @cached_property
    def twin(self) -> Any:
        return _compile(self.py_func, **self.options)

    def __call__(self, *arguments: Any) -> Any:
        return self.twin(*arguments)

    def _insert(self, *entry: Any) -> None:
        pass


def kernel(function: Function) -> Function:
    """An entry point for Python, cached on disk: serial, strict IEEE arithmetic, no GIL."""
    return _cached(_compile(function))


def lean_kernel(function: Function) -> Function:
    """A kernel that cannot allocate, and so need not count references to its many small views."""
    return _cached(_compile(function, _nrt=False))


def piece(function: Function) -> Function:
    """A part of a kernel, cached only within its callers."""
    return _piece(function)


def lean(function: Function) -> Function:
    """A piece that counts no references, nor do its callees. It must not make or return arrays."""
    return _piece(function, _nrt=False)


def inlined(function: Function) -> Function:
    """A piece that LLVM must inline, so that the loop around it can vectorise."""
    return _piece(function, forceinline=True)


def summing(function: Function) -> Function:
    """A piece whose sums may be reordered, so that they vectorise. NaN still propagates."""
    return _piece(function, fastmath={"reassoc", "contract"})


def _piece(function: Function, **options: Any) -> Function:
    dispatcher: Any = _compile(function, pipeline_class=_PieceCompiler, **options)
    if isinstance(dispatcher, CPUDispatcher):  # Not with the JIT switched off
        dispatcher.__class__, dispatcher.options = _Piece, options
    return dispatcher


def _cached(dispatcher: Any) -> Any:
    if isinstance(dispatcher, CPUDispatcher):
        with suppress(RuntimeError):  # No writable folder: compile in each process.
            dispatcher._cache = _PackageCache(dispatcher.py_func)
    return dispatcher


def _compile(function: Function, fastmath: set[str] | bool = False, **options: Any) -> Function:
    # `fastmath` is always spelt out, or a callee would inherit its first caller's.
    return numba.njit(
        function,
        nogil=True,
        error_model="numpy",
        fastmath=fastmath,
        no_cfunc_wrapper=True,
        **options,
    )
