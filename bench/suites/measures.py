"""Measures and the Prohorov metric."""

from functools import partial
from typing import Any

import numpy as np

from bench.harness import Job, Rival, Table, race, ready
from fastest import pmf
from fastest._types import Floats


def measure() -> Table:
    return Table(
        "Measures",
        "Random nodes and weights. `cdf`, `ppf` and `sample` take 100,000 points, on a measure "
        "that is made within the timing. `map` and `marginal` also copy their nodes into a new "
        "measure, which NumPy is spared. The error is the greatest difference.",
        [row for count in (20, 1_000_000) for row in _measure_rows(count)],
    )


def prohorov() -> Table:
    return Table(
        "The Prohorov metric",
        "Two samples from one normal law. The rivals bisect over ε: on a line with a greedy sweep, "
        "and in the plane with pairs from a k-d tree"
        " and SciPy's `maximum_flow`, which needs whole capacities: the weights are equal.",
        [row for shape in ((100_000, 1), (300, 2), (3000, 2)) for row in _prohorov_rows(*shape)],
    )


def _measure_rows(count: int) -> list[list[str]]:
    rng = np.random.default_rng(0)
    joint, q = pmf.Measure(rng.lognormal(size=(count, 2)), rng.random(count)), rng.random(100_000)
    nodes, w, x = joint.nodes, joint.weights, joint.nodes[:, 0].copy()
    new = partial(pmf.Measure, x, w)
    single = new()

    def cdf() -> Floats:
        order = x.argsort()
        return np.append(0, w[order].cumsum())[x[order].searchsorted(q, "right")]

    calls = {
        "mean": (joint.mean, lambda: np.average(nodes, 0, w)),
        "var": (joint.var, lambda: np.average((nodes - np.average(nodes, 0, w)) ** 2, 0, w)),
        "cov": (joint.cov, lambda: np.cov(nodes.T, aweights=w, bias=True)),
        "expect": (lambda: single.expect(np.log), lambda: np.average(np.log(x), weights=w)),
        "map": (lambda: single.map(np.log).nodes, lambda: np.asarray_chkfinite(np.log(x))),
        "marginal": (
            lambda: joint.marginal(0).weights,
            lambda: np.bincount(np.unique(x, return_inverse=True)[1], w),
        ),
        "cdf": (lambda: new().cdf(q), cdf),
        "ppf": (lambda: new().ppf(q), lambda: np.quantile(x, q, weights=w, method="inverted_cdf")),
        "sample": (
            lambda: new().sample(q.size, rng=0),
            lambda: np.random.default_rng(0).choice(x, q.size, p=w),
        ),
    }
    return [
        row
        for name, (ours, plain) in calls.items()
        for row in race(
            f"`{name}`, {count:,} atoms",
            ours,
            [Rival("NumPy", ready(plain))],
            error=lambda answer, ours=ours: np.abs(answer - ours()).max(),
            tolerance=1e-9,
        )
    ]


def _prohorov_rows(count: int, d: int) -> list[list[str]]:
    x, y = np.random.default_rng(0).normal(0, 0.3, (2, count, d))
    ours = partial(pmf.prohorov, pmf.Measure(x), pmf.Measure(y))
    name, prepare = ("Python sweeps", _bisect_sweeps) if d == 1 else ("SciPy flows", _bisect_flows)
    rival = Rival(name, partial(prepare, x, y))
    answer = ours()
    problem = f"{count:,} atoms, d = {d}"
    return race(problem, ours, [rival], error=lambda value: abs(value - answer), tolerance=1e-12)


def _bisect_sweeps(x: Floats, y: Floats) -> Job:
    def unmatched(first: list[float], second: list[float], reach: float) -> float:
        j = matched = 0
        for point in first:
            while second[j] < point - reach:
                j += 1
            if second[j] <= point + reach:
                j, matched = j + 1, matched + 1
        return 1 - matched / len(first)

    def job() -> float:
        first, second = np.sort(x[:, 0]).tolist(), [*np.sort(y[:, 0]).tolist(), np.inf]
        low, high = 0.0, 1.0
        while high - low > 1e-12:
            reach = (low + high) / 2
            left = unmatched(first, second, reach)
            low, high = max(low, min(left, reach)), min(high, max(left, reach))
        return high

    return job


def _bisect_flows(x: Floats, y: Floats) -> Job:
    from bisect import bisect_left

    from scipy import sparse
    from scipy.spatial import KDTree

    def unmatched(pairs: Any, reach: float) -> float:
        near = pairs[pairs["v"] <= reach]
        n, atoms = len(x), np.arange(len(x))
        tails = np.concatenate([near["i"], np.full(n, 2 * n), n + atoms])
        heads = np.concatenate([n + near["j"], atoms, np.full(n, 2 * n + 1)])
        graph = sparse.csr_array((np.ones(len(tails), np.int32), (tails, heads)), (2 * n + 2,) * 2)
        return 1 - sparse.csgraph.maximum_flow(graph, 2 * n, 2 * n + 1).flow_value / n

    def job() -> float:
        first, second = KDTree(x), KDTree(y)
        for limit in 2.0 ** np.arange(-8, 1):
            pairs = first.sparse_distance_matrix(second, limit, output_type="ndarray")
            if unmatched(pairs, limit) <= limit:
                break
        steps = np.append(np.sort(pairs["v"]), limit)
        k = bisect_left(steps, True, key=lambda reach: unmatched(pairs, reach) <= reach)
        return min(steps[k], unmatched(pairs, steps[k - 1]))

    return job


TABLES = {"measure": measure, "prohorov": prohorov}
