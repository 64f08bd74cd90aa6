"""What a model's signature says about its parameters."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter
from typing import Any
from weakref import WeakKeyDictionary

# Reading a signature takes a tenth of the time of a small fit.
_KNOWN: WeakKeyDictionary[Callable[..., Any], list[Parameter]] = WeakKeyDictionary()


def parameter_names(function: Callable[..., Any], count: int) -> tuple[str, ...]:
    """The names of the first `count` arguments after t, or θ1, θ2, … if it does not say."""
    names = tuple(argument.name for argument in _positional(function)[:count])
    if len(names) == count:
        return names
    return ("θ",) if count == 1 else tuple(f"θ{axis + 1}" for axis in range(count))


def parameter_count(function: Callable[..., Any]) -> int:
    """How many arguments after t have no default; 1 if the signature does not say."""
    return sum(argument.default is argument.empty for argument in _positional(function)) or 1


def takes_keyword(function: Callable[..., Any], name: str) -> bool:
    return accepts(arguments_of(function)[1:], name)


def accepts(arguments: list[Parameter], keyword: str) -> bool:
    return any(
        argument.kind == Parameter.VAR_KEYWORD
        or (argument.name == keyword and argument.kind != Parameter.POSITIONAL_ONLY)
        for argument in arguments
    )


def arguments_of(function: Callable[..., Any]) -> list[Parameter]:
    with suppress(KeyError, TypeError):
        return _KNOWN[function]
    arguments = []
    with suppress(TypeError, ValueError):  # It may have no signature, or be unfit for a key.
        arguments = list(inspect.signature(function).parameters.values())
        _KNOWN[function] = arguments
    return arguments


def _positional(function: Callable[..., Any]) -> list[Parameter]:
    """Those after t."""
    kinds = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
    return [argument for argument in arguments_of(function)[1:] if argument.kind in kinds]
