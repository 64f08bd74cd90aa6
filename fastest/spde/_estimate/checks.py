"""Refusing data that plainly contradict their model, with the mends that are still open.

Data that pass may still have correlated modes, or cast doubt on an assumption. Each check returns
the factor by which that raises the variance of θ̂.
"""

import math
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from fastest._kernels.spde import modes
from fastest._kernels.spde.increments import CHANGE, COUNT, SPAN
from fastest._kernels.spde.residuals import sample_residuals
from fastest._kernels.spde.terms import RATE, VARIANCE
from fastest._types import Floats, Ints
from fastest.spde._estimate import residuals
from fastest.spde._estimate.alternatives import MEASUREMENT_ERROR, STEADY_STATE, better_alternatives
from fastest.spde._estimate.choice import filter_of, numbers_of
from fastest.spde._estimate.likelihood import Likelihood
from fastest.spde._estimate.residuals import Drifts
from fastest.spde._estimate.spread import Fault, spread_fault
from fastest.spde._laws.bilinear import Increments
from fastest.spde._laws.filtered import Filtered
from fastest.spde._laws.law import ratio
from fastest.spde._laws.loadings import Loadings
from fastest.spde._model import Model
from fastest.spde._paths import Paths

# The paper's model is tested on a sample of times, which shows what would move its estimate.
_SAMPLES = (4096, 2), (1024, 10), (512, 200), (128, math.inf)  # So many times, up to so many modes
# Of the noise, outside the range of the loadings; and as much as rounded samples may have
_MOST_MISFIT, _ROUNDED_MISFIT = 0.01, 0.3
_MOST_NAMED = 20  # Modes in a message


def check_increments(increments: Increments, stops: Ints, sums: Floats) -> Floats | float:
    """For the paper's model, with `sums` from `Increments.fit` for these counts of modes."""
    model, table, steps = increments.model, increments.table, increments.t.size - 1
    variances = sums[-1, modes.VARIANCE] * model._q**2
    falls = model._rates(sums[-1, modes.THETA]) + variances / 2
    weights, spreads = model.mu / variances, np.sqrt(variances)

    def sample(count: int) -> tuple[Floats, Floats, float]:
        times = next(most for most, limit in _SAMPLES if count <= limit)
        out = np.empty((2, count, min(steps, times)))
        arrays = increments.log_abs, falls[:count], spreads, weights, out
        expected = sample_residuals(increments.t, *arrays)
        return out[0], out[1], expected

    z, shares, expected = sample(len(table))
    scores = (table[:, CHANGE] + (falls - model.nu) * table[:, SPAN]) / spreads
    spans, counts = table[:, SPAN].copy(), table[:, COUNT].copy()
    drifts = Drifts(scores, spans, table[:, -1] / variances * spans / np.maximum(counts, 1), counts)
    _judge(model, z, spread_fault(increments), residuals.drifts_disagree(drifts, 1, z))
    if residuals.inflation(shares, expected) == 1:
        return 1.0
    return np.array([residuals.inflation(*sample(int(count))[1:]) for count in stops])


def check_likelihood(likelihood: Likelihood | Loadings, paths: Paths, refuse: bool) -> Floats:
    """For any other model. The factor has the shape (p,)."""
    model, p = likelihood.model, len(likelihood.fit.theta)
    if isinstance(likelihood, Loadings):
        if refuse:
            _check_loadings(likelihood, rounded=paths._origin.resolution > 0)
        return np.ones(p)
    x = likelihood.maximum[0].x
    local = likelihood.local(x)[0] if model.q is None else likelihood.design.local(x)
    law, size, counts = likelihood.law, likelihood.law.quantities, likelihood.counts[:, 0]
    if not isinstance(law, Filtered):  # Its sums are those of a filter with no error.
        law = filter_of(model, paths.t, numbers_of(model, paths))
        local = np.concatenate([local, np.zeros_like(local[:1])])
    trace, terms = law.trace(local)
    information = terms[1 + law.quantities :].reshape(law.quantities, law.quantities, -1, 1)
    of_rates = information[RATE, RATE]
    trace[:, counts == 0] = 0.0
    z, scores = trace[0], trace[1 : 1 + size]
    if model.q is None:  # Each score counts only as far as the mode's own level cannot take it up.
        taken_up = ratio(information[VARIANCE, :size], information[VARIANCE, VARIANCE])
        scores -= taken_up * scores[VARIANCE].copy()
        of_rates = of_rates - taken_up[RATE] * information[VARIANCE, RATE]
    samples = (counts + law.stationary) * (counts > 0)
    better, by_bias = better_alternatives(likelihood, law) if model._additive else ([], 1.0)
    if refuse:
        total = scores[RATE].sum(axis=1)
        scatter = np.vecdot(scores[RATE], scores[RATE]) - ratio(total**2, samples)
        drifts = Drifts(total, of_rates[:, 0].copy(), scatter, samples)
        wrong = residuals.wrong_spreads(z, samples)
        if model._quasi:  # Lognormal steps are mostly small, and now and then huge.
            wrong &= np.vecdot(z, z) > samples
        fault = Fault(wrong, "their spread is not the model's") if wrong.any() else None
        _judge(model, z, fault, residuals.drifts_disagree(drifts, p, scores[RATE]), better)
        if model._additive and residuals.means_are_off(z, samples):
            _refuse("the increments", "the modes do not decay towards zero", [STEADY_STATE])
    cov = likelihood.covariance[:p, :, 0]
    shares = np.einsum("cki,ckn->ikn", likelihood.design.matrix @ cov.T, scores, order="C")
    # A quasi-likelihood expects its heavy tails, and its covariance allows for them.
    heavy_tails = not model._quasi and residuals.has_heavy_tails(z, samples.sum())
    pairs = zip(shares, likelihood.fit.cov[..., 0].diagonal(), strict=True)
    lagged = model.error != 0
    return by_bias * np.array([residuals.inflation(*pair, heavy_tails, lagged) for pair in pairs])


