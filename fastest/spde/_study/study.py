"""Monte Carlo studies of the estimator."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import fields
from functools import partial
from os import PathLike
from typing import TypeAlias

import numpy as np

from fastest import _checks, _run
from fastest._types import Floats, Ints, Rng
from fastest.spde._estimate.choice import checked_method
from fastest.spde._estimate.counts import Modes, distinct, mode_counts, require_information
from fastest.spde._estimate.estimate import information_of
from fastest.spde._estimate.intervals import Margins, Normal, Unbiased
from fastest.spde._laws.ito import ItoSum
from fastest.spde._model import Model, checked_model, checked_theta, known_sigma
from fastest.spde._posterior.posterior import Posterior
from fastest.spde._posterior.reduce import PriorLike
from fastest.spde._presentation import Numbers, plain
from fastest.spde._simulate import Grid, checked_replicates, seed_from, stream_key
from fastest.spde._study.experiment import (
    ExactTask,
    ItoTask,
    exact_experiment,
    ito_experiment,
    total_weight,
)
from fastest.spde._study.gpu import GpuTask, require_gpu
from fastest.spde._study.replicates import ReplicateTask
from fastest.spde._study.result import Study

Runner: TypeAlias = Callable[..., Iterator[tuple[int, int, _run.Arrays]]]

_DRAWS_PER_BLOCK = 2**13  # Of θ. Whole blocks are drawn, so that a longer study extends a shorter.
_VAGUE = 1e-12  # An information that leaves a prior as it is, for θ up to 1e4 times its scale
_IMPROPER = 1e4  # A median above this shows that only that information bounds the prior.


def study(
    model: Model,
    theta: PriorLike,
    *,
    fit: Model | None = None,
    replicates: int = 10_000,
    T: float = 1.0,
    dt: float = 5e-5,
    method: str = "exact",
    modes: Modes = None,
    rng: Rng = None,
    workers: int | None = None,
    executor: Executor | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool | None = None,
    device: str = "cpu",
) -> Study:
    """Simulate and estimate many times over, storing no path.

    On one machine the result is the same to the last bit however the work is spread or
    interrupted, and a longer study extends a shorter one.

    Parameters
    ----------
    model, T, dt, rng
        As for `simulate`.
    theta : float, array_like or a prior
        The true θ; or a prior as for `Posterior`, from which each replicate's θ is drawn. For a
        vector, a list of numbers and priors.
    fit : Model, optional
        The model to estimate with, such as one with `sigma=None` or a wrong one. If its θ has
        another length, the true θ is cut to that or padded with zeros.
    replicates : int
    method : {"exact", "ito"}
        As for `estimate`. Replicate r is the estimate, with `check=False`, from
        `simulate(..., replicate=r)`. But under multiplicative noise with only θ unknown and no
        measurement error, "exact" draws just the modes' endpoints, and ignores `dt`.
    modes : int or list of int, optional
        As for `estimate`; all counts come from one pass.
    workers : int, optional
        Threads, by default all cores.
    executor : concurrent.futures.Executor, optional
        Runs the work instead of threads, such as a Dask client's `get_executor()`.
    checkpoint : path, optional
        A folder for finished work. The same call resumes from it, with or without `rng`.
    progress : bool, optional
        By default a bar appears after a second, on a terminal or in a notebook.
    device : {"cpu", "cuda"}
        An NVIDIA GPU makes the same draws, and agrees with the CPU to rounding. It serves the
        paper's model with a fixed θ and no `fit`.

    Returns
    -------
    Study

    Examples
    --------
    >>> from fastest import spde
    >>> model, fit = (spde.heat(10, noise="additive", sigma=sigma) for sigma in (1.0, None))
    >>> out = spde.study(model, 1.0, fit=fit, dt=0.01, replicates=2000, rng=0)
    >>> 0.93 < out.summary().coverage < 0.97
    True
    """
    known_sigma(model, "study")
    estimated = model if fit is None else checked_model(fit, "fit")
    method, grid = checked_method(estimated, method), Grid.checked(T, dt)
    counts = mode_counts(modes, min(len(model.mu), len(estimated.mu)))
    drawn = any(map(_is_prior, theta if isinstance(theta, list | tuple) else [theta]))
    in_closed_form = model._bilinear and fit is None and not (drawn and method == "ito")
    device = _checks.choice("device", device, ("cpu", "cuda"))
    if device == "cuda" and (drawn or not in_closed_form):
        raise ValueError(
            "`device='cuda'` is not supported with additive noise, a measurement error, a vector "
            "theta, loadings, a prior for theta, or `fit`; use `device='cpu'`"
        )
    values = 1 if in_closed_form else ReplicateTask.values(estimated)
    _checks.fits_in_memory(
        f"the results of {_checks.count('replicates', replicates):,} replicates",
        8.0 * replicates * counts.size * values,
        "ask for fewer `replicates`, or fewer counts in `modes`",
    )
    replicates = checked_replicates("replicates", replicates, least=1)
    seed = seed_from(_run.recorded(checkpoint, "seed") if rng is None else rng)
    thetas = _draws(model, theta, replicates, seed) if drawn else checked_theta(model, theta)
    model, estimated = (one._leading(int(counts.max())) for one in (model, estimated))
    if device == "cuda" and executor is None:
        require_gpu()
        workers = 1
    run = partial(
        _run.run, workers=workers, executor=executor, checkpoint=checkpoint, progress=progress
    )
    # What a checkpoint knows its job by. Its keys and values are part of the checkpoint's format.
    identity = {"job": "study", "method": method, "T": grid.T, "modes": distinct(counts)[0]}
    identity |= {
        "theta": thetas[:_DRAWS_PER_BLOCK] if drawn else thetas,
        "seed": seed,
        "device": device,
    }
    identity |= {name: getattr(model, name) for name in ("mu", "q", "sigma", "nu", "u0")}
    theta = thetas[:replicates] if drawn else thetas
    if in_closed_form:
        identity |= {"steps (T/dt)": grid.steps} if method == "ito" else {}
        run = partial(run, identity=lambda: identity, uses_blas=False)
        return _in_closed_form(model, theta, grid, counts, method, replicates, seed, device, run)

    task = ReplicateTask.of(model, estimated, grid, stream_key(seed), distinct(counts)[0], method)
    identity |= {"steps (T/dt)": task.grid.steps}
    identity |= {name: getattr(model, name) for name in ("noise", "error", "relative")}
    names = "mu", "q", "sigma", "nu", "_stationary", "noise", "error", "relative"
    identity |= {f"fit's {name.lstrip('_')}": getattr(estimated, name) for name in names}
    run = partial(run, identity=lambda: identity)
    return _by_replicates(task, theta, counts, replicates, seed, run)


def _in_closed_form(
    model: Model,
    theta: Numbers,
    grid: Grid,
    counts: Ints,
    method: str,
    replicates: int,
    seed: int,
    device: str,
    run: Runner,
) -> Study:
    sigma, last, (stops, columns) = known_sigma(model, "study"), counts - 1, distinct(counts)
    a = total_weight(model, grid.T)[last]
    require_information(a, counts, "each has u0 = 0 or mu = 0")
    task: ExactTask | ItoTask | GpuTask
    if method == "exact":
        fixed = 0.0 if np.ndim(theta) else theta
        task, moments = exact_experiment(model, fixed, sigma, grid.T, stream_key(seed), stops)
    else:
        task, moments = ito_experiment(model, theta, sigma, grid, stream_key(seed), stops)
    task = GpuTask(task) if device == "cuda" else task
    mle = np.zeros((replicates, *counts.shape))
    for start, stop, arrays in run(task, replicates * task.tiles, chunk=task.chunk):
        sums = arrays["sums"][:, columns]
        if task.tiles == 1:
            mle[start:stop] = sums
        else:
            np.add.at(mle, np.arange(start, stop) // task.tiles, sums)  # In order, so repeatable
    mle += moments.offset[last]
    mle /= a
    if np.ndim(theta):
        mle += theta.reshape(-1, *[1] * counts.ndim)
    information, modes = a / sigma**2, plain(counts)
    intervals: Normal | Unbiased = Normal(mle, information)
    if method == "ito":
        sizes = grid.steps * model._alive[:, None].astype(float)
        intervals = Unbiased(mle, ItoSum.on_even_grid(model, grid.dt, sizes), modes, sigma)
    each = {
        "information": information,
        "cov": 1 / information,
        "sigma": np.full(counts.shape, sigma),
        "error": np.zeros(counts.shape),
        "bias": moments.bias[last] / a,
        "sd": np.sqrt(moments.variance[last]) / a,
    }
    shared = {name: np.asarray(value)[None] for name, value in each.items()}
    truth = np.reshape(theta, (-1, *[1] * counts.ndim))
    return Study(mle, theta, seed, modes, method, shared, truth, intervals)


def _by_replicates(
    task: ReplicateTask, theta: Numbers, counts: Ints, replicates: int, seed: int, run: Runner
) -> Study:
    thetas = np.reshape(theta, (-1, task.model._mu.shape[1]))
    items = np.empty((replicates, 1 + thetas.shape[1]))
    items[:, 0], items[:, 1:] = np.arange(replicates), thetas
    columns, found = distinct(counts)[1], dict[str, Floats]()
    blas = task.model._loadings is not None or task.fit._loadings is not None
    for start, stop, arrays in run(task, replicates, chunk=task.chunk, items=items, uses_blas=blas):
        for name, array in arrays.items():
            if name not in found:
                found[name] = np.empty((replicates, *array[:, columns].shape[1:]))
            found[name][start:stop] = array[:, columns]
    if failures := np.count_nonzero(found.pop("converged") == 0):
        warnings.warn(
            f"the likelihood had no maximum that could be found in {failures:,} of the estimates; "
            "the best points that were reached stand for them",
            RuntimeWarning,
            stacklevel=3,
        )
    vector, p = task.fit.mu.shape[1:], task.fit._mu.shape[1]
    truth = np.pad(thetas, [(0, 0), (0, p)])[:, :p].reshape(-1, *[1] * counts.ndim, *vector)
    mle, found["information"] = found.pop("mle"), information_of(found["cov"], bool(vector))
    limits = {field.name: found.pop(field.name) for field in fields(Margins) if field.name in found}
    margins = Margins(**{"centre": mle, **limits})
    return Study(mle, theta, seed, plain(counts), task.method, found, truth, margins)


def _is_prior(theta: PriorLike) -> bool:
    return callable(theta) or any(hasattr(theta, name) for name in ("pdf", "support", "nodes"))


def _draws(model: Model, priors: PriorLike, replicates: int, seed: int) -> Floats:
    """θ for at least so many replicates."""
    priors = priors if isinstance(priors, list | tuple) else [priors]
    checked_theta(model, np.zeros(len(priors)) if model.mu.ndim > 1 or priors[1:] else 0.0)
    shape, columns = (-(-replicates // _DRAWS_PER_BLOCK), _DRAWS_PER_BLOCK), []
    for entry, prior in enumerate(priors):
        if not _is_prior(prior):
            columns.append(np.full(shape, _checks.number("theta", prior)).ravel())
            continue
        from_scipy = hasattr(prior, "median") and hasattr(prior, "support")
        scale = abs(float(prior.median())) + 1 if from_scipy else 1.0
        law = Posterior(0.0, _VAGUE / scale**2, prior)
        if law.ppf(0.5) > _IMPROPER * scale:
            raise ValueError("to draw theta from it, the prior must integrate to a finite mass")
        uniforms = np.random.default_rng([seed, entry]).random(shape)
        columns.append(np.concatenate([law.ppf(block) for block in uniforms]))
    return np.column_stack(columns).reshape(-1, *model.mu.shape[1:])
