# mypy: allow-untyped-decorators
"""A user's right-hand side, compiled to a C function over lanes for the solvers."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic, overload

from fastest._kernels.lanes import LANES
from fastest._kernels.ode.tuple_returns import TupleReturningCompiler
from fastest._kernels.ode.user_function import UserFunction, checked
from fastest._types import Floats

_POINTER = types.CPointer(types.float64)
_SIGNATURE = types.void(types.intp, _POINTER, _POINTER, _POINTER, _POINTER)
_AGREEMENT = 1e-9  # Numba's slopes differ from Python's by less, unless it changed the meaning.


class Equation(NamedTuple):
    """A node's values are the positional parameters of `function`, and then its `keywords`."""

    function: Callable[..., Any]
    states: int
    parameters: int
    keywords: tuple[str, ...] = ()

    def slopes(self, t: float, y: Floats, *values: float) -> Any:
        named = dict(zip(self.keywords, values[self.parameters :], strict=True))
        return self.function(t, y, *values[: self.parameters], **named)

    @property
    def values(self) -> int:
        return self.parameters + len(self.keywords)


class CompiledRhs(NamedTuple):
    """`f(width, t, y, theta, out)`. If `rhs` raises or miscounts, the first slope is NaN."""

    function: Any

    def run(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        return kernel(self.function.address, *arguments)


def compiled_rhs(equation: Equation) -> CompiledRhs | None:
    """None if Numba fails. It is compiled again whenever a value that it reads has changed."""
    if not isinstance(equation.function, FunctionType):
        return None
    return _compile(UserFunction(equation.function), *equation[1:])


@intrinsic
def call_rhs(_: Any, address: Any, width: Any, t: Any, y: Any, theta: Any, out: Any) -> Any:
    """Call the right-hand side at `address` on the first `width` lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        arrays = zip(signature.args[2:], args[2:], strict=True)
        values = [args[1], *(context.make_array(k)(context, builder, a).data for k, a in arrays)]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.void(types.intp, types.intp, t, y, theta, out), generate


def arbitrary(count: int) -> Floats:
    """Unequal numbers from ½ to 1, which most equations accept as states and as parameters."""
    return 1 - np.arange(1, count + 1) * np.sqrt(2) % 0.5


@lru_cache(maxsize=64)
def _compile(
    source: UserFunction, states: int, parameters: int, keywords: tuple[str, ...]
) -> CompiledRhs | None:
    equation = Equation(source.function, states, parameters, keywords)
    try:
        compiled = _over_lanes(source.jitted(pipeline_class=TupleReturningCompiler), equation)
    except Exception:  # Numba's refusals have no common base class.
        return None
    return None if _differs(compiled, equation) else CompiledRhs(compiled)


def _differs(compiled: Any, equation: Equation) -> bool:
    """Whether Numba changed the meaning: its integers overflow, and its n ** -1 is 0."""
    states = equation.states
    point = arbitrary(1 + states + equation.values)
    lanes, found = point[:, None].repeat(LANES, axis=1), np.empty((states, LANES))
    arrays = lanes[:1], lanes[1:], lanes[1 + states :], found
    compiled.ctypes(1, *(array.ctypes.data_as(compiled.ctypes.argtypes[1]) for array in arrays))
    try:
        with np.errstate(all="ignore"):
            expected = equation.slopes(point[0], point[1 : 1 + states], *point[1 + states :])
            return not np.allclose(found[:, 0], expected, _AGREEMENT, atol=0, equal_nan=True)
    except Exception:  # The point is outside its domain, and shows nothing.
        return False


def _over_lanes(rhs: Callable[..., Any], equation: Equation) -> Any:
    states, values = equation.states, equation.values
    defaults, arrange = _arrangement(equation)

    # Apart from the loop, which would not vectorise with a `try` in it.
    @checked
    def in_lane(lane: int, t: Any, y: Any, theta: Any, out: Any) -> None:
        state = numba.carray(_on_stack(states), states)
        for i in range(states):
            state[i] = y[i * LANES + lane]
        arguments = arrange((t[lane], state, *_gather(theta, lane, values), *defaults))
        try:
            _scatter(rhs(*arguments), out, lane, states)
        except Exception:
            out[lane] = np.nan

    def over_lanes(width: int, t: Any, y: Any, theta: Any, out: Any) -> None:
        for lane in range(width):
            in_lane(lane, t, y, theta, out)

    return numba.cfunc(_SIGNATURE, error_model="numpy")(over_lanes)


def _arrangement(equation: Equation) -> tuple[tuple[object, ...], Callable[..., Any]]:
    """The defaults that a call needs, and an intrinsic that sorts (t, y, *values, *defaults).

    The order is that of the compiled copy: the named arguments, keywords included, and then *args.
    """
    signature = inspect.signature(equation.function, follow_wrapped=False)
    positional, given = 2 + equation.parameters, 2 + equation.values
    named = dict(zip(equation.keywords, range(positional, given), strict=True))
    places = signature.bind(*range(positional), **named).arguments
    order: list[int] = []
    defaults: list[object] = []
    for name, argument in sorted(
        signature.parameters.items(), key=lambda item: item[1].kind == item[1].VAR_POSITIONAL
    ):
        if argument.kind == argument.VAR_POSITIONAL:
            order += places.get(name, ())
        elif name in places:
            order.append(places[name])
        else:
            order.append(given + len(defaults))
            defaults.append(argument.default)

    @intrinsic
    def arrange(_: Any, values: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            items = [builder.extract_value(args[0], place) for place in order]
            result = context.make_tuple(builder, signature.return_type, items)
            return impl_ret_borrowed(context, builder, signature.return_type, result)

        return types.Tuple([values[place] for place in order])(values), generate

    return tuple(defaults), arrange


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
