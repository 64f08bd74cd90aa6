"""The best measure over the whole box: found on an interpolant, then corrected on the model."""

import numpy as np

from fastest._types import Floats
from fastest.pmf._fitting.scan import Proposal
from fastest.pmf._fitting.search import EPS, Sample, Search, Trial, Verdict
from fastest.pmf._fitting.system import Atoms, System
from fastest.pmf._fitting.zoom import zoom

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
    system = search.system
    if not len(proposal.weights):
        return Atoms(atoms.points, proposal.weights, atoms.raw, 0.0, True)
    trial, verdict = search.reweighed(atoms, proposal.weights), None
    if system.interpolant.error <= _RESOLVED and _foreseen(search, trial, proposal):
        verdict = search.glance(trial)
    if verdict is None or not verdict.converged:
        trial, verdict = _refine(search, trial)
    nodes = system.setup.box.nodes(trial.atoms.points)
    if not (verdict.converged and system.setup.moments.hold(nodes, trial.weights)):
        trial, verdict = zoom(search, trial)
        nodes = system.setup.box.nodes(trial.atoms.points)
    order = np.lexsort(nodes.T[::-1])
    found = nodes[order], trial.weights[order], trial.atoms.raw[order]
    return Atoms(*found, verdict.gap, verdict.converged, search.evaluations)


def _foreseen(search: Search, trial: Trial, proposal: Proposal) -> bool:
    """Whether the interpolant's error is too small to have moved the optimum."""
    error = trial.residual - proposal.residual
    return float(error @ error) <= 1e-10 * trial.objective + (16 * EPS) ** 2 * search.size**2


def _refine(search: Search, trial: Trial) -> tuple[Trial, Verdict]:
    """Let the atoms settle, admit new ones where the model wants them, and repeat."""
    wanted = trial.atoms.points[:0]
    for _ in range(_ROUNDS):
        before = trial.objective
        trial, nearby = _descend(search, trial, wanted)
        verdict = search.survey(trial, nearby)
        if verdict.converged or (len(wanted) and trial.objective > before * (1 - 1e-10)):
            break
        apart = search.cells_apart(verdict.wanted, trial.atoms.points).min(axis=1, initial=np.inf)
        if not len(wanted := verdict.wanted[apart > 0.25]):
            break
    return trial, verdict


def _descend(search: Search, trial: Trial, newcomers: Floats) -> tuple[Trial, Sample]:
    """A trust-region method, whose regions are small patches around the atoms.

    Also returns the last patches' points and peaks.
    """
    system = search.system
    count, fine = (5, 1 / 8) if newcomers.shape[1] <= 2 else (3, 1 / 128)
    cells = 0.5 if len(newcomers) else min(max(20 * system.interpolant.error**0.5, 1 / 64), 0.5)
    failures = 0
    for _ in range(_MOVES):
        centres = np.concatenate([trial.atoms.points, newcomers])
        weights = np.append(trial.weights, np.zeros(len(newcomers)))
        patches, nearby = search.patches(centres, cells, count)
        proposal = patches.best(search.target, system.simplex, (centres, weights))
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
        steps = np.abs((proposal.points - centres[proposal.patches]) / patches.spacing).max()
        if steps > 0.99 * (count // 2) and gain > 1e-11 * trial.objective + slack:
            cells = min(4 * cells, 1.0)
        elif cells <= fine and (_foreseen(search, trial, proposal) or gain <= slack):
            break
        else:
            cells *= min(max(steps / 2, 1 / 16), 1 / 2)
    peaks = patches.peaks(nearby.columns @ trial.residual, search.level(trial), len(centres) + 8)
    return trial, nearby.join(search.sample(peaks[0]))
