"""The distribution of a model's parameters over a population, from aggregate data."""

from fastest.pmf import models
from fastest.pmf._measure import Measure

__all__ = [
    "Measure",
    "models",
]
