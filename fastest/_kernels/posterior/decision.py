"""Bayes estimates under a tabulated loss. Arguments and results are as in `distribution`."""

import math
from typing import Any, NamedTuple

from fastest._kernels.elementary import fma
from fastest._kernels.jit import inlined, lean_kernel, piece, summing
from fastest._kernels.posterior.panels import (
    DEGREE,
    FIT_ERROR,
    HIGH,
    LOW,
    SIZE,
    STEP,
    TERMS,
    locate,
    stretch,
)
from fastest._kernels.posterior.quadrature import Summary, Workspace, density, place, settle
from fastest._kernels.posterior.segments import POLE_SPAN, Segment
from fastest._types import TINY, Floats

# A loss is capped at HUGE, which the posterior's depth makes negligible.
HUGE, RISK_DEPTH = 1e250, 640.0
NEARLY_HUGE = 1e-10 * HUGE
# A risk; its slope in β; its truncated part, where the loss is capped or the density underflows;
# and its fit error, from where the loss could not be fitted.
Sums = tuple[float, float, float, float]
_AIM = 5e-12  # The error of β, in standard deviations
_EPSILON = 2.3e-16  # Just above the relative spacing of floats
_FIRST_STEP = 1e-9  # In standard deviations, in search of a root beside the best point
_FARTHEST_STEP = 1e3  # In standard deviations, in search of any β whose risk is known
_LEAST_STEP = 1e-15  # Relative to β, so that it moves
_LEAST_SHARE = 1e-3  # Of a bracket, for the first step into it
_SAME_SLOPE = 1e-9  # Slopes that agree so well lie on one straight piece of the risk.
_TIE = 1e-11  # Risks that agree to this share are equal.
_ROOT_TIE = 1e-10  # The same, between a root and another point
_FIT_PENALTY = 3.0  # A risk is taken to be higher by this many times its fit error.
_MOST_FIT_ERROR = 1e-2  # As a share of the risk: with more, the risk is unknown.
_LEAST_FIT_ERROR = 1e-6  # As a share of the risk: less is left out of the score.
_MOST_TRUNCATED = 1e-9  # As a share of the risk: with more, the risk may be infinite.
_UNDERFLOWING_RISK = 1e-200  # A smaller truncated part is zero.
_UNDERFLOWING_MASS = 1e-260  # A part with less mass borders on those that underflowed.
_NEGLIGIBLE = 1e-19  # Of the risk: a part that could add less is skipped.
_HEAVY = 1e-3  # Of the mass: the parts from which the risk is roughly known
_ROUNDING = 1e-14  # Of the place where a part starts


class Problem(NamedTuple):
    """To minimise E loss(unit·(θ − β)), where β matters on the scale `sd`."""

    work: Workspace
    summary: Summary
    loss: Floats
    unit: float
    sd: float


class Trial(NamedTuple):
    """A β and its risk. The `score` is the risk, nudged so that it settles ties."""

    beta: float
    risk: float
    slope: float
    score: float
    unknown: bool


@lean_kernel
def decide(
    table: Floats,
    work: Workspace,
    mle: Floats,
    information: Floats,
    points: Floats,
    out: Floats,
    loss: Floats,
    scaled: bool,
) -> float:
    """The β of least risk, searched for from the ordered `points`, and that risk.

    The risk is infinite if it overflows or is too uncertain, and β is if the risk falls for ever.
    """
    for i in range(mle.size):
        summary = settle(table, mle[i], information[i], RISK_DEPTH, work)
        if not summary.parts:
            return summary.mean
        root, sd = math.sqrt(information[i]), math.sqrt(summary.var)
        if table[0, LOW] == table[0, HIGH]:
            sd = min(1.0 / root, summary.mean)
        best = _minimise(Problem(work, summary, loss, root if scaled else 1.0, sd), points[i])
        out[i, 0], out[i, 1] = best.beta, math.inf if best.unknown else best.risk
    return math.nan


@piece
def _minimise(problem: Problem, points: Floats) -> Trial:
    best = first = last = _try(problem, points[0])
    for beta in points:
        if beta > last.beta:
            previous, last = last, _try(problem, beta)
            best = _improve(problem, best, previous, last)
    for way, end in ((-1.0, first), (1.0, last)):
        best = _descend(problem, best, end, way, problem.sd)
    if points.size > 1 and best.score >= best.risk:  # No root, though one may hide beside it
        best = _descend(
            problem, best, best, -math.copysign(1.0, best.slope), _FIRST_STEP * problem.sd
        )
    return best


