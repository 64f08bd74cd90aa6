"""The models of all the data sets, side by side, at the fixed nodes or on a scan of the box."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from fastest._types import Floats, Ints, Values
from fastest.pmf._problem.box import lattice
from fastest.pmf._problem.data import DataSet
from fastest.pmf._problem.domain import Domain
from fastest.pmf._problem.scan import SPANNED, Scan, scan_box
from fastest.pmf.models._forward import Forward, Sampling, Unformed


class Sample:
    """A raw column holds the values of each set's model in turn, in one of the `parts`."""

    def __init__(self, forwards: Sequence[Forward], domain: Domain) -> None:
        self.forwards, self.parts = forwards, slices(forward.width for forward in forwards)
        self.scan: Scan | None = None
        if domain.nodes is None:
            self.scan = scan_box(self.evaluate, domain.box, self.parts)
            self.nodes = domain.box.nodes(lattice(self.scan.counts))
        else:
            self.nodes = domain.nodes

    def evaluate(self, nodes: Floats) -> Values:
        """The raw columns at any (M, d) nodes."""
        return side_by_side([forward.columns(nodes) for forward in self.forwards])

    @cached_property
    def raw(self) -> Values:
        """The raw columns at `nodes`."""
        return self.scan.columns if self.scan else self.evaluate(self.nodes)

    @cached_property
    def unformed(self) -> Unformed | None:
        """What can stand in for `raw` at fixed nodes, to save its memory."""
        if self.scan or len(self.forwards) > 1:
            return None
        return self.forwards[0].unformed(self.nodes)

    def take(self, places: Ints) -> Values:
        return self.unformed.take(places) if self.unformed else self.raw[places]

    @cached_property
    def is_complex(self) -> list[bool]:
        """For each set, whether its model is. One complex model makes a whole raw column so."""
        if self.unformed or self.raw.dtype.kind != "c":
            return [False] * len(self.parts)
        return [len(self.parts) == 1 or bool(self.raw[:, part].imag.any()) for part in self.parts]

    def split(self, raw: Values) -> list[Values]:
        return split(raw, self.parts, self.is_complex)

    @cached_property
    def noise_floors(self) -> list[float]:
        return [self.scan.noise_floor(part) if self.scan else 0.0 for part in self.parts]


def forward_of(data: DataSet, domain: Domain, nuisance: Mapping[str, float]) -> Forward:
    def span(factor: Forward, axes: slice) -> Values:
        if domain.nodes is not None:
            own = domain.nodes[:, axes]
            distinct = np.unique(own, axis=0) if own.shape[1] > 1 else np.unique(own)[:, None]
            return factor.columns(distinct)
        scan = scan_box(factor.columns, domain.box.part(axes))
        return scan.columns if scan.error < SPANNED else np.eye(factor.width)

    own_terms = data.baseline.origin == "factors"
    other_terms = bool(data.baseline.count) and not own_terms
    sampling = Sampling(data.vectorized, len(domain.log), span, own_terms, other_terms)
    return data.model.forward(data.times, data.seen, nuisance, sampling)


def slices(lengths: Iterable[int]) -> list[slice]:
    """Consecutive ones of these lengths."""
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


def side_by_side(parts: Sequence[Values]) -> Values:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def split(values: Values, parts: Sequence[slice], is_complex: Sequence[bool]) -> list[Values]:
    """The inverse of `side_by_side`."""
    return [
        values[..., part] if whole else values[..., part].real
        for part, whole in zip(parts, is_complex, strict=True)
    ]
