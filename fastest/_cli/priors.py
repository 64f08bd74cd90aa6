"""The prior that --prior names. Nothing is evaluated."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any, NamedTuple

from fastest._cli.values import numbers


class _Family(NamedTuple):
    parameters: str
    condition: str
    holds: Callable[..., bool]
    build: Callable[..., Any]  # From scipy.stats and the parameters


_PRIORS = {
    "flat": _Family("", "", lambda: True, lambda stats: None),
    "uniform": _Family(
        "LOW,HIGH",
        "LOW < HIGH and HIGH > 0",
        lambda low, high: high > max(low, 0),
        lambda stats, low, high: stats.uniform(low, high - low),
    ),
    "normal": _Family(
        "MEAN,SD", "SD > 0", lambda mean, sd: sd > 0, lambda stats, mean, sd: stats.norm(mean, sd)
    ),
    "lognormal": _Family(
        "MEANLOG,SDLOG",
        "SDLOG > 0",
        lambda mean, sd: sd > 0,
        lambda stats, mean, sd: stats.lognorm(sd, scale=math.exp(mean)),
    ),
    "gamma": _Family(
        "SHAPE,SCALE",
        "both positive",
        lambda shape, scale: min(shape, scale) > 0,
        lambda stats, shape, scale: stats.gamma(shape, scale=scale),
    ),
    "exponential": _Family(
        "MEAN", "MEAN > 0", lambda mean: mean > 0, lambda stats, mean: stats.expon(scale=mean)
    ),
}
_FORMS = {name: f"{name}:{family.parameters}".rstrip(":") for name, family in _PRIORS.items()}
PRIOR_FORMS = ", ".join(_FORMS.values())


class Prior(NamedTuple):
    text: str
    family: _Family
    parameters: list[float]

    def distribution(self) -> Any:
        if not self.parameters:
            return None
        from scipy import stats

        return self.family.build(stats, *self.parameters)


def prior(text: str) -> Prior:
    name, _, rest = text.lower().replace(" ", "").partition(":")
    if name not in _PRIORS:
        raise ArgumentTypeError(f"{text!r} is none of {PRIOR_FORMS}")
    family, parameters = _PRIORS[name], numbers(rest) if rest else []
    if len(parameters) != len(family.parameters.replace(",", " ").split()):
        raise ArgumentTypeError(f"{text!r} must have the form {_FORMS[name]}")
    if not family.holds(*parameters):
        raise ArgumentTypeError(f"{_FORMS[name]} needs {family.condition}, not {text!r}")
    return Prior(text, family, parameters)
