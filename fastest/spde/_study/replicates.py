"""A study's task for any model: it draws a chunk of replicates, and estimates from all at once."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastest import _checks
from fastest._kernels.spde import additive
from fastest._kernels.spde.normals import BLOCK, VECTOR, workspace
from fastest._kernels.spde.stream import Key
from fastest._run import Arrays
from fastest._types import Floats, Ints
from fastest.spde._estimate.choice import likelihood_of
from fastest.spde._estimate.estimate import padded, require_determined
from fastest.spde._estimate.intervals import LEVEL, quantile
from fastest.spde._estimate.likelihood import Likelihood
from fastest.spde._laws.additive import AdditiveSums
from fastest.spde._laws.ito import ItoSum
from fastest.spde._laws.loadings import Loadings
from fastest.spde._model import Model
from fastest.spde._simulate import (
    COPIES_OF_PATHS,
    Grid,
    additive_start,
    draw,
    require_finite,
    values_of,
)

# A chunk should outweigh the Python that estimates from it, and keep its arrays in the cache.
_DRAWS_PER_CHUNK, _SAMPLES_PER_CHUNK, _SERIES_PER_CHUNK = 2**24, 2**19, 2**14
_NEAR_LIMIT = 0.15  # In standard errors. One more step finds a limit to about a thousandth of one.


@dataclass(frozen=True)
class ReplicateTask:
    """An item is a replicate's number and its θ. Results have the axes (replicates, stops, …)."""

    model: Model
    fit: Model
    grid: Grid
    key: Key
    stops: Ints
    method: str

    @classmethod
    def of(cls, model: Model, fit: Model, grid: Grid, key: Key, stops: Ints, method: str) -> Self:
        clean = all(one._in_logs and one.error == 0 for one in (model, fit))
        if clean and method == "exact" and fit.sigma is not None and fit.q is not None:
            grid = Grid(grid.T, 1)  # The endpoints suffice.
        task = cls(model, fit, grid, key, stops, method)
        if not task._stores_no_path:
            size = 8.0 * COPIES_OF_PATHS * len(model.mu) * grid.steps
            _checks.fits_in_memory("one replicate", size, "use a larger `dt` or fewer `modes`")
        return task

    @staticmethod
    def values(fit: Model) -> int:
        """About how many numbers one estimate has."""
        p = fit._mu.shape[1]
        return 2 * p**2 + 9 * p + 4 + len(fit.mu) * (fit.q is None)

    @property
    def chunk(self) -> int:
        modes, steps = len(self.model.mu), self.grid.steps
        if not self._stores_no_path:
            return max(1, min(_SAMPLES_PER_CHUNK // (modes * steps), _SERIES_PER_CHUNK // modes))
        lanes = min(_DRAWS_PER_CHUNK // (modes * steps), _SERIES_PER_CHUNK // modes)
        whole = BLOCK if lanes >= BLOCK else VECTOR
        return max(1, lanes // whole) * whole

    def __call__(self, items: Floats) -> Arrays:
        count, first, theta = len(items), int(items[0, 0]), items[:, 1:]
        if count == 1 < self.chunk:  # NumPy would sum a single column in another order.
            theta = np.repeat(theta, 2, axis=0)
        likelihood, sums = self._draw(first, np.ascontiguousarray(self.model._rates(theta)))
        parts = [self._estimate(likelihood.leading(int(stop)), sums) for stop in self.stops]
        return {name: np.stack([part[name].T[:count] for part in parts], 1) for name in parts[0]}

    @property
    def _stores_no_path(self) -> bool:
        return all(one._additive and one.error == 0 for one in (self.model, self.fit))

    def _draw(self, first: int, rates: Floats) -> tuple[Likelihood | Loadings, Floats]:
        """The likelihood of these replicates, and under multiplicative noise their Itô sums."""
        model, fit, grid = self.model, self.fit, self.grid
        if self._stores_no_path:
            sums = np.empty((additive.ROWS, *rates.T.shape))
            slopes, spreads = grid.additive_step(model, rates)
            sums[additive.SLOPE] = slopes.T
            sums[additive.FIRST] = additive_start(model, rates, self.key, first).T
            additive.draw_sums(self.key, first, grid.steps, spreads.T.copy(), workspace(), sums)
            require_finite(sums)
            law = AdditiveSums(sums, grid.steps, grid.dt, fit._stationary)
            return Likelihood(fit, law), np.empty(0)
        paths = draw(model, rates, grid, self.key, first)
        if model._in_logs and not fit._in_logs:
            paths = np.where(model._alive[:, None], values_of(model, paths), np.nan)
        elif fit._in_logs and not model._in_logs:
            if ((paths > 0).any(axis=-1) & (paths < 0).any(axis=-1)).any():
                raise ValueError(
                    "this model's modes change sign, which `fit` does not allow; give it additive "
                    "noise or an absolute error"
                )
            with np.errstate(divide="ignore"):
                paths = np.log(np.abs(paths))
        growth = np.empty(0)
        if self.method == "ito" and fit._in_logs:
            with np.errstate(invalid="ignore"):
                growth = np.expm1(changes := np.diff(paths)).sum(-1, where=np.isfinite(changes)).T
        return likelihood_of(fit, grid.times, paths), growth

    def _estimate(self, likelihood: Likelihood | Loadings, growth: Floats) -> Arrays:
        """Results with the replicates along the last axis."""
        require_determined(likelihood)
        fit, entries = likelihood.fit, slice(None) if self.fit.mu.ndim > 1 else 0
        results = {
            "cov": fit.cov[entries, entries],
            "sigma": padded(fit.sigma, len(self.fit.mu)),
            "error": fit.error,
            "converged": fit.converged,
        }
        if self.method == "ito" and isinstance(likelihood, Likelihood):
            return results | self._by_ito_sum(likelihood, growth)
        (below, above), bends = likelihood.limits(quantile(LEVEL, fit.freedom), _NEAR_LIMIT)
        each = {"mle": fit.theta, "below": below, "above": above, "freedom": fit.freedom[None]}
        each |= {"bend_below": bends[0], "bend_above": bends[1]}
        each |= {"bias": np.zeros(below.shape), "sd": np.sqrt(fit.cov.diagonal().T)}
        return results | {name: value[entries] for name, value in each.items()}

    def _by_ito_sum(self, likelihood: Likelihood, growth: Floats) -> Arrays:
        law, fit = likelihood.law, likelihood.fit
        sizes, sums = likelihood.counts, growth[: len(likelihood.counts)]
        if isinstance(law, AdditiveSums):
            sizes = law.data[additive.LEVELS]
            sums = law.data[additive.PRODUCTS] + law.data[additive.SLOPE] * sizes
        total = ItoSum.on_even_grid(likelihood.model, self.grid.dt, sizes)
        mle, (mean, _, sd) = total.estimate(sums), total.moments(fit.theta[0], fit.sigma)
        centre, stderr = total.inverse(mle, fit.sigma)
        margin = quantile(LEVEL) * stderr
        limits = {"centre": centre, "below": margin, "above": margin}
        return {"mle": mle, "bias": mean - fit.theta[0], "sd": sd, **limits}
