"""`fastest fit`."""

from __future__ import annotations

import warnings
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import fastest
from fastest._cli import fit_report, models, output
from fastest._cli.curves import Curve, find_curves
from fastest._cli.fit_report import Found
from fastest._cli.inputs import read
from fastest._cli.settings import given, one_or_all, running

_REJECTED = (
    "a test at this level rejects every mixture. The model, the bounds or the noise may be wrong; "
    "if all are right this is chance, and a higher --level helps"
)


def run(options: Namespace) -> output.Report:
    output.check_outputs(options, filter(None, [*options.files, options.model.file]))
    settings = _settings(options)
    curves, notes = _read_curves(options)
    with models.loaded(options.model) as model:
        results = _fit_all(model, curves, settings, options)
    return fit_report.report(curves, results, notes, options)


def _settings(options: Namespace) -> dict[str, Any]:
    if options.sigma is not None and options.sigma_column:
        raise ValueError("--sigma and --sigma-column cannot both be given; choose one")
    settings = given(options, "bounds", "log", "nodes", "smoothing", "scale", "baseline")
    settings |= given(options, "sigma", "noise", "vectorized", "solver")
    settings["grid"] = one_or_all(options.grid)
    if options.log_axes:
        count = len(options.bounds or [None])
        if max(options.log_axes) > count or options.log is not None:
            raise ValueError(f"--log-axes takes the place of --log, and counts from 1 to {count}")
        settings["log"] = [axis + 1 in options.log_axes for axis in range(count)]
    return settings


def _read_curves(options: Namespace) -> tuple[list[Curve], list[str]]:
    curves, notes = [], []
    for path in options.files:
        source = read(path, options)
        found, remarks = find_curves(source, options)
        curves += found
        notes += source.notes + remarks
    return curves, notes


def _fit_all(
    model: Callable[..., Any], curves: list[Curve], settings: dict[str, Any], options: Namespace
) -> list[Found | str]:
    """Each curve's fit, or why it has none."""
    results: dict[int, Found | str] = {}
    with running(options) as where, warnings.catch_warnings():
        # The report gives each fit's own notes, under its name.
        warnings.filterwarnings("ignore", category=RuntimeWarning, module=r"fastest\._cli")
        if len(curves) == 1 and not (options.checkpoint or options.scheduler):
            (curve,) = curves
            own = _with_sigma(settings, curve)
            fit = fastest.pmf.fit(model, curve.t, curve.v, **own, workers=options.workers)
            return _with_intervals(fit, [fit], options)
        for number, members in enumerate(_batches(curves), 1):
            first, data = curves[members[0]], [curves[k].v for k in members]
            if options.checkpoint:
                where["checkpoint"] = options.checkpoint / f"batch-{number}"
            fits = fastest.pmf.fit_many(
                model, first.t, data, **_with_sigma(settings, first), **where
            )
            each = [error or fits[i] for i, error in enumerate(fits.errors)]
            results |= zip(members, _with_intervals(fits, each, options), strict=True)
    return [results[k] for k in range(len(curves))]


def _with_intervals(
    whole: fastest.pmf.Fit | fastest.pmf.Fits, each: list[fastest.pmf.Fit | str], options: Namespace
) -> list[Found | str]:
    """The bounds come from the `whole` batch at once, which shares most of their work."""
    logs = next((fit.log for fit in each if not isinstance(fit, str)), ())
    ends, why = np.full((len(each), 2, len(logs)), np.nan), _REJECTED
    try:
        for axis, is_log in enumerate(logs if options.intervals else ()):
            ends[:, :, axis] = np.transpose(_mean_interval(whole, axis, is_log, options.level))
    except ValueError as error:
        why = str(error)
    lacking = np.isnan(ends).any(axis=(1, 2)) & options.intervals
    note = f"the mean has no bounds: {why}"
    return [
        fit if isinstance(fit, str) else Found(fit, interval, fit.notes + (note,) * int(lacks))
        for fit, interval, lacks in zip(each, ends, lacking, strict=True)
    ]


def _mean_interval(
    whole: fastest.pmf.Fit | fastest.pmf.Fits, axis: int, is_log: bool, level: float
) -> Any:
    if is_log:
        return np.exp(whole.interval(lambda *params: np.log(params[axis]), level))
    return whole.interval(lambda *params: params[axis], level)


def _with_sigma(settings: dict[str, Any], curve: Curve) -> dict[str, Any]:
    return settings if curve.sigma is None else {**settings, "sigma": curve.sigma}


def _batches(curves: list[Curve]) -> Iterator[list[int]]:
    """The curves that share their regressors and noise, and so most of the work."""
    batches = defaultdict(list)
    for k, curve in enumerate(curves):
        batches[curve.t.tobytes(), None if curve.sigma is None else curve.sigma.tobytes()].append(k)
    yield from batches.values()
