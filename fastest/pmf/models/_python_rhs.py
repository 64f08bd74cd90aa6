"""A right-hand side as Python runs it: for what Numba cannot compile, and for its errors."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np

from fastest import _checks
from fastest._kernels.lanes import LANES
from fastest._types import Floats

_C_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_ssize_t, *[ctypes.c_void_p] * 4)


def check_slopes(rhs: Callable[..., Any], t0: float, y0: Floats, theta: Floats) -> None:
    try:
        with np.errstate(all="ignore"):
            slopes = rhs(t0, y0.copy(), *theta)
    except (IndexError, ValueError) as error:
        raise ValueError(
            f"rhs fails on y0 = {y0.tolist()} at the parameters {tuple(theta.tolist())}: {error}. "
            "y0 needs a value for each state"
        ) from error
    if (found := _checks.floats("the result of rhs", slopes)).size != len(y0) or found.ndim > 1:
        raise ValueError(
            f"rhs must return {len(y0)} slopes, one for each of y0, not shape {found.shape}"
        )


class PythonRhs:
    """A stand-in for `CompiledRhs`, whose C function calls back into Python."""

    def __init__(self, rhs: Callable[..., Any], states: int, parameters: int) -> None:
        self.error: BaseException | None = None  # The last that `rhs` raised
        self._is_open = False

        def over_lanes(width: int, t: int, y: int, theta: int, out: int) -> None:
            times, nodes = _rows(t, 1)[:width, 0].tolist(), _rows(theta, parameters)
            points, slopes = _rows(y, states).copy(), _rows(out, states)
            for lane, time in enumerate(times):
                try:
                    slopes[lane] = (
                        rhs(time, points[lane], *nodes[lane]) if self._is_open else np.nan
                    )
                except BaseException as error:  # A trial step may have left its domain.
                    self.error, slopes[lane] = error, np.nan

        self._function = _C_FUNCTION(over_lanes)

    def run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """In a thread of its own, since a call from C would swallow Ctrl-C."""
        address = ctypes.cast(self._function, ctypes.c_void_p).value
        with ThreadPoolExecutor(1, initializer=np.seterr, initargs=("ignore",)) as pool:
            self._is_open = True
            try:
                pool.submit(kernel, address, *arguments).result()
            finally:
                self._is_open = False


@lru_cache(maxsize=64)
def _rows(address: int, count: int) -> Floats:
    """The memory of `count` rows of lanes, with the lanes first."""
    memory = (ctypes.c_double * (count * LANES)).from_address(address)
    return np.ndarray((count, LANES), float, memoryview(memory)).T
