"""The distribution of a model's parameters that explains one aggregate curve best."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike

from fastest._kernels.ahead import FIRST_FIT, compile_early
from fastest._run import thread_count
from fastest._types import Values
from fastest.pmf._estimate.curves import Curves
from fastest.pmf._estimate.estimate import estimate_with_means
from fastest.pmf._estimate.signs import with_right_signs
from fastest.pmf._origin import require_origin
from fastest.pmf._problem.data import checked_set, checked_values, require_usable
from fastest.pmf._problem.problem import Problem, checked_problem
from fastest.pmf._result.outcome import Outcome
from fastest.pmf._result.results import Fit


def fit(
    model: Callable[..., Any],
    t: ArrayLike | tuple[ArrayLike, ...],
    v: ArrayLike,
    bounds: ArrayLike | None = None,
    *,
    log: bool | Sequence[bool] | None = None,
    grid: int | Sequence[int] | None = None,
    nodes: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    noise: Literal["absolute", "relative", "poisson", "power", "rician"] | ArrayLike = "absolute",
    robust: bool = False,
    scale: float | Literal["fit"] | None = None,
    baseline: ArrayLike | Literal["fit"] | None = None,
    smoothing: float | Literal["auto"] | None = None,
    moments: Iterable[tuple[Callable[..., ArrayLike], float | None, float | None]] = (),
    nuisance: Mapping[str, float | tuple[float, float]] | None = None,
    t0: float | Literal["peak"] | None = None,
    vectorized: bool = True,
    solver: str = "auto",
) -> Fit:
    """Find the probability measure P for which v ≈ scale · ∫ model(t, θ) dP(θ) + baseline.

    This is the generalised least-squares estimator (1.6) of Banks and Thompson (2015), over all
    measures on the box `bounds`, or over those on fixed nodes, their (1.7).

    Parameters
    ----------
    model : callable
        `model(t, *params)`, as for `scipy.optimize.curve_fit`. It gets t with a last axis added
        and each parameter of shape (M,), and returns the shape of v with a last axis of M.
    t : array_like, shape (n,) or (k, n), or a tuple of k arrays
        The regressors, in any order and with any repeats. (t1, t2) for a separable model.
    v : array_like, shape (n,) or (l, n)
        The data; (n1, n2) for a separable model. NaN marks a point that was not observed. If v is
        complex and the model is real, the phase is fitted and taken out. Magnitudes of a
        `recovery`, and the other sign convention for `debye`, get the model's signs, with a note.
    bounds : array_like, shape (2,) or (d, 2)
        (low, high) for each parameter, not `curve_fit`'s (lows, highs). `decay`, `recovery` and
        `debye` have defaults.
    log : bool, or one for each parameter, optional
        Whether an axis is logarithmic. By default only for those three models.
    grid : int, or one for each parameter, optional
        Use this many regular nodes from bound to bound, instead of adaptive ones.
    nodes : array_like, shape (M,) or (M, d), optional
        Use these nodes instead. Without `bounds`, the box is the one that they span.
    sigma : float or array_like in the shape of v, optional
        The noise's standard deviation, or the factor on the one that `noise` implies. By default
        a constant, which is estimated.
    noise : {"absolute", "relative", "poisson", "power", "rician"} or array_like, shape (n, n)
        Whether the variance is constant, or proportional to the mean's square, to the mean, or to
        |mean|^2γ with γ fitted; "rician" for the magnitudes of complex data; or the covariance.
    robust : bool
        Whether to fit past outliers, by giving them little weight. `Fit.outliers` marks them.
    scale : float or "fit", optional
        By default 1, but fitted for `decay`, `recovery` and `debye`.
    baseline : float, "fit" or array_like, shape (n, k), optional
        A known constant, a free one, or k free linear terms. By default the model's own, if any.
    smoothing : float or "auto", optional
        Fit a density f on a grid of one or two parameters, with this weight on its roughness
        √∫ f″². A good weight is near the ratio of noise to signal, whatever the grid's size and the
        units; "auto" chooses it. The default grid has 200 nodes, or 40 × 40.
    moments : sequence of (g, low, high)
        Known limits on ∫ g dP, with g called as `g(*params)`. None is no limit.
    nuisance : mapping, optional
        Unknown constants that the whole population shares, which the model takes as keywords. Each
        name has a (low, high) range, or a number that fixes it. A model's own need no entry.
    t0 : float or "peak", optional
        The origin of time. The model gets t − t0, and earlier data are left out. "peak" is the
        time of the greatest value. `decay` asks for it where the data begin far from t = 0.
    vectorized : bool
        If False, the model is called once for each node, with plain t and numbers.
    solver : {"auto", "active-set", "osqp", "interior-point"}
        For the weights on fixed nodes; see `solve`.

    Returns
    -------
    Fit

    Warns
    -----
    RuntimeWarning
        For each of the result's `notes`: no mixture fits, the bounds decide the result, no one
        phase suits the data, or the fit is far from proved optimal.

    Examples
    --------
    >>> t = np.linspace(0, 5, 50)
    >>> v = 0.3 * np.exp(-t) + 0.7 * np.exp(-4 * t)
    >>> fit(lambda t, rate: np.exp(-rate * t), t, v, bounds=(0.1, 100), log=True).measure
    Measure(nodes=[1., 4.], weights=[0.3, 0.7])
    """
    values = checked_values("v", v)
    require_usable(values)
    data = checked_set(
        model,
        t,
        values[None],
        sigma=sigma,
        noise=noise,
        robust=robust,
        scale=scale,
        baseline=baseline,
        vectorized=vectorized,
        t0=t0,
    )
    where = {"bounds": bounds, "log": log, "grid": grid, "nodes": nodes, "moments": moments}
    problem = checked_problem(
        [data], **where, smoothing=smoothing, solver=solver, nuisance=nuisance
    )
    return reported(problem, values.reshape(1, -1))


def reported(problem: Problem, curve: Values) -> Fit:
    """The fit of one flat curve on a first axis. The caller's caller is warned of its notes."""
    if problem.domain.nodes is None:
        compile_early(FIRST_FIT, thread_count(None))
    require_origin(problem, curve)
    signed = with_right_signs(problem, Curves(curve))
    found, flat = estimate_with_means(problem, signed.values)
    outcome, means = Outcome(problem, signed, found), None
    # The user's model may be another by the time the residuals are asked for.
    if problem.has_user_code and all(data.seen.all() for data in problem.sets):
        means = [
            mean.reshape(data.seen.shape) for data, mean in zip(problem.sets, flat, strict=True)
        ]
    elif problem.has_user_code:
        means = outcome.means()
        found.evaluations[:] += found.sizes
    result = Fit._of(outcome, means)
    for note in result.notes:
        warnings.warn(note, RuntimeWarning, stacklevel=3)
    return result
