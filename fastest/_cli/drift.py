"""`fastest drift`."""

from __future__ import annotations

import math
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import numpy as np

import fastest
from fastest._cli import output, values
from fastest._cli.equation import add_equation_options, build_model, described, has_wavenumbers
from fastest._cli.inputs import Source, read
from fastest._cli.options import (
    add_columns,
    add_file_options,
    add_option,
    add_output_options,
    add_switch,
)
from fastest._cli.settings import given, one_or_all
from fastest._types import Bools, Floats

_MOST_DIGITS = 15
_HIGHEST_WAVENUMBER = 10**6  # A greater number in a name is a label of some other kind.


def add_options(parser: ArgumentParser) -> None:
    group = add_file_options(parser)
    add_option(group, "--t", "COL", "the time (the first)", action="append", default=[])
    add_columns(group, "--v", "the modes in order, or a range such as 2-21 (all after the time)")
    text = "the columns are a field: at the centres of equal cells, or at points from end to end"
    group.add_argument("--field", choices=("cells", "points"), help=text)
    group = add_equation_options(parser, estimating=True)
    add_option(
        group,
        "--sigma",
        "S",
        "the noise level, or fit (fit)",
        values.number_or("fit"),
        default="fit",
    )
    add_option(group, "--modes", "N,...", "use only so many leading modes", values.counts)
    add_switch(group, "--check", "whether to refuse data that contradict the model (yes)")
    add_option(group, "--workers", "N", "threads (all cores)", values.count)
    group = add_output_options(parser, "the estimates")
    add_option(group, "--save", "NPZ", "keep the result, for fastest.load", Path)


def run(options: Namespace) -> output.Report:
    output.check_outputs(options, options.files)
    source = read(options.files[0], options)
    time = _time_column(source, options)
    columns = source.find(options.v) or _mode_columns(source, time, options)
    if time in columns:
        source.refuse(f"column {source.label(time)} is given for both the time and a mode")
    rows, notes = source.complete_rows([time])
    used = columns if options.field else columns[: max(options.modes or [len(columns)])]
    wavenumbers = _wavenumbers(source, columns, options)
    model = build_model(options, len(columns), wavenumbers)
    paths = _paths(source, time, used, rows, model, options)
    modes = one_or_all(options.modes) or len(paths.sign)
    settings = given(options, "method", "check", "workers")
    estimate = fastest.spde.estimate(model, paths, modes=modes, **settings)
    data = {
        "file": source.name,
        "columns": {"t": time + 1, "v": [column + 1 for column in used]},
        "lines": source.span(rows),
        "n": len(paths.t),
        **_results(estimate, options, notes),
    }
    _write(estimate, data, options)
    names = wavenumbers or range(1, len(columns) + 1)
    if not options.field and (empty := [str(names[k]) for k in np.flatnonzero(paths.sign == 0)]):
        notes.append(f"left out modes with no value but zero: {', '.join(empty)}")
    if 0 in wavenumbers and options.boundary == "dirichlet":
        notes.append("the names give k, so one mode is k = 0; if they only count from 0, give --mu")
    heading = [
        f"{source.name}: {len(paths.t):,} rows from lines {'-'.join(map(str, data['lines']))}",
        f"  time is column {source.label(time)}; {_listed(source, used, options)}",
        f"  {described(options)}, method {estimate.method}",
    ]
    summary = _summary(data, source.table.units[time], options)
    return output.Report(data, heading + summary, source.notes + notes)


def _time_column(source: Source, options: Namespace) -> int:
    columns, filled = source.find(options.t), source.filled
    if len(columns) > 1 or len(filled) < 2:
        source.ask("one column of times, and one for each mode", "the columns do not suit")
    column = columns[0] if columns else source.named_regressor(filled)
    if column is not None:
        return column
    first, second, *others = filled
    # A negative mode rises too.
    may_be_time = source.rises(second) and np.nanmax(source.values(second)) > 0
    if others and source.is_index(first) and may_be_time and not _numbers(source, [second]):
        source.ask("--t", "the first column may be the time or an index")
    return first


def _mode_columns(source: Source, time: int, options: Namespace) -> list[int]:
    """Those after the time, or before it if it is last; by their numbers if named like u1, u2."""
    others = [column for column in source.numeric if column != time]
    columns = [column for column in others if column > time] or others
    if options.field or not (numbers := _numbers(source, columns)):
        if columns[-1] - columns[0] >= len(columns):
            source.ask("the modes in order with --v", "a column among the modes holds text")
        return columns
    if len(numbers) < len(columns):
        source.ask("the modes in order with --v", "some columns are numbered and some are not")
    return columns if options.mu else [k for _, k in sorted(zip(numbers, columns, strict=True))]


def _numbers(source: Source, columns: list[int]) -> list[int]:
    """The numbers in those names that have one, as u1 and u2 do."""
    matches = (re.fullmatch(r"\D*(\d+)\D*", source.table.names[column]) for column in columns)
    return [int(match[1]) for match in matches if match]


def _wavenumbers(source: Source, columns: list[int], options: Namespace) -> list[int]:
    """The k in each column's name; none if the columns are simply the leading modes."""
    numbers = _numbers(source, columns)
    if options.field or not numbers or not has_wavenumbers(options):
        return []
    if len(set(numbers)) < len(columns) or max(numbers) > _HIGHEST_WAVENUMBER:
        source.ask("their --mu", "the columns' names do not give each mode a k of its own")
    return numbers


