"""The posterior of the drift, for one estimate or a batch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._kernels.posterior.distribution import CDF, LOGPDF, MOMENT, PPF
from fastest._kernels.posterior.panels import LOW
from fastest._types import Floats, Rng
from fastest.spde import _bayes, _inverse, _tiles
from fastest.spde._batch import Batch
from fastest.spde._bvm import bvm_distance
from fastest.spde._loss import Loss
from fastest.spde._presentation import plain
from fastest.spde._prior import Prior
from fastest.spde._reduce import reduce_prior
from fastest.spde._tiles import Quantity, Tolerance, in_sds, relative

_MOST_ORDER = 100


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Posterior:
    """The density p(θ) ∝ exp(−I (θ − θ̂)²/2) ρ(θ) on θ > 0, equation (4.2).

    Parameters
    ----------
    mle, information : array_like
        θ̂, which may be negative, and I > 0. They broadcast to the shape of the batch, which is the
        shape of every result; two numbers give one posterior, whose results are floats.
    prior : optional
        ρ, restricted to θ > 0: None for a flat one; a SciPy distribution, frozen or new-style; a
        density function, which need not integrate to 1 or at all; or a discrete measure with
        `nodes` and `weights`. It is tabulated here, and not kept.

    Attributes
    ----------
    mle, information : float or ndarray
        Read-only, in the shape of the batch.

    Notes
    -----
    Means and quantiles are right to 1e-8 posterior standard deviations or 4 ulp, and variances to
    1e-8 of themselves. A posterior with mass where the prior could not be resolved raises
    ValueError.
    """

    mle: Any
    information: Any
    _mle: Floats
    _information: Floats
    _prior: Prior

    def __init__(self, mle: ArrayLike, information: ArrayLike, prior: Any = None) -> None:
        mle, information = _checks.floats("mle", mle), _checks.floats("information", information)
        try:
            shape = np.broadcast(mle, information).shape
        except ValueError:
            raise ValueError(
                f"mle and information must broadcast, but their shapes are {mle.shape} and "
                f"{information.shape}"
            ) from None
        _checks.require("mle", mle, np.abs(mle) <= 1e30, "finite, and at most 1e30 in size")
        within = (information >= 1e-60) & (information <= 1e60)
        _checks.require("information", information, within, "positive, from 1e-60 to 1e60")
        mle, information = mle.copy(), _without_repeats(information).copy()
        prior, moments = reduce_prior(prior, mle, information)
        self.__setstate__((shape, mle, information, prior))
        if moments is not None and moments.shape[1:] == shape:
            vars(self).update(_mean_and_var=moments)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._shape, self._mle, self._information, self._prior

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, mle, information, prior = state
        vars(self).update(
            mle=np.broadcast_to(mle, shape) if shape else mle.item(),
            information=np.broadcast_to(information, shape) if shape else information.item(),
            _mle=mle,
            _information=information,
            _prior=prior,
        )

    def __repr__(self) -> str:
        if self._shape:
            return f"Posterior(shape={self._shape}, prior={self._prior.name})"
        return (
            f"Posterior(mle={self.mle:.10g}, information={self.information:.6g}, "
            f"prior={self._prior.name})"
        )

    def mean(self) -> Any:
        """E θ."""
        return plain(self._mean_and_var[0].copy())

    def var(self) -> Any:
        """E (θ − E θ)²."""
        return plain(self._mean_and_var[1].copy())

    def moment(self, order: int) -> Any:
        """E θ^order, about zero, for a whole order from 0 to 100."""
        order = _checks.count("order", order, least=0)
        if order > _MOST_ORDER:
            raise ValueError(f"order must be at most {_MOST_ORDER}, not {order}")
        return plain(
            self._compute(lambda batch: batch.at(MOMENT, np.array([order])), [relative])[0]
        )

    def pdf(self, x: ArrayLike) -> Any:
        """The density at `x`, which broadcasts with the batch."""
        self._require_density("pdf")
        values = self._at(LOGPDF, "x", _checks.floats("x", x))
        with np.errstate(over="ignore", under="ignore"):
            return plain(np.exp(values, out=values))

    def logpdf(self, x: ArrayLike) -> Any:
        """The log of the density at `x`, also where the density itself underflows."""
        self._require_density("logpdf")
        return plain(self._at(LOGPDF, "x", _checks.floats("x", x)))

    def cdf(self, x: ArrayLike) -> Any:
        """P(θ ≤ x), for an `x` that broadcasts with the batch."""
        return plain(self._at(CDF, "x", _checks.floats("x", x)))

    def ppf(self, q: ArrayLike) -> Any:
        """The least x with P(θ ≤ x) ≥ q, for a `q` in [0, 1] that broadcasts with the batch."""
        q = _checks.floats("q", q)
        _checks.require("q", q, (q >= 0) & (q <= 1), "between 0 and 1")
        values = self._quantiles([q.item()])[0, ...] if q.ndim == 0 else self._at(PPF, "q", q)
        np.copyto(values, self._prior.table[0, LOW], where=q == 0)
        np.copyto(values, self._prior.end, where=q == 1)
        return plain(values)

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The credible interval (low, high) that leaves (1 − level)/2 in each tail."""
        tail = (1 - _checks.level(level)) / 2
        low, high = self._quantiles([tail, 1 - tail])
        return plain(low), plain(high)

    def sample(self, size: int | Sequence[int] | None = None, *, rng: Rng = None) -> Any:
        """Independent draws, of shape `size` followed by the shape of the batch."""
        sizes: Any = () if size is None else size if np.ndim(size) else (size,)
        shape = (*(_checks.count("size", n, least=0) for n in sizes), *self._shape)
        _checks.fits_in_memory("these draws", 24.0 * math.prod(shape), "ask for a smaller size")
        return plain(self._at(PPF, "size", np.asarray(np.random.default_rng(rng).random(shape))))

    def bayes(self, loss: Callable[..., Any], *, scaled: bool = False) -> Any:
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
        return plain(self._decide(loss, scaled, _bayes.ESTIMATE))

    def risk(self, loss: Callable[..., Any], *, scaled: bool = False) -> Any:
        """The least value of E loss(θ − β), which `bayes` attains. The arguments are the same."""
        return plain(self._decide(loss, scaled, _bayes.LEAST_RISK))

    def bvm_distance(self, r: float = 0) -> Any:
        """∫ |λ|^r |p̃(λ) − φ(λ)| dλ, equation (4.5), for r from 0 to 100.

        p̃ is the density of λ = √I (θ − θ̂), and φ is the standard normal density.
        """
        self._require_density("bvm_distance")
        order = _checks.number("r", r)
        if not 0 <= order <= _MOST_ORDER:
            raise ValueError(f"r must lie between 0 and {_MOST_ORDER}, not {order:g}")
        tolerance = relative if self._prior.constant else lambda d, var: relative(d, var) + 1e-12
        return plain(self._compute(lambda batch: bvm_distance(batch, order), [tolerance])[0])

    @property
    def _shape(self) -> tuple[int, ...]:
        return getattr(self.mle, "shape", ())

    @cached_property
    def _mean_and_var(self) -> Floats:
        return _tiles.mean_and_var(self._prior, np.asarray(self.mle), np.asarray(self.information))

    def _compute(
        self, quantity: Quantity, tolerances: Sequence[Tolerance], **options: float
    ) -> Floats:
        mle, information = np.asarray(self.mle), np.asarray(self.information)
        return _tiles.compute(self._prior, mle, information, quantity, tolerances, **options)

    def _quantiles(self, levels: list[float]) -> Floats:
        # A discrete prior's quantiles must be its very nodes: only a constant will do.
        tolerance = (lambda x, var: 0 * x) if self._prior.discrete else in_sds
        return self._compute(
            lambda batch: batch.at(PPF, np.array(levels)), [tolerance] * len(levels)
        )

    def _decide(self, loss: Callable[..., Any], scaled: bool, column: int) -> Floats:
        tabulated = Loss(loss, on_atoms=self._prior.discrete)

        def quantity(batch: Batch) -> Floats:
            return _bayes.decide(batch, tabulated, scaled=bool(scaled))[:, column, None]

        tolerance = in_sds if column == _bayes.ESTIMATE else relative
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
        batch = Batch(self._prior, mle.reshape(-1), information.reshape(-1))
        rows = points.reshape(len(batch), points.size // max(len(batch), 1))
        values = _inverse.quantiles(batch, rows) if what == PPF else batch.at(what, rows)
        return values.reshape(points.shape).transpose([*map(axes.index, range(len(shape)))])

    def _require_density(self, method: str) -> None:
        if self._prior.discrete:
            raise ValueError(
                f"{method} needs a density, and under a discrete prior the posterior has none; "
                "use cdf, or a continuous prior"
            )


def _without_repeats(array: Floats) -> Floats:
    """Shrink to length 1 each axis along which nothing changes."""
    for axis, length in enumerate(array.shape):
        first = array[(slice(None),) * axis + (slice(1),)]
        if length > 1 and (array.strides[axis] == 0 or (array == first).all()):
            array = first
    return array
