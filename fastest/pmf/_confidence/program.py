"""The convex programs of some bounds: their columns at any node, and their shared lattice."""

from functools import cached_property, partial

import numpy as np

from fastest._kernels.confidence.extremes import Answers, Jobs, least_means
from fastest._kernels.confidence.walk import Walk
from fastest._kernels.weights.active_set import new_search
from fastest._types import Floats, Ints
from fastest.pmf._confidence.blur import Blur
from fastest.pmf._confidence.integrands import Integrands
from fastest.pmf._confidence.sag import Sag, sag_between
from fastest.pmf._confidence.space import Space
from fastest.pmf._problem.box import axis_values, product

_LEAST_POINTS = {1: 1025, 2: 49, 3: 13, 4: 7}  # Along each axis.
_CAUTION = 32.0  # A ball is empty if no node leads even 1/this of the way to it.
_PENALTY = 1e5  # A known moment may be missed by 1/this of its range.
_SPARE_COLUMNS = 32  # For each row. Room for later rounds' nodes spares copying the lattice again.
_LEAST_DISTANCE = 1e-100  # Keeps multipliers finite when they are divided by it.


class Program:
    """Its functions are the integrands, and then their negatives, in `units` near their size.

    A column starts with a heavy row for each limit on a moment, which a slack can take to 0 if the
    limit holds. `rank` coordinates of the model follow, whose usual `length` says what is heavy.
    They come from the scan's polynomials if `interpolate`. With a `blur`, the nodes are the centres
    of its kernels, and costs and columns are means under those.
    """

    def __init__(
        self,
        space: Space,
        rank: int,
        interpolate: bool,
        integrands: Integrands,
        length: float,
        blur: Blur | None = None,
    ) -> None:
        self.space, self.integrands, self.axes, self._length = space, integrands, space.axes, length
        self.simplex, self._moments = space.least_squares.simplex, space.least_squares.moments
        self._coordinates = partial(space.evaluated, rank=rank)
        if interpolate:
            self._coordinates = partial(space.interpolated, table=space.scanned[:, :rank].copy())
        regular = np.maximum(space.scan.counts, _LEAST_POINTS[len(space.scan.counts)])
        lines = blur.centres if blur else [self._line(*axis) for axis in enumerate(regular)]
        self.cell, self.counts = 1 / (regular - 1), np.array([len(line) for line in lines])
        self.sag = float(space.sags @ (self.cell * (space.scan.counts - 1)) ** 2)
        self.nodes, self.blur = product(lines), blur
        values = integrands.blurred(blur) if blur else integrands.table(self.nodes)
        units = np.ldexp(0.5, np.frexp(np.abs(values).max(axis=1))[1])
        self.units = np.concatenate([units, -units])
        self.costs = np.concatenate([values, values]) / self.units[:, None]
        self.slacks = len(self._limits[0])
        # Without cuts, the lattice is the same for every g.
        known = space.regular if blur or (self.counts == regular).all() else {}
        if (key := (rank, interpolate, blur)) not in known:
            known[key] = self._blurred_columns(blur) if blur else self.columns_at(self.nodes)
        self.columns = known[key]
        self._walk: Walk | None = None

    @cached_property
    def sag_on_line(self) -> Sag | None:
        """With one parameter, the lattice alone can often show that a bound is tight."""
        if self.blur or len(self.counts) > 1:
            return None
        return sag_between(self.axes.points(self.nodes)[:, 0])

    def columns_at(self, nodes: Floats) -> Floats:
        coordinates = self._coordinates(nodes)
        if not self.slacks:
            return coordinates
        which, limits, factors = self._limits
        return np.hstack([(self._moments.rows(nodes)[which].T - limits) * factors, coordinates])

    def costs_at(self, nodes: Floats, functions: Ints) -> Floats:
        return self.integrands.each(nodes, functions % len(self.integrands)) / self.units[functions]

    def solve(self, jobs: Jobs, levels: Floats) -> Answers:
        """On the lattice and each job's extras."""
        count, size = jobs.balls.shape
        width = self.slacks + len(self.nodes) + int(np.diff(jobs.firsts).max())
        if self._walk is None or len(self._walk.costs) < width:
            self._walk = self._new_walk(width + _SPARE_COLUMNS * size)
        answers = Answers(
            levels.copy(),
            np.empty(count),
            np.empty((count, size)),
            np.empty((count, size), np.int64),
            np.empty((count, size)),
            np.empty((count, 2 * size + 8), np.int64),
        )
        least_means(self._walk, self.counts, self.costs, self.simplex, jobs, answers)
        return answers

    def proof(self, balls: Floats, answers: Answers) -> Floats:
        """Multipliers such that no mixture in the ball costs less than the least Lagrangian.

        That is weak duality, so it holds however the solver ended. Where the ball was not reached,
        they are scaled so that a Lagrangian below −1 is a node that could bring it within reach.
        """
        centres, radii, reached = balls[:, :-1], balls[:, -1], ~np.isnan(answers.levels)
        multipliers, offsets = answers.multipliers[:, :-1], answers.multipliers[:, -1]
        multipliers[:, : self.slacks] = np.minimum(multipliers[:, : self.slacks], 0.0)
        sizes = np.sqrt(np.vecdot(multipliers, multipliers))
        most = np.vecdot(multipliers, centres) + radii * sizes
        if self.simplex:
            distances = -most - offsets
            offsets[reached] = -most[reached]
        else:  # The scale is unknown, so no point of the ball may have a positive product.
            distances, lengths = -most / answers.masses, np.vecdot(centres, centres) ** 0.5
            signal = lengths > radii
            room = np.where(signal, lengths * (lengths - radii), 1.0)
            multipliers -= (reached * np.maximum(most, 0.0) / room)[:, None] * centres
            multipliers *= signal[:, None]
        if not reached.all():
            away = np.maximum(distances[~reached, None], _LEAST_DISTANCE)
            answers.multipliers[~reached] *= _CAUTION / away
        return answers.multipliers

    def _blurred_columns(self, blur: Blur) -> Floats:
        edges = self.space.least_squares.problem.edges
        return blur.means(lambda nodes: self.columns_at(nodes).T, edges).T.copy()

    def _new_walk(self, width: int) -> Walk:
        size = self.columns.shape[1]
        search, rows = new_search(width, size), np.zeros((size, width))
        rows[:, : self.slacks] = -np.eye(size, self.slacks)
        rows[:, self.slacks : self.slacks + len(self.nodes)] = self.columns.T
        shift, multipliers, slopes, direction = np.zeros((4, size + 1))
        costs, weights, reduced = np.zeros((3, width))
        lengths = np.sqrt(np.einsum("ij,ij->j", rows[self.slacks :], rows[self.slacks :]))
        vectors = shift, lengths, costs, weights, reduced, multipliers, slopes, direction
        return Walk(search.basis, rows, self.slacks, *vectors, np.zeros(4))

    def _line(self, axis: int, count: int) -> Floats:
        problem = self.space.least_squares.problem
        line = axis_values(problem.domain.box, axis, count)
        cuts = np.hstack(
            [self.integrands.cuts(axis), problem.edges[axis], self.space.crowded[axis]]
        )
        if line[0] == line[-1]:
            return line[:1]
        return np.union1d(line, np.clip(cuts, line[0], line[-1])) if len(cuts) else line

    @property
    def _samples(self) -> Floats:
        """Nodes all over the box. The centres of a blur are none."""
        return self.space.least_squares.nodes if self.blur else self.nodes

    @cached_property
    def _limits(self) -> tuple[Ints, Floats, Floats]:
        """For each finite limit: its moment, its value, and its row's factor."""
        moments = self._moments
        limits = np.array([moments.low, moments.high])
        side, which = np.nonzero(np.isfinite(limits))
        if not moments:
            return which, limits[0], limits[0]
        ranges = np.ptp(moments.rows(self._samples), axis=1)[which]
        heavy = _PENALTY * self._length
        factors = np.divide(heavy, ranges, out=np.zeros(len(which)), where=ranges > 0)
        return which, limits[side, which], factors * (1 - 2 * side)
