"""Elementary functions without branches or calls, so that loops over them vectorise.

Each is within 2 ulp. The polynomials are near-minimax fits on the stated ranges.
"""

import math

import numpy as np

from fastest._kernels.instructions import as_bits, as_float, fma
from fastest._kernels.jit import inlined

__all__ = ["exp", "expm1", "fma", "log"]

TINY_EXPONENT, SMALL_EXPONENT = 0.0625, 1.25  # Up to which short polynomials give eˣ
SMALLEST_NORMAL = 2.0**-1022

# (2 artanh(s)/s − 2)/s² in s², for |s| ≤ 3 − 2√2
_ARTANH = (
    0.14616449685043406,
    0.15331721600556042,
    0.18182889125261723,
    0.2222221113479508,
    0.28571428625975487,
    0.39999999999899505,
    0.666666666666667,
)
# (eˣ − 1 − x)/x², for |x| ≤ log(2)/2
_EXP = (
    2.5100375832561234e-08,
    2.7620075879983367e-07,
    2.7557268480310024e-06,
    2.4801521322368692e-05,
    0.00019841269863040545,
    0.0013888888917196719,
    0.008333333333330065,
    0.041666666666624164,
    0.16666666666666669,
    0.5000000000000001,
)
# The same, for |x| ≤ TINY_EXPONENT
_EXP_TINY = (
    2.4803471172391467e-05,
    0.00019843153726011405,
    0.001388888885209413,
    0.00833333329653822,
    0.04166666666666846,
    0.16666666666668464,
    0.5,
)
# The same, for |x| ≤ SMALL_EXPONENT
_EXP_SMALL = (
    4.871847882057782e-14,
    7.813602089257308e-13,
    1.1468574112851951e-11,
    1.6055129825964415e-10,
    2.087678294394403e-09,
    2.5052155177720947e-08,
    2.755731905793795e-07,
    2.7557318924616154e-06,
    2.4801587302132408e-05,
    0.00019841269842252673,
    0.00138888888888881,
    0.00833333333333191,
    0.04166666666666667,
    0.1666666666666667,
    0.5,
)
# (sin(x)/x − 1)/x² in x², for |x| ≤ π/4
_SIN = (
    1.5918129294866608e-10,
    -2.5051131845003624e-08,
    2.755731610255244e-06,
    -0.00019841269836758574,
    0.008333333333330948,
    -0.16666666666666666,
)
# (cos(x) − 1)/x² in x², for |x| ≤ π/4
_COS = (
    2.0633568402749724e-09,
    -2.755529598145522e-07,
    2.4801579013887758e-05,
    -0.0013888888871719384,
    0.04166666666650311,
    -0.49999999999999484,
)
# sin(πx/2)/x − 1 in x², for |x| ≤ 1
_QUARTER_SIN = (
    5.87297574479995e-12,
    -6.684416831856085e-10,
    5.6921364280986254e-08,
    -3.5988430204672576e-06,
    0.0001604411847130916,
    -0.004681754135304255,
    0.07969262624616565,
    -0.6459640975062462,
    0.5707963267948966,
)
# (cosh(x) − 1)/x² in x², by Taylor's series, for x² ≤ SMALL²/2 and for x² ≤ TINY²/2
_COSH_SMALL = tuple(1 / math.factorial(power) for power in range(16, 0, -2))
_COSH_TINY = _COSH_SMALL[-4:]

_LOG2 = math.log(2)
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # k·high is exact
_ROUNDER = 1.5 * 2.0**52  # Adding it rounds to a whole number, which lands in the low bits.
_MANTISSA_WIDTH = np.uint64(52)
_MANTISSA = np.uint64(2**52 - 1)
_ONE, _ROOT_HALF, _TWO_TO_52 = np.array([1.0, 0.5**0.5, 2.0**52]).view(np.uint64)


@inlined
def _horner(x: float, coefficients: tuple[float, ...]) -> float:
    """Highest power first."""
    value = coefficients[0]
    for i in range(1, len(coefficients)):
        value = fma(value, x, coefficients[i])
    return value


