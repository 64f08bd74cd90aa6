"""The signs of trouble in a fit, in words."""

from collections.abc import Iterator

import numpy as np

from fastest._errors import option
from fastest._kernels.fit.residuals import ALTERNATING, OUTLIERS, UNEVEN
from fastest._types import Ints, Values
from fastest.pmf._diagnostics import DECISIVE
from fastest.pmf._estimate import signs
from fastest.pmf._estimate.linear import estimator_for
from fastest.pmf._problem.domain import visible_ranges
from fastest.pmf._result.caveats import in_words, leaning_note
from fastest.pmf._result.outcome import Outcome
from fastest.pmf._result.residuals import outliers_of, sharper_noise

_BEYOND_NOISE = 9.0  # Squares out of phase up to this many times the residuals' are noise.
_HARMLESS_GAP = 1e-3  # Of the objective.
_NAMED = 5  # Outliers that a note lists.


def notes_of(outcome: Outcome) -> tuple[str, ...]:
    """For one curve."""
    sets = range(len(outcome.problem.sets))
    found = [
        *(_of_set(outcome, k, signs.NOTES.get(_signs(outcome)[0, k], "")) for k in sets),
        *(_of_set(outcome, k, _poor_fit(outcome, k)) for k in sets),
        *(_of_set(outcome, k, _uneven_noise(outcome, k)) for k in sets),
        _decisive_bounds(outcome),
        leaning_note(outcome),
        *(_of_set(outcome, k, _phase_note(outcome, k)) for k in sets),
        _open_gap(outcome),
    ]
    return tuple(filter(None, found))


def troubles_of(outcome: Outcome) -> Iterator[str]:
    """For a batch."""
    found = outcome.estimates
    if len(failed := np.flatnonzero(found.errors)):
        yield f"{len(failed)} failed (curve {outcome.name(failed[0])}: {found.errors[failed[0]]})"
    is_changed = np.isin(_signs(outcome), (signs.MAGNITUDES, signs.CONJUGATED))
    troubles = {
        "the signs were changed to the model's for {}": is_changed.any(axis=1),
        "the signs are in doubt for {}": (_signs(outcome) == signs.UNDECIDED).any(axis=1),
        "no mixture fits {} adequately": ~found.adequate.all(axis=1) & (found.sizes > 0),
        "the bounds decide the result for {}": found.unseen >= DECISIVE,
    }
    for j, one in enumerate(outcome.shared.nuisance):
        is_open, is_limited = found.undetermined[:, j], outcome.ends_on_limit(j)
        troubles[f"the data do not determine {one.name} for {{}}"] = is_open
        troubles[f"{one.name} ends on its limit for {{}}"] = is_limited & ~is_open
    for text, holds in troubles.items():
        if len(curves := np.flatnonzero(holds)):
            yield f"{text.format(len(curves))} (see fits[{outcome.label(curves[0])}].notes)"


def _signs(outcome: Outcome) -> Ints:
    found = outcome.curves.signs
    return np.full(outcome.estimates.rss.shape, signs.KEPT) if found is None else found


def _of_set(outcome: Outcome, k: int, note: str) -> str:
    return f"in data set {k}, {note}" if note and len(outcome.problem.sets) > 1 else note


def _poor_fit(outcome: Outcome, k: int) -> str:
    found, data = outcome.estimates, outcome.problem.sets[k]
    estimator = estimator_for(outcome.problem)
    if found.adequate[0, k]:
        return ""
    misfit, advice = found.misfit[0, k], estimator.advice
    if found.symptom[0, k] == ALTERNATING:
        sign = "alternate from point to point"
        if "angle" not in data.model.nuisance:
            advice = "; for echoes whose refocusing is imperfect, use the model `cpmg`"
    elif np.isinf(misfit):
        sign = _outlying(outcome, k)
        advice = "" if data.noise.robust else ", or fit past outliers with `robust=True`"
    elif data.noise.level is None:
        sign = f"run in long waves, {misfit:.3g} times their scatter from point to point"
    else:
        sign = f"are {misfit:.3g} times as large as sigma allows"
    if np.isfinite(misfit) and found.symptom[0, k] == OUTLIERS:
        sign += f", and {_outlying(outcome, k)}"
    scale = "" if data.scale is None else "the scale, "
    causes = f"the model, {scale}the baseline and the bounds"
    if found.mass_on_bounds[0] >= DECISIVE:
        causes += f", on which {found.mass_on_bounds[0]:.0%} of the mass lies"
    if len(outcome.problem.sets) > 1:
        advice += ". The sets may also differ in their distribution: fit each alone"
    return (
        f"no {estimator.sought} fits these data adequately: the residuals {sign}. "
        f"Check {causes}{advice}"
    )


