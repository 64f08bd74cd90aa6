"""Columns of h:mm:ss and of dates, as numbers."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import numpy as np

from fastest._table import cells
from fastest._table.table import Table
from fastest._types import Floats, Ints

_HOURS_A_DAY = 24
_DATE_FORMATS = ["%Y-%m-%d"] + [
    f"{start}-{year}" for start in ("%d-%m", "%m-%d", "%d-%b", "%b-%d") for year in ("%Y", "%y")
]


def with_times(table: Table, lines: list[str], delimiter: str) -> Table:
    """With numbers in its columns of times. A date to the left of a time of day belongs to it."""
    rows = [cells.split(lines[number - 1], delimiter) for number in table.lines.tolist()]
    columns = {k: [row[k] if k < len(row) else "" for row in rows] for k in table._text}
    units, notes, text = list(table.units), list(table.notes), dict(table._text)
    timed = []
    for k, column in columns.items():
        if not cells.is_time(next(filter(None, column), "")):
            continue
        if k + 1 in columns and cells.is_time(f"{column[0]} {columns[k + 1][0]}"):
            columns[k + 1][:] = map(" ".join, zip(column, columns[k + 1], strict=True))
        elif len({*column}) > 1:  # Otherwise it is a label.
            timed.append(k)
            try:
                table.values[:, k], unit, remarks = _read_times(column, table.lines)
            except ValueError as error:
                text[k] = str(error)
            else:
                units[k], notes = unit or units[k], notes + remarks
                del text[k]
    return replace(table, units=tuple(units), notes=tuple(notes), _text=text, _timed=(*timed,))


def _read_times(column: list[str], lines: Ints) -> tuple[Floats, str, list[str]]:
    """The numbers, their unit, and notes; or ValueError if a cell has not exactly one reading.

    h:mm:ss is in hours. Dates count from the earliest: in days, or in hours if they have a time.
    """
    hours, dates, example = np.full(len(column), np.nan), [""] * len(column), None
    for row, cell in enumerate(column):
        if match := cells.TIME.fullmatch(cell):
            hours[row], dates[row] = _hours(match), match["date"] or ""
            example = match if match["hours"] else example
        elif cells.kind(cell.strip(), ".") != cells.MISSING:
            raise ValueError(f"line {lines[row]} has {cells.shown(cell)}")
    if not any(dates):
        notes = _pass_midnights(hours, lines)
        # 1:30 may be h:mm or m:ss. Either way it is 1.5, in the unit of its first part.
        return hours, "h" if example and (example["seconds"] or example["half"]) else "", notes
    if (undated := ~np.isnan(hours) & np.equal(dates, "")).any():
        raise ValueError(f"line {lines[undated.argmax()]} has a time, but no date")
    hours += _HOURS_A_DAY * _days(dates, lines)
    hours -= np.nanmin(hours)
    return (hours, "h", []) if example else (hours / _HOURS_A_DAY, "d", [])


def _hours(match: re.Match[str]) -> float:
    days, hours, minutes, seconds, zone_hours, zone_minutes = (
        float(part.replace(",", ".")) if part else 0.0
        for part in match.group("days", "hours", "minutes", "seconds", "zone", "zone_minutes")
    )
    if match["half"]:
        hours = hours % 12 + (12 if match["half"] in "Pp" else 0)
    zone = zone_hours + np.copysign(zone_minutes / 60, zone_hours) if match["zone"] else 0.0
    return _HOURS_A_DAY * days + hours + minutes / 60 + seconds / 3600 - zone


def _pass_midnights(hours: Floats, lines: Ints) -> list[str]:
    """Add a day wherever a clock falls back, if that makes the step like the others."""
    rows = np.flatnonzero(~np.isnan(hours))
    steps = np.diff(hours[rows])
    is_midnight = (steps < 0) & (steps + _HOURS_A_DAY <= 2 * steps.max(initial=0))
    if not is_midnight.any() or hours[rows].max() >= _HOURS_A_DAY:
        return []
    hours[rows[1:]] += _HOURS_A_DAY * np.cumsum(is_midnight)
    return [f"the clock was taken to pass midnight at line {lines[rows[is_midnight.argmax() + 1]]}"]


def _days(dates: list[str], lines: Ints) -> Floats:
    """From the earliest. Of day first and month first, the one that fits all rows is taken."""
    row = next(row for row, date in enumerate(dates) if date)
    plain = {d: "-".join(re.findall(r"\d+|\b[A-Za-z]{3}", d)) for d in {*dates} if d}
    readings = set()
    for form in _DATE_FORMATS:
        if "." in dates[row] and form.startswith("%m"):  # With dots, the day comes first.
            continue
        with suppress(ValueError):
            day = {d: datetime.strptime(text, form) for d, text in plain.items()}
            earliest = min(day.values())
            readings.add(tuple((day[d] - earliest).days if d else 0 for d in dates))
    if len(readings) != 1:
        cause = "may have the day or the month first" if readings else "are not all valid"
        raise ValueError(
            f"line {lines[row]} has {cells.shown(dates[row])}, and the dates {cause}; write them "
            "as 2024-01-31"
        )
    return np.array(readings.pop(), float)