@inlined
def _polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    """Horner's rule in x², which halves the chain of dependent steps for one step more."""
    odd = len(coefficients) % 2
    value = coefficients[0] if odd else fma(coefficients[0], x, coefficients[1])
    for i in range(2 - odd, len(coefficients), 2):
        value = fma(value, x * x, fma(coefficients[i], x, coefficients[i + 1]))
    return value


@inlined
def split_log(x: float) -> tuple[float, float]:
    """The whole k and the small s with log x = k log 2 + 2 artanh s, for a normal x > 0."""
    bits = as_bits(x) + (_ONE - _ROOT_HALF)
    k = as_float(bits >> _MANTISSA_WIDTH | _TWO_TO_52) - (2.0**52 + 1023)
    mantissa = as_float((bits & _MANTISSA) + _ROOT_HALF)  # in [1/√2, √2)
    return k, (mantissa - 1.0) / (mantissa + 1.0)


@inlined
def finish_log(k: float, s: float) -> float:
    square = s * s
    return fma(k, _LOG2, fma(s * square, _horner(square, _ARTANH), s + s))


@inlined
def log_of_normal(x: float) -> float:
    """log(x) for a positive x that is neither subnormal nor infinite."""
    k, s = split_log(x)
    return finish_log(k, s)


@inlined
def log(x: float) -> float:
    subnormal = x < SMALLEST_NORMAL
    value = log_of_normal(x * 2.0**54 if subnormal else x) - (54 * _LOG2 if subnormal else 0.0)
    value = value if x < math.inf else x
    value = -math.inf if x == 0 else value
    return math.nan if x < 0 else value


@inlined
def expm1_tiny(x: float) -> float:
    """eˣ − 1 for |x| ≤ TINY_EXPONENT."""
    return fma(x * x, _polynomial(x, _EXP_TINY), x)


@inlined
def expm1_small(x: float) -> float:
    """eˣ − 1 for |x| ≤ SMALL_EXPONENT."""
    return fma(x * x, _polynomial(x, _EXP_SMALL), x)


@inlined
def coshm1_tiny(square: float) -> float:
    """cosh(x) − 1 from x² ≤ TINY²/2."""
    return square * _horner(square, _COSH_TINY)


@inlined
def coshm1_small(square: float) -> float:
    """cosh(x) − 1 from x² ≤ SMALL²/2."""
    return square * _polynomial(square, _COSH_SMALL)


@inlined
def _split_exp(x: float, low: float) -> tuple[float, float]:
    """The whole k and the small m with eˣ = 2ᵏ (1 + m), after raising x to at least `low`."""
    x = low if x < low else x
    x = 710.0 if x > 710.0 else x
    k = fma(x, 1 / _LOG2, _ROUNDER) - _ROUNDER
    rest = fma(k, -_LOG2_LOW, fma(k, -_LOG2_HIGH, x))
    return k, fma(rest * rest, _polynomial(rest, _EXP), rest)


@inlined
def _power_of_two(k: float) -> float:
    return as_float(as_bits(k + (_ROUNDER + 1023)) << _MANTISSA_WIDTH)


@inlined
def exp(x: float) -> float:
    k, m = _split_exp(x, -746.0)
    half = fma(k, 0.5, _ROUNDER) - _ROUNDER  # 2ᵏ itself may be out of range.
    first = _power_of_two(half)
    return fma(first, m, first) * _power_of_two(k - half)


@inlined
def expm1(x: float) -> float:
    k, m = _split_exp(x, -40.0)
    half = _power_of_two(k - 1.0)  # 2ᵏ itself may be out of range.
    return 2.0 * fma(half, m, half - 0.5)


@inlined
def sin_cos(x: float) -> tuple[float, float]:
    """Sine and cosine for |x| ≤ π/4."""
    square = x * x
    sine = fma(x * square, _polynomial(square, _SIN), x)
    return sine, fma(square, _polynomial(square, _COS), 1.0)


@inlined
def quarter_sin(x: float) -> float:
    """sin(πx/2) for |x| ≤ 1."""
    return fma(x, _horner(x * x, _QUARTER_SIN), x)
