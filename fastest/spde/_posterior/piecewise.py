"""Fitting piecewise polynomials to a function that can only be sampled."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from fastest._kernels.posterior import panels
from fastest._kernels.posterior.panels import COLUMNS, DEGREE, HIGH, LOW, TERMS
from fastest._types import EPS, Bools, Floats, Ints

_LEAST_GAIN = 16  # Splitting a smooth function's panel lowers the misfit by far more than this.
# Halvings towards a pole: so many if the last ones lowered the misfit by less than these factors.
_GAINS, _RUNGS, _FEWEST_RUNGS = (8, 1e3), (45, 10), 3
# A panel this many floats wide is not split again.
FEWEST_FLOATS = 16

_NOWHERE = np.full(1, np.inf)
_NODES = chebyshev.chebpts1(DEGREE + 1)
_FRACTIONS = np.concatenate([[0.0], (1 + _NODES) / 2, [1.0]])
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, DEGREE)).T
_TO_SLOPES = _TO_CHEBYSHEV @ chebyshev.chebval(
    2 * _FRACTIONS - 1, chebyshev.chebder(np.eye(DEGREE + 1))
)
_TO_POWERS = np.array(
    [np.pad(chebyshev.cheb2poly(row), (0, DEGREE - j)) for j, row in enumerate(np.eye(DEGREE + 1))]
)
_AT_ENDS = chebyshev.chebvander([-1.0, 1.0], DEGREE).T
# What a fit leaves unexplained: its last two coefficients, and its errors at the two ends.
_TO_MISFITS = np.zeros((DEGREE + 3, 4))
_TO_MISFITS[1:-1] = np.hstack([_TO_CHEBYSHEV[:, -2:], _TO_CHEBYSHEV @ _AT_ENDS / 4])
_TO_MISFITS[0, 2] = _TO_MISFITS[-1, 3] = -1 / 4


class Attempt(NamedTuple):
    """Fits on some panels. A misfit up to `noise` will also do, once splitting stops helping."""

    rows: Floats
    misfit: Floats
    accepted: Bools
    noise: Floats | float


def sample_points(low: Floats, high: Floats) -> Floats:
    """For each panel, its Chebyshev points between two points just inside its ends."""
    x = low[:, None] + (high - low)[:, None] * _FRACTIONS
    x[:, 0] = np.where(low == 0, high * 2.0**-70, np.nextafter(low, high))
    x[:, -1] = np.where(high == 0, low * 2.0**-70, np.nextafter(high, low))
    return x


def align(low: Floats, high: Floats, x: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Each panel's middle value, and the rest relative to it, as if x had not been rounded."""
    middle = values[..., DEGREE // 2 + 1].copy()
    rest = values - middle[..., None]
    drift = 2 * ((x - low[:, None]) / (high - low)[:, None] - _FRACTIONS)
    return middle, rest - drift * (rest[..., 1:-1] @ _TO_SLOPES)


def misfits(rest: Floats) -> Floats:
    """Two signs of truncation, then one of a departure at each end."""
    return rest @ _TO_MISFITS


def misfit(rest: Floats) -> Floats:
    return np.abs(misfits(rest)).max(axis=-1)


def jitter(low: Floats, high: Floats, values: Floats) -> Floats:
    """About a tenth of what one rounding of x does to the values, away from any jump."""
    changes = np.sort(np.abs(np.diff(values, axis=1)), axis=1)[:, DEGREE // 2]
    return EPS * np.abs(high) * changes / (high - low)


def interpolate(
    low: Floats, high: Floats, middle: Floats, rest: Floats, *, ulps: float = 16
) -> Floats:
    """The rows of a table, without the last terms if they are within `ulps` of rounding."""
    terms = rest[..., 1:-1] @ _TO_CHEBYSHEV
    size = np.abs(terms)
    rounding = EPS * (np.abs(middle) + ulps * size.max(axis=-1))
    terms *= np.maximum.accumulate(size[..., ::-1], axis=-1)[..., ::-1] > rounding[..., None]
    rows = np.zeros((*middle.shape, COLUMNS))
    rows[..., LOW], rows[..., HIGH], rows[..., TERMS:] = low, high, terms @ _TO_POWERS
    rows[..., TERMS] += middle
    return rows


def surfaces(values: Floats, negligible: Floats) -> Floats:
    """The coefficients [i, k, j] of sᵏ tʲ, from values[i] at the sample points of s and of t.

    There may be just one s. Chebyshev terms up to negligible[i] are left out.
    """
    terms = values[..., 1:-1] @ _TO_CHEBYSHEV
    if values.shape[1] > 1:
        terms = _TO_CHEBYSHEV.T @ terms[:, 1:-1]
    terms *= np.abs(terms) > negligible[:, None, None]
    count = 1 + np.flatnonzero(terms.any(axis=(0, 2))).max(initial=0)
    return _TO_POWERS[:count, :count].T @ terms[:, :count] @ _TO_POWERS


def flatten(rows: Floats, where: Bools, values: Floats | float) -> None:
    """Make some panels constant."""
    rows[where, TERMS] = values
    rows[where, TERMS + 1 :] = rows[where, panels.POWER] = rows[where, panels.ORIGIN] = 0.0


def locate(table: Floats, x: Floats) -> Ints:
    """The last panel that starts at or before each x, or else the first."""
    return np.searchsorted(table[1:, LOW], x, side="right")


def evaluate(table: Floats, x: Floats) -> Floats:
    out = np.empty(x.size)
    panels.evaluate(table, x, out)
    return out


def steps(table: Floats) -> Floats:
    """The jump from each panel's polynomial to the next one's."""
    return table[1:, TERMS:] @ (-1.0) ** np.arange(DEGREE + 1) - table[:-1, TERMS:].sum(axis=1)


def is_narrow(low: Floats, high: Floats) -> Bools:
    return high - low <= FEWEST_FLOATS * np.spacing(np.minimum(np.abs(low), np.abs(high)))


def refine(
    attempt: Callable[[Floats, Floats], Attempt],
    edges: Floats,
    *,
    budget: float,
    poles: Floats = _NOWHERE,
    hints: Floats = _NOWHERE,
) -> Floats:
    """Split the panels between `edges` until their fits are accepted, or `budget` fits were made.

    Panels that end at one of the `poles` are split geometrically towards it, and any panel is
    split at the `hints` within it. Returns the rows in order.
    """
    low, high = edges[:-1], edges[1:]
    parents, before, laddered = np.zeros(low.size, int), np.full(1, np.inf), np.ones(1, bool)
    kept, starts = [], []
    while True:
        with np.errstate(all="ignore"):
            rows, misfit, done, noise = attempt(low, high)
        budget -= low.size
        if not done.all():
            # A kink or a jump spoils one panel of a family; noise spoils all, at every scale.
            noisy = (np.bincount(parents, ~done) >= 3) & ~laddered
            stalled = noisy[parents] & (_LEAST_GAIN * misfit >= before[parents])
            done = done | (stalled & (misfit <= noise)) | is_narrow(low, high)
            done |= 4 * np.count_nonzero(~done) > budget
        kept.append(rows[done])
        starts.append(low[done])
        if done.all():
            return np.concatenate(kept)[np.argsort(np.concatenate(starts))]
        low, high, misfit, previous = low[~done], high[~done], misfit[~done], before[parents[~done]]
        # Where the last ladder hardly helped, the next must be long.
        rungs = np.select([misfit > previous / gain for gain in _GAINS], _RUNGS, _FEWEST_RUNGS)
        ladders, laddered = _ladders(low, high, poles, rungs)
        cuts = np.concatenate([hints, *ladders, *_quarters(low[~laddered], high[~laddered])])
        before, (low, high, parents) = misfit, _split(low, high, cuts)


def _ladders(low: Floats, high: Floats, poles: Floats, rungs: Ints) -> tuple[list[Floats], Bools]:
    """Cuts that halve the distance to a pole again and again, and which panels got some."""
    cuts, laddered = [], np.zeros(low.size, bool)
    for end, other in ((low, high), (high, low)):
        for k in np.flatnonzero(is_among(end, poles)):
            steps = (other[k] - end[k]) * 0.5 ** np.arange(1, rungs[k] + 1)
            # A power law can be fitted only while there are many floats to sample it at.
            steps = steps[np.abs(steps) >= 2**17 * np.spacing(abs(end[k]))]
            cuts.append(end[k] + steps)
            laddered[k] = steps.size > 0
    return cuts, laddered


def _quarters(low: Floats, high: Floats) -> list[Floats]:
    return [low + (high - low) * share for share in (0.25, 0.5, 0.75)] + [_roundest(low, high)]


def _split(low: Floats, high: Floats, cuts: Floats) -> tuple[Floats, Floats, Ints]:
    """The panels' children, and each one's parent."""
    edges = np.unique(np.concatenate([low, high, cuts]))
    parents = np.searchsorted(low, edges[:-1], side="right") - 1
    inside = (parents >= 0) & (edges[1:] <= high[parents])
    return edges[:-1][inside], edges[1:][inside], parents[inside]


def _roundest(low: Floats, high: Floats) -> Floats:
    """A number with few decimal digits within each panel: that is where users put corners."""
    found, digits = np.full(low.size, np.nan), np.floor(-np.log10(high - low))
    for more in (1, 0):
        scale = 10.0 ** np.clip(digits + more, 0, 12)
        x = np.round((low + high) / 2 * scale) / scale
        found = np.where((low < x) & (x < high), x, found)
    return found[(np.abs(found) < 1e6 * (high - low)) & (np.abs(digits) < 12)]


def is_among(x: Floats, ordered: Floats) -> Bools:
    return ordered[np.minimum(np.searchsorted(ordered, x), ordered.size - 1)] == x
