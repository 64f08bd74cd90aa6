"""A posterior's distance from the normal law. Arguments and results are as in `distribution`."""

import math

from fastest._kernels.elementary import exp
from fastest._kernels.jit import lean_kernel, piece
from fastest._kernels.posterior.quadrature import DEEP, SHALLOW, Workspace, density, place, settle
from fastest._types import Floats

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_AIM = 1e-14  # The error of one span's integral
_NEGLIGIBLE = 1e-15  # A span that could add less needs no rule that suits it.
_STEEPEST_FALL = 30.0  # Of log φ across a span, which one Gauss rule still integrates
_REACH = 12.0  # Of λ. Beyond it, φ is below any result's precision.
_CUSP_SHARE = 1e-3  # The error of a Gauss rule across the cusp of a fractional power


@lean_kernel
def overlaps(
    table: Floats, work: Workspace, mle: Floats, information: Floats, orders: Floats, out: Floats
) -> float:
    """∫ |λ|^order (|p̃ − φ| − φ) dλ, whose integrand vanishes wherever the posterior does."""
    for i in range(mle.size):
        order, out[i, 0] = orders[i, 0], 0.0
        summary = settle(table, mle[i], information[i], min(SHALLOW + 8.0 * order, DEEP), work)
        if not summary.parts:
            return summary.mean
        for p in range(summary.parts):
            out[i, 0] += _overlap(work, p, summary.mass, mle[i], math.sqrt(information[i]), order)
    return math.nan


@piece
def _overlap(work: Workspace, p: int, mass: float, mle: float, unit: float, order: float) -> float:
    """One part's share, split at the integrand's kinks: where p̃ = φ, and λ = 0."""
    rules, segments, parts, stack, offsets, weights = work
    s = segments[parts[p].segment]
    shift = (s.base - mle) + s.anchor
    a, stack[0], pending, total = parts[p].start, parts[p].stop, 1, 0.0
    while pending:
        b = stack[pending - 1]
        rule, cut = place(s, a, b, work), 0.5 * (a + b)
        own = normal = size = kink = last_d = last_gap = last_factor = 0.0
        above = False
        for j in range(-1, offsets.size + 1):  # The ends take part in the search for a crossing.
            inner = 0 <= j < offsets.size
            d = offsets[j] if inner else (a if (j < 0) != (rule != 0 and b == 0) else b)
            z = abs(unit * (shift + d))
            phi = unit * exp(-0.5 * z * z - LOG_ROOT_TWO_PI)
            factor = z**order if order > 1 or 0 < order < 1 else (z if order else 1.0)
            if inner:
                span = (b - a) * rules[rule, 1, j]
                gap = weights[j] / (mass * span) - phi
                own, normal = own + factor * weights[j] / mass, normal + factor * phi * span
                size += factor * abs(gap) * span
            else:
                gap = density(s, d) / mass - phi
            if gap * last_gap < 0:
                root = last_d + (d - last_d) * (last_gap / (last_gap - gap))
                # Next to an end, no more is at stake than the sliver beyond the crossing.
                sliver = abs(last_gap * (root - last_d) if j == 0 else gap * (d - root))
                stake = 2.0 * max(factor, last_factor) * sliver if j == 0 or not inner else math.inf
                if not stake <= kink:
                    kink, cut = stake, root
            above, last_d, last_gap, last_factor = above or gap > 0, d, gap, factor
        z, length = unit * abs(shift + 0.5 * (a + b)), unit * (b - a)
        # A Jacobi rule does not suit φ, nor does any rule if φ falls steeply.
        is_unsuited = rule != 0 or length * (z + length) > _STEEPEST_FALL
        rough = above and is_unsuited and z - length < _REACH + order
        if rough and (z + length) ** order * min(length, own) > _NEGLIGIBLE:
            size, cut = math.inf, 0.5 * (a + b)
        elif order % 2 != 0 and a < -shift < b:
            size, cut = own + normal, -shift
        elif order % 1 != 0 and z < length:
            size, cut = _CUSP_SHARE * (own + normal), 0.5 * (a + b)
        elif kink < size:
            size = kink
        cut = cut if a < cut < b else 0.5 * (a + b)
        if size > _AIM and a < cut < b and pending < len(stack):
            stack[pending], pending = cut, pending + 1
        else:
            a, pending, total = b, pending - 1, total + own - 2.0 * min(own, normal)
    return total
