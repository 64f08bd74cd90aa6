"""Each curve's result as a record, which --json prints and the summaries draw on."""

from __future__ import annotations

from argparse import Namespace

import numpy as np

from fastest._cli import output
from fastest._cli.fit import files
from fastest._cli.fit.bounds import nuisance_intervals, ranges
from fastest._cli.fit.curve import Curve
from fastest._cli.fit.fitting import Failed, Found, Results
from fastest._cli.fit.summary import Record, summarise_each, summarise_global
from fastest._cli.messages import in_command_terms
from fastest._cli.values import RELAXATIONS

_OF_CURVE = ("n", "t0", "rss", "scale", "baseline", "phase", "gamma", "adequate", "nuisance")
_OF_FIT = ("objective", "gap", "converged", "mass_on_bounds", "bounds", "log", "names", "density")
_LATE = 2  # Mean steps after t = 0. Echoes and log-spaced times start sooner.
_OF_ALL_CURVES = ("n", "rss", "adequate", "nuisance")


def report(results: Results, notes: list[str], options: Namespace) -> output.Report:
    count, first = len(results.each), results.each[0]
    curves = [result.curve for result in results.each]
    parts = [_origin(result.curve) | _of_curve(result, options) for result in results.each]
    if options.is_global and isinstance(first, Found):
        shared = _of_fit(first, options)
        records = [_merged(part, shared) for part in parts]
        data = shared | {name: getattr(first.fit, name) for name in _OF_ALL_CURVES}
        data["nuisance_intervals"] = nuisance_intervals(first.fit, options)
        data["parts"], noted = parts, parts
        notes += shared["notes"]
        lines = summarise_global(data, curves, options)
    else:
        noted = records = [
            _merged(part, _of_fit(result, options)) if isinstance(result, Found) else part
            for part, result in zip(parts, results.each, strict=True)
        ]
        data = {"fits": records} if count > 1 else records[0]
        lines = summarise_each(records, curves, options)
    failed = []
    for curve, record in zip(curves, noted, strict=True):
        notes += [f"{curve.title}: " * (count > 1) + note for note in record.get("notes", [])]
        if "error" in record:
            failed.append(f"{curve.title}: {record['error']}")
    notes += files.write(results, records, options)
    failure = f"{len(failed)} of {count} curves failed; {failed[0]}" if failed else ""
    return output.Report(data, lines, notes, failure)


def _merged(of_curve: Record, of_fit: Record) -> Record:
    return of_curve | of_fit | {"notes": of_fit["notes"] + of_curve["notes"]}


def _origin(curve: Curve) -> Record:
    return {
        "file": curve.source.name,
        "name": curve.name,
        "sweep": curve.sweep or None,
        "columns": {role: [k + 1 for k in found] for role, found in curve.roles.items()},
        "lines": [curve.lines.min(), curve.lines.max()],
        "conversions": curve.conversions,
    }


def _of_curve(result: Found | Failed, options: Namespace) -> Record:
    if isinstance(result, Failed):
        return {"error": in_command_terms(result.error, options)}
    part, notes = result.part, _wrong_origin(result, options)
    common = result.fit.nuisance if options.is_global else ()
    return {
        **{name: getattr(part, name) for name in _OF_CURVE},
        "sigma": None if np.ndim(part.sigma) else part.sigma,
        "nuisance_intervals": nuisance_intervals(part, options, but=common),
        "outliers": np.unique(result.curve.lines[part.outliers]),
        "notes": [in_command_terms(note, options) for note in notes],
    }


def _of_fit(found: Found, options: Namespace) -> Record:
    fit, (means, fractions, assumed_range, remarks) = found.fit, found.bounded
    # Nodes that the user listed need not be neighbours on a grid.
    law, peaks = fit.measure, fit.measure if options.nodes and not fit.smoothing else fit.peaks()
    return {
        **{name: getattr(fit, name) for name in _OF_FIT},
        "smoothing": fit.smoothing.weight if fit.smoothing else None,
        "unit": _parameter_unit(found.curve.t_unit, options.model.name),
        "nodes": law.nodes,
        "weights": law.weights,
        "peaks": {"nodes": peaks.nodes, "weights": peaks.weights},
        "mean": law.mean(),
        "log_mean": np.where(fit.log, means[0], np.nan).squeeze(),
        "level": options.level,
        "interval": means[1:].squeeze(),
        "assumed_range": assumed_range,
        "fractions": [
            {"range": ends, "fraction": column[0], "interval": column[1:]}
            for ends, column in zip(ranges(options.cutoffs), fractions.T, strict=True)
        ],
        "notes": [in_command_terms(note, options) for note in fit.notes + remarks],
    }


def _wrong_origin(found: Found, options: Namespace) -> tuple[str, ...]:
    """The likeliest cause of a misfit, if a decay starts well below its peak, or a curve late."""
    curve, name, t = found.curve, options.model.name, found.curve.t
    if found.part.adequate or curve.t0 is not None or options.response or t.ndim > 1:
        return ()
    if name == "decay" and abs(curve.v[t.argmin()]) < np.nanmax(np.abs(curve.v)) / 2:
        mend = "after a pulse, give `t0='peak'` or `response`"
        return (f"the data rise until t = {curve.peak():.12g}; {mend}",)
    is_late = name in ("decay", "recovery") and t.min() > _LATE * np.ptp(t) / len(np.unique(t))
    if is_late or (name == "logistic" and t.min() > 0):
        return (f"the model starts at t = 0; if the curve began later, give `t0={t.min():.15g}`",)
    return ()


def _parameter_unit(t_unit: str, model: str) -> str:
    if model == "debye" and t_unit:
        return "s" if t_unit in ("Hz", "1/s") else f"1/{t_unit}"
    return t_unit if model in RELAXATIONS else ""
