"""The result of an estimate."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastest._store import Stored
from fastest._types import Floats
from fastest.spde._estimate.intervals import LEVEL, Intervals, Profiles
from fastest.spde._posterior.posterior import Posterior
from fastest.spde._posterior.reduce import PriorLike
from fastest.spde._presentation import Columns, Numbers, columns, plain, shown


@dataclass(frozen=True, repr=False, eq=False)
class LikelihoodRatio:
    """The result of `Estimate.test`.

    Attributes
    ----------
    statistic : float
        Twice the log of the likelihood ratio, which is about χ² under the hypothesis.
    pvalue : float
    df : int
        The number of entries of θ that were tested.
    """

    statistic: Numbers
    pvalue: Numbers
    df: Numbers

    def __repr__(self) -> str:
        numbers = f"statistic={shown(self.statistic)}, pvalue={shown(self.pvalue)}"
        return f"LikelihoodRatio({numbers}, df={shown(self.df)})"


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Stored, kind="spde.Estimate"):
    """θ̂ from one set of paths. Each number gains a first axis if `modes` was a list.

    Attributes
    ----------
    mle, stderr : float, or ndarray of shape (p,)
        θ̂, which may be negative, and its standard error.
    cov, information : float, or ndarray of shape (p, p)
        The covariance of θ̂ and its inverse. They allow for all else that was estimated, and for
        modes that are plainly correlated.
    sigma : float
        The model's σ, or its estimate. With `q=None`, an array of each mode's level σ q_k.
    error : float
        The model's measurement error, or its estimate.
    bias : float
        E θ̂ − θ as predicted for the Itô sum; 0 for the exact method.
    modes : int
        The number of leading modes used.
    method : str

    Examples
    --------
    >>> from fastest import spde
    >>> model = spde.heat(20, reaction=True)
    >>> est = spde.estimate(model, spde.simulate(model, [1.0, 2.0], dt=0.01, rng=0))
    >>> est.stderr.round(3)
    array([0.002, 0.341])
    >>> est.test([None, 0.0]).pvalue < 0.001  # Is there no reaction?
    True
    """

    mle: Numbers
    cov: Numbers
    sigma: Numbers
    error: Numbers
    bias: Numbers
    information: Numbers
    modes: Numbers
    method: str
    _intervals: Intervals | None  # By default the profiles give them.
    _profiles: Profiles | None

    def __repr__(self) -> str:
        names = ["mle", "stderr", *["bias"] * (self.method == "ito"), "sigma"]
        names += [*["error"] * bool(np.any(self.error)), "modes"]
        numbers = ", ".join(f"{name}={shown(getattr(self, name))}" for name in names)
        return f"Estimate({numbers}, method={self.method!r})"

    @property
    def stderr(self) -> Numbers:
        if np.ndim(self.cov) == np.ndim(self.mle):
            return plain(np.sqrt(self.cov))
        return np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1))

    def interval(self, level: float = 0.95) -> tuple[Numbers, Numbers]:
        """The confidence interval for each entry of θ, by profile likelihood.

        In the paper's model with σ known that is θ̂ ± z·stderr. For the Itô sum it lies about the θ
        at which the sum has the mean that was seen.

        Parameters
        ----------
        level : float

        Returns
        -------
        low, high : float or ndarray
            In the shape of `mle`. An end is infinite if the data set no limit there.

        Examples
        --------
        >>> from fastest import spde
        >>> est = spde.estimate(spde.heat(4), spde.simulate(spde.heat(4), 1.0, dt=0.1, rng=0))
        >>> [round(end, 2) for end in est.interval()]
        [0.94, 1.15]
        """
        low, high = (self._intervals or self._likelihoods()).interval(level)
        return plain(low), plain(high)

    def posterior(self, prior: PriorLike = None) -> Posterior:
        """The posterior of θ > 0, or the marginal one of each of its entries.

        All other unknowns are profiled out.

        Parameters
        ----------
        prior : optional
            As for `Posterior`; None is flat. For a vector θ it may be a list, with one for each.

        Returns
        -------
        Posterior
            In the shape of `mle`.

        Examples
        --------
        >>> from fastest import spde
        >>> est = spde.estimate(spde.heat(4), spde.simulate(spde.heat(4), 1.0, dt=0.1, rng=0))
        >>> round(est.posterior().mean(), 2)
        1.04
        """
        return (self._intervals or self._likelihoods()).posterior(prior)

    def loglik(self, theta: ArrayLike) -> Numbers:
        """The log-likelihood at θ, with all other unknowns at their best values there.

        It is the log density of the samples after the first, or of all for a stationary start. For
        multiplicative noise with no absolute error, those are samples of log|u|. For loadings it is
        given less its maximum.

        Parameters
        ----------
        theta : array_like
            It broadcasts with `mle`. Entries of a vector that are None or NaN are maximised out.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from fastest import spde
        >>> est = spde.estimate(spde.heat(4), spde.simulate(spde.heat(4), 1.0, dt=0.1, rng=0))
        >>> (est.loglik([0.9, 1.2]) - est.loglik(est.mle)).round(1)
        array([-3.6, -4.4])
        """
        parts = self._likelihoods().parts
        return plain(self._each(theta, lambda i, values: parts[i].loglik(values).item()))

    def test(self, theta0: ArrayLike) -> LikelihoodRatio:
        """The likelihood-ratio test of θ = θ₀.

        It rejects what the exact method's `interval` leaves out.

        Parameters
        ----------
        theta0 : array_like
            As for `loglik`: entries of a vector that are None or NaN are not tested.

        Returns
        -------
        LikelihoodRatio
            With `statistic`, `pvalue` and `df`.

        Examples
        --------
        >>> from fastest import spde
        >>> est = spde.estimate(spde.heat(4), spde.simulate(spde.heat(4), 1.0, dt=0.1, rng=0))
        >>> round(est.test(1.0).pvalue, 2)
        0.43
        """
        from scipy.special import chdtrc, fdtrc

        profiles = self._likelihoods()

        def outcome(i: int, values: Floats) -> list[float]:
            part, tested = profiles.parts[i], ~np.isnan(values[:, 0])
            squares = part.fit.squares(part.deviance(values)) / profiles.factors[i, tested].max()
            df, freedom = tested.sum(), part.fit.freedom.item()
            tail = chdtrc(df, squares) if math.isinf(freedom) else fdtrc(df, freedom, squares / df)
            return [part.fit.deviance(squares).item(), tail.item(), df]

        statistic, pvalue, df = np.moveaxis(self._each(theta0, outcome), -1, 0)
        return LikelihoodRatio(plain(statistic), plain(pvalue), plain(df.astype(int)))

    def table(self) -> Columns:
        """A row for each count of modes, with the 95% interval as `low` and `high`.

        Returns
        -------
        dict of ndarray
            An entry of a vector has its index in its name, as in `mle_0`.

        Examples
        --------
        >>> from fastest import spde
        >>> est = spde.estimate(spde.heat(4), spde.simulate(spde.heat(4), 1.0, dt=0.1, rng=0))
        >>> list(est.table())
        ['modes', 'mle', 'stderr', 'low', 'high', 'sigma', 'error', 'bias']
        """
        arrays = {name: getattr(self, name) for name in ("modes", "mle", "stderr")}
        arrays["low"], arrays["high"] = self.interval()
        arrays.update(sigma=self.sigma, error=self.error, bias=self.bias)
        listed = np.ndim(self.modes)
        return columns({name: value if listed else [value] for name, value in arrays.items()})

    def _interval_of(self, entry: int) -> tuple[Numbers, Numbers]:
        """The 95% interval of one entry of θ, without the cost of the others."""
        return self._likelihoods().interval(LEVEL, entry) if self._vector else self.interval()

    def _posterior_of(self, entry: int, prior: PriorLike) -> Posterior:
        """The posterior of one entry of θ, without the cost of the others."""
        if self._vector:
            return self._likelihoods().posterior(prior, entry)
        return self.posterior(prior)

    @property
    def _vector(self) -> bool:
        return np.ndim(self.mle) > np.ndim(self.modes)

    def _likelihoods(self) -> Profiles:
        if self._profiles is None:
            raise ValueError("this estimate was stored without its likelihood; compute it again")
        return self._profiles

    def _each(self, theta: ArrayLike, answer: Callable[[int, Floats], ArrayLike]) -> Floats:
        """`answer(index of the count, θ of shape (p, 1))`, for θ broadcast with `mle`."""
        values, size = np.array(theta, float), np.shape(self.mle)[np.ndim(self.modes) :]
        try:
            values = np.broadcast_to(values, np.broadcast(values, self.mle).shape)
        except ValueError:
            raise ValueError(
                f"theta has shape {values.shape}, which does not fit mle's {np.shape(self.mle)}"
            ) from None
        shape = values.shape[: values.ndim - len(size)]
        rows = values.reshape(-1, math.prod(size), 1)
        if np.isinf(rows).any() or np.isnan(rows).all(axis=1).any() or not rows.size:
            raise ValueError("theta must be finite, and only some entries of a vector may be None")
        counts = np.arange(np.size(self.modes)).reshape(np.shape(self.modes))
        counts = np.broadcast_to(counts, shape)
        answers = np.array([answer(int(i), row) for i, row in zip(counts.flat, rows, strict=True)])
        return answers.reshape(shape + answers.shape[1:])
