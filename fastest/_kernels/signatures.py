"""The types with which the library calls each kernel, so that it can be compiled before a call.

`signatures.jsonl` has a line for each: the kernel's name, and then its arguments. An array is its
dtype, dimension and layout; a tuple is its class and its members. The tests fail if the library
calls a kernel in any other way, and `pytest --record-signatures` adds the line. To be rid of
stale lines, empty the file and record from the whole suite, less `tests/kernels/test_ahead.py`.
"""

import json
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numba import types
from numba.np.numpy_support import as_dtype, from_dtype

FILE = Path(__file__).with_suffix(".jsonl")
_PACKAGE = "fastest._kernels."


@cache
def listed() -> dict[str, list[str]]:
    """The lines of each kernel, by a name such as "fit.slide.slide"."""
    lines: dict[str, list[str]] = {}
    for line in FILE.read_text("ascii").splitlines():
        lines.setdefault(json.loads(line)[0], []).append(line)
    return lines


def parsed(line: str) -> tuple[Any, tuple[Any, ...]]:
    """A kernel, and the types of its arguments."""
    name, *arguments = json.loads(line)
    return _named(name), tuple(map(_decoded, arguments))


def line_of(kernel: Any, signature: tuple[Any, ...]) -> str:
    return json.dumps([name_of(kernel), *map(_encoded, signature)])


def name_of(definition: Any) -> str:
    return f"{definition.__module__.removeprefix(_PACKAGE)}.{definition.__name__}"


def _named(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    return getattr(import_module(_PACKAGE + module), attribute)


def _encoded(kind: Any) -> Any:
    if isinstance(kind, types.Array):
        dtype = as_dtype(kind.dtype)
        element = [dtype.descr, dtype.isalignedstruct] if dtype.names else dtype.name
        return ["array", element, kind.ndim, kind.layout]
    if isinstance(kind, types.BaseNamedTuple):
        return [name_of(kind.instance_class), *map(_encoded, kind)]
    if isinstance(kind, types.BaseTuple):
        return ["tuple", *map(_encoded, kind)]
    return str(kind)


def _decoded(code: Any) -> Any:
    match code:
        case ["array", [fields, aligned], dimension, layout]:
            record = np.dtype([*map(tuple, fields)], align=aligned)
            return types.Array(from_dtype(record), dimension, layout)
        case ["array", element, dimension, layout]:
            return types.Array(from_dtype(np.dtype(element)), dimension, layout)
        case [name, *members]:
            kind = tuple if name == "tuple" else _named(name)
            return types.BaseTuple.from_types([*map(_decoded, members)], kind)
        case _:
            return types.boolean if code == "bool" else getattr(types, code)
