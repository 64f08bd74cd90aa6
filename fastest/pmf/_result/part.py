"""What a fit says about one data set."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastest._types import Bools, Floats, Values
from fastest.pmf._problem.data import DataSet
from fastest.pmf._result.outcome import Outcome
from fastest.pmf._result.residuals import outliers_of, standardized
from fastest.pmf.models._forward import Regressors, checked_regressors


@dataclass(frozen=True, eq=False, repr=False)
class Part:
    """What a fit says about one data set. A `Fit` of a single set has the same attributes."""

    _outcome: Outcome
    _number: int | None  # Of the set. None for a fit of several.
    _known_means: list[Values] | None = None  # From when the model was certainly the fitted one

    @property
    def t(self) -> Regressors:
        """The regressors: an array, or a tuple of them."""
        return checked_regressors(self._data.t)

    @property
    def t0(self) -> float:
        """The origin of time: the model gets t − t0."""
        return self._data.t0 or 0.0

    @cached_property
    def v(self) -> Values:
        """The data as fitted: real once a phase is taken out, and NaN before `t0`."""
        values = self._outcome.values[self._k][0].reshape(self._data.seen.shape).copy()
        values.flags.writeable = False
        return values

    @property
    def scale(self) -> float:
        """As given, or fitted."""
        return float(self._outcome.estimates.scale[0, self._k])

    @property
    def baseline(self) -> Any:
        """The constant, or the coefficients of the free terms.

        For a separable model with its factors' own terms, the baseline's values, in the shape of v.
        """
        return self._data.baseline.reported(self._outcome.coefficients[self._k][0].copy())

    @property
    def sigma(self) -> float | Floats:
        """As given, or else estimated from the residuals.

        With relative, Poisson or power noise or a covariance, it multiplies the standard deviations
        that those imply. With Rician noise it is that of each part of the complex signal.
        """
        given = self._data.noise.given(self._data.seen.shape)
        return float(self._outcome.estimates.sigma[0, self._k]) if given is None else given

    @property
    def gamma(self) -> float:
        """The power of |mean| in the noise's standard deviation.

        It is fitted for `noise="power"`, 1 for relative noise, 0.5 for Poisson's, and otherwise 0.
        """
        values, mean = self._outcome.values[self._k][0], self._means[self._k].ravel()
        return self._data.noise.law(values, mean).gamma

    @property
    def phase(self) -> float:
        """The angle in radians that was taken out of complex data for a real model; otherwise 0."""
        return float(self._outcome.estimates.phase[0, self._k])

    @property
    def n(self) -> int:
        """How many values of v are not NaN."""
        return sum(int(np.count_nonzero(~np.isnan(v))) for v in self._outcome.values[self._sets])

    @property
    def rss(self) -> float:
        """Σ |residual|², unweighted, in the data's units."""
        return float(self._outcome.estimates.rss[0, self._sets].sum())

    @property
    def adequate(self) -> bool:
        """False if no mixture explains the data within their noise; `notes` then says why."""
        return bool(self._outcome.estimates.adequate[0, self._sets].all())

    @property
    def residuals(self) -> Values:
        """v − predict(), in the shape of v, and NaN where that is."""
        return self.v - self._means[self._k]

    @property
    def standardized_residuals(self) -> Values:
        """The residuals over the noise's standard deviation at each point, so about 1 in size.

        If nothing was said of the noise and it grows with the signal, that is allowed for. So is
        the floor of Rician noise.
        """
        return standardized(self._outcome, self._k, self._means[self._k])

    @property
    def outliers(self) -> Bools:
        """A mask in the shape of v, of the points that lie far outside the noise around them."""
        return outliers_of(self._outcome, self._k, self._means[self._k])

    def predict(self, t: Any = None) -> Values:
        """The fitted curve, baseline included.

        Parameters
        ----------
        t : array_like or tuple, optional
            Regressors of the same form as the data's, which are the default. They must be the
            data's own if the baseline's terms were an array or a separable model's.

        Returns
        -------
        ndarray

        Examples
        --------
        >>> import numpy as np
        >>> from fastest import pmf
        >>> t = np.linspace(0.1, 20, 50)
        >>> pmf.fit(pmf.models.decay, t, 2 * np.exp(-t / 5)).predict([0, 5]).round(3)
        array([2.   , 0.736])
        """
        if t is None or _same(t := checked_regressors(t), self._data.t):
            return self._means[self._k].copy()
        if self._outcome.shared.has_user_code:
            self._outcome.checked_means()
        return self._outcome.predict(self._k, t)

    def __repr__(self) -> str:
        numbers = f"scale={self.scale:.6g}, rss={self.rss:.6g}"
        return f"Part(n={self.n}, {numbers}, adequate={self.adequate})"

    @property
    def _k(self) -> int:
        if self._number is None:
            raise AttributeError("a fit of several data sets has this for each one: see fit.parts")
        return self._number

    @property
    def _sets(self) -> slice:
        return slice(None) if self._number is None else slice(self._number, self._number + 1)

    @property
    def _data(self) -> DataSet:
        return self._outcome.problem.sets[self._k]

    @cached_property
    def _means(self) -> list[Values]:
        return self._known_means or self._outcome.checked_means()


def _same(t: Regressors, other: Regressors) -> bool:
    if not isinstance(t, tuple) and not isinstance(other, tuple):
        return np.array_equal(t, other)
    return np.ndim(t[0]) == 1 and len(t) == len(other) and all(map(np.array_equal, t, other))
