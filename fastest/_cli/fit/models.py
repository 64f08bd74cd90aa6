"""The model that --model names."""

import runpy
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fastest
from fastest._cli.fit.curves import read_curves
from fastest._cli.inputs import read
from fastest._cli.output import is_same_file


@contextmanager
def loaded(
    options: Namespace, notes: list[str], t_units: Iterable[str] = ()
) -> Iterator[Callable[..., Any]]:
    """The model, for data in these units of time.

    While it is in use, an error in the user's file is reported with its line.
    """
    spec = options.model
    if options.response or options.response_column:
        yield _reconvolution(options, notes, t_units)
        return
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


def _reconvolution(
    options: Namespace, notes: list[str], t_units: Iterable[str]
) -> Callable[..., Any]:
    """The response's file is read as the data's are, but whole."""
    if options.model.name != "decay" or not options.response:
        raise ValueError("a response needs --model decay and --response FILE")
    own = Namespace(**vars(options) | dict.fromkeys(["t_range", "sigma_column", "pool"]))
    if options.response_column:
        own.v = [options.response_column]
    elif any(is_same_file(options.response, path) for path in options.files):
        raise ValueError("--response is a file of the data too; give --response-column")
    elif len(read(options.response, own).filled) <= 2:  # Its names need not be the data's.
        own.t, own.v = [], []
    first, *others = read_curves(options.response, own, notes)
    if others:
        first.source.ask("one with --response-column or --block", "it has several responses")
    if first.t_unit and (other := {*t_units} - {"", first.t_unit}):
        first.source.refuse(f"t must be in the unit of the data, {min(other)}, not {first.t_unit}")
    try:
        return fastest.pmf.models.reconvolution(first.t, first.v)
    except ValueError as error:
        first.source.refuse(str(error))


def _from_file(path: Path, name: str) -> Callable[..., Any]:
    # Not as a module, so that Dask sends the function itself to workers that lack the file.
    defined = runpy.run_path(str(path))
    if not callable(defined.get(name)):
        functions = [key for key, value in defined.items() if callable(value) and key[0] != "_"]
        raise ValueError(
            f"{path} has no function {name!r}; it has {', '.join(functions) or 'none'}"
        )
    return defined[name]
