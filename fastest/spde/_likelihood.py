"""The likelihood of observed increments, for every leading set of modes at once.

An increment y = log(u_next/u_prev) + νΔ is N(−(θμ + σ²q²/2)Δ, σ²q²Δ). Summed over increments,
A = Σμ²Δ/q², B = ΣμΔ, P = Σμy/q², Q = Σq²Δ and G = Q − B²/A, and R is the weighted sum of squares
of y about (P/A)μΔ. Entry k of each sum covers modes 0 to k.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastest import _run
from fastest._kernels.spde.increments import SHORTEST_TAIL, find_ends, sum_growth, sum_squares
from fastest._kernels.spde.modes import recursive_misfits, running_slopes
from fastest._kernels.spde.profile import profile_limits
from fastest._types import Floats, Ints
from fastest.spde._model import Model
from fastest.spde._paths import Paths
from fastest.spde._simulate import SAMPLES_PER_CHUNK


class Likelihood:
    """The sums that need only each mode's ends come at once, and the others when first used."""

    def __init__(self, model: Model, paths: Paths, workers: int) -> None:
        count = model.mu.size
        self.model, self.t, self.log_abs = model, paths.t, paths.log_abs[:count]
        self._workers = workers
        self._ends = np.empty((count, 2), np.int64)
        self.span, change = np.empty(count), np.empty(count)
        find_ends(self.t, self.log_abs, self._ends, self.span, change)
        self.y = change + model.nu * self.span
        self.a = ((model.mu / model.q) ** 2 * self.span).cumsum()
        self._q_span = model.q**2 * self.span

    def mle(self, variance: float | Floats) -> Floats:
        """θ̂ = −(P + σ²B/2)/A: equation (3.2), with each integral exact by Itô's formula."""
        return -(self._slopes(self.y) + variance / 2 * self._slopes(self._q_span))

    def ito(self, theta: Floats) -> tuple[Floats, Floats]:
        """Equation (3.2) with sums for the integrals, and its bias at theta[k] for mode k."""
        rates, sums = self.model._rates(theta), np.empty((theta.size, 2))
        self._over_modes(sum_growth, rates, sums)
        seen, expected = sums.T
        mle = -self._slopes(seen + self.model.nu * self.span)
        return mle, -self._slopes(expected + rates * self.span)

    @cached_property
    def joint(self) -> tuple[Floats, Floats, Floats]:
        """With σ unknown: σ̂², the information about θ, and the sums for `profile_interval`."""
        counts, squares = self.tails
        n, q = counts.cumsum().astype(float), self._q_span.cumsum()
        r = (squares[:, -1] / self.model.q**2 + self.misfits(self.y)).cumsum()
        g = self.misfits(self._q_span).cumsum()
        with np.errstate(divide="ignore", invalid="ignore"):
            variance = np.where(n > 0, 2 * r / (n + np.sqrt(n * n + g * r)), 0.0)
            # The Schur complement of σ² in the Fisher matrix, in a form that does not cancel
            information = self.a / variance * (2 * n + variance * g) / (2 * n + variance * q)
        b = (self.model.mu * self.span).cumsum()
        return variance, information, np.column_stack([n, self.a, b, q, r, variance])

    @cached_property
    def tails(self) -> tuple[Ints, Floats]:
        """Each mode's count of increments, and their sums of squares as in `sum_squares`."""
        levels = ((self.t.size - 2) // SHORTEST_TAIL).bit_length() + 1
        counts, squares = np.empty(self.a.size, np.int64), np.empty((self.a.size, levels))
        self._over_modes(sum_squares, counts, squares)
        return counts, squares

    def misfits(self, totals: Floats) -> Floats:
        """What each mode adds to the weighted sum of squares of `totals` about a multiple of μΔ."""
        model, misfits = self.model, np.empty(totals.size)
        slopes = self._slopes(totals)
        recursive_misfits(model.mu, model.q, self.a, self.span, totals, slopes, misfits)
        return misfits

    def increments(self, mode: int) -> tuple[Floats, Floats]:
        """A mode's steps in time and in log|u|."""
        seen = np.isfinite(self.log_abs[mode])
        return np.diff(self.t[seen]), np.diff(self.log_abs[mode, seen])

    def _slopes(self, totals: Floats) -> Floats:
        """Σ μ·total/q² over A."""
        slopes = np.empty(totals.size)
        running_slopes(self.model.mu, self.model.q, self.a, totals, slopes)
        return slopes

    def _over_modes(self, kernel: Callable[..., None], *arrays: Floats | Ints) -> None:
        def work(start: int, stop: int) -> None:
            rows = (array[start:stop] for array in (self.log_abs, self._ends, *arrays))
            kernel(self.t, np.empty((2, self.t.size)), *rows)

        chunk = max(1, 4 * SAMPLES_PER_CHUNK // self.t.size)
        _run.in_threads(work, self.a.size, chunk, self._workers)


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
