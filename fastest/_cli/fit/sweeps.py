"""Several sweeps in one table, found by their regressor."""

from itertools import pairwise

import numpy as np

from fastest._types import Floats, Ints

# Shorter runs arise by chance among shuffled times, unless they repeat the first run exactly.
_FEWEST_VALUES, _FEWEST_REPEATED = 5, 3
_LEAST_IN_RUNS = 0.75  # The share of the rows that must lie in long runs


def sweep_starts(t: Floats) -> Ints:
    """The rows at which t starts over the range that it has covered, upwards or downwards."""
    runs = _runs(t)
    first = np.unique(t[runs[0]])
    long = [run for run in runs if _is_long(np.unique(t[run]), first)]
    if sum(run.stop - run.start for run in long) < _LEAST_IN_RUNS * len(t):
        return np.array([], int)
    starts = [0]
    for run in long[1:]:
        before, now = t[starts[-1] : run.start], t[run]
        if _lies_within(now, before) or _lies_within(before, now):
            starts.append(run.start)
    return np.array(starts[1:], int)


def _runs(t: Floats) -> list[slice]:
    """The stretches in which t does not turn. The step between two belongs to neither."""
    moves = np.flatnonzero(np.diff(t))
    directions = np.sign(np.diff(t)[moves])
    starts, parting = [0], -2
    for turn in (np.flatnonzero(np.diff(directions)) + 1).tolist():
        if turn > parting + 1:
            # A sweep back may start by repeating the value at which the last one ended.
            goes_back = turn + 1 < len(moves) and directions[turn + 1] == directions[turn]
            repeats = int(moves[turn] - moves[turn - 1]) // 2 if goes_back else 0
            starts.append(int(moves[turn]) + 1 - repeats)
            parting = turn
    return [slice(start, stop) for start, stop in pairwise([*starts, len(t)])]


def _is_long(values: Floats, first: Floats) -> bool:
    is_repeat = len(values) >= _FEWEST_REPEATED and np.array_equal(values, first)
    return is_repeat or len(values) >= _FEWEST_VALUES


def _lies_within(some: Floats, others: Floats) -> bool:
    return bool(np.mean((others.min() <= some) & (some <= others.max())) > 0.5)
