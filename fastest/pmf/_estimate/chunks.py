"""Handing a batch's curves out in chunks, and collecting their estimates."""

import sys
import threading
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from fastest import _run
from fastest._types import Bools, Ints, Values
from fastest.pmf._estimate.batch import Task, chunk_size
from fastest.pmf._estimate.curves import Curves
from fastest.pmf._estimate.estimates import Estimates, failed, joined
from fastest.pmf._problem.problem import Problem
from fastest.pmf.models._forward import TURN

_REMEMBERED = 16  # Sets of flat curves whose estimates are kept for the next chunks


def fit_batch(
    problem: Problem, curves: Curves, identity: Callable[[], Mapping[str, Any]] = dict, **how: Any
) -> Generator[_run.Arrays, None, None]:
    """The estimates of consecutive chunks. `identity` and `how` are as for `_run.run`."""
    task = Task(problem, len(curves))
    assert task.usual  # A covariance that is not positive definite is no single curve's failure.
    work: Callable[[Values], _run.Arrays] = _FlatOnce(task)
    if how["workers"] is None and how.get("executor") is None:
        work = partial(_in_turns, work, threading.RLock())  # A model may itself fit.
    if not len(curves):
        yield failed(problem, "").take(slice(0))._asdict()
    chunk, items = chunk_size(task, curves.width, curves.has_sigma), _Items(curves)
    parts = _run.run(work, len(curves), chunk=chunk, identity=identity, items=items, **how)
    with closing(parts):
        yield from (done.arrays for done in parts)


def collected(parts: Iterable[_run.Arrays]) -> Estimates:
    """Each part is appended as it comes, so that the estimates are never in memory twice."""
    failures: list[tuple[Ints, list[str]]] = []
    buffers: dict[str, bytearray] = {}
    firsts: _run.Arrays = {}
    lengths = dict.fromkeys(Estimates._fields, 0)
    # Ctrl-C may land here, and the run must then stop and write its checkpoint at once.
    with closing(parts) if isinstance(parts, Generator) else nullcontext():
        for part in parts:
            if len(places := np.flatnonzero(part["errors"] != "")):
                reasons = list(map(sys.intern, part["errors"][places].tolist()))
                failures.append((lengths["sizes"] + places, reasons))
            for name in part.keys() - {"errors"}:
                first = firsts.setdefault(name, part[name])
                array = part[name].astype(first.dtype, order="C", casting="safe", copy=False)
                buffers.setdefault(name, bytearray()).extend(array.ravel().data)
                lengths[name] += len(array)
    arrays = {
        name: np.ndarray((lengths[name], *first.shape[1:]), first.dtype, buffers[name])
        for name, first in firsts.items()
    }
    errors = np.full(lengths["sizes"], "", object)
    for places, reasons in failures:
        errors[places] = np.array(reasons, object)
    return Estimates(errors=errors, **arrays)


@dataclass(frozen=True)
class _Items:
    """What a `Task` takes, read only when its turn comes."""

    curves: Curves

    def __getitem__(self, index: slice) -> Values:
        part = self.curves.take(index)
        if part.sigma is None:
            return part.values[:, None]
        return np.stack([part.values, part.sigma], axis=1)


@dataclass(frozen=True)
class _FlatOnce:
    """Fits a chunk, with its flat curves apart from the rest, and only one of each kind.

    An image's background and its saturated voxels are flat. They are many and alike, and they often
    fail, which is slow.
    """

    task: Task
    known: dict[bytes, Estimates] = field(default_factory=dict)

    def __call__(self, items: Values) -> _run.Arrays:
        flat = self._are_flat(items[:, 0])
        if not flat.any():
            return self.task(items)
        parts = [self._of_flat(items[flat])]
        if not flat.all():
            parts.append(Estimates(**self.task(items[~flat])))
        order = np.argsort(np.append(np.flatnonzero(flat), np.flatnonzero(~flat)))
        return joined(parts).take(order)._asdict()

    def _are_flat(self, values: Values) -> Bools:
        """Whether all of a curve's values are NaN or the same as its last."""
        with np.errstate(invalid="ignore"):
            flat = ~(np.abs(values[:, values.shape[1] // 2] - values[:, -1]) > 0)
        suspects = values[flat]
        flat[flat] = ((suspects == suspects[:, -1:]) | np.isnan(suspects)).all(axis=1)
        return flat

    def _of_flat(self, items: Values) -> Estimates:
        if items.shape[1] > 1 and self.task.problem.sets[0].scale is None:
            items[~(np.abs(items[:, 0]) > 0).any(axis=1), 1] = 1.0  # No sigma gives these a fit.
        numbers: dict[bytes, int] = {}
        kinds = np.array([numbers.setdefault(item.tobytes(), len(numbers)) for item in items])
        if (found := self.known.get(key := b"".join(numbers))) is None:
            found = Estimates(**self.task(items[np.unique(kinds, return_index=True)[1]]))
            found = found._replace(errors=found.errors.astype(object))  # Not a copy for each curve
            if len(self.known) >= _REMEMBERED:
                self.known.clear()
            self.known[key] = found
        return found.take(kinds)


def _in_turns(
    work: Callable[[Values], _run.Arrays], lock: AbstractContextManager[object], items: Values
) -> _run.Arrays:
    token = TURN.set(lock)
    try:
        return work(items)
    finally:
        TURN.reset(token)
