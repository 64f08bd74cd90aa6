"""Tabulating a loss, so that a kernel can integrate it and its derivative."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastest._kernels.posterior.expectations import HUGE
from fastest._kernels.posterior.panels import DEGREE, HIGH, LOW, SIZE, STEP, TERMS
from fastest._types import Floats
from fastest.spde import _piecewise
from fastest.spde._elementwise import Elementwise

_BUDGET = 2**13


class Loss:
    """A user's loss and its table, which grows to cover the posteriors that it meets."""

    def __init__(self, function: Callable[..., Any], *, on_atoms: bool) -> None:
        if not callable(function):
            raise TypeError(f"loss must be a function of the error, like np.abs, not {function!r}")
        self.function, self.on_atoms = Elementwise("loss", function), on_atoms
        self.table, self.finest, self.reach = np.empty(0), math.inf, 0.0

    def cover(self, finest: float, widest: float) -> None:
        """Resolve errors of size `finest`, and reach far beyond `widest`."""
        if finest < self.finest or 1e6 * widest > self.reach:
            self.finest = min(self.finest, 2.0 ** math.floor(math.log2(finest / 2)))
            self.reach = max(self.reach, 2.0 ** math.ceil(math.log2(max(1e7 * widest, 1e12))))
            self.table = self._tabulate()

    def outgrows_normal_tails(self) -> bool:
        """Whether log loss(x) is rising faster than any parabola, just before it overflows."""
        capped = self.table[(self.table[:, LOW] > 0) & (self.table[:, SIZE] >= HUGE), LOW]
        if not capped.size:
            return False
        with np.errstate(all="ignore"):
            logs = np.log(self.function(capped[0] * np.array([0.4, 0.6, 0.8, 1.0])))
            return bool(np.diff(logs, 3)[0] > 1e-3 * logs[-1] > 0)

    def _capped(self, x: Floats) -> Floats:
        values = self.function(x.ravel()).reshape(x.shape)
        return np.where(values < HUGE, np.maximum(values, -HUGE), HUGE)

    def _tabulate(self) -> Floats:
        floor = self._error_floor()
        rungs = 2.0 ** np.arange(math.log2(self.finest), math.log2(self.reach) + 1)
        table = _piecewise.refine(
            lambda low, high: self._attempt(low, high, floor),
            np.concatenate([-rungs[::-1], [0.0], rungs]),
            budget=_BUDGET,
            poles=np.zeros(1),
            hints=np.empty(0),
        )
        if self.on_atoms:  # An error of exactly zero has positive probability: give it a panel.
            k = int(np.searchsorted(table[:, LOW], 0.0))
            table = np.insert(table, k, 0.0, axis=0)
            table[k, HIGH] = table[k + 1, LOW] = 1e-100 * self.finest
            table[k, TERMS] = self._capped(np.zeros(1))[0]
        starts = table[:, TERMS:] @ (-1.0) ** np.arange(DEGREE + 1)
        steps = np.append(0.0, starts[1:] - table[:-1, TERMS:].sum(axis=1))
        table[:, STEP] = np.where(np.abs(steps) > 30 * floor + 1e-10 * np.abs(starts), steps, 0.0)
        table[:, SIZE] = np.abs(table[:, TERMS:]).sum(axis=1)
        return table

    def _attempt(self, low: Floats, high: Floats, floor: float) -> _piecewise.Attempt:
        x = _piecewise.sample_points(low, high)
        values = self._capped(x)
        middle, rest = _piecewise.align(low, high, x, values)
        misfit = np.abs(_piecewise.misfits(rest)).max(axis=1)
        smallest, largest = np.abs(values).min(axis=1), np.abs(values).max(axis=1)
        fitted = misfit <= floor + 1e-12 * smallest + 1e-14 * np.minimum(largest, 1e3 * smallest)
        rows = _piecewise.interpolate(low, high, middle, rest)
        rough = ~fitted & (misfit > 1e-3 * np.ptp(values, axis=1))
        _piecewise.flatten(rows, rough, middle[rough])
        # Neither the last of the way to zero nor the approach to the cap can affect a risk.
        tiny = np.maximum(-low, high) < 1e-14 * self.finest
        beyond = (smallest > 1e-10 * HUGE) & (largest == HUGE)
        return _piecewise.Attempt(rows, misfit, fitted | tiny | beyond, 1e-6 * largest)

    def _error_floor(self) -> float:
        """The error to allow where the loss is near zero: at least its formula's rounding."""
        x = self.finest * 2.0 ** np.arange(2.0, -70.0, -1.0)
        values = self.function(np.concatenate([x, -x, [0.0]]))
        if np.isnan(values[:-1]).any():
            raise ValueError("loss is NaN for some small errors; it must take negative ones too")
        values = np.nan_to_num(values, nan=values[x.size - 1]).clip(-HUGE, HUGE)
        changes = np.abs(values[:-1] - values[-1]).reshape(2, -1)
        sides = changes[:, 0][(changes[:, 0] > 0) & (changes[:, 0] < 1e-10 * HUGE)]
        typical = sides.min() if sides.size else 0.0
        # A formula such as exp(x) − 1 moves in steps of one rounding unit, and then not at all.
        quantum = changes[changes > 0].min(initial=np.inf)
        quantum = quantum if quantum < 1e-12 and (changes[:, -1] == 0).any() else 0.0
        if quantum > 1e-3 * typical > 0:
            raise ValueError(
                f"loss is lost to rounding for errors of the posterior's size, about {x[1]:.1g}; "
                "write it with np.expm1 or np.log1p, or pass scaled=True"
            )
        return max(1e-12 * typical, 2 * quantum)
