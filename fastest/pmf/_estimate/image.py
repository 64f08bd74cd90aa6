"""Curves that stay in the user's array or file, and are read when they are needed."""

import math
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastest import _checks
from fastest._types import Ints, Values

_SMALL = 2**24  # Up to this many bytes, a private copy costs less than the care of a reference.
_BLOCK = 2**17  # Values that are worked on at a time, to stay in the processor's cache.
_SLAB = 2**22  # Values that are read from a file at a time, as each read has its cost.


def blocks(count: int, width: int) -> Iterator[slice]:
    """Consecutive runs of `count` rows of this width."""
    step = max(_BLOCK // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, count, step))


def in_double(values: Values) -> Values:
    return np.ascontiguousarray(values, complex if values.dtype.kind == "c" else float)


class Source:
    """An array, or anything with a shape that can be sliced like one, such as an HDF5 data set."""

    def __init__(self, name: str, values: Any) -> None:
        is_array = isinstance(getattr(values, "dtype", None), np.dtype)
        if not is_array or len(values.shape) < 2 or isinstance(values, np.matrix):
            values = _checks.numeric(name, values)
        self.name, self._values, self.shape = name, values, tuple(values.shape)
        # A reader that scales its values gives another type than it states.
        self.dtype = _checks.numeric(name, values[(slice(1),) * len(self.shape)]).dtype
        self._last: tuple[tuple[Any, ...], Values] | None = None
        self._hdf5 = None
        if type(values).__module__.startswith("h5py"):
            self._hdf5 = os.path.abspath(values.file.filename), values.name

    @property
    def is_plain(self) -> bool:
        """Whether it is in memory, and in double precision."""
        if self._values.dtype not in (np.float64, np.complex128):
            return False
        owner = self._values
        while isinstance(owner, np.ndarray) and owner.base is not None:
            owner = owner.base
        return isinstance(self._values, np.ndarray) and not isinstance(owner, mmap.mmap)

    def rows(self, axes: int, positions: Ints) -> Values:
        """A flat row for each of these positions among the first `axes`, counted in C order."""
        width = math.prod(self.shape[axes:])
        if isinstance(self._values, np.ndarray):
            rows = self._values[np.unravel_index(positions, self.shape[:axes])]
            return _checks.numeric(self.name, rows).reshape(-1, width)
        rows = np.empty((len(positions), width), self.dtype)
        # A slab is a range along one axis, with one index on those before it and all of the rest.
        sizes = [math.prod(self.shape[axis + 1 :]) for axis in range(axes)]
        axis = next((axis for axis, size in enumerate(sizes) if size <= _SLAB), axes - 1)
        step, inner = max(_SLAB // sizes[axis], 1), sizes[axis] // width
        offsets = positions % (self.shape[axis] * inner) % (step * inner)
        for first in np.unique(firsts := positions - offsets):
            *outer, start = map(int, np.unravel_index(first // inner, self.shape[: axis + 1]))
            slab, inside = self._slab((*outer, slice(start, start + step))), firsts == first
            rows[inside] = slab.reshape(-1, width)[offsets[inside]]
        return rows

    def _slab(self, index: tuple[Any, ...]) -> Values:
        if (last := self._last) is None or last[0] != index:
            try:
                with self._opened() as values:
                    slab = _checks.numeric(self.name, values[index])
            except (OSError, RuntimeError, KeyError, ValueError) as error:
                raise ValueError(
                    f"{self.name} cannot be read: {error}. A result does not copy so large an "
                    "image, so keep its file open and in place, or save the result first"
                ) from error
            last = self._last = index, np.ascontiguousarray(slab)
        return last[1]

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """A result usually outlives the `with` block in which an HDF5 file was open."""
        if self._hdf5 is None or self._values.id.valid:
            yield self._values
            return
        path, name = self._hdf5
        with import_module("h5py").File(path, "r") as file:
            yield file[name]


@dataclass(frozen=True, eq=False)
class Image:
    """The curves at some `positions` among a source's leading `axes`, as flat rows.

    Each curve's checksum is noted when it is first read, and a later read must give the same.
    """

    source: Source
    axes: int
    positions: Ints
    checksums: NDArray[np.uint64]  # 0 for a curve that was not read yet

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.positions), math.prod(self.source.shape[self.axes :])

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Ints | slice) -> Values:
        """These curves, in their own type."""
        positions, known = self.positions[index], self.checksums[index]
        rows = np.empty((len(positions), self.shape[1]), self.source.dtype)
        checksums = np.empty_like(known)
        for block in blocks(*rows.shape):
            rows[block] = self.source.rows(self.axes, positions[block])
            checksums[block] = _checksums(rows[block])
        if (changed := (known != 0) & (known != checksums)).any():
            place = np.unravel_index(positions[changed.argmax()], self.source.shape[: self.axes])
            raise ValueError(
                f"{self.source.name}[{', '.join(map(str, place))}] has changed since it was "
                "fitted. A result does not copy so large an image, so leave that as it is, or "
                "save the result first. The result's maps still hold"
            )
        self.checksums[index] = checksums
        return rows

    def part(self, index: Ints | slice) -> "Values | Image":
        part = replace(self, positions=self.positions[index], checksums=self.checksums[index])
        return part[:] if _is_small(self.source, part.shape) else part


def held(source: Source, axes: int, positions: Ints) -> Values | Image:
    """A private copy of these curves if they are few, or in memory in double precision already."""
    image = Image(source, axes, positions, np.zeros(len(positions), np.uint64))
    if not _is_small(source, image.shape) and not source.is_plain:
        return image
    rows = np.empty(image.shape, source.dtype)
    for block in blocks(*rows.shape):
        rows[block] = source.rows(axes, positions[block])
    return rows


def _is_small(source: Source, shape: tuple[int, int]) -> bool:
    return math.prod(shape) * source.dtype.itemsize <= _SMALL


def _checksums(rows: Values) -> NDArray[np.uint64]:
    """A random linear function of each row's bits, which misses one change in 2³¹ at most."""
    words = in_double(rows).view(np.uint32)
    return np.einsum("ij,j->i", words, _factors(words.shape[1])) | np.uint64(1)


@cache
def _factors(count: int) -> NDArray[np.uint64]:
    return np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64)
