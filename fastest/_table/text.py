"""From text to a table, with every row checked."""

import re

import numpy as np

from fastest._table import cells, edges
from fastest._table.blocks import Block, choose, find_blocks
from fastest._table.cells import JUNK, MISSING, NUMBER, WORD
from fastest._table.dialect import find_dialect
from fastest._table.footer import find_footer
from fastest._table.heading import header_rows, names_and_units
from fastest._table.pieces import Piece, read_pieces
from fastest._table.table import Table
from fastest._types import Floats, Ints

_NAMED = 10  # Further unreadable cells in one message


def parse(text: str, decimal: str | None, number: int | None, missing: list[str]) -> Table:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    dialect = find_dialect(text, decimal)
    if missing:
        text = _blanked(text, missing, dialect.delimiter)
    pieces = list(read_pieces(text, dialect))
    block, notes = choose(find_blocks(pieces, dialect.width), number)
    values, numbers = _gathered(block)
    count, remarks = find_footer(text, dialect.delimiter, block.numeric, values, numbers)
    values, numbers = values[:count], numbers[:count]
    _check([p for p in block.rows if p.lines[0] <= numbers[-1]], block.numeric, dialect.decimal)
    header, width = _header(block, values, dialect.delimiter)
    names, units = names_and_units(header, width)
    if not any(names[1:]) and edges.starts_with_header(block.rows[0], values[:, :width]):
        names, values, numbers = block.rows[0].cells[:width], values[1:], numbers[1:]
    edges.check_names(block, names, values)
    below = [piece for piece in pieces if piece.cells and piece.lines[0] > numbers[-1]]
    edges.check_end(block, below[:1])
    notes += [*edges.doubts(block, names, values[:, 0], numbers), *remarks]
    return Table(
        values[:, :width],
        tuple(names),
        tuple(units),
        numbers,
        tuple(notes),
        _header=tuple(map(tuple, header)),
        _text=_text_samples(block),
    )


def _blanked(text: str, missing: list[str], delimiter: str) -> str:
    """With NaN in each cell that is one of `missing`."""
    border = "[\n\t ]" if delimiter == cells.SPACES else f"[\n{delimiter}]"
    cell, pad = "|".join(map(re.escape, missing)), "" if delimiter == cells.SPACES else " *"
    return re.sub(rf'({border}){pad}("?)(?:{cell})\2{pad}(?={border}|$)', r"\1NaN", "\n" + text)[1:]


def _check(rows: list[Piece], numeric: list[bool], decimal: str) -> None:
    faults: dict[str, tuple[int, int]] = {}  # Where each unreadable cell first stands
    for piece in rows:
        if len(piece.kinds) == len(numeric) and not piece.kinds.strip(NUMBER + MISSING):
            continue
        if not faults:
            _check_shape(piece, numeric)
        for column, kind in enumerate(piece.kinds[: len(numeric)]):
            if numeric[column] and kind not in (NUMBER, MISSING):
                faults.setdefault(piece.cells[column], (piece.lines[0], column))
    if faults:
        (cell, (line, column)), *others = faults.items()
        sentences = [f"line {line}, column {column + 1}: {cells.complaint(cell, decimal)}"]
        if column == 0 and cells.kind(cell, decimal) == WORD:
            sentences.append(edges.IF_NO_ROW)
        if named := [f"{cells.shown(other)} (line {at})" for other, (at, _) in others[:_NAMED]]:
            more = f" and {len(others) - _NAMED} more" * (len(others) > _NAMED)
            sentences.append(f"Also unreadable: {', '.join(named)}{more}")
        raise ValueError(". ".join(sentences))


def _check_shape(piece: Piece, numeric: list[bool]) -> None:
    kinds, width = piece.kinds, len(numeric)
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
