"""Built-in models, each called as `model(t, *params)`."""

from fastest.pmf.models._relaxation import debye, decay, recovery
from fastest.pmf.models._separable import separable

__all__ = ["debye", "decay", "recovery", "separable"]
