"""The SPDE that the options of `drift` and `study` describe."""

from __future__ import annotations

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import fastest
from fastest._cli import values
from fastest._cli.options import Group, add_option
from fastest._cli.priors import PRIOR_FORMS, prior
from fastest._cli.settings import one_or_all


def add_equation_options(parser: ArgumentParser, *, estimating: bool) -> Group:
    """With `estimating`, the noise's levels may be given as fit."""
    group = parser.add_argument_group(
        "the model", "du_k + (nu_k + theta mu_k) u_k dt = sigma q_k u_k dw_k, or sigma q_k dw_k"
    )
    or_fit = ", or fit" * estimating
    noises = "multiplicative", "additive"
    group.add_argument("--noise", choices=noises, default=noises[0], help=f"({noises[0]})")
    add_option(
        group,
        "--length",
        "L,...",
        "of the interval, or a box (pi)",
        values.numbers,
        default=[math.pi],
    )
    ends = "dirichlet", "neumann", "periodic"
    group.add_argument("--boundary", choices=ends, default=ends[0], help=f"({ends[0]})")
    group.add_argument("--reaction", action="store_true", help="theta is (diffusivity, rate)")
    weights = group.add_mutually_exclusive_group()
    add_option(weights, "--alpha", "A", "q_k = k^A (0)", values.number, default=0.0)
    kind = _numbers_or_fit if estimating else values.numbers
    add_option(weights, "--q", "X,...", f"q_k: one for all modes, or one for each{or_fit}", kind)
    add_option(group, "--mu", "X,...", "mu_k likewise (k^2, the heat equation)", values.numbers)
    add_option(group, "--nu", "X,...", "nu_k likewise (0)", values.numbers)
    text = "loadings on a further noise that the modes share; may be repeated"
    add_option(group, "--common", "X,...", text, values.numbers, action="append", default=[])
    level = values.number_or("fit") if estimating else values.number
    add_option(group, "--error", "SD", f"the measurement error{or_fit} (0)", level, default=0.0)
    group.add_argument("--relative", action="store_true", help="the error is a share of each value")
    group.add_argument("--stationary", action="store_true", help="a start in equilibrium")
    group.add_argument("--method", choices=("exact", "ito"), help="ito is the biased sum (exact)")
    priors = f"on theta > 0: {PRIOR_FORMS} (flat)"
    add_option(group, "--prior", "SPEC", priors, prior, default="flat")
    return group


def has_wavenumbers(options: Namespace) -> bool:
    """Whether one number k names each mode."""
    return not options.mu and len(options.length) == 1 and options.boundary != "periodic"


def build_model(
    options: Namespace, modes: int, wavenumbers: Sequence[int] = ()
) -> fastest.spde.Model:
    """The heat model, with its leading modes or these, but for the coefficients that are given."""
    shape = {"alpha": options.alpha, "length": options.length}
    heat = fastest.spde.heat(modes, boundary=options.boundary, **shape)
    changes: dict[str, Any] = {"mu": heat.mu, "q": heat.q}
    if wavenumbers:
        every = fastest.spde.heat(max(wavenumbers) + 1, boundary="neumann", **shape)
        changes = {name: getattr(every, name)[list(wavenumbers)] for name in changes}
    changes |= {name: _per_mode(name, listed, modes) for name, listed in _given(options).items()}
    if options.reaction:
        changes["mu"] = np.column_stack([changes["mu"], np.ones(modes)])
    if options.common:
        if options.q == "fit":
            raise ValueError("--common is not supported with --q fit")
        common = (_per_mode("common", listed, modes) for listed in options.common)
        changes["q"] = np.column_stack([np.diag(changes["q"]), *common])
    changes |= {"sigma": options.sigma, "error": options.error}
    changes |= {name: None for name in ("sigma", "error", "q") if getattr(options, name) == "fit"}
    changes |= {"u0": "stationary"} if options.stationary else {}
    return replace(heat, noise=options.noise, relative=options.relative, **changes)


def described(options: Namespace) -> str:
    usual = options.length == [math.pi] and options.boundary != "periodic"
    sides = " x ".join(f"{length:g}" for length in options.length)
    parts = {"mu": "mu_k = k^2" if usual else f"mu_k for {options.boundary} ends on {sides}"}
    parts["q"] = "q_k estimated" if options.q == "fit" else f"q_k = k^{options.alpha:g}"
    for name, listed in _given(options).items():
        value = one_or_all(listed)
        parts[name] = f"{name} as given" if isinstance(value, list) else f"{name} = {value:g}"
    features = {
        "k from 0": usual and options.boundary == "neumann" and not options.mu,
        "a reaction rate": options.reaction,
        "common noise": options.common,
        "additive noise": options.noise == "additive",
        "a stationary start": options.stationary,
        f"{'relative' if options.relative else 'absolute'} error": options.error,
    }
    return ", ".join([*parts.values(), *(name for name, chosen in features.items() if chosen)])


def _numbers_or_fit(text: str) -> list[float] | str:
    return text if text == "fit" else values.numbers(text)


def _per_mode(name: str, listed: list[float], modes: int) -> list[float]:
    if len(listed) not in (1, modes):
        raise ValueError(
            f"--{name} has {len(listed)} values; give one, or one for each of the {modes} modes"
        )
    return listed * (modes // len(listed))


def _given(options: Namespace) -> dict[str, list[float]]:
    lists = {name: getattr(options, name, None) for name in ("mu", "q", "nu", "u0")}
    return {name: listed for name, listed in lists.items() if isinstance(listed, list)}
