"""Refusing to guess where a decay began."""

from dataclasses import replace

import numpy as np

from fastest._types import Floats, Values
from fastest.pmf._estimate.estimate import estimate
from fastest.pmf._problem.data import DataSet
from fastest.pmf._problem.domain import default_bounds
from fastest.pmf._problem.moments import Moments
from fastest.pmf._problem.problem import Problem

_LATE = 8  # Data that begin this many of their steps after t = 0 may count from something else.
_DECISIVE = 0.05  # A change in the mean logarithm of the lifetime.


def require_origin(problem: Problem, curves: Values) -> None:
    """Raise if a set starts late without `t0`, and moving the origin there changes the result."""
    for k, (data, values) in enumerate(zip(problem.sets, problem.split(curves), strict=True)):
        if data.t0 is not None or not data.model.starts_at_origin:
            continue
        times = np.asarray(data.t)[data.seen]
        if times.min() <= 0 or len(times := np.unique(times)) < 2:
            continue
        if times[0] <= _LATE * np.median(np.diff(times)):
            continue
        typical = np.ma.masked_invalid(values).mean(axis=0).filled(np.nan)
        alone = replace(problem.of_sets([k]), moments=Moments(), smoothing=None)
        as_given, moved = (
            _log_mean(alone, replace(data, t0=t0), typical) for t0 in (0.0, times[0])
        )
        if not np.isnan(moved) and not abs(as_given - moved) <= _DECISIVE:
            first = f"{times[0]:.15g}"  # A clock's seconds have ten digits.
            where = f"in data set {k}, " * (len(problem.sets) > 1)
            raise ValueError(
                f"{where}the data begin at t = {first}, far from 0, and the result depends on when "
                f"the decay began. Say when: `t0=0` if t counts from there, `t0={first}` or "
                "another time if not, or `t0='peak'` for that of the greatest value"
            )


def _log_mean(problem: Problem, data: DataSet, curve: Values) -> Floats:
    """With adaptive nodes; NaN if there is no fit."""
    domain = replace(problem.domain, grid=None, listed=None)
    if domain.default_bounds:
        domain = replace(domain, bounds=default_bounds([data]))
    try:
        found = estimate(replace(problem, sets=(data,), domain=domain), curve[None])
    except ValueError:
        return np.array(np.nan)
    return found.weights @ np.log(found.nodes[:, 0])
