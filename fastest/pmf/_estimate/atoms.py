"""The best measure over the whole box: found on an interpolant, then corrected on the model."""

from functools import cached_property

import numpy as np

from fastest._types import EPS, TINY, Floats
from fastest.pmf._estimate.certificate import is_proof
from fastest.pmf._estimate.derivative_free import merge_clusters, zoom
from fastest.pmf._estimate.estimator import Estimator, Mixtures
from fastest.pmf._estimate.interpolant import Interpolant, Proposal, interpolant_of
from fastest.pmf._estimate.search import Points, Search, Trial, Verdict
from fastest.pmf._estimate.trust_region import descend, is_foreseen, refine
from fastest.pmf._measure import Measure
from fastest.pmf._problem.domain import Domain
from fastest.pmf._problem.least_squares import Targets
from fastest.pmf._problem.problem import Problem
from fastest.pmf._weights.compression import compression_of
from fastest.pmf._weights.matrix import Matrix

_RESOLVED = 1e-8  # A scan with less error than this may vouch for the peaks between its points.
_WORTHWHILE = 1.5  # Compressing the columns pays if it makes them this many times shorter.
_COST_OF_AXIS = 20  # Each parameter after the first makes a curve about this many times slower.
_FAR_BELOW_A_CELL, _WITHIN_A_CELL = 1e-4, 1 / 64  # First spacings of patches, in cells.
_ACROSS_A_KINK = 1e-3  # In cells: far more than the error in the place of an atom on one.
# A fit within a cone takes up more noise than its free coordinates alone would.
# Sparing only this share of a held one leaves σ̂ all but unbiased on size-structured models.
_HELD = 0.9
# In an all but exact fit, as shares of the target's length: the signal of an atom that only chases
# rounding error, and the residual that fewer atoms may leave, for a smooth and for a rough model.
_FAINT, _NEGLIGIBLE, _NEGLIGIBLE_IF_ROUGH = 1e-6, 1e-10, 1e-8


class Atoms(Estimator):
    def solve(self, targets: Targets, earlier: Mixtures | None = None) -> Mixtures:
        """One call of the model serves all the targets for which the scan is accurate enough."""
        proposals = self._proposals(targets.values)
        points = np.concatenate([proposal.points for proposal in proposals])
        proposed, start, found = self._search(targets.values[0]).at(points), 0, []
        for target, proposal in zip(targets.values, proposals, strict=True):
            search, stop = self._search(target), start + len(proposal.weights)
            trial, gap, converged = _finish(search, proposal, proposed.take(slice(start, stop)))
            order = np.lexsort(trial.atoms.points.T[::-1])
            atoms = trial.atoms.nodes[order], trial.weights[order], trial.atoms.raw[order]
            held, evaluations = _held_by_kinks(search, trial), search.evaluations + stop - start
            found.append(((len(order), gap, converged, held, evaluations), atoms))
            start = stop
        numbers = zip(*(one[0] for one in found), strict=True)
        sizes, gaps, verdicts, on_kinks, counts = map(np.array, numbers)
        nodes, weights, raw = map(np.concatenate, zip(*(one[1] for one in found), strict=True))
        # Beside its weight, an atom has the coordinates that no bound or kink holds.
        free = 1 + nodes.shape[1] - self.least_squares.box.faces(nodes)
        owners = np.arange(len(sizes)).repeat(sizes)
        parameters = np.bincount(owners, free, len(sizes)) - on_kinks - self.least_squares.simplex
        places = np.zeros(len(nodes), np.int64)
        return Mixtures(sizes, gaps, verdicts, parameters, counts, nodes, weights, raw, places)

    def rough_objective(self, target: Floats) -> float:
        search = self._search(target)
        return search.reweighed(search.scan, np.zeros(len(self.least_squares.nodes))).objective

    @staticmethod
    def cost(problem: Problem) -> int:
        return _COST_OF_AXIS ** (len(problem.domain.log) - 1)

    @staticmethod
    def peaks(measure: Measure, domain: Domain) -> Measure:
        return measure

    def _search(self, target: Floats) -> Search:
        return Search(self.least_squares, self._interpolant, target)

    @cached_property
    def _interpolant(self) -> Interpolant:
        scan, columns = self.least_squares.sample.scan, self.least_squares.columns
        assert scan is not None
        return interpolant_of(scan, columns)

    def _proposals(self, targets: Floats) -> list[Proposal]:
        """Each target's best measure on the scan's interpolant."""
        if not (self.shared and self._compressed):
            return self._interpolant.best(targets, self.least_squares.simplex)
        interpolant, basis = self._compressed
        short = targets @ basis.T
        found = interpolant.best(short, self.least_squares.simplex)
        residuals = targets - (short - [proposal.residual for proposal in found]) @ basis
        return [one._replace(residual=rest) for one, rest in zip(found, residuals, strict=True)]

    @cached_property
    def _compressed(self) -> tuple[Interpolant, Floats] | None:
        """The interpolant at its numerical rank, and its basis."""
        columns = self.least_squares.columns
        basis = compression_of(Matrix("the model's values", columns.T)).basis.T
        if not 0 < _WORTHWHILE * len(basis) < basis.shape[1]:
            return None
        return self._interpolant._replace(columns=columns @ basis.T), basis


