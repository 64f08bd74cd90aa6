"""Bounds over the whole box: solve on a lattice, find the nodes that its prices miss, repeat."""

from typing import NamedTuple

import numpy as np

from fastest._kernels.confidence.extremes import Answers, Jobs
from fastest._types import Bools, Floats, Ints
from fastest.pmf._confidence.balls import Balls
from fastest.pmf._confidence.descent import Seeds, descend
from fastest.pmf._confidence.integrands import Integrands
from fastest.pmf._confidence.program import Program
from fastest.pmf._confidence.space import Space

_TOLERANCE = (
    3e-4  # A bound may be as loose as that of a ball whose radius is greater by this share.
)
_ROUNDS = 60
_CHUNK = 4096  # Jobs at a time, times their rank.


class Points(NamedTuple):
    """Nodes that each belong to one job, with their columns, costs and weights."""

    jobs: Ints
    nodes: Floats
    columns: Floats
    costs: Floats
    weights: Floats

    def take(self, index: Ints | Bools) -> "Points":
        return Points._make(field[index] for field in self)


def extremes(space: Space, balls: Balls, integrands: Integrands) -> Floats:
    """The least and the greatest integrals, (2, curves, functions). NaN if a ball is empty."""
    count = 2 * len(integrands)
    least = np.empty((len(balls.radii), count))
    for rank in np.unique(balls.ranks).tolist():
        group = np.flatnonzero(balls.ranks == rank)
        centres, radii = balls.centres[group, :rank], balls.radii[group]
        noise = 1 / max((np.linalg.norm(centres, axis=1) / radii).max(), 1.0)
        program = Program(space, rank, noise, integrands)
        centres = np.hstack([np.zeros((len(group), program.slacks)), centres])
        # All lower bounds come first, since each starts from the one before.
        order = np.arange(count).reshape(-1, 2).T.ravel()
        curves, functions = np.arange(len(group)).repeat(count), np.tile(order, len(group))
        for start in range(0, len(curves), chunk := _CHUNK // (rank + 1) + 1):
            k, f = curves[start : start + chunk], functions[start : start + chunk]
            least[group[k], f] = Exchange(program, centres[k], radii[k], f).run()
    least[np.isnan(least).any(axis=1)] = np.nan
    return np.array([least[:, ::2], 0.0 - least[:, 1::2]])


class Exchange:
    """Jobs that each seek the least mean of one function within one ball."""

    def __init__(self, program: Program, centres: Floats, radii: Floats, functions: Ints) -> None:
        self.program, self.centres, self.radii, self.functions = program, centres, radii, functions
        self.levels = np.full(len(radii), np.nan)
        self.prices = np.zeros((len(radii), centres.shape[1] + 1))
        self._seen: list[Points] = []

    def run(self) -> Floats:
        """Each bound is the least height that any prices gave, so it errs on the safe side."""
        live, bounds = np.arange(len(self.radii)), np.full(len(self.radii), np.nan)
        extras = self._on_lattice(live[:0], live[:0])
        for self.round in range(_ROUNDS):
            members, dips = self._solve(live, extras)
            lowest, found = self._search(members, dips)
            reached = ~np.isnan(self.levels)
            bounds[live] = np.fmax(bounds, np.where(reached, lowest, np.nan))[live]
            loose = np.where(reached, self.levels - bounds, -lowest) > self._tolerances()
            if not len(live := live[loose[live]]):
                break
            extras = _joined([members, found])
            extras = extras.take(np.flatnonzero(np.isin(extras.jobs, live, kind="table")))
            extras = extras.take(np.argsort(extras.jobs, kind="stable"))
        return bounds

    def _solve(self, live: Ints, extras: Points) -> tuple[Points, Points]:
        """Renew the levels and the prices. Return the atoms, and the dips of the heights."""
        firsts = np.append(np.searchsorted(extras.jobs, live), len(extras.jobs))
        balls = self.centres[live], self.radii[live], self.functions[live]
        answers = self.program.solve(Jobs(*balls, firsts, *extras[2:]), self.levels[live])
        self.levels[live], self.prices[live] = answers.levels, answers.prices
        k, place = np.nonzero(answers.dips >= 0)
        dips = self._on_lattice(live[k], answers.dips[k, place])
        return self._members(live, answers, extras, firsts), dips

    def _members(self, live: Ints, answers: Answers, extras: Points, firsts: Ints) -> Points:
        k, place = np.nonzero(answers.members >= 0)
        index, weights = answers.members[k, place], answers.weights[k, place]
        beyond = index - len(self.program.nodes)
        own = beyond >= 0
        shared = self._on_lattice(live[k[~own]], index[~own])._replace(weights=weights[~own])
        chosen = extras.take(firsts[k[own]] + beyond[own])._replace(weights=weights[own])
        return _joined([shared, chosen])

    def _on_lattice(self, jobs: Ints, index: Ints) -> Points:
        program = self.program
        costs = program.costs[self.functions[jobs], index]
        return Points(
            jobs, program.nodes[index], program.columns[index], costs, np.zeros(len(jobs))
        )

    def _search(self, members: Points, dips: Points) -> tuple[Floats, Points]:
        """Each job's least height over the box, and the points seen below its level."""
        starts, levels = _joined([members, dips]), np.nan_to_num(self.levels)
        with np.errstate(divide="ignore", invalid="ignore"):
            finest = np.sqrt(self._tolerances() / (self._pull() * self.program.sag))
        finest = np.fmax(np.fmin(finest, 1 / 16), 1e-8)
        jobs, spacing = starts.jobs, np.full(len(starts.jobs), 0.5)
        seeds = Seeds(
            jobs, starts.nodes, self._heights(starts), spacing, finest[jobs], levels[jobs]
        )
        self._seen = []
        descend(self._sample, self.program.axes, self.program.cell, seeds)
        lowest = levels.copy()
        np.minimum.at(lowest, jobs, seeds.heights)
        return lowest, _joined([members.take(jobs[:0]), *self._seen])

    def _sample(self, nodes: Floats, jobs: Ints) -> Floats:
        costs = self.program.costs_at(nodes, self.functions[jobs])
        points = Points(jobs, nodes, self.program.columns_at(nodes), costs, np.zeros(len(jobs)))
        self._seen.append(points)
        return self._heights(points)

    def _heights(self, points: Points) -> Floats:
        prices = self.prices[points.jobs]
        costs = np.where(np.isnan(self.levels[points.jobs]), 0.0, points.costs)
        return costs + np.vecdot(prices[:, :-1], points.columns) + prices[:, -1]

    def _pull(self) -> Floats:
        """How fast each bound moves with the radius."""
        return np.linalg.norm(self.prices[:, self.program.slacks : -1], axis=1)

    def _tolerances(self) -> Floats:
        usual = _TOLERANCE * self._pull() * self.radii + 1e-11 * np.abs(self.levels)
        return np.where(np.isnan(self.levels), 1.0, usual)


def _joined(parts: list[Points]) -> Points:
    return Points(*map(np.concatenate, zip(*parts, strict=True)))
