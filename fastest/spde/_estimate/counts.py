"""The `modes` argument: one count of leading modes, or a list of them."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from fastest import _checks
from fastest._types import Floats, Ints

Modes: TypeAlias = int | Sequence[int] | Ints | None


def mode_counts(modes: Modes, available: int) -> Ints:
    """The `modes` argument as an array of no or one dimension."""
    if modes is None:
        return np.array(available)
    if _checks.numeric("modes", modes).dtype == bool:
        raise TypeError("modes must be counts of leading modes, not a mask; set other modes to NaN")
    counts = _checks.floats("modes", modes)
    if counts.ndim > 1 or not counts.size:
        raise ValueError(f"modes must be a count or a list of counts, not of shape {counts.shape}")
    valid = (counts >= 1) & (counts <= available) & (counts == counts.round())
    _checks.require("modes", counts, valid, f"whole numbers from 1 to {available}")
    return counts.astype(np.int64)


def distinct(counts: Ints) -> tuple[Ints, Ints | slice | int]:
    """The different counts in order, and where each of `counts` is among them."""
    if not counts.ndim:
        return counts.reshape(1), 0
    in_order = (counts[1:] > counts[:-1]).all()
    return (counts, slice(None)) if in_order else np.unique(counts, return_inverse=True)


def require_information(weights: Floats, counts: Ints, cause: str) -> None:
    """Refuse a count of modes whose total weight in θ̂ is zero."""
    if not (informative := weights > 0).all():
        count = counts.flat[informative.argmin()]
        modes = "mode 1 holds" if count == 1 else f"modes 1 to {count} hold"
        raise ValueError(f"{modes} no information about theta: {cause}")
