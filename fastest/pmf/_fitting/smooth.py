"""A smooth density: a pilot on few knots sets the weight, and where the penalty is to be stiff."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fastest._types import Floats
from fastest.pmf._fitting.knots import Knots, Ladder
from fastest.pmf._fitting.mesh import Mesh
from fastest.pmf._fitting.smoothing import CANDIDATES, Smoothing
from fastest.pmf._fitting.system import Atoms, System
from fastest.pmf._weights.engines import FEW_COLUMNS

_POWER = 3  # Generalised cross-validation has 2, and now and then smooths far too little.
_STIFFNESS, _TAIL = 0.3, 0.05  # The penalty is _STIFFNESS / (_TAIL + pilot / its maximum).
_EXACT = 1e-7  # Of the data's spread.
_TYPICAL = 300.0  # √∫ f″² for a peak a fifth as wide as the box.


class Choice(NamedTuple):
    """What the criterion decided, and on which level of the ladder."""

    smoothing: Smoothing
    level: int


class Smoothed(NamedTuple):
    atoms: Atoms
    choice: Choice
    penalty: float


def solve_smooth(
    system: System, target: Floats, outside: float, unit: float, held: Choice | None
) -> Smoothed:
    """`outside` is the part of the data's squares that the target, in this `unit`, leaves out."""
    setup, ladder = system.setup, system.ladder
    assert setup.smoother is not None
    goal, count = ladder.goal(target, outside + _negligible(target)), system.whitener.freedom
    level = held.level if held else _enough_knots(ladder, goal, count)
    path = _Path(ladder[level], goal, count)
    weight = held.smoothing.weight if held else setup.smoother.weight
    weight = path.best() if weight is None else weight
    pilot = path.knots.spread(path.at(weight).masses)
    stiffness = _stiffness(ladder.finest.mesh, pilot)
    start = pilot if len(pilot) <= FEW_COLUMNS else None
    best = ladder.finest.solve(goal, weight * stiffness[:, None], start, setup.solver)
    weights = np.empty(len(pilot))
    weights[setup.smoother.order] = best.values
    index = np.flatnonzero(weights)
    found = setup.nodes[index], weights[index], setup.raw[index]
    choice = held or Choice(path.record(weight, unit), level)
    return Smoothed(Atoms(*found, best.gap, best.converged, 0, index), choice, best.penalty)


def _negligible(target: Floats) -> float:
    """Squares that are not worth a rougher density. They stand in for the noise of exact data."""
    spread = len(target) * float(target.var())
    return max(_EXACT**2 * spread, 1e-28 * float(target @ target)) or 1e-200


def _stiffness(mesh: Mesh, pilot: Floats) -> Floats:
    """Low under the pilot's peaks, which an even penalty flattens, and high in its tails."""
    density = pilot / mesh.cells
    return np.sqrt(_STIFFNESS / (_TAIL + mesh.at_bends(density / (density.max() or 1.0))))


def _enough_knots(ladder: Ladder, goal: Floats, count: int) -> int:
    """The first level that can fit as well as all the nodes, give or take a variance an atom."""
    if not ladder.top:
        return 0
    finest = ladder.finest.solve(goal, 0.0)
    allowed = finest.squares * (1 + np.count_nonzero(finest.values) / count)
    for level in range(ladder.top):
        with suppress(ValueError):  # The moments cannot be met on so few knots.
            if ladder[level].solve(goal, 0.0).squares <= allowed:
                return level
    return ladder.top


class _Pilot(NamedTuple):
    masses: Floats
    squares: float
    criterion: float


class _Path:
    """The pilots of one goal, by weight. Each is found from the nearest one that is known."""

    def __init__(self, knots: Knots, goal: Floats, count: int) -> None:
        self.knots, self.goal, self.count = knots, goal, count
        self.pilots: dict[float, _Pilot] = {}

    def at(self, weight: float) -> _Pilot:
        if weight not in self.pilots:
            near = min(self.pilots, key=lambda known: abs(math.log(known / weight)), default=None)
            start = None if near is None else self.pilots[near].masses
            masses, squares, *_ = self.knots.solve(self.goal, weight, start)
            criterion = self._criterion(squares, self.knots.freedom(weight))
            self.pilots[weight] = _Pilot(masses, squares, criterion)
        return self.pilots[weight]

    def best(self) -> float:
        """The weight at which the criterion is least."""
        self._bracket()
        centre = self._leader()
        if min(self.pilots) < centre < max(self.pilots):
            self.at(centre * 10**-0.25)
            self.at(centre * 10**0.25)
            self._interpolate()
        return self._leader()

    def record(self, weight: float, unit: float) -> Smoothing:
        weights = sorted(self.pilots)
        criterion = np.array([self.pilots[tried].criterion for tried in weights]) * unit * unit
        return Smoothing(weight, self.knots.freedom(weight), np.array(weights), criterion)

    def _bracket(self) -> None:
        """Widen the search until no weight beyond it can do better.

        The squares only grow with the weight, and the freedom only falls.
        """
        knots = self.knots
        atoms, least, *_ = knots.solve(self.goal, 0.0)
        guess = (least / self.count) ** 0.5 / (knots.unit * _TYPICAL * (atoms.sum() or 1.0))
        first = 1 + int(CANDIDATES[1:-1].searchsorted(guess))
        for weight in CANDIDATES[first:].tolist():
            squares = self.at(weight).squares
            if self._beaten(squares, 0) or knots.freedom(weight) < knots.mesh.straight + 0.01:
                break
        for weight in CANDIDATES[first - 1 :: -1].tolist():
            self.at(weight)
            if self._beaten(least, knots.freedom(weight)) and self._leader() > weight:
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
        return min(self.pilots, key=lambda weight: (self.pilots[weight].criterion, -weight))

    def _beaten(self, squares: float, freedom: float) -> bool:
        best = self.pilots[self._leader()].criterion
        return self._criterion(squares, freedom) * (1 + 0.03 / self.count) >= best

    def _criterion(self, squares: float, freedom: float) -> float:
        return squares / self.count / max(1 - freedom / self.count, 1e-9) ** _POWER
