"""Moments, densities, probabilities and quantiles of a batch of posteriors.

Row i of `points` and of `out` belongs to posterior i. A kernel returns NaN, or else a θ near which
it could not resolve a posterior.
"""

import math

from fastest._kernels.jit import inlined, lean_kernel, piece
from fastest._kernels.posterior.panels import HIGH, LOW, locate, value_at
from fastest._kernels.posterior.quadrature import (
    DEEP,
    SHALLOW,
    WHOLE,
    Summary,
    Workspace,
    density,
    place,
    settle,
    sums,
)
from fastest._kernels.posterior.segments import Segment, log_likelihood, rise, rough_log
from fastest._kernels.posterior.survey import nearest
from fastest._types import Floats

MEAN_AND_VAR, MOMENT, LOGPDF, CDF, PPF = range(5)
TAIL = 1e-5  # A smaller probability needs the DEEP mesh.
_REACH = 40.0  # In standard errors. The likelihood underflows beyond it.
_MOMENT_DEPTH = 26.0  # In logs below the peak, for a second moment that is right to 1e-11
_FAR_TAIL = 1e-3  # Below this share of a part's mass, the search starts from its square root.
_SHORTEST = 1e-290  # A shorter span's mass would underflow.
_SETTLED = 1e-6  # After a Newton step this small, the error is its square.


@lean_kernel
def at_points(
    table: Floats,
    work: Workspace,
    mle: Floats,
    information: Floats,
    points: Floats,
    out: Floats,
    what: int,
) -> float:
    """`what` is MEAN_AND_VAR, a MOMENT of an order, LOGPDF or CDF at θ, or PPF at a probability."""
    for i in range(mle.size):
        # Tails need a deeper mesh, which is slower: they wait for a second round.
        depth, needed = 0.0, WHOLE if what == MEAN_AND_VAR else SHALLOW
        while depth < needed:
            depth = needed
            summary = settle(table, mle[i], information[i], depth, work)
            if not summary.parts:
                return summary.mean
            if what == MEAN_AND_VAR:
                out[i, 0], out[i, 1] = summary.mean, summary.var
            elif what == MOMENT:
                out[i, 0] = _moment(work, summary, int(points[i, 0]))
                # θ² is allowed for, and each further θ can magnify the tail by this ratio.
                farthest = 2.0 * max(mle[i], 0.0) + _REACH / math.sqrt(information[i])
                ratio = 2.0 + farthest / summary.mean
                if depth == SHALLOW:
                    needed = min(_MOMENT_DEPTH + (points[i, 0] - 2.0) * rough_log(ratio), DEEP)
            elif what == LOGPDF:
                _logpdf(table, work, summary, mle[i], information[i], points[i], out[i])
            else:
                for j in range(points.shape[1]):
                    x = points[i, j]
                    if depth == SHALLOW or _in_tail(what, x, out[i, j]):
                        out[i, j] = (
                            _cdf(work, summary, x) if what == CDF else _ppf(work, summary, x)
                        )
                        needed = DEEP if _in_tail(what, x, out[i, j]) else needed
    return math.nan


@inlined
def _in_tail(what: int, x: float, answer: float) -> bool:
    return answer < TAIL if what == CDF else min(x, 1.0 - x) < TAIL


@inlined
def _part_at(work: Workspace, count: int, x: float) -> tuple[int, float]:
    """The last part that starts at or before θ = x, or else the first; and x's offset in it."""
    p = 0
    while count > 1:
        half = count >> 1
        part = work.parts[p + half]
        s = work.segments[part.segment]
        p += half * (part.start <= (x - s.base) - s.anchor)
        count -= half
    s = work.segments[work.parts[p].segment]
    return p, (x - s.base) - s.anchor


