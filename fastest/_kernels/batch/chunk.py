"""Whiten, solve, certify and sum up each curve of a chunk, or leave it to the general route."""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.batch.adaptive import (
    Polynomials,
    Slider,
    atoms_freedom,
    certify_between,
    list_atoms,
    new_slider,
    solve_between,
)
from fastest._kernels.batch.curve import (
    Curve,
    Options,
    new_curve,
    orient,
    read,
    settle,
)
from fastest._kernels.batch.density import Roughness, Smoother, move_smoother, new_smoother, pack
from fastest._kernels.batch.gram import (
    Design,
    Solver,
    certify,
    forget,
    is_reliable,
    new_solver,
    restart,
    solve,
    target_squares,
)
from fastest._kernels.batch.noise import ABSOLUTE, idle
from fastest._kernels.batch.nuisance import (
    Lattice,
    Profile,
    Tables,
    descend,
    error_at,
    new_profile,
    rise_near,
    scan,
    solve_at,
)
from fastest._kernels.batch.vectors import zeros
from fastest._kernels.fit.residuals import WORK_ROWS, diagnose
from fastest._kernels.jit import kernel, lean, piece
from fastest._types import Bools, Floats, Ints

_LEAST, _MOST = 1e-200, 1e200  # Squares beyond these are too near to underflow or overflow.
_PLAINLY = 3.0  # A scan's rise of this many times the limit needs no closer look.
_TRUSTED = 3e-3  # The polynomials' error may be this share of the residual's length.


class Job(NamedTuple):
    options: Options
    tables: Tables
    nodes: int
    terms: int
    simplex: bool
    scales: Floats
    marks: Floats  # Two rows of 0 and 1: the nodes on the bounds, and those that data cannot see.
    walks: Ints
    poor: float  # A fit that leaves this share of the squares may have data of the wrong sign.
    far: float  # A nuisance parameter that can move by this share of its range,
    unnoticed: float  # for this many variances, is not determined.


class Results(NamedTuple):
    """An entry for each curve, as in `Estimates`. One whose size is 0 has no other."""

    sizes: Ints
    objective: Floats
    gap: Floats
    mass_on_bounds: Floats
    unseen: Floats
    mass: Floats
    phase: Floats
    sigma: Floats
    rss: Floats
    misfit: Floats
    symptom: Ints
    place: Floats
    undetermined: Bools
    coefficients: Floats
    smoothing: Floats
    precisions: Floats  # May have no rows.
    positions: Floats  # Among the nodes. There is room for as many as any curve can have.
    weights: Floats


class _Scratch(NamedTuple):
    residuals: Floats
    data: Floats
    work: Floats
    outliers: Bools
    masses: Floats


@kernel
def fit_chunk(
    job: Job,
    lattice: Lattice | None,
    roughness: Roughness | None,
    polynomials: Polynomials | None,
    curves: tuple[Floats, Floats, Floats],
    out: Results,
) -> int:
    """`curves` has real parts, imaginary ones and sigma; the last two may have no columns.

    Each of the three options is None unless there is a nuisance parameter, smoothing, or adaptive
    nodes. Returns the number of atoms.
    """
    (_, width, length), count = job.tables.columns.shape, curves[0].shape[1]
    solver = new_solver(job.nodes, job.terms, job.simplex, job.scales, length)
    columns, rows = zeros(width, length), zeros(count, width)
    own = Design(columns, rows, zeros(width, width), np.zeros(width, np.bool_))
    work, outliers = np.zeros((WORK_ROWS, count)), np.zeros(count, np.bool_)
    scratch = _Scratch(np.zeros(count), np.zeros(count), work, outliers, np.zeros(job.nodes))
    profile, smoother = _profile(lattice, own), _smoother(roughness)
    slider = _slider(polynomials, job.terms, count)
    state = new_curve(job.options), solver, own, scratch
    return _fit_each(job, profile, smoother, slider, state, curves, out)


