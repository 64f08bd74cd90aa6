"""What a command prints and writes."""

import csv
import json
import math
import os
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fastest._files import whole_file
from fastest._table.cells import MONTH

_OUTPUTS = ("out", "summary", "save", "plot")
# Text that a spreadsheet would run or change
_ALTERED = re.compile(
    r"[-=+@].*"  # A formula
    r"|0\d+|\d{16,}|\d+\.\d*0|\d*,\d+|[\d.]+e\d+|true|false"  # 007, 1.10, 1,5 or 1E5
    r"|\d+(?:[-/:]\d+)+"  # A date or a time
    rf"|{MONTH}[- ]?\d+|\d+[- ]?{MONTH}",  # SEPT2 or 1-Mar
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class Report:
    """A result for programs and for people. With a `failure`, only a part of it was reached."""

    data: dict[str, Any]
    summary: list[str]
    notes: list[str] = field(default_factory=list)
    failure: str = ""

    def show(self, notes: list[str], *, as_json: bool) -> None:
        if as_json:
            print(json.dumps(_plain({**self.data, "warnings": notes}), allow_nan=False))
        else:
            print("\n".join(self.summary))
        sys.stdout.flush()
        for note in notes:
            print(f"Warning: {note}", file=sys.stderr if as_json else sys.stdout, flush=True)


def aligned(rows: Sequence[Sequence[str]], indent: str = "  ") -> list[str]:
    widths = [max(len(row[k]) for row in rows) for k in range(len(rows[0]))]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit and not name.rstrip(")]").endswith(unit) else name


def check_outputs(options: Namespace, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse, before any work is done, an output that would fail or overwrite an input."""
    taken = [("an input", path) for path in inputs]
    for name in _OUTPUTS:
        option, path = f"--{name}", getattr(options, name, None)
        if path is None:
            continue
        for what, other in taken:
            if is_same_file(path, other):
                raise ValueError(f"{option} {path} would overwrite {what}; choose another name")
        made = filter(None, (getattr(options, folder, None) for folder in ("checkpoint", "maps")))
        has_folder = path.parent.is_dir() or any(is_same_file(path.parent, one) for one in made)
        if str(path) == "-" or path.is_dir() or not has_folder:
            raise ValueError(f"{option} {path} must name a file in a folder that exists")
        taken.append((f"that of {option}", path))
    if options.plot:
        from matplotlib.backend_bases import FigureCanvasBase

        if _figure_format(options.plot) not in FigureCanvasBase.get_supported_filetypes():
            raise ValueError(f"--plot {options.plot} must end in .png, .pdf, .svg or the like")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with whole_file(path, "w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file).writerows(map(_inert, row) for row in chain([header], rows))


def write_summary(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """With an empty cell for NaN, which alone differs from itself."""
    write_csv(path, header, ([cell if cell == cell else None for cell in row] for row in rows))


def _inert(cell: Any) -> Any:
    """A spreadsheet must not run the user's text as a formula, or make 7 of 007."""
    return f"'{cell}" if isinstance(cell, str) and _ALTERED.fullmatch(cell.strip()) else cell


@contextmanager
def figure(path: Path, rows: int = 1, columns: int = 1, first_width: int = 1) -> Iterator[Any]:
    """Axes of shape (rows, columns), saved on leaving."""
    from matplotlib.figure import Figure

    widths = [first_width] + [1] * (columns - 1)
    canvas = Figure(figsize=(5.2 * sum(widths), 3.8 * rows), layout="constrained")
    # Matplotlib's remarks, such as on a missing glyph, say nothing about the result.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        yield canvas.subplots(rows, columns, squeeze=False, width_ratios=widths)
        with whole_file(path) as file:
            canvas.savefig(file, format=_figure_format(path), dpi=130)


def verbatim(text: str) -> dict[str, Any]:
    """Settings for a label of the user's text, in which $ must not start a formula."""
    return {"text": "".join(filter(str.isprintable, text)), "parse_math": False, "usetex": False}


def _figure_format(path: Path) -> str:
    return path.suffix[1:].lower() or "png"


def is_same_file(path: str | Path, other: str | Path) -> bool:
    with suppress(OSError, ValueError):
        return os.path.samefile(path, sys.stdin.fileno() if other == "-" else other)
    return os.path.realpath(path) == os.path.realpath(other)


def _plain(value: Any) -> Any:
    """In JSON's types. It has no NaN and no infinity."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
