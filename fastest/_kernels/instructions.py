"""Machine instructions that Python has no name for. Only compiled code can call them."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic


def _fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        double = args[0].type
        kind = ir.FunctionType(double, [double] * 3)
        return builder.call(builder.module.declare_intrinsic("llvm.fmuladd", [double], kind), args)

    return types.float64(types.float64, types.float64, types.float64), emit


def _bit_cast(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(args[0], context.get_value_type(signature.return_type))


def _as_bits(context: Any, x: Any) -> Any:
    return types.uint64(types.float64), _bit_cast


def _as_float(context: Any, bits: Any) -> Any:
    return types.float64(types.uint64), _bit_cast


def _widen(context: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        module, blocks = builder.module, builder.function.blocks
        attributes = builder.function.attributes
        attributes.update(["noinline", '"prefer-vector-width"="512"'])
        attributes.alignstack = 64  # Or spilt vectors straddle cache lines.
        hint = module.add_metadata(["llvm.loop.interleave.count", ir.IntType(32)(2)])
        for place, block in enumerate(blocks):
            jump = block.terminator
            if isinstance(jump, ir.Branch) and jump.operands[0] in blocks[:place]:
                loop = ir.MDValue(module, [], str(len(module.metadata)))
                loop.operands = loop, hint  # LLVM knows a loop's node by this reference to itself.
                jump.set_metadata("llvm.loop", loop)

    return types.void(), emit


# a·b + c, fused where the CPU can. Spelling it out, rather than letting the compiler contract,
# keeps the vector and scalar copies of a loop equal to the last bit.
fma = cast(Callable[[float, float, float], float], intrinsic(_fma))
as_bits = cast(Callable[[float], np.uint64], intrinsic(_as_bits))
as_float = cast(Callable[[np.uint64], float], intrinsic(_as_float))
# A hint that each loop so far in this function take two of the CPU's widest vectors at a time. LLVM
# takes one where registers are short, so that the CPU waits on long chains of dependent steps, and
# only half of one on Intel's AVX-512. The hint is lost on a loop whose body ends in a call that
# returns nothing.
widen_loops_above = cast(Callable[[], None], intrinsic(_widen))
