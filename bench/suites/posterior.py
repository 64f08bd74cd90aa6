"""Posterior means, variances, intervals and Bayes estimates, against SciPy and NumPy."""

import math
import os
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from scipy import stats

from bench.harness import Job, Rival, Table, best_times, clock, race, ready, verdict
from fastest._types import Floats
from fastest.pmf import Measure
from fastest.spde import Posterior
from fastest.spde._posterior import memory

TOLERANCE = 1e-8
PRIORS = {
    "gamma(2, scale=0.5)": stats.gamma(2, scale=0.5),
    "halfcauchy()": stats.halfcauchy(),
    "lognorm(0.5)": stats.lognorm(0.5),
}


def moments() -> Table:
    rows = []
    with _one_core():
        for name, prior in PRIORS.items():
            for label, (mle, information) in _batches().items():
                rows += _race_moments(f"{name}, {label}", mle, information, prior)
            one = np.array([1.1]), np.array([17.0])
            rows += _race_moments(f"{name}, one posterior", *one, prior)
            rows += _race_moments(f"{name}, one more", *one, prior, again=True)
    return Table(
        "Posterior mean and variance",
        "On one core, and with the tabulation of the prior included, except for “one more”, which "
        "is a posterior made in a loop. The Gauss–Legendre rule spans "
        "±7.5 standard errors, works in blocks that fit the cache, and has the fewest nodes that "
        "give 1e-8. Errors are in posterior standard deviations for the mean, and relative for the "
        "variance. `quad` does a few of the posteriors, and its time is scaled up.",
        rows,
    )


def decisions() -> Table:
    mle, information = _batches()["100,000 at I = 17"]
    prior = PRIORS["gamma(2, scale=0.5)"]
    post = Posterior(mle, information, prior)
    sd = np.sqrt(post.var())
    jobs = {
        "95% interval": (
            lambda post: post.interval(),
            _interval_by_newton,
            "Newton's method",
            5000,
        ),
        "Bayes estimate": (lambda post: post.bayes(_loss), _bayes_by_search, "golden section", 500),
    }
    rows = []
    with _one_core():
        for label, (method, rival, name, count) in jobs.items():
            wanted = np.asarray(method(post))
            job = ready(rival, mle[:count], information[:count], prior)
            rows += race(
                f"{label}, 100,000 at I = 17",
                partial(_call, method, mle, information, prior),
                [Rival(f"NumPy, {name}", job, share=count / mle.size, inexact=True)],
                error=partial(_location_error, wanted, sd),
                tolerance=TOLERANCE,
            )
    return Table(
        "Credible intervals and Bayes estimates",
        "On one core, under the prior gamma(2, scale=0.5) and the loss exp(|x|^1.5) − 1. The "
        "rivals are vectorised over a part of the batch, with Gauss–Legendre rules, and their "
        "times are scaled up. Errors are in posterior standard deviations.",
        rows,
    )


def width() -> Table:
    rng, gamma = np.random.default_rng(0), PRIORS["gamma(2, scale=0.5)"]
    post, same = Posterior(1.1, 17), stats.truncnorm(-1.1 * 17**0.5, np.inf, 1.1, 17**-0.5)
    atoms = Measure(np.linspace(0.1, 3, 200), rng.dirichlet(np.ones(200)))
    mean, third = partial(_moment, order=1), partial(_moment, order=3)
    jobs: dict[str, tuple[Any, ...]] = {
        "mean, gamma": (Posterior.mean, gamma, "NumPy, 28 nodes", mean),
        "mean, a function": (Posterior.mean, _density, "NumPy, 28 nodes", mean),
        "mean, 200 atoms": (Posterior.mean, atoms, "NumPy", mean),
        "moment(3), gamma": (partial(Posterior.moment, order=3), gamma, "NumPy, 28 nodes", third),
        "risk, gamma": (partial(Posterior.risk, loss=_loss), gamma, "NumPy, golden section", _risk),
        "bvm_distance, gamma": (Posterior.bvm_distance, gamma, "NumPy, 512 nodes", _bvm),
    }
    rows = []
    with _one_core():
        for size in (10, 200_000):
            x = rng.random(size)
            for method in ("pdf", "logpdf", "cdf", "ppf"):
                ours, theirs = (partial(getattr(law, method), x) for law in (post, same))
                rows.append(_row(f"{method}, {size:,} points", ours, "truncnorm", theirs))
            ours, theirs = partial(post.sample, size, rng=0), partial(_draw, same, size)
            rows.append(_row(f"sample, {size:,} draws", ours, "truncnorm", theirs))
        for label, (method, prior, name, rival) in jobs.items():
            rough = rival in (_risk, _bvm)
            for size, again in [(1, False), (1, True), (10_000, False), (100_000, False)]:
                information = rng.uniform(10, 30, size)
                mle = 1 + rng.normal(size=size) / information**0.5
                part = slice(500 if rough else size)
                ours = partial(_call, method, mle, information, prior, again=again)
                theirs = partial(rival, mle[part], information[part], prior)
                problem = f"{label}, " + ("one more" if again else f"{size:,}")
                rows.append(_row(problem, ours, name, theirs, 1e-4 if rough else TOLERANCE))
    return Table(
        "Other methods of a posterior",
        "On one core. The rows against `scipy.stats.truncnorm` have a flat prior. The others make "
        "that many posteriors, at I from 10 to 30, and include the tabulation of prior and loss, "
        "except for “one more”, which is made in a loop. The function is θ exp(−2θ), and the loss "
        "exp(|x|^1.5) − 1. The rivals of `risk` and `bvm_distance` are less accurate; they do 500 "
        "posteriors at most, and their times are scaled up. Errors are absolute.",
        rows,
    )


