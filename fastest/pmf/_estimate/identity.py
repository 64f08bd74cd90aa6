"""What defines a batch, so that its checkpoint is resumed by the same job only."""

from collections.abc import Iterator
from dataclasses import asdict
from importlib import import_module
from typing import Any

import numpy as np

from fastest import _run
from fastest._run.checkpoint import Checkpoint, Folder
from fastest._types import Floats, Values
from fastest.pmf._estimate.chunks import collected, fit_batch
from fastest.pmf._estimate.curves import Curves
from fastest.pmf._estimate.estimates import Estimates
from fastest.pmf._problem.fingerprint import Fingerprint
from fastest.pmf._problem.problem import Problem


def fit_resumably(problem: Problem, curves: Curves, folder: Folder | None, **how: Any) -> Estimates:
    """`fit_batch` with a checkpoint, if there is a `folder`."""
    if folder is None:
        return collected(fit_batch(problem, curves, **how))
    identity = _options(problem, curves)
    own = problem.fingerprint or problem.new_fingerprint()
    if saved := _run.recorded(folder, "fingerprint"):
        # Values are compared within a tolerance, so the first fingerprint stays the job's.
        identity["fingerprint"] = saved
        Checkpoint(folder, identity)  # It names any option that has changed.
        known = Fingerprint(**saved)
        if not known.repeats(own) and (changed := problem.changed(known)):
            raise another_function(folder, changed)
    elif _run.recorded(folder, "job") == identity["job"]:
        migrations = import_module("fastest._migrations.fit")
        return migrations.resumed(problem, curves, folder, identity, how)
    else:
        identity["fingerprint"] = asdict(own)
    return collected(fit_batch(problem, curves, lambda: identity, checkpoint=folder, **how))


def another_function(folder: Folder, what: str) -> ValueError:
    return ValueError(
        f"the checkpoint {folder} belongs to another run: {what} was a function with other values. "
        "Repeat that run's settings, or name another folder"
    )


def _options(problem: Problem, curves: Curves) -> dict[str, Any]:
    """All but the functions. An option that is not set has no entry, unless it always had one."""
    (data,), domain, moments = problem.sets, problem.domain, problem.moments
    noise, baseline, shape = data.noise, data.baseline, data.seen.shape
    identity = {
        "job": "fit_many",
        "curves": _run.described((len(curves), *shape), (part.values for part in curves.parts())),
        "t": data.t,
        "bounds": domain.bounds,
        "bounds from the data": domain.default_bounds,
        "log": domain.log,
        "nodes": None if domain.nodes is None else _to_seven_digits(domain.nodes),
        "scale": data.scale or "fit",
        "baseline": [str(baseline.offset), baseline.terms, baseline.lines],
        "sigma": described_sigma(curves, shape) if curves.has_sigma else noise.given(shape),
        "noise": noise.kind if noise.covariance is None else noise.covariance,
        "moments": [moments.low, moments.high],
        "solver": problem.solver,
    }
    optional = {
        "smoothing": problem.smoothing,
        "t0": data.t0,
        "robust": noise.robust or None,
        "nuisance": {one.name: (one.low, one.high) for one in problem.nuisance} or None,
    }
    return identity | {name: value for name, value in optional.items() if value is not None}


def described_sigma(curves: Curves, shape: tuple[int, ...], kind: type = float) -> str:
    parts: Iterator[Values] = (np.asarray(part.sigma, kind) for part in curves.parts())
    return _run.described((len(curves), *shape), parts)


def _to_seven_digits(values: Floats) -> np.ndarray[Any, np.dtype[np.float32]]:
    """A grid's last digits depend on the library that computes them."""
    return np.array(np.frexp(values.ravel()), np.float32)
