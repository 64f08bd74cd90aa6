"""The model that --model names."""

import runpy
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fastest


@contextmanager
def loaded(options: Namespace, notes: list[str]) -> Iterator[Callable[..., Any]]:
    """The model. While it is in use, an error in the user's file is reported with its line."""
    spec = options.model
    if (path := spec.file) is None:
        model = getattr(fastest.pmf.models, spec.name)
        yield model(*spec.arguments) if spec.arguments else model
        return
    folder = str(path.resolve().parent)
    sys.path.append(folder)  # For the modules beside it
    try:
        yield _from_file(path, spec.function)
    except Exception as error:
        frames = traceback.extract_tb(error.__cause__.__traceback__) if error.__cause__ else []
        frames = [*traceback.extract_tb(error.__traceback__), *frames]
        if lines := [frame.lineno for frame in frames if Path(frame.filename) == path]:
            text = ". ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", [])])
            raise ValueError(f"{path}, line {lines[-1]}: {text}") from None
        raise
    finally:
        sys.path.remove(folder)


def _from_file(path: Path, name: str) -> Callable[..., Any]:
    # Not as a module, so that Dask sends the function itself to workers that lack the file.
    defined = runpy.run_path(str(path))
    if not callable(defined.get(name)):
        functions = [key for key, value in defined.items() if callable(value) and key[0] != "_"]
        raise ValueError(
            f"{path} has no function {name!r}; it has {', '.join(functions) or 'none'}"
        )
    return defined[name]
