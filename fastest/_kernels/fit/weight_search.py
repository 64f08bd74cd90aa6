"""The choice of the weight on roughness, for one target.

The caller fits a pilot at each weight that `advance` asks for, and puts it on record with `note`.
The search widens until no weight beyond it can do better: the squares only grow with the weight,
and the freedom only falls. Then it refines the best.
"""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.jit import lean, lean_kernel, summing
from fastest._types import Floats

# The weights that a search may try, as a rule. Beyond them, rounding hides one term or the other.
CANDIDATES = 10 ** (np.arange(-26, 15) / 2)
MOST_PILOTS = len(CANDIDATES) + 3  # Three lie between the candidates.
WEIGHT, SQUARES, FREEDOM, CRITERION = range(4)  # The columns of a record, with a row for each pilot
_UP, _DOWN, _BELOW, _ABOVE, _VERTEX, DONE = range(6)

_POWER = 3  # Generalised cross-validation has 2, and now and then smooths far too little.
_MOST_NOISE = 2.0  # Smoothing may add this many variances for each value to the squares.
_TYPICAL = 300.0  # √∫ f″² for a peak a fifth as wide as the box.
_DECADES = 10  # The candidates are lowered if the first guess is more than this below 1.
_HALF_STEP = 10**0.25  # Between two candidates.
_STRAIGHT = 0.01  # A density with so little freedom beyond a straight one's is straight.
_INDIFFERENT = 0.03  # A gain in the criterion below this many variances is not pursued.
_LEAST_LEFT = 1e-9  # Of the data's freedom. It keeps the criterion finite.
# With few values, each degree of freedom costs so much that a flat density would win. So the first
# ones, which one peak needs, are free, as long as some of the data's freedom is kept.
_FEW_VALUES, _FREE, _KEPT = 12, 3.5, 0.3


class Rule(NamedTuple):
    values: int  # The data's freedom
    straight: int  # A straight density's
    least: float  # The squares without a penalty
    ceiling: float  # Any more squares than this are not noise.
    lowered: float  # The factor on the candidates
    first: int  # The candidate to begin with


class Step(NamedTuple):
    """The `weight` to try next, or the best one if the `stage` is DONE."""

    weight: float
    stage: int
    place: int  # Among the candidates, while the search widens
    nearest: int  # The pilot to start from, or the best one


@lean_kernel
def begin(
    least: float, atoms: int, size: float, sigma: float, values: int, straight: int
) -> tuple[Rule, Step]:
    """From the fit without a penalty. `size` is its mass times the unit of the weight."""
    variance = max(least / max(values - atoms, 1), sigma * sigma)
    guess = math.sqrt(least / values) / (size * _TYPICAL)
    # A model that is huge in part of the box inflates the unit, so the range follows the guess.
    lowered = 10.0 ** min(0.0, np.floor(math.log10(guess)) + _DECADES)
    first = 1
    while first < len(CANDIDATES) - 1 and CANDIDATES[first] * lowered < guess:
        first += 1
    rule = Rule(values, straight, least, least + _MOST_NOISE * values * variance, lowered, first)
    return rule, Step(CANDIDATES[first] * lowered, _UP, first, 0)


@lean_kernel
def note(pilot: Floats, weight: float, squares: float, gains: Floats, values: int) -> None:
    """Fill in a row of the record."""
    pilot[WEIGHT], pilot[SQUARES], pilot[FREEDOM] = weight, squares, _freedom(gains, weight)
    pilot[CRITERION] = _criterion(squares, pilot[FREEDOM], values)


@lean_kernel
def advance(rule: Rule, step: Step, record: Floats) -> Step:
    """The last row of the record is the pilot that `step` asked for."""
    leader, last, (_, stage, place, nearest) = _leader(rule, record), len(record) - 1, step
    best, centre = record[leader, CRITERION], record[leader, WEIGHT]
    squares, freedom = record[last, SQUARES], record[last, FREEDOM]
    if stage == _UP:
        ended = place == len(CANDIDATES) - 1 or freedom < rule.straight + _STRAIGHT
        if ended or squares > rule.ceiling or _is_beaten(rule, squares, 0.0, best):
            return Step(CANDIDATES[rule.first - 1] * rule.lowered, _DOWN, rule.first - 1, 0)
        return Step(CANDIDATES[place + 1] * rule.lowered, _UP, place + 1, last)
    below, above = _neighbours(record, centre)
    if stage == _DOWN:
        beaten = squares <= rule.ceiling and _is_beaten(rule, rule.least, freedom, best)
        if place > 0 and not (beaten and centre > step.weight):
            return Step(CANDIDATES[place - 1] * rule.lowered, _DOWN, place - 1, last)
        if below >= 0 and above >= 0:
            return Step(centre / _HALF_STEP, _BELOW, place, leader)
    elif stage == _BELOW:
        return Step(record[nearest, WEIGHT] * _HALF_STEP, _ABOVE, place, nearest)
    elif stage == _ABOVE:
        vertex = _vertex(record, below, leader, above)
        if vertex != centre:
            return Step(vertex, _VERTEX, place, leader)
    return Step(centre, DONE, place, leader)


@summing
def _freedom(gains: Floats, weight: float) -> float:
    """The trace of the hat matrix. A direction's gain is the squared weight that halves it."""
    trace = 0.0
    for i in range(gains.size):
        trace += 1 / (1 + weight * weight / gains[i])
    return trace


@lean
def _criterion(squares: float, freedom: float, values: int) -> float:
    if values < _FEW_VALUES:
        freedom = max(freedom, min(_FREE, values - _KEPT))
    return float(squares / values / max(1 - freedom / values, _LEAST_LEFT) ** _POWER)


@lean
def _is_beaten(rule: Rule, squares: float, freedom: float, best: float) -> bool:
    return _criterion(squares, freedom, rule.values) * (1 + _INDIFFERENT / rule.values) >= best


@lean
def _leader(rule: Rule, record: Floats) -> int:
    """With few data the criterion can take the signal for noise, so the ceiling comes first."""
    leader, best = 0, (math.inf, math.inf, math.inf)
    for k in range(len(record)):
        rank = max(record[k, SQUARES], rule.ceiling), record[k, CRITERION], -record[k, WEIGHT]
        if rank < best:
            leader, best = k, rank
    return leader


@lean
def _neighbours(record: Floats, centre: float) -> tuple[int, int]:
    """The pilots next below and above this weight, or −1."""
    below = above = -1
    for k in range(len(record)):
        weight = record[k, WEIGHT]
        if weight < centre and (below < 0 or weight > record[below, WEIGHT]):
            below = k
        if weight > centre and (above < 0 or weight < record[above, WEIGHT]):
            above = k
    return below, above


@lean
def _vertex(record: Floats, below: int, middle: int, above: int) -> float:
    """Of the parabola through three pilots, in the log of the weight; the middle if it has none."""
    centre, least = record[middle, WEIGHT], record[middle, CRITERION]
    left, right = math.log(record[below, WEIGHT] / centre), math.log(record[above, WEIGHT] / centre)
    falling = (record[below, CRITERION] - least) / left
    rising = (record[above, CRITERION] - least) / right
    if not falling < rising:
        return float(centre)
    share = min(max(falling / (falling - rising), 0.0), 1.0)
    return float(centre * math.exp((left + share * (right - left)) / 2))
