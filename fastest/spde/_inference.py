"""What an estimate and a study share: the choice of modes, intervals and posteriors."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, TypeAlias

import numpy as np

from fastest import _checks
from fastest._types import Floats, Ints
from fastest.spde._posterior import Posterior
from fastest.spde._presentation import plain

Modes: TypeAlias = int | Sequence[int] | Ints | None

METHODS = ("exact", "ito")


class Inference:
    """What follows from θ̂ and its information."""

    mle: Any
    information: Any

    @property
    def stderr(self) -> Any:
        """1/√information."""
        return plain(1 / np.sqrt(self.information))

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The confidence interval (low, high) for θ: θ̂ ± z·stderr, from equation (3.5)."""
        margin = normal_quantile(level) * self.stderr
        return self.mle - margin, self.mle + margin

    def posterior(self, prior: Any = None) -> Posterior:
        """The `Posterior` under this prior; None is flat on θ > 0."""
        return Posterior(self.mle, self.information, prior)


def normal_quantile(level: float) -> float:
    """The z with P(|Z| ≤ z) = level."""
    return -NormalDist().inv_cdf((1 - _checks.level(level)) / 2)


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


def distinct(counts: Ints) -> tuple[Ints, Any]:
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
