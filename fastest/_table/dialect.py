"""How a file parts its cells and writes its fractions."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from fastest._table import cells

_WINDOWS, _WINDOW, _MOST_SAMPLED = 32, 256, 100_000  # The last two count characters.
_CLEAR_LEAD = 20  # Votes for a decimal mark
_ALL_ONES = str.maketrans("023456789", "1" * 9)


class Dialect(NamedTuple):
    delimiter: str
    decimal: str
    width: int  # Cells in the commonest kind of row


def find_dialect(text: str, decimal: str | None) -> Dialect:
    """The one that makes most lines into rows of numbers. The first delimiter wins a tie."""
    sample = [line for line in _sample(text) if not cells.is_comment(line)]
    shapes = Counter("\n".join(sample).translate(_ALL_ONES).split("\n"))
    scores = {delimiter: _score(shapes, delimiter) for delimiter in cells.DELIMITERS}
    delimiter = max(scores, key=lambda delimiter: scores[delimiter][:2])
    width = scores[delimiter][2]
    return Dialect(delimiter, decimal or _decimal_mark(text, sample, delimiter, width), width)


def _sample(text: str) -> list[str]:
    """Whole lines from windows throughout the text, or all of a short one."""
    windows: list[str] = []
    start = size = 0
    while start < len(text) and (size < _MOST_SAMPLED or len(windows) < 3):
        windows.append(text[start : cells.line_end(text, start + _WINDOW)])
        size += len(windows[-1])
        start = cells.line_end(text, start + max(len(text) // _WINDOWS, _WINDOW)) + 1
    return "\n".join(windows).split("\n")


def _score(shapes: Counter[str], delimiter: str) -> tuple[int, int, int]:
    """For the best width: the worth of its rows, minus their junk cells, and that width."""
    worth: Counter[int] = Counter()
    junk: Counter[int] = Counter()
    for line, count in shapes.items():
        if delimiter in line or delimiter == cells.SPACES:
            row = cells.split(line, delimiter)
            kinds = cells.kinds(row)
            worth[len(row)] += count * (its_worth := _worth(row, kinds))
            junk[len(row)] += count * kinds.count(cells.JUNK) * bool(its_worth)
    width = max(worth, key=worth.__getitem__, default=1)
    return worth[width], -junk[width], width


def _worth(row: list[str], kinds: str) -> int:
    """Bare numbers count most, since an instrument's header has many among its words."""
    numerals = cells.numerals(kinds)
    if cells.WORD in kinds:
        return 2 * cells.is_solid(row, kinds)
    if cells.JUNK in kinds and numerals > 1:  # As 1,5;2,5 has, when it is parted at its commas
        return 4
    return 8 if numerals > 1 else numerals


def _decimal_mark(text: str, sample: list[str], delimiter: str, width: int) -> str:
    votes: Counter[str] = Counter()
    doubtful, with_whole_numbers = [], set()
    for line, column, cell in _numerals(sample[::-1], delimiter, width):  # A header comes last.
        mark = max(".,", key=cell.rfind)
        if mark not in cell:
            with_whole_numbers.add(column)
        # Semicolons part the cells because commas are decimal marks.
        elif cells.may_be_thousands(cell) and (delimiter, mark) != (";", ","):
            doubtful.append((line, column, cell, mark))
        else:
            votes[mark] += 1
            if abs(votes["."] - votes[","]) >= _CLEAR_LEAD:
                break
    if votes:
        return max(".,", key=votes.__getitem__)
    for line, column, cell, mark in reversed(doubtful):
        # Spreadsheets group digits. A program's fixed format gives every number three decimals.
        is_uneven = delimiter == cells.SPACES and column in with_whole_numbers
        if mark == "," or delimiter in ";\t" or is_uneven:
            number = text.count("\n", 0, f"\n{text}\n".index(f"\n{line}\n")) + 1
            raise ValueError(
                f"line {number}: {cells.shown(cell)} may be a fraction or have a thousands "
                f"separator; pass `decimal={mark!r}` if it is a fraction, or save the numbers "
                "without separators"
            )
    return "."


def _numerals(lines: list[str], delimiter: str, width: int) -> Iterator[tuple[str, int, str]]:
    """The line, column and text of each number in the rows of this width."""
    for line in lines:
        row = cells.split(line, delimiter)
        kinds = cells.kinds(row) if len(row) == width else ""
        if kinds and _worth(row, kinds):
            yield from ((line, k, row[k]) for k, kind in enumerate(kinds) if cells.numerals(kind))
