"""Refusing data whose increments plainly contradict the model.

Standardised increments should have spread 1. A mode is at fault if its spread is off by more than
a factor of 2, by a margin that chance could not give even to increments with the heavy tails of
Student's t on 3 degrees of freedom. Modes decay into noise, so the tails of each path are tested
too; and all modes are tested together, in case each alone is too short.
"""

from functools import cached_property

import numpy as np

from fastest._kernels.spde.increments import SHORTEST_TAIL
from fastest._kernels.spde.modes import (
    HEAVY_FREEDOM,
    SPREAD_FACTOR,
    maybe_too_wide,
    screen_spreads,
    too_narrow,
)
from fastest._types import Bools, Floats, Ints
from fastest.spde._likelihood import Likelihood

_CHANCE = 1e-9
_MEDIAN_SIZE = 0.6745  # Of a standard normal
_REFERENCE_INCREMENTS = 200


def check_spread(likelihood: Likelihood) -> None:
    known = likelihood.model.sigma
    sigma, doubt = (known, 1.0) if known else _reference(likelihood)
    spreads = _Spreads(likelihood, sigma, doubt)
    faults = np.flatnonzero(spreads.faults())
    if faults.size:
        raise ValueError(_complaint(faults, spreads.of_modes()[faults], known))


class _Spreads:
    def __init__(self, likelihood: Likelihood, sigma: float, doubt: float) -> None:
        self._likelihood, self._sigma, self._doubt = likelihood, sigma, doubt
        self._counts, self._tails = likelihood.tails
        self._scales = sigma * likelihood.model.q
        variances = self._scales**2
        misfits = likelihood.misfits(likelihood.y + variances * likelihood.span / 2)
        self._squares = self._tails[:, -1] / variances + misfits / sigma**2
        self._chance = _CHANCE / self._counts.size

    def of_modes(self) -> Floats:
        return np.sqrt(self._squares / np.maximum(self._counts, 1))

    def faults(self) -> Bools:
        flags = np.empty((self._counts.size, 2), bool)
        screen_spreads(self._counts, self._tails, self._squares, self._scales, self._chance, flags)
        faults, suspects = flags.T
        for mode in _indices(suspects):
            faults[mode] |= self._has_wide_tail(mode)
        return faults if faults.any() else self._faults_together()

    def _faults_together(self) -> Bools:
        squares, freedom = self._squares.sum(), self._counts.sum() - 1
        if too_narrow(squares, freedom, _CHANCE):
            return (self.of_modes() < 1 / SPREAD_FACTOR) & (self._counts > 0)
        if maybe_too_wide(squares, freedom, _CHANCE):
            modes = _indices(self._counts > 0)
            sizes = np.concatenate([self._sizes(mode, mode) for mode in modes])
            if _too_wide(sizes, _CHANCE):
                return self.of_modes() > SPREAD_FACTOR * self._doubt
        return np.zeros(self._counts.size, bool)

    def _has_wide_tail(self, mode: int) -> bool:
        # One outlier shifts the mode's own θ̂, and so all its increments. Its neighbour's may do.
        neighbour = abs(mode - 1) % self._counts.size
        sizes = min(self._sizes(mode, mode), self._sizes(mode, neighbour), key=np.sum)
        lengths = SHORTEST_TAIL << np.arange(self._tails.shape[1])
        return any(_too_wide(sizes[-length:], self._chance) for length in lengths[::-1])

    def _sizes(self, mode: int, last: int) -> Floats:
        """The absolute standardised increments, given the benefit of the doubt about σ.

        θ̂ is from the modes up to `last`, so that bad ones above do not frame this one.
        """
        model = self._likelihood.model
        widths, changes = self._likelihood.increments(mode)
        rates = [
            model.nu[mode] + theta[last] * model.mu[mode] + variance[last] * model.q[mode] ** 2 / 2
            for theta, variance in self._drifts
        ]
        errors = min((np.abs(changes + rate * widths) for rate in rates), key=np.sum)
        return errors / (self._scales[mode] * self._doubt * np.sqrt(widths))

    @cached_property
    def _drifts(self) -> list[tuple[Floats, Floats]]:
        """The (θ̂, σ²) that may explain the drift, for each leading set of modes."""
        likelihood, reference = self._likelihood, np.full(self._counts.size, self._sigma**2)
        variances = [reference]
        if likelihood.model.sigma is None:
            # Where σ²q²/2 rules the drift the reference is too rough; elsewhere outliers inflate σ̂.
            reach = (SPREAD_FACTOR * self._doubt) ** 2
            variances.append(likelihood.joint[0].clip(reference / reach, reference * reach))
        return [(likelihood.mle(variance), variance) for variance in variances]