def _outlying(outcome: Outcome, k: int) -> str:
    mean = _mean(outcome, k)
    places = [] if mean is None else np.argwhere(outliers_of(outcome, k, mean)).tolist()
    names = ", ".join(f"v{place}" for place in places[:_NAMED])
    if len(places) == 1:
        return f"stand out at one point, {names}, which may be an outlier"
    more = f" and {len(places) - _NAMED} more" if len(places) > _NAMED else ""
    return "have outliers" + (f", at {names}{more} (see fit.outliers)" if places else "")


def _uneven_noise(outcome: Outcome, k: int) -> str:
    found, noise = outcome.estimates, outcome.problem.sets[k].noise
    if not (noise.is_unstated and found.symptom[0, k] == UNEVEN and found.adequate[0, k]):
        return ""
    if (mean := _mean(outcome, k)) is None:
        return ""
    values = np.where(outliers_of(outcome, k, mean).ravel(), np.nan, outcome.values[k][0])
    if not (kind := sharper_noise(values, mean.ravel())):
        return ""
    return (
        "the noise grows with the signal. The bounds and the bootstrap allow for that, but "
        f"{option('noise', kind)} would sharpen the estimate"
    )


def _mean(outcome: Outcome, k: int) -> Values | None:
    """Set k's fitted curve, unless the model was left out of a saved fit, or has changed."""
    try:
        return outcome.checked_means()[k]
    except ValueError:
        return None


def _decisive_bounds(outcome: Outcome) -> str:
    if (unseen := outcome.estimates.unseen[0]) < DECISIVE:
        return ""
    problem, place = outcome.problem, "where the model all but vanishes, so that"
    if ranges := visible_ranges(problem.sets):
        sides = (in_words([problem.domain.names[axis]], [own]) for axis, own in ranges.items())
        place = f"far outside {' or '.join(sides)}, where"
    return (
        f"the bounds decide this result: {unseen:.0%} of the mass lies {place} the data "
        "cannot see it or cannot tell it from a baseline. Narrow the bounds, or "
        + ("leave them out" if ranges else "give the scale")
    )


def _phase_note(outcome: Outcome, k: int) -> str:
    if not outcome.problem.phased[k]:
        return ""
    whole = np.nansum(np.abs(outcome.problem.split(outcome.curves.values)[k]) ** 2)
    kept = np.nansum(outcome.values[k] ** 2)
    return drifting_phase(kept, whole - kept, outcome.estimates.rss[0, k])


def drifting_phase(kept: float, lost: float, rss: float) -> str:
    """From the sums of squares in phase, out of phase, and of the residuals."""
    if lost <= _BEYOND_NOISE * rss or (share := lost / (lost + kept)) < DECISIVE:
        return ""
    return (
        f"no one phase makes v real: {share:.0%} of its squares are out of phase, and were "
        "left out. Correct the phase's drift first, or use a complex model"
    )


def _open_gap(outcome: Outcome) -> str:
    found = outcome.estimates
    if found.converged[0] or not found.misfit.any():  # An all but exact fit needs no proof.
        return ""
    gap, objective = found.gap[0], found.objective[0]
    kinds = {data.noise.kind for data in outcome.problem.sets if data.noise.follows_mean}
    if kinds and gap <= _HARMLESS_GAP * objective:
        return (
            "the fit and the weights that it implies did not settle. Is the noise really "
            f"{' or '.join(sorted(kinds))}, also where the data are smallest?"
        )
    if gap <= _HARMLESS_GAP * objective:
        return ""
    return (
        f"the fit could not be proved optimal: its objective {objective:.6g} may be up to "
        f"{gap:.2g} too high. Is the model smooth in its parameters? Do the bounds reach "
        "to where it is huge, or all but a baseline?"
    )
