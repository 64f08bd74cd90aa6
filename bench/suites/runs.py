"""What the runner costs, and jobs of the size that it is for."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np

from bench.harness import Table, clock
from fastest import _run, pmf, spde
from fastest._run import schedule

MODEL = spde.heat(20)
SECONDS = 10
study = partial(spde.study, MODEL, 1.0, method="ito", rng=0, progress=False)


def _seconds(job: Callable[[], Any]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def _bare(replicates: int) -> None:
    """The study's kernel with no runner: one call for each thread."""

    def run(task: Callable[[int, int], Any], total: int, **_: Any) -> list[Any]:
        _run.in_threads(task, total, -(-total // _run.thread_count(None)))
        return []

    with patch.object(_run, "run", run):
        study(replicates=replicates)


def _checkpointed(replicates: int) -> None:
    with TemporaryDirectory() as folder:
        study(replicates=replicates, checkpoint=folder)


@contextmanager
def _dask() -> Iterator[Executor]:
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=_run.thread_count(None), **options) as local,
        Client(local) as client,
    ):
        client.run(study, replicates=1)  # Imports, and loads the kernel.
        yield client.get_executor()


def _overhead(label: str, seconds: float, bare: float, target: float | None) -> list[str]:
    share = seconds / bare - 1
    aim = f"under {target:.0%}{' missed' * (share >= target)}" if target else ""
    return [label, f"{clock(seconds)}, {share:+.1%}", aim]


def _overhead_rows() -> Iterator[list[str]]:
    study(replicates=1)
    replicates = int(SECONDS * 1000 / min(_seconds(partial(_bare, 1000)) for _ in range(3)))
    threaded = partial(study, replicates=replicates)
    bare, threads, saved = map(
        _seconds, [partial(_bare, replicates), threaded, partial(_checkpointed, replicates)]
    )
    yield [f"Itô study of {replicates:,} paths, bare kernel on all cores", clock(bare), ""]
    yield _overhead("the same on threads", threads, bare, 0.03)
    yield _overhead("with a checkpoint", saved, bare, None)
    try:
        with _dask() as executor:
            seconds = _seconds(partial(threaded, executor=executor))
            yield _overhead("on a local Dask cluster", seconds, bare, 0.1)
            yield from _scheduler_rows(executor)
    except ImportError as missing:
        yield ["on a local Dask cluster", f"skipped: no {missing.name}", ""]


def _scheduler_rows(executor: Executor) -> Iterator[list[str]]:
    tasks, length = 500, schedule._REMOTE_SECONDS
    empty = partial(_run.run, lambda *_: {"x": np.zeros(1)}, tasks, chunk=1, identity=dict)
    with patch.object(schedule, "_REMOTE_SECONDS", 0):  # One item in each task
        cost = _seconds(lambda: list(empty(executor=executor, workers=16))) / tasks
    yield ["an empty Dask task, scheduler and client in one process", clock(cost), ""]
    yield [f"projection: workers kept busy with {length} s tasks", f"{length / cost:.0f}", ""]


def _large_rows() -> Iterator[list[str]]:
    for steps in (10**9, 10**10):
        tracemalloc.start()
        seconds = _seconds(partial(study, replicates=10, dt=200 / steps))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield [f"Itô study of {steps:.0e} steps", f"{clock(seconds)}, peak {peak / 1e3:.0f} kB", ""]
    rng, t = np.random.default_rng(0), np.geomspace(0.1, 1000, 200)
    curves = rng.normal(0, 0.01, (50_000, t.size))
    for low, high in ((1, 10), (30, 300)):
        curves += np.exp(-t / rng.uniform(low, high, (len(curves), 1))) / 2
    fit = partial(pmf.fit_many, pmf.models.decay, t, sigma=0.01, progress=False)
    fit(curves[:10])
    yield ["50,000 fits of 200 points, adaptive nodes", clock(_seconds(partial(fit, curves))), ""]


def large_runs() -> Table:
    method = (
        "Each is timed once, on all cores. Memory is the peak that `tracemalloc` saw. The "
        "projection divides a task's length by its cost; no cluster of that size was run."
    )
    rows = [*_overhead_rows(), *_large_rows()]
    return Table("Large runs", method, rows, header=("Job", "Result", "Target"))


TABLES = {"runs": large_runs}
