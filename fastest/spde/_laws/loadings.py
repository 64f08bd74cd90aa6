"""Multiplicative noise with loadings on common Brownian motions, by generalised least squares.

With K = σ² q qᵀ, the fall of log|u| per unit time, less ν, is μθ + ½ diag K + N(0, K/T). Outside
the range of q there is no noise, so the part of μ that lies there gives θ without error (Cialenco
and Lototsky, 2009).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastest._store import Stored
from fastest._types import Bools, Floats
from fastest.spde._laws.law import Fit, Limits
from fastest.spde._model import RANK_TOLERANCE, Model

_ROUNDING = 1e-13  # Of the largest |log u|, with room for the sums that lead to θ̂


class _Solution(NamedTuple):
    """θ̂ = gain·(falls − σ² drift), of which `noisy` is the part that comes through the noise.

    `whiten` makes the modes' noises independent, and `span` is a basis of their range.
    """

    gain: Floats
    noisy: Floats
    whiten: Floats
    span: Floats
    drift: Floats


@dataclass(frozen=True, eq=False)
class Loadings(Stored, kind="spde.Loadings"):
    """log|u|, shape (n, N, R), at the times `t` when all modes that are not zero were seen."""

    model: Model
    t: Floats
    logs: Floats

    @classmethod
    def of(cls, model: Model, t: Floats, logs: Floats) -> Self:
        seen = np.isfinite(logs).min(axis=2)
        complete = seen[:, seen.any(axis=0)].all(axis=1)
        if complete.sum() < 2 + (model.sigma is None):
            raise ValueError(
                "loadings need times at which all modes were seen: two, or three with "
                "`sigma=None`. Use fewer `modes`"
            )
        return cls(model, t[complete], logs[complete])

    def leading(self, count: int) -> Self:
        if count == len(self.model.mu):
            return self
        return replace(self, model=self.model._leading(count), logs=self.logs[:, :count])

    @cached_property
    def fit(self) -> Fit:
        gain, noisy, _, _, drift = self._solution
        duration, (variance, freedom) = self.t[-1] - self.t[0], self._variance
        theta = _product(gain, self._falls - drift[:, None] * variance)
        through_noise = noisy @ self._part(self.model._loadings)
        through_sigma = gain @ drift
        through_sigma[np.abs(through_sigma) < RANK_TOLERANCE * (np.abs(gain) @ drift)] = 0.0
        cov = (through_noise @ through_noise.T)[..., None] * variance / duration
        cov += np.outer(through_sigma, through_sigma)[..., None] * 2 * variance**2 / freedom
        cov += (gain @ gain.T)[..., None] * self.misfit(theta, variance) ** 2 / duration
        zeros = np.zeros(variance.size)
        return Fit(theta, cov, np.sqrt(variance), zeros, zeros, zeros + freedom, zeros == 0)

    def loglik(self, theta: Floats) -> Floats:
        """Less its maximum, for θ (p, R), at the best values of the entries that are NaN."""
        given, fit = ~np.isnan(theta[:, 0]), self.fit
        errors = (theta - fit.theta)[given].T
        cov = fit.cov.T[:, given][..., given] + np.diag(self._rounding[given, 0] ** 2)
        squares = np.vecdot(errors, np.linalg.solve(cov, errors[..., None])[..., 0])
        return -fit.deviance(squares) / 2

    def deviance(self, theta: Floats) -> Floats:
        return -2 * self.loglik(theta)

    def limits(self, quantile: Floats, tolerance: float = 0.0, entry: int | None = None) -> Limits:
        """For this Student's quantile. They are exact and cheap, so all entries get them."""
        margin = quantile * np.sqrt(self.fit.cov.diagonal().T + self._rounding**2)
        return Limits(np.array([margin, margin]), np.zeros((2, *margin.shape)))

    def misfit(self, theta: Floats, variance: Floats) -> Floats:
        """The noise per √time outside the range of the loadings; 0 if it is only rounding."""
        span, duration = self._solution.span, self.t[-1] - self.t[0]
        errors = self.errors(theta, variance)
        outside = errors - np.einsum("kj,ijr->ikr", span, np.einsum("kj,ikr->ijr", span, errors))
        size = np.sqrt((outside**2).sum(axis=(0, 1)) / (duration * max(len(span) - len(span.T), 1)))
        return np.where(size * math.sqrt(duration) > self._slack * len(errors) ** 0.5, size, 0.0)

    def errors(self, theta: Floats, variance: Floats) -> Floats:
        """The increments of log|u| about their means, shape (n − 1, N, R)."""
        rates = self._part(self.model.nu)[:, None] + _product(self._part(self.model._mu), theta)
        rates += self._solution.drift[:, None] * variance
        return np.diff(self.logs[:, self._seen], axis=0) + np.diff(self.t)[:, None, None] * rates

    def standardised(self) -> Floats:
        """The increments of the independent noises in the first replicate, shape (J, n − 1)."""
        errors = self.errors(self.fit.theta, self.fit.sigma**2)[..., 0]
        return self._solution.whiten @ errors.T / (self.fit.sigma[0] * np.sqrt(np.diff(self.t)))

    @cached_property
    def _seen(self) -> Bools:
        return np.isfinite(self.logs[0, :, 0])

    def _part(self, array: Floats | None) -> Floats:
        return np.asarray(array)[self._seen]

    @cached_property
    def _falls(self) -> Floats:
        falls = (self._part(self.logs[0]) - self._part(self.logs[-1])) / (self.t[-1] - self.t[0])
        return falls - self._part(self.model.nu)[:, None]

    @cached_property
    def _slack(self) -> Floats:
        """The rounding of a log|u|, in each replicate."""
        return _ROUNDING * (1 + np.abs(self.logs[[0, -1]][:, self._seen]).max(axis=(0, 1)))

    @cached_property
    def _rounding(self) -> Floats:
        """What that does to θ̂, shape (p, R)."""
        return np.outer(np.abs(self._solution.gain).sum(axis=1), self._slack) / np.ptp(self.t)

    @cached_property
    def _solution(self) -> _Solution:
        mu, q = self._part(self.model._mu), self._part(self.model._loadings)
        units = np.linalg.norm(mu, axis=0)
        if not units.all() or np.linalg.matrix_rank(mu / units, RANK_TOLERANCE) < units.size:
            raise ValueError(f"the first {len(self.model.mu)} modes do not determine theta")
        mu = mu / units
        span, sizes, _ = np.linalg.svd(q, full_matrices=False)
        rank = np.count_nonzero(sizes > RANK_TOLERANCE * sizes[0])
        span = span[:, :rank]
        whiten = (span / sizes[:rank]).T
        left, reach, right = np.linalg.svd(mu - span @ (span.T @ mu), full_matrices=False)
        exact = reach > RANK_TOLERANCE
        first, free = right[exact].T @ (left[:, exact] / reach[exact]).T, right[~exact].T
        free[np.abs(free) < RANK_TOLERANCE] = 0.0
        second = free @ np.linalg.pinv(whiten @ mu @ free) @ whiten
        gain = first + second - second @ mu @ first
        drift = (q**2).sum(axis=1) / 2
        return _Solution(gain / units[:, None], second / units[:, None], whiten, span, drift)

    @cached_property
    def _variance(self) -> tuple[Floats, float]:
        """σ² in each replicate, and the degrees of freedom of its estimate."""
        gain, _, whiten, span, drift = self._solution
        if self.model.sigma is not None:
            return np.full(self.logs.shape[2], self.model.sigma**2), math.inf
        rest = drift - self._part(self.model._mu) @ (gain @ drift)
        rest -= span @ (span.T @ rest)
        if np.linalg.norm(rest) > RANK_TOLERANCE * np.linalg.norm(drift):  # Itô's term shows σ too.
            falls = self._falls - _product(self._part(self.model._mu), _product(gain, self._falls))
            return np.abs(_product(rest[None], falls)[0]) / (rest @ rest), math.inf
        widths = np.diff(self.t)[:, None, None]
        steps = np.einsum("jk,ikr->ijr", whiten, np.diff(self.logs[:, self._seen], axis=0))
        steps -= widths * steps.sum(axis=0) / widths.sum()
        freedom = (len(steps) - 1.0) * len(whiten)
        return (steps**2 / widths).sum(axis=(0, 1)) / freedom, freedom


def _product(matrix: Floats, columns: Floats) -> Floats:
    """Unlike BLAS, it sums in an order that does not depend on the number of columns."""
    return np.einsum("ik,kr->ir", matrix, columns)
