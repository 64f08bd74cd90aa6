"""A right-hand side as Python runs it: for what Numba cannot compile, and for its errors."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from fastest import _checks
from fastest._kernels.lanes import LANES
from fastest._kernels.ode.rhs import Equation
from fastest._kernels.ode.user_function import contents
from fastest._types import Floats

_C_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_ssize_t, *[ctypes.c_void_p] * 4)


def described(equation: Equation, node: Floats) -> str:
    values, count = node.tolist(), equation.parameters
    named = zip(equation.keywords, values[count:], strict=True)
    return f"the parameters {tuple(values[:count])}" + "".join(f", {k}={v}" for k, v in named)


def check_slopes(equation: Equation, t0: float, y0: Floats, theta: Floats) -> None:
    try:
        with np.errstate(all="ignore"):
            slopes = equation.slopes(t0, y0.copy(), *theta)
    except (IndexError, ValueError) as error:
        raise ValueError(
            f"rhs fails on y0 = {y0.tolist()} at {described(equation, theta)}: {error}. "
            "y0 needs a value for each state"
        ) from error
    if (found := _checks.floats("the result of rhs", slopes)).size != len(y0) or found.ndim > 1:
        raise ValueError(
            f"rhs must return {len(y0)} slopes, one for each of y0, not shape {found.shape}"
        )


class PythonRhs:
    """A stand-in for `CompiledRhs`, whose C function calls back into Python.

    Two are equal if they read the same values, so that what was found out about one can be reused.
    """

    def __init__(self, equation: Equation) -> None:
        self.error: BaseException | None = None  # The last that `rhs` raised
        self._equation, self._is_open = equation, False
        rhs = equation.slopes if equation.keywords else equation.function

        def over_lanes(width: int, t: int, y: int, theta: int, out: int) -> None:
            times, columns = _rows(t, 1)[:width, 0].tolist(), _rows(theta, equation.values).T
            points, slopes = _rows(y, equation.states).copy(), _rows(out, equation.states)
            for lane, arguments in enumerate(zip(times, points, *columns, strict=False)):
                try:
                    slopes[lane] = rhs(*arguments) if self._is_open else np.nan
                except BaseException as error:  # A trial step may have left its domain.
                    self.error, slopes[lane] = error, np.nan

        self._function = _C_FUNCTION(over_lanes)

    @cached_property
    def _key(self) -> object:
        return contents(self._equation.function), self._equation[1:]

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PythonRhs) and self._key == other._key

    def run(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        """In a thread of its own, since a call from C would swallow Ctrl-C."""
        address = ctypes.cast(self._function, ctypes.c_void_p).value
        with ThreadPoolExecutor(1, initializer=np.seterr, initargs=("ignore",)) as pool:
            self._is_open = True
            try:
                return pool.submit(kernel, address, *arguments).result()
            finally:
                self._is_open = False


@lru_cache(maxsize=64)
def _rows(address: int, count: int) -> Floats:
    """The memory of `count` rows of lanes, with the lanes first."""
    memory = (ctypes.c_double * (count * LANES)).from_address(address)
    return np.ndarray((count, LANES), float, memoryview(memory)).T
