"""Refusing data whose increments plainly contradict the model.

Standardised increments should have spread 1. A mode is at fault if its spread is off by more than
a factor of 2, by a margin that chance could not give even to increments with the heavy tails of
Student's t on 3 degrees of freedom. Modes decay into noise, so the tails of each path are tested
too; and all modes are tested together, in case each alone is too short.
"""

import math
from functools import cached_property

import numpy as np

from fastest._kernels.spde.increments import SHORTEST_TAIL
from fastest._types import Bools, Floats, Ints
from fastest.spde._likelihood import Likelihood

_FACTOR, _CHANCE = 2.0, 1e-9
_HEAVY_FREEDOM = 3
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
        self._counts, squares = likelihood.tails
        self._scales = sigma * likelihood.model.q
        self._tails = squares / self._scales[:, None] ** 2
        totals = likelihood.y + self._scales**2 * likelihood.span / 2
        self._squares = self._tails[:, -1] + likelihood.misfits(totals) / sigma**2
        self._chance = _CHANCE / self._counts.size

    def of_modes(self) -> Floats:
        return np.sqrt(self._squares / np.maximum(self._counts, 1))

    def faults(self) -> Bools:
        lengths = np.minimum(
            self._counts[:, None], SHORTEST_TAIL << np.arange(self._tails.shape[1])
        )
        faults = _too_narrow(self._tails, lengths - 1, self._chance).sum(axis=1) > 0
        for mode in _indices(_maybe_too_wide(self._squares, self._counts, self._chance)):
            faults[mode] |= self._has_wide_tail(mode)
        return faults if faults.any() else self._faults_together()

    def _faults_together(self) -> Bools:
        squares, freedom = self._squares.sum(keepdims=True), self._counts.sum(keepdims=True) - 1
        if _too_narrow(squares, freedom, _CHANCE):
            return (self.of_modes() < 1 / _FACTOR) & (self._counts > 0)
        if _maybe_too_wide(squares, freedom, _CHANCE):
            sizes = np.concatenate([self._sizes(mode) for mode in _indices(self._counts > 0)])
            if _too_wide(sizes, _CHANCE):
                return self.of_modes() > _FACTOR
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


def _too_narrow(squares: Floats, freedom: Ints, chance: float) -> Bools:
    narrow = squares * _FACTOR**2 < freedom
    if narrow.any():
        # Heavy tails of variance 1 have a core this narrow.
        core = (_HEAVY_FREEDOM - 2) / _HEAVY_FREEDOM
        narrow[narrow] = _beyond_chance(squares[narrow] / core, freedom[narrow], chance)
    return narrow


def _maybe_too_wide(squares: Floats, freedom: Ints, chance: float) -> Bools:
    """Too wide for normal increments. A few outliers can do that, so `_too_wide` decides."""
    wide = (squares > _FACTOR**2 * freedom) & (freedom > 0)
    if wide.any():
        wide[wide] = _beyond_chance(squares[wide], freedom[wide], chance)
    return wide


def _beyond_chance(squares: Floats, freedom: Ints, chance: float) -> Bools:
    """Whether a χ² variable lies this far out with less than this chance, by Chernoff's bound."""
    ratio = np.clip(squares / freedom, 1e-300, 1e300)
    return freedom * (np.log(ratio) + 1 - ratio) / 2 < math.log(chance)


def _too_wide(sizes: Floats, chance: float) -> bool:
    from scipy.special import bdtrc, stdtr

    below = (sizes.size - 1) // 2
    median = np.partition(sizes, below)[below]
    beyond = 2 * stdtr(_HEAVY_FREEDOM, -median)
    unlikely = bdtrc(sizes.size - below - 1, sizes.size, beyond) < chance
    return bool(median > _FACTOR * _MEDIAN_SIZE and unlikely)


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
        f"path or its end, their spread is off by more than a factor of {_FACTOR:g} (overall, "
        f"{sizes} times what {basis}). If high modes are only rounding or measurement noise, keep "
        f"the first ones with {fewer}; if sigma is wrong, estimate it with sigma=None in the "
        "model; or pass check=False to go on regardless"
    )


def _indices(chosen: Bools) -> list[int]:
    return np.flatnonzero(chosen).tolist()
