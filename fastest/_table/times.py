"""Columns of h:mm:ss and of dates, as numbers."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastest._table import cells
from fastest._table.table import Table
from fastest._types import Floats, Ints

Letters: TypeAlias = NDArray[np.uint32]  # A row of code points for each cell

_HOURS_A_DAY = 24
_IN_AN_HOUR = {"h": 1, "min": 60, "s": 3600}  # Also the names of groups in `cells.TIME`
_DECIMALS = 9  # Rounding to these undoes the error of a detour through hours.
_LONGEST = 64  # Characters of a cell that are looked at. No time has as many.
_DATE_FORMATS = ["%Y-%m-%d"] + [
    f"{start}-{year}" for start in ("%d-%m", "%m-%d", "%d-%b", "%b-%d") for year in ("%Y", "%y")
]


def with_times(table: Table, lines: list[str], delimiter: str) -> Table:
    """With numbers in its columns of times. A date to the left of a time of day belongs to it."""
    rows = [lines[number] for number in (table.lines - 1).tolist()]
    columns = {k: cells.column(rows, delimiter, k) for k in table._text}
    units, notes, text = list(table.units), list(table.notes), dict(table._text)
    timed = []
    for k, column in columns.items():
        if not cells.is_time(next(filter(None, column), "")):
            continue
        if k + 1 in columns and cells.is_time(f"{column[0]} {columns[k + 1][0]}"):
            columns[k + 1][:] = map(" ".join, zip(column, columns[k + 1], strict=True))
        elif column.count(column[0]) < len(column):  # Otherwise it is a label.
            timed.append(k)
            try:
                table.values[:, k], unit, remarks = _read_times(column, table.lines)
            except ValueError as error:
                text[k] = str(error)
            else:
                # A heading's "(s)" over 1:30 does not make that 1.5 s.
                units[k], notes = unit, notes + remarks
                del text[k]
    return replace(table, units=tuple(units), notes=tuple(notes), _text=text, _timed=(*timed,))


def _read_times(column: list[str], lines: Ints) -> tuple[Floats, str, list[str]]:
    """The numbers, their unit, and notes; or ValueError if a cell has not exactly one reading.

    h:mm:ss is in hours, and so are times such as 1 h 30 min unless all end in one unit. Dates count
    from the earliest: in days, or in hours if they have a time.
    """
    hours, dates = np.full(len(column), np.nan), np.full(len(column), "", object)
    is_short, has_clock = np.zeros(len(column), bool), False
    last_parts = set()
    for rows, letters in _alike(column):
        if match := cells.TIME.fullmatch(cell := column[rows[0]]):
            hours[rows], has_clock = _hours(match, letters), has_clock or bool(match["hours"])
            is_short[rows] = bool(match["hours"]) and not (match["seconds"] or match["half"])
            last_parts.add(match.lastgroup)
            if match["date"]:
                dates[rows] = _texts(letters[:, : match.end("date")])
        elif cells.kind(cell.strip(), ".") != cells.MISSING:
            raise ValueError(f"line {lines[rows[0]]} has {cells.shown(cell)}")
    for unit, count in _IN_AN_HOUR.items():
        if last_parts == {unit}:
            return np.round(hours * count, _DECIMALS), unit, []
    if not (dated := dates != "").any():
        # 1:30 may be h:mm or m:ss. Either way it is 1.5, in the unit of its first part.
        if (is_short | np.isnan(hours)).all():
            return hours, "", _pass_midnights(hours, lines)
        # Stopwatches go from 59:30 to 1:00:00.
        as_minutes = np.where(is_short, hours / 60, hours)
        if _rises(as_minutes) and not _rises(hours):
            return as_minutes, "h", []
        return hours, "h", _pass_midnights(hours, lines)
    if (undated := ~np.isnan(hours) & ~dated).any():
        raise ValueError(f"line {lines[undated.argmax()]} has a time, but no date")
    hours[dated] += _HOURS_A_DAY * _days(dates[dated].tolist(), lines[dated.argmax()])
    hours -= np.nanmin(hours)
    return (hours, "h", []) if has_clock else (hours / _HOURS_A_DAY, "d", [])


def _alike(column: list[str]) -> Iterator[tuple[Ints, Letters]]:
    """The rows whose cells differ only in their digits, so that one match tells their parts."""
    letters = np.array(column, f"U{min(max(map(len, column)), _LONGEST)}")[:, None].view(np.uint32)
    digits = letters - ord("0")  # Unsigned, so that all else is over 9
    shapes = (letters - digits * (digits <= 9)).view(f"V{letters[0].nbytes}").ravel()
    left = np.ones(len(column), bool)
    while left.any():
        rows = np.flatnonzero(shapes == shapes[left.argmax()])
        yield rows, letters if len(rows) == len(column) else letters[rows]
        left[rows] = False


def _texts(letters: Letters) -> NDArray[np.object_]:
    """A date seldom changes from row to row, so each run of one is spelt once."""
    is_new = np.append(True, (letters[1:] != letters[:-1]).any(axis=1))
    return letters[is_new].view(f"U{letters.shape[1]}")[:, 0].astype(object)[is_new.cumsum() - 1]


def _number(match: re.Match[str], part: str, letters: Letters) -> Floats:
    """This part of each row, without any sign; 0 if there is none."""
    places = [k for k in range(*match.span(part)) if match.string[k].isdigit()]
    decimals = len((match[part] or "").replace(",", ".").partition(".")[2])
    return (letters[:, places] - ord("0")) @ 10.0 ** np.arange(len(places))[::-1] / 10**decimals


def _hours(match: re.Match[str], letters: Letters) -> Floats:
    days, hours, minutes, seconds, zone_hours, zone_minutes = (
        _number(match, part, letters)
        for part in ("days", "hours", "minutes", "seconds", "zone", "zone_minutes")
    )
    if match["half"]:
        hours = hours % 12 + (12 if match["half"] in "Pp" else 0)
    zone = (zone_hours + zone_minutes / 60) * (-1 if "-" in (match["zone"] or "") else 1)
    hours += sum(_number(match, unit, letters) / count for unit, count in _IN_AN_HOUR.items())
    return _HOURS_A_DAY * days + hours + minutes / 60 + seconds / 3600 - zone


def _rises(hours: Floats) -> bool:
    return bool((np.diff(hours[~np.isnan(hours)]) >= 0).all())


def _pass_midnights(hours: Floats, lines: Ints) -> list[str]:
    """Add a day wherever a clock falls back, if that makes the step like the others."""
    rows = np.flatnonzero(~np.isnan(hours))
    steps = np.diff(hours[rows])
    is_midnight = (steps < 0) & (steps + _HOURS_A_DAY <= 2 * steps.max(initial=0))
    if not is_midnight.any() or hours[rows].max() >= _HOURS_A_DAY:
        return []
    hours[rows[1:]] += _HOURS_A_DAY * np.cumsum(is_midnight)
    return [f"the clock was taken to pass midnight at line {lines[rows[is_midnight.argmax() + 1]]}"]


def _days(dates: list[str], first_line: int) -> Floats:
    """From the earliest. Of day first and month first, the one that fits all rows is taken."""
    plain = {date: "-".join(re.findall(r"\d+|\b[A-Za-z]{3}", date)) for date in {*dates}}
    readings = set()
    for form in _DATE_FORMATS:
        if "." in dates[0] and form.startswith("%m"):  # With dots, the day comes first.
            continue
        with suppress(ValueError):
            days = [datetime.strptime(text, form) for text in plain.values()]
            earliest = min(days)
            readings.add(tuple((day - earliest).days for day in days))
    if len(readings) != 1:
        cause = "may have the day or the month first" if readings else "are not all valid"
        raise ValueError(
            f"line {first_line} has {cells.shown(dates[0])}, and the dates {cause}; write them "
            "as 2024-01-31"
        )
    counts = dict(zip(plain, readings.pop(), strict=True))
    return np.fromiter(map(counts.get, dates), float)
