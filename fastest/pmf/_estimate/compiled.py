"""Whole chunks in one kernel, for a real model on a few fixed nodes, or a smooth one on a line.

The kernel leaves any curve that it cannot prove optimal, or that needs a message, to `estimate`.
"""

from dataclasses import dataclass, field

import numpy as np

from fastest._kernels.batch.adaptive import Polynomials
from fastest._kernels.batch.chunk import Job, Results, fit_chunk
from fastest._kernels.batch.curve import Options
from fastest._kernels.batch.density import Roughness
from fastest._kernels.batch.noise import ABSOLUTE, POISSON, RELATIVE, RICIAN, Law
from fastest._kernels.batch.nuisance import Lattice
from fastest._kernels.fit.confirm import SPARE
from fastest._types import TINY, Bools, Floats, Ints
from fastest.pmf._diagnostics import faint, walks
from fastest.pmf._estimate.curves import Curves
from fastest.pmf._estimate.estimates import Estimates, may_vanish, out_of_sight
from fastest.pmf._estimate.linear import POOR
from fastest.pmf._estimate.outer import NEARLY_SETTLED, SETTLED, TUNING_ROUNDS
from fastest.pmf._estimate.profile import FAR, UNNOTICED
from fastest.pmf._estimate.smoothing import packed_width
from fastest.pmf._estimate.tables import (
    CELLS,
    finest_scan,
    free_nuisance,
    in_lanes,
    lattice_of,
    polynomials_of,
    rice_of,
    roughness_of,
    tables_of,
)
from fastest.pmf._problem.box import lattice as unit_lattice
from fastest.pmf._problem.noise import FLOOR_OF_GREATEST, FLOOR_OF_LEAST
from fastest.pmf._problem.problem import Problem

_NOISES = {"absolute": ABSOLUTE, "poisson": POISSON, "relative": RELATIVE, "rician": RICIAN}
_MOST_COLUMNS = 512  # Beyond this, a search from coarse to fine is faster.
_MOST_ENTRIES = 2**24  # Of the tables, which then take about 130 MB
_PATTERNS = 4096  # Of gaps, whose default bounds are remembered


def _is_suitable(problem: Problem) -> bool:
    data, domain = problem.sets[0], problem.domain
    if len(problem.sets) > 1 or problem.moments or len(free_nuisance(problem)) > 1:
        return False
    if domain.nodes is None and len(domain.log) > 1:
        return False
    noise, baseline = data.noise, data.baseline
    if noise.kind not in _NOISES or noise.robust or noise.covariance is not None:
        return False
    if problem.forwards[0].reduced or baseline.lines is not None or problem.sample.is_complex[0]:
        return False
    if problem.smoothing is not None:
        mesh = problem.domain.mesh[0]
        if len(mesh.lines) > 1 or mesh.coarser:
            return False
    return problem.solver in ("auto", "active-set") and (data.scale or 1.0) > 0


def _is_small(problem: Problem, nodes: Floats) -> bool:
    (data,), places = problem.sets, CELLS if free_nuisance(problem) else 1
    columns = len(nodes) + data.baseline.count
    entries = places * columns * (2 * data.seen.size + columns)
    return columns <= _MOST_COLUMNS and entries <= _MOST_ENTRIES


