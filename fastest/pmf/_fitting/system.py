"""The least-squares problem in whitened coordinates, which curves with the same noise share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastest._kernels.weights.certificate import ROUNDING, judge
from fastest._types import Bools, Floats, Ints
from fastest.pmf._fitting.diagnostics import Walk, walks
from fastest.pmf._fitting.factored import Factored
from fastest.pmf._fitting.forward import Reduction, Values
from fastest.pmf._fitting.knots import Ladder
from fastest.pmf._fitting.scan import Interpolant, Proposal
from fastest.pmf._fitting.setup import Setup
from fastest.pmf._fitting.whitening import Whitener
from fastest.pmf._solve import Solution, solve_from
from fastest.pmf._weights.compression import compression_of
from fastest.pmf._weights.dense import nearest_weights
from fastest.pmf._weights.matrix import Matrix

_HUGE = 100.0  # All the mass at such a column would make this many times the data.


class Atoms(NamedTuple):
    """The answer for one target: nodes, their positive weights, and the model's columns there."""

    nodes: Floats
    weights: Floats
    raw: Values
    gap: float
    converged: bool
    evaluations: int  # Beyond those that all curves share.
    places: Ints  # Among the fixed nodes; 0 for adaptive ones.


@dataclass
class System:
    """Minimise ‖Σ weight · columns(node) − target‖², with weights summing to 1 if `simplex`."""

    setup: Setup
    whitener: Whitener

    @cached_property
    def simplex(self) -> bool:
        return self.setup.scale is not None

    @property
    def rough(self) -> bool:
        return self.setup.scan is not None and self.setup.scan.rough

    @cached_property
    def model_error(self) -> float:
        """The relative error of the model's own values, where the scan shows any."""
        scan = self.setup.scan
        return 4 * scan.error if scan and scan.noisy else 0.0

    @cached_property
    def seen(self) -> Bools:
        """Which of the data these curves have, in the data's shape."""
        forward, observed = self.setup.forward, self.whitener.observed
        seen = np.ones(forward.size, bool) if forward.needed is None else forward.needed.copy()
        if observed is not None:
            seen[seen] = observed
        return seen.reshape(forward.shape)

    @cached_property
    def walks(self) -> list[Walk]:
        return walks(self.setup.forward.t, self.seen, isinstance(self.setup.forward, Factored))

    @cached_property
    def reduction(self) -> Reduction:
        return self.setup.forward.reduction(self.whitener)

    def targets(self, data: Values) -> tuple[Floats, Floats]:
        """The target of each row of data, and the unit in which it is measured."""
        targets = self.reduction.targets(data - self.setup.baseline.offset)
        if self.setup.baseline.count:  # Data that the free terms explain leave rounding error.
            whole = np.abs(self.whitener.weigh(data)).max(axis=1)
            targets[np.abs(targets).max(axis=1) <= 1e-14 * whole] = 0.0
        if self.setup.scale is None:
            units = np.ldexp(1.0, np.frexp(np.abs(targets).max(axis=1))[1])
        else:
            units = np.full(len(data), self.setup.scale)
        return np.ascontiguousarray(targets / units[:, None]), units

    def outside(self, data: Values, targets: Floats, units: Floats) -> Floats:
        """The squares that each target leaves out, as those of a separable model do."""
        white = self.whitener(data - self.setup.baseline.offset) / units[:, None]
        return np.maximum(np.vecdot(white, white) - np.vecdot(targets, targets), 0.0)

    def evaluate(self, nodes: Floats) -> tuple[Values, Floats]:
        """The model's own columns at any (M, d) nodes, and the whitened ones."""
        raw = self.setup.forward.columns(nodes)
        return raw, self._whitened(raw)

    @cached_property
    def columns(self) -> Floats:
        """The whitened columns at `setup.nodes`: the fixed nodes, or the scan."""
        return self._whitened(self.setup.raw)

    def _whitened(self, raw: Values) -> Floats:
        """A fitted scale would magnify static until it fitted the noise, so that counts as 0."""
        if not self.simplex and self.setup.static:
            raw = raw * (np.linalg.norm(raw, axis=1, keepdims=True) > self.setup.static)
        return self.reduction.columns(raw)

    @cached_property
    def squares(self) -> Floats:
        return np.vecdot(self.columns, self.columns)

    @cached_property
    def longest(self) -> float:
        """The greatest of `squares`."""
        return float(self.squares.max())

    @cached_property
    def matrix(self) -> Matrix:
        return Matrix("the model's values", self.columns.T)

    @cached_property
    def ladder(self) -> Ladder:
        return Ladder(self.setup, self.matrix, self.squares, self.whitener.freedom)

    @cached_property
    def interpolant(self) -> Interpolant:
        scan = self.setup.scan
        assert scan is not None
        corner, spacing = np.zeros((1, len(scan.counts))), 1 / (scan.counts - 1)
        return Interpolant(
            self.columns, corner, spacing, scan.counts, scan.order, scan.error, scan.rough
        )

    def proposals(self, targets: Floats) -> list[Proposal]:
        """Each target's best measure on the scan's interpolant."""
        if self._compressed is None:
            return self.interpolant.best(targets, self.simplex)
        interpolant, basis = self._compressed
        short = targets @ basis.T
        found = interpolant.best(short, self.simplex)
        residuals = targets - (short - [proposal.residual for proposal in found]) @ basis
        return [Proposal(*one[:3], rest) for one, rest in zip(found, residuals, strict=True)]

    @cached_property
    def _compressed(self) -> tuple[Interpolant, Floats] | None:
        """The interpolant at its numerical rank, and its basis, if enough curves share them."""
        if (
            not self.setup.many
            or self.setup.noise.follows_mean
            or self.whitener.observed is not None
        ):
            return None
        basis = compression_of(self.matrix).basis.T
        if not 0 < 1.5 * len(basis) < basis.shape[1]:
            return None
        return self.interpolant._replace(columns=self.columns @ basis.T), basis

    def solve(
        self, matrix: Matrix, nodes: Floats, targets: Floats, start: Floats | None = None
    ) -> Solution:
        """The best weights for the columns of these nodes, within the known moments."""
        setup = self.setup
        scale = 1.0 if self.simplex else "fit"
        constraints = setup.moments.constraints(nodes)
        return solve_from(matrix, targets, start, scale, None, constraints, setup.solver, 1)

    def judge(
        self,
        heights: Floats,
        squares: Floats,
        weights: Floats,
        objective: float,
        held: bool = False,
    ) -> tuple[float, bool]:
        """The gap and its verdict, from columns' products with the residual and with themselves.

        `weights` belong to the first columns. A fitted scale makes up for any faintness, unless it
        is `held` by moments. So a short column then counts as if it had the atoms' mean length.
        """
        padded, errors = np.zeros(len(heights)), np.zeros(len(heights))
        padded[: len(weights)] = weights
        if not (self.simplex or held) and len(weights):
            usual = float(padded @ (lengths := np.sqrt(squares))) / weights.sum()
            heights = heights * np.maximum(usual / (lengths + 1e-100 * usual), 1.0)
            squares = np.maximum(squares, usual * usual)
        if self.model_error:
            errors += self.model_error * np.sqrt(squares * objective)
        return judge(-heights, squares, errors, padded, objective, 0.0, self.simplex)

    def is_narrow(self, gap: Any, objective: Any, target: Floats) -> Any:
        """`judge` excuses each column's rounding error, and that of a huge one is no proof."""
        squares = np.vecdot(target, target)
        inexact = 1e-12 * squares + 16 * self.model_error * np.sqrt(squares * objective)
        return np.minimum(gap, objective) <= 1e-6 * objective + inexact

    def tilts(self, residual: Floats, target: Floats, mass: float) -> Iterator[Floats]:
        """Ever larger steps away from the huge columns. The first just outweighs rounding error.

        The residual gives a valid gap after any step, but for that step's square.
        """
        size, misfit = np.linalg.norm(target), np.linalg.norm(residual)
        lengths = np.sqrt(self.squares)
        if not (huge := mass * lengths > _HUGE * size).any():
            return
        units = self.columns[huge] / lengths[huge, None]
        nearest_weights(units, np.zeros(len(target)), True, shares := np.zeros(len(units)))
        centre = shares @ units  # It has a product of at least its square with each of them.
        error = ROUNDING * size + (1e-9 * misfit / size + 2 * self.model_error) * misfit
        for strength in (1.0, 1e2, 1e4):
            yield -strength * error / max(float(centre @ centre), 1e-6) * centre


_USUAL: WeakKeyDictionary[Setup, System] = WeakKeyDictionary()


def system_for(setup: Setup, curve: Values, mean: Values | None = None) -> System:
    """For curves with the gaps of this one, and the noise that its mean implies."""
    missing, spread = np.isnan(curve), setup.noise.spread(curve, mean)
    if missing.any() or spread is not setup.noise.spread():
        return _new_system(setup, ~missing if missing.any() else None, spread)
    return usual_system(setup)


def usual_system(setup: Setup) -> System:
    """For curves without gaps of their own. It is kept for as long as the setup."""
    if setup not in _USUAL:  # Of a twin, or the system would keep its own key alive.
        _USUAL[setup] = _new_system(setup.but(), None, setup.noise.spread())
    return _USUAL[setup]


def _new_system(setup: Setup, observed: Bools | None, spread: Floats | None) -> System:
    baseline = setup.baseline
    if setup.is_complex:
        baseline = replace(baseline, terms=baseline.terms.astype(complex))
    return System(setup, baseline.whitener(setup.forward.needed, observed, spread))
