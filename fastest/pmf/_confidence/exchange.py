"""Bounds over the whole box by the exchange method: solve on a lattice, add nodes, and repeat.

The Lagrangian at a node is g there, plus the multipliers' product with its column, plus a constant.
By weak duality its least value on the box is a lower bound on ∫ g dP.
The `level` is the mean of g under the best mixture so far, so it is an upper one.
"""

from typing import NamedTuple

import numpy as np

from fastest._kernels.confidence.extremes import (
    EXTRA_COLUMN,
    EXTRA_COST,
    EXTRA_WEIGHT,
    Answers,
    Jobs,
)
from fastest._types import EPS, TINY, Bools, Floats, Ints
from fastest.pmf._confidence.balls import Balls
from fastest.pmf._confidence.blur import Blur
from fastest.pmf._confidence.descent import SHRINK_ON_A_LINE, WIDEST_SPACING, Seeds, descend
from fastest.pmf._confidence.integrands import Integrands
from fastest.pmf._confidence.program import Program
from fastest.pmf._confidence.space import Space

_TOLERANCE = 1e-3  # A bound may be as loose as if the radius were greater by this share.
_DISCOUNT = _TOLERANCE / 5  # The part of that which may go to favouring huge columns; see `_solve`.
_INTERPOLATION = 3 * _TOLERANCE  # The share of the radius that may go to interpolating the model.
_ROUNDS = 60  # Most jobs take under five. Stopping early only widens a bound.
_PATIENCE, _PROGRESS = 4, 0.9  # A job ends if its gap stays above this share for so many rounds.
_ROUNDING = 1e-11  # Of a cost. Lagrangians that differ by less are equal.
_FINEST_IF_SLANTED = 1 / 16  # Of a cell. Searches get at least this fine, as edges of g can slant.
_CHUNK = 4096  # Jobs at a time, times their rank.


class Points(NamedTuple):
    """Nodes that each belong to one job. Their `rows` are as the kernel takes its extras."""

    jobs: Ints
    nodes: Floats
    rows: Floats

    def take(self, index: Ints | Bools) -> "Points":
        return Points(self.jobs[index], self.nodes[index], self.rows[index])


def extremes(
    space: Space, balls: Balls, integrands: Integrands, length: float, blur: Blur | None = None
) -> Floats:
    """The least and the greatest integrals, (2, curves, functions). NaN if a ball is empty.

    `length` and `blur` are as for `Program`.
    """
    count = 2 * len(integrands)
    ends = np.empty((len(balls.radii), count))
    for rank in set(balls.ranks.tolist()):
        group = np.flatnonzero(balls.ranks == rank)
        centres, radii = balls.centres[group, :rank], balls.radii[group]
        errors = space.scan.error * np.sqrt(np.vecdot(centres, centres))
        interpolate = not space.steep and bool((errors <= _INTERPOLATION * radii).all())
        program = Program(space, rank, interpolate, integrands, length, blur)
        radii = radii + interpolate * errors
        rows = np.hstack([np.zeros((len(group), program.slacks)), centres, radii[:, None]])
        chunk, total = _CHUNK // (rank + 1) + 1, len(group) * count
        for start in range(0, total, chunk):
            k, functions = np.divmod(np.arange(start, min(start + chunk, total)), count)
            least = Exchange(program, rows[k], functions).run()
            ends[group[k], functions] = 0.0 + least * program.units[functions]
    ends[np.isnan(ends).any(axis=1)] = np.nan
    return ends.reshape(len(ends), 2, -1).swapaxes(0, 1)


