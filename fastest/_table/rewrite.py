"""Changes to the text, after which each row is one line and each missing value is NaN."""

import csv
import re
from itertools import dropwhile, groupby, islice, zip_longest

from fastest._table import cells
from fastest._table.dialect import Dialect

_LINE = re.compile(r".*\n|.+")
_OTHER_BYTES = bytes(byte for byte in range(256) if byte not in b'"\n')
_WITH_OPEN_QUOTE = re.compile(r'(?m)^[^"\n]*+"(?:[^"\n]*+"[^"\n]*+")*+[^"\n]*+$')


def without_quoted_breaks(text: str, dialect: Dialect) -> str:
    """Spaces for the line breaks in quotes. Blank lines follow, so that lines keep their number."""
    marks = text.encode(errors="ignore").translate(None, _OTHER_BYTES) if '"' in text else b""
    if b'"' not in marks.replace(b'""', b""):  # Every line closes its quotes.
        return text
    parts, done = [], 0
    for match in _WITH_OPEN_QUOTE.finditer(text):
        start = match.start()
        if start >= done and not cells.is_comment(match[0]):
            lines = [line[0].rstrip("\n") for line in _row_at(text, start, dialect)]
            parts += [text[done:start], " ".join(lines) + "\n" * (len(lines) - 1)]
            done = start + len("\n".join(lines))
    return "".join([*parts, text[done:]])


def with_nan(text: str, missing: list[str], delimiter: str) -> str:
    """With NaN in each cell that is one of `missing`."""
    border = "[\n\t ]" if delimiter == cells.SPACES else f"[\n{delimiter}]"
    cell, pad = "|".join(map(re.escape, missing)), "" if delimiter == cells.SPACES else " *"
    return re.sub(rf'({border}){pad}("?)(?:{cell})\2{pad}(?={border}|$)', r"\1NaN", "\n" + text)[1:]


def turned(text: str, dialect: Dialect) -> str:
    """As CSV in which each long line of values is a column. Text between them parts the blocks."""
    lines = (line for line in text.split("\n") if not cells.is_comment(line))
    rows = [row for line in lines if any(row := cells.split(line, dialect.delimiter))]
    longest = max(map(_count_values, rows), default=0)
    parts = []
    for is_curve, group in groupby(rows, lambda row: _is_curve(row, longest)):
        curves = list(dropwhile(lambda row: 2 * _count_values(row) <= longest, group))
        if is_curve and curves:
            parts.append(cells.joined(zip_longest(*curves, fillvalue="")))
    return "\nNext block:\n".join(parts)


def _row_at(text: str, start: int, dialect: Dialect) -> list[re.Match[str]]:
    """Its lines. A quote that is not closed at the end of a cell is mere text, in one line."""
    lines = (line[0] for line in _LINE.finditer(text, start))
    reader = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True, strict=True)
    try:
        row, count = next(reader), reader.line_num
    except csv.Error:
        row, count = [], 1
    for line in (line for cell in row for line in cell.split("\n")[1:]):
        kinds = cells.kinds(cells.split(line, dialect.delimiter))
        if len(kinds) == dialect.width and cells.numerals(kinds) > 1:
            number = text.count("\n", 0, start) + 1
            raise ValueError(
                f"line {number} opens a quote that holds the row {cells.shown(line)}; close or "
                "remove the quote"
            )
    return list(islice(_LINE.finditer(text, start), count))


def _count_values(row: list[str]) -> int:
    return cells.numerals(cells.kinds(row)) + sum(map(cells.is_time, row))


def _is_curve(row: list[str], longest: int) -> bool:
    """It may end early, or hold mostly text such as OVER."""
    return _count_values(row) > 1 or 2 * sum(map(bool, row)) > longest + 2
