"""One distribution behind several data sets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastest._types import Values
from fastest.pmf._fit import reported
from fastest.pmf._problem.data import DataSet, checked_set, checked_values, require_usable
from fastest.pmf._problem.problem import checked_problem
from fastest.pmf._problem.sample import side_by_side
from fastest.pmf._result.results import Fit


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """One data set for `fit_global`: a model, its data, and the options of `fit` for its rows.

    Parameters
    ----------
    model, t, v, sigma, noise, robust, scale, baseline, t0, vectorized
        As for `fit`. The model takes the same distributed parameters as the other sets' do.
    nuisance : mapping, optional
        As for `fit`. They belong to this set alone, as do those that its model brings.

    Examples
    --------
    >>> t = np.linspace(0, 5, 50)
    >>> Data(lambda t, rate: np.exp(-rate * t), t, 7 * np.exp(-t), scale="fit")
    Data(<lambda>, v of shape (50,))
    """

    model: Callable[..., Any]
    t: ArrayLike | tuple[ArrayLike, ...]
    v: ArrayLike
    _: KW_ONLY
    sigma: ArrayLike | None = None
    noise: str | ArrayLike = "absolute"
    robust: bool = False
    scale: float | Literal["fit"] | None = None
    baseline: ArrayLike | Literal["fit"] | None = None
    nuisance: Mapping[str, float | tuple[float, float]] | None = None
    t0: float | Literal["peak"] | None = None
    vectorized: bool = True

    def __repr__(self) -> str:
        return f"Data({getattr(self.model, '__name__', self.model)}, v of shape {np.shape(self.v)})"


def fit_global(
    sets: Sequence[Data],
    bounds: ArrayLike | None = None,
    *,
    log: bool | Sequence[bool] | None = None,
    grid: int | Sequence[int] | None = None,
    nodes: ArrayLike | None = None,
    smoothing: float | Literal["auto"] | None = None,
    moments: Iterable[tuple[Callable[..., ArrayLike], float | None, float | None]] = (),
    nuisance: Mapping[str, float | tuple[float, float]] | None = None,
    solver: str = "auto",
) -> Fit:
    """Find the one probability measure that explains several data sets best.

    The sets may differ in model, length, units, scale, baseline and noise. Each is weighted by its
    own sigma, which is estimated unless it is given.

    Parameters
    ----------
    sets : sequence of Data
    bounds, log, grid, nodes, smoothing, moments, solver
        As for `fit`. The default bounds span those of all the sets.
    nuisance : mapping, optional
        As for `fit`. Each is one parameter, common to all the sets whose models take it.

    Returns
    -------
    Fit
        Its `parts` have each set's scale, baseline, sigma, nuisance parameters and residuals.

    Warns
    -----
    RuntimeWarning
        For each of the result's `notes`.

    Examples
    --------
    >>> t = np.linspace(0, 5, 50)
    >>> def model(t, rate, *, speed=1.0):
    ...     return np.exp(-speed * rate * t)
    >>> cold = Data(model, t, 0.3 * np.exp(-t) + 0.7 * np.exp(-4 * t))
    >>> warm = Data(model, t / 2, cold.v, nuisance={"speed": (1, 5)})
    >>> round(fit_global([cold, warm], (0.1, 100), log=True).parts[1].nuisance["speed"], 4)
    2.0
    """
    sets = list(sets) if isinstance(sets, Iterable) else [None]
    if not all(isinstance(one, Data) for one in sets):
        raise TypeError("sets must be a list of pmf.Data(model, t, v)")
    if not sets:
        raise ValueError("sets must have at least one pmf.Data")
    checked, values = zip(*(_checked(one, k) for k, one in enumerate(sets)), strict=True)
    where = {"bounds": bounds, "log": log, "grid": grid, "nodes": nodes, "moments": moments}
    own = [one.nuisance for one in sets]
    problem = checked_problem(
        checked, **where, smoothing=smoothing, solver=solver, nuisance=nuisance, own_nuisance=own
    )
    return reported(problem, side_by_side(values))


def _checked(one: Data, k: int) -> tuple[DataSet, Values]:
    """The set, and its flat values on a first axis."""
    names = "sigma", "noise", "robust", "scale", "baseline", "t0", "vectorized"
    try:
        values = checked_values("v", one.v)
        require_usable(values)
        data = checked_set(one.model, one.t, values[None], **{n: getattr(one, n) for n in names})
    except (TypeError, ValueError) as error:
        raise type(error)(f"in data set {k}, {error}") from None
    return data, values.reshape(1, -1)
