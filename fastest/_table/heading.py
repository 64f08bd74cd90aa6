"""The columns' names and units, from the lines above the rows."""

import operator
import re
from itertools import dropwhile, takewhile

from fastest._table import cells
from fastest._table.names import meaning
from fastest._table.pieces import Piece

_REACH = 4  # Lines above the rows
_TIME = re.compile(r"[pnuµμm]?s|[hd]|(?i:sec|min|(?:milli|micro|nano)?seconds|minutes|hours|days)")
_UNIT = re.compile(
    r"[(（\[].*[)）\]]|[-1%]?|.*[/°²^].*|[fpnuµμmckMG]?(?:s|sec|Hz|V|A|[oO]hms?|Ω|m|g|l|L|M|K|W|Pa)"
    r"|(?i:a\.?u\.?|arb.*|cps|counts|units?|deg|rad|volts)|" + _TIME.pattern
)
_NAME_WITH_UNIT = re.compile(
    r".+?\s*(?:[(（](.+)[)）]|\[(.+)\]|/\s*([^/\s]+)|[_ ]([nuµm]?s|[kM]?Hz))"
)
_KEYWORD = re.compile(r"^\s*[^\W\d]{2,}\s*[:=]\s*(?=[^\s,;])")  # "Columns: t", but not "Ch1: U"
_WIDE_GAP = re.compile(r"(?<=[^\s,;])\s{2,}")
_SEPARATOR = re.compile(r"[,;\t]|\s\s")  # Unlike one space, which parts the words of a title
_WORD_AND_UNIT = re.compile(r"\S+(?: +(?:[(\[].*?[)\]]|/ \S+))?")


def header_rows(heading: list[Piece], delimiter: str, width: int) -> list[list[str]]:
    """The nearest lines that have a cell for each column, from the top down."""
    lines = [(piece, _parted(piece, delimiter, width)) for piece in _nearest(heading)]
    rows = [row[:width] if _is_plain(piece, row, delimiter, width) else [] for piece, row in lines]
    if not any(_has_known_name(row) and _are_words(row) for row in rows):
        for k, (piece, row) in enumerate(lines):
            if rows[k] or _are_names(piece, row, width):
                rows[k] = row[:width]
                break
    return [*takewhile(bool, dropwhile(operator.not_, rows))][::-1]


def lost_names(heading: list[Piece], width: int) -> list[str]:
    """A note for a table without names, if a line above it seems to have them."""
    for distance, piece in enumerate(_nearest(heading)):
        words = re.split(r"[\s,;]+", piece.text.strip(' \t#%/",;'))
        is_parted = len(words) == width or _SEPARATOR.search(piece.text.strip())
        are_names = _has_known_name(words) or (is_parted and not distance)
        if are_names and _are_words(words) and min(len(words), width) > 1:
            return [
                f"line {piece.lines[0]} was not read as the names of the {width} columns; give it "
                "a cell for each, or choose the columns by number"
            ]
    return []


def names_and_units(rows: list[list[str]], width: int) -> tuple[list[str], list[str]]:
    """Each is "" where the file gives none."""
    rows, units = rows or [[""] * width], [""] * width
    # A row of remarks may follow the units.
    for k in range(len(rows) - 1, max(len(rows) - 3, 0), -1):
        if _are_units(rows[k], rows[k - 1]) and (k == len(rows) - 1 or not all(rows[-1])):
            rows, units = rows[:k], rows[k]
            break
    names = rows[-1]
    for upper in rows[-2:-1]:  # A name may span both rows of a header. A title has one cell.
        if sum(map(bool, upper)) > 1 and not cells.numerals(cells.kinds(upper)):
            names = [name or above for name, above in zip(names, upper, strict=True)]
    return names, [
        unit.strip("()（）[]-") or _unit_in(name) for name, unit in zip(names, units, strict=True)
    ]


def _are_units(row: list[str], above: list[str]) -> bool:
    known = sum(bool(_UNIT.fullmatch(cell)) for cell in row)
    return 2 * known > len(row) or (all(above) and bool(_TIME.fullmatch(row[0])))


def _nearest(heading: list[Piece]) -> list[Piece]:
    """From the bottom up, without rules such as -----."""
    return [piece for piece in heading[-_REACH:][::-1] if any(map(str.isalnum, piece.text))]


def _parted(piece: Piece, delimiter: str, width: int) -> list[str]:
    """The line's cells, without a comment's mark, outer quotes or a keyword."""
    text = piece.text if piece.cells else piece.text.lstrip(" \t#%/")
    row = cells.split(text, delimiter)
    if not _fits(row, width):
        row = _by_own_separator(_KEYWORD.sub("", row[0] if len(row) == 1 else text), width)
    elif _has_known_name([first := _KEYWORD.sub("", row[0])]):
        row[0] = first  # Before another name, it may be part of that: "Probe: U"
    # What starts a comment may also be the name of an index, or its unit.
    whole = cells.split(piece.text, delimiter)
    return whole if "#" in whole and not _fits(row, width) else row


def _by_own_separator(text: str, width: int) -> list[str]:
    """That is the rarest of those that occur often enough, or else the space between words."""
    text = _WIDE_GAP.sub("\t", text.strip())
    if marks := [mark for mark in "\t;," if text.count(mark) >= width - 1]:
        return cells.split(text, min(marks, key=text.count))
    return _WORD_AND_UNIT.findall(text)


def _fits(row: list[str], width: int) -> bool:
    return len(row) >= width and not any(row[width:]) and not row[0].endswith((":", "="))


def _is_plain(piece: Piece, row: list[str], delimiter: str, width: int) -> bool:
    """Whether it is parted as the rows are. Between spaces and in a comment, any way will do."""
    is_free = delimiter == cells.SPACES or not piece.cells
    return _fits(row, width) and (is_free or _fits(piece.cells, width))


def _are_names(piece: Piece, row: list[str], width: int) -> bool:
    """For a line with another separator, or too many cells. A title must not pass for names."""
    names, line = row[:width], piece.text.strip()
    if len(names) < width or not _are_words(names):
        return False
    if any(row[width:]):  # Between spaces, too many words may be names of several words.
        is_delimited = any(line.count(mark) == len(row) - 1 for mark in ",;")
        return is_delimited and all(names) and _has_known_name(names)
    return _has_known_name(names) or bool(_SEPARATOR.search(line))


def _are_words(row: list[str]) -> bool:
    """Unlike a setting, which has a value or ends its name with a colon."""
    has_value = cells.numerals(cells.kinds(row)) or any(map(cells.is_time, row))
    return not has_value and not row[0].endswith((":", "="))


def _has_known_name(row: list[str]) -> bool:
    return any(meaning(name).role for name in row)


def _unit_in(name: str) -> str:
    match = _NAME_WITH_UNIT.fullmatch(name[-40:])
    unit = match[match.lastindex or 0] if match else ""
    return unit if _UNIT.fullmatch(unit) or _UNIT.fullmatch(unit.lower()) else ""
