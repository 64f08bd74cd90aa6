"""What a curve's whitened residuals say about its fit.

A walk is a (2, n) array: the order in which to visit the residuals, and how each is linked to the
one before it. Residuals that are NaN were not observed, and are passed over.
"""

import math

import numpy as np

from fastest._kernels.jit import kernel, lean
from fastest._types import TINY, Bools, Floats, Ints

BREAK, STEP, REPEAT = 0, 1, 2  # Links: another quantity, the next regressor, the same regressor.
NONE, ALTERNATING, OUTLIERS, UNEVEN = 0, 1, 2, 3  # Symptoms. Uneven noise is no misfit.
WORK_ROWS = 3  # Of the array `work`, each as long as the residuals.

TOLERATED = 1.5  # Times the noise. Significance tests would reject good instrument files.
EXACT = 1e-6  # Of the data's range. Smaller residuals are not judged.
_CHANCE = 3.09  # The normal law's 99.9% point.
_SMOOTHEST = 1e-12  # Of the residuals' squares. Neighbours that differ by less are equal.
# A fit that leaves fewer degrees of freedom makes residuals alternate, or stand alone. One that
# leaves a smaller share of them has taken the waves out of the noise, so the rest alternates.
_LEAST_FREEDOM, _LEAST_SHARE = 12, 0.7
# An alternation of this many times the noise is a misfit. That is less than is tolerated of waves,
# as it is mostly in the first few points, which alone show the fastest part of a decay.
_ALTERNATION = 1.35
# Noise that follows the signal has few large residuals, which often alternate by chance. So they
# are cut down to so many times the noise, and must still pass this score. Such noise then does so
# in about one short curve of 100.
_CUT, _LASTING = 2.0, 2.9
# Neighbours' sums show the noise without any alternation. If their variance differs this much
# between the curve's two halves, the noise is plainly uneven, and the score must be this high.
_UNEVEN_HALVES, _LASTING_IF_UNEVEN = 8.0, 3.6
_SUSPECT = 4.0  # Times the mean |residual|. No smaller one is examined as an outlier.
_WINDOW = 16  # Neighbours that show the noise around a suspect.
# Up to this many of them may be outliers too. Those are the ones above this share of the suspect.
_COMPANIONS, _COMPARABLE = 3, 0.35
_SMEARED = 0.25  # Of an outlier. The fit that bends towards it can miss a neighbour by as much.
_RARITY = 1e-6  # Of an outlier under Student's law, whose tails the choices above make heavier.
_LONG = 1000  # With more residuals it must be rarer in proportion, or noise alone would have some.
_HARMFUL = 0.1  # Of the residuals' squares. Outliers that hold less leave the fit adequate.
_HINT = 1.5  # Standard errors in the log ratio of two variances, from which a fuller test is due.


@kernel
def diagnose_all(
    residuals: Floats, data: Floats, walks: Ints, level: float, freedom: Floats
) -> tuple[Floats, Ints, Bools]:
    """The misfit, the symptom and the outliers of each row; see `diagnose`."""
    count, size = residuals.shape
    misfits, symptoms = np.empty(count), np.empty(count, np.int64)
    work, outliers = np.empty((WORK_ROWS, size)), np.zeros((count, size), np.bool_)
    for k in range(count):
        found = diagnose(residuals[k], data[k], walks, level, freedom[k], work, outliers[k])
        misfits[k], symptoms[k] = found
    return misfits, symptoms, outliers


@lean
def diagnose(
    residuals: Floats,
    data: Floats,
    walks: Ints,
    level: float,
    freedom: float,
    work: Floats,
    outliers: Bools,
) -> tuple[float, int]:
    """The misfit, which is the residuals' rms over the noise's, and a symptom.

    The noise is `level`, or if that is 0, what neighbours suggest along any of the `walks`.
    Alternation makes the misfit infinite. So do harmful outliers, unless the residuals also run in
    waves. All outliers are set in `outliers`, and none is cleared.
    """
    count, squares, mean_size, span, mean_signal = _moments(residuals, data)
    if squares <= (EXACT * span) ** 2 or (count < 2 and not level):
        return 0.0, NONE
    noise = math.inf
    judged = not level and freedom >= max(_LEAST_FREEDOM, _LEAST_SHARE * count)
    for walk in walks:
        _gather(residuals, data, walk, work)
        ordered, links = work[0, :count], work[1, :count]
        differences, sums = _neighbours(ordered, links)
        noise = min(noise, differences)
        if judged and sums * _ALTERNATION**2 < squares and _alternates(ordered, links, sums):
            return math.inf, ALTERNATING
    if level:  # A few residuals pass the limit by chance: allow up to the 99.9% point of their χ².
        chance = (1 - 2 / (9 * count) + _CHANCE * math.sqrt(2 / (9 * count))) ** 3
        noise = level**2 * max(1.0, chance / TOLERATED**2)
    misfit = math.sqrt(squares / max(noise, _SMOOTHEST * squares, TINY))
    if freedom >= _LEAST_FREEDOM:
        least = _SUSPECT * max(mean_size, level)
        held = _mark_outliers(residuals, walks[-1, 0], work[0, :count], work[2], least, outliers)
        if held:
            harmful = held > _HARMFUL * squares * count and (misfit <= TOLERATED or level > 0)
            return math.inf if harmful else misfit, OUTLIERS
    return misfit, UNEVEN if _grows(work[0, :count], work[2], mean_signal) else NONE


