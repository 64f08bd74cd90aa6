"""The columns' names and units, from the lines above the rows."""

import re

from fastest._table import cells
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


def header_rows(heading: list[Piece], delimiter: str, width: int) -> list[list[str]]:
    """The nearest lines that have a cell for each column, from the top down."""
    rows: list[list[str]] = []
    for piece in reversed(heading[-_REACH:]):
        if not any(map(str.isalnum, piece.text)):  # A rule, such as -----
            continue
        if row := _fitted(piece, delimiter, width):
            rows.insert(0, row)
        elif rows:
            break
    return rows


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


def _fitted(piece: Piece, delimiter: str, width: int) -> list[str] | None:
    text = piece.text if piece.cells else piece.text.lstrip(" \t#%/")
    readings = [cells.split(text, delimiter)]
    if delimiter == cells.SPACES or not piece.cells:
        words = re.findall(r"\S+(?: [(\[]\S*[)\]])?", text)  # A unit stays with its name.
        readings = [cells.split(text, ","), re.split(r"\s*\t\s*|\s{2,}", text.strip()), *readings]
        readings += [words, words[1:] if words and words[0].endswith(":") else []]
    if not piece.cells and piece.text.startswith(f"#{delimiter}"):  # An index named #
        readings.append(cells.split(piece.text, delimiter))
    for row in readings:
        if len(row) >= width and not any(row[width:]) and not row[0].endswith((":", "=")):
            return [cell.strip('"') for cell in row[:width]]
    return None


def _unit_in(name: str) -> str:
    match = _NAME_WITH_UNIT.fullmatch(name[-40:])
    unit = match[match.lastindex or 0] if match else ""
    return unit if _UNIT.fullmatch(unit) or _UNIT.fullmatch(unit.lower()) else ""
