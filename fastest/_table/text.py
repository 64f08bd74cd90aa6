"""From text to a table, with every row checked."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastest._table import cells, edges, rewrite
from fastest._table.blocks import Block, choose, find_blocks, left_out
from fastest._table.cells import JUNK, MISSING, NUMBER, WORD
from fastest._table.dialect import Dialect, find_dialect
from fastest._table.footer import find_footer
from fastest._table.heading import header_rows, lost_names, names_and_units
from fastest._table.pieces import Piece, read_pieces
from fastest._table.table import Table
from fastest._table.times import with_times
from fastest._types import Floats, Ints

_NAMED = 10  # Further unreadable cells in one message


class Request(NamedTuple):
    """The options of `read_table`, and two for the commands."""

    encoding: str | None = None
    decimal: str | None = None
    block: int | None = None
    missing: Sequence[str] = ()
    sheet: str | int | None = None
    rows: bool = False
    is_apt: Callable[[list[str]], bool] = lambda names: True  # Such blocks go before all others.
    repeats: bool = False  # For a caller that parts sweeps: also read blocks with the same names.


def parse(text: str, request: Request) -> list[Table]:
    dialect = find_dialect(text, request.decimal)
    text = rewrite.without_quoted_breaks(text, dialect)
    if missing := [mark for mark in request.missing if mark]:
        text = rewrite.with_nan(text, missing, dialect.delimiter)
    if request.rows:
        text, dialect = rewrite.turned(text, dialect), dialect._replace(delimiter=",")
        dialect = dialect._replace(width=len(cells.split(text[: cells.line_end(text, 0)], ",")))
    pieces = list(read_pieces(text, dialect))
    chosen, notes = _chosen(find_blocks(pieces, dialect.width), dialect.delimiter, request)
    filled = [piece for piece in pieces if piece.cells]
    tables = [_table(text, dialect, block, filled) for block in chosen]
    if not request.repeats:
        notes += edges.restarts(tables[0].values[:, 0], tables[0].lines)
    if any(map(_is_timed, chosen)):
        lines = text.split("\n")
        tables = [with_times(table, lines, dialect.delimiter) for table in tables]
    return [replace(tables[0], notes=(*notes, *tables[0].notes)), *tables[1:]]


def _chosen(blocks: list[Block], delimiter: str, request: Request) -> tuple[list[Block], list[str]]:
    """The blocks to read, and notes."""
    if request.block or len(blocks) < 2:
        return [choose(blocks, blocks, request.block)], []
    names = {b: names_and_units(*_header(b, _gathered(b)[0], delimiter))[0] for b in blocks}
    apt = [block for block in blocks if request.is_apt(names[block])] or blocks
    first = choose(blocks, apt, None)
    repeats = request.repeats and any(names[first])
    chosen: list[Block] = []
    others: list[Block] = []
    for block in blocks:
        may_share_names = not any(names[block]) and block.numeric == first.numeric
        if block is first or (repeats and names[block] == names[first]):
            chosen.append(block)
        elif repeats and may_share_names and _is_another_sweep(block, first):
            chosen.append(Block(first.heading, block.rows))
        elif may_share_names or block in apt:
            others.append(block)
    return chosen, left_out(others, first, blocks)


def _is_another_sweep(block: Block, first: Block) -> bool:
    """Whether it repeats a column that can be the regressor."""
    pairs = zip(_gathered(block)[0].T, _gathered(first)[0].T, strict=True)
    return any(np.array_equal(own, other) and edges.is_monotone(own) for own, other in pairs)


def _table(text: str, dialect: Dialect, block: Block, pieces: list[Piece]) -> Table:
    values, numbers = _gathered(block)
    count, remarks = find_footer(text, dialect.delimiter, block.numeric, values, numbers)
    values, numbers = values[:count], numbers[:count]
    _check([p for p in block.rows if p.lines[0] <= numbers[-1]], block.numeric, dialect.decimal)
    header, width = _header(block, values, dialect.delimiter)
    names, units = names_and_units(header, width)
    if not any(names[1:]) and edges.starts_with_header(block.rows[0], values[:, :width]):
        names, values, numbers = block.rows[0].cells[:width], values[1:], numbers[1:]
    edges.check_names(block, names, values)
    below = bisect_right(pieces, numbers[-1], key=lambda piece: piece.lines[0])
    if block.numeric[0] and below < len(pieces):
        edges.check_end(pieces[below], len(block.numeric))
    notes = [*edges.doubts(block.heading[-1], names), *remarks] if block.heading else remarks
    if not any(names):
        notes += lost_names(block.heading, width)
    return Table(
        values[:, :width],
        tuple(names),
        tuple(units),
        numbers,
        tuple(notes),
        _header=tuple(map(tuple, header)),
        _text=_text_samples(block),
    )


def _is_timed(block: Block) -> bool:
    return any(map(cells.is_time, block.rows[0].cells + block.rows[-1].cells))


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
    if WORD in kinds and not kinds.strip(WORD + MISSING) and not cells.is_time(piece.cells[0]):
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
