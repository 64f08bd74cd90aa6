"""The curves in the files."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastest._cli.fit import units
from fastest._cli.fit.columns import Columns, choose_columns, is_spectrum
from fastest._cli.fit.sweeps import sweep_starts
from fastest._cli.inputs import Source, read_all
from fastest._types import Floats, Ints


@dataclass(frozen=True)
class Curve:
    """The arrays for one fit, and where they came from."""

    source: Source
    columns: Columns
    lines: Ints
    t: Floats
    v: NDArray[Any]
    sigma: Floats | None
    t_unit: str
    conversions: list[str]  # What was done to the columns' values, as their names ask
    sweep: int = 0  # Counted from 1, if its columns hold several
    notes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.name_of(self.columns.v)

    @property
    def v_unit(self) -> str:
        return self.source.table.units[self.columns.v[0]]

    @property
    def title(self) -> str:
        sweep = f", sweep {self.sweep}" if self.sweep else ""
        return f"{self.source.name}, {self.listing(self.columns.v)}{sweep}"

    @property
    def roles(self) -> dict[str, list[int]]:
        return {role: found for role, found in self.columns._asdict().items() if found}

    def at(self, rows: Ints) -> Self:
        sigma = None if self.sigma is None else self.sigma[rows]
        return replace(
            self, lines=self.lines[rows], t=self.t[..., rows], v=self.v[rows], sigma=sigma
        )

    def listing(self, columns: list[int]) -> str:
        kind = "row" if self.source.in_rows else "column"
        return f"{kind} {' and '.join(map(self.source.label, columns))}"

    def name_of(self, columns: list[int]) -> str:
        names = self.source.table.names
        return ", ".join(dict.fromkeys(names[k] or f"column {k + 1}" for k in columns))


def read_curves(options: Namespace) -> tuple[list[Curve], list[str]]:
    """The curves that the options ask for, and notes."""
    curves: list[Curve] = []
    notes: list[str] = []
    for path in options.files:
        sources = read_all(path, options, is_spectrum if options.model.name == "debye" else None)
        sweeps = [sweep for source in sources for sweep in find_sweeps(source, options, notes)]
        if options.pool:
            curves.append(_pooled([curve for sweep in sweeps for curve in sweep]))
        elif len(sweeps) == 1:
            curves += sweeps[0]
        else:
            curves += [replace(c, sweep=k) for k, sweep in enumerate(sweeps, 1) for c in sweep]
            notes.append(
                f"{sources[0].name}: each of {len(sweeps)} sweeps is fitted alone, as t starts "
                f"again at line {sweeps[1][0].lines[0]}; --pool makes them one fit"
            )
    return curves, notes


def find_sweeps(source: Source, options: Namespace, notes: list[str]) -> Iterator[list[Curve]]:
    """For each sweep, a curve for each --v. It adds to `notes`."""
    columns = choose_columns(source, options)
    notes += source.notes + _notes_on(source, columns, options)
    t, t_unit, converted = units.times(source, columns.t, options.dt)
    rows, f = _rows(source, columns, t[0], options, notes), None
    if options.model.name == "debye":
        f, t_unit, converted = units.frequencies(source, columns.t[0], t[0])
        t[0] = f
    curves = []
    for k, column in enumerate(columns.v):
        own = columns._replace(v=[column], imag=columns.imag[k : k + 1])
        v, done = units.data(source, column, *own.imag, f=f)
        sigma = source.values(own.sigma[0]).astype(float) if own.sigma else None
        lines, regressors = source.table.lines, t[0] if len(t) == 1 else t
        curves.append(Curve(source, own, lines, regressors, v, sigma, t_unit, converted + done))
    is_one_sweep = len(t) > 1 or options.pool
    for part in [rows] if is_one_sweep else np.split(rows, sweep_starts(t[0, rows])):
        yield [curve.at(part) for curve in curves]


def _rows(
    source: Source, columns: Columns, t: Floats, options: Namespace, notes: list[str]
) -> Ints:
    """Those to fit. It adds to `notes`."""
    rows, remarks = source.complete_rows(columns.t + columns.sigma)
    notes += remarks
    if options.t_range:
        rows &= (options.t_range[0] <= t) & (t <= options.t_range[1])
    if options.model.name == "debye" and (count := np.count_nonzero(rows & (t == 0))):
        notes.append(f"{source.name}: left out {count:,} of the rows, whose frequency is zero")
        rows &= t != 0
    if not rows.any():
        source.refuse("no row is left to fit; check --t-range and the empty cells")
    for column in columns.sigma:
        if (faulty := rows & (source.values(column) <= 0)).any():
            source.refuse_row(faulty, column, "is no standard deviation, which must be positive")
    return np.flatnonzero(rows)


def _notes_on(source: Source, columns: Columns, options: Namespace) -> list[str]:
    notes = [
        f"{source.name}: column {source.label(column)} was negated, as its name starts with -"
        for column in (columns.v + columns.imag if columns.imag else [])
        if units.is_negated(source, column, column in columns.imag)
    ]
    return notes + [
        f"{source.name}: each column below {key!r} is fitted alone; --pool makes them one fit"
        for key in options.v
        if len(source.table._named(key)) > 1 and not options.pool
    ]


def _pooled(curves: list[Curve]) -> Curve:
    """Their points follow one another."""
    first, sigmas = curves[0], [curve.sigma for curve in curves if curve.sigma is not None]
    v = list(dict.fromkeys(k for curve in curves for k in curve.columns.v))
    imag = list(dict.fromkeys(k for curve in curves for k in curve.columns.imag))
    return replace(
        first,
        columns=first.columns._replace(v=v, imag=imag),
        lines=np.unique(np.concatenate([curve.lines for curve in curves])),
        t=np.concatenate([curve.t for curve in curves], axis=-1),
        v=np.concatenate([curve.v for curve in curves]),
        sigma=np.concatenate(sigmas) if sigmas else None,
    )
