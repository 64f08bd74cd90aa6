"""Compiling kernels before they are called, on several cores.

Numba compiles one function at a time in a process. So other processes help, and hand over their
code through the cache. They are new interpreters, since multiprocessing would run the user's script
again, or fork its threads. Whatever they fail to compile is compiled here.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from numba.core import config

from fastest._kernels.signatures import listed, parsed

# What an adaptive fit and its bounds need, the slowest to compile first
FIRST_FIT = (
    "fit.slide.slide",
    "confidence.extremes.least_means",
    "fit.residuals.diagnose_all",
    "fit.confirm.confirm_each",
    "confidence.lattice.interpolate",
    "weights.active_set.new_search",
)
_MOST_PROCESSES = 8  # Each takes some hundred megabytes, and the longest kernel soon sets the time.
_MPI_RANKS = "PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"
_HELPER = "import sys, fastest._kernels.ahead as ahead; ahead.take_tasks(sys.argv[1], sys.argv[2:])"


@cache
def compile_early(names: tuple[str, ...], cores: int) -> None:
    """Compile what is about to be called, if its first kernel is missing and cores are free."""
    if cores == 1 or _is_worker():
        return
    with suppress(Exception):  # Each kernel is then compiled when it is called, and may fail there.
        if _missing(names[:1]) and _is_writable(names[0]):
            _share(names, cores)


def compile_all(cores: int) -> int:
    """Fill the cache, and return the number of kernels in it."""
    if config.DISABLE_JIT:
        raise RuntimeError("fastest needs Numba's compiler; unset NUMBA_DISABLE_JIT")
    if (missing := _missing(listed())) and _is_writable(missing[0]):
        _share(missing, cores)
        _compile(_missing(listed()))
    if _missing(listed()):
        raise OSError("cannot write the cache; set NUMBA_CACHE_DIR to a writable folder with room")
    return len(listed())


def take_tasks(claims: str, names: Iterable[str]) -> None:
    """Compile each kernel that no other process has claimed, by making a folder of its number."""
    for number, name in enumerate(names):
        try:
            Path(claims, str(number)).mkdir()
        except FileExistsError:
            continue
        _compile([name])


def _is_worker() -> bool:
    """Whether this is one of many threads, processes or ranks, which would all start helpers."""
    return (
        threading.current_thread() is not threading.main_thread()
        or multiprocessing.parent_process() is not None
        or any(name in os.environ for name in _MPI_RANKS)
    )


def _share(names: Sequence[str], cores: int) -> None:
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    settings = os.environ | {"PYTHONPATH": paths, "NUMBA_CACHE_DIR": str(config.CACHE_DIR)}
    # Where Python is frozen or embedded, its executable is the application.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    count = min(cores, len(names), _MOST_PROCESSES) - 1 if is_python else 0
    with tempfile.TemporaryDirectory() as claims, ExitStack() as stack:
        command, helpers = [sys.executable, "-Pc", _HELPER, claims, *names], []
        for _ in range(count):
            quiet = subprocess.DEVNULL
            helper = subprocess.Popen(
                command, stdin=quiet, stdout=quiet, stderr=quiet, env=settings
            )
            helpers.append(stack.enter_context(helper))
            stack.callback(helper.kill)  # After Ctrl-C or an error
        take_tasks(claims, names)
        for helper in helpers:
            helper.wait()


def _compile(names: Iterable[str]) -> None:
    for name in names:
        for kernel, signature in map(parsed, listed()[name]):
            kernel.compile(signature)


def _missing(names: Iterable[str]) -> list[str]:
    return [
        name
        for name in names
        for kernel, signature in map(parsed, listed()[name])
        if not kernel._cache.holds(signature, kernel.targetctx)
    ]


def _is_writable(name: str) -> bool:
    return parsed(listed()[name][0])[0]._cache.writable_folder() is not None
