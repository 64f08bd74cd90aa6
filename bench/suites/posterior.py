"""Posterior means, variances, intervals and Bayes estimates, against SciPy and NumPy."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy import stats

from bench.harness import Job, Rival, Table, first_within, race, ready
from fastest._types import Floats
from fastest.spde import Posterior
from fastest.spde._posterior import memory

Formula = Callable[[Floats], Floats]
Direct = Callable[[Floats, Floats], Floats]  # From MLEs and informations, a row for each result

TOLERANCE, SIZE = 1e-8, 100_000
# We get SciPy's distribution, and the rivals a plain formula for its density.
PRIORS: dict[str, tuple[Any, Formula]] = {
    "gamma": (stats.gamma(2, scale=0.5), lambda x: x * np.exp(-2 * x)),
    "half-Cauchy": (stats.halfcauchy(), lambda x: 1 / (1 + x * x)),
}


def posteriors() -> Table:
    rng = np.random.default_rng(0)
    informations = {
        "I = 17": np.array(17.0),
        "I from 10 to 30": rng.uniform(10, 30, SIZE),
        "I from 10 to 10⁶": 10 ** rng.uniform(1, 6, SIZE),
    }
    constant, near, far = (
        (f"{SIZE:,} at {name}", 1 + rng.normal(size=SIZE) / information**0.5, information)
        for name, information in informations.items()
    )
    with _one_core():
        rows = [
            *_moment_rows("gamma", *constant, _chebyshev),
            *_moment_rows("half-Cauchy", *constant, _chebyshev),
            *_moment_rows("gamma", *near, _chebyshev),
            *_moment_rows("gamma", *far, _gauss_legendre),
            *_decision_rows(*constant),
            *_single_rows(),
        ]
    return Table(
        "Posteriors",
        "On one core, with our tabulation of the prior included, except for “one more”, which is "
        "made in a loop. The rivals get the prior as a formula, and have the fewest terms or nodes "
        "that give 1e-8, which we find for them. “Chebyshev” integrates at Chebyshev points and "
        "interpolates, in NumPy. The loss is exp(|x|^1.5) − 1. Errors are in posterior standard "
        "deviations, and relative for variances.",
        rows,
    )


def _moment_rows(
    name: str, batch: str, mle: Floats, information: Floats, rival: Callable[..., Rival]
) -> list[list[str]]:
    prior, density = PRIORS[name]
    direct = partial(_mean_and_var, density)
    error = partial(_moment_error, direct(mle, information, 96))
    return race(
        f"mean and variance, {name}, {batch}",
        partial(_anew, _our_mean_and_var, mle, information, prior),
        [rival(direct, mle, information, error)],
        error=error,
        tolerance=TOLERANCE,
    )


def _decision_rows(batch: str, mle: Floats, information: Floats) -> Iterator[list[str]]:
    prior, density = PRIORS["gamma"]
    post = Posterior(mle, information, prior)
    for name, method, direct in (
        ("95% interval", Posterior.interval, _interval_by_newton),
        ("Bayes estimate", partial(Posterior.bayes, loss=_loss), _bayes_by_secants),
    ):
        error = partial(_location_error, np.asarray(method(post)), np.sqrt(post.var()))
        yield from race(
            f"{name}, gamma, {batch}",
            partial(_anew, method, mle, information, prior),
            [_chebyshev(partial(direct, density), mle, information, error)],
            error=error,
            tolerance=TOLERANCE,
        )


def _single_rows() -> Iterator[list[str]]:
    (prior, density), mle, information = PRIORS["gamma"], np.array([1.1]), np.array([17.0])
    direct = partial(_mean_and_var, density)
    error = partial(_moment_error, direct(mle, information, 96)[:, 0])
    by_quad = Rival("`quad`", ready(_by_quad, 1.1, 17.0))
    by_rule = _gauss_legendre(direct, mle, information, lambda found: error(np.ravel(found)))
    for name, ours in (
        ("one posterior", partial(_anew, _our_mean_and_var, 1.1, 17.0, prior)),
        ("one more", lambda: _our_mean_and_var(Posterior(1.1, 17.0, prior))),
    ):
        yield from race(
            f"mean and variance, gamma, {name}",
            ours,
            [by_quad, by_rule],
            error=lambda found: error(np.ravel(found)),
            tolerance=TOLERANCE,
        )


def _anew(method: Callable[[Posterior], Any], *arguments: Any) -> Any:
    memory.KEPT.clear()
    return method(Posterior(*arguments))


def _our_mean_and_var(post: Posterior) -> tuple[Any, Any]:
    return post.mean(), post.var()


def _location_error(wanted: Floats, sd: Floats, found: Any) -> float:
    return float((np.abs(found - wanted) / sd).max())


def _moment_error(wanted: Floats, found: Any) -> float:
    mean, var = wanted
    return max(_location_error(mean, var**0.5, found[0]), np.abs(found[1] / var - 1).max())


def _gauss_legendre(
    direct: Callable[..., Floats], mle: Floats, information: Floats, error: Callable[[Any], float]
) -> Rival:
    jobs = (partial(direct, mle, information, nodes) for nodes in range(16, 96, 4))
    return Rival("Gauss–Legendre in NumPy", partial(first_within, jobs, error, TOLERANCE))


def _chebyshev(
    direct: Direct, mle: Floats, information: Floats, error: Callable[[Any], float]
) -> Rival:
    def prepare() -> Job:
        job, across = partial(_interpolated, direct, mle, information), 1
        if information.ndim:
            across = next(k for k in range(4, 32) if error(job(80, k)) <= TOLERANCE / 2)
        return first_within((partial(job, k, across) for k in range(16, 82, 2)), error, TOLERANCE)

    return Rival("Chebyshev", prepare, 2)


def _interpolated(
    direct: Direct, mle: Floats, information: Floats, terms: int, across: int
) -> Floats:
    """By a polynomial with so many `terms` in the MLE, and so many `across` log information."""
    logs, (x, to_x), (y, to_y) = np.log(information), _chebyshev_fit(terms), _chebyshev_fit(across)
    (x0, dx), (y0, dy) = (((a.max() + a.min()) / 2, np.ptp(a) / 2) for a in (mle, logs))
    values = direct(np.tile(x0 + dx * x, across), np.exp(y0 + dy * y).repeat(terms))
    coefficients = to_y @ values.reshape(-1, across, terms) @ to_x.T
    out = np.empty((len(coefficients), mle.size))
    for k in (slice(start, start + 4000) for start in range(0, mle.size, 4000)):
        sums = coefficients.reshape(-1, terms) @ chebvander((mle[k] - x0) / dx, terms - 1).T
        if across > 1:
            basis = chebvander((logs[k] - y0) / dy, across - 1).T
            sums = np.einsum("jan,an->jn", sums.reshape(len(out), across, -1), basis)
        out[:, k] = sums
    return out


@cache
def _chebyshev_fit(terms: int) -> tuple[Floats, Floats]:
    """The points, and the matrix that turns values there into coefficients."""
    points = chebpts1(terms)
    return points, np.linalg.inv(chebvander(points, terms - 1))


def _span(mle: Floats, information: Floats) -> tuple[Floats, Floats]:
    reach = 7.5 / np.sqrt(information)
    return np.maximum(mle - reach, 0), np.maximum(mle, 0) + reach


@cache
def _rule(nodes: int) -> tuple[Floats, Floats]:
    u, w = np.polynomial.legendre.leggauss(nodes)
    return (1 + u) / 2, w / 2


def _posterior(density: Formula, mle: Floats, information: Floats, x: Floats) -> Floats:
    """The unnormalised density of each posterior, at its row of `x`."""
    return density(x) * np.exp(-information[:, None] / 2 * (x - mle[:, None]) ** 2)


def _weigh(
    density: Formula, mle: Floats, information: Floats, low: Floats, high: Floats, nodes: int
) -> tuple[Floats, Floats]:
    """Gauss–Legendre nodes on each [low, high], and their unnormalised posterior masses."""
    (u, w), length = _rule(nodes), (high - low)[:, None]
    x = low[:, None] + length * u
    return x, _posterior(density, mle, information, x) * w * length


def _mean_and_var(density: Formula, mle: Floats, information: Floats, nodes: int = 40) -> Floats:
    out, block = np.empty((2, mle.size)), 15_000 // nodes
    information = np.broadcast_to(information, mle.shape)
    for k in (slice(start, start + block) for start in range(0, mle.size, block)):
        x, mass = _weigh(density, mle[k], information[k], *_span(mle[k], information[k]), nodes)
        total = mass.sum(axis=1)
        out[0, k] = np.vecdot(mass, x) / total
        out[1, k] = np.vecdot(mass, (x - out[0, k, None]) ** 2) / total
    return out


def _by_quad(mle: float, information: float) -> tuple[float, float]:
    """Under the gamma prior."""
    from scipy.integrate import quad

    def integrand(x: float, order: int) -> float:
        return x ** (order + 1) * math.exp(-2 * x - information / 2 * (x - mle) ** 2)

    m0, m1, m2 = (quad(integrand, 0, mle + 7.5 / information**0.5, (k,))[0] for k in range(3))
    return m1 / m0, m2 / m0 - (m1 / m0) ** 2


def _interval_by_newton(density: Formula, mle: Floats, information: Floats) -> Floats:
    (low, high), posterior = _span(mle, information), (density, mle, information)
    nodes, mass = _weigh(*posterior, low, high, 40)
    total, ends = mass.sum(axis=1), []
    for q in (0.025, 0.975):
        x = nodes[np.arange(mle.size), (mass.cumsum(axis=1) < q * total[:, None]).sum(axis=1)]
        for _ in range(5):
            below = _weigh(*posterior, low, x, 24)[1].sum(axis=1)
            x = x - (below - q * total) / _posterior(*posterior, x[:, None])[:, 0]
        ends.append(x)
    return np.array(ends)


def _loss(x: Floats) -> Floats:
    return np.expm1(np.abs(x) ** 1.5)


def _bayes_by_secants(density: Formula, mle: Floats, information: Floats) -> Floats:
    """The root of the risk's slope. On each side, θ = β ± s² takes the kink out of the loss."""
    (u, w), ends = _rule(48), np.array(_span(mle, information))

    def slope(beta: Floats) -> Floats:
        lengths = (ends - beta)[..., None]
        gaps = lengths * u * u
        sizes = np.abs(gaps)
        weights = np.sqrt(sizes) * np.exp(sizes**1.5) * lengths * u * w
        return (_posterior(density, mle, information, beta[:, None] + gaps) * weights).sum((0, 2))

    beta = _mean_and_var(density, mle, information)[0]
    step, last = 0.01 / information**0.5, slope(beta)
    for _ in range(4):
        beta = beta + step
        value = slope(beta)
        step, last = step * value / np.where(value == last, np.inf, last - value), value
    return beta + step


@contextmanager
def _one_core() -> Iterator[None]:
    """A posterior uses every core that the process may, where the system lets that be set."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


TABLES = {"posterior": posteriors}