def _paths(
    source: Source,
    time: int,
    columns: list[int],
    rows: Bools,
    model: fastest.spde.Model,
    options: Namespace,
) -> fastest.spde.Paths:
    """`Paths` checks the same, but does not know the file's lines."""
    t, early = source.values(time)[rows], np.zeros_like(rows)
    early[rows] = np.diff(t, prepend=-np.inf) <= 0
    if early.any():
        source.refuse_row(early, time, "is not after the time above it; sort the rows by time")
    table = np.array([source.values(column)[rows] for column in columns])
    try:
        if options.field:
            x = _positions(len(columns), options)
            return fastest.spde.Paths.from_field(t, x, table.T, model, **given(options, "check"))
        return fastest.spde.Paths(t, table)
    except ValueError as error:
        source.refuse(str(error))


def _positions(count: int, options: Namespace) -> Floats:
    if len(options.length) > 1:
        raise ValueError("--field is not supported for a box; give its modes as columns")
    if options.field == "points":
        return np.linspace(0, options.length[0], count)
    return (np.arange(count) + 0.5) * options.length[0] / count


def _results(
    estimate: fastest.spde.Estimate, options: Namespace, notes: list[str]
) -> dict[str, Any]:
    try:
        posterior = estimate.posterior(options.prior.distribution())
        mean, variance = posterior.mean(), posterior.var()
        interval = posterior.interval(options.level)
    except ValueError as error:  # The estimate stands without it.
        notes.append(f"there is no posterior: {error}")
        mean = variance = np.nan * estimate.mle
        interval = mean, mean
    names = ("mle", "stderr", "information", "cov", "sigma", "error", "bias", "modes", "method")
    return {
        **{name: getattr(estimate, name) for name in names},
        "level": options.level,
        "interval": estimate.interval(options.level),
        "prior": options.prior.text,
        "posterior_mean": mean,
        "posterior_sd": np.sqrt(variance),
        "credible_interval": interval,
    }


def _rows(data: dict[str, Any], options: Namespace) -> list[dict[str, Any]]:
    """The results for each count of modes, and each entry of theta."""
    shared = ["modes", *["sigma"] * (options.q != "fit"), *["error"] * bool(options.error)]
    columns = {
        name: data[name]
        for name in ("modes", "mle", "stderr", *shared, "bias", "posterior_mean", "posterior_sd")
    }
    columns["low"], columns["high"] = data["interval"]
    columns["credible_low"], columns["credible_high"] = data["credible_interval"]
    if options.reaction:
        columns |= {name: np.repeat(data[name], 2) for name in shared}
        columns["entry"] = ["diffusivity", "rate"] * np.size(data["modes"])
    rows = zip(*(np.ravel(values).tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _summary(data: dict[str, Any], time_unit: str, options: Namespace) -> list[str]:
    level, unit, lines = output.percent(data["level"]), f" per {time_unit}" * bool(time_unit), []
    sources = {
        name: "estimated" if getattr(options, name) == "fit" else "given"
        for name in ("sigma", "error")
    }
    for row in _rows(data, options):
        # Enough digits to show two of the standard error
        size = abs(row["mle"]) / row["stderr"] if row["stderr"] else 10.0**_MOST_DIGITS
        digits = min(max(math.ceil(math.log10(size + 1)) + 2, 3), _MOST_DIGITS)
        text = {name: f"{value:#.{digits}g}" for name, value in row.items() if name != "entry"}
        levels = [
            [name, f"{row[name]:.4g} ({how})"] for name, how in sources.items() if name in row
        ]
        table = [
            [row.get("entry", "theta"), f"{text['mle']} ± {row['stderr']:.2g}{unit}"],
            [f"{level} interval", f"{text['low']} to {text['high']}"],
            *levels,
            *[["predicted bias", f"{row['bias']:.2g}"]] * (data["method"] == "ito"),
            ["posterior mean", f"{text['posterior_mean']} (prior {data['prior']})"],
            [f"{level} credible", f"{text['credible_low']} to {text['credible_high']}"],
        ]
        heading = f"From {row['modes']} mode{'s' * (row['modes'] > 1)}"
        lines += ["", *[heading] * (row.get("entry") != "rate"), *output.aligned(table)]
    return lines


def _listed(source: Source, columns: list[int], options: Namespace) -> str:
    labels = [source.label(column) for column in columns]
    shown = labels if len(labels) < 5 else [*labels[:2], "...", labels[-1]]
    subject = "the field is columns" if options.field else "the modes are columns"
    return f"{subject} {', '.join(shown)}" if labels[1:] else f"the mode is column {labels[0]}"


def _write(estimate: fastest.spde.Estimate, data: dict[str, Any], options: Namespace) -> None:
    if options.out:
        rows = _rows(data, options)
        output.write_csv(options.out, list(rows[0]), (list(row.values()) for row in rows))
    if options.save:
        estimate.save(options.save)
    if options.plot:
        priors = {options.prior.text: options.prior.distribution()}
        with output.figure(options.plot, columns=1 + options.reaction) as axes:
            for entry, ax in enumerate(axes[0]):
                fastest.plot.posteriors(estimate, priors, entry=entry, ax=ax)
