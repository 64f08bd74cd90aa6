"""The SPDE that the options of `drift` and `study` describe."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import fastest
from fastest._cli.settings import one_or_all


def build_model(options: Namespace, modes: int, sigma: float | None) -> fastest.spde.Model:
    """The heat model, but for the coefficients that are given."""
    heat = fastest.spde.heat(modes, alpha=options.alpha)
    coefficients: dict[str, Any] = {"mu": heat.mu, "q": heat.q, "nu": heat.nu, "u0": heat.u0}
    for name, values in _given(options).items():
        if len(values) not in (1, modes):
            raise ValueError(
                f"--{name} has {len(values)} values; give one, or one for each of the {modes} modes"
            )
        coefficients[name] = values * (modes // len(values))
    return fastest.spde.Model(**coefficients, sigma=sigma)


def described(options: Namespace) -> str:
    parts = {"mu": "mu_k = k^2", "q": f"q_k = k^{options.alpha:g}"}
    for name, values in _given(options).items():
        value = one_or_all(values)
        parts[name] = f"{name} as given" if isinstance(value, list) else f"{name} = {value:g}"
    return ", ".join(parts.values())


def _given(options: Namespace) -> dict[str, list[float]]:
    lists = {name: getattr(options, name, None) for name in ("mu", "q", "nu", "u0")}
    return {name: values for name, values in lists.items() if values}
