"""What users must know beside confidence bounds: the range they assume, and their warnings."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from fastest._types import Bools, Floats
from fastest.pmf._confidence.evidence import Confidence
from fastest.pmf._diagnostics import DECISIVE
from fastest.pmf._result.beyond import leans, mass_in_terms
from fastest.pmf._result.outcome import Outcome
from fastest.pmf._result.premises import premises_of

_LEAST_IN_BASELINE = 0.02  # Of the mass. A baseline that could hide less is within ordinary noise.


def leaning_note(outcome: Outcome) -> str:
    """For one curve. The note on a poor fit speaks of its mass on the bounds itself."""
    found = outcome.estimates
    said = not found.adequate.all() and found.mass_on_bounds[0] >= DECISIVE
    if said or not leans(outcome, DECISIVE):
        return ""
    (ranges,), (unplaced,) = leaning_of(outcome)
    if unplaced < DECISIVE:
        return ""
    return (
        f"the data cannot place {unplaced:.0%} of the mass within the default bounds: it may lie "
        "beyond them, and be more. Confidence bounds allow for "
        f"{in_words(outcome.problem.domain.names, ranges)}; "
        "give `bounds` if you know better"
    )


def in_words(names: Iterable[str], ranges: Iterable[Iterable[float]]) -> str:
    """Such as "10 ≤ tau < ∞ and 0.1 ≤ rate ≤ 2000"."""
    sides = zip(names, ranges, strict=True)
    text = " and ".join(f"{low:.4g} ≤ {name} ≤ {high:.4g}" for name, (low, high) in sides)
    return re.sub(r"≤ inf\b", "< ∞", text)


def leaning_of(outcome: Outcome) -> tuple[Floats, Floats]:
    """Each curve's assumed range and unplaced share."""
    domain, fitted = outcome.shared.domain, np.where(outcome.estimates.sizes > 0, 1.0, np.nan)
    ranges, unplaced = np.multiply.outer(fitted, domain.bounds), 0 * fitted
    if domain.default_bounds:
        for curves, premises in premises_of(outcome):
            ranges[curves], unplaced[curves] = premises.assumed_range, premises.unplaced
    return ranges, unplaced


def range_warnings(outcome: Outcome, bounded: Bools, is_open: Bools, noted: bool) -> Iterator[str]:
    """For `bounded` curves whose range is open, unless that was `noted`, or perhaps should be."""
    if (is_open := is_open & bounded).any() and not noted:
        yield (
            f"{_whose(outcome, is_open)} may hold mass beyond the default bounds. Confidence "
            "bounds allow for that (see assumed_range), so they may be wide or infinite; give "
            "`bounds` if you know better"
        )
    shares = mass_in_terms(outcome.shared, outcome.estimates) * outcome.shared.domain.default_bounds
    if (hiding := (shares >= _LEAST_IN_BASELINE) & bounded & ~is_open).any():
        yield (
            f"{_whose(outcome, hiding)} may hide slow mass in the fitted baseline, which looks "
            f"just like {np.median(shares[hiding]):.0%} of the mass beyond the default bounds. "
            "Confidence bounds are of the rest alone. Give the `baseline` if you know it, or "
            "`bounds` if there is no such mass"
        )


def _whose(outcome: Outcome, curves: Bools) -> str:
    if len(curves) == 1:
        return "these data"
    first = outcome.name(int(curves.argmax()))
    return f"{curves.sum()} of {len(curves)} curves (the first is {first})"


def bound_warnings(
    outcome: Outcome, confidence: Confidence, empty: Bools, strained: Bools, unseen: Floats | None
) -> Iterator[str]:
    """For curves whose ball holds no measure or had to grow far, and for a node that is unseen."""
    if empty.any():
        cause = "The model, `bounds`, the noise or the moments may be wrong"
        if confidence.widths:
            cause = (
                "The data reject this `min_width`, and need a narrower peak, unless the bounds "
                "are NaN without it too"
            )
        yield (
            f"no distribution within `bounds` explains {_whose(outcome, empty)} at the level "
            f"{confidence.level:g}, so the confidence bounds are NaN. {cause}; if all is right, "
            f"this happens by chance to fewer than {100 * (1 - confidence.level):.3g}% of curves, "
            "and a higher level helps"
        )
    if strained.any():
        yield (
            f"no distribution within `bounds` explains {_whose(outcome, strained)} within "
            "the noise. The misfit is small and was counted as noise, which widens the confidence "
            "bounds; but their guarantee needs a model that is right"
        )
    if unseen is not None:
        pairs = zip(outcome.shared.domain.names, unseen, strict=True)
        yield (
            "the bounds decide this result: the model all but vanishes at "
            f"{', '.join(f'{name} = {x:.3g}' for name, x in pairs)}, so nearly all the mass could "
            "lie there unseen, and the confidence bounds allow for that. Keep `bounds` away from "
            "there, or give the `scale`"
        )
