"""Constraints for the active-set kernel, by the method of multipliers.

Each constraint is a heavy row, whose target moves until the row's own value is 0.
"""

import numpy as np

from fastest._types import Floats
from fastest.pmf._weights.constraints import Constraints, slack_columns
from fastest.pmf._weights.dense import nearest_weights

_UPDATES = 24
_STEEP = 1e6  # The longest column over the usual one


def nearest_within(
    columns: Floats,
    target: Floats,
    observed: int,
    simplex: bool,
    cone: Constraints,
    start: Floats,
) -> tuple[Floats, Floats, Floats]:
    """The weights, residual and multipliers. The rows after `observed` are a penalty's."""
    (count, n), rows = columns.shape, cone.rows.columns - cone.limits
    # Slack columns stand outside the sum, so the row that fixes it is spelt out, after the data's.
    goal = np.zeros(n + 1 + cone.equal.size)
    slack = slack_columns(cone.equal, goal.size)
    stack = np.zeros((count + len(slack), goal.size))
    columns = np.subtract(columns, simplex * target, out=stack[:count, :n])
    lengths, seen = (np.sqrt(np.vecdot(x, x)) for x in (columns, columns[:, :observed]))
    # A penalty is stiff only against rough changes, so it says little about the weight needed.
    length = max(cone.feasible @ seen, 1e-4 * cone.feasible @ lengths) or lengths.max() or 1.0
    faint = seen.max() / _STEEP
    if seen.min() < faint and (usual := np.median(seen[seen > 0])) < faint:
        length = min(length, usual)  # Rows as heavy as the longest columns would drown the data.
    stack[count:] = length * slack
    if simplex:
        stack[:count, n] = goal[n] = length
    else:
        goal[:n] = target
    weights = np.concatenate([start, 1e3 * np.maximum(start @ rows, 0)[~cone.equal]])
    heaviness, multipliers, before = 1e3 * length, np.zeros(cone.equal.size), np.inf
    part, sizes = weights[:count], abs(cone.rows.columns) + abs(cone.limits) + 1e-3
    for _ in range(_UPDATES):
        stack[:count, n + 1 :], goal[n + 1 :] = rows * heaviness, multipliers / heaviness
        residual = nearest_weights(stack, goal, False, weights)
        violations = (goal[n + 1 :] + residual[n + 1 :]) / heaviness
        multipliers = -residual[n + 1 :] * heaviness
        if not simplex and part @ lengths <= 1e-14 * np.linalg.norm(target):
            part[:] = 0  # The best scale is 0, which the method would only approach.
            break
        worst = (abs(violations) / (part @ sizes)).max()
        stalled = worst > 0.03 * before
        if worst < (1e-12 if stalled else 1e-14):
            break
        if stalled and heaviness < 1e9 * length:
            heaviness *= 30
        before = worst
    # The method only approaches a weight that the constraints force to 0.
    part[(part < 1e-16 * part.sum()) & (part * lengths < 1e-16 * (part @ lengths))] = 0
    total = part.sum() if simplex else 1.0
    return part / total, residual[:n] / total, multipliers / total
