"""What a model's signature says about its parameters."""

import inspect
from collections.abc import Callable
from typing import Any


def parameter_names(model: Callable[..., Any], count: int | None = None) -> tuple[str, ...]:
    """The names of the first `count` arguments after t, or of all that have no default.

    There are fewer if the signature does not say.
    """
    try:
        arguments = list(inspect.signature(model).parameters.values())[1:]
    except (TypeError, ValueError):
        return ()
    named = [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]
    return tuple(a.name for a in named[:count] if count or a.default is a.empty)
