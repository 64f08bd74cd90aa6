"""What both methods do between steps: meet the schedule's events, and watch the states' sizes."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastest._kernels.jit import inlined
from fastest._types import Floats

# No step crosses an event. There, `bolus` is added to the state and `inflow` to its slope from
# then on; a break point adds nothing. A schedule has one sorted row of events for each node, or
# one for all, and each row ends with an event at infinity.
EVENT = np.dtype([("time", float), ("state", np.int64), ("bolus", float), ("inflow", float)])
Events: TypeAlias = NDArray[np.void]

# As a share of the span. The stages of either method are at most 0.27 of a step apart, so that one
# of them meets any input that lasts 1% of the span, whatever times it.
LONGEST_STEP = 1 / 30

# A step sees the right-hand side from this far inside its events, relative to their times. So it
# does not matter on which side of a jump, or within how much rounding of it, an event lies.
EVENT_MARGIN = 2e-15


@inlined
def pass_events(
    schedule: Events, node: int, passed: int, t: float, end: float, y: Floats, inflow: Floats
) -> tuple[int, float]:
    """Apply the node's events up to t. Returns how many have passed, and where steps must stop."""
    events = schedule[min(node, len(schedule) - 1)]
    while events[passed]["time"] <= t:
        event = events[passed]
        y[event["state"]] += event["bolus"]
        inflow[event["state"]] += event["inflow"]
        passed += 1
    return passed, min(events[passed]["time"], end)


@inlined
def record_size(
    peaks: Floats,
    seeds: Floats,
    node: int,
    i: int,
    before: float,
    after: float,
    first: float,
    last: float,
) -> None:
    """After a step of state i, whose slopes per step were `first` and `last` at its ends.

    A seed is the least size from which a state grew by itself, that is, faster than t to the
    number of states, which is the most that feeding along a chain of states can give.
    """
    peaks[node, i] = max(peaks[node, i], abs(after))
    if abs(after) > 2 * abs(before) and before * first > 0 and after * last > 0:
        inverse_power = after / last - before / first
        if inverse_power * (peaks.shape[1] + 2) < 1:
            seeds[node, i] = min(seeds[node, i], abs(before))
