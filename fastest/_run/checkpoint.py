"""Finished work on disk.

A checkpoint is a folder of files `fastest-START-STOP.npz`. Each holds the arrays for that range
of items and, under "header", JSON with the format's version and the job's identity. No file
depends on another, so any of them may be lost.
"""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastest._files import UNFINISHED, whole_file
from fastest._run.parcels import Done, joined
from fastest._store.archive import whole_arrays

Folder: TypeAlias = str | os.PathLike[str]

FORMAT = 1  # Covers the layout, the meaning of each job's items and arrays, and the random stream.

_PART = re.compile(r"fastest-(\d+)-(\d+)\.npz")
_SECONDS_BETWEEN_WRITES, _BYTES_BETWEEN_WRITES = 0.5, 2**24


def recorded(folder: Folder | None, name: str) -> Any:
    """This entry of the identity of the job saved in `folder`, or None."""
    if folder is None:
        return None
    saved = (_identity(path) for _, _, path in _parts(_path(folder)))
    return next((identity.get(name) for identity in saved if identity), None)


class Checkpoint:
    """A folder that holds no other job's results."""

    def __init__(self, folder: Folder, identity: Mapping[str, Any]) -> None:
        self._folder = _path(folder)
        self._header = json.dumps({"format": FORMAT, "identity": identity}, default=_describe)
        self._parts = _parts(self._folder)
        ours = json.loads(self._header)["identity"]
        for _, _, path in self._parts:
            _refuse_another_job(self._folder, _identity(path) or ours, ours)
        self._folder.mkdir(parents=True, exist_ok=True)
        for leftover in self._folder.glob(f"{UNFINISHED}*"):
            leftover.unlink(missing_ok=True)
        self._unsaved: list[Done] = []
        self._written = time.monotonic()

    def saved(self, total: int) -> Iterator[Done]:
        """The whole files' results, in order and without overlap, as far as item `total`."""
        position = 0
        for start, stop, path in self._parts:
            if position <= start < total and (arrays := whole_arrays(path)):
                del arrays["header"]
                if stop > total:
                    arrays = {name: array[: total - start] for name, array in arrays.items()}
                position = min(stop, total)
                yield Done(start, position, arrays)

    def add(self, done: Done) -> None:
        if self._unsaved and self._unsaved[-1].stop != done.start:
            self.write()
        self._unsaved.append(done)
        size = sum(array.nbytes for part in self._unsaved for array in part.arrays.values())
        waited = time.monotonic() - self._written
        if waited > _SECONDS_BETWEEN_WRITES or size > _BYTES_BETWEEN_WRITES:
            self.write()

    def write(self) -> None:
        """Save what was added, under its final name only once it is whole."""
        parts, self._unsaved = self._unsaved, []
        if not parts:
            return
        arrays: dict[str, Any] = joined([part.arrays for part in parts])
        # Text that is held as objects could only be pickled.
        arrays |= {name: one.astype(str) for name, one in arrays.items() if one.dtype == object}
        path = self._folder / f"fastest-{parts[0].start}-{parts[-1].stop}.npz"
        try:
            with whole_file(path) as file:
                np.savez(file, header=np.array(self._header), **arrays)
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot write to the checkpoint {self._folder}: {error.strerror}. What it holds "
                "is safe; mend that and repeat the call to go on from there",
            ) from error
        self._written = time.monotonic()


def _path(folder: Folder) -> Path:
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise TypeError(f"checkpoint must be the path of a folder, not {folder!r}")
    path = Path(folder).expanduser()
    if path.exists() and not path.is_dir():
        raise ValueError(f"checkpoint must be a folder, but {path} is a file")
    return path


def _parts(folder: Path) -> list[tuple[int, int, Path]]:
    """The folder's (start, stop, path), by start and then longest first."""
    paths = list(folder.glob("[!.]*"))  # File managers and network drives leave hidden files.
    matches = filter(None, (_PART.fullmatch(path.name) for path in paths))
    parts = [(int(match[1]), int(match[2]), folder / match[0]) for match in matches]
    if paths and not parts:  # Beside a checkpoint's own files, they are the run's output.
        raise ValueError(
            f"the checkpoint folder {folder} holds {paths[0].name!r}, which is no part of a "
            "checkpoint; name a new or empty folder"
        )
    return sorted(parts, key=lambda part: (part[0], -part[1]))


def _identity(path: Path) -> dict[str, Any] | None:
    if not (arrays := whole_arrays(path, "header")):
        return None
    header = json.loads(str(arrays["header"]))
    if header["format"] != FORMAT:
        raise ValueError(
            f"the checkpoint {path.parent} has format {header['format']}, and this version of "
            f"fastest reads format {FORMAT}; upgrade fastest, or name another folder"
        )
    return header["identity"]


def described(shape: Iterable[int], parts: Iterable[NDArray[Any]]) -> str:
    """How an identity knows an array, from its consecutive parts: by its shape and a digest."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(np.ascontiguousarray(part).data)
    return f"array {'x'.join(map(str, shape))} {digest.hexdigest()[:16]}"


def _describe(value: np.generic | NDArray[Any]) -> Any:
    """JSON for NumPy's values."""
    return described(value.shape, [np.asarray(value)]) if np.ndim(value) else value.item()


def _refuse_another_job(folder: Path, saved: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    differences = [
        f"{name} was {saved.get(name)} and is now {ours.get(name)}"
        for name in {**ours, **saved}
        if saved.get(name) != ours.get(name)
    ]
    if differences:
        raise ValueError(
            f"the checkpoint {folder} belongs to another run: {'; '.join(differences)}. "
            "Repeat that run's settings, or name another folder"
        )
