"""A few numbers by which a model and its moments are known again.

A function can change behind a fit's back: it is edited before a checkpoint is resumed, it reads a
variable that has moved on, or a worker lacks a global that the script set. Its code says nothing
of that, so its values are summed up, at every node that the fit uses.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from fastest._store import Stored
from fastest._types import TINY, Floats, Values
from fastest.pmf._problem.box import axis_values, lattice
from fastest.pmf._problem.condensed import Condensed
from fastest.pmf._problem.domain import Domain
from fastest.pmf._problem.moments import Moments
from fastest.pmf._problem.sample import Sample
from fastest.pmf._problem.scan import scan_again
from fastest.pmf.models._forward import Forward

_SUMS = 8  # Random sums in a digest. A change cannot cancel in all of them.
_ROUNDING = 1e-7  # Of a column. Other libraries and processors differ by less, even in a solver.
_ERROR_MARGIN = 10.0  # A model with a known error may differ by this many times that.
_FAINT = 1e-3  # A column below this share of the usual length is judged as if it had that share.
_MOMENT_POINTS = 8193  # Moments are cheap, and a jump in one matters wherever it lies.


@dataclass(frozen=True, eq=False)
class Fingerprint(Stored, kind="pmf.fingerprint"):
    """Digests of the values on a scan with these `counts`, or without any at the fixed nodes."""

    counts: tuple[int, ...]
    refined: tuple[int, ...]
    model: tuple[float, ...]
    moments: tuple[float, ...]
    tolerance: float

    def repeats(self, other: "Fingerprint") -> bool:
        """Whether both show the same functions. If not, they may only have unlike scans."""
        same_model = _agree(other.model, self.model, self.tolerance)
        return same_model and _agree(other.moments, self.moments, _ROUNDING)

    def matches_model(self, forwards: Sequence[Forward], domain: Domain) -> bool:
        nodes = domain.box.nodes(lattice(self.counts)) if domain.nodes is None else domain.nodes

        def columns(forward: Forward) -> Values:
            if domain.nodes is None:
                return scan_again(forward.columns, domain.box, self.counts, self.refined)
            return forward.columns(nodes)

        tables = [table for one in forwards for table in one.samples(nodes, partial(columns, one))]
        return _agree(_digest(tables, forwards[0]), self.model, self.tolerance)

    def matches_moments(self, moments: Moments, domain: Domain) -> bool:
        return _agree(_of_moments(moments, domain), self.moments, _ROUNDING)


def fingerprint(sample: Sample, domain: Domain, moments: Moments, accuracy: float) -> Fingerprint:
    """From the columns that the fit has anyway. `accuracy` is the one that the model declares."""

    def columns(k: int) -> Values:
        return sample.split(sample.raw)[k]

    scan, forwards = sample.scan, enumerate(sample.forwards)
    counts, refined = (tuple(scan.counts.tolist()), scan.refined) if scan else ((), ())
    tables = [
        table for k, one in forwards for table in one.samples(sample.nodes, partial(columns, k))
    ]
    tolerance = max(_ROUNDING, _ERROR_MARGIN * accuracy)
    digest = _digest(tables, sample.forwards[0])
    return Fingerprint(counts, refined, digest, _of_moments(moments, domain), tolerance)


def _of_moments(moments: Moments, domain: Domain) -> tuple[float, ...]:
    if not moments:
        return ()
    if (nodes := domain.nodes) is None:  # A Latin hypercube
        lines = [axis_values(domain.box, a, _MOMENT_POINTS, True) for a in range(len(domain.log))]
        orders = _random(len(lines), _MOMENT_POINTS).argsort(axis=1)
        nodes = np.take_along_axis(np.array(lines), orders, axis=1).T
    return _digest([row[:, None] for row in moments.rows(nodes)])


def _agree(digest: tuple[float, ...], other: tuple[float, ...], tolerance: float) -> bool:
    return len(digest) == len(other) and np.allclose(digest, other, 0.0, tolerance)


def _digest(tables: Sequence[Values], forward: Forward | None = None) -> tuple[float, ...]:
    """Random sums of the columns' lengths and directions, which move by the rms relative change."""
    features = []
    for table in tables:
        real = np.ascontiguousarray(table).view(float)
        lengths = np.sqrt(np.vecdot(real, real))
        lengths += _FAINT * (np.sort(lengths)[3 * len(lengths) // 4] or lengths.max()) + TINY
        if isinstance(forward, Condensed):  # The digest is that of the whole columns.
            (direction,) = forward.coordinates(_random(1, forward.seen.size))
        else:
            (direction,) = _random(1, real.shape[1])
        features += [np.log(lengths), real @ direction / lengths]
    joined = np.concatenate(features)
    return tuple((_random(_SUMS, len(joined)) @ joined / np.sqrt(len(joined))).tolist())


@lru_cache(maxsize=4)
def _random(rows: int, length: int) -> Floats:
    """Uniform on (−1, 1). NumPy keeps a bit generator's stream for ever, unlike a Generator's."""
    return np.random.PCG64(rows).random_raw((rows, length)).view(np.int64) / 2.0**63
