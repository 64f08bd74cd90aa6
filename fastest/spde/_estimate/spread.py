"""Finding the modes whose spread plainly contradicts the paper's model.

Standardised increments should have spread 1. A mode is at fault if its spread is off by more than
a factor of 2, by a margin that chance could not give even to increments with the heavy tails of
Student's t on 3 degrees of freedom. Modes decay into noise, so the tails of each path are tested
too; and all modes are tested together, in case each alone is too short. On a coarse grid,
a floor of noise can pass for outliers or for a large σ, so it has a test of its own.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastest._kernels.spde import floor
from fastest._kernels.spde.increments import CHANGE, SHORTEST_TAIL, SQUARES
from fastest._kernels.spde.modes import (
    HEAVY_FREEDOM,
    INFORMATION,
    SPREAD_FACTOR,
    VARIANCE,
    maybe_too_wide,
    screen_spreads,
    too_narrow,
)
from fastest._types import Bools, Floats, Ints
from fastest.spde._laws.bilinear import Increments

_CHANCE = 1e-9
_MEDIAN_SIZE = 0.6745  # Of a standard normal
_REFERENCE_INCREMENTS = 200
_FEWEST_FOR_NARROW = 5  # Rounding can make fewer increments exactly equal.
_MODES_FOR_FLOOR, _INCREMENTS_FOR_FLOOR = 64, 512


class Fault(NamedTuple):
    """Which modes contradict the model, how, and whether they lie on a floor."""

    modes: Bools
    symptom: str
    floor: bool = False


def spread_fault(increments: Increments) -> Fault | None:
    known = increments.model.sigma
    sigma, slack = (known, 1.0) if known else _reference(increments)
    spreads = _Spreads(increments, sigma, slack)
    if (faults := spreads.faults()).any():
        found = spreads.of_modes()[faults]
        sizes = " to ".join(dict.fromkeys(f"{size:.2g}" for size in (found.min(), found.max())))
        basis = f"sigma = {known:g} predicts" if known else "the first modes show"
        return Fault(
            faults,
            f"over the path or its end, their spread is off by more than a factor of "
            f"{SPREAD_FACTOR:g} (overall, {sizes} times what {basis})",
        )
    if (top := _floor(increments, sigma, bool(spreads.suspects.any()))) > -np.inf:
        logs = increments.log_abs
        return Fault(
            np.min(logs, 1, where=logs > -np.inf, initial=np.inf) <= top,
            f"they stop falling at a floor, which reaches up to |u| = {np.exp(top):.2g}",
            floor=True,
        )
    return None


class _Spreads:
    def __init__(self, increments: Increments, sigma: float, slack: float) -> None:
        self._increments, self._sigma, self._slack = increments, sigma, slack
        model, self._counts = increments.model, increments.counts
        self._chance = _CHANCE / model.mu.size
        self._squares, flags = np.empty(model.mu.size), np.empty((2, model.mu.size), bool)
        screen_spreads(
            model.mu, model._q, increments.table, sigma**2, self._chance, self._squares, flags
        )
        self._narrow, self.suspects = flags

    def of_modes(self) -> Floats:
        return np.sqrt(self._squares / np.maximum(self._counts, 1))

    def faults(self) -> Bools:
        stands_still = self._increments.table[:, CHANGE] == 0
        faults = self._narrow & (stands_still | (self._counts >= _FEWEST_FOR_NARROW))
        if self.suspects.any():
            faults[self.suspects] |= self._have_wide_tails(np.flatnonzero(self.suspects))
        return faults if faults.any() else self._faults_together()

    def _have_wide_tails(self, modes: Ints) -> Bools:
        lengths = SHORTEST_TAIL << np.arange(self._increments.table.shape[1] - SQUARES)
        tails = np.minimum(self._counts[modes, None].astype(np.int64), lengths)
        sizes, places = np.unique(tails, return_inverse=True)
        limits = _widest_median(sizes, self._chance)[places]
        # One outlier shifts the mode's own θ̂, and so all its increments. Its neighbour's may do.
        lasts = np.column_stack([modes, abs(modes - 1) % self._counts.size])
        return np.any(self._count_beyond(limits, tails, lasts) > tails // 2, axis=1)

    def _faults_together(self) -> Bools:
        squares, count = self._squares.sum(), int(self._counts.sum())
        if too_narrow(squares, count - 1, _CHANCE):
            return (self.of_modes() < 1 / SPREAD_FACTOR) & (self._counts > 0)
        if maybe_too_wide(squares, count - 1, _CHANCE):
            modes = np.flatnonzero(self._counts)[:, None]
            limit, whole = _widest_median(count, _CHANCE), self._counts[modes].astype(np.int64)
            if self._count_beyond(limit, whole, modes).sum() > count // 2:
                return self.of_modes() > SPREAD_FACTOR * self._slack
        return np.zeros(self._counts.size, bool)

    def _count_beyond(self, limits: Floats, tails: Ints, lasts: Ints) -> Ints:
        """How many standardised increments in each tail of mode lasts[m, 0] exceed the limits.

        They get the slack in σ. θ̂ is from the modes up to one of lasts[m], so
        that bad ones above do not put this one at fault.
        """
        model, modes = self._increments.model, lasts[:, :1]
        mu, q, nu = model.mu[modes], model._q[modes], model.nu[modes]
        rates = [
            nu + theta[lasts] * mu + variance[lasts] * q**2 / 2 for theta, variance in self._drifts
        ]
        limits = limits * self._sigma * self._slack * q
        return self._increments.large_errors(modes.flatten(), np.hstack(rates), tails, limits)

    @cached_property
    def _drifts(self) -> list[tuple[Floats, Floats]]:
        """The (θ̂, σ²) that may explain the drift, for each leading set of modes."""
        _, a, b, _, _, variance, theta, _ = self._increments.fit(sigma=self._sigma).T
        if self._increments.model.sigma is not None:
            return [(theta, variance)]
        # Where σ²q²/2 rules the drift the reference is too rough; elsewhere outliers inflate σ̂.
        reach = (SPREAD_FACTOR * self._slack) ** 2
        fitted = self._increments.fit()[:, VARIANCE].clip(variance / reach, variance * reach)
        shift = (fitted - variance) * b / (2 * np.where(a > 0, a, 1))
        return [(theta, variance), (theta - shift, fitted)]


def _widest_median(count: int | Ints, chance: float) -> Floats:
    """The limit for the lower median of this many absolute standardised increments."""
    from scipy.special import betaincinv, stdtrit

    beyond = betaincinv(count // 2 + 1, count - count // 2, chance)
    return np.maximum(-stdtrit(HEAVY_FREEDOM, beyond / 2), SPREAD_FACTOR * _MEDIAN_SIZE)


def _floor(increments: Increments, sigma: float, outliers: bool) -> float:
    """The highest log|u| on a floor of noise, or −inf."""
    model, modes = increments.model, np.flatnonzero(increments.counts > 0)
    modes = modes[:: -(1 + (modes.size - 1) // _MODES_FOR_FLOOR)].copy()
    data = np.empty((floor.ROWS, _INCREMENTS_FOR_FLOOR))
    coefficients = model.mu, model._q, model.nu
    data = data[
        :, : floor.last_increments(increments.t, increments.log_abs, *coefficients, modes, data)
    ]
    spreads = sigma * data[floor.Q] * np.sqrt(data[floor.WIDTH])
    if (spreads < (0 if outliers else floor.LEAST_SCATTER / 2)).all():
        return -np.inf  # The model predicts each sample more closely than any floor does.
    # Outliers inflate an estimated σ, and with it the standard error that they could exceed.
    information = increments.fit()[-1, INFORMATION] if outliers and model.sigma else np.inf
    return floor.floor_top(data, model.sigma, information)


def _reference(increments: Increments) -> tuple[float, float]:
    """The σ of the first increments, by their median, which withstands outliers; and its slack.

    The slack is the factor, beyond SPREAD_FACTOR, by which chance could have shrunk that σ.
    """
    from scipy.special import betaincinv, erfinv

    sizes = np.sort(_first_sizes(increments))
    if not sizes.size:
        return increments.fit()[-1, VARIANCE].item() ** 0.5, 1.0
    middle = sizes.size // 2
    least = 2**0.5 * erfinv(betaincinv(middle + 1, sizes.size - middle, _CHANCE))
    slack = max(1.0, _MEDIAN_SIZE / least.item() / SPREAD_FACTOR)
    return sizes[middle].item() / _MEDIAN_SIZE, slack


def _first_sizes(increments: Increments) -> Floats:
    """The first modes' first increments about their own drifts, as σ·|normal|."""
    parts, wanted = [np.empty(0)], _REFERENCE_INCREMENTS
    for mode in np.flatnonzero(increments.counts > 1):
        widths, changes = (part[: wanted + 1] for part in increments.of_mode(int(mode)))
        residuals = changes - widths * (changes.sum() / widths.sum())
        variances = widths * (1 - widths / widths.sum())
        # The last follows from the others, and a mode that stands still says nothing of σ.
        sizes = np.abs(residuals[:-1]) / (increments.model._q[mode] * np.sqrt(variances[:-1]))
        parts.append(sizes[sizes > 0])
        if (wanted := wanted - parts[-1].size) <= 0:
            break
    return np.concatenate(parts)
