"""The noise of one curve, once all that its residuals must decide is known."""

from dataclasses import dataclass

import numpy as np

from fastest._types import TINY, Bools, Floats, Values
from fastest.pmf._diagnostics import EXACT, TOLERATED
from fastest.pmf._problem import rice
from fastest.pmf._problem.variance import VarianceFunction

_TRUSTED = 4.0  # A robust fit gives full weight to residuals up to this many σ.
_OUTLYING = 6.0  # It calls those beyond this many outliers. They keep a fifth of their weight.
_NEIGHBOURS = 21  # Points of like signal, whose median residual shows the noise at that signal.
_LEAST_SHARE = 0.3  # Of the median residual, counts as noise. So half the points keep their weight.
_MEDIAN_SIZE = {"f": 0.6745, "c": 1.1774}  # Of real and of complex standard normal noise.


@dataclass(frozen=True)
class Law:
    """The standard deviation, up to a constant, as a function of the flat mean.

    It is a power `gamma` of the mean, which counts as at least `floor`. Or, for the magnitudes of
    `count` values, it follows from the noise `sigma` in their two parts. `pointwise` is a known
    factor on either, and `inflation` the one by which a robust fit discounts outliers.
    """

    kind: str
    pointwise: Floats | float
    floor: float
    gamma: float = 0.0
    sigma: float = 0.0
    count: int = 0
    inflation: Floats | float = 1.0

    def spread(self, mean: Values) -> Floats:
        """That of the `working` values."""
        if self.kind == "rician":
            _, slope, deviation = rice.linearised(self._signal(mean), self.count)
            own = deviation / slope
        elif self.kind == "power":
            own = VarianceFunction(self.gamma, self.floor).spread(mean)
        else:
            size = mean if self.kind == "poisson" else np.abs(mean)
            own = np.maximum(size, self.floor) ** self.gamma
        return own * self.pointwise * self.inflation

    def working(self, values: Values, mean: Values) -> Values:
        """What least squares must fit: the values, or for magnitudes the signal that each suggests.

        That is the working response of Gauss–Newton's method.
        """
        if self.kind != "rician":
            return values
        signal, unit = self._signal(mean), self.sigma * self.pointwise
        expected, slope, _ = rice.linearised(signal, self.count)
        return unit * (signal + (values / unit - expected) / slope)

    @property
    def outliers(self) -> Bools:
        return np.asarray(self.inflation > (_OUTLYING / _TRUSTED) ** 2)

    def _signal(self, mean: Floats) -> Floats:
        return np.maximum(mean, 0.0) / (self.sigma * self.pointwise)


def inflation(values: Values, mean: Values, spread: Floats, level: float | None) -> Floats:
    """For each value, a factor on its noise that grows as its residual's square, from 1.

    So an outlier pulls the less, the farther it lies. Noise may follow the signal more than the
    `spread` says, so a residual is large only beside those of like signals, and those of all.
    Values of exactly 0 say nothing of the noise.
    """
    residuals, whitened = np.nan_to_num((values - mean) / spread), np.abs(values) / spread
    if len(telling := np.flatnonzero(whitened > 0)) < 2:
        return np.ones(len(values))
    order = telling[np.argsort(np.abs(mean[telling]), kind="stable")]
    sizes = _medians(np.abs(residuals[order]))
    steps = _medians(np.abs(np.diff(residuals[order], prepend=residuals[order[1]]))) / np.sqrt(2)
    # A fit that has bent towards outliers leaves waves, which are not noise.
    nearby = np.clip(TOLERATED * steps, _LEAST_SHARE * sizes, sizes)
    typical = np.full(len(values), nearby.min())
    typical[order] = nearby
    least = max(level or 0.0, EXACT * np.median(whitened[telling]), TINY)
    noise = np.maximum(typical / _MEDIAN_SIZE[values.dtype.kind], least)
    return np.maximum(np.abs(residuals) / (_TRUSTED * noise), 1.0) ** 2


def _medians(sizes: Floats) -> Floats:
    """Around each one, or that of all if it is greater."""
    from scipy.ndimage import median_filter

    return np.maximum(median_filter(sizes, _NEIGHBOURS, mode="mirror"), np.median(sizes))
