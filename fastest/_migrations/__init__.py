"""Opening the pickles of 0.1.0 and b0fd5f7, which name private classes and hold their fields.

Nothing else in the package knows those layouts. A name in `names.py` that its module no longer has
becomes today's class if it was a result or a model, and otherwise an `Old` that collects the
fields. When the old state reaches a result, its function in one of the `STATES` converts it.
"""

import sys
from collections.abc import Sequence
from functools import cache, partial, reduce
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, Self

from fastest._migrations.names import OLD_NAMES, PUBLIC_NAMES


class Old:
    """An object of a class that is gone. It has its attributes, or a NamedTuple's `items`."""

    items: tuple[Any, ...]

    def __new__(cls, *items: Any) -> Self:
        old = super().__new__(cls)
        old.items = items
        return old


def serve_old_names() -> None:
    sys.meta_path.insert(0, _Finder())


def state_of_today(cls: Any, old: Any) -> dict[str, Any]:
    """The state of a `Stored` class. By default its old fields, less those that it dropped."""
    import pkgutil

    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        if convert := getattr(import_module(module.name), "STATES", {}).get(cls._kind):
            return convert(old)
    return {name: old[name] for name in cls._arguments() if name in old}


class _Finder:
    """Adds the old names to a module that still exists, and stands in for one that does not."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in OLD_NAMES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None:
            return ModuleSpec(name, _Loader(name, ""), is_package=True)
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        vars(module)["__getattr__"] = partial(_successor, module.__name__)


@cache
def _successor(module: str, name: str) -> Any:
    if name not in OLD_NAMES[module].split():
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if name not in PUBLIC_NAMES:
        return type(name, (Old,), {})
    path = PUBLIC_NAMES[name].split(".")
    if path[-1] == name:
        return reduce(getattr, path, import_module("fastest"))
    return import_module("fastest._store.stored").class_of(PUBLIC_NAMES[name])
