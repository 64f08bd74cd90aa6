"""What a batch says about all its curves at once."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastest._store import State
from fastest._types import Bools, Floats, Ints, Values
from fastest.pmf._measure import evaluate
from fastest.pmf._result.outcome import Outcome, outcome_from


@dataclass(frozen=True, eq=False, repr=False)
class FitArrays:
    """All of `Fits` that needs neither `Fit` nor the bounds."""

    _outcome: Outcome

    @cached_property
    def scale(self) -> Floats:
        return _by_set(self._outcome.estimates.scale)

    @cached_property
    def phase(self) -> Floats:
        return _by_set(self._outcome.estimates.phase)

    @cached_property
    def rss(self) -> Floats:
        return self._outcome.estimates.rss.sum(axis=1)

    @cached_property
    def objective(self) -> Floats:
        return self._outcome.estimates.objective.copy()

    @cached_property
    def gap(self) -> Floats:
        return self._outcome.estimates.gap.copy()

    @cached_property
    def converged(self) -> Bools:
        return self._outcome.estimates.converged.copy()

    @cached_property
    def adequate(self) -> Bools:
        return np.asarray(self._outcome.estimates.adequate.all(axis=1))

    @cached_property
    def mass_on_bounds(self) -> Floats:
        return self._outcome.estimates.mass_on_bounds.copy()

    @cached_property
    def errors(self) -> NDArray[np.object_]:
        return self._outcome.estimates.errors.copy()

    @cached_property
    def baseline(self) -> Values:
        outcome = self._outcome
        values = outcome.shared.sets[0].baseline.reported(outcome.coefficients[0])
        return np.where(outcome.estimates.sizes > 0, values.T, np.nan).T

    @cached_property
    def sigma(self) -> Floats:
        outcome, data = self._outcome, self._outcome.shared.sets[0]
        if outcome.curves.sigma is not None:
            return outcome.curves.sigma.reshape(-1, *data.seen.shape).copy()
        if (given := data.noise.given(data.seen.shape)) is None:
            return _by_set(outcome.estimates.sigma)
        return np.multiply.outer(np.where(outcome.estimates.sizes > 0, 1.0, np.nan), given)

    @cached_property
    def smoothing(self) -> Floats | None:
        rows = self._outcome.estimates.smoothing
        return rows[:, 0].copy() if rows.shape[1] else None

    def expect(self, g: Callable[..., ArrayLike]) -> Values:
        """∫ g dP for each curve, on the first axis. `g` is called as by `Measure.expect`."""
        found = self._outcome.estimates
        return found.integrals(evaluate("g", g, found.nodes.T.copy()).T)

    def table(self) -> dict[str, NDArray[Any]]:
        """A row for each curve: its parameters' means, and each attribute that is one number."""
        found, names = self._outcome.estimates, self._outcome.shared.domain.names
        means = zip(names, found.integrals(found.nodes).T, strict=True)
        columns = {name: getattr(self, name) for name in _COLUMNS}
        return {f"mean_{name}": mean for name, mean in means} | {
            name: column.copy() for name, column in columns.items() if np.ndim(column) == 1
        }

    def __len__(self) -> int:
        return len(self._outcome)

    def _shaped(self, array: NDArray[Any]) -> NDArray[Any]:
        """An array over the outcome's curves, with the leading axes that they came in."""
        return array

    def _select(self, index: Any) -> Self | Outcome:
        """Several curves, or the outcome of one."""
        if isinstance(index, slice) or np.ndim(index) == 1:
            return type(self)(self._outcome.take(np.arange(len(self))[index]))
        k, found = range(len(self))[operator.index(index)], self._outcome.estimates
        if found.errors[k]:
            raise ValueError(f"curve {k} has no fit: {found.errors[k]}")
        atoms = slice(self._starts[k], self._starts[k] + found.sizes[k])
        return self._outcome.take(slice(k, k + 1), atoms)

    def __repr__(self) -> str:
        return (
            f"Fits({len(self)} curves: {self.converged.sum()} converged, "
            f"{self.adequate.sum()} adequate, {np.count_nonzero(self.errors)} failed)"
        )

    @cached_property
    def _starts(self) -> Ints:
        return self._outcome.estimates.starts

    def _state(self) -> State:
        return self._outcome.state()

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls(outcome_from(state))

    def _with_model(self, model: Callable[..., Any]) -> Self:
        return type(self)(self._outcome.with_models(model))


_COLUMNS = (
    *("scale", "baseline", "sigma", "phase", "smoothing", "rss", "objective", "gap"),
    *("converged", "adequate", "mass_on_bounds", "errors"),
)


def _by_set(values: Floats) -> Floats:
    """Without the axis of sets, if there is only one."""
    return values[:, 0].copy() if values.shape[1] == 1 else values.copy()
