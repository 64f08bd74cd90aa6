"""From text to a table, with every row checked."""

import re
from collections.abc import Iterator

import numpy as np

from fastest._table import cells
from fastest._table.blocks import Block, choose, find_blocks, turns_back
from fastest._table.cells import JUNK, MISSING, NUMBER, WORD
from fastest._table.dialect import find_dialect
from fastest._table.heading import header_rows, names_and_units
from fastest._table.pieces import Piece, read_pieces
from fastest._table.table import Table
from fastest._types import Floats, Ints

_TOTAL = re.compile(r"(?i)\W*(?:grand total|totals?|sum|summe|mean|average)\b")
_IF_NO_ROW = "If this line is not a row of the table, put # before it"


def parse(text: str, decimal: str | None, number: int | None) -> Table:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n")
    dialect = find_dialect(lines, len(text), decimal)
    block, notes = choose(find_blocks(list(read_pieces(lines, dialect)), dialect.width), number)
    for piece in block.rows:
        _check(piece, block.numeric, dialect.decimal)
    values, numbers = _gathered(block)
    if _TOTAL.match(lines[numbers[-1] - 1]) and not _TOTAL.match(lines[numbers[0] - 1]):
        raise ValueError(f"line {numbers[-1]} seems to sum up the rows above; put # before it")
    header, width = _header(block, values, dialect.delimiter)
    names, units = names_and_units(header, width)
    notes += _doubts(block, names, values[:, 0], numbers)
    if any(map(cells.starts_with_number, lines[numbers[-1] : numbers[-1] + 1])):
        notes.append(f"line {numbers[-1] + 1} was left out as text, though it starts with a number")
    return Table(
        values[:, :width],
        tuple(names),
        tuple(units),
        numbers,
        tuple(notes),
        _header=tuple(map(tuple, header)),
        _text=_text_samples(block),
    )


def _check(piece: Piece, numeric: list[bool], decimal: str) -> None:
    kinds, width = piece.kinds, len(numeric)
    if len(kinds) == width and not kinds.strip(NUMBER + MISSING):
        return
    place = f"line {piece.lines[0]}"
    if WORD in kinds and not kinds.strip(WORD + MISSING):
        raise ValueError(
            f"{place}: the text {cells.shown(piece.text)} interrupts the table. Put # before it, "
            "or a blank line if it starts another table"
        )
    # Beyond the last column of numbers, remarks may come and go.
    if any(numeric[len(kinds) :]) or kinds[width:].strip(WORD + MISSING):
        raise ValueError(
            f"{place}: {cells.shown(piece.text)} has {len(kinds)} cell{'s' * (len(kinds) > 1)}, "
            f"and the table's rows have {width}; look for a lost or stray separator. {_IF_NO_ROW}"
        )
    for column, (cell, kind) in enumerate(zip(piece.cells[:width], kinds, strict=False)):
        if numeric[column] and kind not in (NUMBER, MISSING):
            mend = f". {_IF_NO_ROW}" if column == 0 and kind == WORD else ""
            raise ValueError(
                f"{place}, column {column + 1}: {cells.complaint(cell, decimal)}{mend}"
            )


def _gathered(block: Block) -> tuple[Floats, Ints]:
    """The values, with each column contiguous, and their lines."""
    width, count = len(block.numeric), sum(len(piece.lines) for piece in block.rows)
    values, numbers = np.full((count, width), np.nan, order="F"), np.empty(count, np.int64)
    start = 0
    for piece in block.rows:
        lines, stop = piece.lines, start + len(piece.lines)
        values[start:stop, : len(piece.kinds)] = np.asarray(piece.values)[:, :width]
        numbers[start:stop] = (
            np.arange(lines.start, lines.stop) if isinstance(lines, range) else lines
        )
        start = stop
    values[:, np.logical_not(block.numeric)] = np.nan
    return values, numbers


def _header(block: Block, values: Floats, delimiter: str) -> tuple[list[list[str]], int]:
    """Its rows and width. A delimiter that ends each row makes a column only if that is named."""
    used = width = len(block.numeric)
    while used > 1 and block.numeric[used - 1] and np.isnan(values[:, used - 1]).all():
        used -= 1
    header = header_rows(block.heading, delimiter, width)
    if header and any(header[-1][used:]):
        return header, width
    return header_rows(block.heading, delimiter, used), used


def _text_samples(block: Block) -> dict[int, str]:
    return {
        column: next(
            f"line {piece.lines[0]} has {cells.shown(piece.cells[column])}"
            for piece in block.rows
            if piece.kinds[column : column + 1] in (WORD, JUNK)
        )
        for column, numeric in enumerate(block.numeric)
        if not numeric
    }


def _doubts(block: Block, names: list[str], first: Floats, numbers: Ints) -> Iterator[str]:
    """Where another reading is possible, though less likely."""
    top = [cell for cell in block.rows[0].cells if cell]
    if not any(names) and len(top) > 1 and top == [str(i) for i in range(len(top))]:
        yield f"line {numbers[0]} was read as data; put # before it if it numbers the columns"
    if not any(names) and top == [str(len(numbers) - 1), str(len(names))]:
        yield f"line {numbers[0]} was read as data; put # before it if it gives the table's size"
    for above in block.heading[-1:]:
        are_counts = all(name in (str(k - 1), str(k)) for k, name in enumerate(names) if k)
        has_numbers = cells.numerals(above.kinds) and not are_counts
        if above.cells == names and (has_numbers or cells.starts_with_number(names[0])):
            yield f"line {above.lines[0]} was read as the columns' names, though it holds numbers"
        are_too_few = not any(names) and 1 < len(above.kinds) < len(names)
        if are_too_few and above.kinds == WORD * (above.text.count(",") + 1):
            yield (
                f"line {above.lines[0]} has {len(above.cells)} names for {len(names)} columns; "
                "check that no comma is a decimal mark"
            )
    for row in np.flatnonzero(np.diff(numbers) > 1)[:1] + 1:
        if turns_back(first[: row + 1]):
            yield (
                f"column 1 starts again at line {numbers[row]}, which was read as part of the same "
                "table; put a title above that line if it starts another"
            )
