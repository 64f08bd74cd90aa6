"""Ways from an estimate to its confidence intervals and its posterior."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from statistics import NormalDist
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastest import _checks
from fastest._store import Stored
from fastest._types import Floats
from fastest.spde._estimate.curve import ProfileCurve
from fastest.spde._estimate.likelihood import Likelihood
from fastest.spde._laws.bilinear import profile_interval
from fastest.spde._laws.ito import ItoSum
from fastest.spde._laws.loadings import Loadings
from fastest.spde._posterior.posterior import INFORMATION_RANGE, Posterior
from fastest.spde._posterior.reduce import PriorLike
from fastest.spde._presentation import Numbers

LEVEL = 0.95  # At which a few numbers match a whole profile
_MOST_SKEW = 1.0  # The greatest |log(above/below)| that shifts a posterior
_MOST_INVERSES = 2048  # More estimates than this are inverted by interpolation.


def quantile(level: float, freedom: float | Floats = math.inf) -> Numbers:
    """The t with P(|T| ≤ t) = level, for Student's law on these degrees of freedom."""
    tail = (1 - _checks.level(level)) / 2
    if np.isinf(freedom).all():
        return -NormalDist().inv_cdf(tail)
    from scipy.special import stdtrit

    distinct, places = np.unique(freedom, return_inverse=True)
    return -stdtrit(distinct, tail)[places].reshape(np.shape(freedom))


@dataclass(frozen=True, eq=False)
class Margins(Stored, kind="spde.Margins"):
    """Intervals that reach `below` and `above` the centre at LEVEL. All fields broadcast.

    Other levels follow from Student's quantile and the bends, as for `Limits`.
    """

    centre: Numbers
    below: Numbers
    above: Numbers
    freedom: Numbers = math.inf
    bend_below: Numbers = 0.0
    bend_above: Numbers = 0.0

    @classmethod
    def normal(cls, centre: Numbers, stderr: Numbers) -> "Margins":
        margin = quantile(LEVEL) * stderr
        return cls(centre, margin, margin)

    def rows(self, rows: slice) -> "Margins":
        """Some of a study's replicates."""
        parts = (getattr(self, field.name) for field in fields(self))
        return Margins(*(x[rows] if np.ndim(x) == self.centre.ndim else x for x in parts))

    @np.errstate(divide="ignore")
    def interval(self, level: float) -> tuple[Numbers, Numbers]:
        scale = quantile(level, self.freedom) / quantile(LEVEL, self.freedom)
        below, above = (
            scale / np.maximum(np.divide(1, margin) + bend * (1 - scale), 0.0)
            for margin, bend in ((self.below, self.bend_below), (self.above, self.bend_above))
        )
        return self.centre - below, self.centre + above

    def normal_form(self) -> tuple[Numbers, Numbers]:
        """The mean and the information of a normal likelihood that stands for this one."""
        with np.errstate(all="ignore"):
            skew = np.nan_to_num(np.log(np.divide(self.above, self.below)))
        z, skew = quantile(LEVEL), np.clip(skew, -_MOST_SKEW, _MOST_SKEW)
        sd = np.minimum(self.below, self.above) * np.exp(np.abs(skew) / 2) / z
        # If θ − θ̂ = sd·r·exp(g·r) with r normal, a flat prior moves the mean by 3g·sd.
        shift = np.where(skew == 0, 0.0, sd) * 3 * skew / (2 * z)
        with np.errstate(divide="ignore"):
            return self.centre + shift, np.clip(1 / np.square(sd), *INFORMATION_RANGE)

    def posterior(self, prior: PriorLike) -> Posterior:
        return Posterior(*self.normal_form(), prior)


@dataclass(frozen=True, eq=False)
class Normal(Stored, kind="spde.Normal"):
    """θ̂ is N(θ, 1/information): equation (3.5)."""

    mle: Numbers
    information: Numbers

    def interval(self, level: float) -> tuple[Numbers, Numbers]:
        margin = quantile(level) / np.sqrt(self.information)
        return self.mle - margin, self.mle + margin

    def posterior(self, prior: PriorLike) -> Posterior:
        return Posterior(self.mle, self.information, prior)

    def margins(self) -> Margins:
        return Margins.normal(self.mle, 1 / np.sqrt(self.information))


@dataclass(frozen=True, eq=False)
class UnknownSigma(Stored, kind="spde.UnknownSigma"):
    """The paper's model with σ unknown, whose profile follows from a few sums."""

    mle: Numbers
    sums: Floats
    inflation: Numbers = 1.0

    def interval(self, level: float) -> tuple[Numbers, Numbers]:
        below, above = np.sqrt(self.inflation) * profile_interval(self.sums, _checks.level(level))
        return self.mle + below, self.mle + above

    def posterior(self, prior: PriorLike) -> Posterior:
        """The information is lowered until θ̂ ± z/√I holds the interval at LEVEL."""
        margin = np.abs(profile_interval(self.sums, LEVEL)).max(axis=0)
        return Posterior(self.mle, (quantile(LEVEL) / margin) ** 2 / self.inflation, prior)


