"""The values of many curves."""

from typing import NamedTuple

import numpy as np

from fastest._types import Bools, Floats, Ints, Values
from fastest.pmf._problem.problem import Problem


class Curves(NamedTuple):
    """Flat `values` with a row for each curve, and `sigma` likewise if each has its own."""

    values: Values
    sigma: Floats | None = None

    @property
    def has_sigma(self) -> bool:
        return self.sigma is not None

    def take(self, index: Ints | slice) -> "Curves":
        return Curves(self.values[index], None if self.sigma is None else self.sigma[index])

    def have_own_gaps(self, shared: Problem) -> Bools:
        seen = np.concatenate([data.seen.ravel() for data in shared.sets])
        return np.asarray((~np.isfinite(self.values) & seen).any(axis=1))

    def problem_of(self, k: int, shared: Problem) -> Problem:
        return shared.for_curve(self.values[k], None if self.sigma is None else self.sigma[k])
