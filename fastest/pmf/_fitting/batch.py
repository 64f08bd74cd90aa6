"""A user's curves as one job. Stored results look for `Fits` and `Task` in this module."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastest import _checks, _run
from fastest._run.checkpoint import Checkpoint, Folder
from fastest._types import Floats
from fastest.pmf._fitting.diagnostics import DECISIVE
from fastest.pmf._fitting.forward import Values
from fastest.pmf._fitting.result import Fit, Fits, assemble_many
from fastest.pmf._fitting.setup import Options, Setup, prepare
from fastest.pmf._fitting.system import usual_system
from fastest.pmf._fitting.task import Task, collected
from fastest.pmf._weights.matrix import spread

_SOLVERS = 2  # Goes up when a built-in model's output changes, if only within its accuracy.
_WITNESSES, _ACCURACY = 32, 1e-4


def fit_batch(
    model: Callable[..., Any], t: Any, data: Values, options: Options, **how: Any
) -> Fits:
    """The result keeps `data`. `how` is as for `_run.run`."""
    seen = np.asarray(~np.isnan(data).all(axis=0))
    if not seen.any():
        raise ValueError("curves must have a value that is not NaN")
    items = _items(data, options.sigma)
    if items.shape[1] > 1:
        options = options._replace(sigma=None)
    setup = prepare(model, t, seen, options, len(data))
    setup.require_matching_kind(data)
    if setup.noise.covariance is not None:
        usual_system(setup)  # One that is not positive definite is no single curve's failure.
    kept = copy.deepcopy(options._replace(moments=()))._replace(moments=options.moments)
    task = Task(setup, kept)
    found = task.run(items, lambda: _identity_in(how["checkpoint"], task, items), **how)
    return assemble_many(task, items, *found)


def _items(data: Values, sigma: Any) -> Values:
    """The curves on a new second axis, followed there by their own sigma if they have any."""
    if sigma is None or (own := _checks.floats("sigma", sigma)).ndim < data.ndim:
        return data[:, None]
    if own.ndim > data.ndim or any(n not in (1, data.shape[k]) for k, n in enumerate(own.shape)):
        raise ValueError(
            f"sigma must have the shape of one curve or of all, {data.shape}, not {own.shape}"
        )
    return np.stack(np.broadcast_arrays(data, own), axis=1)


def _identity_in(folder: Folder, task: Task, items: Values) -> dict[str, Any]:
    """Under other solvers a model has another digest, so the saved fits must vouch for it."""
    ours = _identity(task.setup, items)
    saved = {name: _run.recorded(folder, name) for name in ("model", "solvers")}
    if saved["model"] is None or saved["solvers"] == _SOLVERS:
        return ours
    for done in Checkpoint(folder, ours | saved).saved(len(items)):
        fits = assemble_many(task, items[done.start : done.stop], *collected([done.arrays]))
        if len(fits := fits[fits.errors == ""]):
            if all(map(_keeps_its_residuals, fits[spread(len(fits), _WITNESSES)])):
                return ours | saved
            break
    return ours | {"solvers": saved["solvers"]}


def _keeps_its_residuals(fit: Fit) -> bool:
    residuals, data = (np.linalg.norm(x[~np.isnan(fit.v)]) for x in (fit.residuals, fit.v))
    return bool(abs(residuals - np.sqrt(fit.rss)) <= _ACCURACY * data)


def _identity(setup: Setup, items: Values) -> dict[str, Any]:
    """What defines the job. Functions are known by their values at a few nodes, to seven digits."""
    forward, noise = setup.forward, setup.noise
    probes = setup.nodes[spread(len(setup.nodes), 5)]
    values = np.array(forward.values(forward.t, probes), complex, order="C").view(float)
    identity = {
        "job": "fit_many",
        "curves": items[:, 0],
        "t": forward.t,
        "model": _rounded(values),
        "solvers": _SOLVERS,
        "bounds": setup.box.bounds,
        "bounds from the data": setup.default_bounds,
        "log": setup.box.log,
        "nodes": None if setup.fixed is None else _rounded(setup.fixed),
        "scale": setup.scale or "fit",
        "baseline": [str(setup.baseline.offset), setup.baseline.terms, setup.baseline.lines],
        "sigma": setup.given_sigma if items.shape[1] == 1 else items[:, 1],
        "noise": noise.kind if noise.covariance is None else noise.covariance,
        "moments": [_rounded(setup.moments.rows(probes)), setup.moments.low, setup.moments.high],
        "solver": setup.solver,
    }
    if setup.smoother:
        identity["smoothing"] = "auto" if setup.smoother.weight is None else setup.smoother.weight
    return identity


def _rounded(values: Floats) -> Values:
    mantissas, exponents = np.frexp(np.nan_to_num(values.ravel()))
    return np.array([mantissas, exponents], np.float32)


def troubles(fits: Fits) -> Iterator[str]:
    if len(failed := np.flatnonzero(fits.errors)):
        yield f"{len(failed)} failed (curve {failed[0]}: {fits.errors[failed[0]]})"
    if len(poor := np.flatnonzero(~fits.adequate & (fits.errors == ""))):
        yield f"no mixture fits {len(poor)} adequately (see fits[{poor[0]}].notes)"
    if len(loose := np.flatnonzero(fits._found.unseen >= DECISIVE)):
        yield f"the bounds decide the result for {len(loose)} (see fits[{loose[0]}].notes)"
