"""Many curves on the same regressors."""

import copy
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks, _run
from fastest._types import Floats
from fastest.pmf._fitting.batch import Fits, Task, fit_each
from fastest.pmf._fitting.diagnostics import DECISIVE
from fastest.pmf._fitting.forward import Values
from fastest.pmf._fitting.setup import Options, Setup, checked_data, prepare
from fastest.pmf._weights.matrix import spread


def fit_many(
    model: Callable[..., Any],
    t: ArrayLike | tuple[ArrayLike, ...],
    curves: ArrayLike,
    bounds: ArrayLike | None = None,
    *,
    log: bool | Sequence[bool] | None = None,
    grid: int | Sequence[int] | None = None,
    nodes: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    noise: Literal["absolute", "relative", "poisson"] | ArrayLike = "absolute",
    scale: float | Literal["fit"] | None = None,
    baseline: ArrayLike | Literal["fit"] | None = None,
    smoothing: float | Literal["auto"] | None = None,
    moments: Iterable[tuple[Callable[..., ArrayLike], float | None, float | None]] = (),
    vectorized: bool = True,
    solver: str = "auto",
    workers: int | None = None,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Fits:
    """`fit` each of many curves, building what they share once.

    A curve that cannot be fitted costs no other its fit: it gets NaN, and its reason in `errors`.

    Parameters
    ----------
    model, t, bounds, log, grid, nodes, sigma, noise, scale, baseline, moments, vectorized, solver
        As for `fit`, and the same for every curve. Only `sigma` may have a first axis of curves.
    smoothing : float or "auto", optional
        As for `fit`. "auto" chooses a weight for each curve.
    curves : array_like, shape (curves, n) or (curves, l, n)
        Each is a `v` of `fit`, and may have its own NaN.
    workers : int, optional
        Threads, which call the model at the same time; by default all cores. The result does not
        depend on it.
    executor : concurrent.futures.Executor, optional
        Where to run instead, such as a process pool or a Dask client's `get_executor()`.
    checkpoint : path, optional
        A folder for finished work. The same call resumes from it.
    progress : bool, optional
        By default a bar is shown for long work on a terminal or in a notebook.

    Returns
    -------
    Fits

    Warns
    -----
    RuntimeWarning
        Once, if any curve failed, has no adequate fit, or has one that the bounds decide.
    """
    data, workers = checked_data("curves", curves, 1), _run.thread_count(workers)
    seen = np.asarray(~np.isnan(data).all(axis=0))
    if not seen.any():
        raise ValueError("curves must have a value that is not NaN")
    items, moments = _items(data, sigma), tuple(moments or ())
    sigma = sigma if items.shape[1] == 1 else None
    options = Options.among(locals())
    setup = prepare(model, t, seen, options, len(data))
    setup.require_matching_kind(data)
    task = Task(setup, copy.deepcopy(options._replace(moments=()))._replace(moments=moments))
    how = {"workers": workers, "executor": executor, "checkpoint": checkpoint, "progress": progress}
    fits = fit_each(task, items, lambda: _identity(setup, items), **how)
    if trouble := " and ".join(_troubles(fits)):
        warnings.warn(f"of {len(fits)} curves, {trouble}", RuntimeWarning, stacklevel=2)
    return fits


def _items(data: Values, sigma: Any) -> Values:
    """The curves on a new second axis, followed there by their own sigma if they have any."""
    if sigma is None or (own := _checks.floats("sigma", sigma)).ndim < data.ndim:
        return data[:, None]
    if own.ndim > data.ndim or any(n not in (1, data.shape[k]) for k, n in enumerate(own.shape)):
        raise ValueError(
            f"sigma must have the shape of one curve or of all, {data.shape}, not {own.shape}"
        )
    return np.stack(np.broadcast_arrays(data, own), axis=1)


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


def _troubles(fits: Fits) -> Iterator[str]:
    if len(failed := np.flatnonzero(fits.errors)):
        yield f"{len(failed)} failed (curve {failed[0]}: {fits.errors[failed[0]]})"
    if len(poor := np.flatnonzero(~fits.adequate & (fits.errors == ""))):
        yield f"no mixture fits {len(poor)} adequately (see fits[{poor[0]}].notes)"
    if len(loose := np.flatnonzero(fits._found.unseen >= DECISIVE)):
        yield f"the bounds decide the result for {len(loose)} (see fits[{loose[0]}].notes)"
