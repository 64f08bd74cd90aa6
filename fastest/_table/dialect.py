"""How a file parts its cells and writes its fractions."""

from collections import Counter
from typing import NamedTuple

from fastest._table import cells

_DELIMITERS = ("\t", ";", ",", cells.SPACES)  # The first wins a tie.
_SAMPLED_LINES, _SAMPLED_CHARACTERS = 600, 100_000
_ALL_ONES = str.maketrans("23456789", "1" * 8)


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
    shapes = Counter(line.translate(_ALL_ONES).replace("0", "1") for line in sample.values())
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
    doubtful = []
    for number, line in sample.items():
        row = cells.split(line, delimiter)
        if len(row) != width or (delimiter != ";" and "," not in "".join(row) and votes["."] > 50):
            continue
        kinds = "".join(cells.kind(cell, ".") for cell in row)
        for cell, kind in zip(row, kinds if _worth(kinds) else "", strict=False):
            if cells.numerals(kind) and ("." in cell or "," in cell):
                mark = max(".,", key=cell.rfind)
                if cells.may_be_thousands(cell) and (mark == "," or delimiter == ";"):
                    doubtful.append((number, cell, mark))
                else:
                    votes[mark] += 1
    if doubtful and not votes:
        number, cell, mark = doubtful[0]
        raise ValueError(
            f"line {number}: {cells.shown(cell)} may be a fraction or have a thousands separator; "
            f"pass decimal={mark!r} if it is a fraction, or save the numbers without separators"
        )
    return max(".,", key=votes.__getitem__)
