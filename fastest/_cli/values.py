"""Options' values from their text. Nothing is evaluated."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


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
RELAXATIONS = ("decay", "recovery", "debye")
MODEL_FORMS = f"{', '.join(RELAXATIONS)}, logistic:Y0,CAPACITY or file.py:function"


class Model(NamedTuple):
    name: str
    file: Path | None = None
    function: str = ""  # In the file
    arguments: tuple[float, ...] = ()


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


def model(text: str) -> Model:
    file, _, function = text.rpartition(":")
    name, _, rest = text.partition(":")
    if file.lower().endswith(".py"):
        return Model(text, Path(file), function)
    if text in RELAXATIONS:
        return Model(text)
    if name == "logistic" and rest.count(",") == 1:
        return Model(name, arguments=tuple(numbers(rest)))
    raise ArgumentTypeError(
        f"it must be {MODEL_FORMS}, not {text!r}. For another of pmf.models, make it in a file and "
        "give its name there"
    )


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ArgumentTypeError(f"{text!r} is not a number such as 0.5 or 1e-3")
    return value


def numbers(text: str) -> list[float]:
    return [number(part) for part in text.split(",")]


def number_or(word: str) -> Callable[[str], float | str]:
    return lambda text: text if text == word else number(text)


def count(text: str) -> int:
    value = number(text)
    if value < 1 or not value.is_integer():
        raise ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(value)


def counts(text: str) -> list[int]:
    return [count(part) for part in text.split(",")]


def level(text: str) -> float:
    if not 0 < (value := number(text)) < 1:
        raise ArgumentTypeError(f"it must lie between 0 and 1, such as 0.95, not {text}")
    return value
