"""Fits as records, as CSV and as a figure."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fastest
from fastest._cli import output
from fastest._cli.curves import Curve
from fastest._cli.fit_summary import summarise
from fastest._cli.values import RELAXATIONS
from fastest._types import Floats

_MOST_DRAWN = 12
_PERIODS = {"hz": "s", "khz": "ms"}
_COPIED = (
    *("n", "rss", "scale", "baseline", "phase", "objective", "gap", "converged", "adequate"),
    *("mass_on_bounds", "bounds", "log", "names", "density"),
)


class Found(NamedTuple):
    """A fit, with (low, high) for each parameter's mean, or log mean on a log axis."""

    fit: fastest.pmf.Fit
    interval: Floats
    notes: tuple[str, ...]


def report(
    curves: list[Curve], results: list[Found | str], notes: list[str], options: Namespace
) -> output.Report:
    is_batch, records, summary, fitted, failed = len(curves) > 1, [], [], [], []
    for curve, result in zip(curves, results, strict=True):
        record = _origin(curve)
        if isinstance(result, str):
            record["error"] = result
            failed.append(f"{curve.title}: {result}")
        else:
            record |= _record(result.fit, _parameter_unit(curve, options.model.name), options)
            record["interval"] = result.interval.squeeze()
            notes += [f"{curve.title}: " * is_batch + note for note in result.notes]
            fitted.append((curve, result.fit))
        records.append(record)
        summary += ["", *summarise(record, curve, options)]
    if options.out and fitted:
        _write_atoms(options.out, fitted, is_batch)
    if options.plot and fitted:
        notes += _draw(options.plot, fitted, options.model.name)
    data = {"fits": records} if is_batch else records[0]
    failure = f"{len(failed)} of {len(curves)} curves failed; {failed[0]}" if failed else ""
    return output.Report(data, summary[1:], notes, failure)


def _origin(curve: Curve) -> dict[str, Any]:
    return {
        "file": curve.source.name,
        "name": curve.name,
        "columns": {role: [k + 1 for k in found] for role, found in curve.columns.items()},
        "lines": curve.source.span(curve.rows),
    }


def _record(fit: fastest.pmf.Fit, unit: str, options: Namespace) -> dict[str, Any]:
    # Nodes that the user listed need not be neighbours on a grid.
    law, peaks = fit.measure, fit.measure if options.nodes and not fit.smoothing else fit.peaks()
    nodes = law.nodes.reshape(len(law.weights), -1).T
    log_means = [
        np.exp(law.weights @ np.log(x)) if is_log else None
        for x, is_log in zip(nodes, fit.log, strict=True)
    ]
    return {
        **{name: getattr(fit, name) for name in _COPIED},
        "sigma": None if np.ndim(fit.sigma) else fit.sigma,
        "smoothing": fit.smoothing.weight if fit.smoothing else None,
        "unit": unit,
        "nodes": law.nodes,
        "weights": law.weights,
        "peaks": {"nodes": peaks.nodes, "weights": peaks.weights},
        "mean": law.mean(),
        "log_mean": log_means if law.nodes.ndim > 1 else log_means[0],
        "level": options.level,
    }


def _parameter_unit(curve: Curve, model: str) -> str:
    unit = curve.unit_of("t") if model in RELAXATIONS else ""
    if model == "debye":
        return _PERIODS.get(unit.lower(), f"1/{unit}") if unit else ""
    return unit


def _write_atoms(path: Path, fitted: list[tuple[Curve, fastest.pmf.Fit]], is_batch: bool) -> None:
    first = fitted[0][1]
    header = ["file", "column"] * is_batch + [*first.names, "weight", "amplitude"]
    rows = (
        [output.inert(curve.source.name), output.inert(curve.name)] * is_batch + atom
        for curve, fit in fitted
        for atom in _atoms(fit).tolist()
    )
    output.write_csv(path, header + ["density"] * bool(first.smoothing), rows)


def _atoms(fit: fastest.pmf.Fit) -> Floats:
    law, density = fit.measure, [] if fit.density is None else [fit.density.ravel()]
    return np.column_stack([law.nodes, law.weights, fit.scale * law.weights, *density])


def _draw(path: Path, fitted: list[tuple[Curve, fastest.pmf.Fit]], model: str) -> list[str]:
    drawn = fitted[:_MOST_DRAWN]
    with output.figure(path, len(drawn), 2) as axes:
        for (curve, fit), (left, right) in zip(drawn, axes, strict=True):
            top, strip = fastest.plot.fit(fit, ax=left).child_axes
            top.title.set(**output.verbatim(Path(curve.source.name).name))
            top.yaxis.label.set(**output.verbatim(output.with_unit(curve.name, curve.unit_of("v"))))
            if len(curve.columns["t"]) == 1:
                label = output.with_unit(curve.name_of("t"), curve.unit_of("t"))
                strip.xaxis.label.set(**output.verbatim(label))
            shown = fit.measure.marginal(0) if len(fit.log) > 2 else fit
            fastest.plot.measure(shown, "density" if fit.smoothing else "atoms", ax=right)
            label = output.with_unit(fit.names[0], _parameter_unit(curve, model))
            right.xaxis.label.set(**output.verbatim(label))
    return [f"{path} shows the first {len(drawn)} fits"] if len(drawn) < len(fitted) else []
