"""The curves in the files."""

from argparse import Namespace
from dataclasses import replace

import numpy as np

from fastest._cli.fit import units
from fastest._cli.fit.columns import Columns, choose_columns, is_spectrum, unused
from fastest._cli.fit.curve import Curve, pooled
from fastest._cli.fit.sweeps import sweep_starts
from fastest._cli.inputs import Source, read_all
from fastest._types import Floats, Ints

# A stopwatch's first reading comes within so many steps, or in its first hour.
_STOPWATCH_STEPS = 2


def read_curves(path: str, options: Namespace, notes: list[str]) -> list[Curve]:
    """Those that the options ask for. Like the functions below, it adds to `notes`."""
    sources = read_all(path, options, is_spectrum if options.model.name == "debye" else None)
    sweeps = [sweep for source in sources for sweep in _sweeps(source, options, notes)]
    if not sweeps:
        sources[0].refuse("no row is left to fit; check --t-range and the empty cells")
    if options.pool:
        return [pooled([curve for (curve,) in sweeps])]
    if len(sweeps) == 1:
        return sweeps[0]
    if not options.is_global:
        notes.append(
            f"{sources[0].name}: each of {len(sweeps)} sweeps is fitted alone, as t starts again "
            f"at line {sweeps[1][0].lines[0]}; --pool makes them one fit"
        )
    return [replace(curve, sweep=k) for k, sweep in enumerate(sweeps, 1) for curve in sweep]


def _sweeps(source: Source, options: Namespace, notes: list[str]) -> list[list[Curve]]:
    """For each sweep, a curve for each --v, or one for all with --pool."""
    columns = choose_columns(source, options)
    notes += source.notes + _notes_on(source, columns, options)
    curves, t = _whole_columns(source, columns, options)
    rows = _measured(source, columns, t, options, notes)
    low, high = options.t_range or (-np.inf, np.inf)
    groups = [curves] if options.pool else [[curve] for curve in curves]
    is_one_sweep, sweeps = len(columns.t) > 1 or options.pool, []
    rows_by_sweep = [rows] if is_one_sweep else np.split(rows, sweep_starts(t[rows]))
    for whole in rows_by_sweep:
        part = whole[(low <= t[whole]) & (t[whole] <= high)]
        for column in columns.sigma:
            _require_positive(source, column, part)
        if options.model.name == "decay" and options.t0 is None and not options.response:
            _require_no_clock(source, columns.t, t[whole])
        if not is_one_sweep:
            notes += _mixed_samples(source, columns, t, part)
        if part.size:
            sweeps.append([_cut(group, whole, part, options.t0) for group in groups])
    return sweeps


def _whole_columns(
    source: Source, columns: Columns, options: Namespace
) -> tuple[list[Curve], Floats]:
    """A curve for each --v, and the first regressor in the file's own unit."""
    t, t_unit, converted = units.times(source, columns.t, options.dt)
    regressors, f, curves = t[0] if len(t) == 1 else t, None, []
    if options.model.name == "debye":
        f, t_unit, converted = units.frequencies(source, columns.t[0], t[0])
        regressors = f if len(t) == 1 else t
    sigma = source.values(columns.sigma[0]).astype(float) if columns.sigma else None
    for k, column in enumerate(columns.v):
        own = columns._replace(v=[column], imag=columns.imag[k : k + 1])
        v, done = units.data(source, column, *own.imag, f=f)
        curves.append(
            Curve(source, own, source.table.lines, regressors, v, sigma, t_unit, converted + done)
        )
    return curves, t[0]


def _measured(
    source: Source, columns: Columns, t: Floats, options: Namespace, notes: list[str]
) -> Ints:
    rows, remarks = source.complete_rows(columns.t + columns.sigma)
    notes += remarks
    if options.model.name == "debye" and (count := np.count_nonzero(rows & (t == 0))):
        notes.append(f"{source.name}: left out {count:,} of the rows, whose frequency is zero")
        rows &= t != 0
    return np.flatnonzero(rows)


def _cut(replicates: list[Curve], whole: Ints, part: Ints, t0: float | str | None) -> Curve:
    """The peak is that of the `whole` sweep: a tail fit leaves it out of the `part` to fit."""
    if isinstance(t0, str):
        t0 = pooled([curve.at(whole) for curve in replicates]).peak()
    return replace(pooled([curve.at(part) for curve in replicates]), t0=t0)


def _require_no_clock(source: Source, columns: list[int], t: Floats) -> None:
    """A column of h:mm:ss may be a stopwatch's, or hold the time of day."""
    if not columns or columns[0] not in source.table._timed or len(times := np.unique(t)) < 2:
        return
    if times[0] >= 1 and times[0] > _STOPWATCH_STEPS * (times[1] - times[0]):
        source.refuse(
            f"column {source.label(columns[0])} begins at {times[0]:.12g}, and may hold the time "
            f"of day. Say when the decay began: --t0 {times[0]:.12g}, or --t0 0 for a stopwatch"
        )


def _require_positive(source: Source, column: int, rows: Ints) -> None:
    if (faulty := rows[source.table.values[rows, column] <= 0]).size:
        fault = "is no standard deviation, which must be positive"
        source.refuse_row(np.arange(len(source.table)) == faulty[0], column, fault)


def _mixed_samples(source: Source, columns: Columns, t: Floats, rows: Ints) -> list[str]:
    """A table in long form may hold several samples in turn, told by a word or a few numbers."""
    if (repeats := len(rows) // max(len(np.unique(t[rows])), 1)) < 2:
        return []
    labels = [k for k in source.table._text if k not in source.table._timed]
    values = source.table.values[rows]
    labels += [k for k in unused(source, columns) if 1 < len(np.unique(values[:, k])) <= repeats]
    if not labels:
        return []
    return [
        f"{source.name}: rows with the same t were fitted as replicates, whatever column "
        f"{source.label(labels[0])} says. Sort by it to fit samples apart, or confirm with --pool"
    ]


def _notes_on(source: Source, columns: Columns, options: Namespace) -> list[str]:
    notes = [
        f"{source.name}: column {source.label(column)} was negated, as its name starts with -"
        for column in (columns.v + columns.imag if columns.imag else [])
        if units.is_negated(source, column, column in columns.imag)
    ]
    return notes + [
        f"{source.name}: each column below {key!r} is fitted alone; --pool makes them one fit"
        for key in options.v
        if len(source.table._named(key)) > 1 and not (options.pool or options.is_global)
    ]