def _row(
    problem: str, ours: Job, name: str, theirs: Job, tolerance: float = TOLERANCE
) -> list[str]:
    """As `race`, but quicker. The rival may answer only the start of the problem."""
    wanted, found = ours(), theirs()
    error = np.abs(wanted[: found.size] - found).max()
    if not error <= tolerance:
        raise SystemExit(f"{problem}: {name} is off by {error:.3g}")
    mine, other = best_times(ours, theirs, budget=0.15)
    other *= wanted.size / found.size
    return [problem, clock(mine), name, clock(other), *verdict(other / mine, None), f"{error:.1g}"]


def _call(
    method: Callable[[Posterior], Any],
    mle: Floats,
    information: Floats,
    prior: Any,
    *,
    again: bool = False,
) -> Any:
    if not again:
        memory.KEPT.clear()
    return method(Posterior(mle, information, prior))


def _draw(law: Any, size: int) -> Floats:
    return law.rvs(size, random_state=np.random.default_rng(0))


def _density(x: Floats) -> Floats:
    return x * np.exp(-2 * x)


def _moment(mle: Floats, information: Floats, prior: Any, order: int) -> Floats:
    out, block = np.empty(mle.size), 75 if isinstance(prior, Measure) else 500
    for k in (slice(start, start + block) for start in range(0, mle.size, block)):
        if isinstance(prior, Measure):
            x = prior.nodes
            mass = prior.weights * np.exp(-information[k, None] / 2 * (x - mle[k, None]) ** 2)
        else:
            x, mass = _weigh(mle[k], information[k], prior, *_span(mle[k], information[k]), 28)
        out[k] = np.vecdot(mass, reduce(np.multiply, [x] * order)) / mass.sum(axis=1)
    return out


def _risk(mle: Floats, information: Floats, prior: Any) -> Floats:
    return _search(mle, information, prior)[1]


def _bvm(mle: Floats, information: Floats, prior: Any) -> Floats:
    span = _span(mle, information)
    own, normal = (_weigh(mle, information, law, *span, 512)[1] for law in (prior, np.ones_like))
    normal *= np.sqrt(information / (2 * np.pi))[:, None]
    return 2 - 2 * np.minimum(own / own.sum(axis=1, keepdims=True), normal).sum(axis=1)


def _batches() -> dict[str, tuple[Floats, Floats]]:
    rng, size = np.random.default_rng(0), 100_000
    informations = {
        "100,000 at I = 17": np.full(size, 17.0),
        "100,000 at I from 10 to 30": rng.uniform(10, 30, size),
        "100,000 at I from 10 to 10⁶": 10 ** rng.uniform(1, 6, size),
    }
    return {name: (1 + rng.normal(size=size) / i**0.5, i) for name, i in informations.items()}


def _race_moments(
    problem: str, mle: Floats, information: Floats, prior: Any, *, again: bool = False
) -> list[list[str]]:
    def ours() -> tuple[Floats, Floats]:
        return _call(lambda post: (post.mean(), post.var()), mle, information, prior, again=again)

    def error(answer: tuple[Floats, Floats]) -> float:
        relative = np.abs(answer[1] / var[: len(answer[1])] - 1).max()
        return max(_location_error(mean, var**0.5, answer[0]), relative)

    def suffices(nodes: int) -> bool:
        return error(_by_rule(mle, information, prior, nodes)) < TOLERANCE

    mean, var = _by_rule(mle, information, prior, 192)
    nodes = 16 + 4 * bisect(range(16, 192, 4), False, key=suffices)
    few, batch = min(mle.size, 5), mle.size > 1
    rivals = [
        Rival(
            "scipy.integrate.quad",
            ready(_by_quad, mle[:few], information[:few], prior),
            target=200 if batch else None,
            share=few / mle.size,
        ),
        Rival(
            f"NumPy, {nodes} nodes",
            ready(_by_rule, mle, information, prior, nodes),
            target=3 if batch else None,
        ),
    ]
    return race(problem, ours, rivals[again:], error=error, tolerance=TOLERANCE)


