"""From curves to their fits."""

from __future__ import annotations

import warnings
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import fastest
from fastest._cli.fit.bounds import Bounded, bounded
from fastest._cli.fit.curve import Curve
from fastest._cli.settings import given, one_or_all, running

if TYPE_CHECKING:
    from fastest.pmf._result.nuisance import SetFit

_OF_EACH_SET = ("sigma", "noise", "robust", "scale", "baseline", "vectorized")  # Of `Data`


class Found(NamedTuple):
    curve: Curve
    fit: fastest.pmf.Fit
    part: fastest.pmf.Fit | SetFit  # What the fit says of this curve. It differs with --global.
    bounded: Bounded


class Failed(NamedTuple):
    curve: Curve
    error: str


class Results(NamedTuple):
    each: list[Found | Failed]  # In the order of the curves
    batches: list[fastest.pmf.Fit | fastest.pmf.Fits]  # As the library gave them


def settings(options: Namespace) -> dict[str, Any]:
    """The library's arguments that are the same for all curves."""
    has_own_origin = options.response or options.t[1:] or options.model.name == "debye"
    if options.t0 is not None and has_own_origin:
        raise ValueError("--t0 needs one column of times, and no --response, which sets the origin")
    if options.sigma is not None and options.sigma_column:
        raise ValueError("--sigma and --sigma-column cannot both be given; choose one")
    if options.is_global and (options.checkpoint or options.scheduler):
        raise ValueError("--global is one fit, which --checkpoint and --scheduler cannot divide")
    if options.own_nuisance and not options.is_global:
        raise ValueError("--own-nuisance is for --global; without that, give --nuisance")
    found = given(options, "bounds", "log", "nodes", "smoothing", "scale", "baseline")
    found |= given(options, "sigma", "noise", "robust", "nuisance", "vectorized", "solver")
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
    with warnings.catch_warnings():
        # The report gives each fit's own notes, under its name.
        warnings.filterwarnings("ignore", category=RuntimeWarning, module=r"fastest\._cli")
        return (_together if options.is_global else _apart)(model, curves, shared, options)


def _apart(
    model: Callable[..., Any], curves: list[Curve], shared: dict[str, Any], options: Namespace
) -> Results:
    each: dict[int, Found | Failed] = {}
    batches, errors = [], []
    whole: fastest.pmf.Fit | fastest.pmf.Fits
    with running(options) as where:
        for number, members in enumerate(_alike(curves), 1):
            batch = [curves[k] for k in members]
            first, own = batch[0], _with_own(shared, batch[0])
            if options.checkpoint:
                where["checkpoint"] = options.checkpoint / f"batch-{number}"
            try:
                if len(curves) == 1 and not (options.checkpoint or options.scheduler):
                    whole = fastest.pmf.fit(model, first.t, first.v, **own)
                else:
                    values = [curve.v for curve in batch]
                    whole = fastest.pmf.fit_many(model, first.t, values, **own, **where)
            except ValueError as error:  # One file's times may be at fault, and spare the others.
                errors.append(error)
                each |= {k: Failed(curves[k], str(error)) for k in members}
            else:
                batches.append(whole)
                each |= zip(members, _outcomes(whole, batch, options), strict=True)
    if not batches:
        raise errors[0]
    return Results([each[k] for k in range(len(curves))], batches)


def _together(
    model: Callable[..., Any], curves: list[Curve], shared: dict[str, Any], options: Namespace
) -> Results:
    if len(units := {curve.t_unit for curve in curves} - {""}) > 1:
        raise ValueError(f"--global needs t in one unit, not in {' and '.join(sorted(units))}")
    rows = {name: value for name, value in shared.items() if name in _OF_EACH_SET}
    common = {name: value for name, value in shared.items() if name not in _OF_EACH_SET}
    sets = [
        fastest.pmf.Data(model, c.t, c.v, nuisance=options.own_nuisance, **_with_own(rows, c))
        for c in curves
    ]
    fit = fastest.pmf.fit_global(sets, **common)
    (bounds,) = bounded(fit, fit.log, options)
    return Results([Found(c, fit, fit.parts[k], bounds) for k, c in enumerate(curves)], [fit])


def _with_own(shared: dict[str, Any], curve: Curve) -> dict[str, Any]:
    return shared | {"t0": curve.t0} | ({} if curve.sigma is None else {"sigma": curve.sigma})


def _outcomes(
    whole: fastest.pmf.Fit | fastest.pmf.Fits, curves: list[Curve], options: Namespace
) -> list[Found | Failed]:
    if isinstance(whole, fastest.pmf.Fit):
        return [Found(curves[0], whole, whole, *bounded(whole, whole.log, options))]
    fits = {k: whole[k] for k, error in enumerate(whole.errors) if not error}
    bounds = bounded(whole, fits[min(fits)].log, options) if fits else []
    return [
        Found(curve, fits[k], fits[k], bounds[k]) if k in fits else Failed(curve, whole.errors[k])
        for k, curve in enumerate(curves)
    ]


def _alike(curves: list[Curve]) -> list[list[int]]:
    """The curves that share their regressors and noise, and so most of the work."""
    batches = defaultdict(list)
    for k, curve in enumerate(curves):
        sigma = None if curve.sigma is None else curve.sigma.tobytes()
        batches[curve.t.tobytes(), curve.t0, sigma].append(k)
    return list(batches.values())
