"""The first and last lines of a table, where a row can pass for a header or a footer."""

import re
from collections.abc import Iterator

import numpy as np

from fastest._table import cells
from fastest._table.blocks import FEW_ROWS, Block, turns_back
from fastest._table.pieces import Piece
from fastest._types import Floats, Ints

IF_NO_ROW = "If this line is not a row of the table, put # before it"
_LONGEST_LABEL = 6  # Characters; measured values tend to have more.


def starts_with_header(top: Piece, values: Floats) -> bool:
    """Whether the first row is a header of numbers, such as 0,1,2. It raises if that is unclear."""
    first, rest = values[0], values[1:]
    if len(rest) < FEW_ROWS - 1 or len(first) < 2 or max(map(len, top.cells)) > _LONGEST_LABEL:
        return False
    counts = first[1] in (0, 1, 2) and (np.diff(first[int(np.isnan(first[0])) :]) == 1).all()
    rises = len(first) > 2 and (np.diff(first[1:]) > 0).all()
    if not (counts or rises or first.tolist() == [len(rest), len(first)]):
        return False
    is_out_of_order = is_monotone(rest[:, 0]) and not is_monotone(values[:, 0])
    if is_out_of_order and (counts or np.isnan(first[0])):
        return True
    steps = np.abs(np.diff(values[: FEW_ROWS + 1, 1:], axis=0))
    jumps = steps[0] > 3 * steps[1:].max(axis=0)
    if is_out_of_order or jumps.all() or (counts and jumps.any()):
        raise ValueError(
            f"line {top.lines[0]}: {cells.shown(top.text)} is unlike the rows below it. Put # "
            "before it if it is a header, or a line of names above it if it is data"
        )
    return False


def check_names(block: Block, names: list[str], values: Floats) -> None:
    """Decimal commas between commas make whole numbers, in more columns than have names."""
    if any(names) or not block.heading:
        return
    above = block.heading[-1]
    count = above.text.count(",") + 1
    are_too_few = above.kinds == cells.WORD * count and count < len(names) <= 2 * count
    if are_too_few and count > 1 and not (values % 1 > 0).any():
        raise ValueError(
            f"line {above.lines[0]} has {count} names for {len(names)} columns. If commas are "
            "decimal marks too, save it with semicolons; if it is a title, put # before it"
        )


def check_end(below: Piece, width: int) -> None:
    """The text below the last row must be no mistyped row."""
    label, others = below.cells[0], below.kinds[1:]
    fits = len(others) == width - 1 and cells.numerals(others)
    is_slip = fits and below.kinds[0] == cells.WORD and re.fullmatch(r"[OolI]+|.*\d[^:=]*", label)
    is_remark = cells.starts_with_number(label) and cells.WORD in others and not below.is_solid
    if is_slip or is_remark:
        raise ValueError(
            f"line {below.lines[0]}: {cells.shown(below.text)} may be a mistyped row; "
            f"correct it. {IF_NO_ROW}"
        )


def doubts(above: Piece, names: list[str]) -> Iterator[str]:
    """A note if the line above the rows may be a mistyped row, though that is less likely."""
    are_counts = all(name in (str(k - 1), str(k)) for k, name in enumerate(names) if k)
    has_numbers = cells.numerals(above.kinds) and not are_counts
    if above.cells == names and (has_numbers or cells.starts_with_number(names[0])):
        yield f"line {above.lines[0]} was read as the columns' names, though it holds numbers"


def restarts(first: Floats, numbers: Ints) -> Iterator[str]:
    """A note if the first column starts again after a blank line."""
    for row in np.flatnonzero(np.diff(numbers) > 1)[:1] + 1:
        if turns_back(first[: row + 1]):
            yield (
                f"column 1 starts again at line {numbers[row]}, which was read as part of the same "
                "table; put a title above that line if it starts another"
            )


def is_monotone(column: Floats) -> bool:
    steps = np.diff(column)
    return bool((steps > 0).all() or (steps < 0).all())
