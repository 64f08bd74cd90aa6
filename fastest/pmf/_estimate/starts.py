"""Where the outer loop begins: the phases, the sets' scales and noise, and the deepest minima.

The objective can have several minima in a nuisance parameter, so its whole range is scanned first,
by rough fits. A `thorough` search tries harder, for when a plain one has led to a poor fit.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastest._types import TINY, Values
from fastest.pmf._estimate.conditions import Conditions, Unknowns, plain_conditions, reference_set
from fastest.pmf._estimate.estimates import summarised
from fastest.pmf._estimate.levels import Scatter, noise_levels
from fastest.pmf._estimate.linear import estimator_for
from fastest.pmf._estimate.minima import LOW, minima, refine
from fastest.pmf._estimate.phase import principal_phase
from fastest.pmf._estimate.rough import Rough, RoughFit, roughened
from fastest.pmf._problem.problem import Problem
from fastest.pmf.models._model import Range

# Cells of a parameter's range where the objective is low. Fixed nodes make a minimum for each.
_CELLS, _CELLS_IF_FIXED = 24, 384
_NEARBY_ROUNDS = 4  # Of a descent from the neighbouring value of a scan.
_NEAR = 3.0  # A second minimum within this factor of an adequate fit's objective is looked into.
_MOST_STARTS = 4
_COMPANIONS = 2  # Other sets beside which a parameter is scanned that its own set leaves open.


class Starts(NamedTuple):
    conditions: list[Conditions]  # The most promising first
    open: dict[int, Range]  # For parameters with low values far apart, the places that span them


def starts(problem: Problem, values: Sequence[Values], thorough: bool = False) -> Starts:
    """For one curve."""
    conditions, sets = plain_conditions(problem), range(len(problem.sets))
    rough = roughened(problem) if len(Unknowns(problem)) or len(sets) > 1 else problem
    for k in np.flatnonzero(problem.phased).tolist():
        conditions.phases[k] = _first_phase(rough.of_sets([k]), values[k])
    if rough is problem:
        return Starts([conditions], {})
    fixed = problem.domain.nodes is not None and problem.smoothing is None
    whole = Rough(rough.but(phased=(False,) * len(sets)), conditions.real(problem, values))
    search = _Search(whole, conditions, _CELLS_IF_FIXED if fixed else _CELLS, thorough)
    free = {j: one.sets for j, one in enumerate(problem.nuisance) if one.free}
    for k in sets:
        search.find([j for j in problem.nuisance_of([k]) if free.get(j) == (k,)], [k])
    if len(sets) > 1:
        search.balance()
        for j in [j for j, members in free.items() if len(members) == 1 and j in search.open]:
            others = [k for k in sets[: _COMPANIONS + 1] if k not in free[j]]
            search.find([j], sorted([*free[j], *others[:_COMPANIONS]]))
        search.find([j for j, members in free.items() if len(members) > 1], sets)
    rivals = [search.conditions.with_values(changes) for changes in search.rivals]
    return Starts([search.conditions, *rivals][:_MOST_STARTS], search.open)


def is_new(
    problem: Problem, conditions: Conditions, seen: Sequence[Conditions], cells: int = _CELLS
) -> bool:
    """Whether some unknown is more than a cell away, from each of those `seen`."""
    unknowns = Unknowns(problem)
    here = unknowns.of(conditions)
    return all(np.abs(here - unknowns.of(other)).max() * cells > 1 for other in seen)


class _Search:
    """Improves the `conditions`, and notes the changes that lead to `rivals`."""

    def __init__(self, whole: Rough, conditions: Conditions, cells: int, thorough: bool) -> None:
        self._whole, self._cells, self._thorough = whole, cells, thorough
        self.conditions = conditions
        self.rivals: list[dict[int, float]] = []
        self.open: dict[int, Range] = {}

    def find(self, free: Sequence[int], sets: Sequence[int]) -> None:
        """Find these free parameters from these sets. Only those of other sets too are held."""
        if not free:
            return
        whole, (part, first) = self._whole.problem, self._part(sets)
        numbers = whole.nuisance_of(sets)  # In the whole problem, of the part's parameters
        order = [numbers.index(j) for j in free]
        trials = [part.descended(first)] if len(Unknowns(part.problem)) > 1 else []
        if self._thorough and len(order) > 1:
            turns = (order[k:] + order[:k] for k in range(min(len(order), _MOST_STARTS)))
            trials += [_in_turn(part, first, turn) for turn in turns]
        for j in order:
            if trials:
                best = min(trials, key=lambda trial: trial.objective)
                found, objectives = self._with_others(part, best, j)
            else:
                found, objectives = self._alone(part, first, j)
            trials += found
            least = min(objectives.values())
            low = [share for share, objective in objectives.items() if objective <= LOW * least]
            if np.ptp(low) * _CELLS > 2:
                self.open[numbers[j]] = min(low) - 1 / _CELLS, max(low) + 1 / _CELLS
        distinct = self._distinct(part.problem, trials)
        changes, *rivals = (dict(zip(numbers, one.nuisance, strict=True)) for one in distinct)
        self.conditions = self.conditions.with_values(changes)
        if len(sets) == len(whole.sets):
            self.conditions = self.conditions._replace(ratios=distinct[0].ratios)
            self.rivals.clear()
        self.rivals += rivals

    def balance(self) -> None:
        """Take each set's noise from a fit of it alone, and then fit all the sets together."""
        problem, scatters, scales = self._whole.problem, [], []
        for k in range(len(problem.sets)):
            part, conditions = self._part([k])
            alone = conditions.least_squares(part.problem, part.values)
            squares, used = part.solved(alone)
            freedom = alone.freedom - used - len(Unknowns(part.problem))
            power = float(np.mean(alone.weigh(part.values) ** 2))
            scatters.append(Scatter(squares, freedom, power))
            # Mass that this set cannot see would spoil its own scale, so the measure is even.
            (target,), (unit,), _ = alone.targets(part.values)
            even = np.linalg.norm(alone.columns.mean(axis=0))
            scales.append(np.linalg.norm(target) * abs(unit) / (even + TINY) or 1.0)
        first = reference_set(problem)
        guesses, ratios = np.array(scales) / scales[first], self.conditions.ratios.copy()
        free = Unknowns(problem).ratios
        ratios[free] = guesses[free] * np.sign(problem.sets[first].scale or 1.0)
        levels = noise_levels(scatters, [data.noise.level for data in problem.sets])
        guess = self.conditions._replace(levels=levels, ratios=ratios)
        self.conditions = self._whole.descended(guess).conditions

    def _part(self, sets: Sequence[int]) -> tuple[Rough, Conditions]:
        """Only these sets, with the parameters held that they share with others."""
        whole, values = self._whole
        problem, conditions = whole.of_sets(sets), self.conditions.of_sets(whole, sets)
        for place, j in enumerate(whole.nuisance_of(sets)):
            if len(whole.nuisance[j].sets) > len(problem.nuisance[place].sets):
                problem = problem.holding({place: conditions.nuisance[place]})
        return Rough(problem, [values[k] for k in sets]), conditions

    def _alone(
        self, part: Rough, conditions: Conditions, j: int
    ) -> tuple[list[RoughFit], dict[float, float]]:
        """The minima in the only unknown, and the objective at the places that were tried."""
        objectives = part.scan(conditions, j)
        refine(objectives, lambda x: part.objective(part.placed(conditions, j, x)), self._cells)
        dips = minima(objectives)
        return [RoughFit(least, part.placed(conditions, j, x)) for least, x in dips], objectives

    def _with_others(
        self, part: Rough, best: RoughFit, j: int
    ) -> tuple[list[RoughFit], dict[float, float]]:
        """The same beside other unknowns. They follow along if a better minimum may be hidden."""
        nuisance, conditions = part.problem.nuisance[j], best.conditions
        objectives = part.scan(conditions, j)
        objectives[nuisance.share(conditions.nuisance[j])] = best.objective
        if not (self._thorough or _may_be_beaten(best, minima(objectives))):
            return [], objectives
        followed = {}
        for share in np.union1d(list(objectives), np.linspace(0, 1, _CELLS // 2 + 1)).tolist():
            held = part._replace(problem=part.problem.holding({j: nuisance.value(share)}))
            trial = held.descended(part.placed(conditions, j, share), _NEARBY_ROUNDS)
            objectives[share] = trial.objective
            followed[share] = conditions = trial.conditions
        dips = [share for _, share in minima(objectives)[:_MOST_STARTS]]
        nearest = [min(followed, key=lambda x: abs(x - share)) for share in dips]
        return [part.descended(followed[share]) for share in nearest], objectives

    def _distinct(self, problem: Problem, trials: Sequence[RoughFit]) -> list[Conditions]:
        """Those of the best trial, and then of other minima that are low enough to rival it."""
        best, *others = sorted(trials, key=lambda trial: trial.objective)
        kept = [best.conditions]
        for objective, conditions, _ in others:
            is_low = objective <= LOW * best.objective + TINY
            if is_low and is_new(problem, conditions, kept, self._cells):
                kept.append(conditions)
        return kept


def _in_turn(part: Rough, conditions: Conditions, order: Sequence[int]) -> RoughFit:
    """Scan these parameters one after another, and only then descend.

    A descent from afar can switch a term off by its amplitude, which hides the term's other
    parameters. So none is moved to a limit before all are scanned.
    """
    for j in order:
        _, share = minima(part.scan(conditions, j))[0]
        if 0 < share < 1:
            conditions = part.placed(conditions, j, share)
    return part.descended(conditions)


def _may_be_beaten(best: RoughFit, dips: list[tuple[float, float]]) -> bool:
    """With the other unknowns held, a better minimum can look far worse than a poor fit."""
    if best.fit is None or dips[0][0] * LOW < best.objective:
        return True
    if len(dips) == 1:
        return False
    return dips[1][0] < _NEAR * best.objective or not summarised(best.fit).adequate.all()


def _first_phase(problem: Problem, values: Values) -> float:
    """For one set: the principal phase, or its opposite if that fits better."""
    conditions = plain_conditions(problem)
    least_squares = conditions.least_squares(problem, [values.real])
    phase = principal_phase(least_squares.blocks[0].whitener, values[0])
    (real,) = conditions._replace(phases=np.array([phase])).real(problem, [values])
    targets = least_squares.targets([real * [[1], [-1]]])
    estimator = estimator_for(problem)(least_squares)
    misfits = np.sqrt([estimator.rough_objective(target) for target in targets.values])
    there, opposite = misfits * np.abs(targets.units)
    return phase + np.pi if opposite < there else phase