@dataclass(frozen=True, eq=False)
class Unbiased(Stored, kind="spde.Unbiased"):
    """For the Itô sum: about the θ at which θ̂ has the mean that was seen."""

    mle: Numbers
    sum: ItoSum
    modes: Numbers
    sigma: Numbers
    inflation: Numbers = 1.0

    def interval(self, level: float) -> tuple[Numbers, Numbers]:
        return self.margins().interval(level)

    def posterior(self, prior: PriorLike) -> Posterior:
        return self.margins().posterior(prior)

    def margins(self) -> Margins:
        return Margins.normal(self._inverse[0], self._inverse[1] * np.sqrt(self.inflation))

    @cached_property
    def _inverse(self) -> Floats:
        counts, sigmas = np.broadcast_arrays(np.ravel(self.modes), np.ravel(self.sigma))
        columns = np.reshape(self.mle, (-1, counts.size)).T
        out = np.empty((2, *columns.T.shape))
        for i, (mle, count, sigma) in enumerate(zip(columns, counts, sigmas, strict=True)):
            nodes = mle
            if mle.size > _MOST_INVERSES:
                even = np.linspace(mle.min(), mle.max(), _MOST_INVERSES // 2)
                nodes = np.union1d(even, mle[: _MOST_INVERSES // 2])
            found = self.sum.leading(count).inverse(nodes, sigma)
            out[..., i] = found if nodes is mle else [np.interp(mle, nodes, part) for part in found]
        return out.reshape(2, *np.shape(self.mle))


@dataclass(frozen=True, eq=False)
class Profiles(Stored, kind="spde.Profiles"):
    """The profile likelihoods of one set of paths, for each count of leading `modes`.

    Correlated modes make the variance of each entry of θ̂ greater by the factor `inflation`.
    """

    likelihood: Likelihood | Loadings
    modes: Numbers
    inflation: Numbers = 1.0

    @cached_property
    def parts(self) -> list[Likelihood | Loadings]:
        return [self.likelihood.leading(int(count)) for count in np.ravel(self.modes)]

    def inflated(self, inflation: Numbers) -> "Profiles":
        other = replace(self, inflation=inflation)
        vars(other).update(parts=self.parts)
        return other

    @property
    def shape(self) -> tuple[int, ...]:
        """Of θ̂."""
        return np.shape(self.modes) + self.likelihood.model.mu.shape[1:]

    @property
    def factors(self) -> Floats:
        """The inflation, shape (counts, p)."""
        return np.broadcast_to(self.inflation, self.shape).reshape(len(self.parts), -1)

    def interval(self, level: float, entry: int | None = None) -> tuple[Numbers, Numbers]:
        """For all of θ, or for one entry of a vector."""
        ends = []
        for part, factors in zip(self.parts, self.factors, strict=True):
            widened = quantile(level, part.fit.freedom) * factors[:, None] ** 0.5
            below, above = part.limits(widened, entry=entry).margins
            ends.append([part.fit.theta - below, part.fit.theta + above])
        low, high = np.swapaxes(ends, 0, 1).reshape(2, *self.shape)
        return (low, high) if entry is None else (low[..., entry], high[..., entry])

    def posterior(self, prior: PriorLike, entry: int | None = None) -> Posterior:
        """For each entry of θ, or for one of a vector, with its profile for a likelihood."""
        mle = np.reshape([part.fit.theta for part in self.parts], self.shape)
        wanted = np.s_[...] if entry is None else np.s_[..., entry]
        if isinstance(self.likelihood, Loadings):
            low, high = self.interval(LEVEL)
            return Margins(mle, (high - low) / 2, (high - low) / 2).posterior(prior)._part(wanted)
        variances = [part.fit.cov[..., 0].diagonal() for part in self.parts] * self.factors
        normal = Posterior(mle, 1 / variances.reshape(self.shape), prior)
        return normal._part(wanted)._with_profiles(self._curves[wanted].ravel())

    @cached_property
    def _curves(self) -> NDArray[np.object_]:
        """A `ProfileCurve` for each number in θ̂."""
        curves = np.empty(self.factors.shape, object)
        for (count, entry), factor in np.ndenumerate(self.factors):
            part = self.parts[count]
            assert isinstance(part, Likelihood)
            curves[count, entry] = ProfileCurve(part, entry, factor)
        return curves.reshape(self.shape)


Intervals: TypeAlias = Normal | UnknownSigma | Unbiased | Margins | Profiles
