"""A compiler that reads `return [a, b]` and `return np.array([a, b])` as `return a, b`.

In an ODE's right-hand side that allocation would cost several times the rest of the solver.
"""

from collections import Counter
from typing import Any

from numba.core import ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions, find_callname, guard
from numba.core.untyped_passes import IRProcessing

_CONVERSIONS = [("array", "numpy"), ("asarray", "numpy")]


class TupleReturningCompiler(CompilerBase):  # type: ignore[misc]
    """Numba's usual passes, after `_ReturnTuples`."""

    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_ReturnTuples, IRProcessing)
        passes.finalize()
        return [passes]


@register_pass(mutates_CFG=False, analysis_only=False)
class _ReturnTuples(FunctionPass):  # type: ignore[misc]
    _name = "fastest_return_tuples"

    def __init__(self) -> None:  # Abstract in the base class.
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = state.func_ir
        code._definitions = build_definitions(code.blocks)
        body = [statement for block in code.blocks.values() for statement in block.body]
        mentions = Counter(variable.name for line in body for variable in line.list_vars())
        used_once = {
            line.target.name: line
            for line in body
            if isinstance(line, ir.Assign) and mentions[line.target.name] == 2
        }
        chains = [_chain(code, used_once, end.value) for end in body if isinstance(end, ir.Return)]
        if not all(chains):  # Every return must keep the same type.
            return False
        for chain in chains:
            display = chain[-1].value
            chain[-1].value = ir.Expr.build_tuple(display.items, display.loc)
            for line in chain:
                if getattr(line.value, "op", None) == "call":
                    line.value = line.value.args[0]
        code._definitions = build_definitions(code.blocks)
        return True


def _chain(code: Any, used_once: dict[str, Any], variable: Any) -> list[Any]:
    """The assignments from `variable` back to a list or tuple that nothing else sees, if any."""
    chain = []
    while line := used_once.get(variable.name):
        chain.append(line)
        value, operation = line.value, getattr(line.value, "op", None)
        if operation in ("build_list", "build_tuple"):
            return chain
        if isinstance(value, ir.Var):
            variable = value
        elif operation == "cast":
            variable = value.value
        elif operation == "call" and len(value.args) == 1 and not value.kws:
            if guard(find_callname, code, value) not in _CONVERSIONS:
                break
            variable = value.args[0]
        else:
            break
    return []
