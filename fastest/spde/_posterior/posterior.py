"""The posterior of the drift, for one estimate or a batch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._kernels.posterior.distribution import CDF, LOGPDF, MOMENT, PPF
from fastest._kernels.posterior.panels import LOW
from fastest._store import State, Stored
from fastest._types import Floats, Ints, Rng
from fastest.spde._posterior import bayes, inverse, tiles
from fastest.spde._posterior.batch import Batch
from fastest.spde._posterior.bvm import bvm_distance, weighted_distance
from fastest.spde._posterior.elementwise import Elementwise
from fastest.spde._posterior.loss import Loss
from fastest.spde._posterior.prior import Prior
from fastest.spde._posterior.profile import Profile, folded
from fastest.spde._posterior.reduce import PriorLike, reduce_prior
from fastest.spde._posterior.tiles import Quantity, Tolerance, in_sds, relative
from fastest.spde._presentation import Columns, Numbers, columns, plain

INFORMATION_RANGE = 1e-60, 1e60
_LARGEST_MLE = 1e30
_MOST_ORDER = 100
_DISTANCE_ERROR = 1e-12  # Of the quadrature of `bvm_distance`, which no interpolation can beat


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Posterior(Stored, kind="spde.Posterior"):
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

    mle: Numbers
    information: Numbers
    _mle: Floats
    _information: Floats
    _priors: tuple[Prior, ...]
    _choices: Ints  # Which prior each posterior has; it broadcasts with the batch.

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

    @classmethod
    def _of_profiles(
        cls, mle: Floats, information: Floats, prior: PriorLike, profiles: Sequence[Profile]
    ) -> Self:
        """With a profile likelihood in the place of each normal one."""
        self = cls(mle, information, prior)
        plain_priors = [self._priors[k] for k in np.broadcast_to(self._choices, mle.shape).flat]
        priors = map(folded, plain_priors, mle.flat, information.flat, profiles)
        choices = np.arange(mle.size).reshape(mle.shape)
        return cls._from_state({**self._state(), "priors": tuple(priors), "choices": choices})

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
        """
        arrays = self.mle, self.information, self.mean(), np.sqrt(self.var()), *self.interval()
        names = "mle", "information", "mean", "sd", "low", "high"
        return columns(dict(zip(names, map(np.ravel, arrays), strict=True)))

    def mean(self) -> Numbers:
        """E θ."""
        return plain(self._mean_and_var[0].copy())

    def var(self) -> Numbers:
        """E (θ − E θ)²."""
        return plain(self._mean_and_var[1].copy())

    def moment(self, order: int) -> Numbers:
        """E θ^order, about zero, for a whole order from 0 to 100."""
        order = _checks.count("order", order, least=0)
        if order > _MOST_ORDER:
            raise ValueError(f"order must be at most {_MOST_ORDER}, not {order}")
        return plain(
            self._compute(lambda batch: batch.at(MOMENT, np.array([order])), [relative])[0]
        )

    def pdf(self, x: ArrayLike) -> Numbers:
        """The density at `x`, which broadcasts with the batch."""
        self._require_density("pdf")
        values = self._at(LOGPDF, "x", _checks.floats("x", x))
        with np.errstate(over="ignore", under="ignore"):
            return plain(np.exp(values, out=values))

    def logpdf(self, x: ArrayLike) -> Numbers:
        """The log of the density at `x`, also where the density itself underflows."""
        self._require_density("logpdf")
        return plain(self._at(LOGPDF, "x", _checks.floats("x", x)))

    def cdf(self, x: ArrayLike) -> Numbers:
        """P(θ ≤ x), for an `x` that broadcasts with the batch."""
        return plain(self._at(CDF, "x", _checks.floats("x", x)))

    def ppf(self, q: ArrayLike) -> Numbers:
        """The least x with P(θ ≤ x) ≥ q, for a `q` in [0, 1] that broadcasts with the batch."""
        q = _checks.floats("q", q)
        _checks.require("q", q, (q >= 0) & (q <= 1), "between 0 and 1")
        values = self._quantiles([q.item()])[0, ...] if q.ndim == 0 else self._at(PPF, "q", q)
        ends = np.array([(prior.table[0, LOW], prior.end) for prior in self._priors])[self._choices]
        np.copyto(values, ends[..., 0], where=q == 0)
        np.copyto(values, ends[..., 1], where=q == 1)
        return plain(values)

    def interval(self, level: float = 0.95) -> tuple[Numbers, Numbers]:
        """The credible interval (low, high) that leaves (1 − level)/2 in each tail."""
        tail = (1 - _checks.level(level)) / 2
        low, high = self._quantiles([tail, 1 - tail])
        return plain(low), plain(high)

    def sample(self, size: int | Sequence[int] | None = None, *, rng: Rng = None) -> Numbers:
        """Independent draws, of shape `size` followed by the shape of the batch."""
        sizes: Numbers = () if size is None else size if np.ndim(size) else (size,)
        shape = (*(_checks.count("size", n, least=0) for n in sizes), *self._shape)
        _checks.fits_in_memory("these draws", 24.0 * math.prod(shape), "ask for a smaller size")
        return plain(self._at(PPF, "size", np.asarray(_checks.generator(rng).random(shape))))

    def bayes(self, loss: Callable[..., ArrayLike], *, scaled: bool = False) -> Numbers:
        """The Bayes estimate: the β ≥ 0 that minimises E loss(θ − β), equation (4.13).

        Parameters
        ----------
        loss : callable
            A function of an array of errors. It may be asymmetric, and have kinks and jumps.
        scaled : bool
            Minimise E loss(√I (θ − β)) instead.

        Raises
        ------
        ValueError
            If the risk is infinite, or the loss is too rough to tabulate.
        """
        return plain(self._decide(loss, scaled, bayes.ESTIMATE))

    def risk(self, loss: Callable[..., ArrayLike], *, scaled: bool = False) -> Numbers:
        """The least value of E loss(θ − β), which `bayes` attains. The arguments are the same."""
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
        """
        self._require_density("bvm_distance")
        if callable(r):
            distance = partial(weighted_distance, weight=Elementwise("r", r))
            return plain(self._compute(distance, [_distance_tolerance])[0])
        order = _checks.number("r", r)
        if not 0 <= order <= _MOST_ORDER:
            raise ValueError(f"r must lie between 0 and {_MOST_ORDER}, not {order:g}")
        exact = all(prior.constant for prior in self._priors)
        tolerance = relative if exact else _distance_tolerance
        return plain(self._compute(lambda batch: bvm_distance(batch, order), [tolerance])[0])

    @property
    def _shape(self) -> tuple[int, ...]:
        return getattr(self.mle, "shape", ())

    @cached_property
    def _mean_and_var(self) -> Floats:
        return self._by_prior(tiles.mean_and_var)

    def _compute(
        self, quantity: Quantity, tolerances: Sequence[Tolerance], from_size: int = tiles.FROM_SIZE
    ) -> Floats:
        compute = partial(
            tiles.compute, quantity=quantity, tolerances=tolerances, from_size=from_size
        )
        return self._by_prior(compute)

    def _by_prior(self, compute: Callable[[Prior, Floats, Floats], Floats]) -> Floats:
        """The results of each prior's posteriors, behind a first axis of their own."""
        mle, information = np.asarray(self.mle), np.asarray(self.information)
        if len(self._priors) == 1:
            return compute(self._priors[0], mle, information)
        masks = [np.broadcast_to(self._choices == k, mle.shape) for k in range(len(self._priors))]
        pairs = zip(self._priors, masks, strict=True)
        parts = [compute(prior, mle[mask], information[mask]) for prior, mask in pairs]
        out = np.empty((len(parts[0]), *mle.shape))
        for mask, part in zip(masks, parts, strict=True):
            out[:, mask] = part
        return out

    @property
    def _discrete(self) -> bool:
        return any(prior.discrete for prior in self._priors)

    def _quantiles(self, levels: list[float]) -> Floats:
        # A discrete prior's quantiles must be its very nodes: only a constant will do.
        tolerance = (lambda x, var: 0 * x) if self._discrete else in_sds
        return self._compute(
            lambda batch: batch.at(PPF, np.array(levels)), [tolerance] * len(levels)
        )

    def _decide(self, loss: Callable[..., ArrayLike], scaled: bool, column: int) -> Floats:
        tabulated = Loss(loss, on_atoms=self._discrete)

        def quantity(batch: Batch) -> Floats:
            return bayes.decide(batch, tabulated, scaled=bool(scaled))[:, column, None]

        tolerance = in_sds if column == bayes.ESTIMATE else relative
        return self._compute(quantity, [tolerance], from_size=100)[0]

    def _at(self, what: int, name: str, points: Floats) -> Floats:
        """A function at points that broadcast with the batch, settling each posterior once."""
        try:
            shape = np.broadcast(points, self.mle).shape
        except ValueError:
            raise ValueError(
                f"{name} must broadcast with the batch's shape {self._shape}, but its shape is "
                f"{points.shape}; for every posterior at every point, add axes: {name}[:, None]"
            ) from None
        _checks.fits_in_memory("the result", 16.0 * math.prod(shape), "ask for fewer points")
        own = (1,) * (len(shape) - len(self._shape)) + self._shape
        axes = sorted(range(len(shape)), key=lambda axis: own[axis] == 1)
        points = np.broadcast_to(points, shape).transpose(axes)
        mle, information = np.asarray(self.mle), np.asarray(self.information)
        rows = points.reshape(mle.size, points.size // max(mle.size, 1))
        values, choices = np.empty(rows.shape), np.broadcast_to(self._choices, mle.shape)
        for k, prior in enumerate(self._priors):
            own_rows = slice(None) if len(self._priors) == 1 else choices.ravel() == k
            batch = Batch(prior, mle.reshape(-1), information.reshape(-1))[own_rows]
            x = rows[own_rows]
            values[own_rows] = inverse.quantiles(batch, x) if what == PPF else batch.at(what, x)
        return values.reshape(points.shape).transpose([*map(axes.index, range(len(shape)))])

    def _require_density(self, method: str) -> None:
        if self._discrete:
            raise ValueError(
                f"{method} needs a density, and under a discrete prior the posterior has none; "
                "use cdf, or a continuous prior"
            )


def _distance_tolerance(distances: Floats, var: Floats) -> Floats:
    return relative(distances, var) + _DISTANCE_ERROR


def _without_repeats(array: Floats) -> Floats:
    """Shrink to length 1 each axis along which nothing changes."""
    for axis, length in enumerate(array.shape):
        first = array[(slice(None),) * axis + (slice(1),)]
        if length > 1 and (array.strides[axis] == 0 or (array == first).all()):
            array = first
    return array
