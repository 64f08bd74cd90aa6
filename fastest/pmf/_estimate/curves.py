"""The values of many curves."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from fastest._types import Bools, Floats, Ints, Values
from fastest.pmf._estimate.image import Image, blocks, in_double
from fastest.pmf._problem.problem import Problem

Rows: TypeAlias = Values | Image


@dataclass(frozen=True, eq=False)
class Curves:
    """A flat row for each curve, in any type of number. The `early` columns count as NaN.

    If each curve has its own sigma, `sigmas` has a number for it, or a row of one or of all.
    `signs` tells, for each curve and each set, what `with_right_signs` found, if anything.
    """

    rows: Rows
    sigmas: Rows | None = None
    early: Bools | None = None
    signs: Ints | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def width(self) -> int:
        return self.rows.shape[1]

    @property
    def has_sigma(self) -> bool:
        return self.sigmas is not None

    @cached_property
    def values(self) -> Values:
        """All of them, in double precision. A whole image is better read in `parts`."""
        values = in_double(self.rows[:])
        return values if self.early is None else np.where(self.early, np.nan, values)

    @cached_property
    def sigma(self) -> Floats | None:
        """In the shape of `values`."""
        if self.sigmas is None:
            return None
        own = in_double(self.sigmas[:])
        return np.broadcast_to(own if own.ndim > 1 else own[:, None], self.rows.shape).copy()

    def take(self, index: Ints | slice) -> "Curves":
        sigmas = None if self.sigmas is None else _part(self.sigmas, index)
        signs = None if self.signs is None else self.signs[index]
        return Curves(_part(self.rows, index), sigmas, self.early, signs)

    def parts(self) -> Iterator["Curves"]:
        """Consecutive ones, each small."""
        return map(self.take, blocks(len(self), self.width))

    def have_own_gaps(self, shared: Problem) -> Bools:
        seen = np.concatenate([data.seen.ravel() for data in shared.sets])
        gaps = [(~np.isfinite(part.values) & seen).any(axis=1) for part in self.parts()]
        return np.concatenate([np.empty(0, bool), *gaps])

    def problem_of(self, k: int, shared: Problem) -> Problem:
        return shared.for_curve(self.values[k], None if self.sigma is None else self.sigma[k])


def early_columns(problem: Problem) -> Bools | None:
    """Those before any `t0`."""
    if all(data.t0 is None for data in problem.sets):
        return None
    early = [False if data.t0 is None else np.less(data.t, data.t0) for data in problem.sets]
    pairs = zip(early, problem.sets, strict=True)
    return np.concatenate([np.broadcast_to(own, data.seen.shape).ravel() for own, data in pairs])


def _part(rows: Rows, index: Ints | slice) -> Rows:
    return rows.part(index) if isinstance(rows, Image) else rows[index]
