"""The random stream: a standard normal for each key, mode, replicate and step.

Steps come in groups of six. Two Philox blocks give a group three Box–Muller pairs, each with 52
bits for its radius and 32 for its angle; pair p is steps p and p + 3 of the group. Saved
checkpoints depend on this stream, so a change to it is a new checkpoint format.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from fastest._kernels.elementary import log_of_normal, sin_cos
from fastest._kernels.instructions import as_bits, as_float
from fastest._kernels.jit import inlined

Word: TypeAlias = np.uint64
Key: TypeAlias = tuple[Word, Word]
Block: TypeAlias = tuple[Word, Word, Word, Word]

GROUP = 6
LARGEST_NORMAL = 8.58  # Just above √(−2 log 2⁻⁵³)
INDEX_LIMIT = 2**47  # For groups and for replicates
ENDPOINTS: Any = np.int64(INDEX_LIMIT - 1)  # The "replicate" that exact studies draw from

# Mixing signed and unsigned integers would turn them into floats, so every constant is a Word.
_MULTIPLIERS = Word(0xD2511F53), Word(0xCD9E8D57)
_KEY_STEPS = Word(0x9E3779B9), Word(0xBB67AE85)
_LOW_HALF, _LOW_12, _LOW_30 = Word(2**32 - 1), Word(2**12 - 1), Word(2**30 - 1)
_ONE, _SIGN = Word(0x3FF << 52), Word(1 << 63)


@inlined
def philox(counter: Block, key: Key) -> tuple[Word, Word]:
    """Philox4x32-10 (Salmon et al., 2011), with its four outputs packed into two words.

    Only the low half of each input counts. Leaving rubbish in the high halves saves masks,
    since vector multiplication ignores them.
    """
    a, b, c, d = counter
    key_ab, key_cd = key
    for _ in range(10):
        mask_a, mask_c = b ^ key_ab, d ^ key_cd
        b, d = (c & _LOW_HALF) * _MULTIPLIERS[1], (a & _LOW_HALF) * _MULTIPLIERS[0]
        a, c = b >> Word(32) ^ mask_a, d >> Word(32) ^ mask_c
        key_ab, key_cd = key_ab + _KEY_STEPS[0], key_cd + _KEY_STEPS[1]
    return b ^ mask_a << Word(32), d ^ mask_c << Word(32)


@inlined
def group_normals(key: Key, mode: int, group: int, replicate: int) -> tuple[float, ...]:
    """A group's six normals. `normals.add_normals` takes the same steps for many groups at once."""
    bits = group_bits(key, Word(mode), Word(group), Word(replicate))
    z0, z3 = normal_pair(-log_of_normal(uniform(bits[0])), bits[3])
    z1, z4 = normal_pair(-log_of_normal(uniform(bits[1])), bits[4])
    z2, z5 = normal_pair(-log_of_normal(uniform(bits[2])), bits[5])
    return z0, z1, z2, z3, z4, z5


@inlined
def group_bits(
    key: Key, mode: Word, group: Word, replicate: Word
) -> tuple[Word, Word, Word, Word, Word, Word]:
    """The bits of a group's three radii, then those of its three angles."""
    # What varies most sits in words 1 and 3, which enter the products last: the first rounds
    # are then shared between neighbouring groups, and between the two blocks.
    high = group >> Word(32) << Word(17) | replicate >> Word(32) << Word(1)
    a, b = philox((mode, group, replicate, high), key)
    c, d = philox((mode, group, replicate, high | Word(1)), key)
    spare = a & _LOW_12 | (b & _LOW_12) << Word(12) | c << Word(24)
    return a, b, c, d >> Word(32), d, spare


@inlined
def uniform(bits: Word) -> float:
    """The midpoint of one of 2⁵² equal parts of (0, 1), picked by the top bits."""
    return as_float(bits >> Word(12) | _ONE) - (1 - 2.0**-53)


@inlined
def normal_pair(exponential: float, bits: Word) -> tuple[float, float]:
    """Two independent normals, from −log(uniform) and 32 bits: two signs, then an angle."""
    sine, cosine = sin_cos(_quarter_turns(bits) * (math.pi / 2))
    size = math.sqrt(exponential)
    return (
        _signed(size * (cosine + sine), bits << Word(32)),
        _signed(size * (cosine - sine), bits << Word(33)),
    )


@inlined
def turns_of_mean(bits: Word) -> float:
    """The x for which the mean of `normal_pair`'s two is √exponential·sin(πx/2)."""
    turns = _quarter_turns(bits)
    opposite = np.int64(bits << Word(32) ^ bits << Word(33)) < 0
    return _signed(turns if opposite else 1 - abs(turns), bits << Word(32))


@inlined
def _quarter_turns(bits: Word) -> float:
    """The midpoint of one of 2³⁰ equal parts of (−½, ½), picked by the lowest bits."""
    return as_float((bits & _LOW_30) << Word(22) | _ONE) - (1.5 - 2.0**-31)


@inlined
def _signed(x: float, bits: Word) -> float:
    return as_float(as_bits(x) ^ bits & _SIGN)
