"""The drift θ of a diagonal SPDE, from its Fourier modes.

Equation numbers are those of Cheng, Cialenco and Gong, "Bayesian Estimations for Diagonalizable
Bilinear SPDEs" (2018).
"""

from fastest.spde._estimate.estimate import estimate
from fastest.spde._estimate.result import Estimate
from fastest.spde._heat import heat
from fastest.spde._model import Model
from fastest.spde._paths import Paths
from fastest.spde._posterior.posterior import Posterior
from fastest.spde._simulate import simulate
from fastest.spde._study.result import Study
from fastest.spde._study.study import study
from fastest.spde._study.summary import Summary

__all__ = [
    "Estimate",
    "Model",
    "Paths",
    "Posterior",
    "Study",
    "Summary",
    "estimate",
    "heat",
    "simulate",
    "study",
]
