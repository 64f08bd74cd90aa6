"""Adaptive nodes without derivatives: for rough models, and for known moments."""

import numpy as np

from fastest._types import TINY, Floats, Ints
from fastest.pmf._estimate.grid import best_weights
from fastest.pmf._estimate.search import Points, Search, Trial, Verdict
from fastest.pmf._problem.scan import resolves
from fastest.pmf._weights.dense import nearest_weights
from fastest.pmf._weights.matrix import Matrix

_ROUNDS, _CLIMBS, _RESTARTS = 60, 8, 4
# Spacings in cells of the scan: the first; that from which on a smooth model's gap is trusted; the
# last; and the distance at which atoms are one for a climb.
_COARSEST, _TRUSTED, _FINEST, _SAME = 0.5, 1e-3, 1e-6, 1e-5
# The widths of clusters, in cells. Between its kinks a rough model may be linear, so that atoms
# many cells apart act as one.
_CLUSTERS, _CLUSTERS_IF_ROUGH = (0.25, 1e-2, 1e-3, 1e-4, 1e-5), (256.0, 64.0, 16.0, 4.0)
# Shares of the objective: what a climb must gain; a change that is none; and the solvers' error.
_GAIN_OF_CLIMB, _NEGLIGIBLE, _SOLVER_ERROR = 1e-4, 1e-9, 1e-8
# The range of a binding limit's row over the usual length of a column, and a spacing in cells
# that covers the error in the atoms' places which such a weight leaves.
_HEAVY, _AROUND_PINNED = 300.0, 5e-5
_CROWD = 16  # A solution with this many atoms beyond twice the last is an interior point.
_TRACE = 1e-12  # Of the target's length: the signal of an atom that is only there by rounding.


def zoom(search: Search, trial: Trial) -> tuple[Trial, Verdict]:
    """Solve on the scan and on ever finer lattices around the atoms. No round is a step back."""
    rough, scan, cells = search.interpolant.rough, search.scan, _COARSEST
    edges = search.at_edges(scan)  # The interpolant shows no peak at a moment's jump.
    scan = scan.join(edges)
    trial = _climb(search, trial, scan) if rough else _solve_on(search, trial, scan)
    # An atom at a kink, or beside forbidden nodes, gains in proportion to the distance left.
    sharp = rough or search.moments.forbidden(scan.nodes, scan.nodes).any()
    nearby, restarts = trial.atoms, _RESTARTS
    if search.moments and len(trial.weights) and not sharp and _has_smooth_moments(search):
        nearby = search.patches(_pinned_atoms(search, trial), _AROUND_PINNED, 3)[1]
        trial = _solve_on(search, trial, nearby.join(scan))
        if search.confirmed(trial, search.verdict(trial, nearby), nearby).converged:
            cells = _AROUND_PINNED
    for _ in range(_ROUNDS):
        verdict = search.verdict(trial, nearby.join(edges))
        if rough and not verdict.converged and cells < _TRUSTED and restarts:
            # Mass is wanted where the fine lattices do not reach.
            trial = _climb(search, trial, scan.join(nearby).join(search.at(verdict.wanted)))
            verdict, restarts = search.verdict(trial, edges), restarts - 1
        if cells < _FINEST or (verdict.converged and cells < _TRUSTED and not sharp):
            break
        before = trial.objective
        centres = trial.atoms.points[np.unique(_leaders(search, trial, cells / 2))]
        nearby = search.patches(centres, cells, 3)[1]
        pool = nearby.join(search.at(verdict.wanted))
        if search.moments:
            pool = pool.join(search.at_edges(trial.atoms)).join(scan)
        trial = _solve_on(search, trial, pool)
        # A gain that is large beside the gap means that the atoms are still on their way.
        least = max(0.5 * verdict.gap * cells, _NEGLIGIBLE * before + search.rounding(trial))
        cells *= 1.0 if before - trial.objective > least else 1 / 3
    else:
        verdict = search.verdict(trial, nearby.join(edges))
    limit = trial.objective * (1 + _NEGLIGIBLE) + search.rounding(trial)
    tidy = merge_clusters(search, trial, limit)
    if search.moments:  # The multipliers are known from the clusters only.
        verdict = search.confirmed(trial, verdict, nearby.join(edges))
        return tidy, verdict._replace(gap=max(verdict.gap + tidy.objective - trial.objective, 0.0))
    tidy = search.reweighed(tidy.atoms, tidy.weights)
    last = search.verdict(tidy, nearby)
    # The residual before the merge bounds the optimum too, and a merge can spoil the other.
    inherited = verdict._replace(gap=max(verdict.gap + tidy.objective - trial.objective, 0.0))
    return tidy, inherited if verdict.converged and not last.converged else last


