"""Integrals against exp(−I (θ − mle)²/2) ρ(θ), for a prior ρ whose logarithm is tabulated."""
