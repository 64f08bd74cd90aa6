"""The built-in models whose fields have changed."""

from typing import Any

import numpy as np


def _fisher_kpp(old: dict[str, Any]) -> dict[str, Any]:
    """It held a mesh, halved three times, and u0/K on that, in place of `cells` and `u0`."""
    x, mesh, capacity = old["x"], old["mesh"], old["capacity"]
    parts = np.diff(np.rint(np.interp(x, mesh, np.arange(len(mesh))))) / 8
    too_few = (parts - 1) * np.ptp(x) / np.diff(x)  # These would give an interval one part less.
    return {
        "x": x,
        "u0": capacity * np.interp(x, mesh, old["start"]),
        "capacity": capacity,
        "cells": int(too_few.max() / (1 - 1e-9)) + 1,  # With the model's allowance for rounding
        "workers": old["workers"],
    }


STATES = {"pmf.models.fisher_kpp": _fisher_kpp}
