"""Lines to numbers: long stretches of like rows at once, and the other lines one by one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastest._table import bulk, cells
from fastest._table.cells import JUNK, WORD
from fastest._table.dialect import Dialect
from fastest._types import Floats

# In characters. A stretch grows after a success, and shrinks after a failure.
_SHORTEST, _LONGEST, _GROWTH = 2**8, 2**18, 16


class Piece(NamedTuple):
    """One line, or many like rows, which their first line stands for. Blank lines make none."""

    lines: Sequence[int]  # Counted from 1
    text: str
    cells: list[str]  # Empty for a comment
    kinds: str
    values: Floats | list[list[float]]  # NaN where a cell is no number

    @property
    def is_solid(self) -> bool:
        return cells.is_solid(self.cells, self.kinds)


def read_pieces(text: str, dialect: Dialect) -> Iterator[Piece]:
    start, first, length = 0, 1, _SHORTEST
    while start < len(text):
        stop = _stretch_end(text, start, length)
        stretch = text[start:stop].rstrip("\n")
        if piece := _like_rows(stretch, first, dialect):
            yield piece
            last, length = piece.lines[-1], min(length * _GROWTH, _LONGEST)
        elif length > _SHORTEST and "\n" in stretch:
            length //= _GROWTH
            continue
        else:
            for last, line in enumerate(stretch.split("\n"), first):
                if piece := _unread(line, last, dialect):
                    yield piece._replace(values=[list(map(cells.value, piece.cells, piece.kinds))])
        start, first = stop + 1, last + 1 + (stop - start - len(stretch))


def _stretch_end(text: str, start: int, length: int) -> int:
    """A comment is the commonest interruption, so it makes a stretch of its own."""
    stop = cells.line_end(text, start + length * (text[start] != "#"))
    mark = text.find("#", start + 1, stop)
    return mark - 1 if mark > 0 and text[mark - 1] == "\n" else stop


def _unread(line: str, number: int, dialect: Dialect) -> Piece | None:
    """One line, as yet without its values."""
    if cells.is_comment(line):
        return Piece((number,), line, [], "", [])
    row = cells.split(line, dialect.delimiter)
    kinds = cells.kinds(row, dialect.decimal)
    return Piece((number,), line, row, kinds, []) if any(row) else None


def _like_rows(text: str, first: int, dialect: Dialect) -> Piece | None:
    """All these lines as one piece, if all have numbers and text where the first has."""
    rows = text.lstrip("\n")
    head = _unread(rows[: cells.line_end(rows, 0)], first, dialect)
    if not (head and head.is_solid):
        return None
    lines, layout = text.split("\n"), _layout(head)
    numbers: Sequence[int] = range(first, first + len(lines))
    if not all(lines):
        numbers = [number for number, line in zip(numbers, lines, strict=True) if line]
        lines = list(filter(None, lines))
    if not all(layout) and _layout(_unread(lines[-1], first, dialect)) != layout:
        return None
    # A first column of text may hide a comment.
    if not layout[0] and any(sign in text for sign in "#%/") and any(map(cells.is_comment, lines)):
        return None
    values = bulk.read_rows(lines, layout, dialect)
    if values is None or values.shape != (len(lines), len(layout)) or _has_void_row(values):
        return None
    return head._replace(lines=numbers, values=values)


def _layout(piece: Piece | None) -> list[bool]:
    return [kind not in (WORD, JUNK) for kind in piece.kinds] if piece else []


def _has_void_row(values: Floats) -> bool:
    """Such a row may be a blank line."""
    return bool(np.isnan(values[np.isnan(values[:, -1])]).all(axis=1).any())
