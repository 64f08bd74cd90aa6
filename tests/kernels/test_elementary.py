import numpy as np
import pytest

from fastest._kernels import elementary
from fastest._kernels.jit import piece

RNG = np.random.default_rng(0)
SIZE = 100_000
HUGE, NORMAL = np.finfo(float).max, np.finfo(float).smallest_normal
SPECIAL = [0.0, -0.0, 5e-324, NORMAL, 1.0, -1.0, HUGE, -HUGE, np.inf, -np.inf, np.nan]


@piece
def apply(function, x, out):
    for i in range(x.size):
        out[i] = function(x[i])
    return out


def magnitudes(low, high):
    return np.exp(RNG.uniform(np.log(low), np.log(high), SIZE))


def within(limit):
    """Even and log-even points of [−limit, limit], with the ends."""
    small = magnitudes(1e-300, limit)
    return np.r_[RNG.uniform(-limit, limit, SIZE), small, -small, -limit, 0, limit]


NORMALS = np.r_[magnitudes(NORMAL, 1e308), RNG.uniform(0.25, 4, SIZE), 1 + within(1e-3), HUGE]
EXPONENTS = np.r_[within(2), within(50), within(800), 709.78, 709.79, -745.13, -745.14, SPECIAL]


def coshm1(square):
    return (2 * np.sinh(np.sqrt(square.astype(np.longdouble)) / 2) ** 2).astype(float)


def quarter_sin(x):
    return np.sin(x * np.arccos(np.longdouble(0))).astype(float)


def assert_within_two_ulp(found, expected):
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    ulps = np.abs(found[finite] - expected[finite]) / np.spacing(np.abs(expected[finite]))
    assert ulps.max() <= 2


@pytest.mark.parametrize(
    ("ours", "numpys", "x"),
    [
        (elementary.log_of_normal, np.log, NORMALS),
        (elementary.log, np.log, np.r_[NORMALS, magnitudes(5e-324, NORMAL), SPECIAL]),
        (elementary.exp, np.exp, EXPONENTS),
        (elementary.expm1, np.expm1, EXPONENTS),
        (elementary.expm1_tiny, np.expm1, within(elementary.TINY_EXPONENT)),
        (elementary.expm1_small, np.expm1, within(elementary.SMALL_EXPONENT)),
        (elementary.coshm1_tiny, coshm1, np.abs(within(elementary.TINY_EXPONENT**2 / 2))),
        (elementary.coshm1_small, coshm1, np.abs(within(elementary.SMALL_EXPONENT**2 / 2))),
        (elementary.quarter_sin, quarter_sin, within(1)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_equals_numpy_over_its_whole_range(ours, numpys, x):
    with np.errstate(all="ignore"):
        assert_within_two_ulp(apply(ours, x, np.empty_like(x)), numpys(x))


def test_sine_and_cosine_equal_numpys():
    x = within(np.pi / 4)
    sine, cosine = apply(elementary.sin_cos, x, np.empty((x.size, 2))).T
    assert_within_two_ulp(sine, np.sin(x))
    assert_within_two_ulp(cosine, np.cos(x))
