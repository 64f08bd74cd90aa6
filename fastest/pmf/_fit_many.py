"""Many curves on the same regressors."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from typing import Any, Literal

from numpy.typing import ArrayLike

from fastest import _run
from fastest.pmf._fitting.batch import fit_batch, troubles
from fastest.pmf._fitting.result import Fits
from fastest.pmf._fitting.setup import Options, checked_data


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
    moments = tuple(moments or ())
    how = {"workers": workers, "executor": executor, "checkpoint": checkpoint, "progress": progress}
    data, options = checked_data("curves", curves, 1), Options.among(locals())
    fits = fit_batch(model, t, data, options, **how)
    if trouble := " and ".join(troubles(fits)):
        warnings.warn(f"of {len(fits)} curves, {trouble}", RuntimeWarning, stacklevel=2)
    return fits
