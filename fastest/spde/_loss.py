"""Tabulating a loss, so that a kernel can integrate it and its derivative."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastest._kernels.posterior.decision import HUGE
from fastest._kernels.posterior.panels import HIGH, LOW, SIZE, STEP, TERMS
from fastest._types import Floats
from fastest.spde import _piecewise
from fastest.spde._elementwise import Elementwise

_BUDGET, _MOST_JUMPS = 2**13, 8


class Loss:
    """A user's loss and its table, which grows to cover the posteriors that it meets."""

    def __init__(self, function: Callable[..., Any], *, on_atoms: bool) -> None:
        if not callable(function):
            raise TypeError(f"loss must be a function of the error, like np.abs, not {function!r}")
        self.function, self.on_atoms = Elementwise("loss", function), on_atoms
        self.table, self.finest, self.widest = np.empty(0), math.inf, 0.0
        self.convex, self.corners = False, np.empty(0)

    def cover(self, finest: float, widest: float) -> None:
        """Resolve errors of size `finest`, and reach far beyond `widest`."""
        if finest >= self.finest and widest <= self.widest:
            return
        self.finest = min(self.finest, 2.0 ** math.floor(math.log2(finest / 2)))
        self.widest = max(self.widest, 2.0 ** math.ceil(math.log2(4 * widest)))
        rungs = _ladder(self.finest, max(2**22 * self.widest, 2**40), 1)
        floor = self._error_floor()
        self.table = self._tabulate(np.append(rungs, 0.0), floor)
        if (missed := self._overlooked(floor)).size:
            self.table = self._tabulate(np.hstack([rungs, 0.0, missed]), floor)
        self._read_shape(floor)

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

    def _read_shape(self, floor: float) -> None:
        """Whether it is convex, and its corners: zero, its lowest point and its largest jumps."""
        table = self.table
        x = _piecewise.sample_points(table[:, LOW], table[:, HIGH])[:, 1:-1:4].ravel()
        values = _piecewise.evaluate(table, x)
        x, values = x[values < 1e-10 * HUGE], values[values < 1e-10 * HUGE]
        with np.errstate(all="ignore"):
            slopes = np.diff(values) / np.diff(x)
            errors = (30 * floor + 1e-10 * (np.abs(values[1:]) + np.abs(values[:-1]))) / np.diff(x)
            self.convex = not (slopes + errors < np.fmax.accumulate(slopes - errors)).any()
        largest = np.argsort(-np.abs(table[:, STEP]))[:_MOST_JUMPS]
        jumps = table[largest[table[largest, STEP] != 0], LOW]
        # On either side of a jump: which side an atom exactly at it takes is up to rounding.
        jumps = np.outer(jumps, [1 - 1e-10, 1 + 1e-10] if self.on_atoms else [1]).ravel()
        lowest = x[values <= values.min(initial=np.inf) + floor]
        self.corners = np.unique([0.0, *jumps, *lowest[np.argsort(np.abs(lowest))[:1]]])

    def _overlooked(self, floor: float) -> Floats:
        """A place in each narrow window that lies between the table's samples."""
        x = _ladder(self.finest / 16, 16 * self.widest, 64)
        values = self._capped(x)
        sizes = self.table[np.searchsorted(self.table[:, HIGH], x, side="right"), SIZE]
        wrong = np.abs(_piecewise.evaluate(self.table, x) - values) > 1e-5 * sizes + 30 * floor
        wrong &= (sizes < 1e-10 * HUGE) & ~_piecewise.is_among(x, self.table[:, LOW])
        return x[1:][wrong[1:] & ~wrong[:-1]]

    def _tabulate(self, edges: Floats, floor: float) -> Floats:
        attempt = partial(self._attempt, floor=floor)
        table = _piecewise.refine(attempt, np.unique(edges), budget=_BUDGET, poles=np.zeros(1))
        if self.on_atoms:  # An error of exactly zero has positive probability: give it a panel.
            k = int(np.searchsorted(table[:, LOW], 0.0))
            table = np.insert(table, k, 0.0, axis=0)
            table[k, HIGH] = table[k + 1, LOW] = 1e-100 * self.finest
            table[k, TERMS] = self._capped(np.zeros(1))[0]
        steps, table[:, SIZE] = _piecewise.steps(table), np.abs(table[:, TERMS:]).sum(axis=1)
        table[1:, STEP] = np.where(np.abs(steps) > 30 * floor + 1e-10 * table[1:, SIZE], steps, 0.0)
        return table

    def _attempt(self, low: Floats, high: Floats, floor: float) -> _piecewise.Attempt:
        x = _piecewise.sample_points(low, high)
        values = self._capped(x)
        middle, rest = _piecewise.align(low, high, x, values)
        misfit = _piecewise.misfit(rest)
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


def _ladder(least: float, most: float, per_octave: int) -> Floats:
    """Errors of both signs, in order, whose sizes are evenly spaced in their logarithm."""
    sizes = 2.0 ** np.arange(math.log2(least), math.log2(most) + 0.5, 1 / per_octave)
    return np.append(-sizes[::-1], sizes)
