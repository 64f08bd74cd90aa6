"""The Itô study against other ways to draw every step and sum Δu/u."""

import json
import math
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numba
import numpy as np

from bench.harness import Job, Rival, Table, race
from fastest import spde

AGREEMENT = (
    "Rivals draw other random numbers, so an error is the distance of the estimates' mean or "
    "spread from its closed form, in Monte Carlo standard errors."
)
AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


@dataclass(frozen=True)
class Problem:
    """The heat model with θ = σ = T = 1."""

    modes: int = 20
    alpha: float = 0.0
    steps: int = 20_000
    replicates: int = 40

    def __str__(self) -> str:
        return (
            f"N = {self.modes}, α = {self.alpha:g}, {self.steps:,} steps, {self.replicates:,} paths"
        )

    def ours(self, **options: Any) -> np.ndarray:
        model = spde.heat(self.modes, alpha=self.alpha)
        settings = {"replicates": self.replicates, "dt": 1 / self.steps, "rng": 0, **options}
        return spde.study(model, 1.0, method="ito", progress=False, **settings).mle

    def terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each mode's drift and spread over one step, and the weight of its sum in θ̂."""
        k = np.arange(1.0, self.modes + 1)
        mu, q = k**2, k**self.alpha
        weights = -mu / q**2 / np.sum(mu**2 / q**2)
        return -(mu + q**2 / 2) / self.steps, q / math.sqrt(self.steps), weights

    def error(self, estimates: np.ndarray) -> float:
        drift, spread, weights = self.terms()
        mean = self.steps * weights @ np.expm1(drift + spread**2 / 2)
        variance = self.steps * weights**2 @ (np.exp(2 * drift + spread**2) * np.expm1(spread**2))
        scores, count = (np.asarray(estimates) - mean) / math.sqrt(variance), len(estimates)
        return max(abs(scores.mean()) * count**0.5, abs(scores.var() - 1) * (count / 2) ** 0.5)


def in_blocks(problem: Problem, normal: Callable[..., np.ndarray]) -> np.ndarray:
    """NumPy at its best: in place, on blocks that stay in cache."""
    estimates = np.zeros(problem.replicates)
    rows = max(1, 20_000 // problem.steps)
    for start in range(0, problem.replicates, rows):
        block = estimates[start : start + rows]
        for drift, spread, weight in zip(*problem.terms(), strict=True):
            steps = normal(drift, spread, (block.size, problem.steps))
            block += weight * np.expm1(steps, out=steps).sum(axis=1)
    return estimates


def with_mkl(problem: Problem) -> Job:
    import mkl_random

    def job() -> np.ndarray:
        state = mkl_random.MKLRandomState(0, brng="SFMT19937")
        return in_blocks(problem, partial(state.normal, method="ICDF"))

    return job


def with_numpy(problem: Problem) -> Job:
    return lambda: in_blocks(problem, np.random.Generator(np.random.SFC64(0)).normal)


@numba.njit(fastmath=True)
def _plain_loop(rng: np.random.Generator, terms: tuple, steps: int, out: np.ndarray) -> np.ndarray:
    for replicate in range(out.size):
        for drift, spread, weight in zip(*terms):  # noqa: B905 (Numba has no `strict`)
            total = 0.0
            for _ in range(steps):
                total += math.expm1(drift + spread * rng.standard_normal())
            out[replicate] += weight * total
    return out


def with_numba(problem: Problem) -> Job:
    def job() -> np.ndarray:
        rng = np.random.Generator(np.random.SFC64(0))
        return _plain_loop(rng, problem.terms(), problem.steps, np.zeros(problem.replicates))

    return job


def with_jax(problem: Problem, batch: int | None = None) -> Job:
    import jax

    jax.config.update("jax_enable_x64", True)
    drift, spread, weights = problem.terms()

    def one(key: jax.Array) -> jax.Array:
        normals = jax.random.normal(key, (problem.modes, problem.steps))
        return weights @ jax.numpy.expm1(drift[:, None] + spread[:, None] * normals).sum(axis=1)

    keys = jax.random.split(jax.random.key(0), problem.replicates)
    many = jax.jit(partial(jax.lax.map, one, batch_size=batch))
    return lambda: np.asarray(many(keys))


def with_diffrax(problem: Problem) -> Job:
    """Euler's method on log u, which is exact, with the sum over the saved steps."""
    import diffrax
    import jax
    import lineax

    jax.config.update("jax_enable_x64", True)
    drift, spread, weights = map(jax.numpy.asarray, problem.terms())

    def one(key: jax.Array) -> jax.Array:
        noise = diffrax.UnsafeBrownianPath(drift.shape, key)
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, y, args: drift),
            diffrax.ControlTerm(lambda t, y, args: lineax.DiagonalLinearOperator(spread), noise),
        )
        logs = diffrax.diffeqsolve(
            *(terms, diffrax.Euler(), 0, problem.steps, 1, 0 * drift),
            saveat=diffrax.SaveAt(t0=True, steps=True),
            max_steps=problem.steps,
            adjoint=diffrax.ForwardMode(),
        ).ys
        return jax.numpy.expm1(jax.numpy.diff(logs, axis=0)).sum(axis=0) @ weights

    keys, many = jax.random.split(jax.random.key(0), problem.replicates), jax.jit(jax.vmap(one))
    return lambda: np.asarray(many(keys))


def _race(problem: Problem, *, everyone: bool) -> list[list[str]]:
    rivals = [
        Rival("mkl-random with NumPy", partial(with_mkl, problem), 3 if everyone else None),
        Rival("plain Numba loop", partial(with_numba, problem), 5 if everyone else None),
    ]
    if everyone:
        others = {"NumPy": with_numpy, "JAX": with_jax, "diffrax": with_diffrax}
        rivals += [Rival(name, partial(prepare, problem)) for name, prepare in others.items()]
    ours = partial(problem.ours, workers=1)
    return race(str(problem), ours, rivals, error=problem.error, tolerance=4)


def ito() -> Table:
    rows = _race(Problem(), everyone=True)
    for problem in (Problem(alpha=0.999), Problem(1000, replicates=2), Problem(5, 0.5, 50, 50_000)):
        rows += _race(problem, everyone=False)
    large = Problem(replicates=400)
    rows += race(
        f"{large}, two threads",
        partial(large.ours, workers=2),
        [Rival("fastest on one thread", lambda: partial(large.ours, workers=1), 1.8)],
        error=large.error,
        tolerance=4,
    )
    method = f'`spde.study(method="ito")` on the heat model, in float64. {AGREEMENT}'
    return Table("The Itô study", f"{method} JAX and diffrax may use every core.", rows)


def ito_avx2() -> Table:
    output = subprocess.check_output([sys.executable, "-m", __name__], env=os.environ | AVX2_ONLY)
    method = "The same, with Numba compiling for Haswell and the rivals held to AVX2."
    return Table("The Itô study with AVX2 code", method, json.loads(output))


TABLES = {"ito": ito, "ito-avx2": ito_avx2}

if __name__ == "__main__":
    print(json.dumps(_race(Problem(), everyone=True)))
