"""`fastest drift`."""

from __future__ import annotations

import math
import re
from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np

import fastest
from fastest._cli import output, values
from fastest._cli.equation import add_equation_options, build_model, described
from fastest._cli.inputs import Source, read
from fastest._cli.options import (
    add_columns,
    add_file_options,
    add_option,
    add_output_options,
    add_switch,
)
from fastest._cli.settings import given, one_or_all
from fastest._types import Bools


def add_options(parser: ArgumentParser) -> None:
    group = add_file_options(parser)
    add_option(group, "--t", "COL", "the time (the first)", action="append", default=[])
    add_columns(group, "--v", "the modes in order, or a range such as 2-21 (all after the time)")
    group = add_equation_options(parser)
    add_option(group, "--sigma", "S", "the noise level, or fit (fit)", values.number_or("fit"))
    add_option(group, "--modes", "N,...", "use only so many leading modes", values.counts)
    add_switch(group, "--check", "whether to refuse data that contradict the model (yes)")
    add_option(group, "--workers", "N", "threads (all cores)", values.count)
    add_output_options(parser, "the estimates")


def run(options: Namespace) -> output.Report:
    output.check_outputs(options, options.files)
    source = read(options.files[0], options)
    time = _time_column(source, options)
    columns = source.find(options.v) or _mode_columns(source, time, options)
    if time in columns:
        source.refuse(f"column {source.label(time)} is given for both the time and a mode")
    rows, notes = source.complete_rows([time])
    sigma = None if options.sigma == "fit" else options.sigma
    used = columns[: max(options.modes or [len(columns)])]
    model = build_model(options, len(columns), sigma)
    settings = given(options, "method", "check", "workers")
    paths = _paths(source, time, used, rows)
    estimate = fastest.spde.estimate(
        model, paths, modes=one_or_all(options.modes) or len(used), **settings
    )
    data = {
        "file": source.name,
        "columns": {"t": time + 1, "v": [column + 1 for column in used]},
        "lines": source.span(rows),
        "n": len(paths.t),
        **_results(estimate, options),
    }
    _write(estimate, data, options)
    if empty := [str(k + 1) for k in np.flatnonzero(paths.sign == 0)]:
        notes.append(f"left out modes with no value but zero: {', '.join(empty)}")
    if not (options.mu or _are_leading(_numbers(source, used))):
        notes.append("the columns were taken as modes 1, 2, ..., despite their names; or give --mu")
    heading = [
        f"{source.name}: {len(paths.t):,} rows from lines {'-'.join(map(str, data['lines']))}",
        f"  time is column {source.label(time)}; {_listed(source, used)}",
        f"  {described(options)}, method {estimate.method}",
    ]
    summary = _summary(data, source.table.units[time], is_sigma_given=sigma is not None)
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
    if not (numbers := _numbers(source, columns)):
        if columns[-1] - columns[0] >= len(columns):
            source.ask("the modes in order with --v", "a column among the modes holds text")
        return columns
    if len(numbers) < len(columns):
        source.ask("the modes in order with --v", "some columns are numbered and some are not")
    if not _are_leading(sorted(numbers)) and not options.mu:
        source.ask("their --mu", "the modes are not numbered 1, 2, 3, ...")
    return columns if options.mu else [k for _, k in sorted(zip(numbers, columns, strict=True))]


def _numbers(source: Source, columns: list[int]) -> list[int]:
    """The numbers in those names that have one, as u1 and u2 do."""
    matches = (re.fullmatch(r"\D*(\d+)\D*", source.table.names[column]) for column in columns)
    return [int(match[1]) for match in matches if match]


def _are_leading(numbers: list[int]) -> bool:
    first = min([*numbers, 1])
    return numbers == list(range(first, first + len(numbers)))


def _paths(source: Source, time: int, columns: list[int], rows: Bools) -> fastest.spde.Paths:
    """`Paths` checks the same, but does not know the file's lines."""
    t, early = source.values(time)[rows], np.zeros_like(rows)
    early[rows] = np.diff(t, prepend=-np.inf) <= 0
    if early.any():
        source.refuse_row(early, time, "is not after the time above it; sort the rows by time")
    try:
        return fastest.spde.Paths(t, np.array([source.values(column)[rows] for column in columns]))
    except ValueError as error:
        source.refuse(str(error))


def _results(estimate: fastest.spde.Estimate, options: Namespace) -> dict[str, Any]:
    posterior = estimate.posterior(options.prior.distribution())
    names = ("mle", "stderr", "information", "sigma", "bias", "modes", "method")
    return {
        **{name: getattr(estimate, name) for name in names},
        "level": options.level,
        "interval": estimate.interval(options.level),
        "prior": options.prior.text,
        "posterior_mean": posterior.mean(),
        "posterior_sd": np.sqrt(posterior.var()),
        "credible_interval": posterior.interval(options.level),
    }


def _by_count(data: dict[str, Any]) -> list[dict[str, Any]]:
    """The results for each count of modes."""
    names = ("modes", "mle", "stderr", "sigma", "bias", "posterior_mean", "posterior_sd")
    columns = {name: data[name] for name in names}
    columns["low"], columns["high"] = data["interval"]
    columns["credible_low"], columns["credible_high"] = data["credible_interval"]
    rows = zip(*(np.ravel(column).tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _summary(data: dict[str, Any], time_unit: str, is_sigma_given: bool) -> list[str]:
    level, unit, lines = output.percent(data["level"]), f" per {time_unit}" * bool(time_unit), []
    for row in _by_count(data):
        # Enough digits to show two of the standard error
        digits = max(math.ceil(math.log10(abs(row["mle"]) / row["stderr"] + 1)) + 2, 3)
        text = {name: f"{value:#.{min(digits, 16)}g}" for name, value in row.items()}
        table = [
            ["theta", f"{text['mle']} ± {row['stderr']:.2g}{unit}"],
            [f"{level} interval", f"{text['low']} to {text['high']}"],
            ["sigma", f"{row['sigma']:.4g} ({'given' if is_sigma_given else 'estimated'})"],
            *[["predicted bias", f"{row['bias']:.2g}"]] * (data["method"] == "ito"),
            ["posterior mean", f"{text['posterior_mean']} (prior {data['prior']})"],
            [f"{level} credible", f"{text['credible_low']} to {text['credible_high']}"],
        ]
        lines += ["", f"From {row['modes']} mode{'s' * (row['modes'] > 1)}", *output.aligned(table)]
    return lines


def _listed(source: Source, columns: list[int]) -> str:
    labels = [source.label(column) for column in columns]
    shown = labels if len(labels) < 5 else [*labels[:2], "...", labels[-1]]
    return (
        f"the modes are columns {', '.join(shown)}"
        if labels[1:]
        else f"the mode is column {labels[0]}"
    )


def _write(estimate: fastest.spde.Estimate, data: dict[str, Any], options: Namespace) -> None:
    if options.out:
        rows = _by_count(data)
        output.write_csv(options.out, list(rows[0]), (list(row.values()) for row in rows))
    if options.plot:
        with output.figure(options.plot) as axes:
            priors = {options.prior.text: options.prior.distribution()}
            fastest.plot.posteriors(estimate, priors, ax=axes[0, 0])
