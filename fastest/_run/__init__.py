"""Running independent items in chunks: threads, executors, checkpoints, progress.

Knows no statistics.
"""

from fastest._run.blas import one_blas_thread
from fastest._run.checkpoint import described, recorded
from fastest._run.parcels import Arrays
from fastest._run.progress import progress_bar
from fastest._run.runner import run
from fastest._run.threads import in_threads, thread_count

__all__ = [
    "Arrays",
    "described",
    "in_threads",
    "one_blas_thread",
    "progress_bar",
    "recorded",
    "run",
    "thread_count",
]