def _check_loadings(loadings: Loadings, *, rounded: bool) -> None:
    model, fit, z = loadings.model, loadings.fit, loadings.standardised()
    most_misfit = _ROUNDED_MISFIT if rounded else _MOST_MISFIT
    if loadings.misfit(fit.theta, fit.sigma**2) > most_misfit * fit.sigma * model._q.min():
        mends = ["if each mode has some noise of its own, give `q` a column for it"]
        symptom = "they move in ways that the loadings and the drift rule out"
        _refuse("the increments", symptom, mends + _drift_mends(model))
    roots, counts = np.sqrt(np.diff(loadings.t)), np.full(len(z), float(z.shape[1]))
    spans = np.full(len(z), roots @ roots)
    scatter = np.vecdot(z, z) - (z @ roots) ** 2 / spans
    drifts = Drifts(z @ roots, spans, scatter * spans / counts, counts)
    if residuals.drifts_disagree(drifts, int(np.linalg.matrix_rank(fit.cov[..., 0])), z):
        _refuse("the increments", "the modes' rates of decay do not follow it", _drift_mends(model))
    if residuals.wrong_spreads(z, counts).any() or residuals.lag_correlation(z):
        mends = ["check the loadings in `q`", *_sigma_mends(model)]
        _refuse("the increments", "they are not the white noise that it predicts", mends)


def _judge(
    model: Model, z: Floats, fault: Fault | None, disagree: bool, better: Sequence[str] = ()
) -> None:
    """One cause can fail several tests, so the mends of all that failed are given.

    Those of `better` alternatives come first.
    """
    correlation = residuals.lag_correlation(z)
    mends = [*better, *(_error_mends(model) if correlation < 0 else [])]
    mends += _drift_mends(model) if disagree else []
    if fault:
        faults = np.flatnonzero(fault.modes)
        if faults[0]:
            mends.append(f"if high modes are only noise, drop them with `modes={faults[0]}`")
        if fault.floor:
            mends.append("if you know the floor, set each mode to NaN from when it comes near")
        if correlation >= 0:
            mends += [] if fault.floor else _sigma_mends(model)
            mends += _error_mends(model)
        if model.q is not None and not (model._quasi or fault.floor):
            mends.append("if the modes' noise levels differ from the weights, use `q=None`")
        if not (model._additive or fault.floor):
            mends.append("if the noise does not shrink with the modes, use `noise='additive'`")
        names = ", ".join(str(mode + 1) for mode in faults[:_MOST_NAMED])
        names += f" and {faults.size - _MOST_NAMED} more" if faults.size > _MOST_NAMED else ""
        _refuse(f"the increments of mode{'s' * (faults.size > 1)} {names}", fault.symptom, mends)
    if correlation < 0:
        symptom = f"each tends to undo the one before (correlation {correlation:.2f})"
        _refuse("the increments", symptom, mends or ["use times that lie further apart"])
    if disagree:
        _refuse("the increments", "the modes' own rates of decay do not follow its mu", mends)
    if better:
        _refuse("the increments", "another model fits them far better, with another θ", mends)
    if correlation > 0:
        symptom = f"each tends to repeat the one before (correlation {correlation:.2f})"
        mends = ["if the data were smoothed or interpolated, use times that lie further apart"]
        mends += [] if model.error == 0 else _error_mends(model)
        _refuse("the increments", symptom, mends)


def _error_mends(model: Model) -> list[str]:
    mends = []
    if model.error is not None:
        mends.append(MEASUREMENT_ERROR)
    if model.relative:
        mends.append("if the error does not shrink with the modes, use `relative=False`")
    elif not model._additive:
        mends.append("if the error is a share of each value, add `relative=True`")
    return mends


def _drift_mends(model: Model) -> list[str]:
    mends = ["if the ends of the domain are of another kind, change `boundary` or `mu`"]
    if model.mu.ndim == 1:
        mends.insert(0, "if all modes share a further rate of decay, use `reaction=True`")
    return mends + [STEADY_STATE] * model._additive


def _sigma_mends(model: Model) -> list[str]:
    known = model.sigma is not None and model.q is not None
    return ["if sigma is wrong, estimate it with `sigma=None`"] if known else []


def _refuse(subject: str, symptom: str, mends: list[str]) -> NoReturn:
    advice = "; ".join([*dict.fromkeys(mends), "or pass `check=False` to go on regardless"])
    raise ValueError(f"{subject} contradict the model: {symptom}. {advice[0].upper()}{advice[1:]}")
