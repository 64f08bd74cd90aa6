"""One job, from its checkpoint to its last item."""

from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from typing import Any

from fastest._run.checkpoint import Checkpoint, Folder
from fastest._run.parcels import Done, Items, Task
from fastest._run.progress import progress_bar
from fastest._run.schedule import Schedule
from fastest._run.threads import thread_count


def run(
    task: Task,
    total: int,
    *,
    chunk: int,
    identity: Callable[[], Mapping[str, Any]],
    items: Items | None = None,
    uses_blas: bool = True,
    workers: int | None = None,
    executor: Executor | None = None,
    checkpoint: Folder | None = None,
    progress: bool | None = None,
) -> Generator[Done, None, None]:
    """Yield (start, stop, arrays) for consecutive ranges that cover `range(total)`.

    `task(start, stop)`, or `task(items[start:stop])`, gets at most one chunk, cut at multiples of
    `chunk`, and should take milliseconds. It returns named arrays of numbers or text; those of
    neighbouring chunks are joined along their first axis. `identity()` gives the JSON values and
    arrays that define the job. If they leave `total` open, so that a checkpoint serves longer and
    shorter runs, the arrays must have one row for each item. If the task `uses_blas`, that runs on
    one thread meanwhile.
    """
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            "executor must be a concurrent.futures.Executor, such as a Dask client's "
            f"get_executor(), not {type(executor).__name__}"
        )
    schedule = Schedule(task, chunk, items, uses_blas, thread_count(workers), executor)
    with ExitStack() as stack:
        bar = stack.enter_context(progress_bar(total, progress))
        if checkpoint is None:
            results = schedule.compute(0, total)
        else:
            results = _resume(schedule, Checkpoint(checkpoint, identity()), total)
        for done in stack.enter_context(closing(results)):
            bar.update(done.stop - bar.n)
            yield done


def _resume(schedule: Schedule, checkpoint: Checkpoint, total: int) -> Generator[Done, None, None]:
    def compute(start: int, stop: int) -> Generator[Done, None, None]:
        with closing(schedule.compute(start, stop)) as results:
            for done in results:
                checkpoint.add(done)
                yield done

    position = 0
    try:
        for saved in checkpoint.saved(total):
            yield from compute(position, saved.start)
            yield saved
            position = saved.stop
        yield from compute(position, total)
    finally:
        checkpoint.write()
