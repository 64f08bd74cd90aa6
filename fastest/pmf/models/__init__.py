"""Built-in models, each called as `model(t, *params)`."""

from fastest.pmf.models._cpmg import cpmg
from fastest.pmf.models._fisher_kpp import fisher_kpp
from fastest.pmf.models._growth import logistic, sinko_streifer
from fastest.pmf.models._ode import ode
from fastest.pmf.models._reconvolution import reconvolution
from fastest.pmf.models._relaxation import debye, decay, recovery
from fastest.pmf.models._separable import separable

__all__ = [
    "cpmg",
    "debye",
    "decay",
    "fisher_kpp",
    "logistic",
    "ode",
    "reconvolution",
    "recovery",
    "separable",
    "sinko_streifer",
]
