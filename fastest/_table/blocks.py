"""Finding the table among headers, titles and further blocks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from fastest._table import cells
from fastest._table.cells import JUNK, MISSING, WORD
from fastest._table.pieces import Piece
from fastest._types import Floats

FEW_ROWS = 5


@dataclass(eq=False)
class Block:
    """Lines that must all be rows of one table, and the text above them."""

    heading: list[Piece]
    rows: list[Piece]

    @cached_property
    def numeric(self) -> list[bool]:
        """For each column, whether most of its cells that are not missing hold numbers."""
        shapes: Counter[str] = Counter()
        voters = [piece for piece in self.rows if piece.is_solid or piece.kinds[0] != WORD]
        for piece in voters or self.rows:
            shapes[piece.kinds] += len(piece.lines)
        widths: Counter[int] = Counter()
        for kinds, count in shapes.items():
            widths[len(kinds)] += count
        votes = [0] * max(widths, key=widths.__getitem__)
        for kinds, count in shapes.items():
            for column, kind in enumerate(kinds[: len(votes)]):
                votes[column] += count * (cells.numerals(kind) - (kind in (WORD, JUNK)))
        return [vote >= 0 for vote in votes]

    @property
    def size(self) -> int:
        return _count([piece for piece in self.rows if piece.is_solid])

    @property
    def span(self) -> str:
        first, last = self.rows[0].lines[0], self.rows[-1].lines[-1]
        return f"line {first}" if first == last else f"lines {first}-{last}"

    def is_labelled(self, piece: Piece) -> bool:
        """Whether its first filled cell is a word where rows have none, as in `,time,1,2`."""
        first = min(len(piece.kinds) - len(piece.kinds.lstrip(MISSING)), len(self.numeric) - 1)
        return piece.kinds[first : first + 1] == WORD and (
            self.numeric[first] or not (first or piece.is_solid)
        )


def find_blocks(pieces: list[Piece], width: int) -> list[Block]:
    """All blocks with numbers. What only interrupts one stays inside it, to be reported."""
    blocks: list[Block] = []
    above: list[Piece] = []
    for run in _runs(pieces, width):
        above += run.heading
        if not run.size:
            above += run.rows
            continue
        run.heading, above = above, []
        if blocks and _continues(blocks[-1], run):
            blocks[-1].rows += [piece for piece in run.heading if piece.cells] + run.rows
        else:
            blocks.append(run)
    return [_trimmed(block) for block in blocks]


def choose(blocks: list[Block], apt: list[Block], number: int | None) -> Block:
    """The block asked for, or else the first `apt` one that is not part of a header."""
    if not blocks:
        raise ValueError(
            "there is no row of numbers in it. A row is bare numbers, without units, between "
            "commas, semicolons, tabs or spaces. If it is compressed, unpack it"
        )
    if number is not None:
        if number > len(blocks):
            raise ValueError(f"there is no block {number}, only {_listed(blocks, blocks)}")
        return blocks[number - 1]
    longest = max(apt, key=lambda block: (min(sum(block.numeric), block.size) > 1, block.size))
    first, *rivals = [block for block in apt if block is longest or _is_substantial(block)]
    if rivals and (4 * first.size < longest.size or not _is_substantial(first)):
        raise ValueError(
            f"the data may be {_listed([first, *rivals], blocks)}; choose one, such as "
            f"`block={blocks.index(rivals[0]) + 1}`"
        )
    return first


def left_out(others: list[Block], chosen: Block, blocks: list[Block]) -> list[str]:
    """A note on those of the other blocks that may be data."""
    others = [b for b in others if b.size > 1 or len(b.numeric) == len(chosen.numeric)]
    if not (others := [b for b in others if all(b.numeric) or b.size >= chosen.size]):
        return []
    example = f"`block={blocks.index(others[0]) + 1}`"
    return [f"left out {_listed(others, blocks)}; pass {example} to read that instead"]


def turns_back(column: Floats) -> bool:
    """Whether it runs one way, until its last value jumps the other."""
    steps = np.sign(np.diff(column[np.isfinite(column)]))
    return len(steps) > 1 and steps[-1] != 0 and bool((steps[:-1] == -steps[-1]).all())


def _runs(pieces: list[Piece], width: int) -> Iterator[Block]:
    """Rows up to a line of text, or to a new width after a blank line or labelled lines."""
    run, comments, is_setting = Block([], []), [], False
    for piece, following in pairwise([*pieces, None]):
        assert piece is not None
        if not piece.cells:
            comments.append(piece)
            continue
        is_row = _is_row(piece, width) and not _is_title(run, piece, following, width)
        if run.rows:
            is_setting = bool(comments) and _is_setting(run, is_setting)
        if run.rows and (is_setting or not is_row or _starts_anew(run, piece, following)):
            yield run
            run = Block([], [])
        if not run.rows:
            run.heading += comments
        comments = []
        (run.rows if is_row else run.heading).append(piece)
    yield run


def _is_row(piece: Piece, width: int) -> bool:
    kinds = piece.kinds
    if kinds[0] == WORD and any(cell.endswith((":", "=")) for cell in piece.cells[:3]):
        return False
    numerals = cells.numerals(kinds)
    starts_with_time = [*map(cells.is_time, piece.cells[:2])] == [True, False]
    if len(kinds) == width and (numerals or starts_with_time):
        return True
    if numerals > 1 and WORD not in kinds[:2]:
        return True
    return WORD not in kinds or numerals + kinds.count(JUNK) > kinds.count(WORD)


def _is_title(run: Block, piece: Piece, following: Piece | None, width: int) -> bool:
    """Whether it is one cell such as `300 K`, below a blank line and above the columns' names."""
    is_one_cell = width > 1 and len(piece.lines) == len(piece.kinds.strip(MISSING)) == 1
    if not (is_one_cell and following and following.kinds.rstrip(MISSING) == WORD * width):
        return False
    return _is_blank_between(*run.rows[-1:], piece) or not run.rows


