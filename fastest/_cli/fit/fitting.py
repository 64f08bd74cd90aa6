"""From curves to their fits."""

from __future__ import annotations

import warnings
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import fastest
from fastest._cli.fit.bounds import Bounded, bounded
from fastest._cli.fit.curve import Curve
from fastest._cli.fit.signs import with_right_signs
from fastest._cli.settings import given, one_or_all, running


class Found(NamedTuple):
    curve: Curve
    fit: fastest.pmf.Fit
    bounded: Bounded

    @property
    def notes(self) -> tuple[str, ...]:
        return self.curve.notes + self.fit.notes + self.bounded.notes


class Failed(NamedTuple):
    curve: Curve
    error: str


class Results(NamedTuple):
    each: list[Found | Failed]  # In the order of the curves
    batches: list[fastest.pmf.Fit | fastest.pmf.Fits]  # As the library gave them


def settings(options: Namespace) -> dict[str, Any]:
    """The library's arguments that are the same for all curves."""
    if options.sigma is not None and options.sigma_column:
        raise ValueError("--sigma and --sigma-column cannot both be given; choose one")
    if options.t0 is not None and (
        options.response or options.t[1:] or options.model.name == "debye"
    ):
        raise ValueError("--t0 needs one column of times, and no --response, which sets the origin")
    found = given(options, "bounds", "log", "nodes", "smoothing", "scale", "baseline")
    found |= given(options, "sigma", "noise", "vectorized", "solver")
    found["grid"] = one_or_all(options.grid)
    if options.log_axes:
        count = len(options.bounds or [None])
        if max(options.log_axes) > count or options.log is not None:
            raise ValueError(f"--log-axes takes the place of --log, and counts from 1 to {count}")
        found["log"] = [axis + 1 in options.log_axes for axis in range(count)]
    return found


def fit_all(
    model: Callable[..., Any], curves: list[Curve], shared: dict[str, Any], options: Namespace
) -> Results:
    each: dict[int, Found | Failed] = {}
    batches = []
    whole: fastest.pmf.Fit | fastest.pmf.Fits
    with running(options) as where, warnings.catch_warnings():
        # The report gives each fit's own notes, under its name.
        warnings.filterwarnings("ignore", category=RuntimeWarning, module=r"fastest\._cli")
        for number, members in enumerate(_alike(curves), 1):
            batch = with_right_signs(model, options.model.name, [curves[k] for k in members])
            first = batch[0]
            own = {**shared, "t0": first.t0}
            if first.sigma is not None:
                own["sigma"] = first.sigma
            if options.checkpoint:
                where["checkpoint"] = options.checkpoint / f"batch-{number}"
            if len(curves) == 1 and not (options.checkpoint or options.scheduler):
                whole = fastest.pmf.fit(model, first.t, first.v, **own, workers=options.workers)
            else:
                whole = fastest.pmf.fit_many(model, first.t, [c.v for c in batch], **own, **where)
            batches.append(whole)
            each |= zip(members, _outcomes(whole, batch, options), strict=True)
    return Results([each[k] for k in range(len(curves))], batches)


def _outcomes(
    whole: fastest.pmf.Fit | fastest.pmf.Fits, curves: list[Curve], options: Namespace
) -> list[Found | Failed]:
    if isinstance(whole, fastest.pmf.Fit):
        return [Found(curves[0], whole, *bounded(whole, whole.log, options))]
    fits = {k: whole[k] for k, error in enumerate(whole.errors) if not error}
    bounds = bounded(whole, fits[min(fits)].log, options) if fits else []
    return [
        Found(curve, fits[k], bounds[k]) if k in fits else Failed(curve, whole.errors[k])
        for k, curve in enumerate(curves)
    ]


def _alike(curves: list[Curve]) -> list[list[int]]:
    """The curves that share their regressors and noise, and so most of the work."""
    batches = defaultdict(list)
    for k, curve in enumerate(curves):
        sigma = None if curve.sigma is None else curve.sigma.tobytes()
        batches[curve.t.tobytes(), curve.t0, sigma].append(k)
    return list(batches.values())
