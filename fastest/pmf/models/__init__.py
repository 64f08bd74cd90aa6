"""Built-in models, each called as `model(t, *params)`."""

from fastest.pmf.models._fisher_kpp import fisher_kpp
from fastest.pmf.models._growth import logistic, sinko_streifer
from fastest.pmf.models._ode import ode
from fastest.pmf.models._relaxation import debye, decay, recovery
from fastest.pmf.models._separable import separable

__all__ = [
    "debye",
    "decay",
    "fisher_kpp",
    "logistic",
    "ode",
    "recovery",
    "separable",
    "sinko_streifer",
]
