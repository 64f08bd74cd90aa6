"""How well a study's estimators did, with Monte Carlo errors."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastest._store import Stored
from fastest._types import Bools, Floats
from fastest.spde._estimate.intervals import Margins, quantile
from fastest.spde._posterior.elementwise import Elementwise
from fastest.spde._posterior.posterior import Posterior
from fastest.spde._posterior.reduce import PriorLike
from fastest.spde._presentation import Columns, Numbers, columns

_MEASURES = ("bias", "sd", "rmse", "coverage", "uncorrected_coverage", "risk")
_VALUES_PER_BLOCK = 2**18
_LOWEST_SCORE = -8.0  # For a θ̂ more standard errors below zero, the closed forms cancel.


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Stored, Mapping[str, Numbers], kind="spde.Summary"):
    """Named results of a study, as attributes or by key; arrays for several `modes` or θ.

    `bias`, `sd`, `rmse` and `coverage` are those of the MLE and its confidence interval. With the
    prefix `bayes_` they are those of the Bayes estimate and the credible interval. The suffix
    `_error` gives a Monte Carlo standard error. The prefix `theory_` gives the MLE's values in
    theory. They are exact for the paper's model, and otherwise the estimates' own predictions.

    For the Itô sum, `coverage` is that of the interval that allows for its bias, and
    `uncorrected_coverage` that of θ̂ ± z·stderr. Their `theory_` rests on a normal approximation.

    If a loss was given, `risk` and `bayes_risk` are its means at the two estimators' errors.

    Examples
    --------
    >>> from fastest import spde
    >>> summary = spde.study(spde.heat(4), 1.0, rng=0).summary()
    >>> round(summary.theory_sd, 4), round(summary["coverage"], 2)
    (0.0531, 0.95)
    """

    modes: Numbers
    bias: Numbers
    bias_error: Numbers
    sd: Numbers
    sd_error: Numbers
    rmse: Numbers
    rmse_error: Numbers
    coverage: Numbers
    coverage_error: Numbers
    bayes_bias: Numbers
    bayes_bias_error: Numbers
    bayes_sd: Numbers
    bayes_sd_error: Numbers
    bayes_rmse: Numbers
    bayes_rmse_error: Numbers
    bayes_coverage: Numbers
    bayes_coverage_error: Numbers
    theory_bias: Numbers
    theory_sd: Numbers
    theory_rmse: Numbers
    theory_coverage: Numbers
    risk: Numbers = None
    risk_error: Numbers = None
    bayes_risk: Numbers = None
    bayes_risk_error: Numbers = None
    uncorrected_coverage: Numbers = None
    uncorrected_coverage_error: Numbers = None
    theory_uncorrected_coverage: Numbers = None

    __eq__, __hash__ = object.__eq__, object.__hash__  # A mapping's would compare arrays.

    def __getitem__(self, name: str) -> Numbers:
        if (value := vars(self)[name]) is None:
            raise KeyError(f"{name} needs a loss, or the Itô sum")
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name, value in vars(self).items() if value is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        names, shape = [name for name in _MEASURES if name in self], np.shape(self.bias)
        vector = len(shape) > np.ndim(self.modes)
        lines = [f"{'modes':>6}{'':{8 + 5 * vector}}" + "".join(f"{name:<23}" for name in names)]
        for index in np.ndindex(shape):
            start = f"{np.asarray(self.modes)[index[: np.ndim(self.modes)]]:>6} "
            start += f"θ[{index[-1]}] " if vector else ""
            for label, prefix in (("MLE", ""), ("Bayes", "bayes_"), ("theory", "theory_")):
                cells = "".join(f"{self._cell(prefix + name, index):<23}" for name in names)
                lines.append(f"{start}{label:<7}{cells}")
        return "\n".join(line.rstrip() for line in lines)

    def table(self) -> Columns:
        """A row for each count of modes, and a column for each result.

        Returns
        -------
        dict of ndarray
            An entry of a vector θ has its index in its name, as in `bias_0`.

        Examples
        --------
        >>> from fastest import spde
        >>> summary = spde.study(spde.heat(4), 1.0, replicates=100, modes=[2, 4], rng=0).summary()
        >>> summary.table()["theory_sd"].round(3)
        array([0.243, 0.053])
        """
        listed = np.ndim(self.modes)
        return columns({name: value if listed else [value] for name, value in self.items()})

    def _cell(self, name: str, index: tuple[int, ...]) -> str:
        if name not in self:
            return ""
        text = f"{np.asarray(self[name])[index]:.4g}"
        error = self.get(f"{name}_error")
        return text if error is None else f"{text} ± {np.asarray(error)[index]:.1g}"


def measures(
    mle: Floats,
    truth: Floats,
    margins: Margins,
    prior: PriorLike,
    loss: Callable[[Floats], ArrayLike] | None,
    level: float,
    scaled: bool,
) -> dict[str, Floats]:
    """Those of the MLE and of the Bayes estimate. `truth` broadcasts with `mle`."""
    from scipy.special import ndtr

    if len(mle) < 2:
        raise ValueError("a summary needs at least 2 replicates")
    likelihood, bayes, size = _Tally(loss), _Tally(loss), max(1, _VALUES_PER_BLOCK // mle[0].size)
    for rows in (slice(start, start + size) for start in range(0, len(mle), size)):
        own, theta = margins.rows(rows), truth[rows] if len(truth) > 1 else truth
        (low, high), (centre, information) = own.interval(level), own.normal_form()
        root = np.sqrt(information)
        unit = root if scaled else 1.0
        likelihood.add(mle[rows] - theta, (low <= theta) & (theta <= high), unit)
        if prior is None and loss is None and (z := centre * root).min() > _LOWEST_SCORE:
            mass = ndtr(z)  # The posterior is a truncated normal.
            estimates = centre + np.exp(-z * z / 2) / (mass * (root * np.sqrt(2 * np.pi)))
            credible = np.abs(ndtr(z - theta * root) / mass - 0.5) <= level / 2
        else:
            posterior = Posterior(centre, information, prior)
            low, high = posterior.interval(level)
            estimates = posterior.mean() if loss is None else posterior.bayes(loss, scaled=scaled)
            credible = (low <= theta) & (theta <= high)
        bayes.add(estimates - theta, credible, unit)
    return likelihood.results() | {f"bayes_{name}": x for name, x in bayes.results().items()}


def uncorrected(
    errors: Floats, stderr: Floats, bias: Floats, sd: Floats, level: float
) -> dict[str, Floats]:
    """The coverage of θ̂ ± z·stderr, as seen and as a normal law with this bias and sd has it."""
    from scipy.special import ndtr

    margin = quantile(level) * stderr
    seen = (np.abs(errors) <= margin).mean(axis=0)
    with np.errstate(divide="ignore"):
        expected = ndtr((margin - bias) / sd) - ndtr((-margin - bias) / sd)
    return {
        "uncorrected_coverage": seen,
        "uncorrected_coverage_error": np.sqrt(seen * (1 - seen) / len(errors)),
        "theory_uncorrected_coverage": expected.mean(axis=0),
    }


class _Tally:
    """Power sums of an estimator's errors, about the first block's mean lest they cancel."""

    def __init__(self, loss: Callable[[Floats], ArrayLike] | None) -> None:
        self._loss = None if loss is None else Elementwise("loss", loss)
        self._count = 0
        self._losses: Numbers = 0.0
        self._centre: Numbers = None
        self._powers: Numbers = 0.0
        self._covered: Numbers = 0

    def add(self, errors: Floats, covered: Bools, unit: Floats | float) -> None:
        """The first axis runs over replicates. The loss is given the errors times `unit`."""
        if self._loss is not None:
            losses = _last(self._loss((-unit * errors).ravel()).reshape(errors.shape))
            with np.errstate(over="ignore"):
                self._losses += np.array([losses.sum(axis=-1), np.vecdot(losses, losses)])
        errors, covered = _last(errors), _last(covered)
        if self._centre is None:
            self._centre = errors.mean(axis=-1)
        first = errors - self._centre[..., None]
        second = first * first
        powers = first, second, second * first, second * second
        self._powers += np.array([power.sum(axis=-1) for power in powers])
        self._covered += covered.sum(axis=-1)
        self._count += errors.shape[-1]

    def results(self) -> dict[str, Floats]:
        """Each measure, and its standard error by the delta method."""
        n = self._count
        shift, raw2, raw3, raw4 = self._powers / n
        m2 = np.maximum(raw2 - shift**2, 0.0)
        m3 = raw3 - 3 * shift * raw2 + 2 * shift**3
        m4 = raw4 - 4 * shift * raw3 + 6 * shift**2 * raw2 - 3 * shift**4
        bias, coverage = self._centre + shift, self._covered / n
        sd, rmse = np.sqrt(m2 * n / (n - 1)), np.sqrt(m2 + bias**2)
        pairs = {
            "bias": (bias, sd / np.sqrt(n)),
            "sd": (sd, _error_of_root(sd, (m4 - m2**2) / n)),
            "rmse": (rmse, _error_of_root(rmse, (m4 - m2**2 + 4 * bias * (m3 + bias * m2)) / n)),
            "coverage": (coverage, np.sqrt(coverage * (1 - coverage) / n)),
        }
        if self._loss is not None:
            mean, square = self._losses / n
            with np.errstate(all="ignore"):  # A steep loss may overflow at the MLE.
                pairs["risk"] = mean, np.sqrt(np.maximum(square - mean**2, 0.0) / (n - 1))
        results = {name: value for name, (value, _) in pairs.items()}
        return results | {f"{name}_error": error for name, (_, error) in pairs.items()}


def _last(array: Numbers) -> Numbers:
    """With the replicates along the last axis, which NumPy sums fastest."""
    return np.ascontiguousarray(np.moveaxis(array, 0, -1))


def _error_of_root(root: Floats, variance_of_square: Floats) -> Floats:
    return np.sqrt(np.maximum(variance_of_square, 0.0)) / (2 * np.where(root > 0, root, np.inf))
