# mypy: allow-untyped-decorators
"""A user's right-hand side, compiled to a C function over lanes for `ode.integrate`."""

import warnings
from collections.abc import Callable
from functools import lru_cache
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from fastest._kernels.jit import kernel
from fastest._kernels.lanes import LANES
from fastest._kernels.tuple_returns import TupleReturningCompiler
from fastest._kernels.user_function import UserFunction, checked
from fastest._types import Floats

_POINTER = types.CPointer(types.float64)
_SIGNATURE = types.void(types.intp, _POINTER, _POINTER, _POINTER, _POINTER)


def compiled_rhs(rhs: Callable[..., Any], states: int, parameters: int) -> Any:
    """An object whose `address` is that of `f(width, t, y, theta, out)`, or None if Numba fails.

    Where `rhs` raises, or returns the wrong number of slopes, the first slope is NaN. It is
    compiled again whenever a value that it reads has changed.
    """
    function = getattr(rhs, "py_func", rhs)  # Numba's own copy may hold stale globals.
    if not isinstance(function, FunctionType):
        return None
    return _compile(UserFunction(function), states, parameters)


@intrinsic
def call_rhs(_: Any, address: Any, width: Any, t: Any, y: Any, theta: Any, out: Any) -> Any:
    """Call the right-hand side at `address` on the first `width` lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        arrays = zip(signature.args[2:], args[2:], strict=True)
        values = [args[1], *(context.make_array(k)(context, builder, a).data for k, a in arrays)]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.void(types.intp, types.intp, t, y, theta, out), generate


def sampled(rhs: Any, times: Floats, states: int, parameters: int) -> Floats:
    """The slopes of a Python or compiled `rhs` at an arbitrary state and node: (times, states)."""
    y, theta = np.split(np.random.default_rng(0).uniform(0.5, 1, states + parameters), [states])
    out = np.empty((len(times), states))
    if hasattr(rhs, "address"):
        y, theta = (values[:, None].repeat(LANES, axis=1) for values in (y, theta))
        _sample(rhs.address, times, y, theta, np.empty_like(y), out)
    else:
        params = tuple(theta)
        for j, t in enumerate(times.tolist()):
            out[j] = rhs(t, y.copy(), *params)
    return out


@kernel
def _sample(rhs: int, times: Floats, y: Floats, theta: Floats, slopes: Floats, out: Floats) -> None:
    for first in range(0, len(times), LANES):
        width = min(LANES, len(times) - first)
        call_rhs(rhs, width, times[first:], y, theta, slopes)
        for lane in range(width):
            for i in range(len(y)):
                out[first + lane, i] = slopes[i, lane]


@lru_cache(maxsize=64)
def _compile(source: UserFunction, states: int, parameters: int) -> Any:
    with warnings.catch_warnings(action="ignore"):
        try:
            rhs = source.jitted(pipeline_class=TupleReturningCompiler)
            compiled = _over_lanes(rhs, states, parameters)
        except Exception:  # Numba's refusals have no common base class.
            return None
        return None if _differs(compiled, source.function, states, parameters) else compiled


def _differs(compiled: Any, function: FunctionType, states: int, parameters: int) -> bool:
    """Whether Numba changed the meaning: its integers overflow, and its n ** -1 is 0."""
    try:
        found, expected = (
            sampled(f, np.array([0.8]), states, parameters) for f in (compiled, function)
        )
        return not np.allclose(found, expected, rtol=1e-9, atol=0, equal_nan=True)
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
