"""The drift under additive noise, measurement error and common noises: its bias and coverage."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bench.harness import Table
from fastest import spde

Case = tuple[str, spde.Model, Any, dict[str, Any], spde.Model | None]
_CELLS, _FOLDS, _FIELDS = 32, 8, 500


def _cases() -> Iterator[Case]:
    """A label, the model, θ, the study's options, and the fit that ignores what is new."""
    additive = spde.heat(20, noise="additive", u0=0)
    for dt in (0.01, 0.001):
        yield f"Additive, u0 = 0, Δ = {dt}", additive, 1, {"dt": dt, "replicates": 20_000}, None
    reacting = spde.heat(20, reaction=True)
    yield "Multiplicative, θ = (1, 2)", reacting, [1, 2], {"replicates": 20_000}, None
    noisy = [
        (
            "Additive, stationary, Δ = 0.002, error 0.03",
            replace(additive, u0="stationary", error=0.03),
            0.002,
        ),
        (
            "Multiplicative, N = 10, Δ = 0.001, 5% error",
            spde.heat(10, error=0.05, relative=True),
            0.001,
        ),
        (
            "The same, Δ = 0.005, u0 = k⁻³, absolute error 1e-5",
            spde.heat(10, error=1e-5, u0=np.arange(1, 11.0) ** -3),
            0.005,
        ),
    ]
    for label, model, dt in noisy:
        options = {"dt": dt, "replicates": 4000, "fit": replace(model, sigma=None, error=None)}
        ignoring = None if model.error == 1e-5 else replace(model, sigma=None, error=0)
        yield f"{label}; σ and error free", model, 1, options, ignoring
    common = spde.Model(additive.mu, np.column_stack([0.5 * np.eye(20), np.ones(20)]))
    ignoring = spde.heat(20, sigma=math.hypot(0.5, 1))
    yield "Own noise 0.5 and one common noise 1", common, 1, {"replicates": 20_000}, ignoring


def _cells(values: Any, form: str) -> str:
    return ", ".join(f"{value:{form}}" for value in np.ravel(values))


def _reference_row(
    label: str, model: spde.Model, theta: Any, options: dict[str, Any], ignoring: spde.Model | None
) -> list[str]:
    summary, ignored = spde.study(model, theta, rng=0, **options).summary(), ""
    if ignoring is not None:
        wrong = spde.study(model, theta, rng=0, **{**options, "fit": ignoring}).summary()
        ignored = f"{theta + wrong.bias:.3f}, coverage {wrong.coverage:.2f}"
    elif model.noise == "additive":
        ito = spde.study(model, theta, method="ito", rng=0, **options).summary()
        ignored = f"the Itô sum gives {theta + ito.bias:.3f}"
    numbers = (
        _cells(theta + summary.bias, ".3f"),
        _cells(summary.sd, ".3g"),
        _cells(summary.coverage, ".3f"),
    )
    return [label, f"{options['replicates']:,}", *numbers, ignored]


def _field_row() -> list[str]:
    """The modes beyond those that are drawn have no memory, and are white noise on the cells."""
    model, x = (
        spde.heat(_CELLS - 1, noise="additive", u0=0),
        (np.arange(_CELLS) + 0.5) * np.pi / _CELLS,
    )
    drawn, rng, rows = (
        spde.heat(_FOLDS * _CELLS, noise="additive", u0=0),
        np.random.default_rng(0),
        [],
    )
    for replicate in range(_FIELDS):
        paths = spde.simulate(drawn, 1, dt=0.01, rng=0, replicate=replicate)
        field = paths.field(x)
        field[1:] += rng.normal(0, (2 * np.pi * _FOLDS * _CELLS) ** -0.5, field[1:].shape)
        modes = spde.Paths.from_field(paths.t, x, field, model)
        found, ignored = spde.estimate(model, modes), spde.Paths(modes.t, modes.u)
        low, high = found.interval()
        rows.append((found.mle, low < 1 < high, spde.estimate(model, ignored, check=False).mle))
    mle, covered, wrong = np.transpose(rows)
    numbers = (
        f"{mle.mean():.3f}",
        f"{mle.std():.3g}",
        f"{covered.mean():.3f}",
        f"{wrong.mean():.3f}",
    )
    return [f"Additive field on {_CELLS} cells, N = {_CELLS - 1}, Δ = 0.01", f"{_FIELDS}", *numbers]


def reference() -> Table:
    rows = [*(_reference_row(*case) for case in _cases()), _field_row()]
    method = (
        "The heat equation with θ = σ = T = 1 and N = 20, unless said. Coverage is that of the 95% "
        "interval. The last column is what an estimate gives that ignores the case's difficulty."
    )
    header = "Case", "Replicates", "Mean", "sd", "Coverage", "If ignored"
    return Table("The drift under other laws", method, rows, header)


TABLES = {"laws": reference}
