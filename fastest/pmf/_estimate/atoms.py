"""The best measure over the whole box: found on an interpolant, then corrected on the model."""

from functools import cached_property

import numpy as np

from fastest._kernels.fit.confirm import confirm_each
from fastest._types import EPS, TINY, Bools, Floats
from fastest.pmf._estimate.certificate import is_proof
from fastest.pmf._estimate.derivative_free import merge_clusters, zoom
from fastest.pmf._estimate.estimator import Estimator, Mixtures
from fastest.pmf._estimate.interpolant import Interpolant, Proposal, interpolant_of
from fastest.pmf._estimate.search import Search, Trial, Verdict
from fastest.pmf._estimate.trust_region import descend, is_foreseen, refine
from fastest.pmf._measure import Measure
from fastest.pmf._problem.domain import Domain
from fastest.pmf._problem.least_squares import Targets
from fastest.pmf._problem.problem import Problem
from fastest.pmf._weights.compression import compression_of
from fastest.pmf._weights.matrix import Matrix

_RESOLVED = 1e-8  # A scan with less error than this may vouch for the peaks between its points.
_WORTHWHILE = 1.5  # Compressing the columns pays if it makes them this many times shorter.
_LARGE_SCAN = 200_000  # With so many values, and several parameters, it pays even for one target.
_LEFT_OUT = 0.01  # It may add this share to the scan's own error.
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
        least_squares, goals, search = self.least_squares, targets.values, self._search
        proposal = self._proposal(goals)
        proposed, weights = search(goals[0]).at(proposal.points), proposal.weights
        gaps, verdicts = self._confirm(goals, proposal, proposed.columns)
        counts, on_kinks = proposal.sizes.copy(), np.zeros(len(goals))
        starts, owners = counts.cumsum() - counts, np.arange(len(goals)).repeat(counts)
        done = verdicts & (not (least_squares.moments or self._interpolant.rough)) | (counts == 0)
        kept = done[owners] & (weights > 0)
        found = [(owners[kept], weights[kept], *proposed.take(kept)[:3])]
        for k in np.flatnonzero(~done).tolist():
            own, one = slice(starts[k], starts[k] + counts[k]), search(goals[k])
            trial = one.reweighed(proposed.take(own), weights[own])
            trial, gaps[k], verdicts[k] = _finish(one, trial, gaps[k], verdicts[k])
            on_kinks[k] = _held_by_kinks(one, trial)
            counts[k] += one.evaluations
            found.append((np.full(len(trial.weights), k), trial.weights, *trial.atoms[:3]))
        owners, weights, points, nodes, raw = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort([*points.T[::-1], owners])
        owners, weights, nodes, raw = owners[order], weights[order], nodes[order], raw[order]
        sizes = np.bincount(owners, minlength=len(goals))
        # Beside its weight, an atom has the coordinates that no bound or kink holds.
        free = 1 + nodes.shape[1] - least_squares.box.faces(nodes)
        parameters = np.bincount(owners, free, len(sizes)) - on_kinks - least_squares.simplex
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

    def _proposal(self, targets: Floats) -> Proposal:
        """Each target's best measure on the scan's interpolant."""
        whole = self._interpolant
        is_slow = len(whole.counts) > 1 and not whole.rough and whole.columns.size >= _LARGE_SCAN
        if not ((self.shared or is_slow) and self._compressed):
            return whole.best_each(targets, self.least_squares.simplex)
        interpolant, basis = self._compressed
        short = targets @ basis.T
        found = interpolant.best_each(short, self.least_squares.simplex)
        return found._replace(residual=targets - (short - found.residual) @ basis)

    def _confirm(
        self, targets: Floats, proposal: Proposal, columns: Floats
    ) -> tuple[Floats, Bools]:
        """The gaps and verdicts that the scan can give. The weights are fitted to the `columns`."""
        least_squares, scan, empty = self.least_squares, self._interpolant, proposal.sizes == 0
        gaps, verdicts, error = np.zeros(len(targets)), empty.copy(), least_squares.model_error
        if scan.error > _RESOLVED and not error:
            return gaps, verdicts
        table = np.ascontiguousarray(scan.columns), least_squares.squares
        atoms = proposal.sizes, np.ascontiguousarray(columns), proposal.weights
        residuals, lattice = np.empty(targets.shape), (scan.corners, scan.counts, scan.order)
        out = residuals, gaps, verdicts
        confirm_each((*table, *lattice), error, least_squares.simplex, targets, atoms, out)
        verdicts &= is_foreseen(least_squares, targets, residuals, proposal.residual)
        verdicts &= is_proof(least_squares, gaps, np.vecdot(residuals, residuals), targets)
        return gaps * ~empty, verdicts | empty

    @cached_property
    def _compressed(self) -> tuple[Interpolant, Floats] | None:
        """The interpolant at its numerical rank, and its basis."""
        whole = self._interpolant
        matrix = Matrix("the model's values", whole.columns.T)
        compression = compression_of(matrix, tolerance=_LEFT_OUT * min(whole.error, _RESOLVED))
        basis = compression.basis.T
        if not 0 < _WORTHWHILE * len(basis) < basis.shape[1]:
            return None
        rows, _ = compression.reduced(whole.columns[:0], False)
        return whole._replace(columns=np.ascontiguousarray(rows.T)), basis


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


def _finish(search: Search, trial: Trial, gap: float, converged: bool) -> tuple[Trial, float, bool]:
    """The best measure for the model itself, its gap, and whether that proves it optimal."""
    least_squares = search.least_squares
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