@piece
def _profile(lattice: Lattice | None, own: Design) -> Profile | None:
    if lattice is None:
        return None
    return new_profile(lattice, own.columns.ravel(), own.rows.ravel())


@piece
def _smoother(roughness: Roughness | None) -> Smoother | None:
    if roughness is None:
        return None
    return new_smoother(roughness)


@piece
def _slider(polynomials: Polynomials | None, terms: int, values: int) -> Slider | None:
    if polynomials is None:
        return None
    return new_slider(polynomials, terms, values)


@lean
def _fit_each(
    job: Job,
    profile: Profile | None,
    smoother: Smoother | None,
    slider: Slider | None,
    state: tuple[Curve, Solver, Design, _Scratch],
    curves: tuple[Floats, Floats, Floats],
    out: Results,
) -> int:
    (curve, solver, own, scratch), tables, atoms = state, job.tables, 0
    middle = len(tables.columns) // 2
    shared = Design(tables.columns[middle], tables.rows[middle], tables.grams[middle], tables.known)
    first = Design(shared.columns, shared.rows, own.gram, own.known)
    for k in range(len(out.sizes)):
        out.sizes[k] = 0
        if not read(curve, solver, curves[0][k], curves[1][k], curves[2][k]):
            continue
        forget(own)
        if job.options.phased:
            orient(curve, solver, first if curve.own[0] else shared)
        if smoother is not None:
            smoother.tried[0] = 0
            move_smoother(smoother, 0.0)
        if profile is None:
            if not settle(curve, solver, shared, first, smoother, None):
                continue
            if slider is not None:
                slider.size[0] = 0
                if not settle(curve, solver, shared, first, None, slider):
                    continue
            design, error = first if curve.own[0] else shared, 0.0
        else:
            start = scan(profile, tables, curve, solver, own)
            if smoother is not None:  # noqa: SIM102, as Numba drops only a bare test for None
                # The scan had no weights, and the smoothing is to be chosen near the end.
                if job.options.law.kind != ABSOLUTE:
                    place = descend(profile, tables, start, curve, solver, own, None, None)
                    start = place, start[1]
            out.place[k] = descend(profile, tables, start, curve, solver, own, smoother, None)
            if slider is not None:
                slider.size[0], start = 0, (out.place[k], start[1])
                out.place[k] = descend(profile, tables, start, curve, solver, own, None, slider)
            if math.isnan(out.place[k]):
                continue
            design, error = own, error_at(profile, out.place[k], solver)
        used = float(solver.size[0] - job.terms)
        positions, weights = out.positions[atoms:], out.weights[atoms:]
        if slider is None:
            size = _list_members(solver, scratch.masses, positions, weights)
        if smoother is not None:
            objective, gap, proven = certify(solver, design, smoother.penalty, 1.0)
            used = min(used, pack(smoother, out.smoothing[k]))
        elif slider is not None:
            objective, (gap, proven) = solver.squares[0], certify_between(slider, solver)
            proven &= is_reliable(solver, objective, gap)
            size, used = list_atoms(slider, positions, weights), float(atoms_freedom(slider))
        else:
            objective, gap, proven = certify(solver, design, design.gram, 0.0)
        if not (proven and _LEAST < objective < _MOST):
            continue
        out.objective[k], out.gap[k], out.phase[k] = objective, min(gap, objective), curve.phase[0]
        used += (profile is not None) - job.simplex
        _sum_up_residuals(job, curve, solver, used, scratch, out, k)
        _sum_up_measure(job, solver, positions[:size], weights, out, k)
        squares = solver.squares[0]
        if error > _TRUSTED * math.sqrt(out.rss[k]) or _may_be_negated(job, solver, design):
            continue
        if profile is not None:
            allowed = job.unnoticed * (job.options.law.level or out.sigma[k]) ** 2
            out.undetermined[k] = _can_move(
                job, profile, slider, out.place[k], squares, allowed, state
            )
        out.sizes[k], atoms = size, atoms + size
    return atoms


