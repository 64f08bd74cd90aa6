"""Drift estimation for bilinear SPDEs, and parameter distributions from aggregate data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastest import _migrations

if TYPE_CHECKING:
    from fastest import plot, pmf, spde
    from fastest._store import load
    from fastest._table import Table, read_table

__all__ = ["Table", "load", "plot", "pmf", "read_table", "spde"]

_migrations.serve_old_names()


def __getattr__(name: str) -> Any:
    # Lazy, so that `fastest --help` does not wait for Numba.
    if name in ("Table", "read_table"):
        return getattr(import_module("fastest._table"), name)
    if name == "load":
        return import_module("fastest._store").load
    if name in __all__:
        return import_module(f"fastest.{name}")
    raise AttributeError(f"module 'fastest' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
