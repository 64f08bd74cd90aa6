"""What --out, --summary, --save and --plot write."""

from __future__ import annotations

import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import fastest
from fastest._cli import output
from fastest._cli.fit.fitting import Found, Results
from fastest._cli.fit.summary import Record, means, range_name

_MOST_DRAWN = 12


def write(results: Results, records: list[Record], options: Namespace) -> list[str]:
    """It returns notes."""
    pairs = zip(results.each, records, strict=True)
    fitted, notes = [(found, record) for found, record in pairs if isinstance(found, Found)], []
    if options.summary:
        _write_summary(options.summary, records)
    if options.out and fitted:
        _write_atoms(options.out, fitted, is_batch=len(records) > 1)
    if options.save and fitted:
        notes += _save(options.save, [fitted[0][0].fit] if len(records) == 1 else results.batches)
    if options.plot and fitted:
        notes += _draw(options.plot, fitted, options)
    return notes


def _write_summary(path: Path, records: list[Record]) -> None:
    rows = [_summary_row(record) for record in records]
    header = [*max(rows, key=len)]
    output.write_summary(path, header, (map(row.get, header) for row in rows))


def _summary_row(record: Record) -> dict[str, Any]:
    row = {"file": record["file"], "column": record["name"], "sweep": record["sweep"]}
    if "error" in record:
        return row | {"adequate": False, "notes": record["error"]}
    row |= {name: record[name] for name in ("n", "t0", "scale", "unit")}
    figures = {
        f"{kind} {name}" if len(record["names"]) > 1 else kind: values
        for kind, name, values in means(record)
    }
    for part in record["fractions"]:
        figures[f"fraction {range_name(*part['range'])}"] = (part["fraction"], *part["interval"])
    for name, values in figures.items():
        for end, value in zip(("", "_low", "_high"), values, strict=True):
            row[name.replace(" ", "_") + end] = value
    for name, ends in zip(record["names"], record["assumed_range"], strict=True):
        row[f"assumed_{name}_low"], row[f"assumed_{name}_high"] = ends
    for name, value in record["nuisance"].items():
        low, high = record["nuisance_intervals"].get(name, (np.nan, np.nan))
        row |= {
            f"nuisance_{name}": value,
            f"nuisance_{name}_low": low,
            f"nuisance_{name}_high": high,
        }
    row |= {name: record[name] for name in ("sigma", "rss", "adequate")}
    return row | {"notes": " | ".join(record["notes"])}


def _write_atoms(path: Path, fitted: list[tuple[Found, Record]], is_batch: bool) -> None:
    first, origin = fitted[0][0].fit, {"file": "file", "column": "name"} if is_batch else {}
    if any(record["sweep"] for _, record in fitted):
        origin["sweep"] = "sweep"
    header = [*origin, *first.names, "weight", "amplitude", *["density"] * bool(first.smoothing)]
    rows = (
        [record[key] for key in origin.values()] + atom
        for found, record in fitted
        for atom in _atoms(found.fit, record["scale"])
    )
    output.write_csv(path, header, rows)


def _atoms(fit: fastest.pmf.Fit, scale: float) -> list[list[float]]:
    law, density = fit.measure, [] if fit.density is None else [fit.density.ravel()]
    return np.column_stack([law.nodes, law.weights, scale * law.weights, *density]).tolist()


def _save(path: Path, batches: list[Any]) -> list[str]:
    """A `Fits` has one t, so curves with other times go to further files."""
    paths = [path, *(path.with_stem(f"{path.stem}-{k + 1}") for k in range(1, len(batches)))]
    for batch, its_path in zip(batches, paths, strict=True):
        batch.save(its_path)
    if len(paths) == 1:
        return []
    return [
        f"the curves have {len(paths)} sets of times, t0 or sigma, which are saved in order of "
        f"appearance, from {path} to {paths[-1]}"
    ]


def _draw(path: Path, fitted: list[tuple[Found, Record]], options: Namespace) -> list[str]:
    drawn = fitted[:_MOST_DRAWN]
    width = 2 if np.iscomplexobj(drawn[0][0].part.v) else 1  # A spectrum has a Nyquist view too.
    with output.figure(path, len(drawn), 3 if options.intervals else 2, width) as axes:
        for (found, _), row in zip(drawn, axes, strict=True):
            _draw_data(found, row[0], options)
        count = 1 if options.is_global else len(drawn)  # Of distributions
        for (found, record), row in zip(drawn[:count], axes[:count, 1:], strict=True):
            _draw_measure(found, row, options.level)
            for ax in row:
                label = output.with_unit(found.fit.names[0], record["unit"])
                ax.xaxis.label.set(**output.verbatim(label))
        for ax in axes[count:, 1:].flat:
            ax.remove()
    return [f"{path} shows the first {len(drawn)} curves"] if len(drawn) < len(fitted) else []


def _draw_data(found: Found, ax: Any, options: Namespace) -> None:
    curve = found.curve
    top, strip = fastest.plot.fit(found.part, ax=ax).child_axes  # type: ignore[arg-type, unused-ignore]
    title = Path(curve.source.name).name + (f", sweep {curve.sweep}" if curve.sweep else "")
    top.title.set(**output.verbatim(title))
    name = "real and imaginary parts" if options.model.name == "debye" else curve.name
    top.yaxis.label.set(**output.verbatim(output.with_unit(name, curve.v_unit)))
    if len(curve.columns.t) == 1 and not options.dt:  # That turns channels into times.
        name = "frequency" if curve.t_unit == "Hz" else curve.name_of(curve.columns.t)
        strip.xaxis.label.set(**output.verbatim(output.with_unit(name, curve.t_unit)))


def _draw_measure(found: Found, axes: list[Any], level: float) -> None:
    """On the first axes; and on any second, its CDF within its confidence band."""
    fit = found.fit
    shown = fit.measure.marginal(0) if len(fit.log) > 2 else fit
    fastest.plot.measure(shown, "density" if fit.smoothing else "atoms", ax=axes[0])
    for ax in axes[1:]:
        if np.isnan(found.bounded.means).any():
            fastest.plot.measure(fit, "cdf", axis=0, ax=ax).set_title("No band: see the warning")
        else:
            # What a band warns of, the bounds on the mean have met already.
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                fastest.plot.band(fit, level=level, ax=ax)
