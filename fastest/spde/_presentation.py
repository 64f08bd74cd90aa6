"""How results hand over and show their numbers."""

from typing import Any

import numpy as np


def plain(values: Any) -> Any:
    """A Python number for a scalar; an array stays."""
    return values if np.ndim(values) else values.item()


def shown(values: Any) -> str:
    """A short form for a repr."""
    return np.array2string(
        np.asarray(values), threshold=6, edgeitems=2, formatter={"float": "{:.7g}".format}
    )
