"""Reading a million rows of text, against readers that are told the file's layout."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness import Job, Rival, Table, race, ready
from fastest import read_table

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


TABLES = {"tables": reading}