@piece
def _descend(problem: Problem, best: Trial, end: Trial, way: float, step: float) -> Trial:
    """Go one way in ever longer steps, until the risk no longer falls, or is unknown everywhere."""
    step = max(step, _LEAST_STEP * end.beta)
    while way * end.slope < 0 or (best.unknown and step < _FARTHEST_STEP * problem.sd):
        if not problem.unit * end.beta < problem.loss[-1, HIGH]:
            return Trial(math.inf, 0.0, 0.0, -math.inf, False)
        if way < 0 and end.beta == 0:
            break
        previous, end = end, _try(problem, max(end.beta + way * step, 0.0))
        best, step = _improve(problem, best, previous, end), 3.0 * step
    return best


@piece
def _improve(problem: Problem, best: Trial, old: Trial, new: Trial) -> Trial:
    """The best of `best`, `new`, and a root of the slope if `old` and `new` enclose a minimum."""
    best = new if new.score < best.score else best
    a, b = (new, old) if new.risk < old.risk else (old, new)
    way = math.copysign(1.0, b.beta - a.beta)
    for _ in range(8):  # If the risk falls from a and is higher at b, they hide a minimum.
        if not (way * a.slope < 0 and way * b.slope <= 0 and a.risk < b.risk):
            break
        middle = _try(problem, 0.5 * (a.beta + b.beta))
        a, b = (middle, b) if middle.risk < a.risk and way * middle.slope < 0 else (a, middle)
    if not way * a.slope < 0 < way * b.slope:
        return best
    c, share = b, max(_LEAST_SHARE, min(a.slope / (a.slope - b.slope), 0.5))
    for count in range(200):  # Chandrupatla: inverse parabolas where safe, or else bisection
        trial = _try(problem, a.beta + share * (b.beta - a.beta))
        a, b, c = (trial, b, a) if (trial.slope > 0) == (a.slope > 0) else (trial, a, b)
        least = (_AIM * problem.sd + _EPSILON * a.beta) / abs(b.beta - a.beta)
        if least > 0.5 or a.slope == 0:
            break
        xi, phi = (a.beta - b.beta) / (c.beta - b.beta), (a.slope - b.slope) / (c.slope - b.slope)
        share = 0.5
        if phi * phi < xi and (1.0 - phi) * (1.0 - phi) < 1.0 - xi:
            share = a.slope / (b.slope - a.slope) * (c.slope / (b.slope - c.slope))
            far = a.slope / (c.slope - a.slope) * (b.slope / (c.slope - b.slope))
            share += (c.beta - a.beta) / (b.beta - a.beta) * far
        elif count % 2 and abs(phi - 1.0) < _SAME_SLOPE:
            # Atoms give the risk corners, which lie where the tangents meet.
            share = ((b.risk - a.risk) / (b.beta - a.beta) - b.slope) / (a.slope - b.slope)
        share = min(max(share, least), 1.0 - least)
    root = a if abs(a.slope) < abs(b.slope) else b
    # A root is located better than its risk can show, so it wins a tie.
    score = root.score - _ROOT_TIE * abs(root.risk)
    root = Trial(root.beta, root.risk, root.slope, score, root.unknown)
    return root if score <= best.score else best


@piece
def _try(problem: Problem, beta: float) -> Trial:
    work, summary, loss, unit, sd = problem
    if work.segments[work.parts[0].segment].stretch:
        risk, slope, truncated, fit_error = _over_segments(work, summary, loss, unit, beta)
    else:
        risk, slope, truncated, fit_error = _over_atoms(work.parts, summary, loss, unit, beta)
    unknown = fit_error > _MOST_FIT_ERROR * abs(risk)
    unknown |= not truncated <= _MOST_TRUNCATED * abs(risk) + _UNDERFLOWING_RISK
    fit_error = fit_error / summary.mass if fit_error > _LEAST_FIT_ERROR * abs(risk) else 0.0
    risk /= summary.mass
    away = math.log1p(abs(beta - summary.mean) / sd)  # Ties go to the middle.
    score = risk + (_TIE * abs(risk) + TINY) * away + _FIT_PENALTY * fit_error
    return Trial(beta, risk, slope / summary.mass, score, unknown)


