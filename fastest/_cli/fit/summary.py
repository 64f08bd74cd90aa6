"""A fit's record in words, for people."""

import math
from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastest._cli import output
from fastest._cli.fit.curve import Curve

_MOST_LISTED = 12  # Peaks, or outliers
_SHOWS_AS_ZERO = 5e-4  # A share that prints as 0.0%

Record = dict[str, Any]


def summarise_each(records: list[Record], curves: list[Curve], options: Namespace) -> list[str]:
    lines = []
    for record, curve in zip(records, curves, strict=True):
        lines += ["", *_heading(curve)]
        if "error" in record:
            lines.append(f"  not fitted: {record['error']}")
        else:
            rows = [*_bounded(record), *_of_curve(record, curve, options)]
            rows += _domain(record, options)
            lines += ["", *_peaks(record), "", *output.aligned(rows)]
    return lines[1:]


def summarise_global(record: Record, curves: list[Curve], options: Namespace) -> list[str]:
    rows = [*_bounded(record), *_nuisance(record, options.level), *_domain(record, options)]
    lines = [f"One distribution for {len(curves)} curves", "", *_peaks(record), ""]
    lines += output.aligned(rows)
    for k, (part, curve) in enumerate(zip(record["parts"], curves, strict=True)):
        first, *others = _heading(curve)
        rows = [*_of_curve(part, curve, options), ["adequate", "yes" if part["adequate"] else "no"]]
        lines += ["", f"Data set {k}, {first}", *others, *output.aligned(rows)]
    return lines


def means(record: Record) -> Iterator[tuple[str, str, tuple[float, float, float]]]:
    """For each parameter: "mean" or "log mean", its name, and the value with its bounds."""
    for axis, (name, is_log) in enumerate(zip(record["names"], record["log"], strict=True)):
        value = np.ravel(record["log_mean" if is_log else "mean"])[axis]
        low, high = np.reshape(record["interval"], (2, -1))[:, axis]
        yield "log mean" if is_log else "mean", name, (value, low, high)


def range_name(low: float, high: float) -> str:
    if high == math.inf:
        return f"above {low:.12g}"
    return f"below {high:.12g}" if low == -math.inf else f"{low:.12g} to {high:.12g}"


def _heading(curve: Curve) -> list[str]:
    source, lines = curve.source, np.unique(curve.lines)
    roles = (f"{role} is {curve.listing(columns)}" for role, columns in curve.roles.items())
    empty = np.count_nonzero(np.isnan(curve.v))
    cells = " cells" * (len(curve.columns.v) > 1)
    gaps = f", {empty:,}{cells} without a value" if empty else ""
    name = source.name + (f", sweep {curve.sweep}" if curve.sweep else "")
    origin = "points from columns" if source.in_rows else "rows from lines"
    return [
        f"{name}: {len(lines):,} {origin} {lines[0]}-{lines[-1]}{gaps}",
        *(f"  {line}" for line in (", ".join(roles), *curve.conversions)),
    ]


def _peaks(record: Record) -> list[str]:
    nodes, weights = record["peaks"]["nodes"], record["peaks"]["weights"]
    order = np.argsort(-weights)
    rows = [[*(output.with_unit(name, record["unit"]) for name in record["names"]), "share"]]
    rows += [
        [*(f"{x:.4g}" for x in np.ravel(nodes[k])), f"{weights[k]:6.1%}"]
        for k in np.sort(order[:_MOST_LISTED])
    ]
    rest = weights[order[_MOST_LISTED:]]
    more = [f"  and {len(rest)} more, with {rest.sum():.1%}"] if len(rest) else []
    return output.aligned(rows) + more


def _of_curve(record: Record, curve: Curve, options: Namespace) -> list[list[str]]:
    unit, rows = curve.v_unit, _nuisance(record, options.level)
    rows.append(["scale", f"{record['scale']:.6g} {unit}"])
    if options.model.name == "debye" and np.size(record["baseline"]) == 2:
        resistance, inductance = record["baseline"]
        rows += [["series R", f"{resistance:.6g} {unit}"], ["series L", f"{inductance:.4g}"]]
    elif np.any(record["baseline"]):
        rows.append(["baseline", f"{np.ravel(record['baseline'])[0]:.6g} {unit}"])
    if curve.t0 is not None:
        origin = f"{curve.t0:.12g} {curve.t_unit}".rstrip()
        rows.append(["t0", f"{origin}; earlier rows are left out"])
    if record["phase"]:
        rows.append(["phase", f"{np.degrees(record['phase']):.2f} degrees, taken out"])
    rows.append(["noise", _noise(record, unit, options)])
    if count := len(record["outliers"]):
        lines = ", ".join(map(str, record["outliers"][:_MOST_LISTED]))
        where = "column" if curve.source.in_rows else "line"
        rows.append(
            ["outliers", f"{count:,}, at {where} {lines}{', ...' * (count > _MOST_LISTED)}"]
        )
    return [*rows, ["rss", f"{record['rss']:.6g} over {record['n']:,} points"]]


def _nuisance(record: Record, level: float) -> list[list[str]]:
    intervals = record["nuisance_intervals"]
    return [
        [name, f"{value:.6g}" + _within(intervals.get(name, (np.nan, np.nan)), level, ".4g")]
        for name, value in record["nuisance"].items()
    ]


def _domain(record: Record, options: Namespace) -> Iterator[list[str]]:
    if record["smoothing"] is not None:
        yield ["smoothing", f"{record['smoothing']:.3g}"]
    mass = record["mass_on_bounds"]
    on_bounds = f", with {mass:.1%} on them" if mass > _SHOWS_AS_ZERO else ""
    yield ["bounds", _ranges(record["bounds"], record["unit"]) + on_bounds]
    assumed, level = record["assumed_range"], output.percent(record["level"])
    if np.isnan(assumed).any():
        return
    if not np.array_equal(assumed, record["bounds"]):
        yield ["assumed range", f"{_ranges(assumed, record['unit'])}, for the {level} bounds"]
    has_baseline = any(np.any(part["baseline"]) for part in record.get("parts", [record]))
    if has_baseline and options.baseline in (None, "fit"):
        yield [f"{level} bounds", "are of the mass that the data can tell from the baseline"]


def _ranges(pairs: Iterable[tuple[float, float]], unit: str) -> str:
    return (", ".join(f"{low:.4g} to {high:.4g}" for low, high in pairs) + f" {unit}").rstrip()


def _bounded(record: Record) -> Iterator[list[str]]:
    for kind, name, (value, low, high) in means(record):
        text = f"{value:.4g} {record['unit']}".rstrip()
        yield [f"{kind} {name}", text + _within((low, high), record["level"], ".4g")]
    for part in record["fractions"]:
        label = f"{range_name(*part['range'])} {record['unit']}".rstrip()
        yield [label, f"{part['fraction']:.1%}" + _within(part["interval"], record["level"], ".1%")]


def _within(ends: tuple[float, float], level: float, form: str) -> str:
    low, high = ends
    text = f" ({output.percent(level)} bounds {low:{form}} to {high:{form}})"
    return "" if np.isnan(low) else text


def _noise(record: Record, unit: str, options: Namespace) -> str:
    if (sigma := record["sigma"]) is None:
        return "as in its column"
    times = {"relative": "times the mean", "poisson": "times the root of the mean"}
    times["power"] = f"times the mean to the power {record['gamma']:.2f}"
    origin = "(estimated)" if options.sigma is None else "(given)"
    return " ".join(filter(None, [f"{sigma:.4g}", times.get(options.noise, unit), origin]))
