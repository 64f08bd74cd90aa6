"""How every kernel is compiled."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, NoReturn, TypeVar

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher

from fastest._kernels.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])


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
        dispatcher._cache = KernelCache(dispatcher.py_func)
    return dispatcher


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