@piece
def _over_segments(
    work: Workspace, summary: Summary, loss: Floats, unit: float, beta: float
) -> Sums:
    """Walk along the parts and the loss's panels together, and integrate where they overlap."""
    k, risk, slope, truncated, fit_error = 0, 0.0, 0.0, 0.0, 0.0
    negligible = _NEGLIGIBLE * _rough_risk(work, summary, loss, unit, beta)
    for p in range(summary.parts):
        part = work.parts[p]
        s, a = work.segments[part.segment], part.start
        shift = (s.base - beta) + s.anchor
        # Past any gap in the mass, but not past a jump that rounding has put between two parts.
        start = unit * (shift + a - _ROUNDING * (abs(shift) + abs(a)))
        k = locate(loss, start) if loss[k, HIGH] < start else k
        while a < part.stop:
            panel = loss[k]
            edge = panel[HIGH] / unit - shift if k + 1 < len(loss) else math.inf
            b = _stride(s, a, max(a, min(edge, part.stop)))
            if part.mass * panel[SIZE] > negligible and a < b:
                t, scale = _position(panel, unit, shift), unit * stretch(panel)
                value, rate = part.mass * panel[TERMS], 0.0
                if panel[SIZE] > abs(panel[TERMS]) or a > part.start or b < part.stop:
                    place(s, a, b, work)
                    value, rate = _weigh_loss(panel, t, scale, work.offsets, work.weights)
                risk, slope = risk + value, slope - rate * scale
                truncated += abs(value) if _is_truncated(part.mass, panel) else 0.0
                if panel[FIT_ERROR]:
                    fit_error += panel[FIT_ERROR] * density(s, 0.5 * (a + b)) * (b - a)
            if edge <= b < part.stop:
                k += 1
                if loss[k, STEP] != 0:
                    slope -= loss[k, STEP] * density(s, b)
            a = b
    return risk, slope, truncated, fit_error


@inlined
def _rough_risk(work: Workspace, summary: Summary, loss: Floats, unit: float, beta: float) -> float:
    """From the middles of the heavy parts. It shows how much of the tails can be skipped."""
    risk = 0.0
    for p in range(summary.parts):
        part = work.parts[p]
        if part.mass > _HEAVY * summary.mass:
            s = work.segments[part.segment]
            error = (s.base - beta) + s.anchor + 0.5 * (part.start + part.stop)
            panel = loss[locate(loss, unit * error)]
            risk += part.mass * abs(_loss_at(panel, _position(panel, unit, error))[0])
    return risk


@inlined
def _over_atoms(parts: Any, summary: Summary, loss: Floats, unit: float, beta: float) -> Sums:
    risk = slope = truncated = fit_error = 0.0
    k = locate(loss, unit * (parts[0].start - beta))
    for p in range(summary.parts):
        error, mass = parts[p].start - beta, parts[p].mass
        while k + 1 < len(loss) and loss[k, HIGH] <= unit * error:
            k += 1
        panel = loss[k]
        value, rate = _loss_at(panel, _position(panel, unit, error))
        risk, slope = risk + mass * value, slope - mass * rate * unit * stretch(panel)
        truncated += abs(mass * value) if _is_truncated(mass, panel) else 0.0
        fit_error += mass * panel[FIT_ERROR]
    return risk, slope, truncated, fit_error


@inlined
def _position(panel: Floats, unit: float, error: float) -> float:
    return fma(fma(unit, error, -panel[LOW]), stretch(panel), -1.0)


@inlined
def _is_truncated(mass: float, panel: Floats) -> bool:
    return mass < _UNDERFLOWING_MASS or panel[SIZE] > NEARLY_HUGE


@inlined
def _stride(s: Segment, a: float, b: float) -> float:
    """How far from a towards b one rule reaches, for a and b within one part."""
    if s.jacobi == 0 or a == 0 or b == 0:
        return b
    return min(b, a * (1 + POLE_SPAN) if a > 0 else a / (1 + POLE_SPAN))


@inlined
def _loss_at(panel: Floats, t: float) -> tuple[float, float]:
    """The polynomial and its derivative."""
    t, value, slope = max(-1.0, min(t, 1.0)), panel[TERMS + DEGREE], 0.0
    for term in range(TERMS + DEGREE - 1, TERMS - 1, -1):
        value, slope = fma(value, t, panel[term]), fma(slope, t, value)
    return value, slope


@summing
def _weigh_loss(
    panel: Floats, t: float, scale: float, offsets: Floats, weights: Floats
) -> tuple[float, float]:
    value_sum = slope_sum = 0.0
    for j in range(offsets.size):
        value, slope = _loss_at(panel, fma(offsets[j], scale, t))
        value_sum += weights[j] * value
        slope_sum += weights[j] * slope
    return value_sum, slope_sum
