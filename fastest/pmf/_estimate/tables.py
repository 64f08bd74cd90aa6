"""What the curves of a compiled batch share: the model's values, the penalty and Rice's law."""

from functools import cache
from typing import Any

import numpy as np

from fastest._kernels.batch.adaptive import Polynomials
from fastest._kernels.batch.density import Roughness
from fastest._kernels.batch.nuisance import ORDER, Lattice, Tables
from fastest._kernels.batch.rice import MIDDLE, STRETCH, TERMS, Rice
from fastest._kernels.lanes import LANES
from fastest._kernels.memory import aligned_zeros
from fastest._types import TINY, Floats
from fastest.pmf._estimate.density import LENGTH, ON_BOUND, SOFTENING, STIFFNESS, TAIL, Density
from fastest.pmf._estimate.minima import RESOLVED
from fastest.pmf._problem import rice
from fastest.pmf._problem.least_squares import LeastSquares, weighting
from fastest.pmf._problem.problem import Problem
from fastest.pmf._problem.scan import Scan

CELLS, _STRIDE = 192, 32  # Of the lattice of a nuisance parameter's values, and of its first scan
# The polynomials' error, over the difference of their order. This much is reached at a kink.
_OF_DIFFERENCE = 0.04
_EXACT = 1e-9  # A scan with more error would leave most curves too wide a gap.
_ROUNDS = 60  # Of a search for atoms. A curve that needs more goes the general route.
_CELLS_FOR_GAINS = 12  # They change slowly, and the weight depends on them little.


def free_nuisance(problem: Problem) -> list[int]:
    return [j for j, one in enumerate(problem.nuisance) if one.free]


def in_lanes(values: Floats) -> Floats:
    """A copy that is filled up with zeros to multiples of LANES."""
    out = aligned_zeros(*map(_whole_lanes, values.shape))
    out[tuple(map(slice, values.shape))] = values
    return out


def finest_scan(problem: Problem) -> Scan | None:
    """Of those at the nuisance parameter's values, with the greatest error of any.

    None unless all are so exact that their polynomials can stand for the model.
    """
    scans = []
    for one in _along_lattice(problem, CELLS):
        scan = one.sample.scan
        if scan is None or scan.noisy or scan.error > _EXACT or any(one.sample.noise_floors):
            return None
        scans.append(scan._replace(columns=scan.columns[:0]))
    finest = max(scans, key=lambda scan: scan.counts[0])
    return finest._replace(error=max(scan.error for scan in scans))


def polynomials_of(scan: Scan, tables: Tables) -> Polynomials:
    peak = float(np.abs(tables.columns[:, : scan.counts[0]]).max())
    return Polynomials(np.zeros((1, 1)), scan.counts, scan.order, scan.error, peak, _ROUNDS)


def tables_of(problem: Problem, nodes: Floats, precisions: Floats) -> Tables:
    """A fixed scale is part of the columns."""
    (data,) = problem.sets
    places, count, size = _along_lattice(problem, CELLS), len(nodes), data.seen.size
    width = _whole_lanes(count + data.baseline.count)
    columns = aligned_zeros(len(places), width, len(precisions))
    rows, grams = aligned_zeros(len(places), size, width), aligned_zeros(len(places), width, width)
    columns[:, count : count + data.baseline.count, :size] = data.baseline.terms.real
    for k, (table, one) in enumerate(zip(columns, places, strict=True)):
        raw = problem.sample.raw if one is problem else one.forwards[0].columns(nodes)
        table[:count, :size] = raw * (data.scale or 1.0)
        rows[k], grams[k] = table.T[:size], (table * precisions) @ table.T
    return Tables(columns, rows, grams, np.ones(width, bool))