def _too_wide(sizes: Floats, chance: float) -> bool:
    from scipy.special import bdtrc, stdtr

    below = (sizes.size - 1) // 2
    median = np.partition(sizes, below)[below]
    beyond = 2 * stdtr(HEAVY_FREEDOM, -median)
    unlikely = bdtrc(sizes.size - below - 1, sizes.size, beyond) < chance
    return bool(median > SPREAD_FACTOR * _MEDIAN_SIZE and unlikely)


def _reference(likelihood: Likelihood) -> tuple[float, float]:
    """The σ of the first increments, and its doubt: whichever estimate bounds σ most tightly.

    The doubt is the factor, beyond SPREAD_FACTOR, by which chance could have shrunk the estimate.
    A median withstands outliers. But on a coarse grid it reaches into modes that are noise, and
    then σ̂ from the first few modes does better.
    """
    found = []
    if (sizes := _first_sizes(likelihood)).size:
        median = np.sort(sizes)[sizes.size // 2].item()
        found.append((median / _MEDIAN_SIZE, _doubt_of_median(sizes.size)))
    freedoms, variances = likelihood.tails[0].cumsum() - 1, likelihood.joint[0]
    usable = (freedoms > 0) & (variances > 0)
    if found:
        usable &= freedoms <= _REFERENCE_INCREMENTS
    if usable.any():
        n = freedoms[usable]
        sigmas = np.sqrt(variances[usable] * (n + 1) / n)
        # By Chernoff's bound, χ²/n lies below r with a chance under (e·r)^(n/2).
        doubts = np.maximum(np.e**0.5 * _CHANCE ** (-1 / n) / SPREAD_FACTOR, 1.0)
        best = (sigmas * doubts).argmin()
        found.append((sigmas[best].item(), doubts[best].item()))
    return min(found, key=lambda pair: pair[0] * pair[1])


def _first_sizes(likelihood: Likelihood) -> Floats:
    """The first modes' first increments about their own drifts, as σ·|normal|."""
    parts, wanted = [np.empty(0)], _REFERENCE_INCREMENTS
    for mode in _indices(likelihood.tails[0] > 1):
        widths, changes = (part[: wanted + 1] for part in likelihood.increments(mode))
        residuals = changes - widths * (changes.sum() / widths.sum())
        variances = widths * (1 - widths / widths.sum())
        # The last follows from the others, and a mode that stands still says nothing of σ.
        sizes = np.abs(residuals[:-1]) / (likelihood.model.q[mode] * np.sqrt(variances[:-1]))
        parts.append(sizes[sizes > 0])
        if (wanted := wanted - parts[-1].size) <= 0:
            break
    return np.concatenate(parts)


def _doubt_of_median(count: int) -> float:
    from scipy.special import betaincinv, erfinv

    least = 2**0.5 * erfinv(betaincinv(count // 2 + 1, count - count // 2, _CHANCE))
    return max(1.0, float(_MEDIAN_SIZE / least / SPREAD_FACTOR))


def _complaint(faults: Ints, spreads: Floats, sigma: float | None) -> str:
    names = ", ".join(str(mode + 1) for mode in faults[:20])
    names += f" and {faults.size - 20} more" if faults.size > 20 else ""
    sizes = " to ".join(dict.fromkeys(f"{size:.2g}" for size in (spreads.min(), spreads.max())))
    basis = "the first modes show" if sigma is None else f"sigma = {sigma:g} predicts"
    fewer = f"modes={faults[0]}" if faults[0] else "modes="
    return (
        f"the increments of mode{'s' * (faults.size > 1)} {names} contradict the model: over the "
        f"path or its end, their spread is off by more than a factor of {SPREAD_FACTOR:g} "
        f"(overall, {sizes} times what {basis}). If high modes are only rounding or measurement "
        f"noise, keep the first ones with {fewer}; if sigma is wrong, estimate it with sigma=None "
        "in the model; or pass check=False to go on regardless"
    )


def _indices(chosen: Bools) -> list[int]:
    return np.flatnonzero(chosen).tolist()
