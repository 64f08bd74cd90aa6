"""The distribution of a model's parameters over a population, from aggregate data."""

from fastest.pmf import models
from fastest.pmf._estimate.smoothing import Smoothing
from fastest.pmf._fit import fit
from fastest.pmf._fit_global import Data, fit_global
from fastest.pmf._fit_many import fit_many
from fastest.pmf._measure import Measure
from fastest.pmf._prohorov import prohorov
from fastest.pmf._result.results import Fit, Fits
from fastest.pmf._solve import Solution, solve

__all__ = [
    "Data",
    "Fit",
    "Fits",
    "Measure",
    "Smoothing",
    "Solution",
    "fit",
    "fit_global",
    "fit_many",
    "models",
    "prohorov",
    "solve",
]