def _has_smooth_moments(search: Search) -> bool:
    """If not, a verdict can miss peaks that only the coarse rounds find."""
    sample = search.least_squares.sample
    assert sample.scan is not None
    return all(resolves(sample.scan, row) for row in search.moments.rows(sample.nodes))


def _pinned_atoms(search: Search, trial: Trial) -> Floats:
    """The best points for the interpolant, with a heavy row for each limit that binds."""
    least_squares = search.least_squares
    rows = search.moments.excesses(trial.atoms.nodes, trial.weights, least_squares.nodes)
    usual_length = search.size / trial.weights.sum()
    rows *= _HEAVY * usual_length / np.ptp(rows, axis=1, keepdims=True).clip(TINY)
    pinned = search.interpolant._replace(columns=np.hstack([least_squares.columns, rows.T]))
    return pinned.best(np.append(search.target, np.zeros(len(rows))), search.simplex).points


def _climb(search: Search, trial: Trial, pool: Points) -> Trial:
    """Solve on the pool, and then at all distances from the atoms, which may lie beside kinks."""
    trial = _solve_on(search, trial, pool)
    for _ in range(_CLIMBS):
        centres = trial.atoms.points[np.unique(_leaders(search, trial, _SAME))]
        before, trial = trial.objective, _solve_on(search, trial, search.at_all_scales(centres))
        if trial.objective > (1 - _GAIN_OF_CLIMB) * before:
            break
    return trial


def _solve_on(search: Search, trial: Trial, more: Points) -> Trial:
    pool = trial.atoms.join(more)
    start = np.append(trial.weights, np.zeros(len(more.points)))
    if not search.moments:
        return search.reweighed(pool, start)
    matrix = Matrix("the model's values", pool.columns.T)
    best = best_weights(search.least_squares, matrix, pool.nodes, search.target, start)
    found = search.trial(pool, best.weights * best.scale)
    if len(found.weights) > 2 * len(trial.weights) + _CROWD:
        found = _sparse(search, found)
    worse = found.objective > (1 + _SOLVER_ERROR) * trial.objective + search.rounding(trial)
    return trial if worse and search.moments.hold(trial.atoms.nodes, trial.weights) else found


def _sparse(search: Search, trial: Trial) -> Trial:
    """Few of the atoms, with the same curve, mass and moments.

    An interior-point solver leaves a trace on every node, and each would get a patch of its own.
    """
    atoms, weights = trial.atoms, trial.weights
    rows = np.vstack([search.moments.rows(atoms.nodes), np.ones(len(weights))]).T
    rows *= search.size / weights.sum() / np.abs(rows).max(axis=0).clip(TINY)
    columns = np.hstack([atoms.columns, rows])
    solid = weights * np.linalg.norm(columns, axis=1) > _TRACE * search.size
    nearest_weights(columns[solid], weights @ columns, False, fewer := np.zeros(solid.sum()))
    return search.trial(atoms.take(solid), fewer)


def _leaders(search: Search, trial: Trial, cells: float) -> Ints:
    """For each atom, the heaviest one within this distance that follows no other."""
    near = search.cells_apart(trial.atoms.points, trial.atoms.points) <= cells
    leaders = np.full(len(near), -1)
    for k in np.argsort(-trial.weights):
        if leaders[k] < 0:
            leaders[near[k] & (leaders < 0)] = k
    return leaders


def merge_clusters(search: Search, trial: Trial, limit: float) -> Trial:
    """Put clusters at their centres of mass, within the moments and a limit on the objective."""
    wide = _CLUSTERS_IF_ROUGH if search.interpolant.rough and limit < np.inf else ()
    apart = search.cells_apart(trial.atoms.points, trial.atoms.points)
    for cells in (*wide, *_CLUSTERS):
        if np.count_nonzero(apart <= cells) == len(apart):
            break
        trial = _merge(search, trial, _leaders(search, trial, cells), limit)
    return trial


def _merge(search: Search, trial: Trial, leaders: Ints, limit: float) -> Trial:
    atoms, weights = trial.atoms, trial.weights
    for leader in np.flatnonzero(np.bincount(leaders) > 1):
        members = np.flatnonzero(leaders == leader)
        mass = weights[members].sum()
        centre = weights[members] @ atoms.points[members] / mass
        grown, moved = atoms.join(search.at(centre[None])), np.append(weights, mass)
        moved[members] = 0.0
        merged = search.trial(grown, moved)
        if merged.objective <= limit and search.moments.hold(merged.atoms.nodes, merged.weights):
            atoms, weights = grown, moved
    return search.trial(atoms, weights)
