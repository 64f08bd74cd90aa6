"""Rules that keep the shortcuts of jit.py safe."""

import dis
import pkgutil
import typing
from importlib import import_module

from numba.core.registry import CPUDispatcher

from fastest import _kernels
from fastest._types import Bools, Floats, Ints

MODULES = [
    import_module(module.name)
    for module in pkgutil.walk_packages(_kernels.__path__, "fastest._kernels.")
    if not module.name.endswith("gpu")
]
COMPILED = {f for m in MODULES for f in vars(m).values() if isinstance(f, CPUDispatcher)}


def holds_arrays(kind):
    if kind in (Bools, Floats, Ints):
        return True
    parts = typing.get_type_hints(kind).values() if hasattr(kind, "_fields") else ()
    return any(map(holds_arrays, (*parts, *typing.get_args(kind))))


def calls(function, counts, seen):
    """Each call of a piece: whether its caller counts references, and whether it does itself."""
    plain = function.py_func
    names = (step.argval for step in dis.get_instructions(plain) if step.opname == "LOAD_GLOBAL")
    for callee in map(plain.__globals__.get, names):
        if isinstance(callee, CPUDispatcher):
            callee = getattr(callee, "as_piece", callee)
            call = callee, counts, callee.options.get("_nrt", counts)
            if call not in seen:
                seen.add(call)
                calls(callee, call[2], seen)
    return seen


def test_no_array_is_returned_to_both_lean_and_counting_code():
    # A piece is compiled once, as its first caller was. The other kind would leak or free twice.
    seen, kinds = set(), {}
    for kernel in (f for f in COMPILED if not hasattr(f, "options")):
        calls(kernel, kernel.targetoptions.get("_nrt", True), seen)
    for piece, *counting in seen:
        if holds_arrays(typing.get_type_hints(piece.py_func)["return"]):
            kinds.setdefault(piece, set()).update(counting)
    assert {frozenset(found) for found in kinds.values()} == {frozenset([True]), frozenset([False])}
