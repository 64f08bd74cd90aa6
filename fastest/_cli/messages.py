"""The library's errors and notes, as the command words them."""

import ast
import re
import shlex
from argparse import Namespace

from fastest._errors import MARKED_OPTION

_SPELT_OTHERWISE = {
    "`rng`": "--seed",
    **{f"`{name}=None`": f"--{name} fit" for name in ("sigma", "error", "q")},
}


def explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    expected = isinstance(error, ValueError | TypeError | RuntimeError | OSError)
    return str(error) if expected else f"{type(error).__name__}: {error}"


def in_command_terms(message: str, options: Namespace) -> str:
    """On one line, with each marked option that this command has in the command's spelling."""

    def respelt(mark: re.Match[str]) -> str:
        if mark[0] in repr(options):  # It is part of what the user typed, such as a file's name.
            return mark[0]
        if mark[0] in _SPELT_OTHERWISE:
            return _SPELT_OTHERWISE[mark[0]]
        return _spelt(mark[1].replace("_", "-"), mark[2]) if mark[1] in options else mark[0]

    return MARKED_OPTION.sub(respelt, " ".join(message.splitlines()))


def _spelt(name: str, text: str | None) -> str:
    try:
        value = ast.literal_eval(text or "True")
    except (ValueError, SyntaxError):  # A placeholder, such as NUMBER
        return f"--{name} {text}"
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    if isinstance(value, tuple):
        return " ".join([f"--{name}", *map(str, value)])
    if isinstance(value, list):
        return f"--{name} {','.join(map(str, value))}"
    return f"--{name} {shlex.quote(value) if isinstance(value, str) else text}"
