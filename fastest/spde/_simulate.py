"""Exact simulation on an even grid, and what it shares with studies."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks, _run
from fastest._kernels.spde.additive import transitions
from fastest._kernels.spde.normals import workspace
from fastest._kernels.spde.paths import draw_paths, draw_steps
from fastest._kernels.spde.stream import ENDPOINTS, INDEX_LIMIT, Key
from fastest._types import Floats, Rng
from fastest.spde._field import Origin
from fastest.spde._model import Model, checked_theta, known_sigma
from fastest.spde._paths import Paths

COPIES_OF_PATHS = 4  # The most that are held at once, where noise or errors are added in turn
_SAMPLES_PER_CHUNK = 2**18
# The stream's modes from these on give the stationary starts and the measurement errors.
_STARTS, _ERRORS = 2**30, 2**31


def simulate(
    model: Model,
    theta: ArrayLike,
    *,
    T: float = 1.0,
    dt: float = 5e-5,
    rng: Rng = None,
    replicate: int = 0,
    workers: int | None = None,
) -> Paths:
    """Draw each mode at even times from 0 to T, without discretisation error.

    With λ = ν + μ·θ and s = σq, multiplicative noise gives u(0) exp(−(λ + s²/2) t + s w(t)), which
    is equation (2.4), and additive noise an Ornstein–Uhlenbeck process. The model's measurement
    error is added to the paths that the same seed gives without it.

    Parameters
    ----------
    model : Model
    theta : float or array_like
        The drift θ: a vector if the model's `mu` has columns.
    T, dt : float
        A `dt` that does not divide T is shortened, so that the grid ends at T.
    rng : optional
        Anything that `numpy.random.default_rng` takes.
    replicate : int
        Gives the path behind this replicate of a `study` with the same seed and grid, unless that
        study needs only the paths' ends.
    workers : int, optional
        Threads, by default all cores. The result does not depend on it.

    Returns
    -------
    Paths

    Examples
    --------
    >>> from fastest import spde
    >>> spde.simulate(spde.heat(20, noise="additive"), 1.0, dt=0.01, rng=0)
    Paths(20 modes at 101 times from 0 to 1)
    """
    sigma, grid = known_sigma(model, "simulate"), Grid.checked(T, dt)
    theta, replicate = checked_theta(model, theta), checked_replicates("replicate", replicate, 0)
    modes, times = len(model.mu), grid.steps + 1
    _checks.fits_in_memory(
        f"{modes:,} modes at {times:,} times",
        8.0 * (modes + 1) * times * (1 if model._bilinear else COPIES_OF_PATHS),
        "use a larger `dt` or fewer `modes`, or a study, which stores no path",
    )
    key, origin = stream_key(seed_from(rng)), Origin(model.basis)
    if not model._bilinear:
        numbers = draw(model, model._rates(theta)[None], grid, key, replicate, workers)[0]
        if model._in_logs:
            return Paths._from_logs(grid.times, numbers, np.sign(model._u0), origin)
        return Paths._from_values(grid.times, numbers, origin)

    drift, spread = grid.log_step(model, model._rates(theta), sigma)
    log_abs = np.empty((modes, times))
    log_abs[:, 0] = _log_abs(model._u0)

    def work(start: int, stop: int) -> None:
        rows = slice(start, stop)
        draw_paths(key, replicate, start, drift[rows], spread[rows], workspace(), log_abs[rows])

    _run.in_threads(work, modes, max(1, _SAMPLES_PER_CHUNK // times), workers)
    return Paths._from_logs(grid.times, log_abs, np.sign(model._u0), origin)


def draw(
    model: Model, rates: Floats, grid: "Grid", key: Key, replicate: int, workers: int | None = 1
) -> Floats:
    """Paths (R, N, n) with rates (R, N), from this replicate on: log|u| if the model is in logs."""
    sigma, stream = known_sigma(model, "simulate"), _Stream(key, replicate, len(rates), workers)
    if model._additive:
        slope, spread = grid.additive_step(model, rates)
        start = additive_start(model, rates, key, replicate)
        paths = stream.steps(0, grid.steps, start, 1 + slope, 0.0, spread)
    elif model._loadings is None:
        drift, spread = grid.log_step(model, rates, sigma)
        paths = stream.steps(0, grid.steps, _log_abs(model._u0), 1.0, drift, spread)
    else:
        drift, origins = grid.log_step(model, rates, sigma)[0], np.zeros(model._loadings.shape[1])
        motions = stream.steps(0, grid.steps, origins, 1.0, 0.0, sigma * math.sqrt(grid.dt))
        paths = model._loadings @ motions + drift[..., None] * np.arange(grid.steps + 1)
        paths += _log_abs(model._u0)[:, None]
    if model._quasi:
        paths = values_of(model, paths)
    if model.error:
        paths += stream.normals(_ERRORS, len(model.mu), grid.steps + 1) * model.error
    if not model._in_logs:
        require_finite(paths[..., -1])
    return paths


def require_finite(values: Floats) -> None:
    if not np.isfinite(values).all():
        raise ValueError(
            "a mode grows beyond the range of floats; use a larger `theta` or less `T`"
        )


def values_of(model: Model, log_abs: Floats) -> Floats:
    """u, for paths (…, N, n) that were drawn in logs."""
    with np.errstate(over="ignore", under="ignore"):
        return np.exp(log_abs) * np.sign(model._u0)[:, None]


def additive_start(model: Model, rates: Floats, key: Key, replicate: int) -> Floats:
    """u(0), in the shape (R, N) of the rates."""
    if not model._stationary:
        return np.broadcast_to(model._u0, rates.shape)
    if (rates <= 0).any():
        raise ValueError(
            f"mode {(rates <= 0).any(axis=0).argmax() + 1} does not decay, so it has no stationary "
            "law; give `u0` numbers, or the equation a reaction rate"
        )
    normals = _Stream(key, replicate, len(rates), 1).normals(_STARTS, len(model.mu), 1)[..., 0]
    return normals * known_sigma(model, "simulate") * model._q / np.sqrt(2 * rates)


@dataclass(frozen=True)
class _Stream:
    """The draws of `count` replicates."""

    key: Key
    replicate: int
    count: int
    workers: int | None

    def steps(self, first_mode: int, steps: int, start: Floats, *step: float | Floats) -> Floats:
        """Paths (R, N, steps + 1) of x ← a·x + b + c·normal, where `step` is (a, b, c)."""
        paths = np.empty((self.count, start.shape[-1], steps + 1))
        coefficients, paths[..., 0] = np.empty((3, *paths.shape[:2])), start
        coefficients[0], coefficients[1], coefficients[2] = step

        def work(first: int, stop: int) -> None:
            own, out = coefficients[..., first:stop].copy(), paths[:, first:stop]
            draw_steps(self.key, self.replicate, first_mode + first, own, workspace(), out)

        # Only the modes of a single replicate are split, since they then lie together in memory.
        chunk = max(1, _SAMPLES_PER_CHUNK // steps) if self.count == 1 else paths.shape[1]
        _run.in_threads(work, paths.shape[1], chunk, self.workers)
        return paths

    def normals(self, first_mode: int, modes: int, steps: int) -> Floats:
        return self.steps(first_mode, steps, np.zeros(modes), 0.0, 0.0, 1.0)[..., 1:]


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

    @property
    def times(self) -> Floats:
        return np.linspace(0, self.T, self.steps + 1)

    def log_step(self, model: Model, rates: Floats, sigma: float) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of each mode's step in log|u|: equation (2.4)."""
        with np.errstate(over="ignore"):
            fall = (rates + (sigma * model._q) ** 2 / 2) * self.T
        if not np.isfinite(fall).all():
            raise ValueError(f"this `theta` with T = {self.T:g} overflows even log|u|")
        return -fall / self.steps, sigma * model._q * math.sqrt(self.dt)

    def additive_step(self, model: Model, rates: Floats) -> tuple[Floats, Floats]:
        """g and √v of each step Δu = g·u + √v ξ, in the shape of the rates."""
        out = np.empty((2, *rates.shape))
        transitions(rates.ravel(), self.dt, out.reshape(2, -1))
        return out[0], known_sigma(model, "simulate") * model._q * np.sqrt(out[1])


def _log_abs(values: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(np.abs(values))


def checked_replicates(name: str, value: int, least: int) -> int:
    count = _checks.count(name, value, least=least)
    if count >= ENDPOINTS:
        raise _checks.TooLargeError(f"{name} must be below {INDEX_LIMIT:.1e}, not {count:.1e}")
    return count


def seed_from(rng: Rng) -> int:
    """A whole number that stands for `rng`: itself, or one drawn from it."""
    if isinstance(rng, int | np.integer):
        return _checks.count("`rng`", rng, least=0)
    return int(_checks.generator(rng).integers(2**53))  # Whole in JSON's floats too


def stream_key(seed: int) -> Key:
    first, second = np.random.SeedSequence(seed).generate_state(2).astype(np.uint64)
    return first, second
