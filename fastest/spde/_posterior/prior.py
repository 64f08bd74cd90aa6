"""A prior as arrays that a kernel can read."""

import math
from dataclasses import dataclass

import numpy as np

from fastest._kernels.posterior import panels
from fastest._kernels.posterior.panels import COLUMNS, DEGREE, HIGH, LOW, POWER, TERMS
from fastest._kernels.posterior.quadrature import NODES
from fastest._store import Stored
from fastest._types import Floats
from fastest.spde._posterior.piecewise import evaluate, steps

_ORDERS = np.arange(DEGREE + 1.0)
_ROUNDING = 1e-12  # Of a fitted logarithm, relative to its size
# From one octave to the next, a parabola's fall grows 4 times. A slight fall shows nothing.
_PARABOLA, _NO_FALL = 4.2, 100.0
_LEAST_JUMP = 2e-9  # In the logarithm: less is the error of the fits on either side.


@dataclass(frozen=True)
class Prior(Stored, kind="spde.Prior"):
    """A prior on θ > 0: the table of its logarithm, its Gauss rules, and its support's top."""

    name: str
    table: Floats
    rules: Floats
    end: float

    @classmethod
    def of(cls, name: str, table: Floats, end: float | None) -> "Prior":
        """Add the bounds and the rules that the kernels read."""
        if not len(table):
            raise ValueError(
                "prior has no mass on θ > 0 that could be found; if it is a narrow peak, pass it "
                "as a SciPy distribution"
            )
        width, power = table[:, HIGH] - table[:, LOW], table[:, POWER]
        width[width == 0] = 1.0
        sizes = np.abs(table[:, TERMS:])
        table[:, panels.THIRD_BOUND] = (
            sizes @ (_ORDERS * (_ORDERS - 1) * (_ORDERS - 2)) * (2 / width) ** 3
        )
        table[:, panels.RANGE_BOUND] = range_bound = 2 * sizes[:, 1:].sum(axis=1)
        ceiling = table[:, TERMS] + range_bound / 2 + np.log(width / (1 + power))
        table[:, panels.CEILING] = ceiling = ceiling + _ROUNDING * np.abs(ceiling)
        table[:, panels.CEILING_BELOW] = np.maximum.accumulate(ceiling)
        table[:, panels.CEILING_ABOVE] = np.maximum.accumulate(ceiling[::-1])[::-1]
        singular = np.flatnonzero(power)
        table[singular, panels.RULE] = 1 + np.arange(singular.size)
        rules = np.array([_LEGENDRE, *map(_gauss_jacobi, power[singular]), _HERMITE])
        return cls(name, table, rules, float(table[-1, HIGH]) if end is None else end)

    @classmethod
    def of_atoms(
        cls, name: str, nodes: Floats, log_weights: Floats, end: float | None = None
    ) -> "Prior":
        keep = (nodes > 0) & (log_weights > -np.inf)
        table = np.zeros((np.count_nonzero(keep), COLUMNS))
        table[:, LOW] = table[:, HIGH] = nodes[keep]
        table[:, TERMS] = log_weights[keep]
        return cls.of(name, table, end)

    @property
    def discrete(self) -> bool:
        return bool(self.table[0, LOW] == self.table[0, HIGH])

    @property
    def constant(self) -> bool:
        """Whether it is flat on one interval."""
        table = self.table
        level = (table[:, TERMS] == table[0, TERMS]).all() and not table[:, TERMS + 1 :].any()
        joined = (table[1:, LOW] == table[:-1, HIGH]).all()
        return bool(level and joined and not table[:, POWER].any())

    @property
    def reaches_like_a_normal(self) -> bool:
        """Whether its support has no top, and its logarithm falls no faster than a parabola."""
        if self.end < math.inf or self.discrete:
            return False
        x = self.table[-1, HIGH] * np.array([1 / 8, 1 / 4, 1 / 2])
        near, far = -np.diff(evaluate(self.table, x))
        return bool(x[0] > self.table[0, LOW] and not far > max(_PARABOLA * near, _NO_FALL))

    def finest_detail(self, low: float, high: float) -> float:
        """The width of its narrowest panel between low and high, or 0 if it jumps there."""
        table = self.table
        rows = table[np.searchsorted(table[:, HIGH], low) : np.searchsorted(table[:, LOW], high)]
        before, after = rows[:-1], rows[1:]
        jumps = np.abs(steps(rows)) > _LEAST_JUMP + _ROUNDING * np.abs(after[:, TERMS])
        jumps |= (before[:, POWER] != 0) & (before[:, panels.ORIGIN] == before[:, HIGH])
        jumps |= (after[:, POWER] != 0) & (after[:, panels.ORIGIN] == after[:, LOW])
        if (jumps | (before[:, HIGH] != after[:, LOW])).any():
            return 0.0
        return float((rows[:, HIGH] - rows[:, LOW]).min(initial=math.inf))


def _gauss_jacobi(power: float) -> Floats:
    """Nodes on [0, 1], and weights that are exact for u^power times a polynomial (Golub–Welsch)."""
    n = np.arange(1.0, NODES)
    total = 2 * n + power
    diagonal = np.concatenate([[power / (power + 2)], power**2 / (total * (total + 2))])
    beside = n * (n + power) / (total * np.sqrt((total - 1) * (total + 1)))
    nodes, vectors = np.linalg.eigh(np.diag((1 + diagonal) / 2) + np.diag(beside, -1))
    return np.array([nodes, vectors[0] ** 2 / (1 + power) / nodes**power])


def _gauss_hermite() -> Floats:
    nodes, weights = np.polynomial.hermite_e.hermegauss(NODES)
    return np.array([nodes, weights * np.exp(nodes**2 / 2)])


_LEGENDRE, _HERMITE = _gauss_jacobi(0.0), _gauss_hermite()
FLAT = Prior.of("flat", 1e100 * np.eye(1, COLUMNS, HIGH), math.inf)
