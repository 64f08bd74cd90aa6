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


def _race(problem: Problem, target: float, *others: Rival, note: str = "") -> list[list[str]]:
    rivals = [Rival("mkl-random with NumPy", partial(with_mkl, problem), target), *others]
    ours = partial(problem.ours, workers=1)
    return race(f"{problem}{note}", ours, rivals, error=problem.error, tolerance=4)


def ito() -> Table:
    paper, large = Problem(), Problem(replicates=400)
    rows = _race(paper, 4, Rival("plain Numba loop", partial(with_numba, paper)))
    for problem in (
        Problem(alpha=0.999),
        Problem(modes=37),
        Problem(modes=1000, replicates=2),
        Problem(modes=5, alpha=0.5, steps=50, replicates=50_000),
    ):
        rows += _race(problem, 4)
    output = subprocess.check_output([sys.executable, "-m", __name__], env=os.environ | AVX2_ONLY)
    rows += json.loads(output)
    rows += race(
        f"{large}, two threads",
        partial(large.ours, workers=2),
        [Rival("fastest on one thread", lambda: partial(large.ours, workers=1), 1.8)],
        error=large.error,
        tolerance=4,
    )
    method = f'`spde.study(method="ito")` on the heat model, in float64. {AGREEMENT}'
    return Table("The Itô study", method, rows)


TABLES = {"ito": ito}

if __name__ == "__main__":
    print(json.dumps(_race(Problem(), 3, note=", both held to AVX2")))
