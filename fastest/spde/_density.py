"""Tabulating the logarithm of a prior density, and saying where that could not be done."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastest._kernels.posterior.panels import DEGREE, DOUBT, HIGH, LOW, ORIGIN, POWER, TERMS
from fastest._types import Bools, Floats
from fastest.spde import _piecewise
from fastest.spde._piecewise import EPSILON, Attempt

# Errors in the logarithm: the aim; the noise that is put up with; past which a fit means nothing.
_AIM, _NOISE, _NONSENSE = 1e-10, 1e-7, 1e-3
# The doubt of a panel that is unknown: a posterior with 1e-10 of its mass there is refused.
_UNKNOWN = 1e3
# A density below exp(_FLOOR) is about to underflow.
_FLOOR = -690.0
_BUDGET = 2**17
_INNER = np.array([False, *[True] * (DEGREE + 1), False])


@dataclass(frozen=True)
class Window:
    """What a batch of likelihoods can see: its MLEs, the widest sd, the finest scale at θ = 0."""

    least: float
    greatest: float
    sd: float
    finest: float

    @classmethod
    def of(cls, mle: Floats, information: Floats) -> "Window":
        if not (mle.size and information.size):
            return cls(1.0, 1.0, 1.0, 1.0)
        least, sharpest = float(mle.min()), float(information.max())
        finest = 1 / max(math.sqrt(sharpest), -least * sharpest)
        return cls(least, float(mle.max()), float(information.min()) ** -0.5, finest)

    def span(self, sds: float) -> tuple[float, float]:
        return max(self.least - sds * self.sd, 0.0), max(self.greatest, 0.0) + sds * self.sd


def tabulate(
    log_density: Callable[[Floats], Floats],
    window: Window,
    *,
    support: tuple[float, float],
    hints: Floats,
    opaque: bool,
) -> Floats:
    """The table of a density on `support`, without the panels where it is zero.

    `hints` are places where it may peak. An `opaque` one may peak anywhere, and is scanned closely.
    """
    low, high = support
    typical = float(hints.max(initial=low)) or 1.0
    top = min(high, 2.0 ** math.ceil(math.log2(max(1e12, 1e3 * typical, 4 * window.span(100)[1]))))
    poles = np.array([low, top] if top == high else [low])
    probes = np.concatenate([hints, _approaches(poles), _scan(window) if opaque else []])
    probes = probes[(low < probes) & (probes < top)]
    with np.errstate(all="ignore"):
        fitter = _Fitter(log_density, window, poles, probes)
        first = math.ceil(math.log2(4 * typical))
        edges = 2.0 ** np.arange(first, math.log2(top))
        rows = fitter.run(np.concatenate([poles, edges, [top]]), hints)
        if (breaks := fitter.breaks(rows)).size:
            fitter.poles = poles = np.union1d(poles, breaks)
            rows = fitter.run(np.concatenate([poles, edges, [top]]), hints)
    if top < high:
        rows[-1, DOUBT] = _UNKNOWN
    return _without_zeros(rows)


def _approaches(poles: Floats) -> Floats:
    """Points ever closer to each pole."""
    steps = 2.0 ** -np.arange(1.0, 44.0)
    nearby = (poles[:, None] * (1 + np.concatenate([-steps, steps]))).ravel()
    return np.concatenate([2.0 ** -np.arange(0.0, 200.0, 2.0), nearby])


def _scan(window: Window) -> Floats:
    """Where to look for a peak: at round numbers, and closely wherever the likelihood is."""
    round_numbers = np.arange(100, 1000) * 10.0 ** np.arange(-8.0, 2.0)[:, None]
    low, high = window.span(8)
    step = 10.0 ** math.floor(math.log10(max(high - low, 1e-9 * high) / 4000))
    return np.concatenate([round_numbers.ravel(), step * np.arange(low // step, high // step + 1)])


class _Fitter:
    """Fits that must also agree with the density at every probe."""

    def __init__(
        self, log_density: Callable[[Floats], Floats], window: Window, poles: Floats, probes: Floats
    ) -> None:
        self.log_density, self.window, self.poles = log_density, window, poles
        self.all_probes = np.sort(probes)
        self.all_heights: Floats | None = None
        self.floor = _FLOOR

    def run(self, edges: Floats, hints: Floats) -> Floats:
        between = (self.poles[1:] + self.poles[:-1]) / 2  # A panel has one pole at most.
        edges = np.unique(edges)
        crowded = np.diff(np.searchsorted(edges, self.poles)) == 1
        edges = np.union1d(edges, between[crowded]) if crowded.any() else edges
        self.open = np.arange(self.all_probes.size)
        return _piecewise.refine(self.attempt, edges, budget=_BUDGET, poles=self.poles, hints=hints)

    def sample(self, x: Floats) -> Floats:
        """The log density, and on the first call also at the probes, since each call is costly."""
        if self.all_heights is None:
            values = self.log_density(np.concatenate([x.ravel(), self.all_probes]))
            if (values[values > -np.inf] < -746).any():  # It was not computed as log(pdf).
                self.floor = -np.inf
            values = np.where(values < self.floor, -np.inf, values)
            self.all_heights = values[x.size :]
            return values[: x.size].reshape(x.shape)
        values = self.log_density(x.ravel()).reshape(x.shape)
        return np.where(values < self.floor, -np.inf, values)

    def attempt(self, low: Floats, high: Floats) -> Attempt:
        x = _piecewise.sample_points(low, high)
        values = self.sample(x)
        finite = np.isfinite(values)
        allowed = _AIM + 1e-14 * np.where(finite, np.abs(values), np.inf).min(axis=1)
        allowed[allowed == np.inf] = _AIM
        rows, misfit = self.fit(low, high, x, values, allowed)
        blank = ~finite.any(axis=1) & ((values == -np.inf).all(axis=1) | (values != -np.inf).all(1))
        _piecewise.flatten(rows, blank, np.where(values[blank, 0] < 0, -np.inf, np.nan))
        misfit[blank] = 0.0
        misfit = np.maximum(misfit, self.surprises(rows, misfit <= allowed, allowed))
        accepted = misfit <= allowed
        if accepted.all():
            return Attempt(rows, misfit, accepted, 0.0)

        rows[:, DOUBT] = np.where(accepted, 0.0, np.where(misfit < _NONSENSE, misfit, _UNKNOWN))
        highest = np.where(finite, values, -np.inf).max(axis=1)
        unknown = rows[:, DOUBT] == _UNKNOWN
        _piecewise.flatten(rows, unknown, highest[unknown])
        # Where a density fades into underflow, or grows into overflow, there is no edge to find.
        lowest = np.where(finite, values, np.inf).min(axis=1)
        fading = (finite.sum(axis=1) >= 5) & ((highest < self.floor + 20) | (lowest > -_FLOOR - 20))
        accepted |= (fading & ~finite.all(axis=1)) | self.exhausted(low, high, x, values, misfit)
        return Attempt(rows, misfit, accepted, self.noise(low, high, values))

    def fit(
        self, low: Floats, high: Floats, x: Floats, values: Floats, allowed: Floats
    ) -> tuple[Floats, Floats]:
        """Polynomials; next to a pole, with a power of the distance to it, if that is needed."""
        middle, rest = _piecewise.align(low, high, x, values)
        misfit = np.abs(_piecewise.misfits(rest))
        from_low = _piecewise.is_among(low, self.poles)
        singular = from_low | _piecewise.is_among(high, self.poles)
        k = np.flatnonzero(singular & (misfit[:, :2].max(axis=1) > allowed))
        if not k.size:
            rows = _piecewise.interpolate(low, high, middle, rest)
        else:
            pole = np.where(from_low, low, high)[k]
            logs = np.log(np.abs(x[k] - pole[:, None]) / (high - low)[k, None])
            tails = _piecewise.misfits(np.where(_INNER, [logs, values[k] - middle[k, None]], 0.0))
            power = (tails[0, :, :2] * tails[1, :, :2]).sum(1) / (tails[0, :, :2] ** 2).sum(1)
            smooth = values[k] - power[:, None] * logs
            middle[k], rest[k] = _piecewise.align(low[k], high[k], x[k], smooth)
            # Next to the pole itself the samples are noise; the probes look there instead.
            rest[k, np.where(from_low[k], 0, -1)] = 0.0
            misfit[k] = np.abs(_piecewise.misfits(rest[k]))
            misfit[k, np.where(from_low[k], 2, 3)] = np.where(power > -1 + 1e-6, 0.0, np.inf)
            rows = _piecewise.interpolate(low, high, middle, rest)
            rows[k, ORIGIN], rows[k, POWER] = pole, power
        worst = misfit.max(axis=1)
        return rows, np.where(np.isnan(worst), np.inf, worst)

    def surprises(self, rows: Floats, fitted: Bools, allowed: Floats) -> Floats:
        """For each fitted panel, the most that a probe within it departs from the fit."""
        assert self.all_heights is not None
        x = self.all_probes[self.open]
        k = np.searchsorted(rows[:, LOW], x) - 1
        inside = (k >= 0) & (x < rows[k, HIGH])
        self.open, x, k = self.open[inside], x[inside], k[inside]
        heights, fits = self.all_heights[self.open], _piecewise.evaluate(rows, x)
        error = np.abs(heights - fits) - 1e-13 * np.abs(fits)
        # Near a pole, the power's own error and the rounding of θ are both magnified.
        nearness = np.abs(rows[k, POWER]) * x / np.abs(x - rows[k, ORIGIN])
        error = (error - 8 * EPSILON * nearness) / np.where(nearness > 0, 300.0, 10.0)
        agree = (heights == fits) | ((heights == -np.inf) & (fits < self.floor + 1))
        # An isolated NaN is a 0/0, or a product of an overflow and an underflow.
        agree |= ~(heights < np.inf) & ~(fits > _FLOOR)
        error = np.where(agree | ~fitted[k], 0.0, np.where(np.isnan(error), np.inf, error))
        worst = np.zeros(len(rows))
        wrong = error > allowed[k]
        np.maximum.at(worst, k[wrong], error[wrong])
        return worst

    def exhausted(
        self, low: Floats, high: Floats, x: Floats, values: Floats, misfit: Floats
    ) -> Bools:
        """Whether a panel at a pole is so small that splitting it again would tell nothing."""
        power = (values[:, -1] - values[:, 1]) / np.log(x[:, -1] / x[:, 1])
        slow = (power > -1 + 1e-6) & (power < 0.5)
        at_zero = (low == 0) & (
            high < np.where(slow, 1e-80, max(1e-12 * self.window.finest, 1e-80))
        )
        at_pole = _piecewise.is_among(low, self.poles) | _piecewise.is_among(high, self.poles)
        return at_zero | (at_pole & (high - low < 1e-9 * low) & (misfit < _NONSENSE))

    def noise(self, low: Floats, high: Floats, values: Floats) -> Floats:
        """The misfit to put up with: that of rounding θ; when short of budget, any that is unseen."""
        changes = np.sort(np.abs(np.diff(values, axis=1)), axis=1)[:, values.shape[1] // 2]
        rounding = np.fmin(100 * EPSILON * high * changes / (high - low), _NONSENSE)
        start, stop = self.window.span(40)
        unseen = (high < max(start, 1e-6 * self.window.finest)) | (low > stop)
        unseen &= low.size > _BUDGET // 32
        return np.where(unseen, np.inf, np.where(changes < np.inf, np.fmax(rounding, _NOISE), 0))

    def breaks(self, rows: Floats) -> Floats:
        """The exact places of the jumps and poles that bisection has cornered."""
        rows = rows[(rows[:, DOUBT] > 0) & _piecewise.is_narrow(rows[:, LOW], rows[:, HIGH])]
        if not rows.size:
            return np.empty(0)
        x = np.linspace(rows[:, LOW], rows[:, HIGH], _piecewise.FEWEST_FLOATS + 1, axis=1)
        values = self.sample(x)
        sizes = np.nan_to_num(np.abs(np.diff(np.where(np.isnan(values), np.inf, values))))
        # The edge of a density that is all but zero already may be an underflow in a formula.
        sizes[rows[:, TERMS] < -300] = 0.0
        clusters = np.flatnonzero(rows[1:, LOW] > rows[:-1, HIGH] * (1 + 1e-10)) + 1
        found = []
        for near, size in zip(np.split(x, clusters), np.split(sizes, clusters), strict=True):
            k, j = np.unravel_index(size.argmax(), size.shape)
            if size[k, j] > 0:  # Of the two floats at a jump, the user wrote the shorter.
                found.append(min(near[k, j : j + 2].tolist(), key=lambda side: len(repr(side))))
        places = np.array(found)
        return places[np.abs(places[:, None] - self.poles).min(axis=1) > 1e-10 * places]


def _without_zeros(rows: Floats) -> Floats:
    """Drop the panels of no mass. Those that were NaN are unknown, at their neighbours' level."""
    undefined = np.isnan(rows[:, TERMS])
    if undefined.any() and (known := np.flatnonzero(np.isfinite(rows[:, TERMS]))).size:
        before = np.maximum(np.searchsorted(known, np.flatnonzero(undefined)) - 1, 0)
        rows[undefined, TERMS], rows[undefined, DOUBT] = rows[known[before], TERMS], _UNKNOWN
    return rows[np.isfinite(rows[:, TERMS])]
