"""Fits for people, for programs, as CSV and as a figure."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fastest import pmf
from fastest._cli import output
from fastest._cli.curves import Curve
from fastest._cli.models import RELAXATIONS

_MOST_PEAKS, _MOST_DRAWN = 12, 12
_PERIODS = {"hz": "s", "khz": "ms"}
_COPIED = (
    *("n", "rss", "scale", "baseline", "phase", "objective", "gap", "converged", "adequate"),
    *("mass_on_bounds", "bounds", "log", "names"),
)


def report(
    curves: list[Curve], results: list[pmf.Fit | str], notes: list[str], options: Namespace
) -> output.Report:
    is_batch, records, summary, fitted = len(curves) > 1, [], [], []
    for curve, result in zip(curves, results, strict=True):
        record, lines = _origin(curve), _heading(curve)
        if isinstance(result, str):
            record["error"] = result
            lines.append(f"  not fitted: {result}")
        else:
            record |= _record(result, _parameter_unit(curve, options.model), options)
            lines += ["", *_peaks(record), "", *_figures(record, curve, options)]
            notes += [f"{curve.title}: {note}" if is_batch else note for note in result.notes]
            fitted.append((curve, result))
        records.append(record)
        summary += [*lines, ""]
    if options.out and fitted:
        _write_atoms(options.out, fitted, is_batch)
    if options.plot and fitted:
        notes += _draw(options.plot, fitted, options.model)
    failed = [(c.title, r) for c, r in zip(curves, results, strict=True) if isinstance(r, str)]
    failure = (
        f"{len(failed)} of {len(curves)} curves failed; {': '.join(failed[0])}" if failed else ""
    )
    return output.Report(
        {"fits": records} if is_batch else records[0], summary[:-1], notes, failure
    )


def _origin(curve: Curve) -> dict[str, Any]:
    return {
        "file": curve.source.name,
        "name": curve.name,
        "columns": {role: [k + 1 for k in found] for role, found in curve.columns.items()},
        "lines": curve.source.span(curve.rows),
    }


def _record(fit: pmf.Fit, unit: str, options: Namespace) -> dict[str, Any]:
    # Nodes that the user listed need not be neighbours on a grid.
    law, peaks = fit.measure, fit.measure if options.nodes else fit.peaks()
    nodes = law.nodes.reshape(len(law.weights), -1).T
    log_means = [
        np.exp(law.weights @ np.log(x)) if is_log else None
        for x, is_log in zip(nodes, fit.log, strict=True)
    ]
    return {
        **{name: getattr(fit, name) for name in _COPIED},
        "sigma": None if np.ndim(fit.sigma) else fit.sigma,
        "unit": unit,
        "nodes": law.nodes,
        "weights": law.weights,
        "peaks": {"nodes": peaks.nodes, "weights": peaks.weights},
        "mean": law.mean(),
        "log_mean": log_means if law.nodes.ndim > 1 else log_means[0],
    }


def _parameter_unit(curve: Curve, model: str) -> str:
    unit = curve.unit_of("t") if model in RELAXATIONS else ""
    if model == "debye":
        return _PERIODS.get(unit.lower(), f"1/{unit}") if unit else ""
    return unit


def _heading(curve: Curve) -> list[str]:
    source, (first, last) = curve.source, curve.source.span(curve.rows)
    roles = (
        f"{role} is column {' and '.join(map(source.label, found))}"
        for role, found in curve.columns.items()
    )
    empty = np.count_nonzero(np.isnan(curve.v))
    gaps = f", {empty:,} without a value" if empty else ""
    rows = f"{source.name}: {len(curve.v):,} rows from lines {first}-{last}{gaps}"
    return [rows, f"  {', '.join(roles)}"]


def _peaks(record: dict[str, Any]) -> list[str]:
    nodes, weights = record["peaks"]["nodes"], record["peaks"]["weights"]
    order = np.argsort(-weights)
    rows = [[*(_with_unit(name, record["unit"]) for name in record["names"]), "share"]]
    rows += [
        [*(f"{x:.4g}" for x in np.ravel(nodes[k])), f"{weights[k]:6.1%}"]
        for k in np.sort(order[:_MOST_PEAKS])
    ]
    rest = weights[order[_MOST_PEAKS:]]
    more = [f"  and {len(rest)} more, with {rest.sum():.1%}"] if len(rest) else []
    return output.aligned(rows) + more


def _figures(record: dict[str, Any], curve: Curve, options: Namespace) -> list[str]:
    unit, rows = curve.unit_of("v"), list(_means(record))
    rows.append(["scale", f"{record['scale']:.6g} {unit}"])
    if options.model == "debye" and np.size(record["baseline"]) == 2:
        resistance, inductance = record["baseline"]
        rows += [["series R", f"{resistance:.6g} {unit}"], ["series L", f"{inductance:.4g}"]]
    elif np.any(record["baseline"]):
        rows.append(["baseline", f"{np.ravel(record['baseline'])[0]:.6g} {unit}"])
    if record["phase"]:
        rows.append(["phase", f"{np.degrees(record['phase']):.2f} degrees, taken out"])
    rows.append(["noise", _noise(record["sigma"], unit, options)])
    rows.append(["rss", f"{record['rss']:.6g} over {record['n']:,} points"])
    ranges = ", ".join(f"{low:.4g} to {high:.4g}" for low, high in record["bounds"])
    on_bounds = f", with {record['mass_on_bounds']:.1%} on them" * (record["mass_on_bounds"] > 5e-4)
    return output.aligned([*rows, ["bounds", f"{ranges} {record['unit']}".rstrip() + on_bounds]])


def _means(record: dict[str, Any]) -> Iterator[list[str]]:
    for axis, (name, is_log) in enumerate(zip(record["names"], record["log"], strict=True)):
        kind = "log mean" if is_log else "mean"
        value = np.ravel(record[kind.replace(" ", "_")])[axis]
        yield [f"{kind} {name}", f"{value:.4g} {record['unit']}"]


def _noise(sigma: float | None, unit: str, options: Namespace) -> str:
    if sigma is None:
        return "as in its column"
    times = {"relative": "times the mean", "poisson": "times the root of the mean"}
    origin = "(estimated)" if options.sigma is None else "(given)"
    return " ".join(filter(None, [f"{sigma:.4g}", times.get(options.noise, unit), origin]))


def _with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit and not name.rstrip(")]").endswith(unit) else name


def _write_atoms(path: Path, fitted: list[tuple[Curve, pmf.Fit]], is_batch: bool) -> None:
    origin = ["file", "column"] * is_batch
    rows = (
        [*[curve.source.name, curve.name] * is_batch, *np.ravel(node).tolist(), w, w * fit.scale]
        for curve, fit in fitted
        for node, w in zip(fit.measure.nodes, fit.measure.weights.tolist(), strict=True)
    )
    output.write_csv(path, [*origin, *fitted[0][1].names, "weight", "amplitude"], rows)


def _draw(path: Path, fitted: list[tuple[Curve, pmf.Fit]], model: str) -> list[str]:
    from fastest import plot

    drawn = fitted[:_MOST_DRAWN]
    with output.figure(path, len(drawn), 2) as axes:
        for (curve, fit), (left, right) in zip(drawn, axes, strict=True):
            top, strip = plot.fit(fit, ax=left).child_axes
            top.title.set(**output.verbatim(Path(curve.source.name).name))
            top.yaxis.label.set(**output.verbatim(_with_unit(curve.name, curve.unit_of("v"))))
            if len(curve.columns["t"]) == 1:
                label = _with_unit(curve.name_of("t"), curve.unit_of("t"))
                strip.xaxis.label.set(**output.verbatim(label))
            plot.measure(fit.measure.marginal(0) if len(fit.log) > 2 else fit, ax=right)
            label = _with_unit(fit.names[0], _parameter_unit(curve, model))
            right.xaxis.label.set(**output.verbatim(label))
    return [f"{path} shows the first {len(drawn)} fits"] if len(drawn) < len(fitted) else []
