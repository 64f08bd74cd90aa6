"""The echoes of a CPMG train, in time proportional to their number.

With E₁ = exp(−TE/T₁), E₂ = exp(−TE/T₂) and c = cos α, echo n of the extended phase graph is half
the coefficient gₙ of zⁿ in G, the generating function of Lukzen and Savelov (2007):

    G² = (1 + E₂z) A / ((1 − E₂z) B),
    A = 1 − c (E₁ + E₂) z + E₁E₂z²,    B = 1 − c (E₁ − E₂) z − E₁E₂z².

Its derivative gives each coefficient from the earlier ones, through three filters of second order:

    G′ = E₂ [G / (1 − E₂²z²) + (2E₁z − c − cE₁²z²) G / (AB)].
"""

import math

from fastest._kernels.jit import kernel
from fastest._kernels.lanes import broadcast, load, maximum, store
from fastest._types import Floats


@kernel
def echo_train(e1: float, e2: Floats, angle: float, out: Floats) -> None:
    """out[n, block] = |echo n + 1| at the LANES values e2[block], after exciting by angle/2."""
    c, excited = math.cos(angle), math.sin(angle / 2)
    for block in range(len(e2)):
        decay = load(e2, block)
        a, b, product = c * (e1 + decay), c * (e1 - decay), e1 * decay
        g = broadcast(1.0)
        # The last two coefficients of G / (1 − E₂²z²), of G / A and of G / (AB)
        u1 = u2 = v1 = v2 = w1 = w2 = broadcast(0.0)
        for n in range(len(out)):
            u = g + decay * decay * u2
            v = g + (a * v1 - product * v2)
            w = v + (b * w1 + product * w2)
            g = decay * (1 / (n + 1)) * (u + (2 * e1 * w1 - c * e1 * e1 * w2) - c * w)
            u1, u2, v1, v2, w1, w2 = u, u1, v, v1, w, w1
            store(out, (n, block), excited / 2 * maximum(g, 0.0 - g))