class Exchange:
    """Jobs that each seek the least mean of one function within one ball.

    A ball is a row: the centre, then the radius. Until a job has reached its ball, its level is NaN
    and its costs count as 0.
    """

    def __init__(self, program: Program, balls: Floats, functions: Ints) -> None:
        self.program, self.balls, self.functions = program, balls, functions
        self.levels, self.tolerances = np.full((2, len(balls)), np.nan)
        self.multipliers = np.zeros(balls.shape)
        self._seen: list[Points] = []  # The atoms, and all that the last search came upon.

    def run(self) -> Floats:
        """Each bound is the least Lagrangian under some multipliers, so it errs safely."""
        live, bounds = np.arange(len(self.balls)), self.levels.copy()
        narrowest, idle = np.full(len(live), np.inf), np.zeros(len(live), np.int64)
        extras = self._on_lattice(live[:0], live[:0])
        for done in range(_ROUNDS):
            answers = self._solve(live, extras)
            reached = ~np.isnan(self.levels)
            levels = np.where(reached, self.levels, 0.0)
            lowest, unsure = self._lowest(live, levels)
            if unsure.any():
                seeds = self._seeds(levels, *self._starts(live, answers, extras, unsure), done)
                descend(self._sample, self.program.axes, self.program.cell, seeds)
                np.minimum.at(lowest, seeds.jobs, seeds.values)
            bounds[live] = np.fmax(bounds, np.where(reached, lowest, np.nan))[live]
            gaps = levels - np.where(reached, bounds, lowest)
            # Rounding error can hold a gap open, most often at nodes that the data barely see.
            idle = np.where(reached & (gaps > _PROGRESS * narrowest), idle + 1, 0)
            narrowest = np.where(reached, np.minimum(gaps, narrowest), np.inf)
            loose = (gaps > self.tolerances) & (idle < _PATIENCE) & unsure
            if not len(live := live[loose[live]]):
                break
            extras = _joined(self._seen)
            kept = np.flatnonzero(loose[extras.jobs])
            extras = extras.take(kept[np.argsort(extras.jobs[kept], kind="stable")])
        least = self.program.costs.min(axis=1)[self.functions]
        if len(jobs := np.flatnonzero(bounds < least - _TOLERANCE)):
            bounds[jobs] = np.maximum(bounds[jobs], self._least_costs(jobs))
        return bounds

    def _least_costs(self, jobs: Ints) -> Floats:
        """The bounds that multipliers of 0 give, for jobs whose own are mostly rounding error."""
        program, self.multipliers[:], self.tolerances[:] = self.program, 0.0, _ROUNDING
        if program.blur:
            return program.costs[self.functions[jobs]].min(axis=1)
        starts = self._on_lattice(jobs, program.costs[self.functions[jobs]].argmin(axis=1))
        seeds = self._seeds(self.levels, starts, starts, 0)
        descend(self._sample, program.axes, program.cell, seeds)
        return seeds.values

    def _solve(self, live: Ints, extras: Points) -> Answers:
        """Renew the levels and the multipliers."""
        firsts = np.searchsorted(extras.jobs, np.append(live, live[-1] + 1))
        balls = self.balls[live]
        # A tiny error in the multipliers moves a huge column's Lagrangian far. Solving as if such
        # columns cost less gives multipliers under which their true Lagrangians are safely high.
        closeness = balls[:, -1] / np.sqrt(np.vecdot(balls, balls)) * self.program.space.steep
        reached = ~np.isnan(self.levels[live])
        discounts = _DISCOUNT * closeness * self._sensitivities()[live] * reached
        jobs = Jobs(balls.copy(), self.functions[live], discounts, firsts, extras.rows)
        if not len(extras.jobs):  # Each job goes on from the last one in the same ball.
            jobs.balls[1:, -1] *= (balls[1:] != balls[:-1]).any(axis=1)
        answers = self.program.solve(jobs, self.levels[live])
        self.levels[live] = answers.levels
        self.multipliers[live] = self.program.proof(balls, answers)
        usual = _TOLERANCE * self._sensitivities()[live] * balls[:, -1] / answers.masses
        usual += _ROUNDING * np.abs(answers.levels)
        self.tolerances[live] = np.where(np.isnan(usual), 1.0, usual)
        return answers

    def _lowest(self, live: Ints, levels: Floats) -> tuple[Floats, Bools]:
        """Each job's least Lagrangian on the lattice, and whether to search between its points."""
        program, reached = self.program, ~np.isnan(self.levels[live])
        lagrangians = self.multipliers[live, :-1] @ program.columns.T
        lagrangians += program.costs[self.functions[live]] * reached[:, None]
        least, lowest, unsure = lagrangians.min(axis=1), levels.copy(), np.zeros(len(levels), bool)
        unsure[live] = program.blur is None  # Blurred columns are mixtures of those on the lattice.
        if program.sag_on_line:
            floor = program.sag_on_line.floors(lagrangians)
            gaps = levels[live] - floor - self.multipliers[live, -1]
            unsure[live] = ~reached | (gaps > self.tolerances[live] / 2)
            least = np.where(unsure[live], least, floor)
        lowest[live] = np.minimum(least + self.multipliers[live, -1], levels[live])
        return lowest, unsure

    def _starts(
        self, live: Ints, answers: Answers, extras: Points, unsure: Bools
    ) -> tuple[Points, Points]:
        """The atoms of the `unsure` jobs, and the local minima of their Lagrangians."""
        k, place = np.nonzero((answers.members >= 0) & unsure[live, None])
        index, count = answers.members[k, place], len(self.program.nodes)
        members, own = self._on_lattice(live[k], np.minimum(index, count - 1)), index >= count
        chosen = (np.searchsorted(extras.jobs, live[k]) + index - count)[own]
        members.nodes[own], members.rows[own] = extras.nodes[chosen], extras.rows[chosen]
        members.rows[:, EXTRA_WEIGHT] = answers.weights[k, place]
        self._seen = [members]
        k, place = np.nonzero((answers.minima >= 0) & unsure[live, None])
        return members, self._on_lattice(live[k], answers.minima[k, place])

    def _on_lattice(self, jobs: Ints, index: Ints) -> Points:
        program = self.program
        costs = program.costs[self.functions[jobs], index]
        return _points(jobs, program.nodes[index], costs, program.columns[index])

    def _seeds(self, levels: Floats, members: Points, minima: Points, done: int) -> Seeds:
        """The minima, and the atoms once they can lie off the lattice and need finer steps."""
        starts = _joined([minima, members]) if done else minima
        sag = np.maximum(self._sensitivities() * self.program.sag, EPS * self.tolerances + TINY)
        jobs, finest = starts.jobs, np.sqrt(np.maximum(self.tolerances / sag, EPS))
        coarsest = WIDEST_SPACING if starts.nodes.shape[1] == 1 else _FINEST_IF_SLANTED
        finest, spacing = np.minimum(finest, coarsest)[jobs], np.full(len(jobs), WIDEST_SPACING)
        atoms = slice(len(minima.jobs), None)
        spacing[atoms] = np.maximum(WIDEST_SPACING / SHRINK_ON_A_LINE**done, finest[atoms])
        limits = finest, self.tolerances[jobs], levels[jobs]
        return Seeds(jobs, starts.nodes, self._lagrangians(starts), spacing, *limits)

    def _sample(self, nodes: Floats, jobs: Ints) -> Floats:
        costs = self.program.costs_at(nodes, self.functions[jobs])
        self._seen.append(points := _points(jobs, nodes, costs, self.program.columns_at(nodes)))
        return self._lagrangians(points)

    def _lagrangians(self, points: Points) -> Floats:
        multipliers = self.multipliers.take(points.jobs, axis=0)
        costs = points.rows[:, EXTRA_COST] * ~np.isnan(self.levels[points.jobs])
        products = np.vecdot(multipliers[:, :-1], points.rows[:, EXTRA_COLUMN:])
        return costs + products + multipliers[:, -1]

    def _sensitivities(self) -> Floats:
        """How fast each bound moves with the radius, at a scale of 1."""
        multipliers = self.multipliers[:, self.program.slacks : -1]
        return np.sqrt(np.vecdot(multipliers, multipliers))


def _points(jobs: Ints, nodes: Floats, costs: Floats, columns: Floats) -> Points:
    rows = np.empty((len(jobs), EXTRA_COLUMN + columns.shape[1]))
    rows[:, EXTRA_COST], rows[:, EXTRA_WEIGHT], rows[:, EXTRA_COLUMN:] = costs, 0.0, columns
    return Points(jobs, nodes, rows)


def _joined(parts: list[Points]) -> Points:
    return Points(*map(np.concatenate, zip(*parts, strict=True)))
