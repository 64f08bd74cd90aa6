"""Drift estimation for bilinear SPDEs, and parameter distributions from aggregate data."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastest import plot, pmf, spde

__all__ = ["plot", "pmf", "spde"]


def __getattr__(name: str) -> ModuleType:
    # Lazy, so that `fastest --help` does not wait for Numba.
    if name in __all__:
        return import_module(f"fastest.{name}")
    raise AttributeError(f"module 'fastest' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