@dataclass
class Compiled:
    """All that the kernel needs. It pickles, so that all workers have the same bits."""

    problem: Problem
    job: Job
    lattice: Lattice | None
    roughness: Roughness | None
    polynomials: Polynomials | None
    may_vanish: bool
    _same_bounds: dict[bytes, bool] = field(default_factory=dict)

    def fit(self, curves: Curves) -> tuple[Estimates, Bools]:
        """Estimates for all the curves, and which of them are valid. The others have no atoms."""
        values, job = curves.values, self.job
        nothing = np.empty((len(values), 0))
        real = np.ascontiguousarray(values.real)
        imaginary = values.imag.copy() if job.options.phased else nothing
        if self.problem.domain.default_bounds and (moved := self._move_bounds(curves)).size:
            real = real.copy()
            real[moved] = np.nan
        sigma = nothing if curves.sigma is None else np.ascontiguousarray(curves.sigma)
        if curves.sigma is not None:
            law = job.options.law._replace(level=1.0)
            job = job._replace(options=job.options._replace(law=law))
        out = self._room(len(values))
        options = self.lattice, self.roughness, self.polynomials
        atoms = fit_chunk(job, *options, (real, imaginary, sigma), out)
        out = out._replace(positions=out.positions[:atoms], weights=out.weights[:atoms])
        if self.may_vanish and atoms:
            self._find_unseen(out, job.options.law.level)
        return self._estimates(out), out.sizes > 0

    def _move_bounds(self, curves: Curves) -> Ints:
        """The curves whose own gaps change the default bounds, and so the nodes."""
        gaps = np.isnan(curves.values) & self.problem.sets[0].seen.ravel()
        moved, known = [], self._same_bounds
        for k in np.unique(np.flatnonzero(gaps) // gaps.shape[1]).tolist():
            if (same := known.get(pattern := gaps[k].tobytes())) is None:
                try:
                    same = self.problem.for_curve(curves.values[k], None) is self.problem
                except ValueError:
                    same = False
                if len(known) < _PATTERNS:
                    known[pattern] = same
            if not same:
                moved.append(k)
        return np.array(moved, np.int64)

    def _room(self, count: int) -> Results:
        atoms = count * (2 * self.job.nodes + SPARE if self.polynomials else self.job.nodes) + 1
        kinds = {"sizes": np.int64, "symptom": np.int64, "undetermined": bool}
        arrays = {name: np.zeros(count, kinds.get(name, float)) for name in Results._fields}
        arrays |= {
            "coefficients": np.zeros((count, self.job.terms)),
            "smoothing": np.full((count, packed_width(self.problem.smoothing)), np.nan),
            "precisions": np.zeros((count * self.may_vanish, self.job.walks.shape[2])),
            "positions": np.empty(atoms),
            "weights": np.empty(atoms),
        }
        return Results(**arrays)

    def _find_unseen(self, out: Results, level: float) -> None:
        """From the atoms' columns, whitened for each curve."""
        fitted, job = np.flatnonzero(out.sizes), self.job
        owners, sizes = fitted.repeat(out.sizes[fitted]), out.sizes[fitted]
        tables = job.tables.columns[..., : out.precisions.shape[1]]
        roots = np.sqrt(out.precisions)
        nearest = np.round([out.place[owners], out.positions]).astype(int)
        columns = tables[*nearest] * roots[owners]
        if job.terms:
            terms = tables[0, job.nodes : job.nodes + job.terms].T * roots[..., None]
            basis = np.linalg.qr(terms)[0][owners]
            columns -= np.einsum("ank,ak->an", basis, np.einsum("ank,an->ak", basis, columns))
        noise = np.full(len(fitted), level) if level else out.sigma[fitted]
        low = faint(columns, out.weights * out.mass[owners], sizes, noise)
        out.unseen[:] = np.bincount(owners, out.weights * low, len(out.sizes))

    def _estimates(self, out: Results) -> Estimates:
        problem, count = self.problem, len(out.sizes)
        if self.polynomials is None:
            places = out.positions.astype(np.int64)
            nodes = problem.sample.nodes.take(places, axis=0)
        else:
            places = np.zeros(len(out.positions), np.int64)
            nodes = problem.domain.box.nodes(out.positions[:, None] / (self.job.nodes - 1))
        nuisance = np.tile(np.array(problem.values, float), (count, 1))
        undetermined = np.zeros(nuisance.shape, bool)
        for j in free_nuisance(problem):
            nuisance[:, j] = [problem.nuisance[j].value(x) for x in (out.place / CELLS).tolist()]
            undetermined[:, j] = out.undetermined
        scale = problem.sets[0].scale
        phase = np.angle(np.exp(1j * out.phase)) if problem.phased[0] else out.phase
        return Estimates(
            errors=np.full(count, ""),
            sizes=out.sizes,
            objective=out.objective,
            gap=out.gap,
            converged=out.sizes > 0,
            mass_on_bounds=out.mass_on_bounds,
            unseen=out.unseen,
            evaluations=np.full(count, self.job.nodes * len(self.job.tables.columns)),
            coefficients=out.coefficients,
            smoothing=out.smoothing,
            nuisance=nuisance,
            undetermined=undetermined,
            scale=(np.full(count, scale) if scale else out.mass)[:, None],
            phase=phase[:, None],
            sigma=out.sigma[:, None],
            rss=out.rss[:, None],
            misfit=out.misfit[:, None],
            symptom=out.symptom[:, None],
            nodes=nodes,
            weights=out.weights,
            places=places,
        )


def compiled(problem: Problem) -> Compiled | None:
    """None if the kernel does not take such curves."""
    if not _is_suitable(problem):
        return None
    (data,), domain, nodes, scan = problem.sets, problem.domain, problem.sample.nodes, None
    spread = 1.0 if data.noise.pointwise is None else data.noise.pointwise
    precisions = in_lanes(data.seen.ravel() / spread**2)
    try:
        if domain.nodes is None:
            if (scan := finest_scan(problem)) is None:
                return None
            nodes = domain.box.nodes(unit_lattice(scan.counts))
        if not _is_small(problem, nodes):
            return None
        tables = tables_of(problem, nodes, precisions)
    except Exception:  # The model is the user's. If it fails somewhere, each curve will say so.
        return None
    law = Law(
        _NOISES[data.noise.kind],
        data.noise.level or 0.0,
        float(data.baseline.offset.real),
        (FLOOR_OF_LEAST, FLOOR_OF_GREATEST),
        rice_of(data.noise.kind == "rician"),
    )
    options = Options(precisions, law, problem.phased[0], SETTLED, NEARLY_SETTLED, TUNING_ROUNDS)
    squares = tables.grams.diagonal(axis1=1, axis2=2).max(axis=0)[: len(nodes)]
    lengths = np.sqrt(squares / precisions.max())
    scales = np.zeros(tables.grams.shape[1])
    scales[: len(nodes)] = (lengths > 0) / np.maximum(lengths, TINY)
    marks = np.array([domain.box.faces(nodes) > 0, out_of_sight(problem, nodes)], float)
    everywhere = np.ones(data.seen.shape, bool)
    ways = walks(data.model.coordinates(data.times, everywhere.shape), everywhere)
    shape = len(nodes), data.baseline.count, data.scale is not None
    job = Job(options, tables, *shape, scales, marks, ways, POOR, FAR, UNNOTICED)
    roughness = None
    if problem.smoothing is not None and (roughness := roughness_of(problem, tables)) is None:
        return None
    lattice = lattice_of(tables) if free_nuisance(problem) else None
    polynomials = polynomials_of(scan, tables) if scan else None
    return Compiled(problem, job, lattice, roughness, polynomials, may_vanish(problem))
