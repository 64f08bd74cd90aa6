"""Moments, densities, probabilities and quantiles of a batch of posteriors.

Row i of `points` and of `out` belongs to posterior i. A kernel returns NaN, or else a θ near which
it could not resolve a posterior.
"""

import math

from fastest._kernels.jit import inlined, lean_kernel, piece
from fastest._kernels.posterior.panels import HIGH, LOW, locate, value_at
from fastest._kernels.posterior.quadrature import (
    ABOVE,
    BELOW,
    DEEP,
    FROM,
    MASS,
    SEGMENT,
    SHALLOW,
    TO,
    WHOLE,
    Summary,
    Workspace,
    density,
    place,
    settle,
    sums,
)
from fastest._kernels.posterior.segments import (
    ANCHOR,
    BASE,
    JACOBI,
    LEVEL,
    STRETCH,
    log_likelihood,
    nearest,
    rise,
)
from fastest._types import Floats

LOGPDF, CDF, PPF, MOMENT, MODE = range(5)


@lean_kernel
def mean_and_var(
    table: Floats, rules: Floats, work: Workspace, mle: Floats, information: Floats, out: Floats
) -> float:
    for i in range(mle.size):
        summary = settle(table, rules, mle[i], information[i], WHOLE, work)
        if not summary.parts:
            return summary.mean
        out[i, 0], out[i, 1] = summary.mean, summary.var
    return math.nan


@lean_kernel
def at_points(
    table: Floats,
    rules: Floats,
    work: Workspace,
    mle: Floats,
    information: Floats,
    out: Floats,
    points: Floats,
    what: int,
) -> float:
    """`what` is LOGPDF or CDF at θ, PPF at a probability, MOMENT of an order, or the MODE."""
    for i in range(mle.size):
        summary = Summary(0, 0.0, 0.0, 0.0, 0.0)
        # Tails need a deeper mesh, which is slower: they wait for a second round.
        for depth in (SHALLOW, DEEP):
            settled = False
            for j in range(points.shape[1]):
                x = points[i, j]
                if depth == DEEP:
                    if not _needs_depth(what, x, out[i, j]):
                        continue
                elif _needs_depth(what, x, 1.0):
                    continue
                if not settled:
                    summary, settled = (
                        settle(table, rules, mle[i], information[i], depth, work),
                        True,
                    )
                    if not summary.parts:
                        return summary.mean
                if math.isnan(x):
                    out[i, j] = x
                elif what == LOGPDF:
                    out[i, j] = _logpdf(table, work, summary, mle[i], information[i], x)
                elif what == CDF:
                    out[i, j] = _cdf(rules, work, summary, x)
                elif what == PPF:
                    out[i, j] = _ppf(table, rules, work, summary, x)
                else:
                    out[i, j] = _moment_or_mode(rules, work, summary, x, what)
    return math.nan


@inlined
def _needs_depth(what: int, x: float, first_answer: float) -> bool:
    if what == PPF:
        return 0 < min(x, 1 - x) < 1e-5
    return first_answer < 1e-5 if what == CDF else what == MOMENT and x > 2


@piece
def _part_at(work: Workspace, count: int, x: float) -> tuple[int, int, float]:
    """The last part that starts at or before θ = x, or else the first; its segment; x's offset."""
    segments, parts = work.segments, work.parts
    p = 0
    while count > 1:
        half = count >> 1
        s = int(parts[p + half, SEGMENT])
        if parts[p + half, FROM] <= (x - segments[s, BASE]) - segments[s, ANCHOR]:
            p += half
        count -= half
    s = int(parts[p, SEGMENT])
    return p, s, (x - segments[s, BASE]) - segments[s, ANCHOR]


@piece
def _logpdf(
    table: Floats, work: Workspace, summary: Summary, mle: float, information: float, x: float
) -> float:
    p, s, d = _part_at(work, summary.parts, x)
    if work.parts[p, FROM] <= d <= work.parts[p, TO]:
        return work.segments[s, LEVEL] + rise(work.segments, s, d) - math.log(summary.mass)
    k, near = locate(table, x), nearest(table, mle)[1]
    if not table[k, LOW] <= x <= table[k, HIGH]:
        return -math.inf
    level = value_at(table, k, x) + log_likelihood(mle, information, near, x - near)
    return level - summary.log_scale - math.log(summary.mass)


