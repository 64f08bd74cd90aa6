"""Many like rows to numbers at once, by NumPy. What it refuses is read line by line."""

from contextlib import suppress

import numpy as np

from fastest._table import cells
from fastest._table.dialect import Dialect
from fastest._types import Floats


def read_rows(lines: list[str], numeric: list[bool], dialect: Dialect) -> Floats | None:
    """NaN in the columns that are not `numeric`. None if NumPy refuses a line."""
    delimiter = dialect.delimiter
    if dialect.decimal == ",":
        # Points turn into something unreadable, so that a mix of both marks is reported.
        text = "\n".join(lines).replace(".", "?").replace(",", ".")
        if delimiter == ",":
            text, delimiter = text.replace('"."', '";"'), ";"
        lines = text.split("\n")
    if delimiter == cells.SPACES and not all(map(str.isascii, lines)):
        return None  # NumPy would part 1 234 at a no-break space.
    with suppress(ValueError):
        return _load(lines, numeric, delimiter)
    with suppress(ValueError):
        return _load(_respelt(lines, delimiter), numeric, delimiter)
    return None


def _load(lines: list[str], numeric: list[bool], delimiter: str) -> Floats:
    rows = np.loadtxt(
        lines,
        float if all(numeric) else [("", float if number else "U1") for number in numeric],
        comments=None,
        delimiter=None if delimiter == cells.SPACES else delimiter,
        quotechar='"',
        ndmin=2,
    )
    if all(numeric):
        return rows
    values = np.full((len(rows), len(numeric)), np.nan)
    for column in np.flatnonzero(numeric):
        values[:, column] = rows[f"f{column}"][:, 0]
    return values


def _respelt(lines: list[str], delimiter: str) -> list[str]:
    """Missing values, minus signs and exponents as NumPy spells them."""
    text = "\n".join(["", *lines, ""]).replace("−", "-").replace("D", "e").replace("d", "e")
    for missing in ("#N/A", "N/A", "n/a", "NA", "null", "None"):
        text = text.replace(missing, "nan")
    if delimiter != cells.SPACES:
        text = text.replace(f"{delimiter} ", delimiter)
        for gap in (2 * delimiter, 2 * delimiter, f"\n{delimiter}", f"{delimiter}\n"):
            text = text.replace(gap, "nan".join(gap))
    return text.split("\n")[1:-1]
