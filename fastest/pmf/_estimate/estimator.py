"""What the three estimators have in common: arrays over curves in, arrays over curves out."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from fastest._types import Bools, Floats, Ints, Values
from fastest.pmf._measure import Measure
from fastest.pmf._problem.domain import Domain
from fastest.pmf._problem.least_squares import LeastSquares, Targets
from fastest.pmf._problem.problem import Problem


class Survey(NamedTuple):
    """What the fit without a penalty says of each target that is to be smoothed."""

    bases: Ints  # The first that has enough knots
    counts: Ints  # How many independent values it is worth
    # Where that is fewer than it has, its squares in the data's units; otherwise infinity. The
    # smoothing then gives some closeness up on purpose, so these decide whether the model fits.
    squares: Floats


class Mixtures(NamedTuple):
    """The best one for each target, in its unit. Each has `sizes` atoms, laid end to end."""

    sizes: Ints
    gaps: Floats
    converged: Bools
    parameters: Floats  # The degrees of freedom that it uses up.
    evaluations: Ints  # Of the model, beyond those that all targets share.
    nodes: Floats
    weights: Floats
    raw: Values
    places: Ints  # Among the fixed nodes; 0 for adaptive ones.
    penalties: Floats | float = 0.0
    smoothing: Floats | None = None  # A packed row for each target
    survey: Survey | None = None
    stiffness: Floats | None = None  # The whole factor on each bend, for each target.
    frozen: bool = False  # Whether later fits keep that too, so that their objectives compare.

    @property
    def starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes


class Estimator(ABC):
    """Finds measures for one least-squares problem, and keeps what they can share.

    `shared` says that enough curves will come to repay some work in advance.
    """

    # For the note on a poor fit: what was sought, and what else the user may try.
    sought: ClassVar[str] = "mixture"
    advice: ClassVar[str] = ""

    def __init__(self, least_squares: LeastSquares, shared: bool = False) -> None:
        self.least_squares, self.shared = least_squares, shared

    @abstractmethod
    def solve(self, targets: Targets, earlier: Mixtures | None = None) -> Mixtures:
        """Any tuning that was chosen for the `earlier` mixtures is kept."""

    @abstractmethod
    def rough_objective(self, target: Floats) -> float:
        """The least objective on the nodes that are sampled already, without a penalty."""

    @staticmethod
    @abstractmethod
    def cost(problem: Problem) -> int:
        """Roughly the time of a curve, where a small grid takes 1."""

    @staticmethod
    @abstractmethod
    def peaks(measure: Measure, domain: Domain) -> Measure:
        """A measure that this estimator found, with an atom for each peak."""
