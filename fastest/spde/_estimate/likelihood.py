"""The likelihood of a model's unknowns under any mode law: its maximum, and its profile in θ.

The parameters are θ, and then those of σ², τ² and the aliases' strength that are unknown. Each
mode's quantities are linear in them. If each mode has its own noise level, those are maximised out.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastest._kernels.spde.terms import ERROR, RATE, VARIANCE, to_modes, to_parameters
from fastest._store import Stored
from fastest._types import Bools, Floats, Ints
from fastest.spde._estimate.scoring import Point, inverse, maximise, solve
from fastest.spde._laws.aliased import ALIASING, DIFFUSIVITY
from fastest.spde._laws.law import Fit, Law, Start, ratio
from fastest.spde._model import Model

FEWEST_FOR_LEVEL = 3  # With fewer increments, a mode's own level could fall to 0.
# Gains in log-likelihood below which the search for the maximum, a profile or a level stops.
_AT_MAXIMUM, _ON_PROFILE, _AT_LEVEL = 1e-8, 1e-5, 1e-12
_LEVEL_FACTOR, _MOST_LEVEL_STEPS = 10.0, 100  # The most by which one step changes a level
_LEAST_START = 0.1  # Of its value at the maximum, for a variance on a profile
_AT_LIMIT = 1e-3  # In the root of the deviance
_STRIDE, _FARTHEST, _MOST_STRIDES = 4.0, 1e6, 60  # Towards a limit, which past 1e6 stderr is inf


class Design(NamedTuple):
    """quantities = offsets (C, N) + matrix (C, N, P)·parameters; and which are being estimated."""

    offsets: Floats
    matrix: Floats
    unknown: list[int]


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
        model, (modes, p) = self.model, self.model._mu.shape
        values = {VARIANCE: 1.0 if model.q is None else model.sigma, ERROR: model.error}
        values[ALIASING] = None if self.fits_aliasing else 1.0
        unknown = [quantity for quantity, value in values.items() if value is None]
        offsets, matrix = (
            np.zeros((ALIASING + 1, modes)),
            np.zeros((ALIASING + 1, modes, p + len(unknown))),
        )
        offsets[RATE], offsets[ERROR] = model.nu, self.rounding
        matrix[RATE, :, :p], matrix[DIFFUSIVITY, :, 0] = model._mu, 1.0
        for quantity, value in values.items():
            weights = model._q**2 if quantity == VARIANCE else 1.0
            if value is None:
                matrix[quantity, :, p + unknown.index(quantity)] = weights
            else:
                offsets[quantity] += value**2 * weights
        return Design(offsets[: self.law.quantities], matrix[: self.law.quantities], unknown)

    @cached_property
    def maximum(self) -> tuple[Point, Bools]:
        """The greatest likelihood, and in which replicates the search converged."""
        first = self._first_point()
        return maximise(self._at, first, np.zeros(len(first.x), bool), self._positive, _AT_MAXIMUM)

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

    def loglik(self, theta: Floats) -> Floats:
        """For θ (p, R), at the best values of the other parameters and of θ's NaN entries."""
        return self._profile(theta, np.arange(theta.shape[1]), _AT_MAXIMUM).loglik

    @np.errstate(all="ignore")
    def margins(self, quantile: Floats, tolerance: float = _AT_LIMIT) -> tuple[Floats, Floats]:
        """The distances (p, R) below and above θ̂ at which a profile rejects.

        `quantile` is Student's, for each entry of θ or for all. The last Newton step starts within
        `tolerance` of it, and errs by a small share of its square.
        """
        fit = self.fit
        roots = np.sqrt(
            fit.deviance(np.broadcast_to(quantile**2, fit.theta.shape)) * self._correction
        )
        below, above = (
            np.array(
                [self._margin(entry, side, root, tolerance) for entry, root in enumerate(roots)]
            )
            for side in (-1, 1)
        )
        return below, above

    def deviance(self, theta: Floats) -> Floats:
        """Twice the fall of `loglik` from its maximum, scaled so that it is nearly χ²."""
        correction = self._correction[~np.isnan(theta[:, 0])].max(axis=0)
        return np.maximum(2 * (self.fit.loglik - self.loglik(theta)), 0.0) / correction

    def local(self, x: Floats, rows: Ints | None = None) -> tuple[Floats, Floats]:
        """Each mode's quantities at these parameters of some replicates, and its terms there."""
        every = rows is None or rows.size == self.counts.shape[1]
        rows = np.arange(x.shape[1]) if rows is None else rows
        law, (offsets, matrix, _) = self.law if every else self.law.replicates(rows), self.design
        local = np.empty((*offsets.shape, x.shape[1]))
        to_modes(offsets, matrix, np.ascontiguousarray(x), local)
        if self.model.q is not None:
            return local, law.terms(local)
        levels = self._start.variances[:, rows]
        local[VARIANCE] = np.where(levels > 0, levels, levels.max(axis=0))
        return local, _at_best_levels(law, local, self.counts[:, rows] > 0)

    @np.errstate(all="ignore")
    def _at(self, x: Floats, rows: Ints) -> Point:
        return self._summed(x, self.local(x, rows)[1])

    def _summed(self, x: Floats, terms: Floats) -> Point:
        size = len(x)
        sums = np.zeros((1 + size + size**2, x.shape[1]))
        to_parameters(self.design.matrix, terms, sums)
        loglik = np.where(np.isfinite(sums.sum(axis=0)), sums[0], -np.inf)
        return Point(x, loglik, sums[1 : 1 + size], sums[1 + size :].reshape(size, size, -1))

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
        if not (
            self.model._additive or self.model._in_logs
        ):  # A quasi-likelihood needs the sandwich.
            local, cov = self.local(point.x)[0], self.covariance[:p]
            excess = self._summed(point.x, self.law.excess(local)).information
            factor *= np.fmax(
                1 + np.einsum("ijr,jkr,ikr->ir", cov, excess, cov) / cov.diagonal().T, 1
            )
        return factor

    @np.errstate(all="ignore")
    def _first_point(self) -> Point:
        """From a regression of the modes' own rates on μ."""
        model, (rates, weights, variances, error) = self.model, self._start
        squares, rows = model._q[:, None] ** 2, np.arange(error.size)
        weights = (
            ratio(weights * (self.counts > 0), variances) if model.q is None else weights / squares
        )
        rates, mu = rates - model.nu[:, None], model._mu
        matrix = np.einsum("ki,kj,kr->ijr", mu, mu, weights)
        theta = solve(matrix, np.einsum("ki,kr->ir", mu, weights * rates)[:, None])[:, 0]
        found = {ERROR: error, ALIASING: np.ones(rows.size)}
        if VARIANCE in self.design.unknown:
            counts = self.counts * (weights > 0)
            within = (np.maximum(counts - 1, 0) * variances / squares).sum(axis=0)
            between = (weights * (rates - np.einsum("ki,ir->kr", mu, theta)) ** 2).sum(axis=0)
            found[VARIANCE] = np.where(within > 0, within, between) / counts.sum(axis=0)
        x = np.vstack([theta, *(found[quantity] for quantity in self.design.unknown)])
        point = self._at(x, rows)
        if (failed := np.isinf(point.loglik)).any():  # A stationary law needs positive rates.
            x[: len(theta), failed] = (
                np.abs(rates[:, failed]).mean(axis=0) / np.abs(mu).sum(1).mean()
            )
            point = self._at(x, rows)
        return point

    @np.errstate(all="ignore")
    def _profile(self, theta: Floats, rows: Ints, tolerance: float) -> Point:
        """The search starts where a quadratic likelihood would have its maximum."""
        fixed = np.zeros(self._positive.size, bool)
        fixed[: len(theta)] = given = ~np.isnan(theta[:, 0])
        best, cov = self.maximum[0].x[:, rows], self.covariance[:, fixed][..., rows]
        x = best + (cov * solve(cov[fixed], (theta[given] - best[fixed])[:, None])[:, 0]).sum(
            axis=1
        )
        x[self._positive] = np.fmax(x, _LEAST_START * best)[self._positive]
        x[fixed] = theta[given]

        def evaluate(x: Floats, some: Ints) -> Point:
            return self._at(x, rows[some])

        point = self._at(x, rows)
        if not fixed.all() and (failed := np.isinf(point.loglik)).any():
            point = self._at(np.where(failed & ~fixed[:, None], best, x), rows)
        return maximise(evaluate, point, fixed, self._positive, tolerance)[0]

    def _margin(self, entry: int, side: int, root: Floats, tolerance: float) -> Floats:
        """By Newton's method on the logs of the distance and of the deviance's root."""
        fit, rows = self.fit, np.arange(root.size)
        stderr = np.sqrt(self.covariance[entry, entry])
        margin, inside, outside = root * stderr, np.zeros(rows.size), np.full(rows.size, np.inf)
        for _ in range(_MOST_STRIDES):
            theta, distance = np.full((len(fit.theta), rows.size), np.nan), margin[rows]
            theta[entry] = fit.theta[entry, rows] + side * distance
            point = self._profile(theta, rows, _ON_PROFILE)
            deviance = np.maximum(2 * (fit.loglik[rows] - point.loglik), 0.0)
            share, power = (
                root[rows] / np.sqrt(deviance),
                -side * point.gradient[entry] * distance / deviance,
            )
            inside, outside = (
                np.where(share > 1, distance, inside),
                np.where(share > 1, outside, distance),
            )
            newton = distance * np.clip(share ** (1 / power), 1 / _STRIDE, _STRIDE)
            sound = (power > 0) & (inside <= newton) & (newton <= outside)
            margin[rows] = np.where(
                sound, newton, np.minimum((inside + outside) / 2, _STRIDE * distance)
            )
            far = ~(margin[rows] < _FARTHEST * stderr[rows])
            margin[rows[far]] = np.inf
            going = ~(far | sound & (np.abs(1 / share - 1) * root[rows] < tolerance))
            if not going.any():
                break
            rows, inside, outside = rows[going], inside[going], outside[going]
        return margin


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
        levels, before = local[VARIANCE], step
        levels[moving] = np.clip(
            levels + length * step, levels / _LEVEL_FACTOR, levels * _LEVEL_FACTOR
        )[moving]
    shared = information[VARIANCE].copy()
    information -= ratio(shared * shared[:, None], shared[VARIANCE])
    return terms
