"""How a file parts its cells and writes its fractions."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from fastest._table import cells

_DELIMITERS = ("\t", ";", ",", cells.SPACES)  # The first wins a tie.
_SAMPLED_LINES, _SAMPLED_CHARACTERS = 600, 100_000
_ALL_ONES = str.maketrans("023456789", "1" * 9)


class Dialect(NamedTuple):
    delimiter: str
    decimal: str
    width: int  # Cells in the commonest kind of row


def find_dialect(lines: list[str], size: int, decimal: str | None) -> Dialect:
    """The one that makes most lines into rows of numbers. `size` counts the characters."""
    count = max(min(_SAMPLED_LINES, len(lines) * _SAMPLED_CHARACTERS // (size + 1)), 10)
    # An odd stride, lest it meet only the blank lines of a double-spaced file
    sampled = range(0, len(lines), len(lines) // count | 1)
    sample = {i + 1: lines[i] for i in sampled if not cells.is_comment(lines[i])}
    shapes = Counter(line.translate(_ALL_ONES) for line in sample.values())
    scores = {delimiter: _score(shapes, delimiter) for delimiter in _DELIMITERS}
    delimiter = max(scores, key=lambda delimiter: scores[delimiter][:2])
    width = scores[delimiter][2]
    return Dialect(delimiter, decimal or _decimal_mark(sample, delimiter, width), width)


def _score(shapes: Counter[str], delimiter: str) -> tuple[int, int, int]:
    """For the best width: the worth of its rows, minus their junk cells, and that width."""
    worth: Counter[int] = Counter()
    junk: Counter[int] = Counter()
    for line, count in shapes.items():
        if delimiter in line or delimiter == cells.SPACES:
            kinds = "".join(cells.kind(cell, ".") for cell in cells.split(line, delimiter))
            worth[len(kinds)] += count * _worth(kinds)
            junk[len(kinds)] += count * kinds.count(cells.JUNK) * bool(_worth(kinds))
    width = max(worth, key=worth.__getitem__, default=1)
    return worth[width], -junk[width], width


def _worth(kinds: str) -> int:
    """Bare numbers count most, since an instrument's header has many among its words."""
    numerals = cells.numerals(kinds)
    if cells.WORD in kinds:
        return 2 * (numerals > 1)
    return 8 if numerals > 1 else numerals


def _decimal_mark(sample: dict[int, str], delimiter: str, width: int) -> str:
    votes: Counter[str] = Counter()
    doubtful, with_whole_numbers = [], set()
    for line, column, cell in _numerals(sample, delimiter, width):
        mark = max(".,", key=cell.rfind)
        if mark not in cell:
            with_whole_numbers.add(column)
        # Semicolons part the cells because commas are decimal marks.
        elif cells.may_be_thousands(cell) and (delimiter, mark) != (";", ","):
            doubtful.append((line, column, cell, mark))
        else:
            votes[mark] += 1
    for line, column, cell, mark in [] if votes else doubtful:
        # A fixed format would give the other numbers three decimals too.
        if mark == "," or delimiter == ";" or (delimiter != "," and column in with_whole_numbers):
            raise ValueError(
                f"line {line}: {cells.shown(cell)} may be a fraction or have a thousands "
                f"separator; pass decimal={mark!r} if it is a fraction, or save the numbers "
                "without separators"
            )
    return max(".,", key=votes.__getitem__)


def _numerals(sample: dict[int, str], delimiter: str, width: int) -> Iterator[tuple[int, int, str]]:
    """The line, column and text of each number in the rows of this width."""
    for line, text in sample.items():
        row = cells.split(text, delimiter)
        kinds = "".join(cells.kind(cell, ".") for cell in row) if len(row) == width else ""
        if _worth(kinds):
            yield from ((line, k, row[k]) for k, kind in enumerate(kinds) if cells.numerals(kind))
