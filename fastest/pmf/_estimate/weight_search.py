"""The choice of the weight on roughness, for one target."""

import math
from typing import NamedTuple

import numpy as np

from fastest._types import Floats
from fastest.pmf._estimate.basis import Basis
from fastest.pmf._estimate.smoothing import CANDIDATES, Smoothing

_POWER = 3  # Generalised cross-validation has 2, and now and then smooths far too little.
_MOST_NOISE = 2.0  # Smoothing may add this many variances for each value to the squares.
_TYPICAL = 300.0  # √∫ f″² for a peak a fifth as wide as the box.
_DECADES = 10  # The candidates are lowered if the first guess is more than this below 1.
_HALF_STEP = 10**0.25  # Between two candidates.
_STRAIGHT = 0.01  # A density with so little freedom beyond a straight one's is straight.
_INDIFFERENT = 0.03  # A gain in the criterion below this many variances is not pursued.
_LEAST_LEFT = 1e-9  # Of the data's freedom. It keeps the criterion finite.
# With few values, each degree of freedom costs so much that a flat density would win. So the first
# ones, which one peak needs, are free, as long as some of the data's freedom is kept.
_FEW_VALUES, _FREE, _KEPT = 12, 3.5, 0.3


class _Pilot(NamedTuple):
    masses: Floats
    squares: float
    criterion: float


class WeightSearch:
    """The pilots of one target, by weight. Each is found from the nearest one that is known."""

    def __init__(self, basis: Basis, target: Floats, count: int, sigma: float) -> None:
        self.basis, self.targets, self.count, self.sigma = basis, target[None], count, sigma
        self.pilots: dict[float, _Pilot] = {}
        self.ceiling = math.inf  # Any more squares than this are not noise.

    def add(self, weight: float, masses: Floats, squares: float) -> None:
        criterion = self._criterion(squares, self.basis.freedom(weight))
        self.pilots[weight] = _Pilot(masses, squares, criterion)

    def at(self, weight: float) -> _Pilot:
        if weight not in self.pilots:
            near = min(self.pilots, key=lambda known: abs(math.log(known / weight)), default=None)
            start = None if near is None else self.pilots[near].masses
            found = self.basis.solve(self.targets, weight, start)
            self.add(weight, found.values[0], found.squares.item())
        return self.pilots[weight]

    def best(self) -> float:
        """The weight at which the criterion is least."""
        self._bracket()
        centre = self._leader()
        if min(self.pilots) < centre < max(self.pilots):
            self.at(centre / _HALF_STEP)
            self.at(centre * _HALF_STEP)
            self._interpolate()
        return self._leader()

    def record(self, weight: float, unit: float) -> Smoothing:
        weights = sorted(self.pilots)
        criterion = np.array([self.pilots[tried].criterion for tried in weights]) * unit * unit
        return Smoothing(weight, self.basis.freedom(weight), np.array(weights), criterion)

    def _bracket(self) -> None:
        """Widen the search until no weight beyond it can do better.

        The squares only grow with the weight, and the freedom only falls.
        """
        basis = self.basis
        (atoms,), (least,), *_ = basis.solve(self.targets, 0.0)
        variance = max(least / max(self.count - np.count_nonzero(atoms), 1), self.sigma**2)
        self.ceiling = least + _MOST_NOISE * self.count * variance
        guess = (least / self.count) ** 0.5 / (basis.unit * _TYPICAL * (atoms.sum() or 1.0))
        # A model that is huge in part of the box inflates the unit, so the range follows the guess.
        candidates = CANDIDATES * 10.0 ** min(0, math.floor(math.log10(guess)) + _DECADES)
        first = 1 + int(candidates[1:-1].searchsorted(guess))
        for weight in candidates[first:].tolist():
            squares = self.at(weight).squares
            straight = basis.freedom(weight) < basis.mesh.straight + _STRAIGHT
            if straight or squares > self.ceiling or self._beaten(squares, 0):
                break
        for weight in candidates[first - 1 :: -1].tolist():
            fits = self.at(weight).squares <= self.ceiling
            if fits and self._beaten(least, basis.freedom(weight)) and self._leader() > weight:
                break

    def _interpolate(self) -> None:
        """Try the vertex of the parabola through the leader and its neighbours."""
        weights = sorted(self.pilots)
        k = weights.index(self._leader())
        x = np.log(weights[k - 1 : k + 2])
        slopes = np.diff([self.pilots[w].criterion for w in weights[k - 1 : k + 2]]) / np.diff(x)
        if slopes[0] < slopes[1]:
            self.at(math.exp(np.interp(0.0, slopes, (x[:-1] + x[1:]) / 2)))

    def _leader(self) -> float:
        """With few data the criterion can take the signal for noise, so the ceiling comes first."""

        def rank(weight: float) -> tuple[float, float, float]:
            _, squares, criterion = self.pilots[weight]
            return max(squares, self.ceiling), criterion, -weight

        return min(self.pilots, key=rank)

    def _beaten(self, squares: float, freedom: float) -> bool:
        best = self.pilots[self._leader()].criterion
        return self._criterion(squares, freedom) * (1 + _INDIFFERENT / self.count) >= best

    def _criterion(self, squares: float, freedom: float) -> float:
        if self.count < _FEW_VALUES:
            freedom = max(freedom, min(_FREE, self.count - _KEPT))
        return squares / self.count / max(1 - freedom / self.count, _LEAST_LEFT) ** _POWER
