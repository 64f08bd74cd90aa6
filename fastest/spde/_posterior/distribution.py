"""The moments, densities, quantiles and draws of a batch of posteriors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._kernels.posterior.distribution import CDF, LOGPDF, MOMENT, PPF
from fastest._kernels.posterior.panels import LOW
from fastest._types import Floats, Ints, Rng
from fastest.spde._posterior import inverse, tiles
from fastest.spde._posterior.batch import Batch
from fastest.spde._posterior.prior import Prior
from fastest.spde._posterior.tiles import Quantity, Tolerance, in_sds, relative
from fastest.spde._presentation import Numbers, plain

MOST_ORDER = 100


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Distribution:
    """The methods of `Posterior` that any distribution has."""

    mle: Numbers
    information: Numbers
    _mle: Floats
    _information: Floats
    _priors: tuple[Prior, ...]
    _choices: Ints  # Which prior each posterior has; it broadcasts with the batch.

    def mean(self) -> Numbers:
        """E θ.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from fastest import spde
        >>> spde.Posterior([-0.1, 1.0], 25).mean().round(2)
        array([0.13, 1.  ])
        """
        return plain(self._mean_and_var[0].copy())

    def var(self) -> Numbers:
        """E (θ − E θ)².

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from fastest import spde
        >>> round(spde.Posterior(1.0, 25).var(), 3)
        0.04
        """
        return plain(self._mean_and_var[1].copy())

    def moment(self, order: int) -> Numbers:
        """E θ^order, about zero.

        Parameters
        ----------
        order : int
            From 0 to 100.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from fastest import spde
        >>> round(spde.Posterior(1.0, 25).moment(2), 3)
        1.04
        """
        order = _checks.count("order", order, least=0)
        if order > MOST_ORDER:
            raise ValueError(f"order must be at most {MOST_ORDER}, not {order}")
        return plain(
            self._compute(lambda batch: batch.at(MOMENT, np.array([order])), [relative])[0]
        )

    def pdf(self, x: ArrayLike) -> Numbers:
        """The density.

        Parameters
        ----------
        x : array_like
            It broadcasts with the batch.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from fastest import spde
        >>> spde.Posterior(1.0, 25).pdf([-1.0, 1.0]).round(2)
        array([0.  , 1.99])
        """
        self._require_density("pdf")
        values = self._at(LOGPDF, "x", _checks.floats("x", x))
        with np.errstate(over="ignore", under="ignore"):
            return plain(np.exp(values, out=values))

    def logpdf(self, x: ArrayLike) -> Numbers:
        """The log of the density, also where the density itself underflows.

        Parameters
        ----------
        x : array_like
            It broadcasts with the batch.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from fastest import spde
        >>> round(spde.Posterior(1.0, 25).logpdf(11.0), 1)
        -1249.3
        """
        self._require_density("logpdf")
        return plain(self._at(LOGPDF, "x", _checks.floats("x", x)))

    def cdf(self, x: ArrayLike) -> Numbers:
        """P(θ ≤ x).

        Parameters
        ----------
        x : array_like
            It broadcasts with the batch.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from fastest import spde
        >>> spde.Posterior(1.0, 25).cdf([1.0, 1.2]).round(2)
        array([0.5 , 0.84])
        """
        return plain(self._at(CDF, "x", _checks.floats("x", x)))

    def ppf(self, q: ArrayLike) -> Numbers:
        """The least x with P(θ ≤ x) ≥ q.

        Parameters
        ----------
        q : array_like
            From 0 to 1. It broadcasts with the batch.

        Returns
        -------
        float or ndarray

        Examples
        --------
        >>> from fastest import spde
        >>> spde.Posterior(1.0, 25).ppf([0.5, 0.975]).round(2)
        array([1.  , 1.39])
        """
        q = _checks.floats("q", q)
        _checks.require("q", q, (q >= 0) & (q <= 1), "between 0 and 1")
        values = self._quantiles([q.item()])[0, ...] if q.ndim == 0 else self._at(PPF, "q", q)
        ends = np.array([(prior.table[0, LOW], prior.end) for prior in self._priors])[self._choices]
        np.copyto(values, ends[..., 0], where=q == 0)
        np.copyto(values, ends[..., 1], where=q == 1)
        return plain(values)

    def interval(self, level: float = 0.95) -> tuple[Numbers, Numbers]:
        """The credible interval that leaves (1 − level)/2 in each tail.

        Parameters
        ----------
        level : float

        Returns
        -------
        low, high : float or ndarray

        Examples
        --------
        >>> from fastest import spde
        >>> [round(end, 2) for end in spde.Posterior(1.0, 25).interval()]
        [0.61, 1.39]
        """
        tail = (1 - _checks.level(level)) / 2
        low, high = self._quantiles([tail, 1 - tail])
        return plain(low), plain(high)

    def sample(self, size: int | Sequence[int] | None = None, *, rng: Rng = None) -> Numbers:
        """Independent draws.

        Parameters
        ----------
        size : int or tuple of int, optional
        rng : int or numpy.random.Generator, optional

        Returns
        -------
        float or ndarray
            Of shape `size`, followed by the shape of the batch.

        Examples
        --------
        >>> from fastest import spde
        >>> spde.Posterior(1.0, 25).sample(3, rng=0).round(2)
        array([1.07, 0.88, 0.65])
        """
        sizes: Numbers = () if size is None else size if np.ndim(size) else (size,)
        shape = (*(_checks.count("size", n, least=0) for n in sizes), *self._shape)
        _checks.fits_in_memory("these draws", 24.0 * math.prod(shape), "ask for a smaller size")
        return plain(self._at(PPF, "size", np.asarray(_checks.generator(rng).random(shape))))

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
