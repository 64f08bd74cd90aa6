"""The saved file: an .npz of plain arrays and, under "header", JSON that says what they are.

The header is {"format": ..., "kind": ..., "state": ...}. In the state, None, booleans, finite
numbers, text and lists stand for themselves. Any other value is {tag: content}, as in `_encoded`.
"""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastest._files import FilePath, whole_file
from fastest._store.left_out import LeftOut

State: TypeAlias = dict[str, Any]
_Arrays: TypeAlias = dict[str, NDArray[np.generic]]

FORMAT = 1  # Covers this layout, the names of the kinds, and the meaning of each kind's state.


class Record(NamedTuple):
    """A result or a model, as its kind and its state."""

    kind: str
    state: State


def write(path: FilePath, record: Record) -> None:
    arrays: dict[str, Any] = {}
    header = {"format": FORMAT, "kind": record.kind, "state": _encoded(record.state, arrays)}
    with whole_file(path) as file:
        np.savez(file, header=np.array(json.dumps(header)), **arrays)


def read(path: FilePath, build: Callable[[str, State], Any]) -> Any:
    """What `build(kind, state)` makes of the file's records, from the innermost out."""
    header, arrays = _contents(path)
    require_known_format(header["format"], str(path))

    def decoded(value: Any) -> Any:
        match value:
            case list():
                return [decoded(item) for item in value]
            case {"tuple": items}:
                return tuple(decoded(items))
            case {"dict": pairs}:
                return dict(decoded(pairs))
            case {"float": text}:
                return float(text)
            case {"scalar": name}:
                return arrays[name][()]
            case {"array": name, "writeable": writeable}:
                arrays[name].flags.writeable = writeable
                return arrays[name]
            case {"texts": texts, "indices": name}:
                return np.array(texts, object)[arrays[name].astype(np.int64)]
            case {"ufunc": name} if isinstance(vars(np).get(name), np.ufunc):
                return vars(np)[name]
            case {"left out": name} | {"ufunc": name}:
                return LeftOut(name)
            case {"kind": str(kind), "state": state}:
                return build(kind, decoded(state))
            case dict():
                raise KeyError(*value)
        return value

    try:
        return decoded(header)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} holds no result that fastest can open: {error}") from error


def require_known_format(number: int, source: str) -> None:
    if number > FORMAT:
        raise ValueError(
            f"{source} has format {number}, and this version of fastest reads up to format "
            f"{FORMAT}; upgrade fastest"
        )


def is_numpy_function(value: object) -> bool:
    """Whether it is one such as `np.log`, which a file can hold by its name."""
    return isinstance(value, np.ufunc) and vars(np).get(value.__name__) is value


def _encoded(value: Any, arrays: _Arrays) -> Any:
    """The JSON for a value, whose arrays are added to `arrays`."""
    if isinstance(value, Record):
        return {"kind": value.kind, "state": _encoded(value.state, arrays)}
    if isinstance(value, np.generic | complex):
        return {"scalar": _added(np.asarray(value), arrays)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if type(value) is list:
        return [_encoded(item, arrays) for item in value]
    if type(value) is tuple:
        return {"tuple": _encoded(list(value), arrays)}
    if type(value) is dict:
        return {"dict": _encoded([[key, item] for key, item in value.items()], arrays)}
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return {"array": _added(value, arrays), "writeable": value.flags.writeable}
    if isinstance(value, np.ndarray) and all(isinstance(item, str) for item in value.flat):
        places: dict[str, int] = {}
        indices = np.array([places.setdefault(text, len(places)) for text in value.flat], np.int64)
        return {"texts": list(places), "indices": _added(indices.reshape(value.shape), arrays)}
    if is_numpy_function(value):
        return {"ufunc": value.__name__}
    if isinstance(value, LeftOut):
        return {"left out": value.name}
    raise TypeError(f"a {type(value).__name__} cannot be saved; use pickle for this result")


def _added(array: NDArray[np.generic], arrays: _Arrays) -> str:
    """Its name in the file. An array that occurs twice is written once."""
    name = next((name for name, other in arrays.items() if other is array), f"array{len(arrays)}")
    arrays[name] = array
    return name


def whole_arrays(path: FilePath, *names: str) -> _Arrays | None:
    """The named arrays of an .npz, or all of them. None if it is damaged, or of another kind."""
    with Path(path).expanduser().open("rb") as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                if archive.zip.testzip() is None:
                    return {name: archive[name] for name in names or archive.files}
        except MemoryError:
            raise
        except Exception:  # Damage surfaces from zipfile, zlib or NumPy, as many kinds of error.
            pass
    return None


def _contents(path: FilePath) -> tuple[dict[str, Any], _Arrays]:
    arrays = whole_arrays(path) or {}
    with suppress(LookupError, TypeError, ValueError):
        header = json.loads(str(arrays.pop("header")))
        if header["format"] > FORMAT or "kind" in header:
            return header, arrays
    raise ValueError(
        f"{path} is not a result that save() wrote, or it is cut short or damaged. "
        "A pickle opens with pickle.load, and a table with fastest.read_table"
    )
