"""The population models."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import cycle, pairwise
from typing import Any

import numpy as np

from bench.harness import Job, Rival, Table, race, ready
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


def ode() -> Table:
    return Table(
        "ODE models",
        "Lotka–Volterra at 100 times, for random pairs of parameters, on one thread and after "
        "compilation. Every solver has the loosest tolerance, in steps of √10, at which its "
        f"largest error on {SAMPLE} nodes is within 1e-7. SciPy's time is scaled up from those "
        "nodes. XLA may use every core.",
        [row for count in (2000, SAMPLE) for row in _ode_rows(count)],
    )


def fisher_kpp() -> Table:
    return Table(
        "Fisher–KPP",
        "A scratch assay at 39 positions and 4 times, with D from 200 to 3000 and ρ from 0.005 to "
        "0.15, on one thread. The rivals solve the method of lines on the same 266 cells, at the "
        "loosest tolerance that keeps them within 1e-4·K of its exact solution. Their time is "
        f"scaled up from {SAMPLE} nodes.",
        [row for count in (1024, SAMPLE) for row in _fisher_kpp_rows(count)],
    )


def stiff() -> Table:
    return Table(
        "Stiff ODEs",
        "Three problems of the Test Set for IVP Solvers, with a parameter spread over ±20%, at 50 "
        "times and on one thread. Each solver has the loosest tolerance at which every state is "
        f"within 1e-6 of its own largest value. SciPy's time is scaled up from {SAMPLE} nodes.",
        [row for name in STIFF for count in (256, 1) for row in _stiff_rows(name, count)],
    )


def doses() -> Table:
    return Table(
        "ODEs with doses",
        "One compartment with twelve weekly infusions of five minutes, at 100 times and on one "
        "thread. They are stated as `doses`, or written in `rhs` and searched for. The rival "
        "is told the schedule, and starts again at each jump. Errors are against the closed form. "
        f"SciPy's time is scaled up from {SAMPLE} nodes.",
        [row for count in (2000, SAMPLE) for row in _dose_rows(count)],
    )


def formulas() -> Table:
    return Table(
        "Models with a formula",
        "Against the formula in NumPy, which checks no argument. One thread.",
        [row for size in ((100, 10), (1000, 1000)) for row in _formula_rows(*size)],
    )


def instruments() -> Table:
    return Table(
        "Echo trains and reconvolution",
        "One thread. The phase graph in NumPy advances all nodes at once. The rivals of "
        "`reconvolution` shift the response by linear interpolation and use the trapezoidal rule, "
        "on 4,096 channels; errors are against the closed form for a normal response, as a share "
        "of each curve's peak.",
        [row for nodes in (8, 200) for row in (*_cpmg_rows(nodes), *_reconvolution_rows(nodes))],
    )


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
    from scipy.signal import fftconvolve, lfilter
    from scipy.special import log_ndtr

    t, tau = np.arange(4096.0), np.geomspace(2, 1000, nodes)
    response = np.exp(-0.5 * ((t - 500) / 4) ** 2) / np.sqrt(32 * np.pi)
    z, ratio = (t[:, None] - 504.3) / 4, 4 / tau
    truth = np.exp(ratio * (ratio / 2 - z) + log_ndtr(z - ratio))
    response[response < 1e-30] = 0  # Subnormal numbers would slow the rivals.

    def recursive() -> Floats:
        shifted = np.interp(t - 4.3, t, response) + 1e-130
        return np.array([lfilter([0.5, k / 2], [1, -k], shifted) for k in np.exp(-1 / tau)]).T

    def fourier() -> Floats:
        shifted, decays = np.interp(t - 4.3, t, response), np.exp(-t / tau[:, None])
        decays[:, 0] = 0.5
        return fftconvolve(decays, shifted[None], axes=1)[:, : len(t)].T

    return race(
        f"`reconvolution`, {nodes} nodes",
        partial(pmf.models.reconvolution(t, response), t[:, None], tau, shift=4.3 + 0.5),
        [
            Rival("`lfilter` loop", ready(recursive), 2, inexact=True),
            Rival("`fftconvolve`", ready(fourier), 2, inexact=True),
        ],
        error=lambda values: (np.abs(values - truth) / truth.max(axis=0)).max(),
        tolerance=1e-4,
    )


def _formula_rows(points: int, nodes: int) -> Iterator[list[str]]:
    t, rate = np.linspace(0.1, 5, points)[:, None], np.linspace(0.1, 2, nodes)
    size, x = 0.28 * t, np.linspace(0, 1, 50)
    u0, models = x * (1 - x), pmf.models

    def transported() -> Floats:
        growth = np.exp(rate * t)
        return np.interp(1.5 - (1.5 - size) * growth, x, u0) * growth

    for name, model, regressors, formula in [
        ("decay", models.decay, t, lambda: np.exp(-t / rate)),
        ("recovery", models.recovery, t, lambda: 1 - 2 * np.exp(-t / rate)),
        ("debye", models.debye, t, lambda: 1 / (1 + 2j * np.pi * t * rate)),
        ("logistic", models.logistic(2, 50), t, lambda: 50 / (1 + 24 * np.exp(-t * rate))),
        ("sinko_streifer", models.sinko_streifer(x, u0, 1.5), (size, t), transported),
    ]:
        yield from race(
            f"`{name}`, {points:,} points × {nodes:,} nodes",
            partial(model, regressors, rate),
            [Rival("NumPy", ready(formula))],
            error=lambda values, formula=formula: np.abs(values - formula()).max(),
            tolerance=1e-9,
        )


def _dose_rows(count: int) -> Iterator[list[str]]:
    rates = np.random.default_rng(0).uniform(0.005, 0.05, count)
    times, starts, duration = np.linspace(1, 2016, 100), 168.0 * np.arange(12), 1 / 12
    since = np.maximum(times[:, None, None] - starts, 0)
    during, rate = np.minimum(since, duration), rates[:SAMPLE, None]
    truth = (-120 / rate * np.expm1(-rate * during) * np.exp(rate * (during - since))).sum(axis=2)

    def error(values: Floats) -> float:
        return float(np.abs(values[:, :SAMPLE] - truth).max())

    def restarted(rtol: float) -> Job:
        from scipy.integrate import odeint

        edges = np.sort([*starts, *starts + duration, times[-1]])
        pieces = [np.r_[a, times[(a < times) & (times <= b)], b] for a, b in pairwise(edges)]

        def solve(rate: float) -> Floats:
            y, found = 0.0, []
            for inflow, piece in zip(cycle((120, 0)), pieces):
                path = odeint(_infusion, y, piece, (rate, inflow), rtol=rtol, atol=rtol / 100)
                y = path[-1]
                found.append(path[1:-1, 0])
            return np.concatenate(found)

        return _each_node(solve, rates[None])

    ode, schedule = partial(pmf.models.ode, workers=1), [(t, 10, 0, duration) for t in starts]
    rival = Rival("`odeint` loop", partial(_loosest, restarted, error, 1e-7), 2, SAMPLE / count)
    for name, model in [
        ("stated", ode(lambda t, y, k: -k * y[0], 0, doses=schedule)),
        ("found", ode(lambda t, y, k: 120 * (t % 168 < duration) - k * y[0], 0)),
    ]:
        ours = partial(model, times[:, None], rates)
        yield from race(f"{count:,} nodes, {name}", ours, [rival], error=error, tolerance=1e-7)


def _infusion(y: Floats, t: float, rate: float, inflow: float) -> float:
    return inflow - rate * y[0]


def _stiff_rows(name: str, count: int) -> list[list[str]]:
    problem = STIFF[name]
    nodes = problem.parameter * np.random.default_rng(0).uniform(0.8, 1.2, count)
    case = problem, np.linspace(0, min(problem.end, 1e4), 50), nodes
    truth = _stiff_odeint(*case, 1e-13)()

    def error(values: Floats) -> float:
        return float((np.abs(values[..., :SAMPLE] - truth).max(1) / np.abs(truth).max(1)).max())

    ours, theirs = (
        partial(_loosest, partial(solver, *case), error, 1e-6)
        for solver in (_our_stiff, _stiff_odeint)
    )
    rival = Rival("`odeint` loop", theirs, 2, min(SAMPLE / count, 1))
    label = f"{name}, {count} node{'s' * (count > 1)}"
    return race(label, ours(), [rival], error=error, tolerance=1e-6)


def _our_stiff(problem: Stiff, times: Floats, nodes: Floats, rtol: float) -> Job:
    states = range(len(problem.y0))
    model = pmf.models.ode(problem.rhs, problem.y0, states, 0, rtol, rtol / 1e4, workers=1)
    return partial(model, times[:, None], nodes)


def _stiff_odeint(problem: Stiff, times: Floats, nodes: Floats, rtol: float) -> Job:
    from scipy.integrate import odeint

    options = {"rtol": rtol, "atol": rtol / 1e4, "mxstep": 10**6, "tfirst": True}
    solve = partial(odeint, problem.rhs, problem.y0, times, **options)
    return _each_node(lambda *node: solve(args=node), nodes[None])


def _ode_rows(count: int) -> list[list[str]]:
    nodes = np.random.default_rng(0).uniform(0.5, 2, (2, count))
    truth = _solve_ivp_loop(nodes, "DOP853", 1e-13)()

    def error(values: Floats) -> float:
        return float(np.abs(values[:, :SAMPLE] - truth).max())

    def tuned(solver: Callable[..., Job], *args: Any) -> Callable[[], Job]:
        return partial(_loosest, partial(solver, nodes, *args), error, 1e-7)

    share, large = SAMPLE / count, count > SAMPLE
    loop_target, vmap_target = (200, 4) if large else (None, None)
    rivals = [
        *(
            Rival(f"`solve_ivp` loop, {name}", tuned(_solve_ivp_loop, name), loop_target, share)
            for name in ("RK45", "DOP853", "LSODA")
        ),
        Rival("`odeint` loop", tuned(_odeint_loop), share=share),
        *(
            Rival(f"diffrax `vmap`, {name}", tuned(_diffrax, name), vmap_target)
            for name in ("Tsit5", "Dopri8")
        ),
    ]
    return race(f"{count:,} nodes", tuned(_our_ode)(), rivals, error=error, tolerance=1e-7)


def _loosest(solver: Callable[[float], Job], error: Callable[[Any], float], most: float) -> Job:
    jobs = (solver(10 ** (-k / 2) * 10 * most) for k in range(16))
    return next(job for job in jobs if error(job()) <= most)


def _our_ode(nodes: Floats, rtol: float) -> Job:
    model = pmf.models.ode(lotka_volterra, START, rtol=rtol, atol=rtol / 100, workers=1)
    return partial(model, TIMES[:, None], *nodes)


def _each_node(solve: Callable[..., Floats], nodes: Floats) -> Job:
    return lambda: np.transpose([solve(*node) for node in nodes.T[:SAMPLE].tolist()])


def _solve_ivp_loop(nodes: Floats, method: str, rtol: float) -> Job:
    from scipy.integrate import solve_ivp

    solve = partial(solve_ivp, lotka_volterra, (0, 10), START, method, TIMES)
    return _each_node(lambda *node: solve(args=node, rtol=rtol, atol=rtol / 100).y[0], nodes)


def _odeint_loop(nodes: Floats, rtol: float) -> Job:
    from scipy.integrate import odeint

    solve = partial(odeint, lotka_volterra, START, TIMES, rtol=rtol, atol=rtol / 100, tfirst=True)
    return _each_node(lambda *node: solve(args=node)[:, 0], nodes)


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
    truth = _method_of_lines(nodes, "odeint", 1e-10)()

    def error(values: Floats) -> float:
        return float(np.abs(values[:, :SAMPLE] - truth).max())

    rivals = [
        Rival(
            f"`{name}` loop, banded LSODA",
            partial(_loosest, partial(_method_of_lines, nodes, name), error, 1e-4),
            share=SAMPLE / count,
        )
        for name in ("solve_ivp", "odeint")
    ]
    return race(f"{count:,} nodes", ours, rivals, error=error, tolerance=1e-4)


def _method_of_lines(nodes: Floats, driver: str, rtol: float) -> Job:
    from scipy.integrate import odeint, solve_ivp

    mesh, step = np.linspace(0, 1900, 38 * 7 + 1, retstep=True)
    start, tolerances = np.interp(mesh, POSITIONS, SCRATCH), {"rtol": rtol, "atol": rtol / 10}

    def slopes(t: float, u: Floats, stencil: Floats, rate: float) -> Floats:
        spread = np.correlate(u, stencil, "same")
        spread[0] += stencil[0] * u[1]
        spread[-1] += stencil[0] * u[-2]
        return spread - rate * u * u

    def solve(diffusivity: float, rate: float) -> Floats:
        stencil = diffusivity / step**2 * np.array([1, -2, 1]) + [0, rate, 0]
        options = {"args": (stencil, rate), **tolerances}
        if driver == "odeint":
            options |= {"ml": 1, "mu": 1, "mxstep": 100_000, "tfirst": True}
            path = odeint(slopes, start, [0, *HOURS], **options)[1:]
        else:
            path = solve_ivp(
                slopes, (0, 48), start, "LSODA", HOURS, lband=1, uband=1, **options
            ).y.T
        return path[:, ::7].ravel()

    return _each_node(solve, nodes)


TABLES = {
    "formulas": formulas,
    "ode": ode,
    "stiff": stiff,
    "doses": doses,
    "instruments": instruments,
    "fisher-kpp": fisher_kpp,
}
