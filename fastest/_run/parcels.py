"""What a worker does: a parcel of consecutive chunks, for a job that it may already know."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastest._run.blas import one_blas_thread

Arrays: TypeAlias = dict[str, NDArray[Any]]
Task: TypeAlias = Callable[..., Arrays]

_REMEMBERED_TASKS = 2
_tasks: dict[str, Task] = {}


class Items(Protocol):
    """The inputs of a job's items. They may be read only when they are asked for."""

    def __getitem__(self, index: slice, /) -> NDArray[Any]: ...


class Done(NamedTuple):
    """The results for items start to stop."""

    start: int
    stop: int
    arrays: Arrays


@dataclass(frozen=True)
class Parcel:
    """Items start to stop, to be cut at multiples of `chunk`, and their inputs if any.

    Items may cost far more than those by which the parcel was sized, so no chunk is begun once
    `patience` seconds have passed.
    """

    start: int
    stop: int
    chunk: int
    items: NDArray[Any] | None
    uses_blas: bool
    patience: float

    def work(self, task: Task) -> tuple[Done, float]:
        """The results as far as they got, and the seconds that they took."""
        began, parts = time.perf_counter(), []
        cuts = range(self.start - self.start % self.chunk + self.chunk, self.stop, self.chunk)
        with one_blas_thread(self.uses_blas):
            for start, stop in pairwise([self.start, *cuts, self.stop]):
                if self.items is None:
                    parts.append(task(start, stop))
                else:
                    parts.append(task(self.items[start - self.start : stop - self.start]))
                if time.perf_counter() - began > self.patience:
                    break
        return Done(self.start, stop, joined(parts)), time.perf_counter() - began


def work_remotely(parcel: Parcel, name: str, task: Task | None) -> tuple[Done, float] | None:
    """Work with the task of this name, or return None to ask for it.

    A task may hold a large matrix, so it travels once to each worker, not with each parcel.
    """
    if task is None:
        task = _tasks.get(name)
    else:
        _tasks[name] = task
        for stale in list(_tasks)[:-_REMEMBERED_TASKS]:
            forget(stale)
    return None if task is None else parcel.work(task)


def forget(name: str) -> None:
    with suppress(KeyError):
        del _tasks[name]


def joined(parts: Sequence[Arrays]) -> Arrays:
    """Consecutive results as one."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
