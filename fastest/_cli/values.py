"""Options' values from their text. Nothing is evaluated."""

import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

RELAXATIONS = ("decay", "recovery", "debye")
MODEL_FORMS = f"{', '.join(RELAXATIONS)}, cpmg:T1, logistic:Y0,CAPACITY or file.py:function"


class Model(NamedTuple):
    name: str
    file: Path | None = None
    function: str = ""  # In the file
    arguments: tuple[float, ...] = ()


def model(text: str) -> Model:
    file, _, function = text.rpartition(":")
    name, _, rest = text.partition(":")
    if file.lower().endswith(".py"):
        return Model(text, Path(file), function)
    if text in RELAXATIONS:
        return Model(text)
    if rest and (name, rest.count(",") + 1) in (("cpmg", 1), ("logistic", 2)):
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


def time(text: str) -> float:
    """A number; or h:mm:ss, in hours as in a file."""
    if re.fullmatch(r"\d+(:\d\d){1,2}(\.\d+)?", text):
        return sum(float(part) / 60**place for place, part in enumerate(text.split(":")))
    return number(text)


def origin(text: str) -> float | str:
    return text if text == "peak" else time(text)


def positive(text: str) -> float:
    if (value := number(text)) <= 0:
        raise ArgumentTypeError(f"it must be positive, not {text}")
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