def lattice_of(tables: Tables) -> Lattice:
    columns, rows = (table.reshape(CELLS + 1, -1) for table in (tables.columns, tables.rows))
    errors = np.empty((CELLS + 1, tables.grams.shape[1]))
    for j in range(tables.grams.shape[1]):
        differences = np.diff(tables.columns[:, j], ORDER, axis=0)
        errors[:, j] = np.pad(np.sqrt(np.vecdot(differences, differences)), ORDER // 2, "edge")
    stride = _STRIDE
    while stride > 1 and _greatest_turn(columns[::stride]) > RESOLVED:
        stride //= 2
    return Lattice(columns, rows, _OF_DIFFERENCE * errors, stride)


def roughness_of(problem: Problem, tables: Tables) -> Roughness | None:
    """None if the kernel cannot smooth as `Density` would."""
    (mesh, order), data = problem.domain.mesh, problem.sets[0]
    densities = [
        Density(LeastSquares(one, one.sample, [weighting(data)]))
        for one in _along_lattice(problem, _CELLS_FOR_GAINS)
    ]
    if any(density.needs_survey for density in densities):
        return None
    bases = [density.finest for density in densities]
    gains = np.full((len(bases), len(order)), TINY)
    for row, basis in zip(gains, bases, strict=True):
        row[: len(basis.gains)] = basis.gains
    units = np.array([basis.unit for basis in bases]) * (data.scale or 1.0)
    if len(bases) > 1:
        from scipy.interpolate import PchipInterpolator

        known, wanted = np.linspace(0, 1, len(bases)), np.linspace(0, 1, CELLS + 1)
        units = PchipInterpolator(known, units)(wanted)
        gains = np.exp(PchipInterpolator(known, np.log(gains.clip(max=1 / TINY)))(wanted))
    bends, cells = np.zeros((mesh.bends.shape[0], tables.grams.shape[1])), np.empty(len(order))
    bends[:, order], cells[order] = mesh.bends.toarray(), mesh.cells
    places = np.lib.stride_tricks.sliding_window_view(order, 3).astype(np.int64, order="C")
    weight = problem.smoothing if isinstance(problem.smoothing, float) else np.nan
    stencils, even = np.take_along_axis(bends, places, 1), in_lanes(bends.T @ bends)
    gains = np.ascontiguousarray(gains)
    straight = (cells * [np.ones(len(order)), mesh.lines[0][order.argsort()]]).T
    unbend = np.c_[straight, np.linalg.pinv(bends[:, : len(order)])]
    unbend = in_lanes(np.pad(unbend, (0, len(even) - len(unbend))))
    shape = STIFFNESS, TAIL, SOFTENING * problem.softened, ON_BOUND
    return Roughness(places, stencils, cells, even, unbend, units, gains, weight, LENGTH, shape)


@cache
def rice_of(is_needed: bool) -> Rice:
    """Its series stay empty for other noise, which then need not import SciPy's functions."""

    def functions(u: Floats) -> Any:  # NumPy's types allow only for one function at a time.
        x = MIDDLE * (1 + u) / (1 - u)
        _, slope, deviation = rice.moments(np.sqrt(x))
        return np.transpose([deviation**2, x / slope**2 - x, rice.information(x / STRETCH)])

    series = np.empty((0, TERMS))
    if is_needed:
        series = np.polynomial.chebyshev.chebinterpolate(functions, TERMS - 1).T.copy()
    return Rice(series, rice.CAUTION, rice.DETECTABLE, rice.STEPS, rice.FIRST_STEPS)


def _whole_lanes(count: int) -> int:
    return -(-count // LANES) * LANES


def _along_lattice(problem: Problem, cells: int) -> list[Problem]:
    """The problem at evenly spread values of its free nuisance parameter, if it has one."""
    for j in free_nuisance(problem):
        values = np.tile(problem.values, (cells + 1, 1))
        values[:, j] = [problem.nuisance[j].value(k / cells) for k in range(cells + 1)]
        return [problem.at(row) for row in values]
    return [problem]


def _greatest_turn(tables: Floats) -> float:
    """The distance between neighbours, once all have a length of 1."""
    units = tables / (np.linalg.norm(tables, axis=1, keepdims=True) + TINY)
    return float(np.linalg.norm(np.diff(units, axis=0), axis=1).max())
