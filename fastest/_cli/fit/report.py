"""Each curve's result as a record, which --json prints and the summaries draw on."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import numpy as np

from fastest._cli import output
from fastest._cli.fit import files
from fastest._cli.fit.bounds import ranges
from fastest._cli.fit.curve import Curve
from fastest._cli.fit.fitting import Failed, Found, Results
from fastest._cli.fit.summary import summarise
from fastest._cli.messages import in_command_terms
from fastest._cli.values import RELAXATIONS

_COPIED = (
    *("n", "t0", "rss", "scale", "baseline", "phase", "objective", "gap", "converged"),
    *("adequate", "mass_on_bounds", "bounds", "log", "names", "density"),
)


def report(results: Results, notes: list[str], options: Namespace) -> output.Report:
    count, records, summary, failed = len(results.each), [], [], []
    for result in results.each:
        curve, record = result.curve, _origin(result.curve)
        if isinstance(result, Failed):
            record["error"] = in_command_terms(result.error, options)
            failed.append(f"{curve.title}: {result.error}")
        else:
            record |= _record(result, options)
            notes += [f"{curve.title}: " * (count > 1) + note for note in record["notes"]]
        records.append(record)
        summary += ["", *summarise(record, curve, options)]
    notes += files.write(results, records, options)
    data = {"fits": records} if count > 1 else records[0]
    failure = f"{len(failed)} of {count} curves failed; {failed[0]}" if failed else ""
    return output.Report(data, summary[1:], notes, failure)


def _origin(curve: Curve) -> dict[str, Any]:
    return {
        "file": curve.source.name,
        "name": curve.name,
        "sweep": curve.sweep or None,
        "columns": {role: [k + 1 for k in found] for role, found in curve.roles.items()},
        "lines": [curve.lines.min(), curve.lines.max()],
        "conversions": curve.conversions,
    }


def _record(found: Found, options: Namespace) -> dict[str, Any]:
    fit, (means, fractions, _) = found.fit, found.bounded
    # Nodes that the user listed need not be neighbours on a grid.
    law, peaks = fit.measure, fit.measure if options.nodes and not fit.smoothing else fit.peaks()
    return {
        **{name: getattr(fit, name) for name in _COPIED},
        "sigma": None if np.ndim(fit.sigma) else fit.sigma,
        "smoothing": fit.smoothing.weight if fit.smoothing else None,
        "unit": _parameter_unit(found.curve.t_unit, options.model.name),
        "nodes": law.nodes,
        "weights": law.weights,
        "peaks": {"nodes": peaks.nodes, "weights": peaks.weights},
        "mean": law.mean(),
        "log_mean": np.where(fit.log, means[0], np.nan).squeeze(),
        "level": options.level,
        "interval": means[1:].squeeze(),
        "fractions": [
            {"range": ends, "fraction": column[0], "interval": column[1:]}
            for ends, column in zip(ranges(options.cutoffs), fractions.T, strict=True)
        ],
        "notes": [in_command_terms(note, options) for note in found.notes + _rise(found, options)],
    }


def _rise(found: Found, options: Namespace) -> tuple[str, ...]:
    """The likeliest cause of a decay's misfit, if its data start well below their peak."""
    curve = found.curve
    if found.fit.adequate or options.model.name != "decay" or options.response:
        return ()
    if (
        curve.t0 is not None
        or not np.abs(curve.v[curve.t.argmin()]) < np.nanmax(np.abs(curve.v)) / 2
    ):
        return ()
    return (
        f"the data rise until t = {curve.peak():g}; after a pulse, give `t0='peak'` or `response`",
    )


def _parameter_unit(t_unit: str, model: str) -> str:
    if model == "debye" and t_unit:
        return "s" if t_unit == "Hz" else f"1/{t_unit}"
    return t_unit if model in RELAXATIONS else ""
