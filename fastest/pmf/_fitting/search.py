"""The steps that adaptive methods share. Every verdict here rests on the model itself."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastest._types import Floats
from fastest.pmf._fitting.box import Axes, lattice
from fastest.pmf._fitting.forward import Values
from fastest.pmf._fitting.moments import Moments
from fastest.pmf._fitting.scan import Interpolant
from fastest.pmf._fitting.system import System
from fastest.pmf._weights.dense import nearest_weights

EPS = float(np.finfo(float).eps)
_RUNGS = 20


class Sample(NamedTuple):
    """Points of the unit cube, with their nodes, the model's own columns and the whitened ones."""

    points: Floats
    nodes: Floats
    raw: Values
    columns: Floats

    def take(self, index: Any) -> "Sample":
        return Sample(self.points[index], self.nodes[index], self.raw[index], self.columns[index])

    def join(self, other: "Sample") -> "Sample":
        return Sample(*map(np.concatenate, zip(self, other, strict=True)))


class Trial(NamedTuple):
    atoms: Sample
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

    system: System
    target: Floats
    evaluations: int = 0
    moments: Moments = field(default_factory=Moments)  # None, until they are known to bind.

    def __post_init__(self) -> None:
        self.size = math.sqrt(self.target @ self.target)

    @property
    def scan(self) -> Sample:
        system, setup = self.system, self.system.setup
        return Sample(lattice(system.interpolant.counts), setup.nodes, setup.raw, system.columns)

    def is_exact(self, trial: Trial) -> bool:
        """Whether what is left is as small as the errors of computing a model."""
        return trial.objective <= (2e-13 * self.size) ** 2

    def sample(self, points: Floats) -> Sample:
        if not len(points):
            return Sample(points, points, self.system.setup.raw[:0], self.system.columns[:0])
        self.evaluations += len(points)
        nodes = self.system.setup.box.nodes(points)
        return Sample(points, nodes, *self.system.evaluate(nodes))

    def patches(self, centres: Floats, cells: float, count: int) -> tuple[Interpolant, Sample]:
        """A small lattice around each centre and within the cube, spaced by `cells` of the scan."""
        spacing = cells * self.system.interpolant.spacing
        counts = np.full(len(spacing), count)
        corners = np.clip(centres / spacing - count // 2, 0.0, 1 / spacing - (count - 1))
        points = (corners[:, None] + lattice(counts) * (count - 1)) * spacing
        sample = self.sample(points.reshape(-1, len(spacing)))
        shape = corners, spacing, counts, count
        return Interpolant(sample.columns, *shape, 0.0, self.system.rough), sample

    def trial(self, atoms: Sample, weights: Floats) -> Trial:
        """The mixture with these weights, without the atoms that have none."""
        if np.count_nonzero(weights) < len(weights):
            atoms, weights = atoms.take(weights > 0), weights[weights > 0]
        residual = self.target - weights @ atoms.columns
        return Trial(atoms, weights, residual, float(residual @ residual))

    def reweighed(self, atoms: Sample, start: Floats) -> Trial:
        """The best mixture of these atoms."""
        nearest_weights(atoms.columns, self.target, self.system.simplex, weights := start.copy())
        return self.trial(atoms, weights)

    def rounding(self, trial: Trial) -> float:
        """The rounding error of the objective."""
        error = (8 * EPS + self.system.model_error) * self.size
        return error * (trial.objective**0.5 + error)

    def level(self, trial: Trial) -> float:
        """The atoms' mean height: the product of a column with the residual. More attracts mass."""
        if not self.system.simplex:
            return 0.0
        return float(trial.residual @ self.target) - trial.objective

    def glance(self, trial: Trial) -> tuple[float, bool]:
        """The gap and its verdict from the scan and its interpolant, without calling the model."""
        system, columns = self.system, trial.atoms.columns
        scanned = system.columns @ trial.residual
        points, peaks = system.interpolant.peaks(scanned, self.level(trial), 2 * len(columns) + 8)
        nearest = system.squares[system.interpolant.rows(points)]
        heights = np.concatenate([columns @ trial.residual, scanned, peaks])
        squares = np.concatenate([np.vecdot(columns, columns), system.squares, nearest])
        return system.judge(heights, squares, trial.weights, trial.objective)

    def survey(self, trial: Trial, nearby: Sample) -> Verdict:
        """The verdict from the scan, the `nearby` points, and the model at the peaks between."""
        system, moments, residual = self.system, self.moments, trial.residual
        count, atoms = len(trial.weights), trial.atoms
        charge = moments.charge(atoms.nodes, trial.weights, atoms.columns, residual, system.simplex)
        scan, ban = system.setup.nodes, 4 * (system.longest * trial.objective) ** 0.5
        scanned = system.columns @ residual - charge(scan) - ban * moments.forbidden(scan, scan)
        level = self.level(trial)
        doubt = system.interpolant.error * (system.longest * trial.objective) ** 0.5
        peaks = self.sample(system.interpolant.peaks(scanned, level - doubt, 2 * count + 8)[0])
        others = atoms.join(peaks).join(nearby)
        heights = others.columns @ residual - charge(others.nodes)
        heights -= ban * moments.forbidden(others.nodes, scan)
        squares = np.append(np.vecdot(others.columns, others.columns), system.squares)
        gap, proven = system.judge(
            np.append(heights, scanned), squares, trial.weights, trial.objective, bool(moments)
        )
        wanted = heights[count : count + len(peaks.points)] > level
        return Verdict(gap, proven, peaks.points[wanted])

    def narrowed(self, trial: Trial, verdict: Verdict, nearby: Sample) -> Verdict:
        """The verdict without the excuse of huge columns' rounding error."""
        system, gap = self.system, verdict.gap
        tilts = system.tilts(trial.residual, self.target, trial.weights.sum())
        while not system.is_narrow(gap, trial.objective, self.target):
            if (tilt := next(tilts, None)) is None:
                return verdict._replace(gap=gap, converged=False)
            tilted = trial._replace(residual=trial.residual + tilt)
            gap = min(gap, self.survey(tilted, nearby).gap + float(tilt @ tilt))
        return verdict._replace(gap=gap)

    def ladders(self, centres: Floats) -> Sample:
        """Points on both sides of each centre along each axis, at all scales below a cell."""
        rungs = np.outer([-1, 1], 0.6 ** np.arange(_RUNGS)).reshape(-1, 1, 1)
        points = centres[:, None, None] + rungs * np.diag(self.system.interpolant.spacing)
        return self.sample(points.reshape(-1, centres.shape[1]).clip(0.0, 1.0))

    def at_edges(self, atoms: Sample) -> Sample:
        """The atoms, each moved along an axis to every edge of a moment that is within a cell."""
        if not (self.moments and any(map(len, self.system.setup.edges))):
            return atoms.take(slice(0))
        system, axes, parts = self.system, Axes(self.system.setup.box), []
        for axis, edges in enumerate(system.setup.edges):
            moved = atoms.nodes.repeat(len(edges), axis=0)
            moved[:, axis] = np.tile(edges, len(atoms.nodes))
            steps = axes.points(moved)[:, axis] - atoms.points[:, axis].repeat(len(edges))
            parts.append(moved[np.abs(steps) <= system.interpolant.spacing[axis]])
        if not len(nodes := np.unique(np.concatenate(parts), axis=0)):
            return atoms.take(slice(0))
        self.evaluations += len(nodes)
        return Sample(axes.points(nodes), nodes, *system.evaluate(nodes))

    def cells_apart(self, points: Floats, others: Floats) -> Floats:
        """The distance of every pair, in cells of the scan, along the axis where it is greatest."""
        return np.abs((points[:, None] - others) / self.system.interpolant.spacing).max(axis=2)
