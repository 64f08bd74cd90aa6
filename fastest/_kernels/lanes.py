# mypy: allow-untyped-decorators
"""Arithmetic on LANES numbers at once, for kernels that advance that many nodes side by side.

LLVM vectorises only innermost loops, through memory. A `Lanes` value stays in registers across a
sum or a recurrence. It takes + − * / with other lanes and with floats. Lanes mix only in `total`
and `greatest`, and all run the same instructions, so a node's result does not depend on its lane
or its neighbours.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
Lanes: TypeAlias = float  # For annotations: its arithmetic is written as a float's is.

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    """Numba's name for the LLVM vector."""


_LANES = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """LANES numbers of a C-ordered array, from `index` on. A missing last index is 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8, typ=_VECTOR)

    return _LANES(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`, for an array as in `load`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return types.void(array, index, _LANES), generate


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    """One number in every lane."""
    return _LANES(types.float64), lambda _, builder, __, args: _vector(builder, args[0])


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    return _LANES(_LANES), lambda _, builder, __, args: _llvm("sqrt")(builder, *args)


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes, in a fixed order."""
    return types.float64(_LANES), lambda _, builder, __, args: _fold(builder, args[0], _sum)


@intrinsic
def greatest(_: Any, value: Any) -> Any:
    return types.float64(_LANES), lambda _, builder, __, args: _fold(builder, args[0], _greater)


def _fold(builder: Any, vector: Any, emit: Callable[..., Any]) -> Any:
    while half := vector.type.count // 2:
        masks = (ir.VectorType(cgutils.int32_t, half)([*range(k, k + half)]) for k in (0, half))
        vector = emit(builder, *(builder.shuffle_vector(vector, vector, mask) for mask in masks))
    return builder.extract_element(vector, cgutils.int32_t(0))


def _sum(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=_FUSED)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, index_kind = signature.args[:2]
    if isinstance(index_kind, types.BaseTuple):
        indices = cgutils.unpack_tuple(builder, args[1])
    else:
        indices = [args[1]]
    array = context.make_array(kind)(context, builder, args[0])
    indices = [*indices, cgutils.intp_t(0)][: kind.ndim]
    first = cgutils.get_item_pointer(context, builder, kind, array, indices)
    return builder.bitcast(first, _VECTOR.as_pointer())


def _vector(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


def _llvm(name: str) -> Callable[..., Any]:
    def call(builder: Any, value: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
        return builder.call(function, [value])

    return call


def _define(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Teach Numba a function of two arguments, of which one may be a float."""
    operands = [(_LANES, _LANES), (_LANES, types.float64), (types.float64, _LANES)]

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *(_vector(builder, value) for value in args))

    type_callable(function)(lambda _: lambda a, b: _LANES if (a, b) in operands else None)
    for kinds in operands:
        lower_builtin(function, *kinds)(lower)


def maximum(a: Any, b: Any) -> Any:
    """The greater in each lane, or `a` if either is NaN. For kernels only."""


def minimum(a: Any, b: Any) -> Any:
    """The lesser in each lane, or `a` if either is NaN. For kernels only."""


_FUSED = ["contract"]
_define(operator.add, _sum)
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSED))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSED))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(maximum, _greater)
_define(minimum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), b, a))
