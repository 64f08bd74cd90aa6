"""A workbook's sheet as CSV, in which the lines and columns are the sheet's own."""

import datetime
import io

from python_calamine import CalamineError, CalamineWorkbook, CellError

from fastest._errors import option
from fastest._table import cells

_DAY_ZERO = datetime.datetime(1899, 12, 31)  # Durations of over a day come as dates after this.


def read_sheet(content: bytes, sheet: str | int | None) -> tuple[str, list[str]]:
    """The text, and notes. By default it is of the first sheet that has many of the numbers."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = book.sheet_names if sheet is None else [_name(sheet, book.sheet_names)]
        grids = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for name in names
        }
    except CalamineError as error:
        raise ValueError(f"it is no readable workbook ({error}); unpack an archive") from None
    counts = {name: sum(sum(map(_is_numeral, row)) for row in grid) for name, grid in grids.items()}
    chosen = next(name for name in names if 4 * counts[name] >= max(counts.values()))
    text = cells.joined([_text(cell) for cell in row] for row in grids[chosen])
    if not (others := [name for name in names if name != chosen and counts[name]]):
        return text, []
    return text, [
        f"read the sheet {cells.shown(chosen)}, and left out {', '.join(map(cells.shown, others))}"
        f"; pass {option('sheet', others[0])} to read that instead"
    ]


def _is_numeral(cell: object) -> bool:
    """Instruments may store their numbers as text."""
    if isinstance(cell, str):
        return bool(cell and cells.numerals(cells.kinds([cell.strip()])))
    return type(cell) in (int, float)


def _name(sheet: str | int, names: list[str]) -> str:
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    by_name = {name.strip().casefold(): name for name in names}
    if name := (by_number | by_name if isinstance(sheet, str) else by_number).get(
        str(sheet).strip().casefold()
    ):
        return name
    listing = ", ".join(f"{number} {cells.shown(name)}" for number, name in by_number.items())
    raise ValueError(f"there is no sheet {cells.shown(str(sheet))}; the sheets are {listing}")


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, datetime.date) and cell.year <= 1900:
        return str(datetime.datetime.fromisoformat(cell.isoformat()) - _DAY_ZERO)
    return cell.value if isinstance(cell, CellError) else " ".join(str(cell).splitlines())
