"""How an error, a warning or a note names the option that mends it.

The option stands in backticks, as Python spells it: "pass `log=False`", or "`rng` must be a seed".
The mark is part of the text, so it survives in stored notes and on the way back from a worker. The
command finds the marks, spells each as its own option, and leaves all other text alone.
"""

import re

# The groups are the option's name, and the text of its value if it has one.
MARKED_OPTION = re.compile(r"`([a-z]\w*)(?:=([^`]+))?`")


def option(name: str, value: object) -> str:
    """The mark for a computed value, which must be a plain Python one: `block=2`."""
    return f"`{name}={quoted(value)}`"


def quoted(value: object) -> str:
    """`repr` for users' text in a message. Its backticks are escaped, so it cannot hold a mark."""
    return repr(value).replace("`", r"\x60")
