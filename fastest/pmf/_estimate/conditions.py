"""All that must be settled before a curve's fit is a linear problem."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastest._types import Floats, Values
from fastest.pmf._estimate.phase import in_phase
from fastest.pmf._problem.least_squares import LeastSquares, weighting
from fastest.pmf._problem.problem import Problem

LEAST_NOISE = 1e-7  # Of a set's rms. Exact data still need a finite weight beside other sets.


class Conditions(NamedTuple):
    """The values of all the nuisance parameters, and then an entry for each set."""

    nuisance: Floats
    ratios: Floats  # Of its scale to that of the first set that has a fixed one, or else the first
    levels: Floats  # Of its noise; 1 if it is the only set
    phases: Floats
    means: Sequence[Values | None]  # Which set its weights, if the noise follows the mean

    def real(self, problem: Problem, values: Sequence[Values]) -> list[Values]:
        """Each set's values, with any phase taken out."""
        sets = zip(values, self.phases, problem.phased, strict=True)
        return [in_phase(own, phase) if phased else own for own, phase, phased in sets]

    def least_squares(self, problem: Problem, values: Sequence[Values]) -> LeastSquares:
        """For the first curve of these `real` values."""
        problem = problem.at(self.nuisance)
        weightings = [
            weighting(data, own[0], self.means[k])._replace(
                level=self.levels[k], ratio=self.ratios[k]
            )
            for k, (data, own) in enumerate(zip(problem.sets, values, strict=True))
        ]
        return LeastSquares(problem, problem.sample, weightings)

    def with_values(self, changes: Mapping[int, float]) -> "Conditions":
        """With some nuisance parameters at other values."""
        nuisance = self.nuisance.copy()
        nuisance[list(changes)] = list(changes.values())
        return self._replace(nuisance=nuisance)

    def of_sets(self, problem: Problem, sets: Sequence[int]) -> "Conditions":
        """For `problem.of_sets(sets)`."""
        nuisance, index = self.nuisance[problem.nuisance_of(sets)], list(sets)
        means = [self.means[k] for k in sets]
        ratios = self.ratios[index] / self.ratios[index[reference_set(problem.of_sets(sets))]]
        levels = self.levels[index] if len(sets) > 1 else np.ones(1)
        return Conditions(nuisance, ratios, levels, self.phases[index], means)


def plain_conditions(problem: Problem) -> Conditions:
    """With all that is given, and neutral values for the rest."""
    sets, count = problem.sets, len(problem.sets)
    unit = sets[reference_set(problem)].scale or 1.0
    ratios = np.array([(data.scale or unit) / unit for data in sets])
    levels = np.array([data.noise.level or 1.0 if count > 1 else 1.0 for data in sets])
    return Conditions(np.array(problem.values), ratios, levels, np.zeros(count), [None] * count)


def reference_set(problem: Problem) -> int:
    return next((k for k, data in enumerate(problem.sets) if data.scale), 0)


class Unknowns:
    """The conditions that are found by descent, as one vector.

    It has the place of each free nuisance parameter in its range, from 0 to 1, and then the
    logarithm of each free ratio of scales.
    """

    def __init__(self, problem: Problem) -> None:
        reference, self._all = reference_set(problem), problem.nuisance
        self.nuisance = [j for j, one in enumerate(problem.nuisance) if one.free]
        self.ratios = [
            k for k, data in enumerate(problem.sets) if not data.scale and k != reference
        ]
        self.low = np.array([0.0] * len(self.nuisance) + [-np.inf] * len(self.ratios))
        self.high = np.array([1.0] * len(self.nuisance) + [np.inf] * len(self.ratios))

    def __len__(self) -> int:
        return len(self.low)

    def of(self, conditions: Conditions) -> Floats:
        shares = [self._all[j].share(conditions.nuisance[j]) for j in self.nuisance]
        return np.append(shares, np.log(np.abs(conditions.ratios[self.ratios])))

    def moved(self, conditions: Conditions, vector: Floats) -> Conditions:
        nuisance, ratios = conditions.nuisance.copy(), conditions.ratios.copy()
        for j, share in zip(self.nuisance, vector.clip(self.low, self.high).tolist(), strict=False):
            nuisance[j] = self._all[j].value(share)
        ratios[self.ratios] = np.copysign(np.exp(vector[len(self.nuisance) :]), ratios[self.ratios])
        return conditions._replace(nuisance=nuisance, ratios=ratios)
