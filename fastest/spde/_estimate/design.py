"""A model's unknowns as parameters, and where the search for them starts.

The parameters are θ, and then those of σ², τ² and the aliases' strength that are unknown. Each
mode's quantities are linear in them.
"""

from typing import NamedTuple

import numpy as np

from fastest._kernels.spde.terms import ERROR, RATE, VARIANCE, to_modes, to_parameters
from fastest._types import Floats, Ints
from fastest.spde._estimate.scoring import Point, solve
from fastest.spde._laws.aliased import ALIASING, DIFFUSIVITY
from fastest.spde._laws.law import Start, ratio
from fastest.spde._model import Model


class Design(NamedTuple):
    """quantities = offsets (C, N) + matrix (C, N, P)·parameters; and which are being estimated."""

    offsets: Floats
    matrix: Floats
    unknown: list[int]

    @classmethod
    def of(cls, model: Model, quantities: int, rounding: float, fits_aliasing: bool) -> "Design":
        values = {
            VARIANCE: 1.0 if model.q is None else model.sigma,
            ERROR: model.error,
            ALIASING: None if fits_aliasing else 1.0,
        }
        unknown = [quantity for quantity, value in values.items() if value is None]
        modes, p = model._mu.shape
        offsets = np.zeros((ALIASING + 1, modes))
        matrix = np.zeros((*offsets.shape, p + len(unknown)))
        offsets[RATE], offsets[ERROR] = model.nu, rounding
        matrix[RATE, :, :p], matrix[DIFFUSIVITY, :, 0] = model._mu, 1.0
        for quantity, value in values.items():
            weights = model._q**2 if quantity == VARIANCE else 1.0
            if value is None:
                matrix[quantity, :, p + unknown.index(quantity)] = weights
            else:
                offsets[quantity] += value**2 * weights
        return cls(offsets[:quantities], matrix[:quantities], unknown)

    def local(self, x: Floats) -> Floats:
        """Each mode's quantities (C, N, R) at the parameters (P, R)."""
        local = np.empty((*self.offsets.shape, x.shape[1]))
        to_modes(self.offsets, self.matrix, np.ascontiguousarray(x), local)
        return local

    def point(self, x: Floats, terms: Floats) -> Point:
        """The modes' terms at these parameters, summed by the chain rule."""
        size = len(x)
        sums = np.zeros((1 + size + size**2, x.shape[1]))
        to_parameters(self.matrix, terms, sums)
        loglik = np.where(np.isfinite(sums.sum(axis=0)), sums[0], -np.inf)
        return Point(x, loglik, sums[1 : 1 + size], sums[1 + size :].reshape(size, size, -1))

    def with_decay(self, x: Floats, entries: Ints, least: Floats) -> Floats:
        """The parameters with these entries of θ raised, until no mode's rate is below `least`."""
        x = x.copy()
        for entry in entries:
            mu = self.matrix[RATE, :, entry, None]
            x[entry] += ratio(least - self.local(x)[RATE], mu.clip(0)).max(axis=0, initial=0.0)
        return x

    def first_guess(self, model: Model, start: Start, counts: Floats) -> Floats:
        """From a regression of the modes' own rates on μ."""
        rates, mu, squares = start.rates - model.nu[:, None], model._mu, model._q[:, None] ** 2
        weights = start.weights / squares
        if model.q is None:
            weights = ratio(weights * (counts > 0), start.variances)
        matrix = np.einsum("ki,kj,kr->ijr", mu, mu, weights)
        theta = solve(matrix, np.einsum("ki,kr->ir", mu, weights * rates)[:, None])[:, 0]
        found = {ERROR: start.error, ALIASING: np.ones(start.error.size)}
        if VARIANCE in self.unknown:
            counts = counts * (weights > 0)
            within = (np.maximum(counts - 1, 0) * start.variances / squares).sum(axis=0)
            between = (weights * (rates - np.einsum("ki,ir->kr", mu, theta)) ** 2).sum(axis=0)
            found[VARIANCE] = np.where(within > 0, within, between) / counts.sum(axis=0)
        return np.vstack([theta, *(found[quantity] for quantity in self.unknown)])

    def second_guess(self, model: Model, start: Start, first: Floats) -> Floats:
        """A cautious one, at which every mode decays, as a stationary law needs."""
        x, p = first.copy(), model._mu.shape[1]
        x[:p] = np.median(np.abs(start.rates), axis=0) / np.abs(model._mu).sum(axis=1).max()
        if VARIANCE in self.unknown and not model._additive:
            x[p] = np.fmin(x[p], np.median(np.abs(start.rates), axis=0) / model._q.max() ** 2)
        return x
