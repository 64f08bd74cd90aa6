"""The steps that adaptive methods share. Every verdict here rests on the model itself."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastest._kernels.fit.confirm import SPARE
from fastest._types import EPS, Bools, Floats, Ints, Values
from fastest.pmf._estimate.certificate import dual_shifts, duality_gap, is_proof
from fastest.pmf._estimate.interpolant import Interpolant
from fastest.pmf._problem.box import Axes, lattice
from fastest.pmf._problem.least_squares import LeastSquares
from fastest.pmf._problem.moments import Moments
from fastest.pmf._weights.dense import nearest_weights

_EXACT = 2e-13  # Of the target's length: about the error of computing a model.
_RESIDUAL_ERROR = 8 * EPS  # Of the target's length.
_OFFSETS = np.outer([-1, 1], 0.6 ** np.arange(20)).reshape(-1, 1, 1)  # From a cell to 6e-5 of one.


class Points(NamedTuple):
    """Points of the unit cube, with their nodes, the raw columns and the whitened ones."""

    points: Floats
    nodes: Floats
    raw: Values
    columns: Floats

    def take(self, index: Ints | Bools | slice) -> "Points":
        return Points(self.points[index], self.nodes[index], self.raw[index], self.columns[index])

    def join(self, other: "Points") -> "Points":
        return Points(*map(np.concatenate, zip(self, other, strict=True)))


class Trial(NamedTuple):
    atoms: Points
    weights: Floats
    residual: Floats
    objective: float


class Verdict(NamedTuple):
    gap: float
    converged: bool
    wanted: Floats  # Points at which more mass would help.


@dataclass
class Search:
    """The search for one target's measure, which counts its evaluations of the model."""

    least_squares: LeastSquares
    interpolant: Interpolant
    target: Floats
    evaluations: int = 0
    moments: Moments = field(default_factory=Moments)  # None, until they are known to bind.

    def __post_init__(self) -> None:
        self.size, self.simplex = math.sqrt(self.target @ self.target), self.least_squares.simplex

    @property
    def scan(self) -> Points:
        sample, columns = self.least_squares.sample, self.least_squares.columns
        return Points(lattice(self.interpolant.counts), sample.nodes, sample.raw, columns)

    def is_exact(self, trial: Trial) -> bool:
        return trial.objective <= (_EXACT * self.size) ** 2

    def at(self, points: Floats) -> Points:
        if not len(points):
            return self.scan.take(slice(0))
        self.evaluations += len(points)
        nodes = self.least_squares.box.nodes(points)
        return Points(points, nodes, *self.least_squares.evaluate(nodes))

    def patches(self, centres: Floats, cells: float, count: int) -> tuple[Interpolant, Points]:
        """A small lattice around each centre and within the cube, spaced by `cells` of the scan."""
        spacing = cells * self.interpolant.spacing
        counts = np.full(len(spacing), count)
        corners = np.clip(centres / spacing - count // 2, 0.0, 1 / spacing - (count - 1))
        points = (corners[:, None] + lattice(counts) * (count - 1)) * spacing
        found = self.at(points.reshape(-1, len(spacing)))
        shape = corners, spacing, counts, count
        return Interpolant(found.columns, *shape, 0.0, self.interpolant.rough), found

    def trial(self, atoms: Points, weights: Floats) -> Trial:
        """The mixture with these weights, without the atoms that have none."""
        if np.count_nonzero(weights) < len(weights):
            atoms, weights = atoms.take(weights > 0), weights[weights > 0]
        residual = self.target - weights @ atoms.columns
        return Trial(atoms, weights, residual, float(residual @ residual))

    def reweighed(self, atoms: Points, start: Floats) -> Trial:
        """The best mixture of these atoms."""
        nearest_weights(atoms.columns, self.target, self.simplex, weights := start.copy())
        return self.trial(atoms, weights)

    def rounding(self, trial: Trial) -> float:
        """The rounding error of the objective."""
        error = (_RESIDUAL_ERROR + self.least_squares.model_error) * self.size
        return error * (trial.objective**0.5 + error)

    def threshold(self, trial: Trial) -> float:
        """The atoms' mean correlation with the residual. A column with more attracts mass."""
        return float(trial.residual @ self.target) - trial.objective if self.simplex else 0.0

    def verdict(self, trial: Trial, nearby: Points) -> Verdict:
        """From the scan, the `nearby` points, and the model at the peaks between."""
        least_squares, moments, residual = self.least_squares, self.moments, trial.residual
        count, atoms, scan = len(trial.weights), trial.atoms, least_squares.nodes
        lagrangian = moments.lagrangian(
            atoms.nodes, trial.weights, atoms.columns, residual, self.simplex
        )
        greatest = least_squares.longest * trial.objective**0.5  # That any correlation can be

        def correlations(nodes: Floats, columns: Floats) -> Floats:
            ruled_out = 4 * greatest * moments.forbidden(nodes, scan)
            return columns @ residual - lagrangian(nodes) - ruled_out

        scanned, threshold = correlations(scan, least_squares.columns), self.threshold(trial)
        lowered = threshold - self.interpolant.error * greatest
        peaks = self.at(self.interpolant.peaks(scanned, lowered, 2 * count + SPARE)[0])
        others = atoms.join(peaks).join(nearby)
        found = np.append(correlations(others.nodes, others.columns), scanned)
        squares = np.append(np.vecdot(others.columns, others.columns), least_squares.squares)
        gap, proven = duality_gap(
            least_squares, found, squares, trial.weights, trial.objective, bool(moments)
        )
        wanted = found[count : count + len(peaks.points)] > threshold
        return Verdict(gap, proven, peaks.points[wanted])

    def confirmed(self, trial: Trial, verdict: Verdict, nearby: Points) -> Verdict:
        """The verdict, if its gap is proof or a shift of the residual narrows it to one."""
        least_squares, gap = self.least_squares, verdict.gap
        shifts = dual_shifts(least_squares, trial.residual, self.target, trial.weights.sum())
        while not is_proof(least_squares, gap, trial.objective, self.target):
            if (shift := next(shifts, None)) is None:
                return verdict._replace(gap=gap, converged=False)
            shifted = trial._replace(residual=trial.residual + shift)
            gap = min(gap, self.verdict(shifted, nearby).gap + float(shift @ shift))
        return verdict._replace(gap=gap)

    def at_all_scales(self, centres: Floats) -> Points:
        """Points on both sides of each centre along each axis, at all scales below a cell."""
        points = centres[:, None, None] + _OFFSETS * np.diag(self.interpolant.spacing)
        return self.at(points.reshape(-1, centres.shape[1]).clip(0.0, 1.0))

    def at_edges(self, atoms: Points) -> Points:
        """The atoms, each moved along an axis to every edge of a moment that is within a cell."""
        least_squares = self.least_squares
        if not (self.moments and any(map(len, least_squares.problem.edges))):
            return atoms.take(slice(0))
        axes, parts = Axes(least_squares.box), []
        for axis, edges in enumerate(least_squares.problem.edges):
            moved = atoms.nodes.repeat(len(edges), axis=0)
            moved[:, axis] = np.tile(edges, len(atoms.nodes))
            steps = axes.points(moved)[:, axis] - atoms.points[:, axis].repeat(len(edges))
            parts.append(moved[np.abs(steps) <= self.interpolant.spacing[axis]])
        if not len(nodes := np.unique(np.concatenate(parts), axis=0)):
            return atoms.take(slice(0))
        self.evaluations += len(nodes)
        return Points(axes.points(nodes), nodes, *least_squares.evaluate(nodes))

    def cells_apart(self, points: Floats, others: Floats) -> Floats:
        """The distance of every pair, in cells of the scan, along the axis where it is greatest."""
        return np.abs((points[:, None] - others) / self.interpolant.spacing).max(axis=2)
