"""The distribution of a model's parameters over a population, from aggregate data."""

from fastest.pmf import models
from fastest.pmf._measure import Measure
from fastest.pmf._solve import Solution, solve

__all__ = [
    "Measure",
    "Solution",
    "models",
    "solve",
]
