"""Constraints for the active-set kernel, by the method of multipliers.

Each constraint is a heavily weighted row, whose target moves until the row's own value is 0.
"""

import numpy as np

from fastest._types import Floats
from fastest.pmf._weights.constraints import Constraints, slack_columns
from fastest.pmf._weights.dense import nearest_weights

_UPDATES = 24  # Enough for the rows' weight to reach its limit, and the violations to vanish.
_LIGHTEST, _HEAVIEST = 1e3, 1e9  # That weight over a column's length; more would drown the data.
_GROWTH = 30  # The weight grows by this when the violations fall by less.
_MET, _MET_IF_STALLED = 1e-14, 1e-12  # Relative violations, well within `Constraints.hold`.
_LEAST_ENTRY = 1e-3  # Added to the rows' entries, so that a violation has a size to compare with.
_PENALTY_SHARE = 1e-4  # Of a penalty's length: it is stiff only against rough changes.
_OUTLYING = 1e6  # A column this much longer than the median is no measure of the others.
_NO_FIT = 1e-14  # A fit this small beside the data is a scale of 0, which is only approached.
_NO_WEIGHT = 1e-16  # So is a weight that the constraints force to 0.


def nearest_within(
    columns: Floats,
    target: Floats,
    observed: int,
    simplex: bool,
    constraints: Constraints,
    start: Floats,
) -> tuple[Floats, Floats, Floats]:
    """The weights, residual and multipliers. The rows after `observed` are a penalty's."""
    (count, n), equal, feasible = columns.shape, constraints.equal, constraints.feasible
    rows = constraints.rows.columns - constraints.limits
    # Slack columns stand outside the sum, so the row that fixes it is spelt out, after the data's.
    goal = np.zeros(n + 1 + equal.size)
    slack = slack_columns(equal, goal.size)
    stack = np.zeros((count + len(slack), goal.size))
    columns = np.subtract(columns, simplex * target, out=stack[:count, :n])
    lengths, seen = (np.sqrt(np.vecdot(x, x)) for x in (columns, columns[:, :observed]))
    length = max(feasible @ seen, _PENALTY_SHARE * feasible @ lengths) or lengths.max() or 1.0
    short = seen.max() / _OUTLYING
    if seen.min() < short and (usual := np.median(seen[seen > 0])) < short:
        length = min(length, usual)
    stack[count:] = length * slack
    if simplex:
        stack[:count, n] = goal[n] = length
    else:
        goal[:n] = target
    weights = np.concatenate([start, _LIGHTEST * np.maximum(start @ rows, 0)[~equal]])
    row_weight, multipliers, before = _LIGHTEST * length, np.zeros(equal.size), np.inf
    part = weights[:count]
    sizes = abs(constraints.rows.columns) + abs(constraints.limits) + _LEAST_ENTRY
    for _ in range(_UPDATES):
        stack[:count, n + 1 :], goal[n + 1 :] = rows * row_weight, multipliers / row_weight
        residual = nearest_weights(stack, goal, False, weights)
        violations = (goal[n + 1 :] + residual[n + 1 :]) / row_weight
        multipliers = -residual[n + 1 :] * row_weight
        if not simplex and part @ lengths <= _NO_FIT * np.linalg.norm(target):
            part[:] = 0
            break
        worst = (abs(violations) / (part @ sizes)).max()
        stalled = worst > before / _GROWTH
        if worst < (_MET_IF_STALLED if stalled else _MET):
            break
        if stalled and row_weight < _HEAVIEST * length:
            row_weight *= _GROWTH
        before = worst
    part[(part < _NO_WEIGHT * part.sum()) & (part * lengths < _NO_WEIGHT * (part @ lengths))] = 0
    total = part.sum() if simplex else 1.0
    return part / total, residual[:n] / total, multipliers / total
