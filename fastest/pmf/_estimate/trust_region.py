"""Adaptive nodes for a smooth model: a trust-region method on small patches around the atoms."""

import numpy as np

from fastest._kernels.fit.confirm import SPARE
from fastest._types import EPS, Bools, Floats
from fastest.pmf._estimate.search import Points, Search, Trial, Verdict
from fastest.pmf._problem.least_squares import LeastSquares

_ROUNDS = 8  # Of admitting new atoms.
_MOVES, _MOVES_IF_ROUGH = 24, 6  # Of the patches, in a round.
_FAILURES = 4  # Moves that make the fit worse, before the patches are given up.
# The first spacing of patches, in cells: this many times the error in an atom's position, which is
# the root of the interpolant's, and within these limits.
_REACH, _NARROWEST, _WIDEST = 20, 1 / 64, 1 / 2
_NEW = 0.25  # A peak this many cells from all atoms wants an atom of its own.
_AT_EDGE = 0.99  # A step of this share of a patch's radius was stopped by its edge.
# Shares of the objective: what a round or a move must gain, and an error that cannot move an atom.
_GAIN_OF_ROUND, _GAIN_OF_MOVE, _HARMLESS = 1e-10, 1e-11, 1e-10
_SLOW = 0.25  # In a fit that is good to eight digits, a move must gain this share.
_INTERPOLATION_ROUNDING = 16 * EPS  # Of the target's length.


def is_foreseen(
    least_squares: LeastSquares, targets: Floats, residuals: Floats, expected: Floats
) -> Bools:
    """Whether the interpolant's error is too small to have moved the optimum."""
    errors, objectives = residuals - expected, np.vecdot(residuals, residuals)
    unavoidable = (_INTERPOLATION_ROUNDING + least_squares.model_error) ** 2 * np.vecdot(
        targets, targets
    )
    return np.asarray(np.vecdot(errors, errors) <= _HARMLESS * objectives + unavoidable)


def refine(search: Search, trial: Trial) -> tuple[Trial, Verdict]:
    """Let the atoms settle, admit new ones where the model wants them, and repeat."""
    wanted = trial.atoms.points[:0]
    cells = min(max(_REACH * search.interpolant.error**0.5, _NARROWEST), _WIDEST)
    for _ in range(1 if search.interpolant.rough else _ROUNDS):
        before = trial.objective
        trial, nearby = descend(search, trial, _WIDEST if len(wanted) else cells, wanted)
        verdict = search.verdict(trial, nearby)
        if verdict.converged or (len(wanted) and trial.objective > before * (1 - _GAIN_OF_ROUND)):
            break
        apart = search.cells_apart(verdict.wanted, trial.atoms.points).min(axis=1, initial=np.inf)
        if not len(wanted := verdict.wanted[apart > _NEW]):
            break
    return trial, verdict


def descend(
    search: Search, trial: Trial, cells: float, newcomers: Floats | None = None
) -> tuple[Trial, Points]:
    """From patches with a spacing of `cells`. Also returns the last patches' points and peaks."""
    newcomers = trial.atoms.points[:0] if newcomers is None else newcomers
    # Points along each axis of a patch, and the spacing at which their polynomial is exact enough
    count, fine = (5, 1 / 8) if newcomers.shape[1] <= 2 else (3, 1 / 128)
    failures = 0
    for _ in range(_MOVES_IF_ROUGH if search.interpolant.rough else _MOVES):
        centres = np.concatenate([trial.atoms.points, newcomers])
        weights = np.append(trial.weights, np.zeros(len(newcomers)))
        patches, nearby = search.patches(centres, cells, count)
        proposal = patches.best(search.target, search.simplex, (centres, weights))
        if not len(proposal.weights):
            break
        moved = search.reweighed(search.at(proposal.points), proposal.weights)
        gain, rounding = trial.objective - moved.objective, search.rounding(trial)
        if gain < -_GAIN_OF_MOVE * trial.objective - rounding and not search.is_exact(moved):
            cells, failures = cells / 4, failures + 1
            if failures == _FAILURES:
                break
            continue
        trial, newcomers = moved, newcomers[:0]
        good_enough = trial.objective < EPS * search.size**2 and gain < _SLOW * trial.objective
        if good_enough and cells <= fine:
            break
        starts = centres[proposal.patches.astype(int)]
        steps = np.abs((proposal.points - starts) / patches.spacing).max()
        expectation = search.least_squares, search.target, trial.residual, proposal.residual
        if steps > _AT_EDGE * (count // 2) and gain > _GAIN_OF_MOVE * trial.objective + rounding:
            cells = min(4 * cells, 1.0)
        elif cells <= fine and (gain <= rounding or is_foreseen(*expectation)):
            break
        else:
            cells *= min(max(steps / 2, 1 / 16), 1 / 2)
    correlations = nearby.columns @ trial.residual
    peaks, _ = patches.peaks(correlations, search.threshold(trial), len(centres) + SPARE)
    return trial, nearby.join(search.at(peaks))
