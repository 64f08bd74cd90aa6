"""What the command reports of each fit with confidence bounds: the means, and fractions."""

from __future__ import annotations

import math
import warnings
from argparse import Namespace
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import fastest
from fastest._types import Floats

if TYPE_CHECKING:
    from fastest.pmf._result.nuisance import SetFit

_REJECTED = (
    "a test at this level rejects every mixture. The model, the bounds or the noise may be wrong; "
    "if all are right this is chance, and a higher --level helps"
)


class Bounded(NamedTuple):
    """The first two have three rows: the values, their low bounds and their high bounds."""

    means: Floats  # A column for each parameter; the log mean on a log axis
    fractions: Floats  # A column for each range of the first parameter
    assumed_range: Floats  # Where the bounds take each parameter to lie: (parameters, 2)
    notes: tuple[str, ...]


def ranges(cutoffs: list[float] | None) -> list[tuple[float, float]]:
    """Each holds its upper end."""
    return list(pairwise([-math.inf, *sorted({*cutoffs}), math.inf])) if cutoffs else []


def as_share(values: Floats) -> Floats:
    """A bound errs outwards, and so may pass 0 or 1."""
    return values.clip(0.0, 1.0)


def bounded(
    whole: fastest.pmf.Fit | fastest.pmf.Fits, logs: tuple[bool, ...], options: Namespace
) -> list[Bounded]:
    """For each curve. The bounds come from a whole batch at once, which shares most of the work."""
    integrands = [parameter(axis, is_log) for axis, is_log in enumerate(logs)]
    integrands += [indicator(*ends) for ends in ranges(options.cutoffs)]
    expect = whole.measure.expect if isinstance(whole, fastest.pmf.Fit) else whole.expect
    values = np.column_stack([expect(g) for g in integrands])
    table, why = np.full((len(values), 3, len(integrands)), np.nan), _REJECTED
    table[:, 0] = values
    assumed = np.full((len(values), len(logs), 2), np.nan)
    doubts: tuple[str, ...] = ()
    try:
        if options.intervals:
            for k, g in enumerate(integrands):
                table[:, 1:, k], doubts = _interval(whole, g, options.level)
            assumed[:] = whole.assumed_range
    except ValueError as error:
        why = str(error)
    means, fractions = np.split(table, [len(logs)], axis=2)
    np.exp(means, out=means, where=np.array(logs))
    lacking = np.isnan(means).any(axis=(1, 2)) & options.intervals
    notes: list[tuple[str, ...]]
    notes = [(f"the mean has no bounds: {why}",) if lacks else () for lacks in lacking]
    # One warning tells of all the bounds that are NaN. A batch's others do not name each curve.
    if len(doubts) > np.any(lacking & ~np.isnan(values[:, 0])):
        for k in np.flatnonzero(~lacking).tolist():
            fit = whole if isinstance(whole, fastest.pmf.Fit) else whole[k]
            notes[k] = _interval(fit, integrands[0], options.level)[1]
    return list(map(Bounded, means, as_share(fractions), assumed, notes))


def _interval(
    whole: fastest.pmf.Fit | fastest.pmf.Fits, g: Callable[..., Any], level: float
) -> tuple[Floats, tuple[str, ...]]:
    """With the ends on the last axis, and the warnings, which are the same for every g."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        ends = np.transpose(whole.interval(g, level))
    return ends, tuple(dict.fromkeys(str(warning.message) for warning in caught))


def nuisance_intervals(
    part: SetFit, options: Namespace, but: Collection[str] = ()
) -> dict[str, tuple[float, float]]:
    """For each one that was fitted. Why any is lacking, the bounds on the mean have told."""
    found = {}
    for name, (low, high) in part.nuisance_ranges.items():
        if options.intervals and low < high and name not in but:
            with suppress(ValueError), warnings.catch_warnings(action="ignore"):
                found[name] = part.interval(name, options.level)
    return found


def parameter(axis: int, is_log: bool) -> Callable[..., Any]:
    return lambda *params: np.log(params[axis]) if is_log else params[axis]


def indicator(low: float, high: float) -> Callable[..., Any]:
    return lambda first, *_: (low < first) & (first <= high)
