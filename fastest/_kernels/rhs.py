# mypy: allow-untyped-decorators
"""A user's right-hand side, compiled to a C function over lanes for `ode.integrate`."""

import warnings
from collections.abc import Callable
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from fastest._kernels.jit import kernel
from fastest._kernels.lanes import LANES, spread, store
from fastest._kernels.tuple_returns import TupleReturningCompiler
from fastest._kernels.user_function import UserFunction, checked
from fastest._types import Floats

_POINTER = types.CPointer(types.float64)
_SIGNATURE = types.void(types.intp, _POINTER, _POINTER, _POINTER, _POINTER)


class CompiledRhs(NamedTuple):
    """`f(width, t, y, theta, out)`. If `rhs` raises or miscounts, the first slope is NaN."""

    function: Any

    def run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        kernel(self.function.address, *arguments)


def compiled_rhs(rhs: Callable[..., Any], states: int, parameters: int) -> CompiledRhs | None:
    """None if Numba fails. It is compiled again whenever a value that it reads has changed."""
    if not isinstance(rhs, FunctionType):
        return None
    return _compile(UserFunction(rhs), states, parameters)


@intrinsic
def call_rhs(_: Any, address: Any, width: Any, t: Any, y: Any, theta: Any, out: Any) -> Any:
    """Call the right-hand side at `address` on the first `width` lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        arrays = zip(signature.args[2:], args[2:], strict=True)
        values = [args[1], *(context.make_array(k)(context, builder, a).data for k, a in arrays)]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.void(types.intp, types.intp, t, y, theta, out), generate


def arbitrary(states: int, parameters: int) -> list[Floats]:
    """A state and a node, which most equations accept."""
    return np.split(np.random.default_rng(0).uniform(0.5, 1, states + parameters), [states])


@kernel
def sample(rhs: int, times: Floats, y: Floats, theta: Floats, out: Floats) -> None:
    """out[:, j] = the slopes at times[j]. Their number is a multiple of LANES."""
    lanes = np.empty((1 + 2 * len(y) + len(theta), LANES))
    t, slopes, point = lanes[0], lanes[1 : 1 + len(y)], lanes[1 + len(y) :]
    for i in range(len(point)):
        store(point, i, spread(y[i] if i < len(y) else theta[i - len(y)]))
    node = point[len(y) :]
    for first in range(0, len(times), LANES):
        for lane in range(LANES):
            t[lane] = times[first + lane]
        call_rhs(rhs, LANES, t, point, node, slopes)
        for i in range(len(y)):
            for lane in range(LANES):
                out[i, np.uint64(first + lane)] = slopes[i, lane]


@lru_cache(maxsize=64)
def _compile(source: UserFunction, states: int, parameters: int) -> CompiledRhs | None:
    with warnings.catch_warnings(action="ignore"):
        try:
            rhs = source.jitted(pipeline_class=TupleReturningCompiler)
            compiled = _over_lanes(rhs, states, parameters)
        except Exception:  # Numba's refusals have no common base class.
            return None
        is_faithful = not _differs(compiled, source.function, states, parameters)
    return CompiledRhs(compiled) if is_faithful else None


def _differs(compiled: Any, function: FunctionType, states: int, parameters: int) -> bool:
    """Whether Numba changed the meaning: its integers overflow, and its n ** -1 is 0."""
    (y, theta), found = arbitrary(states, parameters), np.empty((states, LANES))
    sample(compiled.address, np.full(LANES, 0.8), y, theta, found)
    try:
        return not np.allclose(
            found[:, 0], function(0.8, y, *theta), rtol=1e-9, atol=0, equal_nan=True
        )
    except Exception:  # The point is outside its domain, and shows nothing.
        return False


def _over_lanes(rhs: Callable[..., Any], states: int, parameters: int) -> Any:
    # Apart from the loop, which would not vectorise with a `try` in it.
    @checked
    def in_lane(lane: int, t: Any, y: Any, theta: Any, out: Any) -> None:
        state = numba.carray(_on_stack(states), states)
        for i in range(states):
            state[i] = y[i * LANES + lane]
        arguments = (t[lane], state, *_gather(theta, lane, parameters))
        try:
            _scatter(rhs(*arguments), out, lane, states)
        except Exception:
            out[lane] = np.nan

    def over_lanes(width: int, t: Any, y: Any, theta: Any, out: Any) -> None:
        for lane in range(width):
            in_lane(lane, t, y, theta, out)

    return numba.cfunc(_SIGNATURE, error_model="numpy")(over_lanes)


@intrinsic(prefer_literal=True)
def _on_stack(_: Any, size: Any) -> Any:
    """Room for `size` floats, which LLVM can keep in registers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(
            builder, context.get_data_type(types.float64), size.literal_value
        )

    return _POINTER(size), generate


@intrinsic(prefer_literal=True)
def _gather(_: Any, rows: Any, lane: Any, count: Any) -> Any:
    """One lane of `count` rows, as a tuple."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.gep(args[0], [args[1]], inbounds=True)
        places = [
            cgutils.gep_inbounds(builder, first, i * LANES) for i in range(count.literal_value)
        ]
        values = [builder.load(place) for place in places]
        return context.make_tuple(builder, signature.return_type, values)

    return types.UniTuple(types.float64, count.literal_value)(rows, types.intp, count), generate


@intrinsic
def _as_floats(_: Any, values: Any) -> Any:
    """A tuple such as (0, y[1]), with all its entries cast to float."""
    floats = types.UniTuple(types.float64, len(values))
    return floats(floats), lambda _, builder, __, args: args[0]


def _scatter(slopes: Any, out: Any, lane: int, states: int) -> None:
    """Store a number, tuple, list or array in one lane."""


@overload(_scatter, jit_options={"forceinline": True, "no_cpython_wrapper": True})
def _scatter_for(slopes: Any, out: Any, lane: int, states: int) -> Callable[..., None]:
    def number(slopes: Any, out: Any, lane: int, states: int) -> None:
        _scatter((slopes,), out, lane, states)

    def mixed_tuple(slopes: Any, out: Any, lane: int, states: int) -> None:
        _scatter(_as_floats(slopes), out, lane, states)

    def sequence(slopes: Any, out: Any, lane: int, states: int) -> None:
        if len(slopes) != states:
            out[lane] = np.nan
            return
        for i in range(states):
            out[i * LANES + lane] = float(slopes[i])

    if isinstance(slopes, types.Number):
        return number
    return mixed_tuple if isinstance(slopes, types.Tuple) else sequence
