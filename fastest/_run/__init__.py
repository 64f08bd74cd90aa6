"""Running independent items in chunks. Knows no statistics."""

from fastest._run.threads import in_threads, thread_count

__all__ = ["in_threads", "thread_count"]
