"""Between a batch's flat list of curves and the leading axes that they came in."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastest._types import Bools, Ints, Values
from fastest.pmf._estimate.estimates import Estimates
from fastest.pmf._estimate.image import blocks
from fastest.pmf._result.outcome import Outcome

_Entry = TypeVar("_Entry", bound=np.generic)


@dataclass(frozen=True, eq=False, repr=False)
class Shaped:
    """The outcome has only the curves inside the mask."""

    _outcome: Outcome

    @property
    def shape(self) -> tuple[int, ...]:
        mask = self._outcome.mask
        return (len(self._outcome),) if mask is None else mask.shape

    @cached_property
    def mask(self) -> Bools:
        return self._shaped(np.ones(len(self._outcome), bool))

    def __len__(self) -> int:
        return self.shape[0]

    def _shaped(self, array: NDArray[_Entry]) -> NDArray[_Entry]:
        """A new array with the leading axes, from one with a first axis of the outcome's curves."""
        if (mask := self._outcome.mask) is None:
            return array.copy()
        shaped = self._blank(array)
        shaped[mask] = array
        return shaped

    def _blank(self, like: NDArray[_Entry]) -> NDArray[_Entry]:
        outside = {"O": "", "f": np.nan, "c": np.nan}.get(like.dtype.kind, 0)
        return np.full((*self.shape, *like.shape[1:]), outside, like.dtype)

    def _gathered(self, of: Callable[[Estimates], Values], width: int = 1) -> Values:
        """`_shaped` for a function `of` the estimates, with about `width` values for a curve.

        It gets some curves at a time, so that its own arrays stay small.
        """
        found, places, shaped = self._outcome.estimates, np.flatnonzero(self._rows >= 0), None
        for part in blocks(max(len(places), 1), max(width, int(found.sizes.max(initial=1)))):
            values = of(found.take(part, self._atoms(part)))
            if shaped is None:
                shaped = self._blank(values)
            shaped = shaped.astype(np.result_type(shaped, values), copy=False)
            shaped[np.unravel_index(places[part], self.shape)] = values
        assert shaped is not None
        return shaped

    def _select(self, index: Any) -> Self | Outcome:
        """Several curves, or the outcome of one."""
        if np.isscalar(index):
            index = operator.index(index)  # type: ignore[arg-type]
        outcome, rows = self._outcome, self._rows[index]
        if np.ndim(rows):
            inside = rows >= 0
            mask = None if rows.ndim == 1 and outcome.mask is None else inside
            return type(self)(replace(outcome.take(rows[inside]), mask=mask))
        if (k := int(rows)) < 0:
            raise ValueError(f"curve {index} has no fit: it lies outside the mask")
        if error := outcome.estimates.errors[k]:
            raise ValueError(f"curve {outcome.name(k)} has no fit: {error}")
        return outcome.take(slice(k, k + 1), self._atoms(slice(k, k + 1)))

    @cached_property
    def _rows(self) -> Ints:
        """Each curve's place in the outcome, or −1 outside the mask."""
        return self._shaped(np.arange(1, len(self._outcome) + 1)) - 1

    @cached_property
    def _starts(self) -> Ints:
        return np.append(0, self._outcome.estimates.sizes.cumsum())

    def _atoms(self, curves: slice) -> slice:
        start, stop, _ = curves.indices(len(self._outcome))
        return slice(self._starts[start], self._starts[stop])
