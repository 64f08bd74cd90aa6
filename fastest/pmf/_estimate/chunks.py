"""Handing a batch's curves out in chunks, and collecting their estimates."""

import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from fastest import _run
from fastest._types import Values
from fastest.pmf._estimate.batch import MANY, Task, chunk_size
from fastest.pmf._estimate.curves import Curves
from fastest.pmf._estimate.estimates import Estimates, joined
from fastest.pmf._problem.problem import Problem
from fastest.pmf.models._forward import TURN


def fit_batch(
    problem: Problem, curves: Curves, identity: Callable[[], Mapping[str, Any]] = dict, **how: Any
) -> list[_run.Arrays]:
    """The estimates of consecutive chunks. `identity` and `how` are as for `_run.run`."""
    values, task = curves.values, Task(problem, len(curves.values) >= MANY)
    assert task.usual  # A covariance that is not positive definite is no single curve's failure.
    items = values[:, None] if curves.sigma is None else np.stack([values, curves.sigma], axis=1)
    work: Callable[[Values], _run.Arrays] = task
    if how["workers"] is None and how.get("executor") is None:
        work = partial(_in_turns, task, threading.RLock())  # A model may itself fit.
    chunk = chunk_size(problem, values.shape[1], curves.has_sigma)
    parts = _run.run(work, len(items), chunk=chunk, identity=identity, items=items, **how)
    return [done.arrays for done in parts]


def collected(parts: list[_run.Arrays]) -> Estimates:
    return joined(Estimates(**part | {"errors": part["errors"].astype(object)}) for part in parts)


def _in_turns(task: Task, lock: AbstractContextManager[object], items: Values) -> _run.Arrays:
    token = TURN.set(lock)
    try:
        return task(items)
    finally:
        TURN.reset(token)