def _starts_anew(run: Block, piece: Piece, following: Piece | None) -> bool:
    first, last = run.rows[0], run.rows[-1]
    after_labels = first.kinds[0] == last.kinds[0] == WORD != piece.kinds[0] and first is not last
    if len(piece.kinds) == len(first.kinds) or not (after_labels or _is_blank_between(last, piece)):
        return False
    return len(piece.lines) > 1 or len(piece.kinds) == len(following.kinds if following else "")


def _is_setting(run: Block, follows_one: bool) -> bool:
    """Whether it is one number below a comment that names it. Further settings may have more."""
    is_named_line = bool(run.heading) and not run.heading[-1].cells and _count(run.rows) == 1
    return is_named_line and (follows_one or len(run.rows[0].kinds.strip(MISSING)) == 1)


def _is_blank_between(*pieces: Piece) -> bool:
    return any(below.lines[0] > above.lines[-1] + 1 for above, below in pairwise(pieces))


def _continues(block: Block, run: Block) -> bool:
    """Whether the text between them is a slip inside one table, and not the start of another."""
    if len(block.numeric) != len(run.numeric):
        return False
    text = [piece for piece in run.heading if not piece.kinds.strip(WORD + MISSING)]
    if text and _is_blank_between(block.rows[-1], *text, run.rows[0]):
        return False
    column = block.numeric.index(True) if any(block.numeric) else 0
    recent = [piece for piece in block.rows[-20:] if len(piece.kinds) > column]
    values = [row[column] for piece in recent for row in piece.values[-20:]]
    after = [piece.values[0][column] for piece in run.rows[:1] if len(piece.kinds) > column]
    if len(run.heading) > 1 and text:
        return len(values) >= FEW_ROWS and bool((np.diff(values + after) > 0).all())
    return not (run.heading and (len(values) == 1 or turns_back(np.array(values + after))))


def _trimmed(block: Block) -> Block:
    """Without labelled lines or a row count on top, or labelled lines after a blank below."""
    rows = block.rows
    plain = [i for i, piece in enumerate(rows) if not block.is_labelled(piece)] or [0]
    start, stop = plain[0], plain[-1] + 1
    if not _is_blank_between(*rows[stop - 1 : stop + 1]):
        stop = len(rows)
    if (start == 1 or not block.numeric[0]) and _starts_with_a_row(block):
        start = 0
    if stop > start + 1 and rows[start].cells == [str(_count(rows[start + 1 : stop]))]:
        start += len(block.numeric) > 1
    return Block(block.heading + rows[:start], rows[start:stop])


def _count(pieces: list[Piece]) -> int:
    return sum(len(piece.lines) for piece in pieces)


def _starts_with_a_row(block: Block) -> bool:
    """Whether the first line is a row for all its label: it is under names, or is `about 5,2`."""
    if not block.heading:
        return bool(cells.numerals(cells.kinds(block.rows[0].cells[0].split())))
    names = "".join(piece.kinds for piece in block.heading[-1:]).rstrip(MISSING)
    settings = any(cells.numerals(piece.kinds) for piece in block.heading[-3:])
    filled = len(block.rows[0].kinds.rstrip(MISSING))
    return filled <= len(names) == names.count(WORD) and not settings


def _is_substantial(block: Block) -> bool:
    return block.size >= FEW_ROWS and block.numeric[0] and sum(block.numeric) > 1


def _listed(some: list[Block], blocks: list[Block]) -> str:
    named = [f"block {blocks.index(block) + 1} ({block.span})" for block in some[:4]]
    return ", ".join(named) + (f" and {len(some) - 4} more" if len(some) > 4 else "")
