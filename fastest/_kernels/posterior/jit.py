"""Compilation for kernels that never allocate, and pass arrays among many small pieces."""

from fastest._kernels import jit
from fastest._kernels.jit import Function


def kernel(function: Function) -> Function:
    """Counts no references to arrays, which would take half of the time. Pieces inherit this."""
    return _with_options(jit.kernel(function), _nrt=False)


def piece(function: Function) -> Function:
    return _with_options(jit.piece(function), no_cpython_wrapper=True)


def inlined(function: Function) -> Function:
    return _with_options(jit.inlined(function), no_cpython_wrapper=True)


def summing(function: Function) -> Function:
    return _with_options(jit.summing(function), no_cpython_wrapper=True)


def _with_options(dispatcher: Function, **options: bool) -> Function:
    getattr(dispatcher, "targetoptions", {}).update(options)  # There are none with the JIT off.
    return dispatcher
