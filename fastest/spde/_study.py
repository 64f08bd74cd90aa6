"""Monte Carlo studies of the estimator."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from fastest import _checks, _run
from fastest._types import Floats, Rng
from fastest.spde._experiment import (
    ExactTask,
    ItoTask,
    exact_experiment,
    ito_experiment,
    total_weight,
)
from fastest.spde._gpu import GpuTask, require_gpu
from fastest.spde._inference import (
    METHODS,
    Inference,
    Modes,
    distinct,
    mode_counts,
    require_information,
)
from fastest.spde._model import Model, known_sigma
from fastest.spde._presentation import plain, shown
from fastest.spde._simulate import Grid, checked_replicates, seed_from, stream_key
from fastest.spde._summary import Summary, Theory, summarise


@dataclass(frozen=True, repr=False, eq=False)
class Study(Inference):
    """θ̂ from many independent paths: an estimate with a first axis of replicates.

    Attributes
    ----------
    mle : ndarray, shape (replicates,) or (replicates, len(modes))
    information, stderr, sigma, bias : ndarray
        As for an `Estimate`: read-only views in the shape of `mle`, which take no memory.
    theta : float
        The true θ.
    seed : int
        Passed as `rng`, it repeats the study.
    modes : int or ndarray
    method : str
    """

    mle: Floats
    theta: float
    seed: int
    modes: Any
    method: str
    _sigma: float
    _theory: Theory

    def __repr__(self) -> str:
        return (
            f"Study({len(self.mle):,} replicates, mean mle={shown(self.mle.mean(axis=0))}, "
            f"theta={self.theta:g}, modes={shown(self.modes)}, method={self.method!r}, "
            f"seed={self.seed})"
        )

    @property
    def information(self) -> Floats:
        return np.broadcast_to(self._theory.information, self.mle.shape)

    @property
    def stderr(self) -> Floats:
        return np.broadcast_to(1 / np.sqrt(self._theory.information), self.mle.shape)

    @property
    def sigma(self) -> Floats:
        return np.broadcast_to(self._sigma, self.mle.shape)

    @property
    def bias(self) -> Floats:
        return np.broadcast_to(self._theory.bias, self.mle.shape)

    def summary(
        self,
        prior: Any = None,
        loss: Callable[[Floats], Any] | None = None,
        level: float = 0.95,
        *,
        scaled: bool = False,
    ) -> Summary:
        """Bias, sd, RMSE and coverage of the MLE and of the Bayes estimate, beside the theory's.

        The Bayes estimate is for this `prior` and `loss`, which may be `scaled` as in
        `Posterior.bayes`; by default it is the posterior mean under a flat prior. With a loss, the
        result also has both estimators' risks. `level` is that of both intervals.
        """
        return summarise(self.mle, self.theta, self.modes, self._theory, prior, loss, level, scaled)


def study(
    model: Model,
    theta: float,
    *,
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
    model, theta, T, dt, rng
        As for `simulate`.
    replicates : int
    method : {"exact", "ito"}
        As for `estimate`. "exact" needs only the modes' endpoints, and ignores `dt`. "ito" draws
        every step; its replicate r is the estimate from `simulate(..., replicate=r)`.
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
        An NVIDIA GPU makes the same draws, and agrees with the CPU to rounding.
    """
    sigma, theta = known_sigma(model, "study"), _checks.number("theta", theta)
    method, grid = _checks.choice("method", method, METHODS), Grid.checked(T, dt)
    device = _checks.choice("device", device, ("cpu", "cuda"))
    counts = mode_counts(modes, model.mu.size)
    _checks.fits_in_memory(
        f"the results of {_checks.count('replicates', replicates):,} replicates",
        8.0 * replicates * counts.size,
        "ask for fewer replicates, or fewer counts in modes",
    )
    replicates = checked_replicates("replicates", replicates, least=1)
    model, last = model._leading(int(counts.max())), counts - 1
    a = total_weight(model, grid.T)[last]
    require_information(a, counts, "each has u0 = 0 or mu = 0")
    seed = seed_from(_run.recorded(checkpoint, "seed") if rng is None else rng)

    stops, columns = distinct(counts)
    task: ExactTask | ItoTask | GpuTask
    if method == "exact":
        task, law = exact_experiment(model, theta, sigma, grid.T, stream_key(seed), stops)
    else:
        task, law = ito_experiment(model, theta, sigma, grid, stream_key(seed), stops)
    if device == "cuda":
        task = GpuTask(task)
        if executor is None:
            require_gpu()
            workers = 1

    def identity() -> dict[str, Any]:
        steps = {"steps (T/dt)": grid.steps} if method == "ito" else {}
        settings = {"method": method, "theta": theta, "T": grid.T, **steps, "modes": stops}
        return {"job": "study", **settings, **vars(model), "seed": seed, "device": device}

    mle = np.zeros((replicates, *counts.shape))
    for start, stop, arrays in _run.run(
        task,
        replicates * task.tiles,
        chunk=task.chunk,
        identity=identity,
        uses_blas=False,
        workers=workers,
        executor=executor,
        checkpoint=checkpoint,
        progress=progress,
    ):
        sums = arrays["sums"][:, columns]
        if task.tiles == 1:
            mle[start:stop] = sums
        else:
            np.add.at(mle, np.arange(start, stop) // task.tiles, sums)  # In order, so repeatable
    mle += law.offset[last]
    mle /= a
    theory = Theory(a / sigma**2, law.bias[last] / a, np.sqrt(law.variance[last]) / a)
    return Study(mle, theta, seed, plain(counts), method, sigma, theory)
