"""The pilots of one target, as the search for the weight on roughness asks for them."""

import numpy as np

from fastest._kernels.fit import weight_search as rule
from fastest._types import Floats
from fastest.pmf._estimate.basis import Basis
from fastest.pmf._estimate.smoothing import Smoothing


class WeightSearch:
    """`masses` has a row for each pilot of the `record`."""

    def __init__(self, basis: Basis, target: Floats, count: int, sigma: float) -> None:
        self.basis, self.targets, self.count, self.sigma = basis, target[None], count, sigma
        self.masses: list[Floats] = []
        self._record = np.empty((rule.MOST_PILOTS, rule.CRITERION + 1))

    def add(self, weight: float, masses: Floats, squares: float) -> None:
        rule.note(self._record[len(self.masses)], weight, squares, self.basis.gains, self.count)
        self.masses.append(masses)

    def best(self) -> int:
        """The number of the pilot at which the criterion is least."""
        basis = self.basis
        (atoms,), (least,), *_ = basis.solve(self.targets, 0.0)
        fit = least, int(np.count_nonzero(atoms)), basis.unit * (atoms.sum() or 1.0)
        settings, step = rule.begin(*fit, self.sigma, self.count, basis.mesh.straight)
        while step.stage != rule.DONE:
            start = self.masses[step.nearest] if self.masses else None
            found = basis.solve(self.targets, step.weight, start)
            self.add(step.weight, found.values[0], found.squares.item())
            step = rule.advance(settings, step, self._record[: len(self.masses)])
        return step.nearest

    def smoothing(self, chosen: int, unit: float) -> Smoothing:
        record = self._record[: len(self.masses)]
        weight, freedom = record[chosen, [rule.WEIGHT, rule.FREEDOM]].tolist()
        record = record[record[:, rule.WEIGHT].argsort()]
        criterion = record[:, rule.CRITERION] * unit * unit
        return Smoothing(weight, freedom, record[:, rule.WEIGHT], criterion)
