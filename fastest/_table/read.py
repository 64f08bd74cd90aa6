"""From a file to a table."""

import io
import os
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
from numpy.lib import recfunctions

from fastest import _checks
from fastest._table.table import Table
from fastest._table.text import parse

_MOST_BYTES = 10**9
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]


def read_table(
    source: str | os.PathLike[str] | IO[Any],
    *,
    encoding: str | None = None,
    decimal: str | None = None,
    block: int | None = None,
    missing: str | Iterable[str] = (),
) -> Table:
    """Read the table of numbers in a text file, as a spreadsheet or an instrument saved it.

    Cells may be parted by commas, semicolons, tabs or spaces. Titles, settings, comments and blank
    rows are skipped, and the columns' names and units are kept. An empty cell is NaN.

    Parameters
    ----------
    source : path or open file
        Text or .npy, of up to 1 GB; `sys.stdin.buffer` for standard input.
    encoding : str, optional
        By default UTF-8, UTF-16 or Latin-1, whichever the bytes are.
    decimal : {".", ","}, optional
        The decimal mark. Needed only if every fraction could be thousands, as 1,234 could.
    block : int, optional
        Which block of numbers to read, counted from 1. By default the first after the header.
    missing : str or sequence of str
        Further cells to read as NaN, spelt as in the text, such as "<LOQ" or "-999".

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
    is_path = isinstance(source, str | os.PathLike)
    if not is_path and not hasattr(source, "read"):
        raise TypeError(f"source must be a path or an open file, not {type(source).__name__}")
    try:
        content = _content(source)
        if isinstance(content, bytes) and content.startswith(np.lib.format.MAGIC_PREFIX):
            if marks:
                raise ValueError("missing is for text; in .npy, mark a missing value with NaN")
            return _from_npy(content)
        return parse(_decoded(content, encoding), decimal, block, [mark for mark in marks if mark])
    except ValueError as error:
        name = source if is_path else getattr(source, "name", "the file")
        raise ValueError(f"{name}: {error}") from None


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


def _decoded(content: bytes | str, encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    if isinstance(content, str):
        text = content
    elif encoding is None:
        text = str(from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0).best() or "\0")
    else:
        try:
            text = content.decode(encoding)
        except LookupError:
            raise ValueError(f"encoding must be one such as 'utf-8', not {encoding!r}") from None
    if "\0" in text[:16]:
        raise ValueError(
            "it is neither text nor .npy. Save a workbook as CSV, and unpack an archive; for text, "
            "give its encoding"
        )
    return text.removeprefix("\ufeff")


def _from_npy(content: bytes) -> Table:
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
    blank = ("",) * values.shape[1]
    names = names if names and len(names) == len(blank) else blank
    return Table(values, names, blank, np.arange(1, len(values) + 1))