def _location_error(wanted: Floats, sd: Floats, answer: Any) -> float:
    count = np.shape(answer)[-1]
    return float((np.abs(answer - wanted[..., :count]) / sd[:count]).max())


def _span(mle: Floats, information: Floats) -> tuple[Floats, Floats]:
    reach = 7.5 / np.sqrt(information)
    return np.maximum(mle - reach, 0), np.maximum(mle, 0) + reach


def _weigh(
    mle: Floats, information: Floats, prior: Any, low: Floats, high: Floats, nodes: int
) -> tuple[Floats, Floats]:
    """Gauss–Legendre nodes on each [low, high], and their unnormalised posterior masses."""
    u, w = _rule(nodes)
    length = (high - low)[:, None]
    x = low[:, None] + length * u
    level = -information[:, None] / 2 * (x - mle[:, None]) ** 2
    values = (
        np.exp(prior.logpdf(x) + level) if hasattr(prior, "logpdf") else prior(x) * np.exp(level)
    )
    return x, values * w * length


@cache
def _rule(nodes: int) -> tuple[Floats, Floats]:
    u, w = np.polynomial.legendre.leggauss(nodes)
    return (1 + u) / 2, w / 2


def _by_rule(mle: Floats, information: Floats, prior: Any, nodes: int) -> tuple[Floats, Floats]:
    mean, var, block = np.empty(mle.size), np.empty(mle.size), 15_000 // nodes
    for start in range(0, mle.size, block):
        k = slice(start, start + block)
        x, mass = _weigh(mle[k], information[k], prior, *_span(mle[k], information[k]), nodes)
        total = mass.sum(axis=1)
        mean[k] = np.vecdot(mass, x) / total
        var[k] = np.vecdot(mass, (x - mean[k, None]) ** 2) / total
    return mean, var


def _by_quad(mle: Floats, information: Floats, prior: Any) -> tuple[Floats, Floats]:
    from scipy.integrate import quad

    def integrand(z: float, centre: float, sd: float, order: int) -> float:
        return z**order * math.exp(-z * z / 2) * prior.pdf(centre + sd * z)

    mean, var = np.empty(mle.size), np.empty(mle.size)
    for k, (centre, sd) in enumerate(zip(mle, information**-0.5, strict=True)):
        low = max(-centre / sd, -7.5)
        m0, m1, m2 = (quad(integrand, low, 7.5, (centre, sd, order))[0] for order in range(3))
        mean[k], var[k] = centre + sd * m1 / m0, sd**2 * (m2 / m0 - (m1 / m0) ** 2)
    return mean, var


def _interval_by_newton(mle: Floats, information: Floats, prior: Any) -> Floats:
    low, high = _span(mle, information)
    nodes, mass = _weigh(mle, information, prior, low, high, 32)
    total, ends = mass.sum(axis=1), []
    for q in (0.025, 0.975):
        x = nodes[np.arange(mle.size), (mass.cumsum(axis=1) < q * total[:, None]).sum(axis=1)]
        for _ in range(5):
            below = _weigh(mle, information, prior, low, x, 24)[1].sum(axis=1)
            x = x - (below - q * total) / np.exp(prior.logpdf(x) - information / 2 * (x - mle) ** 2)
        ends.append(x)
    return np.array(ends)


def _loss(x: Floats) -> Floats:
    return np.expm1(np.abs(x) ** 1.5)


def _bayes_by_search(mle: Floats, information: Floats, prior: Any) -> Floats:
    return _search(mle, information, prior)[0]


def _search(mle: Floats, information: Floats, prior: Any) -> tuple[Floats, Floats]:
    """The Bayes estimates and their risks."""
    x, mass = _weigh(mle, information, prior, *_span(mle, information), 128)

    def risk(beta: Floats) -> Floats:
        return np.vecdot(mass, _loss(x - beta[:, None]))

    mean, ratio = np.vecdot(mass, x) / mass.sum(axis=1), (5**0.5 - 1) / 2
    far, near = mean - 0.5 * information**-0.5, mean + 0.5 * information**-0.5
    best = far + ratio * (near - far)
    least = risk(best)
    for _ in range(20):
        trial = far + ratio * (best - far)
        value = risk(trial)
        better = value < least
        far, near = np.where(better, far, near), np.where(better, best, trial)
        best, least = np.where(better, trial, best), np.minimum(value, least)
    return best, least / mass.sum(axis=1)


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


TABLES = {"posterior": moments, "bayes": decisions, "width-posterior": width}
