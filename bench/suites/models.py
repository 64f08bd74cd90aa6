"""The population models."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numba
import numpy as np

from bench.harness import Job, Rival, Table, first_within, race, ready
from fastest import pmf
from fastest._types import Floats
from tests.naive.models import STIFF, Stiff

START = (1.0, 0.5)
TIMES = np.linspace(0, 10, 100)
SAMPLE = 8  # nodes that are checked, and that a SciPy loop solves

POSITIONS = np.linspace(0, 1900, 39)
SCRATCH = 0.05 + 0.6 / (1 + np.exp((300 - np.abs(POSITIONS - 950)) / 60))
HOURS = np.array([12.0, 24, 36, 48])


def lotka_volterra(t: float, y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return a * y[0] - y[0] * y[1], y[0] * y[1] - b * y[1]


def models() -> Table:
    rows = [*_ode_rows(2000), *_ode_rows(SAMPLE)]
    rows += [row for name in STIFF for row in _stiff_rows(name, 64)]
    rows += [
        *_dose_rows(2000),
        *_fisher_kpp_rows(1024),
        *_cpmg_rows(200),
        *_reconvolution_rows(200),
    ]
    return Table(
        "Models",
        "After compilation. Every ODE solver has the loosest tolerance, in steps of √10, that "
        f"keeps its error on {SAMPLE} nodes within 1e-7; within 1e-6 of each state's peak for the "
        "stiff problems, which come from the Test Set for IVP Solvers; and within 1e-4 for "
        "Fisher–KPP, on 266 cells. numbalsoda runs in a compiled loop, with a compiled right-hand "
        "side, and is told when the twelve doses fall. diffrax may use every core. The rival of "
        "`reconvolution` uses the trapezoidal rule, and is less accurate.",
        rows,
    )


def _numbalsoda(rhs: Callable[..., Any], method: str, y0: Any, nodes: Floats) -> Callable[..., Any]:
    """A function of (times, rtol, atol) that gives each state, at each time, for each node."""
    import numbalsoda

    solver, start = getattr(numbalsoda, method), np.array(y0, float)
    address, rows = _address(rhs, len(start), len(nodes)), nodes.T.copy()
    return partial(_compiled_loop(solver), address, start, rows)


@cache
def _address(rhs: Callable[..., Any], states: int, parameters: int) -> int:
    from numba.np.unsafe.ndarray import to_fixed_tuple
    from numbalsoda import lsoda_sig

    compiled = numba.njit(rhs, error_model="numpy")

    @numba.cfunc(lsoda_sig)
    def slopes(t: float, y: Any, out: Any, node: Any) -> None:
        values = to_fixed_tuple(numba.carray(node, parameters), parameters)
        for k, slope in enumerate(compiled(t, numba.carray(y, states), *values)):
            out[k] = slope

    return slopes.address


@cache
def _compiled_loop(solver: Any) -> Any:
    @numba.njit
    def loop(rhs: int, y0: Floats, nodes: Floats, times: Floats, rtol: float, atol: float) -> Any:
        out = np.empty((len(nodes), len(times), len(y0)))
        for k, node in enumerate(nodes):
            out[k] = solver(rhs, y0.copy(), times, node, rtol, atol, 10**6)[0]
        return out.T

    return loop


def _odeint(rhs: Callable[..., Any], y0: Any, times: Floats, nodes: Floats) -> Floats:
    """The reference solution of the sampled nodes."""
    from scipy.integrate import odeint

    options = {"rtol": 1e-13, "atol": 1e-17, "mxstep": 10**6, "tfirst": True}
    return _each_node(lambda *node: odeint(rhs, y0, times, node, **options), nodes)()


def _cpmg_rows(nodes: int) -> list[list[str]]:
    t2, angle = np.geomspace(0.01, 2, nodes), np.radians(140)
    c, s = np.cos(angle), np.sin(angle)
    pulse = np.array([[1 + c, 1 - c, 2 * s], [1 - c, 1 + c, -2 * s], [-s, s, 2 * c]]) / 2

    def phase_graph() -> Floats:
        states, decay, echoes = np.zeros((3, 25, nodes)), np.exp(-0.01 / t2), []
        states[0, 0] = np.sin(angle / 2) * decay
        for _ in range(48):
            ahead, back, stored = (pulse @ states.reshape(3, -1)).reshape(states.shape)
            echoes.append(back[0])
            states[0, 0], states[0, 1:], states[1, :-1] = back[0], ahead[:-1], back[1:]
            states[:2] *= decay
            states[2] = stored * np.exp(-0.01)
        return np.abs(echoes)

    return race(
        f"`cpmg`, 48 echoes × {nodes} nodes",
        partial(pmf.models.cpmg(1.0), 0.01 * np.arange(1, 49)[:, None], t2, angle=140),
        [Rival("phase graph in NumPy", ready(phase_graph), 2)],
        error=lambda values: np.abs(values - phase_graph()).max(),
        tolerance=1e-12,
    )


def _reconvolution_rows(nodes: int) -> list[list[str]]:
    from scipy.signal import lfilter
    from scipy.special import log_ndtr

    t, tau = np.arange(4096.0), np.geomspace(2, 1000, nodes)
    response = np.exp(-0.5 * ((t - 500) / 4) ** 2) / np.sqrt(32 * np.pi)
    z, ratio = (t[:, None] - 504.3) / 4, 4 / tau
    truth = np.exp(ratio * (ratio / 2 - z) + log_ndtr(z - ratio))
    response[response < 1e-30] = 0  # Subnormal numbers would slow the rivals.

    def recursive() -> Floats:
        shifted = np.interp(t - 4.3, t, response) + 1e-130
        return np.array([lfilter([0.5, k / 2], [1, -k], shifted) for k in np.exp(-1 / tau)]).T

    return race(
        f"`reconvolution`, 4,096 channels × {nodes} nodes",
        partial(pmf.models.reconvolution(t, response), t[:, None], tau, shift=4.3 + 0.5),
        [Rival("`lfilter` loop", ready(recursive), 2, inexact=True)],
        error=lambda values: (np.abs(values - truth) / truth.max(axis=0)).max(),
        tolerance=1e-4,
    )


def _dose_rows(count: int) -> Iterator[list[str]]:
    rates = np.random.default_rng(0).uniform(0.005, 0.05, count)
    times, starts, duration = np.linspace(1, 2016, 100), 168.0 * np.arange(12), 1 / 12
    since = np.maximum(times[:, None, None] - starts, 0)
    during, rate = np.minimum(since, duration), rates[:SAMPLE, None]
    truth = (-120 / rate * np.expm1(-rate * during) * np.exp(rate * (during - since))).sum(axis=2)

    def error(values: Floats) -> float:
        return float(np.abs(values[:, :SAMPLE] - truth).max())

    edges = np.sort([*starts, *starts + duration, times[-1]])
    pieces = tuple(np.r_[a, times[(a < times) & (times <= b)], b] for a, b in pairwise(edges))

    def prepare() -> Job:
        from numbalsoda import dop853

        rhs = _address(lambda t, y, rate, inflow: (inflow - rate * y[0],), 1, 2)

        @numba.njit
        def restarted(pieces: tuple[Floats, ...], rates: Floats, rtol: float) -> Floats:
            out = np.empty((len(rates), 100))
            for k, rate in enumerate(rates):
                y, done = np.zeros(1), 0
                for j, piece in enumerate(pieces):
                    node = np.array([rate, 0.0 if j % 2 else 120.0])
                    path = dop853(rhs, y, piece, node, rtol, rtol / 100)[0]
                    out[k, done : done + len(piece) - 2] = path[1:-1, 0]
                    y, done = path[-1].copy(), done + len(piece) - 2
            return out.T

        return _loosest(lambda rtol: partial(restarted, pieces, rates, rtol), error, 1e-7)

    ode, schedule = partial(pmf.models.ode, workers=1), [(t, 10, 0, duration) for t in starts]
    rival = Rival("numbalsoda, DOP853", prepare, 2)
    for name, model in [
        ("infusions as `doses`", ode(lambda t, y, k: -k * y[0], 0, doses=schedule)),
        ("infusions found in `rhs`", ode(lambda t, y, k: 120 * (t % 168 < duration) - k * y[0], 0)),
    ]:
        ours = partial(model, times[:, None], rates)
        yield from race(f"{name}, {count:,} nodes", ours, [rival], error=error, tolerance=1e-7)


def _stiff_rows(name: str, count: int) -> list[list[str]]:
    problem = STIFF[name]
    nodes = problem.parameter * np.random.default_rng(0).uniform(0.8, 1.2, (1, count))
    times = np.linspace(0, min(problem.end, 1e4), 50)
    truth = _odeint(problem.rhs, problem.y0, times, nodes)

    def error(values: Floats) -> float:
        return float((np.abs(values[..., :SAMPLE] - truth).max(1) / np.abs(truth).max(1)).max())

    def prepare() -> Job:
        solve = _numbalsoda(problem.rhs, "lsoda", problem.y0, nodes)
        return _loosest(lambda rtol: partial(solve, times, rtol, rtol / 1e4), error, 1e-6)

    ours = _loosest(partial(_our_stiff, problem, times, nodes[0]), error, 1e-6)
    rival = Rival("numbalsoda, LSODA", prepare, 2)
    return race(f"{name} (stiff), {count} nodes", ours, [rival], error=error, tolerance=1e-6)


def _our_stiff(problem: Stiff, times: Floats, nodes: Floats, rtol: float) -> Job:
    states = range(len(problem.y0))
    model = pmf.models.ode(problem.rhs, problem.y0, states, 0, rtol, rtol / 1e4, workers=1)
    return partial(model, times[:, None], nodes)


def _ode_rows(count: int) -> list[list[str]]:
    nodes = np.random.default_rng(0).uniform(0.5, 2, (2, count))
    truth = _odeint(lotka_volterra, START, TIMES, nodes)[0]

    def error(values: Floats) -> float:
        return float(np.abs(values[:, :SAMPLE] - truth).max())

    def with_numbalsoda() -> Job:
        solve = _numbalsoda(lotka_volterra, "dop853", START, nodes)
        return _loosest(lambda rtol: lambda: solve(TIMES, rtol, rtol / 100)[0], error, 1e-7)

    rivals = [Rival("numbalsoda, DOP853", with_numbalsoda, 2)]
    if count > SAMPLE:
        with_diffrax = partial(_loosest, partial(_diffrax, nodes, "Tsit5"), error, 1e-7)
        rivals.append(Rival("diffrax under `vmap`, Tsit5", with_diffrax, 4))
    ours = _loosest(partial(_our_ode, nodes), error, 1e-7)
    return race(f"Lotka–Volterra, {count:,} nodes", ours, rivals, error=error, tolerance=1e-7)


def _loosest(solver: Callable[[float], Job], error: Callable[[Any], float], most: float) -> Job:
    jobs = (solver(10 ** (-k / 2) * 10 * most) for k in range(16))
    return first_within(jobs, error, most)


def _our_ode(nodes: Floats, rtol: float) -> Job:
    model = pmf.models.ode(lotka_volterra, START, rtol=rtol, atol=rtol / 100, workers=1)
    return partial(model, TIMES[:, None], *nodes)


def _each_node(solve: Callable[..., Floats], nodes: Floats) -> Job:
    return lambda: np.transpose([solve(*node) for node in nodes.T[:SAMPLE].tolist()])


def _diffrax(nodes: Floats, method: str, rtol: float) -> Job:
    return lambda: np.asarray(_diffrax_batch(method)(rtol, *nodes))


@cache
def _diffrax_batch(method: str) -> Callable[..., Any]:
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)
    term = diffrax.ODETerm(lambda t, y, node: lotka_volterra(t, y, *node))
    options = {
        "saveat": diffrax.SaveAt(ts=TIMES, fn=lambda t, y, node: y[0]),
        "adjoint": diffrax.ForwardMode(),
        "throw": False,
    }

    def solve(rtol: float, *node: Any) -> Any:
        problem = (term, getattr(diffrax, method)(), 0, 10, None, START, node)
        controller = diffrax.PIDController(rtol, rtol / 100)
        return diffrax.diffeqsolve(*problem, stepsize_controller=controller, **options).ys

    return jax.jit(jax.vmap(solve, in_axes=(None, 0, 0), out_axes=1))


def _fisher_kpp_rows(count: int) -> list[list[str]]:
    low, high = np.log([[200, 0.005], [3000, 0.15]])
    nodes = np.exp(np.random.default_rng(0).uniform(low, high, (count, 2))).T
    points = np.reshape(np.meshgrid(POSITIONS, HOURS), (2, -1, 1))
    ours = partial(pmf.models.fisher_kpp(POSITIONS, SCRATCH, 1, workers=1), points, *nodes)
    truth = _method_of_lines(nodes, 1e-10)()

    def error(values: Floats) -> float:
        return float(np.abs(values[:, :SAMPLE] - truth).max())

    prepare = partial(_loosest, partial(_method_of_lines, nodes), error, 1e-4)
    rival = Rival("`odeint`, banded, compiled slopes", prepare, 2, SAMPLE / count)
    return race(f"Fisher–KPP, {count:,} nodes", ours, [rival], error=error, tolerance=1e-4)


@numba.njit(fastmath=True)
def _fisher_kpp_slopes(u: Floats, t: float, coupling: float, rate: float) -> Floats:
    out = np.empty(len(u))
    out[0], out[-1] = 2 * u[1], 2 * u[-2]
    for k in range(len(u) - 2):
        out[k + 1] = u[k] + u[k + 2]
    for k in range(len(u)):
        out[k] = coupling * (out[k] - 2 * u[k]) + rate * u[k] * (1 - u[k])
    return out


def _method_of_lines(nodes: Floats, rtol: float) -> Job:
    from scipy.integrate import odeint

    mesh, step = np.linspace(0, 1900, 38 * 7 + 1, retstep=True)
    start = np.interp(mesh, POSITIONS, SCRATCH)
    options = {"rtol": rtol, "atol": rtol / 10, "ml": 1, "mu": 1, "mxstep": 100_000}

    def solve(diffusivity: float, rate: float) -> Floats:
        node = diffusivity / step**2, rate
        return odeint(_fisher_kpp_slopes, start, [0, *HOURS], node, **options)[1:, ::7].ravel()

    return _each_node(solve, nodes)


TABLES = {"models": models}
