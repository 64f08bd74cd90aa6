"""Columns' values as a model takes them: in Hz, with their own sign, as complex numbers.

Each function also says what it did, for the report.
"""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastest._cli.inputs import Source
from fastest._table.names import in_hertz, in_radians
from fastest._types import Floats

_LOGARITHM = re.compile(r"(?i:^(?:log|lg|ln))|dB")
# Such as 20240131. As numbers, these would jump at the end of each month.
_DATE_AS_NUMBER = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d")
_DEGREE, _RADIAN_A_SECOND = math.pi / 180, 0.5 / math.pi  # In radians, and in Hz
_PARTS = ("real", "imaginary", "phase")


def times(source: Source, columns: list[int], dt: float | None) -> tuple[Floats, str, list[str]]:
    """A row for each regressor; the first one's unit; and what was done."""
    if not columns:
        return np.array([_row_numbers(source)]) * (dt or 1), "", [f"t is 0, {dt:g}, ..."]
    t, unit = np.array([source.values(k) for k in columns], float), source.table.units[columns[0]]
    given = t[0][source.require_values(columns[0])]
    if all(_DATE_AS_NUMBER.fullmatch(f"{time:.15g}") for time in given):
        source.refuse(f"column {source.label(columns[0])} holds dates; write them as 2024-01-31")
    if dt:
        t[0] *= dt
        return t, "", [f"t was multiplied by {dt:g}"]
    if columns[0] in source.table._timed:
        spelt = {"h": "hours", "d": "days"}.get(unit, unit or "the unit of its first part")
        return t, unit, [f"t is in {spelt}, from {np.nanmin(t[0]):g} to {np.nanmax(t[0]):g}"]
    return t, unit, []


def frequencies(source: Source, column: int, values: Floats) -> tuple[Floats, str, list[str]]:
    """The values, in Hz if their unit is known; their unit; and what was done."""
    if _LOGARITHM.search(source.heading(column)):
        source.refuse(f"column {source.label(column)} must be a plain frequency, not its logarithm")
    size = in_hertz(source.heading(column))
    is_w = re.match(r"w\b", source.table.names[column])  # Only in a spectrum is that ω.
    if size is None and (is_w or source.meaning(column).role == "angular frequency"):
        size = _RADIAN_A_SECOND
    if size is None and "mhz" in source.heading(column).lower():
        source.refuse(f"column {source.label(column)} may be in mHz or in MHz; spell it so")
    if size is None:
        return values, source.table.units[column], []
    unit = "rad/s" if size == _RADIAN_A_SECOND else f"units of {size:g} Hz"
    return values * size, "Hz", [f"t is in {unit}, and was converted to Hz"] * (size != 1)


def is_negated(source: Source, column: int, is_imag: bool) -> bool:
    """Impedance analysers save −Im Z, under a name that says so."""
    meaning = source.meaning(column)
    return meaning.is_negated and (is_imag or meaning.role in _PARTS)


def data(
    source: Source, first: int, second: int | None = None, *, f: Floats | None
) -> tuple[NDArray[Any], list[str]]:
    """From one column, a real and an imaginary part, or a modulus and a phase at frequencies f."""
    if second is None:
        return source.values(first).astype(float), []
    a, b = (
        source.values(k).astype(float) * (-1 if is_negated(source, k, k == second) else 1)
        for k in (first, second)
    )
    roles = source.meaning(first).role, source.meaning(second).role
    if roles[0] in ("imaginary", "phase") or roles[1] == "real" or roles == ("real", "phase"):
        source.ask("the real part as --v and the imaginary as --imag", "their names say otherwise")
    size = in_radians(source.heading(second))
    if roles[1] == "imaginary" or not (size or roles[0] == "modulus" or roles[1] == "phase"):
        units = [source.table.units[k] for k in (first, second)]
        if all(units) and units[0].lower() != units[1].lower():
            source.refuse(f"the two parts must have one unit, not {units[0]} and {units[1]}")
        return a + 1j * b, []
    if _LOGARITHM.search(source.heading(first)) or (a < 0).any():
        source.refuse(f"column {source.label(first)} must be a plain modulus, not its logarithm")
    size = size or (_DEGREE if _are_degrees(a, b, f) else 1.0)
    unit = {_DEGREE: "degrees", 1.0: "radians"}.get(size, "mrad")
    return a * np.exp(1j * size * b), [f"v is a modulus, and imag is its phase in {unit}"]


def _row_numbers(source: Source) -> Floats:
    """A blank line might stand for a row, and would then shift all later times."""
    lines = source.table.lines
    if (is_uneven := np.diff(lines) > np.diff(lines).min(initial=lines[-1])).any():
        source.refuse(
            f"--dt needs rows without gaps, and line {lines[is_uneven.argmax()] + 1} is one. "
            "Write NaN there if a value is missing, or delete it; put # before any settings above"
        )
    return np.arange(len(lines), dtype=float)


def _are_degrees(modulus: Floats, phase: Floats, f: Floats | None) -> bool:
    """For a phase without a unit.

    Small angles are told by Bode's relation, Δ log|Z| ≈ (2/π) ∫ phase d log f, which degrees miss
    by a factor of 57. The nearer of the two is taken.
    """
    if (is_large := np.nanmax(np.abs(phase)) > 2 * math.pi) or f is None:
        return bool(is_large)
    rows = np.flatnonzero((f > 0) & (modulus > 0) & ~np.isnan(phase))
    rows = rows[np.argsort(f[rows])]
    implied = 2 / math.pi * np.trapezoid(np.abs(phase[rows]), np.log(f[rows]))
    return bool(rows.size and implied > _DEGREE**-0.5 * np.ptp(np.log(modulus[rows])))
