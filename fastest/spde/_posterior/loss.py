"""Tabulating a loss, so that a kernel can integrate it and its derivative."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastest._kernels.posterior.decision import HUGE, NEARLY_HUGE
from fastest._kernels.posterior.panels import DEGREE, FIT_ERROR, HIGH, LOW, SIZE, STEP, TERMS
from fastest._types import Floats
from fastest.spde._posterior import piecewise
from fastest.spde._posterior.elementwise import Elementwise
from fastest.spde._posterior.memory import remembered

_BUDGET, _MOST_UNFITTED = 2**18, 1024
_LARGEST_JUMPS, _MOST_CORNERS = 8, 64
# The slopes of the powers of t, at 1 and at −1.
_END_SLOPES = np.arange(DEGREE + 1) * np.array([[1.0], [-1.0]]) ** np.arange(-1, DEGREE)
_MARGIN = 30  # A change counts if it is this many times the error of the table.
_AIM = 1e-12  # The relative error of a panel's fit
_ROUNDING = 1e-14  # Of a panel's largest value, which its fit cannot beat
_LEAST_CHANGE = 1e-10  # Relative: a smaller step between samples or panels is none.
_LEAST_EXCESS = 1e-11  # A loss that rounding hides must fall this far below its value at zero.
_ROUGH = 1e-2  # A misfit of this share of a panel's range makes the panel a constant.
_NOISE = 1e-6  # A misfit of this share of a panel's values may be the formula's own noise.
_NARROWEST = 1e-9  # Relative: a narrower panel that cannot be fitted holds a jump, not an error.
_OVERLOOKED = 1e-5  # A relative departure between the samples that shows a narrow window
_NEAR_ZERO = 1e-14  # Of the finest error: closer to zero, the loss cannot affect a risk.
_BESIDE = 1e-50  # Of the finest error: just to one side of a corner
_AT_ZERO = 1e-100  # Of the finest error: the width of the panel for an error of exactly zero
_PAST_JUMP = 1e-10  # Relative: far enough from a jump that rounding cannot cross it
_CUBIC = 1e-3  # A third difference of this share of the loss's logarithm is no parabola's.
_LARGEST_QUANTUM = 1e-12  # Greater steps near zero are the loss's own, and not rounding.
_HIDDEN = 1e-3  # Rounding of this share of a typical value hides the loss.


class Tabulated(NamedTuple):
    """`corners` are zero, the lowest point, and the errors at which the loss jumps or turns.

    About its corners the loss is smooth on the scale `grain`, which is 0 if it jumps.
    A loss is `superquadratic` if its logarithm outruns any parabola just before it overflows.
    """

    table: Floats
    convex: bool
    corners: Floats
    grain: float
    superquadratic: bool


class Loss:
    """A user's loss, whose table grows to cover the posteriors that it meets."""

    def __init__(self, function: Callable[..., Any], *, on_atoms: bool) -> None:
        self.function, self.on_atoms = Elementwise("loss", function), on_atoms
        self.finest, self.widest = math.inf, 0.0

    def cover(self, finest: float, widest: float) -> Tabulated:
        """Resolve errors of size `finest`, and reach far beyond `widest`."""
        if finest < self.finest or widest > self.widest:
            self.finest = min(self.finest, 2.0 ** math.floor(math.log2(finest / 2)))
            self.widest = max(self.widest, 2.0 ** math.ceil(math.log2(4 * widest)))
            key = self.function.label, self.finest, self.widest, self.on_atoms
            self.tabulated = remembered(key, self._tabulate, self.function)
        return self.tabulated

    @np.errstate(all="ignore")
    def _tabulate(self) -> Tabulated:
        edges = np.append(_ladder(self.finest, max(2**22 * self.widest, 2**40), 1), 0.0)
        floor, lost = self._error_floor()
        table = self._fit(edges, floor)
        if (missed := self._overlooked(table, floor)).size:
            table = self._fit(np.append(edges, missed), floor)
        x = piecewise.sample_points(table[:, LOW], table[:, HIGH])[:, 1:-1:2]
        values = piecewise.evaluate(table, x.ravel()).reshape(x.shape)
        values += _MARGIN * table[:, FIT_ERROR, None]  # So that no error of a fit passes for a well
        x, values = x[values < NEARLY_HUGE], values[values < NEARLY_HUGE]
        least = values.min(initial=np.inf)
        excess, lowest = self._capped(np.zeros(1))[0] - least, x[values <= least + floor]
        if lost and excess < _LEAST_EXCESS:
            raise ValueError(
                "loss is lost to rounding for errors of the posterior's size, about "
                f"{2 * self.finest:.1g}; write it with np.expm1 or np.log1p, or pass scaled=True"
            )
        noise = _MARGIN * floor + _LEAST_CHANGE * (np.abs(values[1:]) + np.abs(values[:-1]))
        # The search would end wherever the risk underflows.
        if table[0, TERMS] < NEARLY_HUGE and _only_rises(x, values, noise):
            raise ValueError(
                "the risk has no minimum: loss keeps falling as the estimate exceeds θ; "
                "it is given θ − β with its sign, so it may need np.abs"
            )
        convex = _is_convex(x, values, noise)
        corners = [0.0, lowest[np.abs(lowest).argmin()]] if excess > floor else [0.0]
        if not convex:
            corners.extend(self._corners(table, _turns(x, values, noise)))
        offset = _BESIDE * self.finest
        beside = table[piecewise.locate(table, np.add.outer(corners, [-offset, offset]))]
        grain = 0.0 if _jumps(table).size else (beside[..., HIGH] - beside[..., LOW]).min()
        return Tabulated(
            _merged(table), convex, np.unique(corners), grain, self._is_superquadratic(table)
        )

    def _capped(self, x: Floats) -> Floats:
        values = self.function(x.ravel()).reshape(x.shape)
        return np.where(values < HUGE, np.maximum(values, -HUGE), HUGE)

    def _fit(self, edges: Floats, floor: float) -> Floats:
        attempt = partial(self._attempt, floor=floor)
        table = piecewise.refine(attempt, np.unique(edges), budget=_BUDGET, poles=np.zeros(1))
        if self.on_atoms:  # An error of exactly zero has positive probability: give it a panel.
            k = int(np.searchsorted(table[:, LOW], 0.0))
            table = np.insert(table, k, 0.0, axis=0)
            table[k, HIGH] = table[k + 1, LOW] = _AT_ZERO * self.finest
            # Its slope is the mean of those on either side, unless that is only their error.
            sides = table[[k - 1, k + 1]]
            rates = np.vecdot(sides[:, TERMS:], _END_SLOPES) / (sides[:, HIGH] - sides[:, LOW])
            rate = rates.mean() if abs(rates.mean()) * self.finest > 100 * floor else 0.0
            table[k, TERMS + 1] = rise = rate * table[k, HIGH]
            table[k, TERMS] = self._capped(np.zeros(1))[0] + rise
        steps, table[:, SIZE] = piecewise.steps(table), np.abs(table[:, TERMS:]).sum(axis=1)
        table[1:, STEP] = np.where(
            np.abs(steps) > _MARGIN * floor + _LEAST_CHANGE * table[1:, SIZE], steps, 0.0
        )
        return table

    def _attempt(self, low: Floats, high: Floats, floor: float) -> piecewise.Attempt:
        x = piecewise.sample_points(low, high)
        values = self._capped(x)
        middle, rest = piecewise.align(low, high, x, values)
        misfit = piecewise.misfit(rest)
        smallest, largest = np.abs(values).min(axis=1), np.abs(values).max(axis=1)
        allowed = floor + _AIM * smallest + _ROUNDING * np.minimum(largest, 1e3 * smallest)
        fitted = misfit <= allowed + 10 * piecewise.jitter(low, high, values)
        rows = piecewise.interpolate(low, high, middle, rest)
        spread = np.ptp(values, axis=1)
        rough = ~fitted & (misfit > _ROUGH * spread)
        piecewise.flatten(rows, rough, middle[rough])
        # Neither the last of the way to zero nor the approach to the cap can affect a risk.
        tiny = np.maximum(-low, high) < _NEAR_ZERO * self.finest
        beyond = (smallest > NEARLY_HUGE) & (largest == HUGE)
        done = fitted | tiny | beyond
        inexact = ~done & (high - low > _NARROWEST * np.abs(high))
        rows[:, FIT_ERROR] = np.where(inexact, np.where(rough, spread, misfit), 0.0)
        # Steps or waves may go on for ever: follow those that are nearest to zero.
        unfitted = np.flatnonzero(~done)
        done[unfitted[np.argsort(np.abs(low + high)[unfitted])[_MOST_UNFITTED:]]] = True
        return piecewise.Attempt(rows, misfit, done, _NOISE * largest)

    def _overlooked(self, table: Floats, floor: float) -> Floats:
        """A place in each narrow window that lies between the table's samples."""
        x = _ladder(self.finest / 16, 16 * self.widest, 128)
        sizes, fit_errors = table[:, [SIZE, FIT_ERROR]][piecewise.locate(table, x)].T
        noise = _MARGIN * (floor + fit_errors)
        wrong = np.abs(piecewise.evaluate(table, x) - self._capped(x)) > _OVERLOOKED * sizes + noise
        wrong &= (sizes < NEARLY_HUGE) & ~piecewise.is_among(x, table[:, LOW])
        return x[1:][wrong[1:] & ~wrong[:-1]]

    def _corners(self, table: Floats, turns: Floats) -> Floats:
        """The largest jumps, and the jumps and turns that are lowest or nearest to zero."""
        jumps = _jumps(table)
        # An atom exactly at a jump takes whichever side rounding gives it, so try both.
        sides = [1 - _PAST_JUMP, 1 + _PAST_JUMP] if self.on_atoms else [1.0]
        x = np.append(turns, np.outer(jumps, sides))
        ranks = np.argsort([np.abs(x), piecewise.evaluate(table, x)])[:, :_MOST_CORNERS]
        return np.append(x[ranks], np.outer(jumps[:_LARGEST_JUMPS], sides))

    def _is_superquadratic(self, table: Floats) -> bool:
        capped = table[(table[:, LOW] > 0) & (table[:, SIZE] >= HUGE), LOW]
        if not capped.size:
            return False
        logs = np.log(self.function(capped[0] * np.array([0.4, 0.6, 0.8, 1.0])))
        return bool(np.diff(logs, 3)[0] > _CUBIC * logs[-1] > 0)

    def _error_floor(self) -> tuple[float, bool]:
        """The error to allow near zero, at least the formula's rounding; and if it hides all."""
        x = self.finest * 2.0 ** np.arange(2.0, -70.0, -1.0)
        values = self.function(np.concatenate([x, -x, [0.0]]))
        if np.isnan(values[:-1]).any():
            raise ValueError("loss is NaN for some small errors; it must take negative ones too")
        values = np.nan_to_num(values, nan=values[x.size - 1]).clip(-HUGE, HUGE)
        changes = np.abs(values[:-1] - values[-1]).reshape(2, -1)
        sides = changes[:, 0][(changes[:, 0] > 0) & (changes[:, 0] < NEARLY_HUGE)]
        typical = sides.min() if sides.size else 0.0
        # A formula such as exp(x) − 1 moves in steps of one rounding unit, and then not at all.
        quantum = changes[changes > 0].min(initial=np.inf)
        quantum = quantum if quantum < _LARGEST_QUANTUM and (changes[:, -1] == 0).any() else 0.0
        return max(_AIM * typical, 2 * quantum), quantum > _HIDDEN * typical > 0


