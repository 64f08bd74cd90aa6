"""An ODE's doses and break points, as the events that its kernels take."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from fastest._kernels.ode.steps import EVENT, Events
from fastest._types import Bools, Floats

Doses: TypeAlias = Iterable[Iterable[Any]]  # The entries are numbers, or arrays over nodes.

_DOSE = "(time, amount), (time, amount, state) or (time, amount, state, duration)"
_FIELDS = 4
_NO_EVENTS = np.array([[(np.inf, 0, 0, 0)]], EVENT)


def flat_doses(doses: Doses) -> list[Any]:
    """The time, amount, state and duration of each dose in turn."""
    try:
        rows = [list(dose) for dose in (np.asarray(doses) if hasattr(doses, "shape") else doses)]
    except TypeError:
        raise TypeError(f"doses must be a list of rows, each {_DOSE}, not {doses!r}") from None
    for row in rows:
        if not 2 <= len(row) <= _FIELDS:
            raise ValueError(f"each of doses must be {_DOSE}, not {row}")
    return [entry for row in rows for entry in (*row, 0, 0)[:_FIELDS]]


def schedule(doses: Floats, breaks: Floats, states: int, t0: float) -> Events:
    """From `flat_doses` and times. Each has a row for each node, padded with inf, or just one."""
    if not (doses.size or breaks.size):
        return _NO_EVENTS
    count = doses.shape[1] // _FIELDS
    events = np.zeros((max(len(doses), len(breaks)), 2 * count + breaks.shape[1] + 1), EVENT)
    starts, ends = events[:, :count], events[:, count : 2 * count]
    events["time"] = np.inf
    events["time"][:, 2 * count : -1] = breaks
    if count:
        time, *rest = np.moveaxis(doses.reshape(len(doses), count, _FIELDS), 2, 0)
        amount, state, duration = np.where(time < np.inf, rest, 0)
        _require(time, time >= t0, f"time must be at least t0 = {t0:g}")
        _require(state, np.isin(state, range(states)), f"state must be from 0 to {states - 1}")
        _require(duration, duration >= 0, "duration must not be negative")
        starts["time"], ends["time"] = time, time + duration
        lasted = np.subtract(time + duration, time, where=time < np.inf, out=np.zeros(time.shape))
        inflow = np.divide(amount, lasted, where=lasted > 0, out=np.zeros(time.shape))
        starts["state"] = ends["state"] = state
        starts["bolus"] = np.where(lasted > 0, 0, amount)
        starts["inflow"], ends["inflow"] = inflow, -inflow
    return np.take_along_axis(events, events["time"].argsort(axis=1, kind="stable"), axis=1)


def _require(values: Floats, holds: Bools, demand: str) -> None:
    if not holds.all():
        raise ValueError(f"a dose's {demand}, not {values[~holds][0]:g}")
