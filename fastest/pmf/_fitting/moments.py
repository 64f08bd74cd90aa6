"""Known limits on integrals of the measure."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastest import _checks
from fastest._types import Bools, Floats
from fastest.pmf._weights.constraints import checked_constraints


@dataclass(frozen=True)
class Moments:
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

    def constraints(self, nodes: Floats) -> Any:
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

    def charge(
        self, nodes: Floats, weights: Floats, columns: Floats, residual: Floats, simplex: bool
    ) -> Callable[[Floats], Floats]:
        """What the limits charge for mass at a node: Σ λ (g − ∫ g dP), over those that bind.

        At an optimum the multipliers λ make all the atoms' heights equal, which determines them.
        A height's rounding error grows with its column, so a huge one has little say.
        """
        if not self or not len(weights):
            return lambda others: np.zeros(len(others))
        rows, heights = self.rows(nodes), columns @ residual
        means, slack = _means(rows, weights)
        above, below = means + slack >= self.high, means - slack <= self.low
        centred = (rows - means[:, None]) * (above | below)[:, None]
        sizes = np.abs(rows).max(axis=1, keepdims=True) + np.finfo(float).tiny
        level = weights @ heights / weights.sum() if simplex else 0.0
        lengths = np.linalg.norm(columns, axis=1)
        say = 1 / (lengths + (weights @ lengths / weights.sum() or 1.0))
        prices = np.linalg.lstsq((say * centred / sizes).T, say * (heights - level), 1e-12)[0]
        prices /= sizes[:, 0]
        prices = np.clip(prices, np.where(below, -np.inf, 0.0), np.where(above, np.inf, 0.0))
        return lambda others: prices @ (self.rows(others) - means[:, None])

    def forbidden(self, nodes: Floats, scan: Floats) -> Bools:
        """Where a limit at its function's extreme allows no mass. No atom shows that price."""
        if not self:
            return np.zeros(len(nodes), bool)
        rows, extremes = self.rows(nodes), self.rows(scan)
        low, high = np.array([self.low, self.high])[..., None]
        over = (rows > high) & (extremes >= high).all(axis=1, keepdims=True)
        under = (rows < low) & (extremes <= low).all(axis=1, keepdims=True)
        return (over | under).any(axis=0)


def _means(rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The integrals, and how far they may pass a limit by rounding."""
    shares = weights / weights.sum()
    return rows @ shares, 1e-10 * (np.abs(rows) @ shares) + 1e-13 * np.abs(rows).max(axis=1)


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
