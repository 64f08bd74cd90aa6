"""From options to the library's arguments."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


def given(options: Namespace, *names: str) -> dict[str, Any]:
    """Those of these options that were given. The others keep the library's defaults."""
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def one_or_all(values: list[Any] | None) -> Any:
    return values[0] if values and len(values) == 1 else values


@contextmanager
def running(options: Namespace) -> Iterator[dict[str, Any]]:
    """The arguments that say where and how a large job runs."""
    settings = given(options, "workers", "checkpoint", "progress")
    if options.scheduler is None:
        yield settings
        return
    with _client(options.scheduler) as client:
        if not client.nthreads():
            print(f"Waiting for a worker to join {options.scheduler}", file=sys.stderr)
        yield {**settings, "executor": client.get_executor()}


def _client(address: str) -> Any:
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise RuntimeError("--scheduler needs Dask: pip install distributed") from None
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(f"--scheduler {address}: no Dask scheduler answers there ({error})") from None
