"""How well a study's estimators did, with Monte Carlo errors."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastest._types import Floats
from fastest.spde._elementwise import Elementwise
from fastest.spde._inference import normal_quantile
from fastest.spde._posterior import Posterior
from fastest.spde._presentation import plain

_MEASURES = ("bias", "sd", "rmse", "coverage", "risk")
_VALUES_PER_BLOCK = 2**18


@dataclass(frozen=True)
class Theory:
    """I_N, and the mean error and the standard deviation of θ̂."""

    information: Floats
    bias: Floats
    sd: Floats


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Mapping[str, Any]):
    """Named results of a study, as attributes or by key; arrays if `modes` was a list.

    `bias`, `sd`, `rmse` and `coverage` are those of the MLE and its confidence interval. With the
    prefix `bayes_` they are those of the Bayes estimate and the credible interval. The suffix
    `_error` gives a Monte Carlo standard error. The prefix `theory_` gives the MLE's exact values;
    only the coverage of the Itô sum rests on a normal approximation.

    If a loss was given, `risk` and `bayes_risk` are its means at the two estimators' errors.
    """

    modes: Any
    bias: Any
    bias_error: Any
    sd: Any
    sd_error: Any
    rmse: Any
    rmse_error: Any
    coverage: Any
    coverage_error: Any
    bayes_bias: Any
    bayes_bias_error: Any
    bayes_sd: Any
    bayes_sd_error: Any
    bayes_rmse: Any
    bayes_rmse_error: Any
    bayes_coverage: Any
    bayes_coverage_error: Any
    theory_bias: Any
    theory_sd: Any
    theory_rmse: Any
    theory_coverage: Any
    risk: Any = None
    risk_error: Any = None
    bayes_risk: Any = None
    bayes_risk_error: Any = None

    __eq__, __hash__ = object.__eq__, object.__hash__  # A mapping's would compare arrays.

    def __getitem__(self, name: str) -> Any:
        if (value := vars(self)[name]) is None:
            raise KeyError(f"{name} needs a loss")
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name, value in vars(self).items() if value is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        names = [name for name in _MEASURES if name in self]
        lines = [f"{'modes':>6}{'':8}" + "".join(f"{name:<23}" for name in names)]
        for index in np.ndindex(np.shape(self.modes)):
            for label, prefix in (("MLE", ""), ("Bayes", "bayes_"), ("theory", "theory_")):
                cells = "".join(f"{self._cell(prefix + name, index):<23}" for name in names)
                lines.append(f"{np.asarray(self.modes)[index]:>6} {label:<7}{cells}")
        return "\n".join(line.rstrip() for line in lines)

    def _cell(self, name: str, index: tuple[int, ...]) -> str:
        if name not in self:
            return ""
        text = f"{np.asarray(self[name])[index]:.4g}"
        error = self.get(f"{name}_error")
        return text if error is None else f"{text} ± {np.asarray(error)[index]:.1g}"


def summarise(
    mle: Floats,
    theta: float,
    modes: Any,
    theory: Theory,
    prior: Any,
    loss: Callable[[Floats], Any] | None,
    level: float,
    scaled: bool,
) -> Summary:
    from scipy.special import ndtr

    margin = normal_quantile(level) / np.sqrt(theory.information)
    if len(mle) < 2:
        raise ValueError("a summary needs at least 2 replicates")
    root = np.sqrt(theory.information)[..., None]
    unit = root if scaled else 1.0
    likelihood, bayes = _Tally(loss, unit), _Tally(loss, unit)
    rows = max(1, _VALUES_PER_BLOCK // mle[0].size)
    for start in range(0, len(mle), rows):
        block = np.ascontiguousarray(mle[start : start + rows].T)  # NumPy sums rows faster.
        likelihood.add(block - theta, np.abs(block - theta) <= margin[..., None])
        if prior is None and loss is None and (z := block * root).min() > -8:
            # The posterior is a truncated normal. Further below zero, these formulas cancel.
            mass = ndtr(z)
            estimates = block + np.exp(-z * z / 2) / (mass * (root * np.sqrt(2 * np.pi)))
            credible = np.abs(ndtr(z - theta * root) / mass - 0.5) <= level / 2
        else:
            posterior = Posterior(block, theory.information[..., None], prior)
            low, high = posterior.interval(level)
            estimates = posterior.mean() if loss is None else posterior.bayes(loss, scaled=scaled)
            credible = (low <= theta) & (theta <= high)
        bayes.add(estimates - theta, credible)
    with np.errstate(divide="ignore"):
        covered = ndtr((margin - theory.bias) / theory.sd) - ndtr(
            (-margin - theory.bias) / theory.sd
        )
    expected = theory.bias, theory.sd, np.hypot(theory.bias, theory.sd), covered
    risks = () if loss is None else (*likelihood.risk(), *bayes.risk())
    return Summary(modes, *map(plain, (*likelihood.results(), *bayes.results(), *expected, *risks)))


class _Tally:
    """Power sums of an estimator's errors, about the first block's mean lest they cancel."""

    def __init__(self, loss: Callable[[Floats], Any] | None, unit: Floats | float) -> None:
        self._loss, self._unit = None if loss is None else Elementwise("loss", loss), unit
        self._count = 0
        self._losses: Any = 0.0
        self._centre: Any = None
        self._powers: Any = 0.0
        self._covered: Any = 0

    def add(self, errors: Floats, covered: Any) -> None:
        """The last axis of both runs over replicates."""
        if self._centre is None:
            self._centre = errors.mean(axis=-1)
        first = errors - self._centre[..., None]
        second = first * first
        powers = first, second, second * first, second * second
        self._powers += np.array([power.sum(axis=-1) for power in powers])
        self._covered += covered.sum(axis=-1)
        self._count += errors.shape[-1]
        if self._loss is not None:
            losses = self._loss((-self._unit * errors).ravel()).reshape(errors.shape)
            with np.errstate(over="ignore"):
                self._losses += np.array([losses.sum(axis=-1), np.vecdot(losses, losses)])

    def risk(self) -> tuple[Floats, Floats]:
        """The mean of loss(θ − estimate), and its standard error."""
        mean, square = self._losses / self._count
        with np.errstate(all="ignore"):  # A steep loss may overflow at the MLE.
            return mean, np.sqrt(np.maximum(square - mean**2, 0.0) / (self._count - 1))

    def results(self) -> Iterator[Floats]:
        """Each measure, then its standard error by the delta method."""
        n = self._count
        shift, raw2, raw3, raw4 = self._powers / n
        m2 = np.maximum(raw2 - shift**2, 0.0)
        m3 = raw3 - 3 * shift * raw2 + 2 * shift**3
        m4 = raw4 - 4 * shift * raw3 + 6 * shift**2 * raw2 - 3 * shift**4
        bias, coverage = self._centre + shift, self._covered / n
        sd, rmse = np.sqrt(m2 * n / (n - 1)), np.sqrt(m2 + bias**2)
        yield from (bias, sd / np.sqrt(n))
        yield from (sd, _error_of_root(sd, (m4 - m2**2) / n))
        yield from (rmse, _error_of_root(rmse, (m4 - m2**2 + 4 * bias * (m3 + bias * m2)) / n))
        yield from (coverage, np.sqrt(coverage * (1 - coverage) / n))


def _error_of_root(root: Floats, variance_of_square: Floats) -> Floats:
    return np.sqrt(np.maximum(variance_of_square, 0.0)) / (2 * np.where(root > 0, root, np.inf))
