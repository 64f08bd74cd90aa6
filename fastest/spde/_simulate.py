"""Exact simulation on an even grid, and what it shares with studies."""

import math
from dataclasses import dataclass

import numpy as np

from fastest import _checks, _run
from fastest._kernels.spde.normals import workspace
from fastest._kernels.spde.paths import draw_paths
from fastest._kernels.spde.stream import ENDPOINTS, INDEX_LIMIT, Key
from fastest._types import Floats, Rng
from fastest.spde._model import Model, known_sigma
from fastest.spde._paths import Paths

_SAMPLES_PER_CHUNK = 2**18


def simulate(
    model: Model,
    theta: float,
    *,
    T: float = 1.0,
    dt: float = 5e-5,
    rng: Rng = None,
    replicate: int = 0,
    workers: int | None = None,
) -> Paths:
    """Draw each mode at even times from 0 to T, without discretisation error: equation (2.4).

    u_k(t) = u_k(0) exp(−(ν_k + θμ_k + σ²q_k²/2) t + σ q_k w_k(t)).

    Parameters
    ----------
    model : Model
    theta : float
        The drift θ.
    T, dt : float
        A `dt` that does not divide T is shortened, so that the grid ends at T.
    rng : optional
        Anything that `numpy.random.default_rng` takes.
    replicate : int
        Gives the path behind this replicate of the Itô `study` with the same seed and grid.
    workers : int, optional
        Threads, by default all cores. The result does not depend on it.
    """
    sigma, grid = known_sigma(model, "simulate"), Grid.checked(T, dt)
    drift, spread = grid.log_step(model, _checks.number("theta", theta), sigma)
    replicate = checked_replicates("replicate", replicate, least=0)
    modes, times = model.mu.size, grid.steps + 1
    _checks.fits_in_memory(
        f"{modes:,} modes at {times:,} times",
        8.0 * (modes + 1) * times,
        "use a larger dt or fewer modes, or `study`, which stores no path",
    )
    key = stream_key(seed_from(rng))
    log_abs = np.empty((modes, times))
    with np.errstate(divide="ignore"):
        log_abs[:, 0] = np.log(np.abs(model.u0))

    def draw(start: int, stop: int) -> None:
        rows = slice(start, stop)
        draw_paths(key, replicate, start, drift[rows], spread[rows], workspace(), log_abs[rows])

    _run.in_threads(draw, modes, max(1, _SAMPLES_PER_CHUNK // times), workers)
    return Paths._from_logs(np.linspace(0, grid.T, times), log_abs, np.sign(model.u0))


@dataclass(frozen=True)
class Grid:
    """Equal steps from 0 to T."""

    T: float
    steps: int

    @classmethod
    def checked(cls, T: float, dt: float) -> "Grid":
        T, dt = _checks.positive("T", T), _checks.positive("dt", dt)
        ratio = min(T / dt, 2.0**62)
        nearest = round(ratio)  # 0.3/0.1 must give three steps, whichever way it rounds.
        steps = nearest if math.isclose(ratio, nearest, rel_tol=1e-14) else math.ceil(ratio)
        return cls(T, max(steps, 1))

    @property
    def dt(self) -> float:
        return self.T / self.steps

    def log_step(self, model: Model, theta: float, sigma: float) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of each mode's step in log|u|."""
        with np.errstate(over="ignore"):
            fall = model._log_rates(theta, sigma) * self.T
        if not np.isfinite(fall).all():
            raise ValueError(f"theta = {theta:g} with T = {self.T:g} overflows even log|u|")
        return -fall / self.steps, sigma * model.q * math.sqrt(self.dt)


def checked_replicates(name: str, value: int, least: int) -> int:
    count = _checks.count(name, value, least=least)
    if count >= ENDPOINTS:
        raise _checks.TooLargeError(f"{name} must be below {INDEX_LIMIT:.1e}, not {count:.1e}")
    return count


def seed_from(rng: Rng) -> int:
    """A whole number that stands for `rng`: itself, or one drawn from it."""
    if isinstance(rng, int | np.integer):
        return _checks.count("rng", rng, least=0)
    try:
        return int(np.random.default_rng(rng).integers(2**53))  # Whole in JSON's floats too
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed, a NumPy Generator or None: {error}") from None


def stream_key(seed: int) -> Key:
    first, second = np.random.SeedSequence(seed).generate_state(2).astype(np.uint64)
    return first, second