@inlined
def _logpdf(
    table: Floats,
    work: Workspace,
    summary: Summary,
    mle: float,
    information: float,
    points: Floats,
    out: Floats,
) -> None:
    near, log_mass = nearest(table, mle)[1], math.log(summary.mass)
    for j in range(points.size):
        x = points[j]
        p, d = _part_at(work, summary.parts, x)
        part = work.parts[p]
        if not (d < part.start or d > part.stop):
            s = work.segments[part.segment]
            out[j] = s.level + rise(s, d) - log_mass
            continue
        panel, out[j] = table[locate(table, x)], -math.inf
        if panel[LOW] <= x <= panel[HIGH]:
            level = value_at(panel, x) + log_likelihood(mle, information, near, x - near)
            out[j] = level - summary.log_scale - log_mass


@inlined
def _mass(s: Segment, a: float, b: float, work: Workspace) -> float:
    place(s, a, b, work)
    return sums(work.offsets, work.weights, 0.0)[0]


@inlined
def _cdf(work: Workspace, summary: Summary, x: float) -> float:
    p, d = _part_at(work, summary.parts, x)
    part = work.parts[p]
    s, mass = work.segments[part.segment], part.mass
    if d < part.stop:
        if d <= part.start:
            mass = 0.0
        elif s.jacobi and part.stop == 0:
            mass = max(mass - _mass(s, d, 0.0, work), 0.0)
        else:
            mass = min(_mass(s, part.start, d, work), mass)
    return x if math.isnan(x) else (part.below + mass) / summary.mass


@piece
def _ppf(work: Workspace, summary: Summary, q: float) -> float:
    # Count from the nearer end, where the small masses are exact.
    parts, upward, target = work.parts, q <= 0.5, min(q, 1.0 - q) * summary.mass
    p, count = 0, summary.parts
    while count > 1:
        half = count >> 1
        if parts[p + half].below < target if upward else parts[p + half - 1].above > target:
            p += half
        count -= half
    part = parts[p]
    s, a, b = work.segments[part.segment], part.start, part.stop
    target -= part.below if upward else part.above
    if s.jacobi and upward != (a == 0):  # A pole's rule starts at the pole.
        upward, target = not upward, part.mass - target
    d = a if upward else b
    if a < b and target > 0:
        d += _advance(s, d, b - a if upward else a - b, part.mass, target, work)
    return s.base + (s.anchor + d)


@piece
def _advance(
    s: Segment, start: float, length: float, whole: float, target: float, work: Workspace
) -> float:
    """The step from `start` that passes the `target` mass, given that `length` passes the `whole`.

    Newton's method in log step and log mass, which is exact for a power law.
    """
    low, high, share = 0.0, 1.0, min(target / whole, 1.0)
    share = math.sqrt(share) if share < _FAR_TAIL else share
    for _ in range(100):
        end = start + share * length
        if abs(end - start) < _SHORTEST:
            break
        mass = _mass(s, min(start, end), max(start, end), work)
        low, high = (share, high) if mass < target else (low, share)
        step = math.log(target / mass) * mass / (abs(end - start) * density(s, end))
        if abs(step) < _SETTLED:
            return (end - start) * math.exp(step)
        share *= math.exp(max(step, -200.0))
        if not low < share < high:
            share = 0.5 * (low + high)
    return share * length


@piece
def _moment(work: Workspace, summary: Summary, order: int) -> float:
    total, offsets, weights = 0.0, work.offsets, work.weights
    for p in range(summary.parts):
        part = work.parts[p]
        s, b = work.segments[part.segment], part.start
        # θ^order uses up some of a rule's degree, so it takes shorter spans.
        count, spans = (offsets.size, 1 + order // 4) if s.stretch else (1, 1)
        for left in range(spans - 1, -1, -1):
            a, b = b, part.stop - (part.stop - part.start) * (left / spans)
            offsets[0], weights[0] = a, part.mass
            if s.stretch:
                place(s, a, b, work)
            for j in range(count):
                term = weights[j]
                for _ in range(order):  # From the weight up, so that no factor overflows alone
                    term *= s.base + (s.anchor + offsets[j])
                total += term
    return total / summary.mass
