"""The posterior of the drift, for one estimate or a batch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from types import EllipsisType
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._store import State, Stored
from fastest._types import Floats, Ints
from fastest.spde._posterior import bayes
from fastest.spde._posterior.batch import Batch
from fastest.spde._posterior.bvm import bvm_distance, weighted_distance
from fastest.spde._posterior.distribution import MOST_ORDER, Distribution
from fastest.spde._posterior.elementwise import Elementwise
from fastest.spde._posterior.loss import Loss
from fastest.spde._posterior.prior import Prior
from fastest.spde._posterior.profile import Profile, folded
from fastest.spde._posterior.reduce import PriorLike, reduce_prior
from fastest.spde._posterior.tiles import in_sds, relative
from fastest.spde._presentation import Columns, Numbers, columns, plain

INFORMATION_RANGE = 1e-60, 1e60
_LARGEST_MLE = 1e30
_DISTANCE_ERROR = 1e-12  # Of the quadrature of `bvm_distance`, which no interpolation can beat


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Posterior(Distribution, Stored, kind="spde.Posterior"):
    """The density p(θ) ∝ exp(−I (θ − θ̂)²/2) ρ(θ) on θ > 0, equation (4.2).

    Parameters
    ----------
    mle, information : array_like
        θ̂, which may be negative, and I > 0. They broadcast to the shape of the batch, which is the
        shape of every result; two numbers give one posterior, whose results are floats.
    prior : optional
        ρ, restricted to θ > 0: None for a flat one; a SciPy distribution, frozen or new-style; a
        density function, which need not integrate to 1 or at all; or a discrete measure with
        `nodes` and `weights`. It is tabulated here, and not kept. A list has one for each entry of
        the batch's last axis.

    Attributes
    ----------
    mle, information : float or ndarray
        Read-only, in the shape of the batch.

    Notes
    -----
    Means and quantiles are right to 1e-8 posterior standard deviations or 4 ulp, and variances to
    1e-8 of themselves. A posterior with mass where the prior could not be resolved raises
    ValueError.

    Examples
    --------
    >>> from scipy import stats
    >>> from fastest import spde
    >>> round(spde.Posterior(1.1, 17, stats.gamma(2, scale=0.5)).mean(), 4)
    1.0422
    """

    def __init__(self, mle: ArrayLike, information: ArrayLike, prior: PriorLike = None) -> None:
        mle, information = _checks.floats("mle", mle), _checks.floats("information", information)
        try:
            shape = np.broadcast(mle, information).shape
        except ValueError:
            raise ValueError(
                f"mle and information must broadcast, but their shapes are {mle.shape} and "
                f"{information.shape}"
            ) from None
        _checks.require("mle", mle, np.abs(mle) <= _LARGEST_MLE, "finite, and at most 1e30 in size")
        within = (information >= INFORMATION_RANGE[0]) & (information <= INFORMATION_RANGE[1])
        _checks.require("information", information, within, "positive, from 1e-60 to 1e60")
        mle, information = mle.copy(), _without_repeats(information).copy()
        if not isinstance(prior, list | tuple):
            reduced, moments = reduce_prior(prior, mle, information)
            self._hold(shape, mle, information, (reduced,), np.array(0))
            if moments is not None and moments.shape[1:] == shape:
                vars(self).update(_mean_and_var=moments)
            return
        if shape[-1:] != (len(prior),):
            raise TypeError(
                "prior must be None, a SciPy distribution, a density function, a measure, or a "
                f"list of one for each entry of the last axis of {shape}, not {len(prior)} things"
            )
        mles, informations = np.broadcast_to(mle, shape).T, np.broadcast_to(information, shape).T
        priors = [reduced for reduced, _ in map(reduce_prior, prior, mles, informations)]
        self._hold(shape, mle, information, tuple(priors), np.arange(len(prior)))

    def _part(self, index: EllipsisType | tuple[EllipsisType, int]) -> Self:
        """Some of the batch, each with a prior of its own."""
        arrays = np.broadcast_arrays(self.mle, self.information, self._choices)
        mle, information, choices = (np.array(array[index]) for array in arrays)
        part, priors = self.__new__(type(self)), tuple(self._priors[k] for k in choices.flat)
        part._hold(mle.shape, mle, information, priors, np.arange(mle.size).reshape(mle.shape))
        return part

    def _with_profiles(self, profiles: Iterable[Profile]) -> Self:
        """For a `_part`: with a profile likelihood in the place of each normal one."""
        priors = map(folded, self._priors, self._mle.flat, self._information.flat, profiles)
        return self._from_state({**self._state(), "priors": tuple(priors)})

    def _hold(
        self,
        shape: tuple[int, ...],
        mle: Floats,
        information: Floats,
        priors: tuple[Prior, ...],
        choices: Ints,
    ) -> None:
        vars(self).update(
            mle=np.broadcast_to(mle, shape) if shape else mle.item(),
            information=np.broadcast_to(information, shape) if shape else information.item(),
            _mle=mle,
            _information=information,
            _priors=priors,
            _choices=choices,
        )

    def _state(self) -> State:
        names = "shape", "mle", "information", "priors", "choices"
        return {name: getattr(self, f"_{name}") for name in names}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        posterior = cls.__new__(cls)
        posterior._hold(**state)
        return posterior

    def __repr__(self) -> str:
        prior = ", ".join(dict.fromkeys(prior.name for prior in self._priors))
        if self._shape:
            return f"Posterior(shape={self._shape}, prior={prior})"
        return f"Posterior(mle={self.mle:.10g}, information={self.information:.6g}, prior={prior})"

    def table(self) -> Columns:
        """A row for each posterior, with its mean, its sd, and the 95% interval.

        Returns
        -------
        dict of ndarray
            `mle`, `information`, `mean`, `sd`, `low` and `high`, in the order of `mle.ravel()`.

        Examples
        --------
        >>> from fastest import spde
        >>> spde.Posterior(1.0, 25).table()["sd"].round(2)
        array([0.2])
        """
        arrays = self.mle, self.information, self.mean(), np.sqrt(self.var()), *self.interval()
        names = "mle", "information", "mean", "sd", "low", "high"
        return columns(dict(zip(names, map(np.ravel, arrays), strict=True)))

    def bayes(self, loss: Callable[..., ArrayLike], *, scaled: bool = False) -> Numbers:
        """The Bayes estimate: the β ≥ 0 that minimises E loss(θ − β), equation (4.13).

        Parameters
        ----------
        loss : callable
            A function of an array of errors. It may be asymmetric, and have kinks and jumps.
        scaled : bool
            Minimise E loss(√I (θ − β)) instead.

        Returns
        -------
        float or ndarray

        Raises
        ------
        ValueError
            If the risk is infinite, or the loss is too rough to tabulate.

        Examples
        --------
        >>> from fastest import spde
        >>> round(spde.Posterior(1.0, 25).bayes(abs), 3)  # The median
        1.0
        """
        return plain(self._decide(loss, scaled, bayes.ESTIMATE))

    def risk(self, loss: Callable[..., ArrayLike], *, scaled: bool = False) -> Numbers:
        """The least value of E loss(θ − β), which `bayes` attains.

        Parameters
        ----------
        loss, scaled
            As for `bayes`.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from fastest import spde
        >>> round(spde.Posterior(1.0, 25).risk(lambda error: error**2), 3)  # The variance
        0.04
        """
        return plain(self._decide(loss, scaled, bayes.LEAST_RISK))

    def bvm_distance(self, r: float | Callable[[Floats], ArrayLike] = 0) -> Numbers:
        """∫ f(λ) |p̃(λ) − φ(λ)| dλ, the distance (4.5) of Theorem 4.2.

        p̃ is the density of λ = √I (θ − θ̂), and φ is the standard normal density.

        Parameters
        ----------
        r : float or callable
            An order from 0 to 100, for the weight f(λ) = |λ|^r; or any weight f ≥ 0 that grows more
            slowly than exp(λ²/2).

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from fastest import spde
        >>> spde.Posterior(1.0, [1, 4]).bvm_distance().round(3)
        array([0.317, 0.046])
        """
        self._require_density("bvm_distance")
        if callable(r):
            distance = partial(weighted_distance, weight=Elementwise("r", r))
            return plain(self._compute(distance, [_distance_tolerance])[0])
        order = _checks.number("r", r)
        if not 0 <= order <= MOST_ORDER:
            raise ValueError(f"r must lie between 0 and {MOST_ORDER}, not {order:g}")
        exact = all(prior.constant for prior in self._priors)
        tolerance = relative if exact else _distance_tolerance
        return plain(self._compute(lambda batch: bvm_distance(batch, order), [tolerance])[0])

    def _decide(self, loss: Callable[..., ArrayLike], scaled: bool, column: int) -> Floats:
        tabulated = Loss(loss, on_atoms=self._discrete)

        def quantity(batch: Batch) -> Floats:
            return bayes.decide(batch, tabulated, scaled=bool(scaled))[:, column, None]

        tolerance = in_sds if column == bayes.ESTIMATE else relative
        return self._compute(quantity, [tolerance], from_size=100)[0]


def _distance_tolerance(distances: Floats, var: Floats) -> Floats:
    return relative(distances, var) + _DISTANCE_ERROR


def _without_repeats(array: Floats) -> Floats:
    """Shrink to length 1 each axis along which nothing changes."""
    for axis, length in enumerate(array.shape):
        first = array[(slice(None),) * axis + (slice(1),)]
        if length > 1 and (array.strides[axis] == 0 or (array == first).all()):
            array = first
    return array
