"""Files in and figures out: reading tables, the commands and the plots."""

import io
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness import Job, Rival, Table, best_times, clock, race, ready
from fastest import plot, pmf, read_table, spde

ROWS = 1_000_000
HEADER = "".join(f"Setting{i}={i}\n" for i in range(100))


def with_pandas(path: Path, **layout: Any) -> Job:
    import pandas

    return lambda: pandas.read_csv(path, **layout).to_numpy()


def with_numpy_and_commas(path: Path, **layout: Any) -> np.ndarray:
    return np.loadtxt(path.read_text().replace(",", ".").splitlines(), **layout)


def problems(folder: Path) -> Iterator[list[str]]:
    t = np.arange(1, ROWS + 1) / 1000
    signal = 100 * np.exp(-t / 200) + np.random.default_rng(0).normal(size=ROWS)
    rounded = np.array([t, signal.round(4)]).T
    for problem, values, header, delimiter, decimal in [
        ("CSV, 4 decimals", rounded, "", ",", "."),
        ("CSV, 17 digits", np.array([t, signal]).T, "", ",", "."),
        ("100 header lines, semicolons, decimal commas", rounded, HEADER, ";", ","),
    ]:
        path, skipped = folder / "table.csv", header.count("\n")
        rows = "".join(f"{x!r}{delimiter}{y!r}\n" for x, y in values.tolist())
        path.write_text(f"{header}time{delimiter}signal\n{rows.replace('.', decimal)}")
        loadtxt = np.loadtxt if decimal == "." else with_numpy_and_commas
        pandas = partial(with_pandas, path, sep=delimiter, decimal=decimal, skiprows=skipped)
        rivals = [
            Rival("numpy.loadtxt", ready(loadtxt, path, delimiter=delimiter, skiprows=skipped + 1)),
            Rival("pandas.read_csv", pandas, inexact=True),
        ]
        yield from race(
            problem,
            partial(read_table, path),
            rivals,
            error=lambda found, values=values: np.abs(np.asarray(found) - values).max(),
            tolerance=0,
        )


def reading() -> Table:
    with tempfile.TemporaryDirectory() as folder:
        rows = list(problems(Path(folder)))
    method = (
        f"pandas may use every core. Two columns of {ROWS:,} rows. "
        "The rivals are told the header's length, the delimiter and "
        "the decimal mark; `read_table` finds them and the encoding, and then hands the rows to "
        "`numpy.loadtxt`. The error is the largest difference from the numbers that were written."
    )
    return Table("Reading a table", method, rows)


def commands() -> Table:
    with tempfile.TemporaryDirectory() as folder:
        small, large = (_jobs(Path(folder), size) for size in (200, 20_000))
        rows = [[name, *(_time(jobs[name]) for jobs in (small, large))] for name in small]
    method = (
        "A command's time is the whole life of its process, with a warm cache. A figure's includes "
        "saving it as PNG. The size counts a file's rows, or a study's replicates."
    )
    return Table("Commands and figures", method, rows, ("Call", "Size 200", "Size 20,000"))


def _jobs(folder: Path, size: int) -> dict[str, Job]:
    t, model = np.linspace(0.1, 100, size), spde.heat(5)
    v = np.exp(-t / 4) + np.exp(-t / 30) + np.random.default_rng(0).normal(0, 0.01, size)
    paths = spde.simulate(model, 1, dt=1 / size, rng=0)
    curve, modes = folder / f"curve{size}.txt", folder / f"modes{size}.txt"
    np.savetxt(curve, np.c_[t, v])
    np.savetxt(modes, np.c_[paths.t, paths.u.T])
    fit = pmf.fit(pmf.models.decay, t, v, smoothing="auto")
    estimate = spde.estimate(model, paths, modes=range(1, 6))
    programs = {
        "Python with Numba, for scale": ["-c", "import numba"],
        "`fastest fit`": ["-m", "fastest", "fit", curve, "--model=decay"],
        "`fastest drift`": ["-m", "fastest", "drift", modes],
        "`fastest study`": ["-m", "fastest", "study", "--modes=5", f"--replicates={size}"],
    }
    figures = {
        **dict.fromkeys([plot.fit, plot.measure, plot.band, plot.smoothing], fit),
        **dict.fromkeys([plot.posteriors, plot.convergence], estimate),
        plot.field: paths,
        plot.errors: spde.study(model, 1, replicates=size, rng=0),
    }
    run = subprocess.check_output
    return {
        **{name: partial(run, [sys.executable, *words]) for name, words in programs.items()},
        "One line in Matplotlib, for scale": partial(_save, lambda y, ax: ax.plot(t, y), v),
        **{f"`plot.{draw.__name__}`": partial(_save, draw, what) for draw, what in figures.items()},
    }


def _save(draw: Callable[..., Any], result: Any) -> None:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    draw(result, ax=figure.subplots())
    figure.savefig(io.BytesIO())


def _time(job: Job) -> str:
    job()
    return clock(*best_times(job, budget=0.1))


TABLES = {"tables": reading, "commands": commands}
