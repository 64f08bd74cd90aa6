"""The states of `spde`'s results, from the fields that 0.1.0 and b0fd5f7 pickled.

An estimate of theirs kept no likelihood, and an Itô sum's interval stays about the sum itself.
"""

from typing import Any

import numpy as np

from fastest._store import State
from fastest.spde._estimate.intervals import Normal, UnknownSigma
from fastest.spde._posterior.prior import Prior


def estimate(old: State) -> State:
    mle, information, sums = old["mle"], old["information"], old["_profile"]
    return {
        **{name: old[name] for name in ("mle", "information", "sigma", "bias", "modes", "method")},
        "cov": 1 / information,
        "error": 0 * information,
        "_intervals": Normal(mle, information) if sums is None else UnknownSigma(mle, sums),
        "_profiles": None,
    }


def study(old: State) -> State:
    mle, theory = old["mle"], old["_theory"]
    shared = {"information": theory.information, "bias": theory.bias, "sd": theory.sd}
    shared |= {"cov": 1 / theory.information, "sigma": old["_sigma"], "error": 0.0}
    return {
        **{name: old[name] for name in ("mle", "theta", "seed", "modes", "method")},
        "_numbers": {name: np.full(mle[:1].shape, value) for name, value in shared.items()},
        "_truth": np.full([1] * mle.ndim, old["theta"]),
        "_intervals": Normal(mle, theory.information),
    }


def posterior(old: tuple[Any, ...]) -> State:
    shape, mle, information, prior = old
    return {
        "shape": shape,
        "mle": mle,
        "information": information,
        "priors": (Prior(prior.name, prior.table, prior.rules, prior.end),),
        "choices": np.array(0),
    }


STATES = {"spde.Estimate": estimate, "spde.Study": study, "spde.Posterior": posterior}
