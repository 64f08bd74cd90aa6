"""Data whose signs are not the model's: magnitudes for `recovery`, and ε″ > 0 for `debye`."""

from dataclasses import replace

import numpy as np

from fastest._errors import option
from fastest._types import Bools, Floats, Ints, Values
from fastest.pmf._estimate.chunks import collected, fit_batch
from fastest.pmf._estimate.curves import Curves
from fastest.pmf._estimate.image import blocks
from fastest.pmf._problem.data import DataSet, checked_set
from fastest.pmf._problem.problem import Problem, checked_problem

KEPT, MAGNITUDES, CONJUGATED, UNDECIDED = range(4)  # Saved results hold these numbers.
NOTES = {
    MAGNITUDES: "the data are magnitudes, so those before the null were negated",
    CONJUGATED: "the imaginary part was negated: it has the other sign convention, as a loss ε'' "
    "has",
    UNDECIDED: "no value is negative, and the data fit as well with the first negated. If they are "
    "magnitudes and that one lies before the null, negate it",
}

# Other signs are taken if they fit this many times better, in the sum of squares, and the given
# ones miss by more than this share of their range. Less may be chance, with few points.
_LEAST_GAIN, _LEAST_MISFIT = 4.0, 0.01
_CHANCE = 0.01  # That noise alone gets a curve negated which rises from its first value
_MINOR_WEIGHT = 0.1  # Lighter atoms only follow the noise, and do not count as unknowns.
_NEAR_NULL = 0.1  # Share of the range, below which a value's sign is not worth a warning


def with_right_signs(problem: Problem, curves: Curves, workers: int | None = None) -> Curves:
    """The curves with the signs that their models have, and a record of that in `signs`."""
    signs, rows = np.full((len(curves), len(problem.sets)), KEPT), None
    start = 0
    for k, data in enumerate(problem.sets):
        columns, start = slice(start, start + data.seen.size), start + data.seen.size
        if not data.model.other_signs or np.max(data.times) <= 0:
            continue
        for block in blocks(len(curves), curves.width):
            values = curves.take(block).values[:, columns]
            signed, signs[block, k] = _best_signs(data, values, workers)
            if np.isin(signs[block, k], (MAGNITUDES, CONJUGATED)).any():
                if rows is None:
                    rows = np.array(curves.rows[:], np.result_type(curves.rows[:1], np.float32))
                rows[block, columns] = signed
        if 2 * np.count_nonzero(signs[:, k] == MAGNITUDES) > len(signs):  # A few fail one by one.
            _require_signed_noise(data)
    if not signs.any():
        return curves
    return replace(curves, rows=curves.rows if rows is None else rows, signs=signs)


def _best_signs(data: DataSet, values: Values, workers: int | None) -> tuple[Values, Ints]:
    t, signs = np.asarray(data.times), np.full(len(values), KEPT)
    is_spectrum = data.model.other_signs == "conjugate"
    doubted = _may_be_conjugates(t, values) if is_spectrum else _may_be_magnitudes(values)
    if not doubted.any():
        return values, signs
    given = values[doubted]
    others = given.conj()[None] if is_spectrum else _polarities(t, given)
    squares, atoms = _trial_fits(data, np.concatenate([given[None], others]), workers)
    counts = np.count_nonzero(~np.isnan(given), axis=1)
    span = np.nanmax(given.real, axis=1) - np.nanmin(given.real, axis=1)
    tolerated = counts * (_LEAST_MISFIT * span) ** 2
    # With few points both polarities may fit, so Schwarz's criterion counts the atoms too.
    costs = (squares[1:] + tolerated) * counts ** (2 * atoms[1:] / counts)
    winner = costs.argmin(axis=0), np.arange(len(given))
    own, least, best = squares[0], squares[1:][winner], others[winner]
    is_better = own > np.maximum(_LEAST_GAIN * least, tolerated)
    if is_spectrum:
        signs[doubted] = np.where(is_better, CONJUGATED, KEPT)
    else:
        # A curve that starts at its least value may well be a saturation recovery.
        falls_first = (others[0] < given).any(axis=1)
        freedom = counts - 2 * atoms[1:][winner] - 1
        is_better &= falls_first | _is_significant(own, least, freedom)
        fits_as_well = least < np.maximum(own, tolerated)
        matters = np.nanmin(best, axis=1) < -_NEAR_NULL * span
        signs[doubted] = np.select([is_better, fits_as_well & matters], [MAGNITUDES, UNDECIDED])
    signed = values.copy()
    signed[doubted] = np.where(is_better[:, None], best, given)
    return signed, signs


def _may_be_conjugates(f: Floats, values: Values) -> Bools:
    """At high frequencies, inductance makes the imaginary part positive in either convention."""
    slow = values.imag[:, f <= np.median(f)]
    return (np.nansum(slow, axis=1) > 0) & ~np.isinf(values).any(axis=1)


def _may_be_magnitudes(values: Values) -> Bools:
    if values.dtype.kind == "c":
        return np.zeros(len(values), bool)
    least, greatest = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    return (least >= 0) & (least < greatest) & (greatest < np.inf)


def _polarities(t: Floats, magnitudes: Floats) -> Floats:
    """The least magnitude may lie after the null, or before it."""
    null = t[np.nanargmin(magnitudes, axis=1), None]
    return np.where([t < null, t <= null], -magnitudes, magnitudes)


def _is_significant(own: Floats, least: Floats, freedom: Ints) -> Bools:
    """By an F test, which nothing passes without a degree of freedom."""
    from scipy.special import fdtri  # Here, so that other fits do not wait for it

    return own > least * (1 + fdtri(1, freedom, 1 - _CHANCE) / np.maximum(freedom, 1))


def _trial_fits(data: DataSet, trials: Values, workers: int | None) -> tuple[Floats, Ints]:
    """For curves on the last axis: the rss, infinite without a fit, and how many atoms count.

    The options are the defaults, so that a wrong one of the user's cannot decide the signs.
    """
    flat = trials.reshape(-1, trials.shape[-1])
    options = {"sigma": None, "noise": "absolute", "scale": None, "baseline": None, "t0": None}
    plain = checked_set(data.function, data.times, flat, vectorized=True, **options)
    unset = dict.fromkeys(["bounds", "log", "grid", "nodes", "smoothing", "nuisance"])
    problem = checked_problem([plain], **unset, moments=(), solver="auto")
    found = collected(fit_batch(problem, Curves(flat), workers=workers, progress=False))
    owners = np.repeat(np.arange(len(flat)), found.sizes)
    atoms = np.bincount(owners[found.weights > _MINOR_WEIGHT], minlength=len(flat))
    shape = trials.shape[:-1]
    return np.nan_to_num(found.rss, nan=np.inf).reshape(shape), atoms.reshape(shape)


def _require_signed_noise(data: DataSet) -> None:
    if data.noise.kind in ("poisson", "rician"):
        raise ValueError(
            "the data are magnitudes of a recovery that passes through zero, which "
            f"{option('noise', data.noise.kind)} cannot describe. Leave that out, and the values "
            "before the null get their sign back"
        )
