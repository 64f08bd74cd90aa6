"""The pickled fits of 0.1.0 and b0fd5f7, and their checkpoints of `fit_many`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from fastest import _run
from fastest._run.checkpoint import Checkpoint, Folder
from fastest._store import State
from fastest._types import Values
from fastest.pmf._estimate.chunks import collected, fit_batch
from fastest.pmf._estimate.curves import Curves
from fastest.pmf._estimate.estimate import estimate
from fastest.pmf._estimate.estimates import Estimates, failed
from fastest.pmf._estimate.identity import another_function, described_sigma
from fastest.pmf._estimate.smoothing import packed, packed_width
from fastest.pmf._problem.baseline import Baseline
from fastest.pmf._problem.data import DataSet
from fastest.pmf._problem.domain import Domain
from fastest.pmf._problem.moments import Moments
from fastest.pmf._problem.noise import Noise
from fastest.pmf._problem.problem import Problem
from fastest.pmf._result.notes import drifting_phase, notes_of
from fastest.pmf._result.outcome import Outcome
from fastest.pmf._weights.matrix import evenly_spaced
from fastest.pmf.models._model import as_model

_ESTIMATES = (
    *("sizes", "scale", "coefficients", "phase", "sigma", "rss", "objective", "gap", "converged"),
    *("misfit", "mass_on_bounds", "unseen", "evaluations", "smoothing"),
    *("nodes", "weights", "places"),
)
_WITNESSES = 8  # Saved fits that are computed again, to show that the functions are the same.
_OTHER_NODES = 64  # Enough to outweigh a fit's own in a solver's choice of steps.
_LEAST_CHANGE = 1e-6  # In the residuals' length, over the data's. Versions differ by less.
_ERROR_MARGIN = 10.0  # A model with an error of its own may differ by this many times that.


def _fit(old: State) -> State:
    """It held only the part of its data that was in phase."""
    setup, v, measure = old["_setup"], old["v"], old["measure"]
    problem = _problem(setup, v[None])
    held = np.flatnonzero(measure.weights)
    row = {name: old.get(name, old.get(f"_{name}")) for name in _ESTIMATES}
    row |= {
        "errors": "",
        "sizes": len(held),
        "sigma": np.nan if setup.noise.level else old["sigma"],
    }
    width = packed_width(problem.smoothing)
    row["smoothing"] = packed(old["smoothing"], width) if width else np.empty(0)
    arrays = {name: np.array([value]) for name, value in row.items()} | {
        "nodes": measure.nodes.reshape(len(measure.weights), -1)[held],
        "weights": measure.weights[held],
        "places": held * (setup.fixed is not None),
    }
    outcome = Outcome(problem, Curves(v.reshape(1, -1)), _estimates(problem, [arrays]))
    drift = drifting_phase(np.nansum(abs(v) ** 2), old["_out_of_phase"], old["rss"])
    notes = notes_of(outcome) + ((drift,) if drift else ())
    return outcome.state() | {
        "means": [old["_fitted"]] if "_fitted" in old else None,
        "notes": notes,
    }


def _fits(old: State) -> State:
    items, arrays = old["_items"], dict(zip(_ESTIMATES, old["_found"].items, strict=True))
    flat = items.reshape(*items.shape[:2], np.prod(items.shape[2:]))
    curves = Curves(flat[:, 0], flat[:, 1].real if items.shape[1] > 1 else None)
    problem = _problem(old["_task"].setup, items[:, 0])
    return Outcome(
        problem, curves, _estimates(problem, [arrays | {"errors": old["errors"]}])
    ).state()


STATES = {"pmf.Fit": _fit, "pmf.Fits": _fits}


def _problem(setup: Any, curves: Values) -> Problem:
    forward, (bounds, log) = setup.forward, setup.box.items
    is_complex = curves.dtype.kind == "c"
    if forward.needed is not None:
        seen = forward.needed.reshape(forward.shape)
    else:
        seen = ~np.isnan(curves).all(axis=0) if len(curves) == 1 else np.ones(forward.shape, bool)
    baseline, noise = Baseline(**_fields(setup.baseline)), _noise(setup)
    data = DataSet(
        *(forward.model, forward.vectorized, forward.t, None, seen, is_complex),
        *(setup.scale, baseline, noise),
    )
    names = as_model(forward.model).names(len(log))
    domain = Domain(bounds, log, names, setup.default_bounds)
    if setup.listed:
        domain = replace(domain, listed=setup.fixed)
    elif setup.fixed is not None:
        domain = replace(domain, grid=tuple(len(np.unique(line)) for line in setup.fixed.T))
    smoothing: Any = None
    if setup.smoother:
        weight = setup.smoother.items[0]
        smoothing = "auto" if weight is None else weight
    phased = is_complex and not vars(setup).get("is_complex", False)
    return Problem(
        (data,), domain, Moments(**_fields(setup.moments)), smoothing, setup.solver, (phased,)
    )


def _fields(old: Any) -> State:
    return {name: value for name, value in vars(old).items() if name != "items"}


def _noise(setup: Any) -> Noise:
    """It was cut down to the `needed` values."""
    old, needed, covariance = setup.noise, setup.forward.needed, setup.noise.covariance
    pointwise = None if old.pointwise is None else setup.given_sigma.ravel()
    if needed is not None and covariance is not None:
        covariance = np.eye(len(needed))
        covariance[np.ix_(needed, needed)] = old.covariance
    return Noise(old.kind, old.level, pointwise, covariance)


def _estimates(problem: Problem, parts: Iterable[_run.Arrays]) -> Estimates:
    """They had no axis of sets. What they lack is unknown, as for a curve without a fit."""
    upgraded, unknown = [], failed(problem, "")._asdict()
    for part in parts:
        count = len(part["errors"])
        if part["scale"].ndim == 1:
            by_set = {
                name: part[name][:, None] for name in ("scale", "phase", "sigma", "rss", "misfit")
            }
            part = (
                {name: row.repeat(count, axis=0) for name, row in unknown.items()} | part | by_set
            )
        upgraded.append(part)
    return collected(upgraded)


def resumed(
    problem: Problem, curves: Curves, folder: Folder, identity: dict[str, Any], how: dict[str, Any]
) -> Estimates:
    """The functions were known by five values, which is too few. So the saved fits must vouch."""
    (data,), moments = problem.sets, _run.recorded(folder, "moments")
    identity = identity | {name: _run.recorded(folder, name) for name in ("model", "solvers")}
    identity["moments"] = [moments[0], *identity["moments"]]
    if identity["solvers"] is None:
        del identity["solvers"]
    if data.noise.covariance is not None and not problem.forwards[0].reduced:
        identity["noise"] = data.noise.covariance[np.ix_(*[data.seen.ravel()] * 2)]
    if curves.has_sigma and data.is_complex:
        identity["sigma"] = described_sigma(curves, data.seen.shape, complex)
    if data.t0 == 0:  # Data that begin late now need it, and it was implied.
        del identity["t0"]
    problem, witnesses = problem.but(softened=False), _WITNESSES
    for done in Checkpoint(folder, identity).saved(len(curves)):
        saved = Outcome(
            problem, curves.take(slice(done.start, done.stop)), _estimates(problem, [done.arrays])
        )
        if problem.moments and not _meet_moments(saved):
            raise another_function(folder, "moments")
        fitted = np.flatnonzero(saved.estimates.sizes)
        for k in fitted[evenly_spaced(len(fitted), witnesses)]:
            if changed := _changed(saved.take(np.array([k]))):
                raise another_function(folder, changed)
        witnesses = 1 if len(fitted) else witnesses
    return _estimates(
        problem, fit_batch(problem, curves, lambda: identity, checkpoint=folder, **how)
    )


def _meet_moments(saved: Outcome) -> bool:
    found = saved.estimates
    ends = np.cumsum(found.sizes[found.sizes > 0])
    measures = zip(np.split(found.nodes, ends)[:-1], np.split(found.weights, ends), strict=False)
    return all(saved.shared.moments.hold(*measure) for measure in measures)


def _changed(saved: Outcome) -> str:
    """Which of "model" and "moments" one saved fit shows to have changed, or ""."""
    problem, found, values = saved.problem, saved.estimates, saved.curves.values
    size = np.linalg.norm(np.nan_to_num(values)) or 1.0
    tolerance = _LEAST_CHANGE + _ERROR_MARGIN * (problem.accuracy + _jitter(saved) / size)
    if saved.drift(saved.means()) > tolerance:
        return "model"
    if not (problem.has_user_code and found.converged[0]):
        return ""
    # The fit is still possible, but a looser limit or a change elsewhere may allow a better one.
    if problem.smoothing is not None:
        problem = problem.but(smoothing=float(found.smoothing[0, 0]))
    again = estimate(problem, values)
    change = abs(np.sqrt(again.rss[0, 0]) - np.sqrt(found.rss[0, 0]))
    if again.converged[0] and change > tolerance * size:
        return "moments" if problem.moments else "model"
    return ""


def _jitter(saved: Outcome) -> float:
    """How far the fitted curve moves if the model is called with other nodes beside its own.

    A solver that steps all its nodes together has an error that depends on them.
    """
    problem, found = saved.problem, saved.estimates
    (forward,), others = problem.forwards, problem.sample.nodes
    others = others[evenly_spaced(len(others), _OTHER_NODES)]
    alone, beside = (
        forward.predict(forward.t, nodes, np.pad(found.weights, (0, len(nodes) - found.sizes[0])))
        for nodes in (found.nodes, np.vstack([found.nodes, others]))
    )
    return float(found.scale[0, 0] * np.linalg.norm(np.nan_to_num(alone - beside)))
