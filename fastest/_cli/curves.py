"""The curves in a table, for `fit`."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastest._cli.inputs import Source
from fastest._types import Bools, Floats


@dataclass(frozen=True)
class Curve:
    """`columns` maps t, v, imag and sigma to their columns, as far as they are used.

    The points of several v follow one another.
    """

    source: Source
    columns: dict[str, list[int]]
    rows: Bools
    t: Floats
    v: NDArray[Any]
    sigma: Floats | None

    @property
    def name(self) -> str:
        return self.name_of("v")

    @property
    def title(self) -> str:
        return f"{self.source.name}, {self.listing('v')}"

    def listing(self, role: str) -> str:
        return f"column {' and '.join(map(self.source.label, self.columns[role]))}"

    def name_of(self, role: str) -> str:
        names = self.source.table.names
        return ", ".join(dict.fromkeys(names[k] or f"column {k + 1}" for k in self.columns[role]))

    def unit_of(self, role: str) -> str:
        return self.source.table.units[self.columns[role][0]]


def find_curves(source: Source, options: Namespace) -> tuple[list[Curve], list[str]]:
    """The curves that the options ask for, and notes."""
    t, v, imag = (source.find(keys) for keys in (options.t, options.v, options.imag))
    sigma = source.find([options.sigma_column] if options.sigma_column else [])
    t, v, imag = _completed(source, t, v, imag, sigma, is_complex=options.model.name == "debye")
    if len(imag) not in (0, len(v)) or len(sigma) > 1:
        source.refuse("give one --imag for each --v, and at most one --sigma-column")
    if twice := {*t} & {*v, *imag} | {*v} & {*imag}:
        source.refuse(f"column {source.label(min(twice))} is given for two of --t, --v and --imag")
    rows, notes = source.complete_rows(t + sigma)
    if options.t_range:
        (low, high), times = options.t_range, source.values(t[0])
        rows &= (low <= times) & (times <= high)
    if not rows.any():
        source.refuse("no row is left to fit; check --t-range and the empty cells")
    if sigma and (faulty := rows & (source.values(sigma[0]) <= 0)).any():
        source.refuse_row(faulty, sigma[0], "is no standard deviation, which must be positive")
    if shared := [key for key in options.t if len(source.table._named(key)) > 1]:
        source.ask("--t by number", f"several columns are named {shared[0]!r}")
    if len(v) == 1:
        source.require_values(v[0])
    notes += [
        f"{source.name}: column {source.label(column)} was negated, as its name starts with -"
        for column in imag
        if _sign(source, column) < 0
    ]
    if not options.pool:
        notes += [
            f"{source.name}: each column below {key!r} is fitted alone; --pool makes them one fit"
            for key in options.v
            if len(source.table._named(key)) > 1
        ]
    parts = [slice(None)] if options.pool else [slice(i, i + 1) for i in range(len(v))]
    roles = [{"t": t, "v": v[part], "imag": imag[part], "sigma": sigma} for part in parts]
    return [_curve(source, columns, rows) for columns in roles], notes


def _curve(source: Source, columns: dict[str, list[int]], rows: Bools) -> Curve:
    t, v, imag, sigma = (
        [source.values(k)[rows].astype(float) for k in columns[role]] for role in columns
    )
    signs = [[_sign(source, column)] for column in columns["imag"]]
    data = np.ravel(v + 1j * np.multiply(signs, imag) if imag else v)
    used = {role: found for role, found in columns.items() if found}
    regressors = np.tile(t[0] if len(t) == 1 else t, len(v))
    return Curve(source, used, rows, regressors, data, np.tile(sigma[0], len(v)) if sigma else None)


def _sign(source: Source, column: int) -> int:
    """Impedance analysers save −Im Z, under a name that says so."""
    return -1 if source.table.names[column].startswith(("-", "−")) else 1


def _completed(
    source: Source, t: list[int], v: list[int], imag: list[int], sigma: list[int], is_complex: bool
) -> tuple[list[int], list[int], list[int]]:
    """With the columns that were not given, where only one choice makes sense."""
    taken = {*t, *v, *imag, *sigma}
    free = [column for column in source.filled if column not in taken]
    wanted = "--t, --v and --imag" if is_complex else "--t and --v"
    lacking = (not t) + (not v) + (is_complex and not imag)
    if len(free) < lacking:
        for k in source.numeric:
            source.require_values(k)
        source.ask(wanted, "there are too few columns of numbers")
    if not t:
        column = source.named_regressor(free)
        if column is None and len(free) == lacking and _leads(source, free):
            column = free[0]
        if column is None:
            source.ask(wanted)
        t, lacking = [column], lacking - 1
        free.remove(column)
    if lacking and len(free) > lacking:
        source.ask(wanted)
    if lacking == 2 and (_is_polar(source, free) or min(free) < t[0]):
        source.ask(wanted)
    return t, v or free[:1], imag or (free[-1:] if is_complex else [])


def _leads(source: Source, free: list[int]) -> bool:
    """Whether the first column is the regressor rather than the data or an index."""
    if len(free) == 1:
        return True
    if len(free) > 2:
        return not (source.is_index(free[0]) or source.regressor_names(free[1:]))
    first, second = free
    if source.rises(first):
        # A recovery rises too, but from below zero.
        return not (
            source.rises(second) and source.values(first)[0] < 0 <= source.values(second)[0]
        )
    return not source.rises(second) and (source.is_sorted(first) or not source.is_sorted(second))


def _is_polar(source: Source, columns: list[int]) -> bool:
    names = " ".join(source.table.names[k] + source.table.units[k] for k in columns).lower()
    return any(word in names for word in ("phase", "phz", "deg", "|z|", "°"))
