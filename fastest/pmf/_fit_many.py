"""Many curves on the same regressors, such as an image's."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastest import _run
from fastest.pmf._estimate.curves import Curves, early_columns
from fastest.pmf._estimate.identity import fit_resumably
from fastest.pmf._estimate.image import Source, held
from fastest.pmf._estimate.signs import with_right_signs
from fastest.pmf._layout import checked_mask, leading_axes, mean_curve, own_sigma
from fastest.pmf._origin import require_origin
from fastest.pmf._problem.data import checked_set
from fastest.pmf._problem.noise import require_sigma_allowed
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
    mask: ArrayLike | None = None,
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
        As for `fit`. It may also have the shape of `curves`, or of their leading axes for a number
        for each. A shape that could be that of one curve is read as such; add an axis of 1.
    smoothing : float or "auto", optional
        As for `fit`. "auto" chooses a weight for each curve.
    nuisance : mapping, optional
        As for `fit`. Each curve gets its own values.
    t0 : float or "peak", optional
        As for `fit`. "peak" is that of the curves' mean.
    curves : array_like, shape (..., n) or (..., l, n)
        Each is a `v` of `fit`, in the shape of the model's values, and may have its own NaN. The
        leading axes, such as an image's, are those of the results. Over 16 MB, an array of integers
        or of single precision, a memory map or an HDF5 data set is read in parts and not copied.
        `fits[i]`, `interval` and `save` read it again, and refuse if it has changed.
    mask : array_like of bool, in the shape of the leading axes, optional
        Which curves to fit. The results are NaN elsewhere.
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

    Examples
    --------
    >>> from fastest import pmf
    >>> t, tau = np.linspace(0.1, 5, 50), np.array([[0.5, 1.0], [2.0, 3.0]])
    >>> image = np.exp(-t / tau[..., None])
    >>> fit_many(pmf.models.decay, t, image, mask=tau < 3).expect(lambda tau: tau).round(3)
    array([[0.5, 1. ],
           [2. , nan]])
    """
    _run.thread_count(workers)
    source = Source("curves", curves)
    options = {"bounds": bounds, "nodes": nodes, "nuisance": nuisance, "vectorized": vectorized}
    axes = leading_axes(source, model, t, options)
    inside = checked_mask(mask, source.shape[:axes])
    batch = Curves(
        held(source, axes, np.flatnonzero(inside)), own_sigma(sigma, source.shape, inside)
    )
    typical = mean_curve(batch, np.abs if isinstance(t0, str) else np.asarray)
    data = checked_set(
        model,
        t,
        typical.reshape(1, *source.shape[axes:]),
        sigma=None if batch.has_sigma else sigma,
        noise=noise,
        robust=robust,
        scale=scale,
        baseline=baseline,
        vectorized=vectorized,
        t0=t0,
    )
    if batch.has_sigma:
        require_sigma_allowed(data.noise.kind)
    where = {"bounds": bounds, "log": log, "grid": grid, "nodes": nodes, "moments": moments}
    problem = checked_problem(
        [data], **where, smoothing=smoothing, solver=solver, nuisance=nuisance
    )
    require_origin(problem, typical)
    batch = with_right_signs(problem, replace(batch, early=early_columns(problem)), workers)
    found = fit_resumably(
        problem, batch, checkpoint, workers=workers, executor=executor, progress=progress
    )
    outcome = Outcome(problem, batch, found, None if mask is None and axes == 1 else inside)
    if trouble := " and ".join(troubles_of(outcome)):
        warnings.warn(f"of {len(batch)} curves, {trouble}", RuntimeWarning, stacklevel=2)
    return Fits(outcome)
