"""The columns' names and units, from the lines above the rows."""

import re

from fastest._table import cells
from fastest._table.pieces import Piece

_REACH = 4  # Lines above the rows
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-1%]?|.*[/°²^].*|[fpnuµμmckMG]?(?:s|sec|Hz|V|A|[oO]hms?|Ω|m|g|l|L|M|K|W|Pa)"
    r"|(?i:a\.?u\.?|arb.*|cps|counts|units?|min|h|deg|rad|(?:milli|micro|nano)?seconds|volts)"
)
_NAME_WITH_UNIT = re.compile(r".+?\s*(?:\((.+)\)|\[(.+)\]|/\s*([^/\s]+)|[_ ]([nuµm]?s|[kM]?Hz))")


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
    if len(rows) > 1 and 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in rows[-1]) > width:
        *rows, units = rows
    return rows[-1], [
        unit.strip("()[]-") or _unit_in(name) for name, unit in zip(rows[-1], units, strict=True)
    ]


def _fitted(piece: Piece, delimiter: str, width: int) -> list[str] | None:
    text = piece.text if piece.cells else piece.text.lstrip(" \t#%/")
    readings = [cells.split(text, delimiter)]
    if delimiter == cells.SPACES or not piece.cells:
        words = re.findall(r"\S+(?: [(\[]\S*[)\]])?", text)  # A unit stays with its name.
        readings = [cells.split(text, ","), re.split(r"\s*\t\s*|\s{2,}", text.strip()), *readings]
        readings += [words, words[1:] if words and words[0].endswith(":") else []]
    for row in readings:
        if len(row) >= width and not any(row[width:]) and not row[0].endswith((":", "=")):
            return [cell.strip('"') for cell in row[:width]]
    return None


def _unit_in(name: str) -> str:
    match = _NAME_WITH_UNIT.fullmatch(name[-40:])
    unit = match[match.lastindex or 0] if match else ""
    return unit if _UNIT.fullmatch(unit) or _UNIT.fullmatch(unit.lower()) else ""
