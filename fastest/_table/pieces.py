"""Lines to numbers: long stretches of like rows at once, and the other lines one by one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fastest._table import cells
from fastest._table.cells import JUNK, WORD
from fastest._table.dialect import Dialect
from fastest._types import Floats

_STRETCHES = (16384, 512, 16)  # Lines tried at once; what fails is tried in shorter stretches.


class Piece(NamedTuple):
    """One line, or many like rows, which their first line stands for. Blank lines make none."""

    lines: Sequence[int]  # Counted from 1
    text: str
    cells: list[str]  # Empty for a comment
    kinds: str
    values: Floats | list[list[float]]  # NaN where a cell is no number

    @property
    def is_solid(self) -> bool:
        """Whether it can only be data: `Gain 40` is not."""
        return cells.numerals(self.kinds) > (WORD in self.kinds or JUNK in self.kinds)


def read_pieces(
    lines: list[str], dialect: Dialect, first: int = 1, level: int = 0
) -> Iterator[Piece]:
    if level == len(_STRETCHES):
        singles = (_single(line, number, dialect) for number, line in enumerate(lines, first))
        yield from (piece for piece in singles if piece is not None)
        return
    for start in range(0, len(lines), _STRETCHES[level]):
        stretch = lines[start : start + _STRETCHES[level]]
        if piece := _like_rows(stretch, first + start, dialect):
            yield piece
        else:
            yield from read_pieces(stretch, dialect, first + start, level + 1)


def _single(line: str, number: int, dialect: Dialect) -> Piece | None:
    if cells.is_comment(line):
        return Piece((number,), line, [], "", [[]])
    row = cells.split(line, dialect.delimiter)
    if not any(row):
        return None
    kinds = [cells.kind(cell, dialect.decimal) for cell in row]
    return Piece((number,), line, row, "".join(kinds), [list(map(cells.value, row, kinds))])


def _like_rows(lines: list[str], first: int, dialect: Dialect) -> Piece | None:
    """All these lines as one piece, if all have numbers and text where the first has."""
    numbers: Sequence[int] = range(first, first + len(lines))
    if not all(lines):
        numbers = [number for number, line in zip(numbers, lines, strict=True) if line]
        lines = list(filter(None, lines))
    if len(lines) < 2:
        return None
    head, tail = (_single(line, first, dialect) for line in (lines[0], lines[-1]))
    if not (head and tail and head.is_solid and _layout(head) == _layout(tail)):
        return None
    values = _parse(lines, _layout(head), dialect)
    # Rows without a number may be blank ones, and a text cell may hide a comment.
    if values is None or values.shape != (len(lines), len(head.kinds)) or _has_void_row(values):
        return None
    if not _layout(head)[0] and any(map(cells.is_comment, lines)):
        return None
    return head._replace(lines=numbers, values=values)


def _layout(piece: Piece) -> list[bool]:
    return [kind not in (WORD, JUNK) for kind in piece.kinds]


def _has_void_row(values: Floats) -> bool:
    return bool(np.isnan(values[np.isnan(values[:, 0])]).all(axis=1).any())


def _parse(lines: list[str], numeric: list[bool], dialect: Dialect) -> Floats | None:
    delimiter = dialect.delimiter
    if dialect.decimal == ",":
        # Points turn into something unreadable, so that a mix of both marks is reported.
        text = "\n".join(lines).replace(".", "?").replace(",", ".")
        if delimiter == ",":
            text, delimiter = text.replace('"."', '";"'), ";"
        lines = text.split("\n")
    if delimiter == cells.SPACES and not all(map(str.isascii, lines)):
        return None  # NumPy would part 1 234 at a no-break space.
    with suppress(ValueError):
        return _load(lines, numeric, delimiter)
    with suppress(ValueError):
        return _load(_respelt(lines, delimiter), numeric, delimiter)
    return None


def _load(lines: list[str], numeric: list[bool], delimiter: str) -> Floats:
    fields = np.dtype([("", float if is_numeric else "U1") for is_numeric in numeric])
    rows = np.loadtxt(
        lines,
        float if all(numeric) else fields,
        comments=None,
        delimiter=None if delimiter == cells.SPACES else delimiter,
        quotechar='"',
        ndmin=2,
    )
    if all(numeric):
        return rows
    values = np.full((len(rows), len(numeric)), np.nan)
    for column in np.flatnonzero(numeric):
        values[:, column] = rows[f"f{column}"][:, 0]
    return values


def _respelt(lines: list[str], delimiter: str) -> list[str]:
    """Missing values, minus signs and exponents as NumPy spells them."""
    text = "\n".join(["", *lines, ""]).replace("−", "-").replace("D", "e").replace("d", "e")
    for missing in ("#N/A", "N/A", "n/a", "NA", "null", "None"):
        text = text.replace(missing, "nan")
    if delimiter != cells.SPACES:
        text = text.replace(f"{delimiter} ", delimiter)
        for gap in (2 * delimiter, 2 * delimiter, f"\n{delimiter}", f"{delimiter}\n"):
            text = text.replace(gap, "nan".join(gap))
    return text.split("\n")[1:-1]