@inlined
def _mass(rules: Floats, work: Workspace, s: int, a: float, b: float) -> float:
    place(work.segments, s, rules, a, b, work.offsets, work.weights)
    return sums(work.offsets, work.weights, 0.0)[0]


@piece
def _cdf(rules: Floats, work: Workspace, summary: Summary, x: float) -> float:
    p, s, d = _part_at(work, summary.parts, x)
    a, b, mass = work.parts[p, FROM], work.parts[p, TO], work.parts[p, MASS]
    if d < b:
        if d <= a:
            mass = 0.0
        elif work.segments[s, JACOBI] and b == 0:
            mass = max(mass - _mass(rules, work, s, d, b), 0.0)
        else:
            mass = min(_mass(rules, work, s, a, d), mass)
    return (work.parts[p, BELOW] + mass) / summary.mass


@piece
def _ppf(table: Floats, rules: Floats, work: Workspace, summary: Summary, q: float) -> float:
    if q == 0 or q == 1:
        return table[0, LOW] if q == 0 else table[-1, HIGH]
    segments, parts = work.segments, work.parts
    # Count from the nearer end, where the small masses are exact.
    upward = q <= 0.5
    target = (q if upward else 1 - q) * summary.mass
    p, count = 0, summary.parts
    while count > 1:
        half = count >> 1
        if parts[p + half, BELOW] < target if upward else parts[p + half - 1, ABOVE] > target:
            p += half
        count -= half
    s, a, b = int(parts[p, SEGMENT]), parts[p, FROM], parts[p, TO]
    target -= parts[p, BELOW if upward else ABOVE]
    if segments[s, JACOBI] and upward != (a == 0):  # A pole's rule starts at the pole.
        upward, target = not upward, parts[p, MASS] - target
    d = a if upward else b
    if segments[s, STRETCH] and target > 0:
        d += _advance(rules, work, s, d, b - a if upward else a - b, parts[p, MASS], target)
    return segments[s, BASE] + (segments[s, ANCHOR] + d)


@inlined
def _advance(
    rules: Floats, work: Workspace, s: int, start: float, length: float, whole: float, target: float
) -> float:
    """The step from `start` that passes the `target` mass, given that `length` passes the `whole`.

    Newton's method in log step and log mass, which is exact for a power law.
    """
    low, high, share = 0.0, 1.0, min(target / whole, 1.0)
    share = math.sqrt(share) if share < 1e-3 else share
    for _ in range(100):
        end = start + share * length
        if end == start or abs(end - start) < 1e-290:
            break
        mass = _mass(rules, work, s, min(start, end), max(start, end))
        low, high = (share, high) if mass < target else (low, share)
        step = math.log(target / mass) * mass / (abs(end - start) * density(work.segments, s, end))
        if abs(step) < 1e-6:
            return (end - start) * math.exp(step)
        share *= math.exp(max(step, -200.0))
        if not low < share < high:
            share = 0.5 * (low + high)
    return share * length


@piece
def _moment_or_mode(
    rules: Floats, work: Workspace, summary: Summary, order: float, what: int
) -> float:
    """E θ^order, or the quadrature node of the highest density."""
    segments, _, parts, offsets, weights = work
    total, highest, mode = 0.0, 0.0, summary.mean
    for p in range(summary.parts):
        s, a, b = int(parts[p, SEGMENT]), parts[p, FROM], parts[p, TO]
        place(segments, s, rules, a, b, offsets, weights)
        for j in range(offsets.size):
            theta = segments[s, BASE] + (segments[s, ANCHOR] + offsets[j])
            height = weights[j] / rules[0, 1, j] / (b - a if a < b else 1.0)
            if height > highest:
                highest, mode = height, theta
            if weights[j] > 0:
                total += weights[j] * (theta / summary.mean) ** order
    return mode if what == MODE else total / summary.mass * summary.mean**order
