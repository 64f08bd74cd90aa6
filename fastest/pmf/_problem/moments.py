"""Known limits on integrals of the measure."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastest import _checks
from fastest._store import Stored
from fastest._types import TINY, Bools, Floats
from fastest.pmf._weights.constraints import checked_constraints

if TYPE_CHECKING:
    from scipy.optimize import LinearConstraint

# An integral may pass its limit by these shares of its terms' sum and of the function's greatest
# value, which is how well the solvers hold a constraint.
_SLACK_OF_SUM, _SLACK_OF_GREATEST = 1e-10, 1e-13
_DEPENDENT = 1e-12  # A singular value below this share belongs to limits that say the same.


@dataclass(frozen=True)
class Moments(Stored, kind="pmf.moments"):
    """low[k] ≤ ∫ functions[k] dP ≤ high[k]."""

    functions: tuple[Callable[..., Any], ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.functions)

    def rows(self, nodes: Floats) -> Floats:
        """Each function at the (M, d) nodes."""
        rows = np.empty((len(self.functions), len(nodes)))
        for k, g in enumerate(self.functions):
            values = _checks.finite(f"the function of moments[{k}]", g(*nodes.T.copy()))
            if values.shape not in ((), (len(nodes),)):
                raise ValueError(
                    f"the function of moments[{k}] must return one value for each of the "
                    f"{len(nodes)} nodes, not the shape {values.shape}"
                )
            rows[k] = values
        return rows

    def constraints(self, nodes: Floats) -> "LinearConstraint | None":
        """The limits as `solve` takes them."""
        if not self:
            return None
        from scipy.optimize import LinearConstraint

        return LinearConstraint(self.rows(nodes), self.low, self.high)

    def require_feasible(self, nodes: Floats) -> None:
        limits = self.constraints(nodes)
        try:
            checked_constraints(limits, len(nodes))
        except ValueError as error:
            raise ValueError(f"moments cannot be met within the bounds: {error}") from None

    def hold(self, nodes: Floats, weights: Floats) -> bool:
        if not self:
            return True
        means, slack = _means(self.rows(nodes), weights)
        return bool(((means + slack >= self.low) & (means - slack <= self.high)).all())

    def excesses(self, nodes: Floats, weights: Floats, others: Floats) -> Floats:
        """g − ∫ g dP at the `others`, with a row for each limit that binds."""
        means, above, below = self._binding(self.rows(nodes), weights)
        return (self.rows(others) - means[:, None])[above | below]

    def lagrangian(
        self, nodes: Floats, weights: Floats, columns: Floats, residual: Floats, simplex: bool
    ) -> Callable[[Floats], Floats]:
        """The limits' term at any nodes: Σ λ (g − ∫ g dP), over those that bind.

        At an optimum the multipliers λ make all the atoms' correlations equal, which determines
        them. A correlation's rounding error grows with its column, so a huge one counts little.
        """
        if not self or not len(weights):
            return lambda others: np.zeros(len(others))
        rows, correlations = self.rows(nodes), columns @ residual
        means, above, below = self._binding(rows, weights)
        centred = (rows - means[:, None]) * (above | below)[:, None]
        sizes = np.abs(rows).max(axis=1, keepdims=True) + TINY
        mean = weights @ correlations / weights.sum() if simplex else 0.0
        lengths = np.linalg.norm(columns, axis=1)
        trust = 1 / (lengths + (weights @ lengths / weights.sum() or 1.0))
        system = (trust * centred / sizes).T, trust * (correlations - mean)
        multipliers = np.linalg.lstsq(*system, _DEPENDENT)[0] / sizes[:, 0]
        multipliers = multipliers.clip(np.where(below, -np.inf, 0), np.where(above, np.inf, 0))
        return lambda others: multipliers @ (self.rows(others) - means[:, None])

    def forbidden(self, nodes: Floats, scan: Floats) -> Bools:
        """Where a limit at its function's extreme allows no mass. No atom shows that multiplier."""
        if not self:
            return np.zeros(len(nodes), bool)
        rows, extremes = self.rows(nodes), self.rows(scan)
        low, high = np.array([self.low, self.high])[..., None]
        over = (rows > high) & (extremes >= high).all(axis=1, keepdims=True)
        under = (rows < low) & (extremes <= low).all(axis=1, keepdims=True)
        return (over | under).any(axis=0)

    def _binding(self, rows: Floats, weights: Floats) -> tuple[Floats, Bools, Bools]:
        """The integrals, and which of them are at their high and at their low limit."""
        means, slack = _means(rows, weights)
        return means, means + slack >= self.high, means - slack <= self.low


def _means(rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The integrals, and how far they may pass a limit by rounding."""
    shares = weights / weights.sum()
    sizes = np.abs(rows)
    return rows @ shares, _SLACK_OF_SUM * (sizes @ shares) + _SLACK_OF_GREATEST * sizes.max(axis=1)


def checked_moments(moments: Iterable[Any] | None) -> Moments:
    triples = []
    for k, triple in enumerate(() if moments is None else moments):
        if not (isinstance(triple, tuple | list) and len(triple) == 3 and callable(triple[0])):
            raise TypeError(f"moments must hold (g, low, high) triples; moments[{k}] is {triple!r}")
        g, low, high = triple
        ends = -np.inf if low is None else low, np.inf if high is None else high
        low, high = _checks.floats(f"the limits of moments[{k}]", ends).tolist()
        if not low <= high:
            raise ValueError(f"moments[{k}] must have low ≤ high, not {low} and {high}")
        triples.append((g, low, high))
    return Moments(*zip(*triples, strict=True))
