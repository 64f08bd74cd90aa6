"""Many curves on the same regressors."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks, _run
from fastest._types import Floats, Values
from fastest.pmf._estimate.curves import Curves
from fastest.pmf._estimate.identity import fit_resumably
from fastest.pmf._origin import require_origin
from fastest.pmf._problem.data import checked_set, checked_values
from fastest.pmf._problem.problem import checked_problem
from fastest.pmf._result.notes import troubles_of
from fastest.pmf._result.outcome import Outcome
from fastest.pmf._result.results import Fits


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
    noise: Literal["absolute", "relative", "poisson", "power", "rician"] | ArrayLike = "absolute",
    robust: bool = False,
    scale: float | Literal["fit"] | None = None,
    baseline: ArrayLike | Literal["fit"] | None = None,
    smoothing: float | Literal["auto"] | None = None,
    moments: Iterable[tuple[Callable[..., ArrayLike], float | None, float | None]] = (),
    nuisance: Mapping[str, float | tuple[float, float]] | None = None,
    t0: float | Literal["peak"] | None = None,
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
    model, t, bounds, log, grid, nodes, noise, robust, scale, baseline, moments, vectorized, solver
        As for `fit`, and the same for every curve.
    sigma : float or array_like, optional
        As for `fit`. It may also have a first axis of curves.
    smoothing : float or "auto", optional
        As for `fit`. "auto" chooses a weight for each curve.
    nuisance : mapping, optional
        As for `fit`. Each curve gets its own values.
    t0 : float or "peak", optional
        As for `fit`. "peak" is that of the curves' mean.
    curves : array_like, shape (curves, n) or (curves, l, n)
        Each is a `v` of `fit`, and may have its own NaN.
    workers : int, optional
        Threads; by default all cores, which take turns at a model of your own. Given a number,
        they call it at the same time. The result does not depend on it.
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
    _run.thread_count(workers)
    values = checked_values("curves", curves, 1)
    own = _own_sigma(sigma, values)
    data = checked_set(
        model,
        t,
        values,
        sigma=sigma if own is None else None,
        noise=noise,
        robust=robust,
        scale=scale,
        baseline=baseline,
        vectorized=vectorized,
        t0=t0,
    )
    where = {"bounds": bounds, "log": log, "grid": grid, "nodes": nodes, "moments": moments}
    problem = checked_problem(
        [data], **where, smoothing=smoothing, solver=solver, nuisance=nuisance
    )
    batch = Curves(values.reshape(len(values), -1), own)
    require_origin(problem, batch.values)
    found = fit_resumably(
        problem, batch, checkpoint, workers=workers, executor=executor, progress=progress
    )
    outcome = Outcome(problem, batch, found)
    if trouble := " and ".join(troubles_of(outcome)):
        warnings.warn(f"of {len(values)} curves, {trouble}", RuntimeWarning, stacklevel=2)
    return Fits(outcome)


def _own_sigma(sigma: ArrayLike | None, curves: Values) -> Floats | None:
    """A flat row for each curve, if sigma has an axis of curves."""
    if sigma is None or (own := _checks.floats("sigma", sigma)).ndim < curves.ndim:
        return None
    if own.ndim > curves.ndim or any(
        n not in (1, curves.shape[k]) for k, n in enumerate(own.shape)
    ):
        raise ValueError(
            f"sigma must have the shape of one curve or of all, {curves.shape}, not {own.shape}"
        )
    return np.broadcast_to(own, curves.shape).reshape(len(curves), -1).copy()
