"""The SPDE that the options of `drift` and `study` describe."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

import fastest
from fastest._cli import values
from fastest._cli.options import Group, add_option
from fastest._cli.priors import PRIOR_FORMS, prior
from fastest._cli.settings import one_or_all


def add_equation_options(parser: ArgumentParser) -> Group:
    group = parser.add_argument_group(
        "the model", "du_k + (nu_k + theta mu_k) u_k dt = sigma q_k u_k dw_k"
    )
    weights = group.add_mutually_exclusive_group()
    add_option(weights, "--alpha", "A", "q_k = k^A (0)", values.number, default=0.0)
    add_option(weights, "--q", "X,...", "q_k: one for all modes, or one for each", values.numbers)
    add_option(group, "--mu", "X,...", "mu_k likewise (k^2, the heat equation)", values.numbers)
    add_option(group, "--nu", "X,...", "nu_k likewise (0)", values.numbers)
    group.add_argument("--method", choices=("exact", "ito"), help="ito is the biased sum (exact)")
    priors = f"on theta > 0: {PRIOR_FORMS} (flat)"
    add_option(group, "--prior", "SPEC", priors, prior, default="flat")
    return group


def build_model(options: Namespace, modes: int, sigma: float | None) -> fastest.spde.Model:
    """The heat model, but for the coefficients that are given."""
    heat = fastest.spde.heat(modes, alpha=options.alpha)
    coefficients: dict[str, Any] = {"mu": heat.mu, "q": heat.q, "nu": heat.nu, "u0": heat.u0}
    for name, listed in _given(options).items():
        if len(listed) not in (1, modes):
            raise ValueError(
                f"--{name} has {len(listed)} values; give one, or one for each of the {modes} modes"
            )
        coefficients[name] = listed * (modes // len(listed))
    return fastest.spde.Model(**coefficients, sigma=sigma)


def described(options: Namespace) -> str:
    parts = {"mu": "mu_k = k^2", "q": f"q_k = k^{options.alpha:g}"}
    for name, listed in _given(options).items():
        value = one_or_all(listed)
        parts[name] = f"{name} as given" if isinstance(value, list) else f"{name} = {value:g}"
    return ", ".join(parts.values())


def _given(options: Namespace) -> dict[str, list[float]]:
    lists = {name: getattr(options, name, None) for name in ("mu", "q", "nu", "u0")}
    return {name: listed for name, listed in lists.items() if listed}
