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
_KEYWORD = re.compile(r"^\s*\w+\s*[:=]\s*(?=\S)")  # As in "Columns: t, v"
_SEPARATOR = re.compile(r"[,;\t]|\s\s")  # Unlike one space, which parts the words of a title
_WORD_AND_UNIT = re.compile(r"\S+(?: +(?:[(\[].*?[)\]]|/ \S+))?")


def header_rows(heading: list[Piece], delimiter: str, width: int) -> list[list[str]]:
    """The nearest lines that have a cell for each column, from the top down."""
    lines = _nearest(heading)
    rows = [_parted_as_usual(piece, delimiter, width) for piece in lines]
    if not any(_has_known_name(row) and _are_words(row) for row in rows):
        for k, piece in enumerate(lines):
            rows[k] = rows[k] or _parted_otherwise(piece, delimiter, width)
            if rows[k]:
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


def _parted_as_usual(piece: Piece, delimiter: str, width: int) -> list[str]:
    """As the rows are; but between spaces and in a comment, in any way. Empty if none fits."""
    readings = _readings(piece, delimiter)
    for row in readings if delimiter == cells.SPACES or not piece.cells else readings[:1]:
        if len(row) >= width and not any(row[width:]) and not row[0].endswith((":", "=")):
            return row[:width]
    return []


def _parted_otherwise(piece: Piece, delimiter: str, width: int) -> list[str]:
    """Names with another separator, or too many of them. A title must not pass for these."""
    for row in _readings(piece, delimiter):
        names, line = row[:width], piece.text.strip()
        if len(names) < width or not _are_words(names):
            continue
        if any(row[width:]):  # Between spaces, too many words may be names of several words.
            is_delimited = any(line.count(mark) == len(row) - 1 for mark in ",;")
            if is_delimited and all(names) and _has_known_name(names):
                return names
        elif _has_known_name(names) or _SEPARATOR.search(line):
            return names
    return []


def _readings(piece: Piece, delimiter: str) -> list[list[str]]:
    """The line parted as the rows are, and then in other ways, without outer quotes or keyword."""
    text = piece.text if piece.cells else piece.text.lstrip(" \t#%/")
    own, whole = cells.split(text, delimiter), cells.split(piece.text, delimiter)
    bare = _KEYWORD.sub("", own[0] if len(own) == 1 else text).strip()
    others = [cells.split(bare, other) for other in cells.DELIMITERS if other != cells.SPACES]
    others += [re.split(r"\s*\t\s*|\s{2,}", bare), _WORD_AND_UNIT.findall(bare)]
    if own and _has_known_name([first := _KEYWORD.sub("", own[0])]):
        own[0] = first  # Before another name, it may be part of that: "Ch1: U"
    # What starts a comment may also be the name of an index, or its unit.
    return [own, *others, whole] if "#" in whole else [own, *others]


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
