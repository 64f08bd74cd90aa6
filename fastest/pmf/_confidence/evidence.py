"""What curves say about integrals of their measures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastest._types import Bools, Floats, Ints, Values
from fastest.pmf._confidence.balls import Balls, confidence_balls
from fastest.pmf._confidence.blur import Blur
from fastest.pmf._confidence.exchange import extremes
from fastest.pmf._confidence.integrands import Function, Integrands, Spikes, Steps
from fastest.pmf._confidence.space import Space
from fastest.pmf._problem.box import Box

_STEPS = 64  # Points of a band that share a lattice.
# A quantile's bound is closed in on by so many cuts, so many times: to 1/65,536 of the box's side.
_CUTS, _ROUNDS = 3, 8
_LONGER = 10.0  # Columns more than this many times as long as the fits' carry little of the mass.
_HIDDEN = 10.0  # The data do not see a node at which so many times their mass stays within noise.


class Confidence(NamedTuple):
    """At what `level` bounds hold, and the least width of P's peaks along each axis, if assumed."""

    level: float
    widths: tuple[float, ...] | None = None
    log: tuple[bool, ...] = ()  # Which of the widths are in natural logs


@dataclass(frozen=True)
class Evidence:
    """Rows of data with the same noise, and what their bounds share whatever the question.

    `mixtures` has the coordinates of each row's best one, and `scales` its scale, or NaN if it is
    not adequate. The `open_sides` of the box, (d, 2), stand for all that is beyond them too.

    Each question gives the low and the high ends, (2, curves, ...), which are NaN if no measure
    explains a curve.
    """

    space: Space
    data: Sequence[Values]  # Each set's values, with a row for each curve
    mixtures: Floats
    scales: Floats
    open_sides: Bools
    _balls: dict[float, Balls] = field(default_factory=dict)

    def balls(self, level: float) -> Balls:
        if level not in self._balls:
            fitted = self.scales[:, None] * self.mixtures
            self._balls[level] = confidence_balls(self.space, self.data, level, fitted)
        return self._balls[level]

    def interval(self, g_on: Callable[[Box], Function], confidence: Confidence) -> Floats:
        function = g_on(self._box)
        ends = np.concatenate([self._extremes(part, confidence) for part in function.parts], axis=2)
        ends[:, np.isnan(ends).any(axis=(0, 2))] = np.nan
        ends += function.beyond(self.open_sides)[:, None]
        return ends.reshape(2, len(self.scales), *function.shape)

    def cdf_band(self, x: Floats, axis: int, confidence: Confidence) -> Floats:
        ends, places = self._band(Steps, x, axis, confidence)
        # A CDF never falls, so each bound also serves the points on one side of it.
        ends[0] = np.maximum.accumulate(ends[0], axis=1)
        ends[1] = np.minimum.accumulate(ends[1, :, ::-1], axis=1)[:, ::-1]
        return ends.clip(0.0, 1.0)[..., places]

    def density_band(self, x: Floats, axis: int, confidence: Confidence) -> Floats:
        ends, places = self._band(Spikes, x, axis, confidence)
        return np.maximum(ends, 0.0)[..., places]

    def quantiles(self, q: Floats, axis: int, confidence: Confidence) -> Floats:
        """Where the band's upper edge reaches each q, and where its lower edge does."""
        ends = np.empty((2, len(self.scales), *q.shape))
        for k, *index in np.ndindex(ends.shape[1:]):
            ends[:, k, *index] = self._quantile(k, float(q[*index]), axis, confidence)
        return ends

    def unseen_node(self, level: float) -> Floats | None:
        """One in the user's box where nearly all the mass could lie, as the scale is fitted."""
        least_squares, balls = self.space.least_squares, self.balls(level)
        if least_squares.simplex or least_squares.problem.domain.default_bounds:
            return None
        faintest = least_squares.squares.argmin()
        signals = np.linalg.norm(balls.centres, axis=1)
        masses = signals / np.linalg.norm(self.mixtures, axis=1)
        hidden = _HIDDEN * masses * least_squares.squares[faintest] ** 0.5 < balls.radii
        return least_squares.nodes[faintest] if (hidden & (signals > balls.radii)).any() else None

    def _band(
        self, kind: type[Steps], x: Floats, axis: int, confidence: Confidence
    ) -> tuple[Floats, Ints]:
        """The ends at the distinct x in order, and the place of each x among those."""
        (low, high), (open_low, open_high) = self._box.bounds[axis], self.open_sides[axis]
        x = np.where(open_low & (x > 0), np.maximum(x, low), x)
        x = np.where(open_high & (x < np.inf), np.minimum(x, np.nextafter(high, 0)), x)
        points, places = np.unique(x.ravel(), return_inverse=True)
        ends = np.empty((2, len(self.scales), len(points)))
        for start in range(0, len(points), _STEPS):
            some = slice(start, start + _STEPS)
            ends[..., some] = self._extremes(kind(points[some], axis), confidence)
        ends[:, np.isnan(ends).any(axis=(0, 2))] = np.nan
        return ends, places.reshape(x.shape)

    def _quantile(self, k: int, q: float, axis: int, confidence: Confidence) -> Floats:
        """Of curve k. Each end is bracketed in the unit interval, and rounded outwards."""
        side, starts, length = self._box.part(slice(axis, axis + 1)), np.zeros(2), 1.0
        for _ in range(_ROUNDS):
            length /= _CUTS + 1
            shares = starts[:, None] + length * np.arange(1, _CUTS + 1)
            steps = Steps(side.nodes(shares.reshape(-1, 1))[:, 0], axis)
            ends = self._extremes(steps, confidence, slice(k, k + 1)).reshape(2, 2, _CUTS)
            if np.isnan(ends).any():
                return np.full(2, np.nan)
            short = np.array([ends[1, 0], ends[0, 1]]) < q
            starts += length * np.logical_and.accumulate(short, axis=1).sum(axis=1)
        shares = starts + np.array([0.0, length])
        unlimited = self.open_sides[axis] & (shares == [0, 1])
        return np.where(unlimited, [0.0, np.inf], side.nodes(shares[:, None])[:, 0])

    def _extremes(
        self, integrands: Integrands, confidence: Confidence, curves: slice = slice(None)
    ) -> Floats:
        balls = self.balls(confidence.level).take(curves)
        return extremes(self.space, balls, integrands, self._length, self._blur(confidence))

    def _blur(self, confidence: Confidence) -> Blur | None:
        box, widths = Box(self._box.bounds, confidence.log), confidence.widths
        return Blur(box, widths, tuple(self.space.scan.counts)) if widths else None

    @property
    def _box(self) -> Box:
        return self.space.least_squares.box

    @cached_property
    def _length(self) -> float:
        """That of the longest column, unless the fits show that only far shorter ones matter."""
        fitted = np.linalg.norm(self.mixtures, axis=1).max()
        return min(self.space.least_squares.longest, _LONGER * fitted) or 1.0
