"""Many like rows to numbers at once, by SciPy or NumPy. What they refuse is read line by line."""

import io
from contextlib import suppress

import numpy as np

from fastest._table import cells
from fastest._table.dialect import Dialect
from fastest._types import Floats

_DIGITS = b"0123456789"
_LAST = 128  # Added to the code of each cell's last character


def bare_rows(text: str, kinds: str, dialect: Dialect) -> Floats | None:
    """If each line has plain numbers where `kinds` has, and nothing else.

    SciPy's Matrix Market reader is several times as fast as `loadtxt`. It takes one number a line.
    """
    from scipy.io import mmread

    delimiter, mark = dialect.delimiter.encode(), dialect.decimal.encode()
    filled = [kind == cells.NUMBER for kind in kinds]
    if delimiter == mark or any(sign in text for sign in 'aA"') or cells.WORD in kinds:
        return None  # At a glance: NaN, quotes or labels
    data = f"\n{text}\n".encode("ascii", "replace")
    row = delimiter.join(b"n" * number for number in filled).replace(b" ", b"") + b"\n"
    outline = _outline(data, delimiter, mark)
    count = len(outline) // len(row)
    if not count or outline != row * count:
        return None
    listed = data.translate(bytes.maketrans(delimiter + mark + b"dD", b"\n.ee"))
    header = b"%%%%MatrixMarket matrix array real general\n%d 1" % (count * sum(filled))
    try:
        numbers = mmread(io.BytesIO(header + listed)).reshape(count, -1)
    except ValueError:
        return None
    if all(filled):
        return numbers
    values = np.full((count, len(kinds)), np.nan)
    values[:, filled] = numbers
    return values


def _outline(data: bytes, delimiter: bytes, mark: bytes) -> bytes:
    """The lines without spaces, and with n for each number. Empty if one would be misread.

    `mmread` checks how a number starts, but would ignore the end of 1.2.3 or 1-2.
    """
    codes = np.frombuffer(data, np.uint8)
    inside = (codes != ord("\n")) & (codes != ord(" ")) & (codes != ord(delimiter))
    before, own = codes[:-1], codes[1:]
    after_exponent = (before | 33) == ord("e")  # d, D, e or E
    if (((own == ord("-")) | (own == ord("+"))) & inside[:-1] & ~after_exponent).any():
        return b""
    flagged = before + (inside[:-1] & ~inside[1:]) * np.uint8(_LAST)
    last_digits = bytes(digit + _LAST for digit in _DIGITS)
    table = bytes.maketrans(last_digits + b"ndDE", b"n" * 10 + b"?eee")
    marks = flagged[1:].tobytes().translate(table, _DIGITS + b"+- ")
    if 2 * mark in marks or b"e" + mark in marks or b"ee" in marks:
        return b""
    return marks.translate(None, mark + b"e") + b"\n"


def any_rows(lines: list[str], numeric: list[bool], dialect: Dialect) -> Floats | None:
    """Also with quotes, gaps, and text in the columns that are not `numeric`."""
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