def _held_by_kinks(search: Search, trial: Trial) -> float:
    """How many coordinates of atoms cannot follow the noise, since they rest on kinks.

    Each counts with the share of the objective's curvature that comes from the model's own.
    """
    if not (search.interpolant.rough and len(trial.weights)):
        return 0.0
    atoms, held = trial.atoms, 0.0
    for step in _ACROSS_A_KINK * np.diag(search.interpolant.spacing):
        inside = ((atoms.points >= step) & (atoms.points + step <= 1)).all(axis=1)
        below, above = (search.at(atoms.points[inside] + s).columns for s in (-step, step))
        bends = np.maximum((2 * atoms.columns[inside] - below - above) @ trial.residual, 0.0)
        slopes = trial.weights[inside] * np.vecdot(above - below, above - below) / 4
        held += float(np.sum(bends / (bends + slopes + TINY)))
    return _HELD * held


def _finish(search: Search, proposal: Proposal, atoms: Points) -> tuple[Trial, float, bool]:
    """The best measure for the model itself, its gap, and whether that proves it optimal."""
    least_squares = search.least_squares
    if not len(proposal.weights):
        return search.trial(atoms, proposal.weights), 0.0, True
    trial, converged = search.reweighed(atoms, proposal.weights), False
    resolved = search.interpolant.error <= _RESOLVED or least_squares.model_error
    if resolved and is_foreseen(search, trial, proposal):
        gap, converged = search.interpolated_gap(trial)
        converged &= bool(is_proof(least_squares, gap, trial.objective, search.target))
    if not converged:
        trial, verdict = _correct(search, trial)
        gap, converged, _ = search.confirmed(trial, verdict, trial.atoms)
    if not least_squares.moments.hold(trial.atoms.nodes, trial.weights):
        search.moments = least_squares.moments
        trial, (gap, converged, _) = zoom(search, trial)
    return trial, gap, converged


def _correct(search: Search, trial: Trial) -> tuple[Trial, Verdict]:
    """Without regard to moments."""
    trial, verdict = refine(search, trial)
    if not verdict.converged or (search.interpolant.rough and not search.is_exact(trial)):
        trial, verdict = zoom(search, trial)
        if not verdict.converged:  # The model may yet be smooth, on a small scale.
            trial, nearby = descend(search, trial, _FAR_BELOW_A_CELL)
            verdict = search.verdict(trial, nearby)
    if trial.objective < EPS * search.size**2:
        return _with_fewer_atoms(search, trial) or (trial, verdict)
    return trial, verdict


def _with_fewer_atoms(search: Search, trial: Trial) -> tuple[Trial, Verdict] | None:
    """An all but exact fit without its faintest atoms and its clusters, if it can do without."""
    columns = trial.atoms.columns
    solid = trial.weights * np.sqrt(np.vecdot(columns, columns)) > _FAINT * search.size
    solid_part = trial
    if not solid.all():
        solid_part = search.reweighed(trial.atoms.take(solid), trial.weights[solid])
    share = _NEGLIGIBLE_IF_ROUGH if search.interpolant.rough else _NEGLIGIBLE
    negligible = max(trial.objective, (share * search.size) ** 2)
    for limit in (np.inf, negligible):
        fewer = merge_clusters(search, solid_part, limit)
        if not 0 < len(fewer.weights) < len(trial.weights):
            continue
        fewer, nearby = descend(
            search, search.reweighed(fewer.atoms, fewer.weights), _WITHIN_A_CELL
        )
        if fewer.objective <= negligible:
            fewer = merge_clusters(search, fewer, negligible)
            return fewer, search.verdict(fewer, nearby)
    return None
