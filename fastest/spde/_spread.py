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
    sigma = likelihood.model.sigma or _reference_sigma(likelihood)
    if not sigma:
        return
    spreads = _Spreads(likelihood, sigma)
    faults = np.flatnonzero(spreads.faults())
    if faults.size:
        raise ValueError(_complaint(faults, spreads.of_modes()[faults], likelihood.model.sigma))


class _Spreads:
    def __init__(self, likelihood: Likelihood, sigma: float) -> None:
        self._likelihood, self._sigma = likelihood, sigma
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
            sizes = np.concatenate([self._sizes(mode) for mode in _indices(self._counts > 0)])
            if _too_wide(sizes, _CHANCE):
                return self.of_modes() > SPREAD_FACTOR
        return np.zeros(self._counts.size, bool)

    def _has_wide_tail(self, mode: int) -> bool:
        sizes = self._sizes(mode)
        lengths = SHORTEST_TAIL << np.arange(self._tails.shape[1])
        return any(_too_wide(sizes[-length:], self._chance) for length in lengths[::-1])

    def _sizes(self, mode: int) -> Floats:
        """The absolute standardised increments."""
        widths, changes = self._likelihood.increments(mode)
        return np.abs(changes + self._rates[mode] * widths) / (self._scales[mode] * np.sqrt(widths))

    @cached_property
    def _rates(self) -> Floats:
        # Each mode is judged by θ̂ from the modes up to it, so that bad ones above do not frame it.
        theta = self._likelihood.mle(self._sigma**2)
        return self._likelihood.model._log_rates(theta, self._sigma)


def _too_wide(sizes: Floats, chance: float) -> bool:
    from scipy.special import bdtrc, stdtr

    below = (sizes.size - 1) // 2
    median = np.partition(sizes, below)[below]
    beyond = 2 * stdtr(HEAVY_FREEDOM, -median)
    unlikely = bdtrc(sizes.size - below - 1, sizes.size, beyond) < chance
    return bool(median > SPREAD_FACTOR * _MEDIAN_SIZE and unlikely)


def _reference_sigma(likelihood: Likelihood) -> float:
    """A robust σ from the first increments of the first modes, the least likely to be noise."""
    sizes, wanted = [], _REFERENCE_INCREMENTS
    for mode in _indices(likelihood.tails[0] > 1):
        widths, changes = (part[: max(wanted, 2)] for part in likelihood.increments(mode))
        residuals = changes - widths * (changes.sum() / widths.sum())
        variances = widths * (1 - widths / widths.sum())
        sizes.append(np.abs(residuals) / (likelihood.model.q[mode] * np.sqrt(variances)))
        if (wanted := wanted - widths.size) <= 0:
            break
    return float(np.median(np.concatenate(sizes))) / _MEDIAN_SIZE if sizes else 0.0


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
