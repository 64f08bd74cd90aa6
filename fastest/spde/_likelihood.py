"""The likelihood of observed increments, for every leading set of modes at once.

An increment y = log(u_next/u_prev) + νΔ is N(−(θμ + σ²q²/2)Δ, σ²q²Δ). Summed over increments,
A = Σμ²Δ/q², B = ΣμΔ, P = Σμy/q², Q = Σq²Δ and G = Q − B²/A, and R is the weighted sum of squares
of y about (P/A)μΔ.
"""

import math
from collections.abc import Callable

import numpy as np

from fastest import _run
from fastest._kernels.spde.increments import (
    BLOCK,
    COUNT,
    SHORTEST_TAIL,
    SPAN,
    SQUARES,
    count_large,
    even_step,
    growth_bias,
    sum_growth,
    summarise,
)
from fastest._kernels.spde.modes import SUMS, THETA, fit_leading, weigh_leading
from fastest._kernels.spde.profile import profile_limits
from fastest._types import Floats, Ints
from fastest.spde._model import Model
from fastest.spde._paths import Paths

_SAMPLES_PER_CHUNK = 2**18  # They stay in cache for a second pass.


class Likelihood:
    """A table of each mode's sums, and its Itô sum if that is wanted.

    Without `squares` or `ito` it needs only the ends of the paths.
    """

    def __init__(
        self, model: Model, paths: Paths, workers: int, *, squares: bool, ito: bool
    ) -> None:
        t, count = paths.t, model.mu.size
        self.model, self.t, self.log_abs = model, t, paths.log_abs[:count]
        self._step, self._workers = even_step(t), workers
        levels = ((t.size - 2) // SHORTEST_TAIL).bit_length() + 1 if squares or ito else 0
        self.table, self._growth = np.empty((count, SQUARES + levels)), np.empty(count * ito)
        self.counts = self.table[:, COUNT]

        def work(scratch: Floats, rows: slice) -> None:
            summarise(t, self._step, scratch, self.log_abs[rows], model.nu[rows], self.table[rows])
            if ito:
                sum_growth(t, scratch, self.log_abs[rows].ravel(), self._growth[rows])

        self._over_modes(work, count)

    def fit(self, stops: Ints | None = None, sigma: float | None = None) -> Floats:
        """`fit_leading` for these counts of modes or for all, at this σ or the model's."""
        stops = np.arange(1, len(self.table) + 1) if stops is None else stops
        sums, sigma = np.empty((stops.size, SUMS)), sigma or self.model.sigma or math.nan
        fit_leading(self.model.mu, self.model.q, self.table, sigma**2, stops, sums)
        return sums

    def ito(self, stops: Ints) -> Floats:
        """A·θ̂ with sums for the integrals of (3.2), and A·bias, for these counts of modes.

        The bias of mode k is predicted from θ̂ of the modes up to k.
        """
        model, terms = self.model, np.empty((2, len(self.table)))
        rates = model._rates(self.fit()[:, THETA])

        def work(scratch: Floats, rows: slice) -> None:
            arrays = self.log_abs[rows], self.table[rows], rates[rows], terms[1, rows]
            growth_bias(self.t, self._step, scratch, *arrays)
            terms[0, rows] = self._growth[rows] + model.nu[rows] * self.table[rows, SPAN]

        self._over_modes(work, rates.size)
        sums = np.empty((2, stops.size))
        weigh_leading(model.mu, model.q, terms, stops, sums)
        return sums

    def large_errors(self, modes: Ints, rates: Floats, tails: Ints, limits: Floats) -> Ints:
        """The counts of `count_large`."""
        counts = np.zeros(tails.shape, np.int64)

        def work(scratch: Floats, rows: slice) -> None:
            arrays = modes[rows], rates[rows], tails[rows], limits[rows], counts[rows]
            count_large(self.t, scratch, self.log_abs, *arrays)

        self._over_modes(work, modes.size)
        return counts

    def increments(self, mode: int) -> tuple[Floats, Floats]:
        """A mode's steps in time and in log|u|."""
        seen = np.isfinite(self.log_abs[mode])
        return np.diff(self.t[seen]), np.diff(self.log_abs[mode, seen])

    def _over_modes(self, kernel: Callable[[Floats, slice], None], count: int) -> None:
        def work(start: int, stop: int) -> None:
            kernel(np.empty((3, max(self.t.size, BLOCK))), slice(start, stop))

        chunk = max(1, _SAMPLES_PER_CHUNK // self.t.size)
        # A thread must have several chunks to be worth starting.
        workers = min(self._workers, 1 + count // (8 * chunk))
        _run.in_threads(work, count, chunk, workers)


def profile_interval(sums: Floats, level: float) -> tuple[Floats, Floats]:
    """The ends, less θ̂, of the θ whose profile deviance is at most n·log(1 + t²/(n − 1)).

    t is Student's quantile on n − 1 degrees of freedom, which makes this the usual t interval
    when σ plays no part in the drift.
    """
    from scipy.special import stdtrit

    rows = np.array(sums, ndmin=2)
    n = rows[:, 0]
    limits = np.empty((n.size, 2))
    profile_limits(rows, n * np.log1p(stdtrit(n - 1, (1 - level) / 2) ** 2 / (n - 1)), limits)
    return limits[:, 0].reshape(sums.shape[:-1]), limits[:, 1].reshape(sums.shape[:-1])