def _jumps(table: Floats) -> Floats:
    """Where the loss jumps, from the largest jump to the least."""
    steps = table[1:][
        np.abs(table[1:, STEP]) > _MARGIN * (table[1:, FIT_ERROR] + table[:-1, FIT_ERROR])
    ]
    return steps[np.argsort(-np.abs(steps[:, STEP])), LOW]


def _merged(table: Floats) -> Floats:
    """One panel for each run of the same constant, such as bisection leaves beside a jump."""
    flat = ~table[:, TERMS + 1 :].any(axis=1) & (table[:, FIT_ERROR] == 0)
    repeated = flat[1:] & flat[:-1] & (table[1:, TERMS] == table[:-1, TERMS])
    merged = table[np.append(True, ~repeated)]
    merged[:, HIGH] = table[np.append(~repeated, True), HIGH]
    return merged


def _only_rises(x: Floats, values: Floats, noise: Floats) -> bool:
    """Whether the loss rises smoothly towards zero from the left, and falls nowhere."""
    smooth_rises = (np.diff(values) > noise) & (x[1:] < 0)
    falls = values[1:] + noise < np.maximum.accumulate(values[:-1])
    return bool((smooth_rises[1:] & smooth_rises[:-1]).any() and not falls.any())


def _is_convex(x: Floats, values: Floats, noise: Floats) -> bool:
    """Whether no slope is below an earlier one, by more than the noise in each step explains."""
    slopes, errors = np.diff(values) / np.diff(x), noise / np.diff(x)
    return not (slopes + errors < np.fmax.accumulate(slopes - errors)).any()


def _turns(x: Floats, values: Floats, noise: Floats) -> Floats:
    """The bottoms of the wells and the crests between them, unless there is only one well."""
    changes = np.diff(values)
    moving = np.flatnonzero(np.abs(changes) > noise)
    turns = x[moving[1:][np.diff(changes[moving] > 0)]]
    return turns if turns.size > 1 else np.empty(0)


def _ladder(least: float, most: float, per_octave: int) -> Floats:
    """Errors of both signs, in order, whose sizes are evenly spaced in their logarithm."""
    sizes = 2.0 ** np.arange(math.log2(least), math.log2(most) + 0.5, 1 / per_octave)
    return np.append(-sizes[::-1], sizes)
