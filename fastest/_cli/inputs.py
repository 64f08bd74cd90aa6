"""A table for a command, and the choice of its columns."""

import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np

from fastest._cli.settings import given
from fastest._table import Request, Table, read_tables
from fastest._table.names import Meaning, meaning
from fastest._types import Bools, Floats

_REGRESSORS = ("time", "x", "frequency", "angular frequency")
# Also names of data: biomass X, fluorescence F, temperature T, f(t)
_DOUBTFUL = re.compile(r"[xXfFT](?![a-zA-Z]|[\W_]+\w?(?:s|Hz)\b)")
_NUMBERS = re.compile(r"[-#\d,\s]+")  # Columns given by their numbers


@dataclass(frozen=True)
class Source:
    """A file's table. Columns are counted from 0 here, and from 1 for the user."""

    name: str
    table: Table
    in_rows: bool = False  # Whether the table's columns are the file's rows

    @property
    def notes(self) -> list[str]:
        return [f"{self.name}: {note}" for note in self.table.notes]

    @cached_property
    def numeric(self) -> list[int]:
        """Dates and h:mm:ss count only if no plain numbers are named as the time."""
        columns = [k for k in range(len(self.table.names)) if k not in self.table._text]
        plain = [k for k in columns if k not in self.table._timed]
        return plain if self.table._timed and self.regressor_names(plain) else columns

    @property
    def filled(self) -> list[int]:
        """The columns of numbers, without the empty ones of a spreadsheet's margins."""
        return [k for k in self.numeric if self.table._is_filled(k)]

    def find(self, keys: Iterable[str]) -> list[int]:
        """The columns that these names, numbers, lists such as 2,4 or ranges such as 2-9 mean."""
        return [column for key in keys for column in self._find(key)]

    def values(self, column: int) -> Floats:
        values = self.table.values[:, column]
        if np.isinf(values).any():
            self.refuse_row(
                np.isinf(values), column, "is infinite; empty the cell if it is missing"
            )
        return values

    def label(self, column: int) -> str:
        return self.table._label(column)

    def heading(self, column: int) -> str:
        return f"{self.table.names[column]} {self.table.units[column]}"

    def meaning(self, column: int) -> Meaning:
        return meaning(self.table.names[column])

    def named(self, among: list[int], *roles: str) -> list[int]:
        return [k for k in among if self.meaning(k).role in roles]

    def regressor_names(self, among: list[int]) -> list[int]:
        return self.named(among, *_REGRESSORS)

    def named_regressor(self, among: list[int]) -> int | None:
        """The only one of these columns with a name such as `time`, unless the first is as apt."""
        if len(found := self.regressor_names(among)) != 1:
            return None
        names, first, column = self.table.names, among[0], found[0]
        if column == first:
            return column
        if _DOUBTFUL.match(names[column]) and names[first].lower() != "y":
            is_apt = self.is_sorted(column) and not self.is_sorted(first)
        else:
            has_index = self.is_index(first) and len(self.numeric) > 2
            is_apt = self.is_sorted(column) or has_index or not self.is_sorted(first)
        return column if is_apt else None

    def rises(self, column: int) -> bool:
        return bool((self.steps(column) >= 0).all())

    def is_sorted(self, column: int) -> bool:
        return self.rises(column) or bool((self.steps(column) <= 0).all())

    def steps(self, column: int) -> Floats:
        values = self.values(column)
        return np.diff(values[~np.isnan(values)])

    def is_index(self, column: int) -> bool:
        return self.values(column)[0] in (0, 1) and bool((self.steps(column) == 1).all())

    def complete_rows(self, columns: list[int]) -> tuple[Bools, list[str]]:
        """The rows that have a value in each of these columns, and a note on the others."""
        rows = np.ones(len(self.table), bool)
        for column in columns:
            rows &= self.require_values(column)
        if rows.all():
            return rows, []
        names, first = " or ".join(map(self.label, columns)), self.table.lines[rows.argmin()]
        count = np.count_nonzero(~rows)
        which = (
            f"line {first}, which has" if count == 1 else f"{count} rows from line {first}, with"
        )
        return rows, [f"{self.name}: left out {which} no value in column {names}"]

    def require_values(self, column: int) -> Bools:
        if not (present := ~np.isnan(self.values(column))).any():
            self.refuse(f"column {self.label(column)} has no values")
        return present

    def span(self, rows: Bools) -> tuple[int, int]:
        first, last = self.table.lines[rows][[0, -1]].tolist()
        return first, last

    def ask(self, options: str, cause: str = "the choice of columns is not clear") -> NoReturn:
        self.refuse(f"{cause}; give {options}. The columns are {self.table._listing()}")

    def refuse(self, message: str) -> NoReturn:
        turned = ", with its rows as columns" if self.in_rows else ""
        raise ValueError(f"{self.name}{turned}: {message}")

    def refuse_row(self, faulty: Bools, column: int, fault: str) -> NoReturn:
        row = faulty.argmax()
        value, line = self.table.values[row, column], self.table.lines[row]
        self.refuse(f"line {line}, column {column + 1}: {value:g} {fault}")

    def _find(self, key: str) -> list[int]:
        named, count = self.table._named(key), len(self.table.names)
        if key.strip().isdecimal() and 1 <= int(key) <= count:
            # Below a header such as t,1,2 the two readings differ.
            if named and named != [int(key) - 1]:
                self.refuse(
                    f"{key} is the name of column {named[0] + 1}; write '#{key}' for the number, "
                    f"or '#{named[0] + 1}' for that column"
                )
        elif len(named) > 1 and named[-1] - named[0] < len(named):  # One heading over them all
            return [self._index(column + 1) for column in named]
        elif named:
            return [self._index(key)]
        if match := re.fullmatch(r"\s*#?(\d+)(?:-(\d+))?\s*", key):
            first, last = int(match[1]), int(match[2] or match[1])
            step = 1 if first <= last else -1
            return [self._index(number) for number in range(first, last + step, step)]
        return self.find(key.split(",")) if "," in key else [self._index(key)]

    def _index(self, key: str | int) -> int:
        try:
            return self.table._index(key)
        except ValueError as error:
            self.refuse(str(error))


def read(path: str, options: Namespace) -> Source:
    return read_all(path, options, repeats=False)[0]


def read_all(
    path: str,
    options: Namespace,
    suits: Callable[[list[str]], bool] | None = None,
    *,
    repeats: bool = True,
) -> list[Source]:
    """A block that has the columns which the options name, or else whose names the caller `suits`.

    With `repeats`, also the further blocks that have the same names.
    """
    keys = {key.strip().casefold() for key in options.t + options.v if not _NUMBERS.fullmatch(key)}

    def is_apt(names: list[str]) -> bool:
        if keys:
            return keys <= {name.casefold() for name in names}
        return suits is None or suits(names)

    chosen = given(options, "encoding", "decimal", "block", "missing", "sheet", "rows")
    file = getattr(sys.stdin, "buffer", sys.stdin) if path == "-" else path
    tables = read_tables(file, Request(**chosen, is_apt=is_apt, repeats=repeats))
    return [Source("<stdin>" if path == "-" else path, table, options.rows) for table in tables]
