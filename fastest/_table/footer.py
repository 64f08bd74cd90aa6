"""Rows such as `Mean` and `SD` below a table whose own rows have labels too."""

import re

import numpy as np

from fastest._table import cells
from fastest._table.blocks import FEW_ROWS
from fastest._table.edges import IF_NO_ROW, is_monotone
from fastest._types import Floats, Ints

_LONGEST, _SEEN = 12, 100  # Rows of a footer, and those whose labels are compared
_THREE_DIGITS = 5e-3  # A sheet may show its sums and means with no more.


def find_footer(
    text: str, delimiter: str, numeric: list[bool], values: Floats, numbers: Ints
) -> tuple[int, list[str]]:
    """How many rows are data, and notes. A footer is short, and its labels are new and varied."""
    count, notes = len(values), list[str]()
    if all(numeric[:2]) or not any(numeric):
        return count, notes
    labels = _labels(text, delimiter, numeric.index(False), numbers[-_SEEN:])
    for length in range(min(_LONGEST, count - 2), 0, -1):
        above, below, start = labels[:-length], labels[-length:], count - length
        if _are_alike(below) or {*above} & {*below} or not (_are_alike(above) or length < start):
            continue
        earlier, gap = np.diff(numbers[start - 2 : start + 1])
        goes_on = not _are_alike(above) and is_monotone(values[:, numeric.index(True)])
        is_numbered = "0" in below[0]  # A well or a date, rather than a statistic
        if gap > earlier and not (goes_on or is_numbered):
            return start, [
                f"left out line {numbers[start]} and below as a footer; if they are data, delete "
                "the blank row above them"
            ]
        if start >= FEW_ROWS and _sums_up(values[start], values[:start]):
            raise ValueError(
                f"line {numbers[start]} seems to sum up the rows above; put # before it"
            )
        if _are_alike(above) and not notes:
            notes = [f"line {numbers[start]} is labelled unlike the rows above. {IF_NO_ROW}"]
    return count, notes


def _labels(text: str, delimiter: str, column: int, numbers: Ints) -> list[str]:
    """With every number or time as 0, so that P9 and P10 are alike."""
    last = text.count("\n") + 1
    lines = text.rsplit("\n", last - numbers[0] + 1)
    rows = (cells.split(lines[number - last - 1], delimiter) for number in numbers)
    labels = ("".join(row[column : column + 1]) for row in rows)
    return ["0" if cells.is_time(label) else re.sub(r"\d+", "0", label) for label in labels]


def _are_alike(labels: list[str]) -> bool:
    return 2 * len({*labels}) <= len(labels)


def _sums_up(row: Floats, above: Floats) -> bool:
    """Whether its numbers are their columns' sums or means."""
    filled = np.isfinite(row)
    row, above = row[filled], above[:, filled]
    sums, counts = np.nansum(above, axis=0), np.isfinite(above).sum(axis=0).clip(1)
    spread = np.fmax.reduce(above) - np.fmin.reduce(above)
    is_mean = np.abs(row - sums / counts) <= _THREE_DIGITS * spread
    return bool(spread.any() and (is_mean.all() or np.allclose(row, sums, _THREE_DIGITS, 0)))
