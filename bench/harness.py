"""Timing side by side, and the tables that result."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

Job = Callable[[], Any]

RACE_HEADER = ("Problem", "fastest", "Rival", "Its time", "Ratio", "Target", "Its error")
QUICK = "BENCH_QUICK"  # If this is set, timings are brief and count CPU time, as suits tuning.
_TARGET_COLUMNS = "Target", "At most"


@dataclass(frozen=True)
class Table:
    """What one benchmark found. `method` says what was run and what the errors mean."""

    title: str
    method: str
    rows: Sequence[Sequence[str]]
    header: Sequence[str] = RACE_HEADER

    def without_targets(self) -> "Table":
        """As it is published. Targets are for maintainers."""
        kept = [k for k, name in enumerate(self.header) if name not in _TARGET_COLUMNS]
        header, *rows = ([row[k] for k in kept] for row in (self.header, *self.rows))
        return replace(self, header=header, rows=rows)

    def markdown(self) -> str:
        rows = [self.header, ["---"] * len(self.header), *self.rows]
        lines = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        return f"## {self.title}\n\n{self.method}\n" + (f"\n{lines}" if self.rows else "")


@dataclass(frozen=True)
class Rival:
    """Another way to do a job.

    `prepare` does the untimed set-up, imports included, and returns the job. A slow rival may do
    only a `share` of the work; its time is scaled up. An `inexact` one is reported with its error
    even when that is beyond the tolerance.
    """

    name: str
    prepare: Callable[[], Job]
    target: float | None = None
    share: float = 1.0
    inexact: bool = False


def race(
    problem: str,
    ours: Job,
    rivals: Iterable[Rival],
    *,
    error: Callable[[Any], float],
    tolerance: float,
    our_error: Callable[[Any], float] | None = None,
) -> list[list[str]]:
    """One row for each rival, once `error(answer)` has shown that it agrees with ours.

    `our_error` replaces `error` for our own answer, where that has another form.
    """
    _agree(problem, "fastest", (our_error or error)(ours()), tolerance)
    entries, skipped = [], []
    for rival in rivals:
        try:
            job = rival.prepare()
        except ImportError as missing:
            skipped.append([problem, "", rival.name, f"skipped: no {missing.name}", "", "", ""])
            continue
        distance = error(job())
        if not rival.inexact:
            _agree(problem, rival.name, distance, tolerance)
        entries.append((rival, job, distance))
    rows, (mine, *times) = [], best_times(ours, *(job for _, job, _ in entries))
    for (rival, _, distance), seconds in zip(entries, times, strict=True):
        theirs = seconds / rival.share
        ratio = verdict(theirs / mine, rival.target)
        rows.append([problem, clock(mine), rival.name, clock(theirs), *ratio, f"{distance:.1g}"])
    return rows + skipped


def first_within(jobs: Iterable[Job], error: Callable[[Any], float], tolerance: float) -> Job:
    """Of jobs that are ever more accurate, the first that is accurate enough, or else the last."""
    for job in jobs:
        if error(job()) <= tolerance:
            break
    return job


def quickest(*jobs: Job) -> Job:
    """Of several ways to set up a rival, the one that serves it best."""
    times = best_times(*jobs, budget=0.1)
    return jobs[times.index(min(times))]


def best_times(*jobs: Job, budget: float = 0.6) -> list[float]:
    """Each warm job's least time. They take turns, so that a busy spell slows them all."""
    times: list[list[float]] = [[] for _ in jobs]
    now = time.perf_counter
    if os.environ.get(QUICK):
        now, budget = time.process_time, budget / 10
    with threadpool_limits(1):
        for _ in range(5):
            for job, seen in zip(jobs, times, strict=True):
                if sum(seen) < 3 * budget:
                    seen.extend(_timings(job, budget / 5, now))
    return [min(seen) for seen in times]


def verdict(ratio: float, target: float | None) -> list[str]:
    """The Ratio and Target cells."""
    shown = f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"
    if target is None:
        return [shown, ""]
    return [shown, f"{target:g}×" + ("" if ratio >= target else " missed")]


def clock(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{float(f'{seconds / size:.3g}'):,g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def ready(function: Callable[..., Any], *args: Any, **options: Any) -> Callable[[], Job]:
    """`prepare` for a rival that needs no set-up."""
    return lambda: partial(function, *args, **options)


def _timings(job: Job, duration: float, now: Callable[[], float]) -> Iterable[float]:
    start = now()
    end = start + duration
    while start < end:
        job()
        yield now() - start
        start = now()


def _agree(problem: str, name: str, distance: float, tolerance: float) -> None:
    if not distance <= tolerance:
        raise SystemExit(f"{problem}: {name} is off by {distance:.3g}, beyond {tolerance:g}")
