"""The Prohorov metric, and reading files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numba
import numpy as np

from bench.harness import Job, Rival, Table, race
from fastest import pmf, read_table
from fastest._types import Floats


def measures_and_files() -> Table:
    rows = [row for shape in ((100_000, 1), (300, 2), (3000, 2)) for row in _prohorov_rows(*shape)]
    return Table(
        "The Prohorov metric, and reading files",
        "The metric is between two samples from one normal law. Its rivals bisect over ε: on a "
        "line with a greedy sweep, and in the plane with pairs from a k-d tree and SciPy's "
        "`maximum_flow`. Both need equal weights. The files have two columns. Their rivals are "
        "told the header's length, the delimiter and the decimal mark, which `read_table` finds. "
        "pandas may use every core. Errors are absolute.",
        [*rows, *_file_rows()],
    )


def _prohorov_rows(count: int, d: int) -> list[list[str]]:
    x, y = np.random.default_rng(0).normal(0, 0.3, (2, count, d))
    ours = partial(pmf.prohorov, pmf.Measure(x), pmf.Measure(y))
    name, prepare = ("Numba sweeps", _bisect_sweeps) if d == 1 else ("SciPy flows", _bisect_flows)
    rival = Rival(name, partial(prepare, x, y))
    answer = ours()
    problem = f"`prohorov`, {count:,} atoms, d = {d}"
    return race(problem, ours, [rival], error=lambda value: abs(value - answer), tolerance=1e-12)


def _bisect_sweeps(x: Floats, y: Floats) -> Job:
    @numba.njit
    def unmatched(first: Floats, second: Floats, reach: float) -> float:
        j = matched = 0
        for point in first:
            while second[j] < point - reach:
                j += 1
            if second[j] <= point + reach:
                j, matched = j + 1, matched + 1
        return 1 - matched / len(first)

    def job() -> float:
        first, second = np.sort(x[:, 0]), np.append(np.sort(y[:, 0]), np.inf)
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


def _file_rows(count: int = 1_000_000) -> Iterator[list[str]]:
    t = np.arange(1, count + 1) / 1000
    signal = 100 * np.exp(-t / 200) + np.random.default_rng(0).normal(size=count)
    values = np.column_stack([t, signal.round(4)])
    text = "time,signal\n" + "".join(f"{x!r},{y!r}\n" for x, y in values.tolist())
    header = "".join(f"Setting{k}={k}\n" for k in range(100))
    european = header + text.replace(",", ";").replace(".", ",")
    for name, content, layout in (
        ("CSV", text, {}),
        ("a long header, decimal commas", european, {"sep": ";", "decimal": ",", "skiprows": 100}),
    ):
        with TemporaryDirectory() as folder:
            path = Path(folder, "table.csv")
            path.write_text(content)
            yield from race(
                f"`read_table`, {count:,} rows, {name}",
                partial(read_table, path),
                [Rival("`pandas.read_csv`", partial(_with_pandas, path, **layout), inexact=True)],
                error=lambda found: np.abs(np.asarray(found) - values).max(),
                tolerance=0,
            )


def _with_pandas(path: Path, **layout: Any) -> Job:
    import pandas

    return lambda: pandas.read_csv(path, **layout).to_numpy()


TABLES = {"measures": measures_and_files}
