"""A user's function of one number, called on arrays."""

import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import numpy as np

from fastest import _checks
from fastest._types import Floats

_USAGE = {"prior": "prior(θ)", "loss": "loss(θ − β) on the error alone", "r": "r(λ)"}
# The arguments of some calls, and the bytes of their results.
Calls = list[tuple[Floats, bytes]]
_SAME_VALUE = 1e-5  # Single precision may differ so much between a number and an array.


class Elementwise:
    """Calls a function on a whole array if that gives what calling it on each number would."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(
                f"{name} must be a function, called as {_USAGE[name]}, not {function!r}"
            )
        self.name, self.function = name, function
        # It tells most functions apart, and stays the same for a lambda that is made in a loop.
        self.label: Hashable = name, getattr(function, "__code__", type(function).__name__)
        self.takes_arrays: bool | None = None
        self.largest = 0.0  # Of its finite values so far
        self._calls: Calls | None = None

    def __call__(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            if self.takes_arrays is None:
                values = self._try_array(x)
                self.takes_arrays = values is not None
            else:
                values = self._on_array(x) if self.takes_arrays else None
            if values is None:
                values = _checks.floats(f"the {self.name}'s values", self._on_numbers(x.tolist()))
                if values.size != x.size:
                    raise ValueError(
                        f"{self.name} must return one number for each that it is given"
                    )
        if not values.max(initial=0.0) <= self.largest:
            self.largest = values[values < np.inf].max(initial=self.largest)
        if self._calls is not None:
            self._calls.append((x, values.tobytes()))
        return values.reshape(x.shape)

    def record(self, job: Callable[[], Any]) -> tuple[Any, Calls]:
        """A job's result, and its calls of the function."""
        calls = self._calls = []
        result, self._calls = job(), None
        return result, calls

    def repeats(self, calls: Calls) -> bool:
        """Whether the function gives the same results now, to the last bit."""
        return all(self(x).tobytes() == values for x, values in calls)

    def _try_array(self, x: Floats) -> Floats | None:
        """The values, unless the function fails on arrays, or mixes their entries."""
        try:
            values = self._on_array(x)
        except (TypeError, ValueError, AttributeError, IndexError):
            self._require_one_argument()
            return None
        for k in (np.where(np.isfinite(values), np.abs(values), 0).argmax(), x.size // 3):
            with suppress(TypeError, AttributeError, IndexError):  # It may take arrays only.
                alone = np.asarray(self._on_number(x[k]), float).item()
                if not (
                    math.isclose(alone, values[k], rel_tol=_SAME_VALUE)
                    or math.isnan(alone + values[k])
                ):
                    raise ValueError(
                        f"{self.name} must act on each number separately, but its value at "
                        f"{x[k]:g} changes from call to call, or depends on the rest of the array"
                    )
        return values

    def _require_one_argument(self) -> None:
        if taken := _checks.other_arguments(self.function, 1):
            raise TypeError(
                f"{self.name} is called as {_USAGE[self.name]}, but it takes {taken}"
            ) from None

    def _on_array(self, x: Floats) -> Floats:
        values = _checks.floats(f"the {self.name}'s values", self.function(x.copy()))
        if values.ndim == 0 and values == self._on_number(x[0]) == self._on_number(x[-1]):
            return np.full(x.shape, values)
        return values.reshape(x.shape)

    def _on_numbers(self, x: list[float]) -> list[Any]:
        try:
            return [*map(self.function, x)]
        except ArithmeticError:
            return [*map(self._on_number, x)]

    def _on_number(self, x: float) -> Any:
        try:
            return self.function(x)
        except OverflowError:
            return np.inf
        except ZeroDivisionError:
            return np.nan
