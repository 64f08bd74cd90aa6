"""Checks of arguments. Each returns the clean value, or raises an error that names the argument."""

import inspect
import math
import operator
import os
import sys
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastest._types import Bools, Floats, Rng

if sys.platform != "win32":
    import resource

_SEQUENCES = list, tuple, deque  # They may hold masked arrays.


class TooLargeError(MemoryError, ValueError):
    """A request that cannot fit in memory, refused before anything was allocated."""


def number(name: str, value: Any) -> float:
    """One finite real number."""
    if not isinstance(value, float) and not (isinstance(value, int) and abs(value) < 2**63):
        array = floats(name, value)
        if array.ndim:
            raise TypeError(f"{name} must be one number, not an array of shape {array.shape}")
        value = array.item()
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value)


def positive(name: str, value: Any) -> float:
    """One finite number above zero."""
    result = number(name, value)
    if result <= 0:
        raise ValueError(f"{name} must be positive, not {result:g}")
    return result


def level(value: Any) -> float:
    """A confidence level."""
    result = number("level", value)
    if not 0 < result < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {result:g}")
    return result


def count(name: str, value: Any, *, least: int = 1) -> int:
    """A whole number. A whole float such as 1e6 will do."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """One of a few words."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def axis(value: Any, size: int, names: Sequence[str] = ()) -> int:
    """The place of one of `size` parameters, given by its index or its name."""
    if names and isinstance(value, str):
        return names.index(choice("axis", value, names))
    if count("axis", value, least=-size) >= size:
        raise ValueError(f"axis must be below {size}, the number of parameters, not {value}")
    return int(value) % size


def generator(rng: Rng) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"`rng` must be a seed, a NumPy Generator or None: {error}") from None


def other_arguments(function: Callable[..., Any], count: int) -> str | None:
    """Its arguments, as "(a, b)", if its signature rules out a call with `count` of them."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return None
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return f"({', '.join(signature.parameters)})"
    return None


def numeric(name: str, values: ArrayLike) -> NDArray[Any]:
    """An array of numbers in their own dtype, not copied. Masked entries become NaN."""
    try:
        array = np.asarray(_unmasked(values))
        if array.dtype == object and values is not None:
            array = _from_pandas(values) if hasattr(values, "to_numpy") else array.astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biufc":
        found = repr(values) if array.ndim == 0 else f"values of type {array.dtype}"
        raise TypeError(f"{name} must be numeric, not {found}")
    return array


def floats(name: str, values: ArrayLike) -> Floats:
    """A real float64 array, copied only if its dtype differs. It may hold NaN and inf."""
    array = numeric(name, values)
    if array.dtype.kind == "c":
        raise TypeError(f"{name} must be real, not complex")
    return array.astype(np.float64, copy=False)


def finite(name: str, values: ArrayLike) -> Floats:
    """A real float64 array without NaN or inf."""
    array = floats(name, values)
    require(name, array, np.isfinite(array), "finite")
    return array


def not_nan(name: str, values: ArrayLike) -> Floats:
    """A real float64 array that may hold inf."""
    array = floats(name, values)
    require(name, array, ~np.isnan(array), "a number")
    return array


def require(name: str, array: NDArray[Any], holds: Bools, quality: str) -> None:
    """Raise, naming the first entry of `array` at which `holds` is false."""
    if not holds.all():
        index = np.unravel_index(holds.argmin(), holds.shape)
        place = f"{name}[{', '.join(map(str, index))}]" if index else "it"
        raise ValueError(f"{name} must be {quality}, but {place} is {array[index]}")


def fits_in_memory(what: str, size: float, mend: str) -> None:
    """Refuse a request for `size` bytes that this process could never be given."""
    if size > (limit := min(_physical_memory(), _address_space())):
        raise TooLargeError(
            f"{what} would need {size / 1e9:,.1f} GB of memory, and there are "
            f"{limit / 1e9:,.1f} GB; {mend}"
        )


def _unmasked(values: Any) -> Any:
    """NumPy would drop the masks, also those of arrays within lists."""
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(np.result_type(values, np.nan)), np.nan)
    if isinstance(values, _SEQUENCES) and _holds_masks(values):
        return [_unmasked(part) for part in values]
    return values


def _holds_masks(parts: Sequence[Any]) -> bool:
    """A level at a time, since a Python step for each number would cost more than the array."""
    kinds = set(map(type, parts))
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        return True
    nested = {kind for kind in kinds if issubclass(kind, _SEQUENCES)}
    inner = chain.from_iterable(part for part in parts if type(part) in nested)
    return bool(nested) and _holds_masks(list(inner))


def _from_pandas(values: Any) -> NDArray[Any]:
    """Only pandas itself can turn its NA into NaN. Single precision must stay recognisable."""
    single = all(str(kind).lower() == "float32" for kind in np.ravel(getattr(values, "dtypes", "")))
    return values.to_numpy(np.float32 if single else np.float64, na_value=np.nan)


@cache
def _physical_memory(root: Path = Path("/")) -> float:
    """The machine's, or the least that this process's control groups and their parents allow."""
    # Windows has neither figure, but it does not overcommit: there NumPy itself refuses at once.
    limit, groups = math.inf, ["0::/"]
    with suppress(AttributeError, ValueError):
        limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError):
        groups = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    for _, controllers, group in (line.split(":", 2) for line in groups):
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # Version 1 or 2
        path = Path(group.lstrip("/"))
        for folder in path, *path.parents:
            with suppress(OSError, ValueError):  # A container hides the outer ones; "max" is none.
                file = root / "sys/fs/cgroup" / controllers / folder / name
                limit = min(limit, int(file.read_text()))
    return limit


def _address_space() -> float:
    """What `ulimit -v` allows."""
    if sys.platform == "win32":
        return math.inf
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return math.inf if limit == resource.RLIM_INFINITY else limit
