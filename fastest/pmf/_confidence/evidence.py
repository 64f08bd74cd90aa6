"""What curves say about integrals of their measures."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fastest._types import Bools, Floats, Values
from fastest.pmf._confidence.balls import Balls, confidence_balls
from fastest.pmf._confidence.exchange import extremes
from fastest.pmf._confidence.integrands import Function, Integrands, Steps
from fastest.pmf._confidence.space import Space

_STEPS = 64  # Points of a band that share a lattice.


@dataclass(frozen=True)
class Evidence:
    """Rows of data with the same noise, and what their bounds share whatever the question.

    `mixtures` has the coordinates of each row's best one, and `scales` its scale, or NaN if it is
    not adequate. `idle` degrees of freedom hold no noise.
    """

    space: Space
    data: Sequence[Values]  # Each set's values, with a row for each curve
    mixtures: Floats
    scales: Floats
    idle: float = 0.0
    _balls: dict[float, Balls] = field(default_factory=dict)

    def balls(self, level: float) -> Balls:
        if level not in self._balls:
            fitted = self.scales[:, None] * self.mixtures
            self._balls[level] = confidence_balls(self.space, self.data, level, fitted, self.idle)
        return self._balls[level]

    def interval(self, g: Function, level: float) -> Floats:
        """The low and the high ends, (2, curves, *g.shape)."""
        return self._extremes(g, level).reshape(2, len(self.scales), *g.shape)

    def band(self, x: Floats, axis: int, level: float) -> Floats:
        """The ends for the first curve's CDF, (2, *x.shape)."""
        points, places = np.unique(x.ravel(), return_inverse=True)
        ends = np.empty((2, len(points)))
        for start in range(0, len(points), _STEPS):
            steps = Steps(points[start : start + _STEPS], axis)
            ends[:, start : start + _STEPS] = self._extremes(steps, level)[:, 0]
        if np.isnan(ends).any():
            ends[:] = np.nan
        # A CDF never falls, so each bound also serves the points on one side of it.
        low, high = np.maximum.accumulate(ends[0]), np.minimum.accumulate(ends[1, ::-1])[::-1]
        return np.clip([low, high], 0.0, 1.0)[:, places].reshape(2, *x.shape)

    def _extremes(self, integrands: Integrands, level: float) -> Floats:
        return extremes(self.space, self.balls(level), integrands, self._length)

    @cached_property
    def _length(self) -> float:
        """That of the longest column, unless the fits show that only far shorter ones matter."""
        fitted = np.linalg.norm(self.mixtures, axis=1).max()
        return min(self.space.least_squares.longest, 10 * fitted) or 1.0


def warn_of_rejection(lows: Floats, strained: Bools, level: float) -> None:
    """Tell the caller's caller of curves whose ball holds no measure, or had to grow far."""

    def warn(curves: Bools, meaning: str) -> None:
        data = f"{curves.sum()} of {len(curves)} curves (the first is {curves.argmax()})"
        data = data if len(curves) > 1 else "these data"
        message = f"no measure on the box explains {data} {meaning}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)

    empty = np.asarray(np.isnan(lows).any(axis=tuple(range(1, lows.ndim))))
    if empty.any():
        warn(
            empty,
            f"at the level {level:g}, so the bounds are NaN. The model, the box, the noise or the "
            "moments may be wrong; if all are right, this happens by chance to fewer than "
            f"{100 * (1 - level):.3g}% of curves, and a higher level helps",
        )
    if (strained := strained & ~empty).any():
        warn(
            strained,
            "within the noise. The misfit is small and was counted as noise, which widens the "
            "bounds; but their guarantee needs a model that is right",
        )
