"""The whitened, stacked least-squares problem, which curves with the same weights share."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastest._types import Bools, Floats, Values
from fastest.pmf._problem.data import DataSet
from fastest.pmf._problem.problem import Problem
from fastest.pmf._problem.sample import Sample, side_by_side
from fastest.pmf._problem.whitening import Whitener
from fastest.pmf.models._forward import Reduction

_EXPLAINED = 1e-14  # Of the data's greatest value. Free terms that fit them leave this much.
_CANCELLED = 1e-15  # Of a sum of squares, when another is subtracted from it.
_ERROR_MARGIN = 4.0  # The scan only estimates the error of a model's values.


class Weighting(NamedTuple):
    """How one set's rows enter: which are `observed`, and their `spread` as `Whitener` takes it.

    Among several sets, the rows are also divided by the noise's `level`, and the set's scale is
    `ratio` times the common one. The noise's `bias` is taken from the values.
    """

    observed: Bools | None
    spread: Floats | None
    level: float = 1.0
    ratio: float = 1.0
    bias: Floats | float = 0.0


def weighting(data: DataSet, values: Values | None = None, mean: Values | None = None) -> Weighting:
    """For a set's flat values, under the noise that this mean implies; or for the usual curve."""
    observed = data.seen.ravel() if values is None else ~np.isnan(values)
    spread, bias = data.noise.spread(values, mean), data.noise.bias(values, mean)
    return Weighting(None if observed.all() else observed, spread, bias=bias)


class Rows(NamedTuple):
    """One set's block of the stacked problem."""

    data: DataSet
    weighting: Weighting
    whitener: Whitener
    reduction: Reduction


class Targets(NamedTuple):
    """A row for each curve, measured in its own unit.

    `outside` has the squares of the whitened data that lie outside the span of reduced columns.
    """

    values: Floats
    units: Floats
    outside: Floats


class LeastSquares:
    """Minimise ‖Σ weight · column(node) − target‖², with weights summing to 1 if `simplex`."""

    def __init__(self, problem: Problem, sample: Sample, weightings: Sequence[Weighting]) -> None:
        self.problem, self.sample = problem, sample
        self.box, self.moments, self.nodes = problem.domain.box, problem.moments, sample.nodes
        self.scale = next((data.scale for data in problem.sets if data.scale), None)
        self.simplex = self.scale is not None
        self.blocks = []
        for data, weights, forward, is_complex in zip(
            problem.sets, weightings, sample.forwards, sample.is_complex, strict=True
        ):
            whitener = data.baseline.whitener(weights.observed, weights.spread, is_complex)
            self.blocks.append(Rows(data, weights, whitener, forward.reduction(whitener)))
        # The dimension of the data, less that of the free terms
        self.freedom = sum(rows.whitener.freedom for rows in self.blocks)

    @property
    def sigma(self) -> float | None:
        """The standard deviation of the whitened noise, if it is known."""
        if not all(rows.data.noise.level for rows in self.blocks):
            return None
        first = self.blocks[0]
        return (first.data.noise.level or 0.0) / first.weighting.level

    @cached_property
    def model_error(self) -> float:
        """The relative error of the model's own values, where the scan shows any."""
        scan = self.sample.scan
        return _ERROR_MARGIN * scan.error if scan and scan.noisy else 0.0

    def targets(self, curves: Sequence[Values]) -> Targets:
        """From each set's values, with a row for each curve."""
        parts, outside = [], np.zeros(len(curves[0]))
        for rows, forward, values in zip(self.blocks, self.sample.forwards, curves, strict=True):
            shifted = values - (rows.data.baseline.offset + rows.weighting.bias)
            part = rows.reduction.targets(shifted)
            if rows.data.baseline.count:
                whole = np.abs(rows.whitener.weigh(values)).max(axis=1)
                part[np.abs(part).max(axis=1) <= _EXPLAINED * whole] = 0.0
            if forward.reduced:
                white, inside = rows.whitener(shifted), np.vecdot(part, part)
                rest = np.maximum(np.vecdot(white, white) - inside, 0.0) + _CANCELLED * inside
                outside += rest / rows.weighting.level**2
            parts.append(_times(part, 1 / rows.weighting.level))
        targets = side_by_side(parts)
        if self.scale is None:  # A power of two, which rounds nothing
            units = np.ldexp(1.0, np.frexp(np.abs(targets).max(axis=1))[1])
        else:
            units = np.full(len(targets), self.scale)
        return Targets(
            np.ascontiguousarray(targets / units[:, None]), units, outside / units / units
        )

    def weigh(self, curves: Sequence[Values]) -> Floats:
        """Each set's observed values over their noise, side by side, with nothing projected out."""
        pairs = zip(self.blocks, curves, strict=True)
        return side_by_side([_times(r.whitener.weigh(v), 1 / r.weighting.level) for r, v in pairs])

    def evaluate(self, nodes: Floats) -> tuple[Values, Floats]:
        """The raw columns at any (M, d) nodes, and the whitened ones."""
        raw = self.sample.evaluate(nodes)
        return raw, self.whitened(raw)

    def whitened(self, raw: Values) -> Floats:
        parts = []
        for k, (rows, part) in enumerate(zip(self.blocks, self.sample.split(raw), strict=True)):
            # A fitted scale would magnify a model's own error until it fitted the noise.
            if not self.simplex and (floor := self.sample.noise_floors[k]):
                part = part * (np.linalg.norm(part, axis=1, keepdims=True) > floor)
            factor = rows.weighting.ratio / rows.weighting.level
            parts.append(_times(rows.reduction.columns(part), factor))
        return side_by_side(parts)

    @cached_property
    def columns(self) -> Floats:
        """The whitened columns at `nodes`: the fixed ones, or those of the scan."""
        return self.whitened(self.sample.raw)

    @cached_property
    def squares(self) -> Floats:
        return np.vecdot(self.columns, self.columns)

    @cached_property
    def longest(self) -> float:
        """The length of the longest column."""
        return float(self.squares.max()) ** 0.5


def _times(values: Floats, factor: float) -> Floats:
    """Spares a copy of what may be the largest array of the fit."""
    return values if factor == 1 else values * factor
