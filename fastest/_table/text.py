"""From text to a table, with every row checked."""

import numpy as np

from fastest._table import cells, edges
from fastest._table.blocks import Block, choose, find_blocks
from fastest._table.cells import JUNK, MISSING, NUMBER, WORD
from fastest._table.dialect import find_dialect
from fastest._table.heading import header_rows, names_and_units
from fastest._table.pieces import Piece, read_pieces
from fastest._table.table import Table
from fastest._types import Floats, Ints


def parse(text: str, decimal: str | None, number: int | None) -> Table:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    dialect = find_dialect(text, decimal)
    pieces = list(read_pieces(text, dialect))
    block, notes = choose(find_blocks(pieces, dialect.width), number)
    for piece in block.rows:
        _check(piece, block.numeric, dialect.decimal)
    values, numbers = _gathered(block)
    header, width = _header(block, values, dialect.delimiter)
    names, units = names_and_units(header, width)
    if not any(names[1:]) and edges.starts_with_header(block.rows[0], values[:, :width]):
        names, values, numbers = block.rows[0].cells[:width], values[1:], numbers[1:]
    edges.check_names(block, names, values)
    below = [piece for piece in pieces if piece.cells and piece.lines[0] > numbers[-1]]
    edges.check_end(block, below[:1])
    notes += edges.doubts(block, names, values[:, 0], numbers)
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
            f"and the table's rows have {width}; look for a lost or stray separator. "
            + edges.IF_NO_ROW
        )
    for column, (cell, kind) in enumerate(zip(piece.cells[:width], kinds, strict=False)):
        if numeric[column] and kind not in (NUMBER, MISSING):
            mend = f". {edges.IF_NO_ROW}" if column == 0 and kind == WORD else ""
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
