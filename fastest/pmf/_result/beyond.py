"""Which fits may have mass beyond a default box, and the trials that decide it.

Such mass shows in a fit near a side of the box, or in a free term that it mimics. A free term would
hide it from the trials too, so those are then repeated without that term.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastest._types import TINY, Bools, Floats, Values
from fastest.pmf._confidence import leaning
from fastest.pmf._estimate.estimates import Estimates
from fastest.pmf._problem.box import Box
from fastest.pmf._problem.data import DataSet
from fastest.pmf._problem.least_squares import LeastSquares
from fastest.pmf._problem.problem import Problem
from fastest.pmf._result.outcome import Outcome

# Of the unplaced mass, a fit has at least about so much near the side.
_KEPT_BY_ATOMS, _KEPT_BY_SMOOTHING = 0.75, 0.05


def leans(outcome: Outcome, share: float) -> bool:
    """Whether this share is certainly unplaced, under the fit's own weights and without another."""
    problem = outcome.problem
    kept = _KEPT_BY_ATOMS if problem.smoothing is None else _KEPT_BY_SMOOTHING
    if not (suspects := suspects_of(problem, outcome.estimates, kept * share)).any():
        return False
    least_squares = outcome.conditions(outcome.means()).least_squares(problem, outcome.values)
    found = reach_of(least_squares, outcome.values, suspects)
    return bool(found.certain[0] and found.unplaced[0] >= share)


def suspects_of(problem: Problem, found: Estimates, share: float = leaning.MATERIAL) -> Bools:
    """Which fits may have this share near a side, and which in a free term: (2, curves)."""
    domain = problem.domain
    if not domain.default_bounds:
        return np.zeros((2, len(found.sizes)), bool)
    near = leaning.mass_near_sides(domain.box, found.nodes, found.weights, found.starts)
    return np.array([near, mass_in_terms(problem, found)]) >= share


def mass_in_terms(problem: Problem, found: Estimates) -> Floats:
    """For each curve, the share of mass beyond the box that would make its free terms."""
    shares, start = np.zeros(len(found.sizes)), 0
    for k, data in enumerate(problem.sets):
        for j in np.flatnonzero(mimicked := _mimicked(data)):
            mass = np.maximum(found.coefficients[:, start + j] / mimicked[j], 0.0)
            shares = np.fmax(shares, mass / (mass + np.abs(found.scale[:, k]) + TINY))
        start += data.baseline.count
    return shares


def reach_of(
    least_squares: LeastSquares, values: Sequence[Values], suspects: Bools
) -> leaning.Reach:
    """The furthest that either trial shows, under the weights of these least squares."""
    problem, count = least_squares.problem, suspects.shape[1]
    box, weightings = problem.domain.box, [rows.weighting for rows in least_squares.blocks]
    free = on_box(problem, box, leaning.trial_nodes(box))
    held = replace(free, sets=tuple(map(_without_mimicked, free.sets)))
    asked_for = any(map(_has_constant_by_request, problem.sets))
    found = leaning.Reach(
        np.zeros((count, len(box.log), 2)), np.zeros(count), np.zeros(count, bool)
    )
    for trial, curves in zip((free, held), suspects, strict=True):
        if curves.any():
            trials = LeastSquares(trial, trial.sample, weightings)
            data = [v[curves] for v in values]
            own = leaning.reach(trials, box, data, constant=asked_for and trial is held)
            for whole, part in zip(found, own, strict=True):
                whole[curves] = np.maximum(whole[curves], part)
    return found


def on_box(problem: Problem, box: Box, nodes: Floats | None = None) -> Problem:
    domain = replace(problem.domain, bounds=box.bounds, log=box.log, grid=None, listed=nodes)
    return replace(problem, domain=domain, smoothing=None, fingerprint=None)


def _mimicked(data: DataSet) -> Floats:
    """`Model.mimicked_terms` for each of the baseline's terms, or 0 if those are others."""
    mimicked, count = data.model.mimicked_terms(data.times), len(data.baseline.terms)
    is_known = data.baseline.origin in ("constant", "model") and len(mimicked) == count
    return np.array(mimicked) if is_known else np.zeros(count)


def _without_mimicked(data: DataSet) -> DataSet:
    kept = data.baseline.terms[_mimicked(data) == 0]
    return replace(data, baseline=replace(data.baseline, terms=kept))


def _has_constant_by_request(data: DataSet) -> bool:
    is_default = any(map(len, data.model.default_terms(data.times)))
    return data.baseline.origin == "constant" and not is_default
