"""Modes seen with measurement error, or on any grid, by a Kalman filter."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from fastest._kernels.spde import kalman
from fastest._kernels.spde.increments import even_step
from fastest._kernels.spde.terms import ERROR, RATE, VARIANCE
from fastest._types import Floats
from fastest.spde._laws.additive import regression, start_from
from fastest.spde._laws.bilinear import LogSums
from fastest.spde._laws.law import Law, Start, increments, ratio

# The filter is exact for the first two, and gives a quasi-likelihood for the third.
FILTERS = {"additive": kalman.ADDITIVE, "logarithmic": kalman.LOGARITHMIC, "quasi": kalman.QUASI}
_CLEAR_OF_ERROR = 10  # A start uses the log of samples that are this many times their error.
_LEAST_ERROR = 1e-30  # Of the largest sample. With none, the variance of a dying mode underflows.
_TAIL = 4  # The last quarter of a decaying path shows its error.


@dataclass(frozen=True, eq=False)
class Filtered(Law, kind="spde.Filtered"):
    """`data` has the samples of u, or of log|u|, shape (n, N, R); NaN where there is none."""

    t: Floats
    filter: str
    stationary: bool
    quantities: ClassVar[int] = 3

    def counts(self) -> Floats:
        return np.maximum(np.isfinite(self.data).sum(axis=0) - 1.0, 0.0)

    def start(self) -> Start:
        if self.filter == "logarithmic":
            return LogSums.of(self.t, self.data.T).start()
        levels, changes, widths = increments(self.t, self.data)
        counts = self.counts()
        if self.filter == "additive":
            step = np.where(counts > 0, ratio(widths.sum(axis=0), counts), 1.0)
            return start_from(np.array(regression(levels, changes)), counts, step)
        late = (widths > 0) & ((widths > 0).cumsum(axis=0) > counts - np.ceil(counts / _TAIL))
        scatter = ratio((changes**2 * late).sum(axis=0), 2.0 * late.sum(axis=0))
        error = scatter.min(axis=0, where=scatter > 0, initial=scatter.max())
        sizes = np.abs(self.data)
        highest = np.nanmax(sizes, axis=(0, 1))
        least = np.minimum(_CLEAR_OF_ERROR * np.sqrt(error), highest / _CLEAR_OF_ERROR)
        sunk = np.logical_or.accumulate(sizes <= least, axis=0)
        start = LogSums.of(self.t, np.log(np.where(sunk, np.nan, sizes)).T).start()
        return start._replace(error=np.maximum(error, self._least_error))

    def terms(self, local: Floats) -> Floats:
        return self._run(local, np.empty((0, 0, 0)))

    def excess(self, local: Floats) -> Floats:
        """From the skewness and the kurtosis of a lognormal step of typical length.

        The information about s² tells how many steps stand clear of the measurement error.
        """
        terms, step = self.terms(local), float(np.median(self.widths[1:]))
        growth = np.exp(local[VARIANCE] * step)
        variance = np.expm1(local[VARIANCE] * step)
        skewness = (growth + 2) * variance**0.5
        kurtosis = growth**2 * (growth**2 + 2 * growth + 3) - 6
        # The derivatives of a step's mean, in standard deviations, and of the log of its variance
        shifts, stretches = np.zeros((2, *local.shape))
        shifts[RATE], stretches[RATE] = -step / variance**0.5, -2 * step
        stretches[VARIANCE] = step * growth / variance
        information = terms[1 + self.quantities :].reshape(self.quantities, *local.shape)
        clear = 2 * information[VARIANCE, VARIANCE] / stretches[VARIANCE] ** 2
        mixed = skewness / 2 * shifts * stretches[:, None]
        matrix = mixed + mixed.swapaxes(0, 1) + kurtosis / 4 * stretches * stretches[:, None]
        return np.concatenate([np.zeros_like(terms[: 1 + self.quantities]), *(clear * matrix)])

    def trace(self, local: Floats) -> tuple[Floats, Floats]:
        """For R = 1: the standardised innovations and their scores, and the `terms`.

        The first has the shape (1 + quantities, N, n).
        """
        trace = np.empty((1 + self.quantities, local[0].size, self.t.size))
        return trace, self._run(local, trace)

    @cached_property
    def widths(self) -> Floats:
        """The time since the sample before. Equal steps are made equal to the last bit."""
        widths, step = np.diff(self.t, prepend=self.t[0]), even_step(self.t)
        widths[1:] = step or widths[1:]
        return widths

    @cached_property
    def _least_error(self) -> Floats:
        return (_LEAST_ERROR * np.fmax.reduce(np.abs(self.data), axis=(0, 1))) ** 2

    def _run(self, local: Floats, trace: Floats) -> Floats:
        out, values = np.empty((13, local[0].size)), self.data.reshape(self.t.size, -1)
        if self.filter == "quasi":
            local = local.copy()
            local[ERROR] += self._least_error
        arrays = self.widths, values, local.reshape(3, -1), np.empty(kalman.WORK), out, trace
        kalman.filter_terms(FILTERS[self.filter], self.stationary, *arrays)
        return out.reshape(-1, *local.shape[1:])
