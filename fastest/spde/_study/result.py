"""The result of a study."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastest._store import Stored
from fastest._types import Floats
from fastest.spde._estimate.intervals import Margins, Normal, Unbiased
from fastest.spde._posterior.posterior import Posterior
from fastest.spde._posterior.reduce import PriorLike
from fastest.spde._presentation import Columns, Numbers, columns, plain, shown
from fastest.spde._study.summary import Summary, measures, uncorrected


@dataclass(frozen=True, repr=False, eq=False)
class Study(Stored, kind="spde.Study"):
    """θ̂ from many independent paths: an estimate with a first axis of replicates.

    Attributes
    ----------
    mle : ndarray, shape (replicates,), then len(modes) for a list, then p for a vector θ
    stderr, cov, information, sigma, error, bias : ndarray
        As for an `Estimate`, and read-only. Those that all replicates share take no memory.
    theta : float or ndarray
        The true θ; each replicate's, if it was drawn from a prior.
    seed : int
        Passed as `rng`, it repeats the study.
    modes : int or ndarray
    method : str

    Examples
    --------
    >>> from fastest import spde
    >>> spde.study(spde.heat(4), 1.0, replicates=100, modes=[2, 4], rng=0).mle.shape
    (100, 2)
    """

    mle: Floats
    theta: Numbers
    seed: int
    modes: Numbers
    method: str
    # These have a row for each replicate, or one for all. "sd" is that of θ̂ in theory.
    _numbers: dict[str, Floats]
    _truth: Floats
    _intervals: Normal | Unbiased | Margins

    def __repr__(self) -> str:
        theta = "drawn" if len(self._truth) > 1 else shown(self.theta)
        return (
            f"Study({len(self.mle):,} replicates, mean mle={shown(self.mle.mean(axis=0))}, "
            f"theta={theta}, modes={shown(self.modes)}, method={self.method!r}, seed={self.seed})"
        )

    @property
    def information(self) -> Floats:
        return self._for_each(self._numbers["information"])

    @property
    def cov(self) -> Floats:
        return self._for_each(self._numbers["cov"])

    @property
    def stderr(self) -> Floats:
        return self._for_each(self._stderr)

    @property
    def sigma(self) -> Floats:
        return self._for_each(self._numbers["sigma"])

    @property
    def error(self) -> Floats:
        return self._for_each(self._numbers["error"])

    @property
    def bias(self) -> Floats:
        return self._for_each(self._numbers["bias"])

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Each replicate's confidence interval, as `Estimate.interval` gives it.

        A profile likelihood is kept by its limits at 95% and its slopes there. From 50% to 99%,
        other limits then err by 0.1% of their distance from θ̂; by a few % if it is very skewed.

        Parameters
        ----------
        level : float

        Returns
        -------
        low, high : ndarray

        Examples
        --------
        >>> from fastest import spde
        >>> study = spde.study(spde.heat(4), 1.0, replicates=100, rng=0)
        >>> low, high = study.interval()
        >>> int(((low < 1) & (1 < high)).sum())
        97
        """
        return self._intervals.interval(level)

    def posterior(self, prior: PriorLike = None) -> Posterior:
        """Each replicate's posterior.

        A profile likelihood is replaced by a normal one with nearly its mean and spread. If it is
        very skewed, that moves the mean by up to 0.2 sd; `estimate` on the replicate is exact.

        Parameters
        ----------
        prior : optional
            As for `Estimate.posterior`.

        Returns
        -------
        Posterior

        Examples
        --------
        >>> from fastest import spde
        >>> study = spde.study(spde.heat(4), 1.0, replicates=100, rng=0)
        >>> study.posterior().mean()[:3].round(2)
        array([0.99, 1.01, 0.96])
        """
        return self._intervals.posterior(prior)

    def summary(
        self,
        prior: PriorLike = None,
        loss: Callable[[Floats], ArrayLike] | None = None,
        level: float = 0.95,
        *,
        scaled: bool = False,
    ) -> Summary:
        """Bias, sd, RMSE and coverage of the MLE and of the Bayes estimate, beside the theory's.

        Parameters
        ----------
        prior, loss, scaled : optional
            Of the Bayes estimate, as in `Posterior.bayes`. By default it is the posterior mean
            under a flat prior. With a loss, the result also has both estimators' risks.
        level : float
            Of both intervals.

        Returns
        -------
        Summary

        Examples
        --------
        >>> from fastest import spde
        >>> study = spde.study(spde.heat(4), 1.0, replicates=100, rng=0)
        >>> round(study.summary().rmse, 2)
        0.05
        """
        intervals, numbers = self._intervals, self._numbers
        margins = intervals if isinstance(intervals, Margins) else intervals.margins()
        results = measures(self.mle, self._truth, margins, prior, loss, level, scaled)
        bias, sd = numbers["bias"].mean(axis=0), np.sqrt((numbers["sd"] ** 2).mean(axis=0))
        results |= {"theory_bias": bias, "theory_sd": sd, "theory_rmse": np.hypot(bias, sd)}
        results["theory_coverage"] = np.full(bias.shape, float(level))
        if self.method == "ito":
            errors = self.mle - self._truth
            results |= uncorrected(errors, self._stderr, numbers["bias"], numbers["sd"], level)
            if isinstance(intervals, Normal):
                results["theory_coverage"] = results["theory_uncorrected_coverage"]
        return Summary(self.modes, **{name: plain(value) for name, value in results.items()})

    def table(self) -> Columns:
        """A row for each replicate, with the 95% interval as `low` and `high`.

        Returns
        -------
        dict of ndarray
            For a list of `modes` a name ends in the count, as in `mle_20`. An entry of a vector
            then adds its index.

        Examples
        --------
        >>> from fastest import spde
        >>> study = spde.study(spde.heat(4), 1.0, replicates=100, rng=0)
        >>> list(study.table())
        ['replicate', 'theta', 'mle', 'stderr', 'low', 'high', 'sigma', 'error', 'bias']
        """
        arrays = {"mle": self.mle, "stderr": self.stderr}
        arrays["low"], arrays["high"] = self.interval()
        arrays.update(sigma=self.sigma, error=self.error, bias=self.bias)
        if np.ndim(self.modes):
            counts = list(enumerate(self.modes))
            arrays = {
                f"{name}_{n}": array[:, i] for name, array in arrays.items() for i, n in counts
            }
        theta = self.theta if len(self._truth) > 1 else np.asarray(self.theta)[None]
        return columns({"replicate": np.arange(len(self.mle)), "theta": theta, **arrays})

    @property
    def _stderr(self) -> Floats:
        cov = self._numbers["cov"]
        return np.sqrt(cov if cov.ndim == self.mle.ndim else np.diagonal(cov, axis1=-2, axis2=-1))

    def _for_each(self, array: Floats) -> Floats:
        return np.broadcast_to(array, (len(self.mle), *array.shape[1:]))
