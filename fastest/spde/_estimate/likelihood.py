"""The likelihood of a model's unknowns under any mode law: its maximum, and its profile in θ.

If each mode has its own noise level, those levels are no parameters, but are maximised out.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from fastest._kernels.spde.terms import ERROR, RATE, VARIANCE
from fastest._store import Stored
from fastest._types import Bools, Floats, Ints
from fastest.spde._estimate.design import Design
from fastest.spde._estimate.scoring import Point, find_limit, inverse, maximise, solve
from fastest.spde._laws.law import Fit, Law, Limits, Start, ratio
from fastest.spde._model import Model

FEWEST_FOR_LEVEL = 3  # With fewer increments, a mode's own level could fall to 0.
# Gains in log-likelihood below which the search for the maximum, a profile or a level stops.
_AT_MAXIMUM, _ON_PROFILE, _AT_LEVEL = 1e-8, 1e-5, 1e-12
_LEVEL_FACTOR, _MOST_LEVEL_STEPS = 10.0, 100  # The most by which one step changes a level
_LEAST_START = 0.1  # Of its value at the maximum, for a variance or a rate on a profile
_AT_LIMIT = 1e-3  # In the root of the deviance


@dataclass(frozen=True, eq=False)
class Likelihood(Stored, kind="spde.Likelihood"):
    """`rounding` is a variance of error beside the model's."""

    model: Model
    law: Law
    rounding: float = 0.0
    fits_aliasing: bool = False

    def leading(self, count: int) -> Self:
        if count == len(self.model.mu):
            return self
        return replace(self, model=self.model._leading(count), law=self.law.leading(count))

    @cached_property
    def design(self) -> Design:
        return Design.of(self.model, self.law.quantities, self.rounding, self.fits_aliasing)

    @cached_property
    @np.errstate(all="ignore")
    def maximum(self) -> tuple[Point, Bools]:
        """The greatest likelihood, and in which replicates the search converged."""
        x = self.design.first_guess(self.model, self._start, self.counts)
        none = np.zeros(len(x), bool)
        best, converged = self._climb(x, np.arange(x.shape[1]), none, _AT_MAXIMUM)
        if (rows := np.flatnonzero(~converged)).size:
            x = self.design.second_guess(self.model, self._start, x)[:, rows]
            other, reached = self._climb(x, rows, none, _AT_MAXIMUM)
            better = other.loglik > best.loglik[rows]
            for whole, part in zip([*best, converged], [*other, reached], strict=True):
                whole[..., rows[better]] = part[..., better]
        return best, converged

    @cached_property
    @np.errstate(all="ignore")
    def fit(self) -> Fit:
        (point, converged), model, p = self.maximum, self.model, self.model._mu.shape[1]
        found = dict(zip(self.design.unknown, np.sqrt(point.x[p:]), strict=True))
        ones, increments = np.ones(converged.size), self.counts.sum(axis=0)
        sigma = found.get(VARIANCE, ones * (model.sigma or 1.0))
        if model.q is None:
            sigma = np.where(self.counts > 0, np.sqrt(self.local(point.x)[0][VARIANCE]), np.nan)
        known = model.sigma is not None and model.q is not None
        freedom = ones * np.inf if known else np.maximum(increments - p, 1.0)
        cov = self.covariance[:p, :p] * np.sqrt(self._correction * self._correction[:, None])
        converged = converged & (cov.diagonal() > 0).all(axis=1) & np.isfinite(cov).all(axis=(0, 1))
        error = found.get(ERROR, ones * (model.error or 0.0))
        return Fit(point.x[:p], cov, sigma, error, point.loglik, freedom, converged)

    @cached_property
    @np.errstate(all="ignore")
    def covariance(self) -> Floats:
        """Of all parameters."""
        return inverse(self.maximum[0].information)

    @cached_property
    def counts(self) -> Floats:
        """The increments that are used, shape (N, R)."""
        counts = self.law.counts()
        return counts * (counts >= FEWEST_FOR_LEVEL) if self.model.q is None else counts

    def maximum_near(self, x: Floats, tolerance: float) -> Point | None:
        """For R = 1: the maximum that a search from these parameters reaches, if any."""
        point, converged = self._climb(x, np.arange(1), np.zeros(len(x), bool), tolerance)
        return point if converged.all() else None

    def loglik(self, theta: Floats) -> Floats:
        """For θ (p, R), at the best values of the other parameters and of θ's NaN entries."""
        return self._profile(theta, np.arange(theta.shape[1]), _AT_MAXIMUM).loglik

    @np.errstate(all="ignore")
    def limits(
        self, quantile: Floats, tolerance: float = _AT_LIMIT, entry: int | None = None
    ) -> Limits:
        """Where the profiles reject, for Student's quantile of each entry of θ or of all.

        The last Newton step starts within `tolerance` of it, and errs by a share of its square.
        Given an `entry`, the limits of the others are not sought, and are NaN.
        """
        fit = self.fit
        roots = np.sqrt(fit.deviance(quantile**2) * self._correction)
        margins, powers = np.full((2, 2, *fit.theta.shape), np.nan)
        for k in range(len(roots)) if entry is None else [entry]:
            stderr = np.sqrt(self.covariance[k, k])
            for side, sign in enumerate((-1, 1)):
                found = find_limit(partial(self._fall, k, sign), roots[k], stderr, tolerance)
                margins[side, k], powers[side, k] = found
        x = quantile**2 / fit.freedom
        powers *= np.where(x > 0, np.log1p(x) * (1 + 1 / x), 1.0)  # Of t, not of the root
        # With no limit, the curvature at θ̂ is all that is known of the profile.
        unlimited = 1 / (quantile * np.sqrt(fit.cov.diagonal().T))
        bends = np.where(powers > 0, (1 / powers - 1) / margins, 0.0)
        return Limits(margins, np.where(np.isinf(margins), unlimited, bends))

    def deviance(self, theta: Floats) -> Floats:
        """Twice the fall of `loglik` from its maximum, scaled so that it is nearly χ²."""
        return self._deviance(theta, self.loglik(theta))

    def profile_at(
        self, entry: int, value: float, start: Floats | None = None
    ) -> tuple[float, Floats]:
        """For R = 1: the `deviance` at one entry of θ, and the best parameters (P,) there."""
        theta = np.full(self.fit.theta.shape, np.nan)
        theta[entry] = value
        point = self._profile(theta, np.arange(1), _AT_MAXIMUM, start)
        return self._deviance(theta, point.loglik).item(), point.x[:, 0]

    @np.errstate(all="ignore")
    def local(self, x: Floats, rows: Ints | None = None) -> tuple[Floats, Floats]:
        """Each mode's quantities at these parameters of some replicates, and its terms there."""
        every = rows is None or rows.size == self.counts.shape[1]
        rows = np.arange(x.shape[1]) if rows is None else rows
        law, local = self.law if every else self.law.replicates(rows), self.design.local(x)
        if self.model.q is not None:
            return local, law.terms(local)
        levels = self._start.variances[:, rows]
        local[VARIANCE] = np.where(levels > 0, levels, levels.max(axis=0))
        return local, _at_best_levels(law, local, self.counts[:, rows] > 0)

    def _deviance(self, theta: Floats, loglik: Floats) -> Floats:
        correction = self._correction[~np.isnan(theta[:, 0])].max(axis=0)
        return np.maximum(2 * (self.fit.loglik - loglik), 0.0) / correction

    def _climb(self, x: Floats, rows: Ints, fixed: Bools, tolerance: float) -> tuple[Point, Bools]:
        def evaluate(x: Floats, some: Ints) -> Point:
            return self.design.point(x, self.local(x, rows[some])[1])

        return maximise(evaluate, x, fixed, self._positive, tolerance)

    @cached_property
    def _start(self) -> Start:
        return self.law.start()

    @cached_property
    def _positive(self) -> Bools:
        return np.arange(self.design.matrix.shape[2]) >= self.model._mu.shape[1]

    @cached_property
    @np.errstate(all="ignore")
    def _correction(self) -> Floats:
        """The factor (p, R) by which θ̂'s variance exceeds what the curvature gives."""
        p, point = self.model._mu.shape[1], self.maximum[0]
        factor = np.ones(point.x[:p].shape)
        if self.model.q is None:  # Weights from n increments each raise it by n/(n − 2).
            each = self.counts.sum(axis=0) / np.count_nonzero(self.counts, axis=0)
            factor *= each / (each - 2)
        if self.model._quasi:  # It needs the sandwich.
            cov = self.covariance[:p]
            excess = self.design.point(point.x, self.law.excess(self.local(point.x)[0])).information
            extra = np.einsum("ijr,jkr,ikr->ir", cov, excess, cov)
            factor *= 1 + np.fmax(extra, 0.0) / cov.diagonal().T
        return factor

    @np.errstate(all="ignore")
    def _profile(
        self, theta: Floats, rows: Ints, tolerance: float, start: Floats | None = None
    ) -> Point:
        """With no `start` (P,), the search starts where a quadratic likelihood has its maximum."""
        fixed = np.zeros(self._positive.size, bool)
        fixed[: len(theta)] = given = ~np.isnan(theta[:, 0])
        x = self.maximum[0].x[:, rows]
        shift, x[fixed] = theta[given] - x[fixed], theta[given]
        if fixed.all():
            return self._climb(x, rows, fixed, tolerance)[0]
        if start is not None:
            guess = np.where(fixed[:, None], x, start[:, None])
            point, converged = self._climb(guess, rows, fixed, tolerance)
            if converged.all():
                return point
        cov = self.covariance[:, fixed][..., rows]
        guess = x + ~fixed[:, None] * (cov * solve(cov[fixed], shift[:, None])[:, 0]).sum(axis=1)
        guess[self._positive] = np.fmax(guess, _LEAST_START * x)[self._positive]
        if self.model._stationary:  # Only modes that decay have a stationary law.
            slowest = self.design.local(self.maximum[0].x[:, rows])[RATE].min(axis=0)
            guess = self.design.with_decay(guess, np.flatnonzero(~given), _LEAST_START * slowest)
        point = self._climb(guess, rows, fixed, tolerance)[0]
        if (failed := np.isinf(point.loglik)).any():
            point = self._climb(np.where(failed, x, guess), rows, fixed, tolerance)[0]
        return point

    def _fall(self, entry: int, side: int, distance: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """The profile's deviance at this distance from θ̂, and its derivative."""
        theta = np.full((len(self.fit.theta), rows.size), np.nan)
        theta[entry] = self.fit.theta[entry, rows] + side * distance
        point = self._profile(theta, rows, _ON_PROFILE)
        return 2 * (self.fit.loglik[rows] - point.loglik), -2 * side * point.gradient[entry]


def _at_best_levels(law: Law, local: Floats, used: Bools) -> Floats:
    """Move each mode's variance in `local` to its best value, and return the terms there.

    Their information is what is left of it while that variance is unknown.
    """
    size, length, before = law.quantities, np.ones(used.shape), np.zeros(used.shape)
    for _ in range(_MOST_LEVEL_STEPS):
        terms = np.where(used, law.terms(local), 0.0)
        information = terms[1 + size :].reshape(size, size, *used.shape)
        step = ratio(terms[1 + VARIANCE], information[VARIANCE, VARIANCE])
        if not (moving := step * terms[1 + VARIANCE] > _AT_LEVEL).any():
            break
        length = np.where(step * before < -(before**2) / 2, length / 2, length)  # It oscillates.
        factor = np.clip(1 + length * step / local[VARIANCE], 1 / _LEVEL_FACTOR, _LEVEL_FACTOR)
        local[VARIANCE] *= np.where(moving, factor, 1.0)
        before = step
    shared = information[VARIANCE].copy()
    information -= ratio(shared * shared[:, None], shared[VARIANCE])
    return terms
