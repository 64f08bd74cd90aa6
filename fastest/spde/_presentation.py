"""How results hand over and show their numbers."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

# A Python number or an array, as the arguments of the call decide.
Numbers: TypeAlias = Any
Columns: TypeAlias = dict[str, NDArray[np.generic]]


def plain(values: ArrayLike) -> Numbers:
    """A Python number for a scalar; an array stays."""
    return values if np.ndim(values) else np.asarray(values).item()


def shown(values: ArrayLike) -> str:
    """A short form for a repr."""
    return np.array2string(
        np.asarray(values), threshold=6, edgeitems=2, formatter={"float": "{:.7g}".format}
    ).replace("\n", "")


def columns(arrays: Mapping[str, ArrayLike], rows: int | None = None) -> Columns:
    """A table of arrays whose first axis is the row. Further axes give columns `mle_0`, `mle_1`."""
    table: Columns = {}
    for name, values in arrays.items():
        array = np.asarray(values)
        rows = len(array) if rows is None else rows
        array = np.broadcast_to(array, (rows, *array.shape[1:]))
        for index in np.ndindex(array.shape[1:]):
            table["_".join(map(str, (name, *index)))] = array[:, *index].copy()
    return table
