"""The columns' names and units, from the lines above the rows."""

import re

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
    rows: list[list[str]] = []
    for piece in _nearest(heading):
        readings = _readings(piece, delimiter)
        # Between spaces and in comments, names are parted in any way. Elsewhere it may be a title.
        usual = readings if delimiter == cells.SPACES or not piece.cells else readings[:1]
        found = [row for row in usual if len(row) >= width and not any(row[width:])]
        if not found and not rows:
            found = [row for row in readings if _are_names(row, width, piece.text)]
        if found := [row for row in found if not row[0].endswith((":", "="))]:
            rows.insert(0, found[0][:width])
        elif rows:
            break
    return rows


def lost_names(heading: list[Piece], width: int) -> list[str]:
    """A note for a table without names, if a line above it seems to have them."""
    for distance, piece in enumerate(_nearest(heading)):
        words = re.split(r"[\s,;]+", piece.text.strip(' \t#%/",;'))
        is_parted = len(words) == width or _SEPARATOR.search(piece.text.strip())
        are_names = _has_known_name(words) or (is_parted and not distance)
        is_setting = cells.numerals(cells.kinds(words)) or words[0].endswith((":", "="))
        if are_names and not is_setting and min(len(words), width) > 1:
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


def _readings(piece: Piece, delimiter: str) -> list[list[str]]:
    """The line parted as the rows are, and then in other ways, without outer quotes or keyword."""
    text = piece.text if piece.cells else piece.text.lstrip(" \t#%/")
    own, whole = cells.split(text, delimiter), cells.split(piece.text, delimiter)
    if own and (keyword := _KEYWORD.match(own[0])) and meaning(own[0][keyword.end() :]).role:
        own[0] = own[0][keyword.end() :]  # Before another name, it may be part of that: "Ch1: U"
    bare = _KEYWORD.sub("", own[0] if len(own) == 1 else text).strip()
    others = [cells.split(bare, other) for other in cells.DELIMITERS if other != cells.SPACES]
    others += [re.split(r"\s*\t\s*|\s{2,}", bare), _WORD_AND_UNIT.findall(bare)]
    # What starts a comment may also be the name of an index, or its unit.
    return [own, *others, whole] if "#" in whole else [own, *others]


def _are_names(row: list[str], width: int, line: str) -> bool:
    """For a line that is parted otherwise than the rows, or has names beyond their last cell."""
    if len(row) < width or cells.numerals(cells.kinds(row[:width])):
        return False
    if any(row[width:]):  # Between spaces, too many words may be names of several words.
        is_delimited = any(line.count(mark) == len(row) - 1 for mark in ",;")
        return is_delimited and _has_known_name(row[:width])
    return _has_known_name(row) or bool(_SEPARATOR.search(line.strip()))


def _has_known_name(row: list[str]) -> bool:
    return any(meaning(name).role for name in row)


def _unit_in(name: str) -> str:
    match = _NAME_WITH_UNIT.fullmatch(name[-40:])
    unit = match[match.lastindex or 0] if match else ""
    return unit if _UNIT.fullmatch(unit) or _UNIT.fullmatch(unit.lower()) else ""
