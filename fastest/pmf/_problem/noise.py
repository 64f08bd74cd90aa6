"""Noise models."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastest import _checks
from fastest._store import Stored
from fastest._types import Bools, Floats, Values
from fastest.pmf._problem import rice
from fastest.pmf._problem.law import Law, inflation
from fastest.pmf._problem.variance import power_law

KINDS = ("absolute", "relative", "poisson", "power", "rician")
POWERS = {"relative": 1.0, "poisson": 0.5}  # Of the mean, in the standard deviation.
_RAW = {"poisson": "counts", "rician": "magnitudes"}  # Data that are real and not negative.
# No variance comes from a mean below these shares of the least and the greatest nonzero value.
# The first is a tenth of a count, in whatever units the data have.
FLOOR_OF_LEAST, FLOOR_OF_GREATEST = 0.1, 1e-9
_HALVINGS = 8  # Of a step in the mean. The next round corrects what they leave.
_ASYMMETRY = 1e-8  # Of a covariance's diagonal. Less is rounding error.


@dataclass(frozen=True, eq=False)
class Noise(Stored, kind="pmf.noise"):
    """The noise's standard deviation is `level` times a spread; a `level` of None is unknown.

    The spread is the product of what is given, of `pointwise` and a function of the mean that
    `kind` names. With a `covariance`, which includes `pointwise`, it is that matrix instead. A
    `robust` fit widens the spread of outliers.
    """

    kind: str
    level: float | None
    pointwise: Floats | None = None
    covariance: Floats | None = None
    robust: bool = False

    @property
    def follows_mean(self) -> bool:
        """Whether the weights depend on the fit."""
        return self.kind != "absolute" or self.robust

    @property
    def is_unstated(self) -> bool:
        """Whether the user said nothing of its size or kind, so that the residuals must tell."""
        return self.kind == "absolute" and self.level is None and self.covariance is None

    def given(self, shape: tuple[int, ...]) -> float | Floats | None:
        """The option `sigma`, as a fit reports it."""
        return self.level if self.pointwise is None else self.pointwise.reshape(shape).copy()

    def with_sigma(self, sigma: Floats, seen: Bools) -> "Noise":
        """This noise, which had no sigma, with one for each value that is `seen`."""
        require_sigma_allowed(self.kind)
        pointwise = _checked_pointwise(sigma, seen)
        own = replace(self, level=1.0, pointwise=pointwise)
        if self.covariance is None:
            return own
        return replace(own, covariance=self.covariance * np.outer(pointwise, pointwise))

    def require_valid_type(self, is_complex: bool) -> None:
        if self.kind in _RAW and is_complex:
            raise TypeError(f"v must be real with `noise={self.kind!r}`")

    def require_valid(self, values: Values) -> None:
        if self.kind in _RAW and (values < 0).any():
            raise ValueError(
                f"v must not be negative with `noise={self.kind!r}`; fit the raw {_RAW[self.kind]}"
            )

    def law(self, values: Values, mean: Values) -> Law:
        """For one curve. It is a function of the values and their mean, and needs no record."""
        pointwise = 1.0 if self.pointwise is None else self.pointwise
        law, seen = Law(self.kind, pointwise, _floor(values)), ~np.isnan(values)
        if self.kind in POWERS:
            law = replace(law, gamma=POWERS[self.kind])
        if self.robust:
            known = replace(law, kind="absolute") if self.kind == "rician" else law
            law = replace(law, inflation=inflation(values, mean, known.spread(mean), self.level))
        weights = np.broadcast_to(law.inflation, seen.shape) ** -2.0
        if self.kind == "power":
            gamma, floor = power_law((values - mean) / law.inflation, mean, weights, law.floor)
            return replace(law, gamma=gamma, floor=floor)
        if self.kind == "rician":
            signal = np.maximum(mean[seen], 0.0)
            sigma = self.level or rice.likely_sigma(values[seen], signal, weights[seen])
            return replace(law, sigma=sigma, count=int(np.count_nonzero(seen)))
        return law

    def spread(self, values: Values | None = None, mean: Values | None = None) -> Floats | None:
        """As `Whitener` takes it. Without a mean, the part that does not depend on one."""
        if self.covariance is not None:
            return self.covariance
        if values is None or mean is None or not self.follows_mean:
            return self.pointwise
        return self.law(values, mean).spread(mean)

    def bias(self, values: Values | None, mean: Values | None) -> Floats | float:
        """What least squares must take from the values before it fits them."""
        if self.kind != "rician" or values is None or mean is None:
            return 0.0
        return values - self.law(values, mean).working(values, mean)

    def next_mean(self, values: Values, old: Values | None, new: Values) -> tuple[Values, float]:
        """The mean for the next weights, and how much `new` itself would change the weights.

        `new` is the fit under the weights of `old`. Going all the way there can cycle for ever, so
        this stops where the quasi-likelihood, less any penalty, is greatest.
        """
        if old is None:
            return self._first_mean(values, new), math.inf
        law, seen, step = self.law(values, old), ~np.isnan(values), new - old

        def pull(own: Law, weighed_at: Values, mean: Values) -> float:
            spread, residuals = own.spread(weighed_at), own.working(values, weighed_at) - mean
            return np.vdot((step / spread)[seen], (residuals / spread)[seen]).real

        resistance = pull(law, old, new)  # At `new`, any penalty balances the pull of the data.

        def slope(share: float) -> float:
            mean, own = old + share * step, law
            if self.robust and share:  # Which points are discounted can swing back and forth too.
                own = replace(law, inflation=self.law(values, mean).inflation)
            return pull(own, mean, mean) - resistance

        share = 1.0
        if slope(share) < 0 < slope(0.0):
            share = 0.5
            for halvings in range(2, 2 + _HALVINGS):
                share += math.copysign(0.5**halvings, slope(share))
        after = self.law(values, new)
        # An outlier's weight is next to none, so only its absolute change matters.
        ratios = after.spread(new) / law.spread(old)
        changes = np.abs(ratios - 1) / np.minimum(law.inflation, after.inflation)
        return old + share * step, float(changes[seen].max())

    def idle(self, values: Values, mean: Values) -> float:
        """How many real values' worth of variance the weights overstate. σ̂ must not count them.

        They are those whose mean is below the floor, such as structural zeros, and the outliers.
        """
        if not self.follows_mean:
            return 0.0
        law, shares = self.law(values, mean), np.ones(len(values))
        if self.kind == "poisson":
            shares = np.clip(mean / law.floor, 0.0, 1.0)
        elif self.kind == "relative":
            shares = np.minimum(np.abs(mean) / law.floor, 1.0) ** 2
        elif self.kind == "power":
            shares[(values == 0) & (mean == 0)] = 0.0
        parts = 2 if values.dtype.kind == "c" else 1
        return parts * float(np.sum((1 - shares / law.inflation**2)[~np.isnan(values)]))

    def _first_mean(self, values: Values, fitted: Values) -> Values:
        """From a fit by plain least squares, which takes the floor of magnitudes for signal."""
        if self.kind != "rician":
            return fitted
        kept = ~np.isnan(values) & ~self.law(values, fitted).outliers
        sigma = self.level or rice.first_sigma(values[kept], fitted[kept])
        unit = sigma * (1.0 if self.pointwise is None else self.pointwise)
        return unit * rice.signal_of(fitted / unit)


def _floor(data: Values) -> float:
    """The least mean that sets a variance."""
    sizes = np.abs(data)
    sizes = sizes[sizes > 0]
    if not sizes.size:
        return 1.0
    return max(FLOOR_OF_LEAST * sizes.min(), FLOOR_OF_GREATEST * sizes.max())


def checked_noise(noise: Any, sigma: Any, seen: Bools, robust: Any) -> Noise:
    """Over the flat data. Where they are not `seen`, sigma may hold anything."""
    if not isinstance(robust, bool | np.bool_):
        raise TypeError(f"`robust` must be True or False, not {robust!r}")
    if isinstance(noise, str):
        unknown = Noise(_checks.choice("noise", noise, KINDS), None, robust=bool(robust))
    elif robust:
        raise ValueError(
            "`robust` needs independent noise, and no covariance; make the outliers NaN instead"
        )
    else:
        unknown = Noise("absolute", None, None, _checked_covariance(noise, seen.shape))
    if sigma is None:
        return unknown
    require_sigma_allowed(unknown.kind)
    if (sigma := _checks.floats("sigma", sigma)).ndim:
        return unknown.with_sigma(sigma, seen)
    return replace(unknown, level=_checks.positive("sigma", sigma))


def require_sigma_allowed(kind: str) -> None:
    if kind == "power":
        raise ValueError(
            "`sigma` cannot be given with `noise='power'`, since its unit depends on the fitted γ"
        )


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
