"""The best measure over the whole box: found on an interpolant, then corrected on the model."""

import numpy as np

from fastest._types import Floats
from fastest.pmf._fitting.scan import Proposal
from fastest.pmf._fitting.search import EPS, Sample, Search, Trial, Verdict
from fastest.pmf._fitting.system import Atoms, System
from fastest.pmf._fitting.zoom import merge_clusters, within_moments, zoom

_RESOLVED = 1e-8  # A scan with less error than this may vouch for the peaks between its points.
_ROUNDS = 8  # Of admitting new atoms.
_MOVES = 24  # Of the patches, in a round.


def solve_adaptive(system: System, targets: Floats) -> list[Atoms]:
    """One call of the model serves all the targets for which the scan is accurate enough."""
    proposals = system.proposals(targets)
    points = np.concatenate([proposal.points for proposal in proposals])
    sample, start, answers = Search(system, targets[0]).sample(points), 0, []
    for target, proposal in zip(targets, proposals, strict=True):
        count = len(proposal.weights)
        search = Search(system, target, count)
        answers.append(_finish(search, proposal, sample.take(slice(start, start + count))))
        start += count
    return answers


def _finish(search: Search, proposal: Proposal, atoms: Sample) -> Atoms:
    system, moments = search.system, search.system.setup.moments
    if not len(proposal.weights):
        return Atoms(atoms.nodes, proposal.weights, atoms.raw, 0.0, True, 0, np.zeros(0, np.int64))
    trial, converged = search.reweighed(atoms, proposal.weights), False
    resolved = system.interpolant.error <= _RESOLVED or system.model_error
    if resolved and _foreseen(search, trial, proposal):
        gap, converged = search.glance(trial)
        converged = converged and system.is_narrow(gap, trial.objective, search.target)
    if not converged:
        trial, verdict = _correct(search, trial)
        gap, converged, _ = search.narrowed(trial, verdict, trial.atoms)
    if not moments.hold(trial.atoms.nodes, trial.weights):
        trial, (gap, converged, _) = within_moments(search, trial)
    order = np.lexsort(trial.atoms.points.T[::-1])
    found = trial.atoms.nodes.take(order, 0), trial.weights[order], trial.atoms.raw.take(order, 0)
    return Atoms(*found, gap, converged, search.evaluations, np.zeros(len(order), np.int64))


def _correct(search: Search, trial: Trial) -> tuple[Trial, Verdict]:
    """The best measure for the model itself, without regard to moments."""
    trial, verdict = _refine(search, trial)
    if not verdict.converged or (search.system.rough and not search.is_exact(trial)):
        trial, verdict = zoom(search, trial)
        if not verdict.converged:  # The model may yet be smooth, on a scale far below a cell.
            trial, nearby = _descend(search, trial, 1e-4)
            verdict = search.survey(trial, nearby)
    if trial.objective < EPS * search.size**2:
        return _without_dust(search, trial) or (trial, verdict)
    return trial, verdict


def _foreseen(search: Search, trial: Trial, proposal: Proposal) -> bool:
    """Whether the interpolant's error is too small to have moved the optimum."""
    error = trial.residual - proposal.residual
    unavoidable = (16 * EPS + search.system.model_error) * search.size
    return float(error @ error) <= 1e-10 * trial.objective + unavoidable**2


def _without_dust(search: Search, trial: Trial) -> tuple[Trial, Verdict] | None:
    """An all but exact fit without its faintest atoms and its clusters, if it can do without."""
    columns = trial.atoms.columns
    solid = trial.weights * np.sqrt(np.vecdot(columns, columns)) > 1e-6 * search.size
    solid_part = trial
    if not solid.all():
        solid_part = search.reweighed(trial.atoms.take(solid), trial.weights[solid])
    negligible = max(trial.objective, ((1e-8 if search.system.rough else 1e-10) * search.size) ** 2)
    for limit in (np.inf, negligible):
        fewer = merge_clusters(search, solid_part, limit)
        if not 0 < len(fewer.weights) < len(trial.weights):
            continue
        fewer, nearby = _descend(search, search.reweighed(fewer.atoms, fewer.weights), 1 / 64)
        if fewer.objective <= negligible:
            fewer = merge_clusters(search, fewer, negligible)
            return fewer, search.survey(fewer, nearby)
    return None


def _refine(search: Search, trial: Trial) -> tuple[Trial, Verdict]:
    """Let the atoms settle, admit new ones where the model wants them, and repeat."""
    wanted = trial.atoms.points[:0]
    cells = min(max(20 * search.system.interpolant.error**0.5, 1 / 64), 0.5)
    for _ in range(1 if search.system.rough else _ROUNDS):
        before = trial.objective
        trial, nearby = _descend(search, trial, 0.5 if len(wanted) else cells, wanted)
        verdict = search.survey(trial, nearby)
        if verdict.converged or (len(wanted) and trial.objective > before * (1 - 1e-10)):
            break
        apart = search.cells_apart(verdict.wanted, trial.atoms.points).min(axis=1, initial=np.inf)
        if not len(wanted := verdict.wanted[apart > 0.25]):
            break
    return trial, verdict


def _descend(
    search: Search, trial: Trial, cells: float, newcomers: Floats | None = None
) -> tuple[Trial, Sample]:
    """A trust-region method, whose regions are small patches around the atoms.

    They start with a spacing of `cells`. Also returns the last patches' points and peaks.
    """
    system = search.system
    newcomers = trial.atoms.points[:0] if newcomers is None else newcomers
    count, fine = (5, 1 / 8) if newcomers.shape[1] <= 2 else (3, 1 / 128)
    failures = 0
    for _ in range(_MOVES // 4 if system.rough else _MOVES):
        centres = np.concatenate([trial.atoms.points, newcomers])
        weights = np.append(trial.weights, np.zeros(len(newcomers)))
        patches, nearby = search.patches(centres, cells, count)
        (proposal,) = patches.best(search.target[None], system.simplex, (centres, weights))
        if not len(proposal.weights):
            break
        moved = search.reweighed(search.sample(proposal.points), proposal.weights)
        gain, slack = trial.objective - moved.objective, search.rounding(trial)
        if gain < -1e-11 * trial.objective - slack and not search.is_exact(moved):
            cells, failures = cells / 4, failures + 1
            if failures == 4:
                break
            continue
        trial, newcomers = moved, newcomers[:0]
        if gain < 0.25 * trial.objective < 0.25 * EPS * search.size**2 and cells <= fine:
            break  # Good to eight digits, and slow to improve.
        steps = np.abs(
            (proposal.points - centres[proposal.patches.astype(int)]) / patches.spacing
        ).max()
        if steps > 0.99 * (count // 2) and gain > 1e-11 * trial.objective + slack:
            cells = min(4 * cells, 1.0)
        elif cells <= fine and (_foreseen(search, trial, proposal) or gain <= slack):
            break
        else:
            cells *= min(max(steps / 2, 1 / 16), 1 / 2)
    peaks = patches.peaks(nearby.columns @ trial.residual, search.level(trial), len(centres) + 8)
    return trial, nearby.join(search.sample(peaks[0]))
