"""The model that --model names."""

import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fastest import pmf
from fastest._cli import values

RELAXATIONS = ("decay", "recovery", "debye")


def model_file(spec: str) -> Path | None:
    path = spec.rpartition(":")[0]
    return Path(path) if path.lower().endswith(".py") else None


@contextmanager
def loaded(spec: str) -> Iterator[Callable[..., Any]]:
    """The model. While it is in use, an error in the user's file is reported with its line."""
    if (path := model_file(spec)) is None:
        yield _built_in(spec)
        return
    folder = str(path.resolve().parent)
    sys.path.append(folder)  # For the modules beside it
    try:
        yield _from_file(path, spec.rpartition(":")[2])
    except Exception as error:
        frames = traceback.extract_tb(error.__cause__.__traceback__) if error.__cause__ else []
        frames = [*traceback.extract_tb(error.__traceback__), *frames]
        if lines := [frame.lineno for frame in frames if Path(frame.filename) == path]:
            text = ". ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", [])])
            raise ValueError(f"{path}, line {lines[-1]}: {text}") from None
        raise
    finally:
        sys.path.remove(folder)


def _built_in(spec: str) -> Callable[..., Any]:
    name, _, rest = spec.partition(":")
    if spec in RELAXATIONS:
        return getattr(pmf.models, spec)
    if name == "logistic" and rest.count(",") == 1:
        return pmf.models.logistic(*values.numbers(rest))
    raise ValueError(
        f"--model must be {', '.join(RELAXATIONS)}, logistic:Y0,CAPACITY or file.py:function, not "
        f"{spec!r}. For another of pmf.models, make it in a file and give its name there"
    )


def _from_file(path: Path, name: str) -> Callable[..., Any]:
    # Not as a module, so that Dask sends the function itself to workers that lack the file.
    defined = runpy.run_path(str(path))
    if not callable(defined.get(name)):
        functions = [key for key, value in defined.items() if callable(value) and key[0] != "_"]
        raise ValueError(
            f"{path} has no function {name!r}; it has {', '.join(functions) or 'none'}"
        )
    return defined[name]
