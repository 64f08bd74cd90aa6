"""From a file to a table."""

import io
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import IO, Any

import numpy as np
from numpy.lib import recfunctions

from fastest import _checks
from fastest._table.table import Table
from fastest._table.text import Request, parse

_MOST_BYTES = 10**9
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx, .xlsb and .ods; .xls
# A table has too few letters to tell all encodings apart. Of equally likely ones, the first wins.
_ENCODINGS = [
    "ascii",
    "utf_8",
    "utf_16",
    "utf_16_le",
    "utf_16_be",
    "cp1252",
    "latin_1",
    "cp1251",
    "cp932",
]
# A short Cyrillic word is as likely in Latin-1, where it is nothing but accented letters.
_GARBLED = re.compile(r"\b(?![ÅØàé]\b)[À-ÖØ-öø-ÿ]+\b")


def read_table(
    source: str | os.PathLike[str] | IO[Any],
    *,
    encoding: str | None = None,
    decimal: str | None = None,
    block: int | None = None,
    missing: str | Iterable[str] = (),
    sheet: str | int | None = None,
    rows: bool = False,
) -> Table:
    """Read the table of numbers in a file, as a spreadsheet or an instrument saved it.

    Cells may be parted by commas, semicolons, tabs or spaces. Titles, settings, comments and blank
    rows are skipped, and the columns' names and units are kept. An empty cell is NaN.

    Parameters
    ----------
    source : path or open file
        Text, a workbook (.xlsx, .xls, .xlsb, .ods) or .npy, of up to 1 GB; `sys.stdin.buffer` for
        standard input.
    encoding : str, optional
        By default UTF-8, UTF-16, Latin-1, Windows-1251 or Shift-JIS, whichever fits the bytes.
    decimal : {".", ","}, optional
        The decimal mark. Needed only if every fraction could be thousands, as 1,234 could.
    block : int, optional
        Which block of numbers to read, counted from 1. By default the first after the header.
    missing : str or sequence of str
        Further cells to read as NaN, spelt as in the text, such as "<LOQ" or "-999".
    sheet : str or int, optional
        A workbook's sheet, by name or counted from 1. By default the first with many numbers.
    rows : bool
        Whether each curve lies in a row, after its name. The rows then become the table's columns,
        and its `lines` count the file's columns.

    Returns
    -------
    Table

    Raises
    ------
    ValueError
        With the line, if a row is mistyped or the file can be read in two ways.

    Examples
    --------
    >>> read_table(io.StringIO("Run 7\\ntime;signal\\n0,5;12\\n1,5;\\n"))["Signal"]
    array([12., nan])
    """
    if decimal is not None:
        _checks.choice("decimal", decimal, (".", ","))
    if block is not None:
        block = _checks.count("block", block)
    marks = (
        [*missing] if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
    )
    if not all(isinstance(mark, str) for mark in marks):
        raise TypeError(f"missing must be text as it stands in the cells, not {missing!r}")
    return read_tables(source, Request(encoding, decimal, block, marks, sheet, rows))[0]


def read_tables(source: str | os.PathLike[str] | IO[Any], request: Request) -> list[Table]:
    is_path = isinstance(source, str | os.PathLike)
    if not is_path and not hasattr(source, "read"):
        raise TypeError(f"source must be a path or an open file, not {type(source).__name__}")
    try:
        return _tables(_content(source), request)
    except ValueError as error:
        name = source if is_path else getattr(source, "name", "the file")
        turned = ", with its rows as columns" if request.rows else ""
        raise ValueError(f"{name}{turned}: {error}") from None


def _tables(content: bytes | str, request: Request) -> list[Table]:
    if isinstance(content, bytes) and content.startswith(_WORKBOOK_STARTS):
        from fastest._table.workbook import read_sheet

        text, notes = read_sheet(content, request.sheet)
        first, *others = parse(text, request)
        return [replace(first, notes=(*notes, *first.notes)), *others]
    if request.sheet is not None:
        raise ValueError("`sheet` is for workbooks, and this is none")
    if isinstance(content, bytes) and content.startswith(np.lib.format.MAGIC_PREFIX):
        if request.missing:
            raise ValueError("`missing` is for text; in .npy, mark a missing value with NaN")
        return [_from_npy(content, request.rows)]
    text = content if isinstance(content, str) else _decoded(content, request.encoding)
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    first, *others = parse(newlines.decode(text.removeprefix("\ufeff"), final=True), request)
    if not request.encoding and (word := _GARBLED.search(" ".join(first.names + first.units))):
        note = (
            f"{word[0]!r} in the names looks garbled; if it is Cyrillic, pass `encoding='cp1251'`"
        )
        first = replace(first, notes=(*first.notes, note))
    return [first, *others]


def _content(source: Any) -> bytes | str:
    too_large = ValueError(
        f"it is over the limit of {_MOST_BYTES / 1e9:g} GB; load it with NumPy, and pass the arrays"
    )
    if isinstance(source, str | os.PathLike):
        if os.path.getsize(source) > _MOST_BYTES:
            raise too_large
        with open(source, "rb") as file:
            return _content(file)
    parts, size = [], 0
    while part := source.read(2**26):
        parts.append(part)
        if (size := size + len(part)) > _MOST_BYTES:
            raise too_large
    if not parts:
        raise ValueError("it is empty")
    return parts[0][:0].join(parts)


def _decoded(content: bytes, encoding: str | None) -> str:
    from charset_normalizer import CharsetMatch, from_bytes

    def unlikeliness(match: CharsetMatch) -> tuple[float, int]:
        return match.chaos, min(map(_ENCODINGS.index, match.could_be_from_charset))

    if encoding is None:
        matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0)
        return str(min(matches, key=unlikeliness, default=""))
    try:
        return content.decode(encoding)
    except LookupError:
        raise ValueError(f"`encoding` must be one such as 'utf-8', not {encoding!r}") from None


def _from_npy(content: bytes, rows: bool) -> Table:
    try:
        array = np.load(io.BytesIO(content), allow_pickle=False)
    except MemoryError:
        raise ValueError("its .npy header claims more data than memory holds") from None
    names = array.dtype.names
    if names:
        array = recfunctions.structured_to_unstructured(array)
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
        raise ValueError(
            f"it must hold real numbers of shape (rows, columns), not {array.dtype} of shape "
            f"{array.shape}"
        )
    # Floats keep their precision, which tells where a decaying mode underflowed.
    values = array.reshape(len(array), -1).astype(np.result_type(array, 0.0), copy=False)
    values = values.T if rows else values
    blank = ("",) * values.shape[1]
    names = names if names and len(names) == len(blank) and not rows else blank
    return Table(values, names, blank, np.arange(1, len(values) + 1))
