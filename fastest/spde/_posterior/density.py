"""Tabulating the logarithm of a prior density, and saying where that could not be done."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fastest._kernels.posterior.panels import DEGREE, FIT_ERROR, HIGH, LOW, ORIGIN, POWER, TERMS
from fastest._kernels.posterior.probes import departures
from fastest._types import Bools, Floats
from fastest.spde._posterior import piecewise
from fastest.spde._posterior.piecewise import Attempt, is_among
from fastest.spde._posterior.probes import Window, approaches

# Errors in the logarithm: the aim; the noise that is put up with; past which a fit means nothing.
_AIM, _NOISE, _MEANINGLESS = 1e-10, 1e-7, 1e-3
# The fit error of a panel that is unknown: a posterior with 1e-10 of its mass there is refused.
UNKNOWN = 1e3
# A log density below the floor counts as −∞, and below the next number it is about to. The first
# pair is for one that was computed as log(pdf), and so underflows.
_UNDERFLOW, _OUT_OF_RANGE = (-690.0, -670.0), (-1e100, -1e50)
LEAST_LOG = -746.0  # That of the least float. A lower log density was not computed as log(pdf).
_LEAST_POWER = -1 + 1e-6  # Of the distance to a pole. With less, the density is not integrable.
_SLACK = 10.0  # Between its own samples, a fit may err by so many times its misfit.
_ALL_BUT_ZERO = -300.0  # A log density below which a jump may be an underflow in a formula
_MANY_PANELS = 128  # In one round of fits, they are a sign of waves or noise.
_BUDGET, _CHUNK = 2**17, 2**13  # Fits of panels in all, and values in one call of the density
_INNER = np.array([False, *[True] * (DEGREE + 1), False])
_ROUNDING = 1e-14  # The relative error of a log density, or of a density that is a difference
_FIT_ROUNDING = 1e-13  # The same for a fitted logarithm
_NEAREST_ZERO = 1e-80  # No panel is split below this θ.
_MASSLESS = 1e-12  # Nor below this share of the finest scale, unless mass gathers at zero.
_NEAREST_POLE = 1e-9  # Nor this close to another pole, relative to its place.
_UNSEEN = 1e-6  # Below this share of the finest scale, no likelihood tells detail.
_SAME_PLACE = 1e-10  # Relative: poles that are closer are one.


def tabulate(
    log_density: Callable[[Floats], Floats],
    window: Window,
    *,
    probes: Floats,
    support: tuple[float, float] = (0.0, math.inf),
    hints: Sequence[float] = (),
) -> Floats:
    """The table of a density on `support`, without the panels where it is zero.

    `hints` are places where it may peak. The fit must agree with it there, and at `probes`.
    """
    low, high = support
    typical = max([low, *hints]) or 1.0
    top = min(high, max(1e12, 1e3 * typical, 4 * window.span(100)[1]))
    poles = np.array([low, top] if top == high else [low])
    places = np.sort(np.hstack([hints, approaches(poles), probes]), kind="stable")
    places = places[np.searchsorted(places, low, side="right") : np.searchsorted(places, top)]
    # Not at round numbers, where θ tends to be: a posterior within one panel is the quickest.
    rungs = 1.375 * 2.0 ** np.arange(math.ceil(math.log2(2 * typical)), math.log2(top / 2))
    edges, peaks = np.append(rungs, top), np.array(hints)
    with np.errstate(all="ignore"):
        fitter = _Fitter(log_density, window, places, 1e3 * max(typical, window.span(40)[1]))
        rows = fitter.run(edges, poles, peaks)
        if (breaks := fitter.breaks(rows)).size:
            rows = fitter.run(edges, np.union1d(poles, breaks), peaks)
    if top < high:
        rows[-1, FIT_ERROR] = UNKNOWN
    return _without_zeros(rows)


def overlooked(log_density: Callable[[Floats], Floats], table: Floats, x: Floats) -> Floats:
    """The places among x where the density is not what a table claims to know."""
    k = piecewise.locate(table, x)
    with np.errstate(all="ignore"):
        inside, logs = (table[k, LOW] <= x) & (x <= table[k, HIGH]), log_density(x)
        fits = np.where(inside, piecewise.evaluate(table, x), -np.inf)
        allowed = _SLACK * (_AIM + table[k, FIT_ERROR]) + _FIT_ROUNDING * np.abs(fits)
        agree = np.abs(logs - fits) < allowed
        both_zero = (np.fmin(logs, fits) == -np.inf) & (np.fmax(logs, fits) < _UNDERFLOW[1])
    return x[~(agree | both_zero | (inside & (table[k, FIT_ERROR] == UNKNOWN)))]


class _Fitter:
    """Fits that must also agree with the density at every probe.

    A pole is a place where the density may jump, or go like a power of the distance.
    """

    def __init__(
        self, log_density: Callable[[Floats], Floats], window: Window, places: Floats, far: float
    ) -> None:
        self.log_density, self.window, self.far = log_density, window, far
        self.poles, self.places, self.logs = np.empty(0), places, np.empty(0)
        self.floor, self.fading = _UNDERFLOW
        self.log_mass = -math.inf

    def run(self, edges: Floats, poles: Floats, hints: Floats) -> Floats:
        self.poles, edges = poles, np.union1d(edges, poles)
        crowded = np.diff(np.searchsorted(edges, poles)) == 1
        if crowded.any():  # A panel has one pole at most.
            edges = np.union1d(edges, (poles[:-1] + 0.45 * np.diff(poles))[crowded])
        return piecewise.refine(self.attempt, edges, budget=_BUDGET, poles=poles, hints=hints)

    def sample(self, x: Floats) -> Floats:
        """The log density, and on the first call also at the probes, since each call is costly."""
        first = self.logs.size < self.places.size
        places = np.append(x, self.places) if first else x.ravel()
        starts = range(0, places.size, _CHUNK)
        values = np.concatenate([self.log_density(places[k : k + _CHUNK]) for k in starts])
        if first and ((values < LEAST_LOG) & (values > -np.inf)).any():
            self.floor, self.fading = _OUT_OF_RANGE
        values[values < self.floor] = -np.inf
        if first:
            self.logs = values[x.size :]
        return values[: x.size].reshape(x.shape)

    def attempt(self, low: Floats, high: Floats) -> Attempt:
        x = piecewise.sample_points(low, high)
        values = self.sample(x)
        finite, zero = np.isfinite(values), values == -np.inf
        allowed = _AIM + _ROUNDING * np.abs(values).min(axis=1, where=finite, initial=1e100)
        rows, misfit = self.fit(low, high, x, values, allowed)
        if not finite.all():
            blank = zero.all(axis=1) | ~(finite | zero).any(axis=1)
            piecewise.flatten(rows, blank, np.where(zero[blank, 0], -np.inf, np.nan))
            misfit[blank], allowed[blank] = 0.0, _AIM
        misfit = np.maximum(misfit, self.departures(rows, misfit <= allowed + _SLACK * _NOISE))
        accepted = misfit <= allowed
        if accepted.all():
            return Attempt(rows, misfit, accepted, 0.0)

        highest = values.max(axis=1, where=finite, initial=-np.inf)
        lowest = values.min(axis=1, where=finite, initial=np.inf)
        rows[:, FIT_ERROR] = np.where(
            accepted, 0.0, np.where(misfit < _MEANINGLESS, misfit, UNKNOWN)
        )
        unknown = rows[:, FIT_ERROR] == UNKNOWN
        piecewise.flatten(rows, unknown, highest[unknown])
        # Where a density fades into underflow, or grows into overflow, there is no edge to find.
        extreme = (highest < self.fading) | (lowest > -_UNDERFLOW[1])
        accepted |= extreme & (finite.sum(axis=1) >= 5) & ~finite.all(axis=1)
        accepted |= self.exhausted(low, high, x, values, misfit)
        accepted |= (low > self.far) & (low.size > _MANY_PANELS)  # They may go on for ever.
        return Attempt(rows, misfit, accepted, self.noise(low, high, values, lowest, highest))

    def fit(
        self, low: Floats, high: Floats, x: Floats, values: Floats, allowed: Floats
    ) -> tuple[Floats, Floats]:
        """Polynomials; next to a pole, with a power of the distance to it, if that is needed."""
        middle, rest = piecewise.align(low, high, x, values)
        misfit = np.abs(piecewise.misfits(rest))
        from_low = is_among(low, self.poles)
        smooth = misfit[:, :2].max(axis=1) <= allowed
        k = np.flatnonzero((from_low | is_among(high, self.poles)) & ~smooth)
        pole, power = np.where(from_low, low, high)[k], np.zeros(k.size)
        if k.size:
            logs = np.log(np.abs(x[k] - pole[:, None]) / (high - low)[k, None])
            # The power is what no polynomial explains.
            both = np.where(_INNER, [logs, values[k] - middle[k, None]], 0.0)
            own, seen = piecewise.misfits(both)[..., :2]
            power = np.round((own * seen).sum(axis=1) / (own * own).sum(axis=1), 13)
            remainder = values[k] - power[:, None] * logs
            middle[k], rest[k] = piecewise.align(low[k], high[k], x[k], remainder)
            end = np.where(from_low[k], 0, -1)
            rest[k, end] = 0.0  # Next to the pole itself a sample is noise; the probes look there.
            misfit[k] = np.abs(piecewise.misfits(rest[k]))
            misfit[k, 2 - end] = np.where(power > _LEAST_POWER, 0.0, np.inf)
        rows = piecewise.interpolate(low, high, middle, rest)
        rows[k, ORIGIN], rows[k, POWER] = pole, power
        return rows, np.fmin(misfit.max(axis=1), np.inf)

    def departures(self, rows: Floats, fitted: Bools) -> Floats:
        """For each fitted panel, the most that a probe within it departs from the fit."""
        spans = np.searchsorted(self.places, rows[:, LOW : HIGH + 1]) * fitted[:, None]
        finest, worst = self.window.finest * (self.floor == _UNDERFLOW[0]), np.empty(len(rows))
        departures(rows, spans, self.places, self.logs, self.fading, finest, worst)
        return worst

    def exhausted(
        self, low: Floats, high: Floats, x: Floats, values: Floats, misfit: Floats
    ) -> Bools:
        """Whether a panel at a pole is so small that splitting it again would tell nothing."""
        power = (values[:, -1] - values[:, 1]) / np.log(x[:, -1] / x[:, 1])
        massive = (power > _LEAST_POWER) & (power < 0.5)
        at_zero = (low == 0) & (
            (high < _NEAREST_ZERO) | (~massive & (high < _MASSLESS * self.window.finest))
        )
        at_pole = is_among(low, self.poles) | is_among(high, self.poles)
        return at_zero | (at_pole & (high - low < _NEAREST_POLE * low) & (misfit < _MEANINGLESS))

    def noise(
        self, low: Floats, high: Floats, values: Floats, lowest: Floats, highest: Floats
    ) -> Floats:
        """The misfit that is put down to rounding. It becomes fit error, which posteriors judge."""
        in_theta = np.fmin(100 * piecewise.jitter(low, high, values), _MEANINGLESS)
        masses = lowest + self.window.log_weight(low, high)
        self.log_mass = masses.max(where=np.isfinite(values).all(axis=1), initial=self.log_mass)
        in_formula = _ROUNDING * np.exp(np.minimum(self.log_mass - highest - np.log(high), 100))
        noise = np.fmax(np.fmax(in_theta, in_formula), _NOISE)
        if low.size > _BUDGET // 32:  # Spend what is left where the likelihoods are.
            start, stop = self.window.span(40)
            noise[(high < max(start, _UNSEEN * self.window.finest)) | (low > stop)] = np.inf
        return noise

    def breaks(self, rows: Floats) -> Floats:
        """The exact places of the new poles that bisection has cornered."""
        rows = rows[rows[:, FIT_ERROR] > 0]
        rows = rows[piecewise.is_narrow(rows[:, LOW], rows[:, HIGH])]
        if not rows.size:
            return np.empty(0)
        x = np.linspace(rows[:, LOW], rows[:, HIGH], piecewise.FEWEST_FLOATS + 1, axis=1)
        values = self.sample(x)
        sizes = np.nan_to_num(np.abs(np.diff(np.where(np.isnan(values), np.inf, values))))
        sizes[rows[:, TERMS] < _ALL_BUT_ZERO] = 0.0
        clusters = np.flatnonzero(rows[1:, LOW] > rows[:-1, HIGH] * (1 + _SAME_PLACE)) + 1
        found, infinite = [], set(x[values == np.inf].tolist())
        for near, size in zip(np.split(x, clusters), np.split(sizes, clusters), strict=True):
            k, j = np.unravel_index(size.argmax(), size.shape)
            if size[k, j] > 0:  # Of the two floats at a jump, the user wrote the shorter.
                sides = near[k, j : j + 2].tolist()
                found.append(min(sides, key=lambda side: (side not in infinite, len(repr(side)))))
        places = np.array(found)
        return places[np.abs(places[:, None] - self.poles).min(axis=1) > _SAME_PLACE * places]


def _without_zeros(rows: Floats) -> Floats:
    """Drop the panels of no mass. Those that were NaN are unknown, at their neighbours' level."""
    undefined = np.isnan(rows[:, TERMS])
    if undefined.any() and (known := np.flatnonzero(np.isfinite(rows[:, TERMS]))).size:
        before = np.maximum(np.searchsorted(known, np.flatnonzero(undefined)) - 1, 0)
        rows[undefined, TERMS], rows[undefined, FIT_ERROR] = rows[known[before], TERMS], UNKNOWN
    return rows[np.isfinite(rows[:, TERMS])]
