"""A smooth density: a pilot on few knots sets the weight, and where the penalty is to be stiff."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fastest._types import Floats, Ints
from fastest.pmf._fitting.knots import Knots, Ladder
from fastest.pmf._fitting.mesh import Mesh
from fastest.pmf._fitting.smoothing import CANDIDATES, Smoothing
from fastest.pmf._fitting.system import Atoms, System
from fastest.pmf._weights.dense import widest_factor
from fastest.pmf._weights.threads import serial_blas

_POWER = 3  # Generalised cross-validation has 2, and now and then smooths far too little.
_STIFFNESS, _TAIL = 0.3, 0.05  # The penalty is _STIFFNESS / (_TAIL + pilot / its maximum).
_MOST_NOISE = 2.0  # Smoothing may add this many variances for each value to the squares.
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
    system: System, targets: Floats, outside: Floats, units: Floats, held: Choice | None
) -> list[Smoothed]:
    """`outside` is the part of the data's squares that each target, in its unit, leaves out."""
    setup, finest = system.setup, system.ladder.finest
    assert setup.smoother is not None
    with serial_blas():
        goals = system.ladder.goals(targets, outside + _negligible(targets))
        choices, pilots = _pilots(system, goals, units, held)
    stiffness = _stiffness(finest.mesh, pilots) * [[one.smoothing.weight] for one in choices]
    narrow = np.count_nonzero(pilots, axis=1).max() <= widest_factor(goals.shape[1])
    best = finest.solve(goals, stiffness, pilots if narrow else None, setup.solver)
    found, masses = [], np.empty_like(pilots)
    masses[:, setup.smoother.order] = best.values
    for k, choice in enumerate(choices):
        index = masses[k].nonzero()[0]
        atoms = setup.nodes[index], masses[k, index], setup.raw[index]
        verdict = best.gaps[k], best.converged[k]
        found.append(Smoothed(Atoms(*atoms, *verdict, 0, index), choice, best.penalties[k]))
    return found


def _negligible(targets: Floats) -> Floats:
    """Squares that are not worth a rougher density. They stand in for the noise of exact data."""
    spread = targets.shape[1] * targets.var(axis=1)
    squares = np.maximum(_EXACT**2 * spread, 1e-28 * np.vecdot(targets, targets))
    return np.where(squares > 0, squares, 1e-200)


def _pilots(
    system: System, goals: Floats, units: Floats, held: Choice | None
) -> tuple[list[Choice], Floats]:
    """Each goal's weight, and its evenly penalised masses on all the nodes."""
    setup, ladder, count = system.setup, system.ladder, system.whitener.freedom
    assert setup.smoother is not None
    weight = held.smoothing.weight if held else setup.smoother.weight
    levels = np.full(len(goals), held.level) if held else _enough_knots(ladder, goals, count)
    choices, pilots = {}, np.empty((len(goals), len(setup.nodes)))
    for level in set(levels.tolist()):
        knots, which = ladder[level], np.flatnonzero(levels == level)
        paths = [_Path(knots, goals[k], count, (setup.noise.level or 0) / units[k]) for k in which]
        if weight is not None:  # Then they can be solved together.
            together = knots.solve(goals[which], weight, knots.cold)
            for path, masses, squares in zip(paths, *together[:2], strict=True):
                path.add(weight, masses, squares)
        for k, path in zip(which.tolist(), paths, strict=True):
            chosen = path.best() if weight is None else weight
            pilots[k] = knots.spread(path.at(chosen).masses)
            choices[k] = held or Choice(path.record(chosen, units[k]), level)
    return [choices[k] for k in range(len(goals))], pilots


def _stiffness(mesh: Mesh, pilots: Floats) -> Floats:
    """Low under a pilot's peaks, which an even penalty flattens, and high in its tails."""
    densities = pilots / mesh.cells
    peaks = densities.max(axis=1, keepdims=True)
    return np.sqrt(_STIFFNESS / (_TAIL + mesh.at_bends(densities / np.where(peaks, peaks, 1.0))))


def _enough_knots(ladder: Ladder, goals: Floats, count: int) -> Ints:
    """The first level that can fit as well as all the nodes, give or take a variance an atom."""
    levels = np.full(len(goals), ladder.top)
    if not ladder.top:
        return levels
    finest = ladder.finest.solve(goals, 0.0)
    allowed = finest.squares * (1 + np.count_nonzero(finest.values, axis=1) / count)
    for level in range(ladder.top):
        if (left := np.flatnonzero(levels == ladder.top)).size:
            with suppress(ValueError):  # The moments cannot be met on so few knots.
                levels[left[ladder[level].solve(goals[left], 0.0).squares <= allowed[left]]] = level
    return levels


class _Pilot(NamedTuple):
    masses: Floats
    squares: float
    criterion: float


class _Path:
    """The pilots of one goal, by weight. Each is found from the nearest one that is known."""

    def __init__(self, knots: Knots, goal: Floats, count: int, sigma: float) -> None:
        self.knots, self.goals, self.count, self.sigma = knots, goal[None], count, sigma
        self.pilots: dict[float, _Pilot] = {}
        self.ceiling = math.inf  # Any more squares than this are not noise.

    def add(self, weight: float, masses: Floats, squares: float) -> None:
        criterion = self._criterion(squares, self.knots.freedom(weight))
        self.pilots[weight] = _Pilot(masses, squares, criterion)

    def at(self, weight: float) -> _Pilot:
        if weight not in self.pilots:
            near = min(self.pilots, key=lambda known: abs(math.log(known / weight)), default=None)
            start = self.knots.cold if near is None else self.pilots[near].masses
            masses, squares, *_ = self.knots.solve(self.goals, weight, start)
            self.add(weight, masses[0], squares.item())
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
        (atoms,), (least,), *_ = knots.solve(self.goals, 0.0)
        variance = max(least / max(self.count - np.count_nonzero(atoms), 1), self.sigma**2)
        self.ceiling = least + _MOST_NOISE * self.count * variance
        guess = (least / self.count) ** 0.5 / (knots.unit * _TYPICAL * (atoms.sum() or 1.0))
        # A model that is huge in part of the box inflates the unit, so the range follows the guess.
        candidates = CANDIDATES * 10.0 ** min(0, math.floor(math.log10(guess)) + 10)
        first = 1 + int(candidates[1:-1].searchsorted(guess))
        for weight in candidates[first:].tolist():
            squares = self.at(weight).squares
            straight = knots.freedom(weight) < knots.mesh.straight + 0.01
            if straight or squares > self.ceiling or self._beaten(squares, 0):
                break
        for weight in candidates[first - 1 :: -1].tolist():
            fits = self.at(weight).squares <= self.ceiling
            if fits and self._beaten(least, knots.freedom(weight)) and self._leader() > weight:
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
        return self._criterion(squares, freedom) * (1 + 0.03 / self.count) >= best

    def _criterion(self, squares: float, freedom: float) -> float:
        return squares / self.count / max(1 - freedom / self.count, 1e-9) ** _POWER