@lean
def _moments(residuals: Floats, data: Floats) -> tuple[int, float, float, float, float]:
    """The count, mean square and mean size of the residuals; the data's range and mean size."""
    count, squares, sizes, signals, low, high = 0, 0.0, 0.0, 0.0, math.inf, -math.inf
    for i in range(len(residuals)):
        residual, value = residuals[i], data[i]
        if not math.isnan(residual):
            count += 1
            squares += residual * residual
            sizes += abs(residual)
            signals += abs(value)
            low, high = min(low, value), max(high, value)
    span = high - low if high > low else abs(high)
    return count, squares / max(count, 1), sizes / max(count, 1), span, signals / max(count, 1)


@lean
def _gather(residuals: Floats, data: Floats, walk: Ints, work: Floats) -> None:
    """The rows of `work` get the observed residuals, their links and the fit's size, in order.

    A value of exactly 0, such as an empty channel, says nothing of the noise. It gets a size of 0.
    """
    count, link = 0, BREAK
    for k in range(walk.shape[1]):
        i, link = walk[0, k], min(link, walk[1, k])
        residual = residuals[i]
        if not math.isnan(residual):
            work[0, count], work[1, count] = residual, link
            work[2, count] = abs(data[i] - residual) if data[i] else 0.0
            count, link = count + 1, REPEAT


@lean
def _neighbours(ordered: Floats, links: Floats) -> tuple[float, float]:
    """Half the mean square of neighbours' differences, and of their sums.

    Waves spare the first and alternation the second. Repeats are averaged over all their orders.
    """
    pairs, squares, products, last_mean, last_square = 0, 0.0, 0.0, 0.0, 0.0
    start = 0
    while start < len(ordered):
        stop, mean, square = start + 1, ordered[start], ordered[start] ** 2
        while stop < len(ordered) and links[stop] == REPEAT:
            stop, mean, square = stop + 1, mean + ordered[stop], square + ordered[stop] ** 2
        size = stop - start
        if size > 1:
            mean, square = mean / size, square / size
            pairs, squares = pairs + size - 1, squares + 2 * size * (square - mean * mean)
        if links[start] == STEP:
            pairs, squares = pairs + 1, squares + square + last_square
            products += 2 * mean * last_mean
        start, last_mean, last_square = stop, mean, square
    if not pairs:
        return math.inf, math.inf
    return (squares - products) / (2 * pairs), (squares + products) / (2 * pairs)


@lean
def _alternates(ordered: Floats, links: Floats, variance: float) -> bool:
    """Whether, up to some point, the sum with alternating signs is large for its own terms."""
    half = len(ordered) // 2
    first = _neighbours(ordered[:half], links[:half])[1]
    second = _neighbours(ordered[half:], links[half:])[1]
    is_uneven = max(first, second) > _UNEVEN_HALVES * min(first, second)
    score = _LASTING_IF_UNEVEN if is_uneven else _LASTING
    limit, total, squares = _CUT * math.sqrt(max(variance, 0.0)) + TINY, 0.0, 0.0
    for k in range(len(ordered)):
        if links[k] == BREAK:
            total, squares = 0.0, 0.0
        term = min(max(ordered[k] / limit, -1.0), 1.0)
        total = term + (total if links[k] == REPEAT else -total)
        squares += term * term
        if total * total > score**2 * squares:
            return True
    return False


@lean
def _mark_outliers(
    residuals: Floats, order: Ints, ordered: Floats, fitted: Floats, least: float, outliers: Bools
) -> float:
    """Those above `least` that stand out from their neighbours. Returns their sum of squares."""
    k, held = 0, 0.0
    for i in order:
        if abs(residuals[i]) > least and _is_outlier(ordered, fitted, k, least):
            outliers[i] = True
            held += residuals[i] ** 2
        k += not math.isnan(residuals[i])
    return held


@lean
def _is_outlier(ordered: Floats, fitted: Floats, k: int, least: float) -> bool:
    """Student's test against the neighbours.

    Noise may follow the signal, so a neighbour with a smaller signal counts for that much less.
    """
    jump = _jump(ordered, k)
    if jump <= least:
        return False
    companions, freedom, squares = 0, 0.0, TINY
    start = max(min(k - _WINDOW // 2, len(ordered) - _WINDOW - 1), 0)
    for j in range(start, min(start + _WINDOW + 1, len(ordered))):
        other = _jump(ordered, j)
        if other * _SMEARED > jump:
            return False
        if other > _COMPARABLE * jump:
            companions += j != k
        else:
            freedom += min(fitted[j] / max(fitted[k], TINY), 1.0)
            squares += other * other
    rarity = _RARITY * min(_LONG / len(ordered), 1.0)
    return companions <= _COMPANIONS and (1 + jump * jump / squares) ** (-freedom / 2) < rarity


@lean
def _jump(ordered: Floats, k: int) -> float:
    """The distance of a residual from 0 or from the median of the four nearest, if that is less."""
    start = max(min(k - 2, len(ordered) - 5), 0)
    total, low, high = 0.0, math.inf, -math.inf
    for j in range(start, start + 5):
        if j != k:
            total, low, high = total + ordered[j], min(low, ordered[j]), max(high, ordered[j])
    return min(abs(ordered[k]), abs(ordered[k] - (total - low - high) / 2))


@lean
def _grows(ordered: Floats, fitted: Floats, middle: float) -> bool:
    """Whether the residuals seem greater where the fit is above the `middle` than below."""
    above, upper, lower = 0, 0.0, 0.0
    for k in range(len(ordered)):
        is_above, square = fitted[k] > middle, ordered[k] ** 2
        above += is_above
        upper, lower = upper + square * is_above, lower + square * (not is_above)
    below = len(ordered) - above
    if upper * below <= lower * above:
        return False
    return math.log(upper * below / (lower * above)) > _HINT * math.sqrt(2 / above + 2 / below)
