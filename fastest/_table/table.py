"""A table of numbers, and where in the file it came from."""

import operator
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastest._errors import quoted
from fastest._store import Stored
from fastest._table.cells import shown
from fastest._types import Ints

_MOST_LISTED = 15


@dataclass(frozen=True, eq=False, repr=False)
class Table(Stored, kind="Table"):
    """What `read_table` found. `table["time"]` is a column, and `numpy.asarray(table)` is `values`.

    Attributes
    ----------
    values : ndarray, shape (rows, columns)
        NaN for a missing value, and throughout a column of text. Times such as 1:30:00 are in
        hours. Dates count from the earliest, in days, or in hours if they have a time of day.
    names, units : tuple of str
        One for each column; "" where the file gives none.
    lines : ndarray, shape (rows,)
        Each row's line in the file, counted from 1.
    notes : tuple of str
        What was left out or could be read another way, in words.

    Examples
    --------
    >>> import io
    >>> import fastest
    >>> table = fastest.read_table(io.StringIO("time,signal\\n0,1.0\\n2,0.5"))
    >>> table.names, table["signal"]
    (('time', 'signal'), array([1. , 0.5]))
    """

    values: NDArray[Any]
    names: tuple[str, ...]
    units: tuple[str, ...]
    lines: Ints
    notes: tuple[str, ...] = ()
    _header: tuple[tuple[str, ...], ...] = field(default=(), kw_only=True)
    _text: dict[int, str] = field(default_factory=dict, kw_only=True)  # A sample, by column
    _timed: tuple[int, ...] = field(default=(), kw_only=True)  # Of times; also in _text if unread

    def column(self, key: str | int) -> NDArray[Any]:
        """One column's values.

        Parameters
        ----------
        key : str or int
            Its whole name, ignoring case and outer spaces, or its number, counted from 1.

        Returns
        -------
        ndarray, shape (rows,)

        Examples
        --------
        >>> import io, fastest
        >>> fastest.read_table(io.StringIO("Time,v\\n0:30:00,8\\n1:00:00,4\\n")).column("time")
        array([0.5, 1. ])
        """
        return self.values[:, self._index(key)]

    def table(self) -> dict[str, NDArray[Any]]:
        """The columns of numbers, for `pandas.DataFrame`.

        Returns
        -------
        dict of ndarray
            By name. A column without a name of its own has its number in front.

        Examples
        --------
        >>> import io, fastest
        >>> list(fastest.read_table(io.StringIO("t,v,v\\n1,8,9\\n2,4,5\\n")).table())
        ['t', '2 v', '3 v']
        """
        counts = Counter([*self.names, ""])
        return {
            name if counts[name] == 1 else f"{k + 1} {name}".rstrip(): self.values[:, k]
            for k, name in enumerate(self.names)
            if k not in self._text
        }

    def __getitem__(self, name: str) -> NDArray[Any]:
        if not isinstance(name, str):
            raise TypeError(
                f"index a table by name, not {name!r}; or use column(1) or values[:, 0]"
            )
        return self.column(name)

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype, copy=copy)

    def __repr__(self) -> str:
        rows = f"{len(self):,} rows from lines {self.lines[0]}-{self.lines[-1]}"
        return f"Table({'; '.join([rows, f'columns {self._listing()}', *self.notes])})"

    def _index(self, key: str | int) -> int:
        found = self._named(key) if isinstance(key, str) else [operator.index(key) - 1]
        if len(found) > 1:
            numbers = " and ".join(str(index + 1) for index in found)
            raise ValueError(
                f"columns {numbers} are all named {quoted(key)}; choose one by its number"
            )
        if not found or not 0 <= found[0] < len(self.names):
            raise ValueError(f"there is no column {quoted(key)}; the columns are {self._listing()}")
        if found[0] in self._text:
            raise ValueError(
                f"column {self._label(found[0])} holds text: {self._text[found[0]]}. If a cell "
                "marks a missing value, pass it as `missing=TEXT`"
            )
        return found[0]

    def _named(self, name: str) -> list[int]:
        """The columns with this name. The exact spelling goes first, for t beside T."""
        for row in (self.names, *self._header):
            for form in (str.strip, _folded):
                if found := [i for i, cell in enumerate(row) if cell and form(cell) == form(name)]:
                    return [k for i in found for k in self._spanned(row, i)]
        return []

    def _spanned(self, row: tuple[str, ...], first: int) -> range:
        """The columns below a heading: a merged cell is saved as one name and then empty cells."""
        stop = first + 1
        # The first column of numbers is the regressor, which may be alone in having a name.
        if row is not self.names or any(map(self._is_filled, range(first))):
            while stop < len(row) and not row[stop] and self._is_filled(stop):
                stop += 1
        return range(first, stop)

    def _is_filled(self, index: int) -> bool:
        return not np.isnan(self.values[:, index]).all()

    def _label(self, index: int) -> str:
        return f"{index + 1} {shown(self.names[index])}" if self.names[index] else str(index + 1)

    def _listing(self) -> str:
        count = len(self.names)
        labels = [self._label(index) for index in range(min(count, _MOST_LISTED))]
        return ", ".join(labels) + (f", ..., {count}" if count > _MOST_LISTED else "")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()
