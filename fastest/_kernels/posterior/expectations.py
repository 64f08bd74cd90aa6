"""A posterior's risk under a tabulated loss, and its distance from the normal law.

Arguments and results are as in `distribution`.
"""

import math

from fastest._kernels.elementary import exp, fma
from fastest._kernels.jit import lean_kernel, piece, summing
from fastest._kernels.posterior.panels import DEGREE, HIGH, LOW, SIZE, STEP, TERMS, locate, stretch
from fastest._kernels.posterior.quadrature import (
    FROM,
    MASS,
    SEGMENT,
    SHALLOW,
    TO,
    Summary,
    Workspace,
    density,
    place,
    settle,
    stride,
)
from fastest._kernels.posterior.segments import ANCHOR, BASE, JACOBI, STRETCH
from fastest._types import Floats

# A loss is capped at HUGE, which the posterior's depth makes negligible.
HUGE, RISK_DEPTH = 1e250, 640.0
RISK, DERIVATIVE, RIM = range(3)
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@lean_kernel
def risks(
    table: Floats,
    rules: Floats,
    work: Workspace,
    mle: Floats,
    information: Floats,
    out: Floats,
    points: Floats,
    loss: Floats,
    scaled: bool,
) -> float:
    """For each β, E loss(c (θ − β)), its derivative in β, and its part from the limits of floats.

    c is √I if `scaled`, or else 1.
    """
    for i in range(mle.size):
        summary = settle(table, rules, mle[i], information[i], RISK_DEPTH, work)
        if not summary.parts:
            return summary.mean
        unit = math.sqrt(information[i]) if scaled else 1.0
        for j in range(points.shape[1]):
            for column in (RISK, DERIVATIVE, RIM):
                out[i, j, column] = 0.0
            # The bulk first, which shows how much of the tails can be skipped.
            for bulk in (True, False):
                _add_risk(rules, work, summary, loss, unit, points[i, j], bulk, out[i, j])
    return math.nan


@piece
def _add_risk(
    rules: Floats,
    work: Workspace,
    summary: Summary,
    loss: Floats,
    unit: float,
    beta: float,
    bulk: bool,
    out: Floats,
) -> None:
    """Walk along the parts and the loss's panels together, and integrate where they overlap."""
    segments, _, parts, offsets, weights = work
    k, previous, trifle = 0, -1, 1e-17 * abs(out[RISK])
    for p in range(summary.parts):
        s, a, end = int(parts[p, SEGMENT]), parts[p, FROM], parts[p, TO]
        shift, share = (
            (segments[s, BASE] - beta) + segments[s, ANCHOR],
            parts[p, MASS] / summary.mass,
        )
        if s != previous:
            k, previous = locate(loss, unit * (shift + a)), s
        wanted = bulk == (share > 1e-3)
        while True:
            edge = loss[k, HIGH] / unit - shift if k + 1 < loss.shape[0] else math.inf
            b = stride(segments, s, a, max(a, min(edge, end)))
            if wanted and share * loss[k, SIZE] > trifle and (a < b or not segments[s, STRETCH]):
                place(segments, s, rules, a, b, offsets, weights)
                scale = stretch(loss, k)
                t = fma(fma(unit, shift, -loss[k, LOW]), scale, -1.0)
                value, slope = _weigh_loss(loss, k, t, scale * unit, offsets, weights)
                out[RISK] += value / summary.mass
                out[DERIVATIVE] -= slope * scale * unit / summary.mass
                if share < 1e-260 or loss[k, SIZE] > 1e-10 * HUGE:
                    out[RIM] += abs(value) / summary.mass
            if b >= end:
                break
            if b >= edge:
                k += 1
                if wanted and loss[k, STEP] != 0:
                    out[DERIVATIVE] -= loss[k, STEP] * density(segments, s, b) / summary.mass
            a = b


@summing
def _weigh_loss(
    loss: Floats, k: int, t: float, scale: float, offsets: Floats, weights: Floats
) -> tuple[float, float]:
    value_sum = slope_sum = 0.0
    for j in range(offsets.size):
        x = max(-1.0, min(fma(offsets[j], scale, t), 1.0))
        value, slope = loss[k, TERMS + DEGREE], 0.0
        for term in range(TERMS + DEGREE - 1, TERMS - 1, -1):
            value, slope = fma(value, x, loss[k, term]), fma(slope, x, value)
        value_sum += weights[j] * value
        slope_sum += weights[j] * slope
    return value_sum, slope_sum


@lean_kernel
def overlaps(
    table: Floats,
    rules: Floats,
    work: Workspace,
    mle: Floats,
    information: Floats,
    out: Floats,
    order: float,
) -> float:
    """∫ |λ|^order (|p̃ − φ| − φ) dλ, whose integrand vanishes wherever the posterior does."""
    for i in range(mle.size):
        depth = min(SHALLOW + 8.0 * order, RISK_DEPTH)
        summary = settle(table, rules, mle[i], information[i], depth, work)
        if not summary.parts:
            return summary.mean
        out[i] = 0.0
        for p in range(summary.parts):
            out[i] += _overlap(rules, work, p, summary.mass, mle[i], information[i], order)
    return math.nan


@piece
def _overlap(
    rules: Floats,
    work: Workspace,
    p: int,
    mass: float,
    mle: float,
    information: float,
    order: float,
) -> float:
    """One part's share, bisected towards the integrand's kinks: where p̃ = φ, and λ = 0."""
    segments, stack, parts, offsets, weights = work
    s, unit = int(parts[p, SEGMENT]), math.sqrt(information)
    shift = (segments[s, BASE] - mle) + segments[s, ANCHOR]
    stack[0, 0], stack[0, 1], pending, total = parts[p, FROM], parts[p, TO], 1, 0.0
    while pending:
        pending -= 1
        a, b = stack[pending, 0], stack[pending, 1]
        place(segments, s, rules, a, b, offsets, weights)
        rule = int(segments[s, JACOBI]) if a == 0 or b == 0 else 0
        own = normal = size = 0.0
        above = below = False
        for j in range(-2, offsets.size):  # The ends take part in the search for a crossing.
            d = offsets[j] if j >= 0 else (a if j == -2 else b)
            z = unit * (shift + d)
            phi = unit * exp(-0.5 * z * z - LOG_ROOT_TWO_PI)
            gap = density(segments, s, d) / mass - phi if j < 0 else 0.0
            if j >= 0:
                factor, phi = abs(z) ** order, phi * (b - a) * rules[rule, 1, j]
                gap = weights[j] / mass - phi
                own, normal = own + factor * weights[j] / mass, normal + factor * phi
                size += factor * abs(gap)
            above, below = above or gap > 0, below or gap < 0
        z, length = unit * abs(shift + 0.5 * (a + b)), unit * (b - a)
        # A Jacobi rule does not suit φ, nor does any rule if φ falls steeply.
        rough = above and (rule != 0 or length * (z + length) > 30) and z - length < 12 + order
        if rough and (z + length) ** order * min(length, own) > 1e-15:
            size = math.inf
        elif not (above and below) and (order % 2 == 0 or z > length):
            size = 0.0
        middle = 0.5 * (a + b)
        if size > 1e-14 and a < middle < b and pending + 2 <= stack.shape[0]:
            stack[pending, 1], stack[pending + 1, 0], stack[pending + 1, 1] = middle, middle, b
            pending += 2
        else:
            total += own - 2.0 * min(own, normal)
    return total
