"""Adaptive nodes without derivatives: for rough models, and for known moments."""

import numpy as np

from fastest._types import Ints
from fastest.pmf._fitting.search import Sample, Search, Trial, Verdict
from fastest.pmf._weights.dense import nearest_weights
from fastest.pmf._weights.matrix import Matrix

_ROUNDS = 60
_FINEST = 1e-6  # Of a cell of the scan.
_HEAVY = 1e3
_CLIMBS = 8
_CLUSTERS = (0.25, 1e-2, 1e-3, 1e-4, 1e-5)  # Their widths, in cells.


def within_moments(search: Search, trial: Trial) -> tuple[Trial, Verdict]:
    """The best measure that meets the moments, from one that does not."""
    setup = search.system.setup
    search.moments = setup.moments
    if len(setup.box.log) == 1 and not search.system.rough and not len(setup.edges[0]):
        found, verdict = zoom(search, _pinned(search, trial), 1e-4)
        if verdict.converged:
            return found, verdict
    return zoom(search, trial)


def _pinned(search: Search, trial: Trial) -> Trial:
    """The best measure on the interpolant, with heavy rows that hold the broken limits exactly."""
    system, moments = search.system, search.moments
    means = moments.rows(trial.atoms.nodes) @ trial.weights / trial.weights.sum()
    limits = np.clip(means, moments.low, moments.high)
    rows = (moments.rows(system.setup.nodes).T - limits)[:, limits != means]
    length = min(system.longest**0.5, 10 * search.size / trial.weights.sum())
    rows *= _HEAVY * length / np.abs(rows).max(axis=0).clip(1e-300)
    interpolant = system.interpolant._replace(columns=np.hstack([system.columns, rows]))
    target = np.append(search.target, np.zeros(rows.shape[1]))
    (proposal,) = interpolant.best(target[None], system.simplex)
    return search.trial(search.sample(proposal.points), proposal.weights)


def zoom(search: Search, trial: Trial, cells: float = 0.5) -> tuple[Trial, Verdict]:
    """Solve on the scan and on ever finer lattices around the atoms. No round is a step back."""
    system, scan = search.system, search.scan
    edges = search.at_edges(scan)  # The interpolant shows no peak at a moment's jump.
    scan = scan.join(edges)
    trial = _solve_on(search, trial, scan)
    if system.rough:
        for _ in range(_CLIMBS):
            centres = trial.atoms.points[np.unique(_leaders(search, trial, 1e-5))]
            before, trial = trial.objective, _solve_on(search, trial, search.ladders(centres))
            if trial.objective > (1 - 1e-4) * before:
                break
    # An atom at a kink, or beside forbidden nodes, gains in proportion to the distance left.
    sharp = system.rough or search.moments.forbidden(scan.nodes, scan.nodes).any()
    nearby = trial.atoms
    for _ in range(_ROUNDS):
        verdict = search.survey(trial, nearby.join(edges))
        if cells < _FINEST or (verdict.converged and cells < 1e-3 and not sharp):
            break
        before = trial.objective
        centres = trial.atoms.points[np.unique(_leaders(search, trial, cells / 2))]
        nearby = search.patches(centres, cells, 3)[1]
        pool = nearby.join(search.sample(verdict.wanted))
        if search.moments:
            pool = pool.join(search.at_edges(trial.atoms)).join(scan)
        trial = _solve_on(search, trial, pool)
        # A gain that is large beside the gap means that the atoms are still on their way.
        least = max(0.5 * verdict.gap * cells, 1e-9 * before + search.rounding(trial))
        cells *= 1.0 if before - trial.objective > least else 1 / 3
    else:
        verdict = search.survey(trial, nearby.join(edges))
    tidy = merge_clusters(search, trial, trial.objective * (1 + 1e-9) + search.rounding(trial))
    if search.moments:  # The multipliers are known from the clusters only.
        verdict = search.narrowed(trial, verdict, nearby.join(edges))
        return tidy, verdict._replace(gap=max(verdict.gap + tidy.objective - trial.objective, 0.0))
    tidy = search.reweighed(tidy.atoms, tidy.weights)
    return tidy, search.survey(tidy, nearby)


def _solve_on(search: Search, trial: Trial, more: Sample) -> Trial:
    pool = trial.atoms.join(more)
    start = np.append(trial.weights, np.zeros(len(more.points)))
    if not search.moments:
        return search.reweighed(pool, start)
    best = search.system.solve(Matrix("A", pool.columns.T), pool.nodes, search.target, start)
    found = search.trial(pool, best.weights * best.scale)
    if len(found.weights) > 2 * len(trial.weights) + 16:
        found = _sparse(search, found)
    worse = found.objective > (1 + 1e-8) * trial.objective + search.rounding(trial)
    return trial if worse and search.moments.hold(trial.atoms.nodes, trial.weights) else found


def _sparse(search: Search, trial: Trial) -> Trial:
    """Few of the atoms, with the same curve, mass and moments.

    An interior-point solver leaves a trace on every node, and each would get a patch of its own.
    """
    atoms, weights = trial.atoms, trial.weights
    rows = np.vstack([search.moments.rows(atoms.nodes), np.ones(len(weights))]).T
    rows *= search.size / weights.sum() / np.abs(rows).max(axis=0).clip(1e-300)
    columns = np.hstack([atoms.columns, rows])
    solid = weights * np.linalg.norm(columns, axis=1) > 1e-12 * search.size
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
    # Between its kinks a model may be linear, so that atoms many cells apart act as one.
    wide = (256.0, 64.0, 16.0, 4.0) if search.system.rough and limit < np.inf else ()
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
        grown, moved = atoms.join(search.sample(centre[None])), np.append(weights, mass)
        moved[members] = 0.0
        merged = search.trial(grown, moved)
        if merged.objective <= limit and search.moments.hold(merged.atoms.nodes, merged.weights):
            atoms, weights = grown, moved
    return search.trial(atoms, weights)
