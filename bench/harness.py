"""Timing side by side, and the tables that result."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

Job = Callable[[], Any]

RACE_HEADER = ("Problem", "fastest", "Rival", "Its time", "Ratio", "Target", "Its error")


@dataclass(frozen=True)
class Table:
    """What one benchmark found. `method` says what was run and what the errors mean."""

    title: str
    method: str
    rows: Sequence[Sequence[str]]
    header: Sequence[str] = RACE_HEADER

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
    rows = []
    for rival in rivals:
        try:
            job = rival.prepare()
        except ImportError as missing:
            rows.append([problem, "", rival.name, f"skipped: no {missing.name}", "", "", ""])
            continue
        distance = error(job())
        if not rival.inexact:
            _agree(problem, rival.name, distance, tolerance)
        mine, theirs = best_times(ours, job)
        theirs /= rival.share
        ratio = verdict(theirs / mine, rival.target)
        rows.append([problem, clock(mine), rival.name, clock(theirs), *ratio, f"{distance:.1g}"])
    return rows


def best_times(*jobs: Job, budget: float = 1.0) -> list[float]:
    """Each warm job's least time. They take turns, so that a busy spell slows them all."""
    times: list[list[float]] = [[] for _ in jobs]
    with threadpool_limits(1):
        for _ in range(5):
            for job, seen in zip(jobs, times, strict=True):
                if sum(seen) < 3 * budget:
                    seen.extend(_timings(job, budget / 5))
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


def _timings(job: Job, duration: float) -> Iterable[float]:
    end = time.perf_counter() + duration
    while (start := time.perf_counter()) < end:
        job()
        yield time.perf_counter() - start


def _agree(problem: str, name: str, distance: float, tolerance: float) -> None:
    if not distance <= tolerance:
        raise SystemExit(f"{problem}: {name} is off by {distance:.3g}, beyond {tolerance:g}")
