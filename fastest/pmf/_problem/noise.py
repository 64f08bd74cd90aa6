"""Noise models."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastest import _checks
from fastest._store import Stored
from fastest._types import Bools, Floats, Values

KINDS = ("absolute", "relative", "poisson")
# No variance comes from a mean below these shares of the least and the greatest nonzero value.
# The first is a tenth of a count, in whatever units the data have.
_FLOOR_OF_LEAST, _FLOOR_OF_GREATEST = 0.1, 1e-9
_HALVINGS = 8  # Of a step in the mean. The next round corrects what they leave.
_ASYMMETRY = 1e-8  # Of a covariance's diagonal. Less is rounding error.


@dataclass(frozen=True, eq=False)
class Noise(Stored, kind="pmf.noise"):
    """The noise's standard deviation is `level` times a spread; a `level` of None is unknown.

    The spread is the product of what is given, of `pointwise` and a function of the mean that
    `kind` names. With a `covariance`, which includes `pointwise`, it is that matrix instead.
    """

    kind: str
    level: float | None
    pointwise: Floats | None = None
    covariance: Floats | None = None
    robust: bool = False

    @property
    def follows_mean(self) -> bool:
        return self.kind != "absolute"

    def given(self, shape: tuple[int, ...]) -> float | Floats | None:
        """The option `sigma`, as a fit reports it."""
        return self.level if self.pointwise is None else self.pointwise.reshape(shape).copy()

    def with_sigma(self, sigma: Floats, seen: Bools) -> "Noise":
        """This noise, which had no sigma, with one for each value that is `seen`."""
        pointwise = _checked_pointwise(sigma, seen)
        if self.covariance is None:
            return Noise(self.kind, 1.0, pointwise)
        return Noise(self.kind, 1.0, pointwise, self.covariance * np.outer(pointwise, pointwise))

    def spread(self, data: Values | None = None, mean: Values | None = None) -> Floats | None:
        """As `Whitener` takes it. Without a mean, the part that does not depend on one."""
        if self.covariance is not None:
            return self.covariance
        if data is None or mean is None or not self.follows_mean:
            return self.pointwise
        return self._spread(mean, _floor(data), self.pointwise)

    def next_mean(self, data: Values, old: Values | None, new: Values) -> tuple[Values, float]:
        """The mean for the next weights, and how much `new` itself would change the weights.

        `new` is the fit under the weights of `old`. Going all the way there can cycle for ever, so
        this stops where the quasi-likelihood is greatest.
        """
        if old is None:
            return new, math.inf
        seen, floor = ~np.isnan(data), _floor(data)
        pointwise = None if self.pointwise is None else self.pointwise[seen]
        values, start, step = data[seen], old[seen], (new - old)[seen]

        def slope(share: float) -> float:
            mean = start + share * step
            spread = self._spread(mean, floor, pointwise)
            return np.vdot(step / spread, (values - mean) / spread).real

        ratios = self._spread(new[seen], floor, None) / self._spread(start, floor, None)
        share = 1.0
        if slope(share) < 0 < slope(0.0):
            share = 0.5
            for halvings in range(2, 2 + _HALVINGS):
                share += math.copysign(0.5**halvings, slope(share))
        return old + share * (new - old), float(np.abs(ratios - 1).max())

    def idle(self, data: Values, mean: Values) -> float:
        """How many points' worth of variance the floor overstates, which σ̂ must not count."""
        if self.kind != "poisson":
            return 0.0
        return float(np.sum(1 - np.clip(mean[~np.isnan(data)] / _floor(data), 0.0, 1.0)))

    def _spread(self, mean: Values, floor: float, pointwise: Floats | None) -> Floats:
        if self.kind == "poisson":
            spread = np.sqrt(np.maximum(mean, floor))
        else:
            spread = np.maximum(np.abs(mean), floor)
        return spread if pointwise is None else spread * pointwise


def _floor(data: Values) -> float:
    """The least mean that sets a variance."""
    sizes = np.abs(data)
    sizes = sizes[sizes > 0]
    if not sizes.size:
        return 1.0
    return max(_FLOOR_OF_LEAST * sizes.min(), _FLOOR_OF_GREATEST * sizes.max())


def checked_noise(noise: Any, sigma: Any, seen: Bools, robust: Any) -> Noise:
    """Over the flat data. Where they are not `seen`, sigma may hold anything."""
    if robust:
        raise NotImplementedError("`robust` is not available yet")
    if isinstance(noise, str):
        unknown = Noise(_checks.choice("noise", noise, KINDS), None)
    else:
        unknown = Noise("absolute", None, None, _checked_covariance(noise, seen.shape))
    if sigma is None:
        return unknown
    if (sigma := _checks.floats("sigma", sigma)).ndim:
        return unknown.with_sigma(sigma, seen)
    return replace(unknown, level=_checks.positive("sigma", sigma))


def _checked_pointwise(sigma: Floats, seen: Bools) -> Floats:
    try:
        sigma = np.broadcast_to(sigma, seen.shape)
    except ValueError:
        raise ValueError(
            f"sigma must be a number or have the shape of one curve, {seen.shape}, not "
            f"{sigma.shape}; pass a covariance as noise"
        ) from None
    usable = np.isfinite(sigma) & (sigma > 0)
    _checks.require("sigma", sigma, usable | ~seen, "positive and finite")
    return np.where(usable, sigma, 1.0).ravel()


def _checked_covariance(noise: Any, shape: tuple[int, ...]) -> Floats:
    matrix, size = _checks.finite("noise", noise), math.prod(shape)
    if matrix.shape not in ((size, size), (shape[-1], shape[-1])):
        raise ValueError(
            f"noise must be one of {', '.join(map(repr, KINDS))} or a covariance of shape "
            f"({size}, {size}), not of shape {matrix.shape}; pass standard deviations as sigma"
        )
    if (matrix - matrix.T).max() > _ASYMMETRY * np.abs(matrix.diagonal()).max():
        raise ValueError("noise must be a symmetric matrix")
    _checks.fits_in_memory("the covariance", 32.0 * size * size, "use a diagonal one, as sigma")
    blocks = size // len(matrix)
    return np.asarray(np.kron(np.eye(blocks), matrix), float) if blocks > 1 else matrix.copy()