@lean
def _sum_up_residuals(
    job: Job, curve: Curve, solver: Solver, used: float, scratch: _Scratch, out: Results, k: int
) -> None:
    """`used` is the measure's degrees of freedom."""
    residuals, data, rss = scratch.residuals, scratch.data, 0.0
    law, values = job.options.law, curve.noise.values
    for i in range(residuals.size):
        root, residual = math.sqrt(solver.precisions[i]), solver.target[i] - solver.fitted[i]
        residuals[i] = root * residual if root > 0 else math.nan
        data[i] = root * (values[i] + law.offset)
    for i in range(residuals.size):
        rss += (values[i] - solver.fitted[i]) ** 2 if solver.precisions[i] > 0 else 0.0
    freedom = curve.observed[0] - job.terms - used - idle(curve.noise, solver.fitted)
    out.rss[k], out.sigma[k] = rss, math.sqrt(solver.squares[0] / max(freedom, 1.0))
    out.misfit[k], out.symptom[k] = diagnose(
        residuals, data, job.walks, law.level, freedom, scratch.work, scratch.outliers
    )
    if len(out.precisions):
        for i in range(residuals.size):
            out.precisions[k, i] = solver.precisions[i]


@lean
def _list_members(solver: Solver, masses: Floats, positions: Floats, weights: Floats) -> int:
    """In the order of the nodes. Returns their number, and leaves `masses` at 0."""
    for member in range(solver.terms, solver.size[0]):
        masses[solver.members[member]] = solver.weights[member]
    count = 0
    for j in range(solver.nodes):
        positions[count], weights[count] = j, masses[j]
        count, masses[j] = count + (masses[j] > 0), 0.0
    return count


@lean
def _sum_up_measure(
    job: Job, solver: Solver, positions: Floats, weights: Floats, out: Results, k: int
) -> None:
    """It makes the weights sum to 1. An atom between two nodes has the marks that both have."""
    mass = on_bounds = unseen = 0.0
    for term in range(job.terms):
        out.coefficients[k, term] = solver.weights[term]
    for atom in range(positions.size):
        weight, low, high = weights[atom], int(positions[atom]), math.ceil(positions[atom])
        mass += weight
        on_bounds += weight * job.marks[0, low] * job.marks[0, high]
        unseen += weight * job.marks[1, low] * job.marks[1, high]
    for atom in range(positions.size):
        weights[atom] /= mass
    out.mass[k], out.mass_on_bounds[k], out.unseen[k] = mass, on_bounds / mass, unseen / mass


@lean
def _may_be_negated(job: Job, solver: Solver, design: Design) -> bool:
    """Whether −target fits far better. It uses up the solver's fit."""
    left = solver.squares[0]
    if not job.terms and left <= job.poor * target_squares(solver):
        return False
    for i in range(solver.target.size):
        solver.target[i] = -solver.target[i]
    restart(solver)
    flipped = solve(solver, design, design.gram, 0.0, False)
    for i in range(solver.target.size):
        solver.target[i] = -solver.target[i]
    return not flipped >= job.poor * left


@lean
def _can_move(
    job: Job,
    profile: Profile,
    slider: Slider | None,
    place: float,
    squares: float,
    allowed: float,
    state: tuple[Curve, Solver, Design, _Scratch],
) -> bool:
    """Whether the nuisance parameter can be far from this place, for a rise that is `allowed`."""
    (curve, solver, own, _), last = state, len(job.tables.columns) - 1
    for far in (round(place - job.far * last), round(place + job.far * last)):
        if not 0 <= far <= last or rise_near(profile, far) > _PLAINLY * allowed / squares:
            continue
        restart(solver)
        there = solve_at(job.tables, far, curve, solver, own)
        if slider is not None:
            slider.size[0] = 0
            design = Design(job.tables.columns[far], own.rows, own.gram, own.known)
            there = solve_between(slider, solver, design)
        if there <= squares + allowed:
            return True
    return False
