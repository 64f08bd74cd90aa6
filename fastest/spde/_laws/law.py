"""What every mode law offers."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from fastest._store import Stored
from fastest._types import Bools, Floats, Ints


class Start(NamedTuple):
    """Each mode's own rough rate λ and variance s², shape (N, R), and a rough τ², shape (R,).

    `weights` is the information about the rate if s² were 1. It is 0 where the rate is of no use.
    """

    rates: Floats
    weights: Floats
    variances: Floats
    error: Floats


class Fit(NamedTuple):
    """The estimates of R replicates, which are the last axis.

    `sigma` has a first axis of modes if each has its own level. `freedom` is that of the estimated
    noise level, and is infinite if that is known.
    """

    theta: Floats
    cov: Floats
    sigma: Floats
    error: Floats
    loglik: Floats
    freedom: Floats
    converged: Bools

    def deviance(self, squares: Floats) -> Floats:
        """Twice the fall in log-likelihood at a squared t statistic, as in a linear regression."""
        if np.isinf(self.freedom).all():
            return squares
        return (self.freedom + len(self.theta)) * np.log1p(squares / self.freedom)

    def squares(self, deviance: Floats) -> Floats:
        """The inverse of `deviance`."""
        if np.isinf(self.freedom).all():
            return deviance
        with np.errstate(over="ignore"):
            return self.freedom * np.expm1(deviance / (self.freedom + len(self.theta)))


class Limits(NamedTuple):
    """The distances below and above θ̂ at which a test rejects, and how they change with its level.

    At s times the quantile a distance is about s/(1/margin + bend·(1 − s)), which is infinite
    where a likelihood levels off. Both have the shape (2, p, R).
    """

    margins: Floats
    bends: Floats


@dataclass(frozen=True, eq=False)
class Law(Stored):
    """The data of N independent modes in R replicates, which are the last two axes of `data`.

    A mode's likelihood depends on a few `quantities`, as `fastest._kernels.spde.terms` lays out.
    Their values, `local`, have the shape (quantities, N, R).
    """

    data: Floats
    quantities: ClassVar[int] = 2

    def counts(self) -> Floats:
        """The number of increments, shape (N, R)."""
        raise NotImplementedError

    def start(self) -> Start:
        raise NotImplementedError

    def terms(self, local: Floats) -> Floats:
        """The log-likelihood, its gradient and the information matrix, as rows."""
        raise NotImplementedError

    def excess(self, local: Floats) -> Floats:
        """For a quasi-likelihood, terms whose information is the scores' covariance less that."""
        raise NotImplementedError

    def leading(self, count: int) -> Self:
        return replace(self, data=np.ascontiguousarray(self.data[..., :count, :]))

    def replicates(self, rows: Ints) -> Self:
        return replace(self, data=self.data.take(rows, axis=-1))


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """0 where the denominator is."""
    return numerator / np.where(denominator == 0, np.inf, denominator)


def increments(t: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
    """For values (n, …) with gaps, each increment's start, change and width; or 0, 0 and 0."""
    times, seen = t.reshape(-1, *[1] * (values.ndim - 1)), np.isfinite(values)
    if seen.all():
        changes = np.diff(values, axis=0)
        return values[:-1], changes, np.broadcast_to(np.diff(times, axis=0), changes.shape)
    last = np.maximum.accumulate(np.arange(t.size).reshape(times.shape) * seen, axis=0)[:-1]
    before = np.take_along_axis(values, last, axis=0)
    used = seen[1:] & np.isfinite(before)
    before = np.where(used, before, 0.0)
    return before, np.where(used, values[1:], 0.0) - before, (times[1:] - t[last]) * used
