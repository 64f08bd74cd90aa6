"""The convex programs of some bounds: their columns at any node, and their shared lattice."""

import math
from functools import cached_property, partial

import numpy as np

from fastest._kernels.confidence.extremes import Answers, Jobs, Table, least_means
from fastest._types import Floats, Ints
from fastest.pmf._confidence.axes import product
from fastest.pmf._confidence.integrands import Integrands, find_cuts
from fastest.pmf._confidence.space import Space

_LEAST_POINTS = {1: 513, 2: 49, 3: 13, 4: 7}  # Along each axis.
_FIRMNESS = 1e5  # A known moment may be missed by 1/this of its range.


class Program:
    """Functions 2i and 2i + 1 are integrand i and its negative.

    A column starts with a heavy row for each limit on a moment, which a slack can take to 0 if the
    limit holds. `rank` coordinates of the model follow. `noise` is the least radius over the
    length of its centre.
    """

    def __init__(self, space: Space, rank: int, noise: float, integrands: Integrands) -> None:
        self.space, self.integrands, self.axes = space, integrands, space.axes
        self.simplex, self._moments = space.system.simplex, space.system.setup.moments
        accurate = space.scan.error <= 1e-4 * noise
        self._coordinates = partial(space.interpolated if accurate else space.evaluated, rank=rank)
        regular = np.maximum(space.scan.counts, _LEAST_POINTS[len(space.scan.counts)])
        lines = [self._line(axis, count) for axis, count in enumerate(regular)]
        self.cell, self.counts = 1 / (regular - 1), np.array([len(line) for line in lines])
        self.nodes = product(lines)
        values = integrands.table(self.nodes)
        self.costs = np.stack([values, -values], axis=1).reshape(-1, len(self.nodes))
        self.slacks = len(self._limits[0])
        self.columns = self.columns_at(self.nodes)
        self._rows = np.empty((self.columns.shape[1], 0))

    def columns_at(self, nodes: Floats) -> Floats:
        coordinates = self._coordinates(nodes)
        if not self.slacks:
            return coordinates
        which, limits, factors = self._limits
        return np.hstack([(self._moments.rows(nodes)[which].T - limits) * factors, coordinates])

    def costs_at(self, nodes: Floats, functions: Ints) -> Floats:
        return self.integrands.each(nodes, functions >> 1) * (1 - 2 * (functions & 1))

    @cached_property
    def sag(self) -> float:
        """How far the model strays from a chord across one cell."""
        counts = self.space.scan.counts
        scanned = self.space.scanned.reshape(*counts, -1)
        return sum(
            float(np.linalg.norm(np.diff(scanned, 2, axis), axis=-1).max()) / 8 * share**2
            for axis, share in enumerate(self.cell * (counts - 1))
        )

    def solve(self, jobs: Jobs, levels: Floats) -> Answers:
        """On the lattice and each job's extras."""
        count, size = jobs.targets.shape
        shared = self.slacks + len(self.nodes)
        width = shared + int(np.diff(jobs.firsts).max())
        if self._rows.shape[1] < width:
            self._rows = np.zeros((size, width + 64 * size))
            self._rows[:, : self.slacks] = -np.eye(size, self.slacks)
            self._rows[:, self.slacks : shared] = self.columns.T
        answers = Answers(
            levels.copy(),
            np.empty((count, size + 1)),
            np.empty((count, size + 1), np.int64),
            np.empty((count, size + 1)),
            np.empty((count, 2 * size + 8), np.int64),
        )
        table = Table(self._rows, self.slacks, self.counts, self.costs, self.simplex)
        least_means(table, jobs, answers)
        return answers

    def _line(self, axis: int, count: int) -> Floats:
        cuts = [self.integrands.cuts(axis)]
        if self._moments:
            cuts.append(find_cuts(self._moments.rows, self.axes, axis))
        line = np.concatenate([self.axes.line(axis, count), *cuts])
        return np.unique(np.clip(line, self.axes.low[axis], self.axes.high[axis]))

    @cached_property
    def _limits(self) -> tuple[Ints, Floats, Floats]:
        """For each finite limit: its moment, its value, and its row's factor."""
        moments = self._moments
        limits = np.array([moments.low, moments.high])
        side, which = np.nonzero(np.isfinite(limits))
        if not moments:
            return which, limits[0], limits[0]
        ranges = np.ptp(moments.rows(self.nodes), axis=1)[which]
        size = math.sqrt(self.space.system.squares.max()) or 1.0
        factors = np.divide(_FIRMNESS * size, ranges, out=np.zeros(len(which)), where=ranges > 0)
        return which, limits[side, which], factors * (1 - 2 * side)
