"""The Itô study on an NVIDIA GPU against array libraries on the same card."""

from functools import partial

import numpy as np

from bench.harness import Job, Rival, Table, best_times, race
from bench.suites.ito import AGREEMENT, Problem

PROBLEM = Problem(replicates=25_000)
BATCH = 250  # Replicates at once: 800 MB of normals


def with_cupy(problem: Problem) -> Job:
    import cupy

    drift, spread, weights = (cupy.asarray(term)[:, None] for term in problem.terms())
    weighted_sum = cupy.ReductionKernel(
        "float64 z, float64 drift, float64 spread, float64 weight",
        "float64 total",
        *("weight * expm1(drift + spread * z)", "a + b", "total = a", "0", "ito_sum"),
    )

    def job() -> np.ndarray:
        rng, shape = cupy.random.RandomState(0), (BATCH, problem.modes, problem.steps)
        batches = (rng.standard_normal(shape) for _ in range(problem.replicates // BATCH))
        sums = [weighted_sum(z, drift, spread, weights, axis=2).sum(axis=1) for z in batches]
        return cupy.concatenate(sums).get()

    return job


def with_torch(problem: Problem) -> Job:
    import torch

    drift, spread, weights = (torch.tensor(term, device="cuda") for term in problem.terms())

    @torch.compile
    def estimates(z: torch.Tensor) -> torch.Tensor:
        return torch.expm1(drift[:, None] + spread[:, None] * z).sum(dim=2) @ weights

    def job() -> np.ndarray:
        torch.manual_seed(0)
        z = torch.empty((BATCH, problem.modes, problem.steps), dtype=torch.float64, device="cuda")
        batches = [estimates(z.normal_()) for _ in range(problem.replicates // BATCH)]
        return torch.cat(batches).cpu().numpy()

    return job


def with_jax(problem: Problem) -> Job:
    import jax

    jax.config.update("jax_enable_x64", True)
    drift, spread, weights = problem.terms()

    def one(key: jax.Array) -> jax.Array:
        normals = jax.random.normal(key, (problem.modes, problem.steps))
        return weights @ jax.numpy.expm1(drift[:, None] + spread[:, None] * normals).sum(axis=1)

    keys = jax.random.split(jax.random.key(0), problem.replicates)
    many = jax.jit(partial(jax.lax.map, one, batch_size=BATCH))
    return lambda: np.asarray(many(keys))


def gpu() -> Table:
    title = "The Itô study on a GPU"
    ours = partial(PROBLEM.ours, device="cuda")
    try:
        ours(replicates=1)
    except RuntimeError:
        return Table(title, "Not measured: this machine has no usable GPU.", [])
    rivals = {"CuPy": with_cupy, "PyTorch": with_torch, "JAX": with_jax}
    entries = [Rival(name, partial(prepare, PROBLEM), 2) for name, prepare in rivals.items()]
    rows = race(str(PROBLEM), ours, entries, error=PROBLEM.error, tolerance=4)
    rate = PROBLEM.modes * PROBLEM.steps * PROBLEM.replicates / best_times(ours)[0]
    method = f"In float64, at {rate:.2g} steps a second; the target for an H100 is 1e11."
    return Table(title, f"{method} {AGREEMENT}", rows)


TABLES = {"gpu": gpu}
