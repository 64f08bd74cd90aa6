"""Multiplicative noise with no measurement error, for every leading set of modes at once.

An increment y = log(u_next/u_prev) + νΔ is N(−(θμ + σ²q²/2)Δ, σ²q²Δ). Summed over increments,
A = Σμ²Δ/q², B = ΣμΔ, P = Σμy/q², Q = Σq²Δ and G = Q − B²/A, and R is the weighted sum of squares
of y about (P/A)μΔ.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastest import _run
from fastest._kernels.spde.increments import (
    BLOCK,
    CHANGE,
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
from fastest._kernels.spde.terms import LOG_TWO_PI
from fastest._types import Floats, Ints
from fastest.spde._laws.ito import ItoSum
from fastest.spde._laws.law import Law, Start, ratio
from fastest.spde._model import Model
from fastest.spde._paths import Paths

_SAMPLES_PER_CHUNK = 2**18  # They stay in cache for a second pass.
_WHOLE_PATH = [*range(SQUARES), -1]  # The columns of a table that are not about its tails
_ERROR_SHARE = 0.1  # Of the variance of a step, as a start for τ²


@dataclass(frozen=True, eq=False)
class LogSums(Law, kind="spde.LogSums"):
    """The rows of `data` are the columns of `summarise` for ν = 0, with SQUARES of whole paths."""

    @classmethod
    def of(cls, t: Floats, log_abs: Floats) -> Self:
        """From log|u|, shape (R, N, n)."""
        rows = np.ascontiguousarray(log_abs.reshape(-1, t.size)).view()
        table, nu, t = _table(len(rows), t.size), np.zeros(len(rows)), t.view()
        rows.flags.writeable = nu.flags.writeable = t.flags.writeable = False  # As in `Increments`
        summarise(t, even_step(t), np.empty((3, max(t.size, BLOCK))), rows, nu, table)
        return cls(table.reshape(*log_abs.shape[:2], -1).T[_WHOLE_PATH].copy())

    def counts(self) -> Floats:
        return self.data[COUNT]

    def start(self) -> Start:
        counts, span, change, _, squares = self.data
        variances = squares / np.maximum(counts - 1, 1)
        error = _ERROR_SHARE * ratio((variances * span).sum(axis=0), counts.sum(axis=0))
        return Start(-ratio(change, span) - variances / 2, span, variances, error)

    def terms(self, local: Floats) -> Floats:
        (counts, span, change, log_steps, squares), (rates, variances) = self.data, local
        errors = change + (rates + variances / 2) * span
        misfit = (squares + ratio(errors**2, span)) / variances
        loglik = -(misfit + counts * (LOG_TWO_PI + np.log(variances)) + log_steps) / 2
        scores = -errors, (misfit - counts - errors) / 2
        information = span, span / 2, span / 2, counts / (2 * variances) + span / 4
        return np.array([loglik, *(term / variances for term in (*scores, *information))])


class Increments:
    """The paper's model in closed form: each mode's sums, and its Itô sum if that is wanted."""

    def __init__(self, model: Model, paths: Paths, workers: int, *, ito: bool) -> None:
        t, count = paths.t, model.mu.size
        self.model, self.t, self.log_abs = model, t, paths.log_abs[:count]
        self._step, self._workers = even_step(t), workers
        self.table, self._growth = _table(count, t.size), np.empty(count * ito)
        self.counts = self.table[:, COUNT]

        def work(scratch: Floats, rows: slice) -> None:
            summarise(t, self._step, scratch, self.log_abs[rows], model.nu[rows], self.table[rows])
            if ito:
                sum_growth(t, scratch, self.log_abs[rows].ravel(), self._growth[rows])

        self._over_modes(work, count)

    def law(self) -> LogSums:
        data = self.table.T[_WHOLE_PATH]
        data[CHANGE] -= self.model.nu * data[SPAN]
        return LogSums(data[..., None])

    def ito_sum(self) -> ItoSum:
        if (self.table[:, SPAN] > (self.counts + 0.5) * self._step).any():  # Gaps, or uneven steps
            return ItoSum.of(self.model, self.t, self.log_abs.T)[0]
        return ItoSum.on_even_grid(self.model, self._step, self.counts[:, None].copy())

    def fit(self, stops: Ints | None = None, sigma: float | None = None) -> Floats:
        """`fit_leading` for these counts of modes or for all, at this σ or the model's."""
        stops = np.arange(1, len(self.table) + 1) if stops is None else stops
        sums, sigma = np.empty((stops.size, SUMS)), sigma or self.model.sigma or math.nan
        fit_leading(self.model.mu, self.model._q, self.table, sigma**2, stops, sums)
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
        weigh_leading(model.mu, model._q, terms, stops, sums)
        return sums

    def large_errors(self, modes: Ints, rates: Floats, tails: Ints, limits: Floats) -> Ints:
        """The counts of `count_large`."""
        counts = np.zeros(tails.shape, np.int64)

        def work(scratch: Floats, rows: slice) -> None:
            arrays = modes[rows], rates[rows], tails[rows], limits[rows], counts[rows]
            count_large(self.t, scratch, self.log_abs, *arrays)

        self._over_modes(work, modes.size)
        return counts

    def of_mode(self, mode: int) -> tuple[Floats, Floats]:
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


def _table(modes: int, times: int) -> Floats:
    """Room for `summarise`, whose longest tail must hold a whole path."""
    return np.empty((modes, SQUARES + ((times - 2) // SHORTEST_TAIL).bit_length() + 1))


def profile_interval(sums: Floats, level: float) -> Floats:
    """The ends, less θ̂, of the θ whose profile deviance is at most n·log(1 + t²/(n − 1)).

    t is Student's quantile on n − 1 degrees of freedom, which makes this the usual t interval
    when σ plays no part in the drift.
    """
    from scipy.special import stdtrit

    rows = np.array(sums, ndmin=2)
    n = rows[:, 0]
    limits = np.empty((n.size, 2))
    profile_limits(rows, n * np.log1p(stdtrit(n - 1, (1 - level) / 2) ** 2 / (n - 1)), limits)
    return limits.T.reshape(2, *sums.shape[:-1])
