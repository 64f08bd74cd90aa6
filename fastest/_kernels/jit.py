"""How every kernel is compiled."""

import gc
import multiprocessing
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, wraps
from typing import Any, NoReturn, TypeVar

import numba
from numba.core.compiler import Compiler, Flags
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from fastest._kernels.cache import KernelCache, PieceCache, PieceLibrary

Function = TypeVar("Function", bound=Callable[..., Any])


_DEFAULT_FLAGS = Flags().values()


class _Flags(Flags):  # type: ignore[misc]
    """Numba compares flags for each operator that it looks up, and would read them one by one."""

    def values(self) -> Any:
        return _DEFAULT_FLAGS | self._values


class _Compiler(Compiler):  # type: ignore[misc]
    """It makes the same code as Numba's own, sooner."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        _announce()
        self.state.flags = _Flags(self.state.flags)
        collecting = gc.isenabled()
        gc.disable()  # Compiling makes millions of objects, and nearly all stay until its end.
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class _PieceCompiler(_Compiler):
    """Numba would optimise a piece and its callees anew at each level of calls."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        state.flags.no_compile = state.flags.no_cpython_wrapper = True
        state.library = PieceLibrary(state.targetctx.codegen(), function.__qualname__)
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


class Kernel(CPUDispatcher):  # type: ignore[misc]
    """What Python calls. Other kernels call it `as_piece`, which needs no machine code."""

    @cached_property
    def as_piece(self) -> Any:
        return _piece(self.py_func, **self.piece_options)

    @property
    def _numba_type_(self) -> Any:
        return self.as_piece._numba_type_

    def compile(self, signature: tuple[Any, ...]) -> Any:
        """Read-only arrays, as from pandas or a mapped file, share the code of writable ones.

        Numba then cannot refuse a write to one. So kernels write only to arrays that the library
        has made for them, which `tests/signatures.py` checks.
        """
        usual = tuple(map(_writable, signature))
        with global_compiler_lock:
            entry = super().compile(usual)
            if usual != signature and signature not in self._aliases:
                self._aliases.add(signature)
                self._insert([kind._code for kind in signature], entry, False)
            return entry

    @cached_property
    def _aliases(self) -> set[tuple[Any, ...]]:
        return set()


def kernel(function: Function) -> Function:
    """An entry point for Python, cached on disk: serial, strict IEEE arithmetic, no GIL."""
    return _kernel(function)


def lean_kernel(function: Function) -> Function:
    """A kernel that cannot allocate, and so need not count references to its many small views."""
    return _kernel(function, _nrt=False)


def piece(function: Function) -> Function:
    """A part of a kernel. It is cached as LLVM code, for other kernels and other processes."""
    return _piece(function)


def lean(function: Function) -> Function:
    """A piece that counts no references, nor do its callees. It must not make or return arrays."""
    return _piece(function, _nrt=False)


def allocating(function: Function) -> Function:
    """A piece that may make arrays, even if a `lean` one calls it. It must not return them."""
    return _piece(function, _nrt=True)


def inlined(function: Function) -> Function:
    """A piece that LLVM must inline, so that the loop around it can vectorise."""
    return _piece(function, forceinline=True)


def summing(function: Function) -> Function:
    """A piece whose sums may be reordered, so that they vectorise. NaN still propagates."""
    return _piece(function, fastmath={"reassoc", "contract"})


def _piece(function: Function, **options: Any) -> Function:
    dispatcher: Any = _compile(function, pipeline_class=_PieceCompiler, **options)
    if isinstance(dispatcher, CPUDispatcher):  # Not with the JIT switched off
        dispatcher.__class__, dispatcher._cache = _Piece, PieceCache(function)
        dispatcher.options = options
    return dispatcher


def _kernel(function: Function, **options: Any) -> Function:
    dispatcher: Any = _compile(function, pipeline_class=_Compiler, **options)
    if isinstance(dispatcher, CPUDispatcher):
        dispatcher.__class__, dispatcher._cache = Kernel, KernelCache(function)
        dispatcher.piece_options = options
    return dispatcher


def _writable(kind: Any) -> Any:
    if isinstance(kind, numba.types.BaseTuple):
        return kind.from_types([*map(_writable, kind)], getattr(kind, "instance_class", tuple))
    return kind.copy(readonly=False) if isinstance(kind, numba.types.Array) else kind


@cache
def _announce() -> None:
    """Once, and only on a terminal. A pool's workers share their parent's, and stay silent."""
    with suppress(AttributeError, ValueError, OSError):  # No stream, or a closed one
        if sys.stderr.isatty() and not multiprocessing.parent_process():
            print("fastest: compiling kernels, which later runs will reuse", file=sys.stderr)


def _compile(function: Function, fastmath: set[str] | bool = False, **options: Any) -> Function:
    if numba.config.DISABLE_JIT:
        return _refusal(function)
    # `fastmath` is always spelt out, or a callee would inherit its first caller's.
    return numba.njit(
        function,
        nogil=True,
        error_model="numpy",
        fastmath=fastmath,
        no_cfunc_wrapper=True,
        **options,
    )


def _refusal(function: Function) -> Any:
    """Kernels use LLVM's own instructions, which Python cannot run. Importing them must work."""

    @wraps(function)
    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise RuntimeError("fastest needs Numba's compiler; unset NUMBA_DISABLE_JIT")

    return refuse
