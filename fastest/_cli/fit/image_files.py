"""Images in .npy and NIfTI files, and maps in the same format and geometry."""

import gzip
import os
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from fastest._files import whole_file
from fastest._types import Values

_NIFTI = (".nii", ".nii.gz")
_SAME_PLACE = 1e-3  # In mm. Programs round a geometry differently.


@dataclass(frozen=True)
class ImageFile:
    """Its values, which are read when it is sliced. NIfTI scales the `stored` numbers."""

    path: str
    stored: Values
    nifti: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored.dtype

    @property
    def suffix(self) -> str:
        return next((end for end in _NIFTI if self.path.lower().endswith(end)), ".npy")

    def __getitem__(self, index: Any) -> Values:
        values, proxy = self.stored[index], self.nifti and self.nifti.dataobj
        if proxy is None or (proxy.slope, proxy.inter) == (1, 0):
            return values
        return values * np.float64(proxy.slope) + proxy.inter

    def at_times(self, part: slice) -> "ImageFile":
        return replace(self, stored=self.stored[..., part])

    def companion(self, option: str, path: str) -> Values:
        """The values of another file, which has one for each of this image's voxels."""
        other, shape = read_image(path), self.shape[:-1]
        if _trimmed(other.shape) != _trimmed(shape):
            raise ValueError(
                f"{option} {path} must have the shape of the image's voxels, {shape}, not "
                f"{other.shape}"
            )
        affines = [one.nifti.affine for one in (self, other) if _is_placed(one.nifti)]
        if affines[1:] and np.abs(affines[0] - affines[1]).max() > _SAME_PLACE:
            raise ValueError(
                f"{option} {path} has another position or orientation than {self.path}; "
                "resample it to the image's grid"
            )
        return np.array(other[...]).reshape(shape)

    def write_map(self, path: Path, values: Values) -> None:
        with whole_file(path) as file:
            if self.nifti is None:
                np.save(file, values)
            elif self.suffix == ".nii":
                file.write(self._nifti_bytes(values))
            else:
                file.write(gzip.compress(self._nifti_bytes(values), compresslevel=1, mtime=0))

    def _nifti_bytes(self, values: Values) -> bytes:
        """The header keeps the geometry, and loses what described the image's own values."""
        kind = np.uint8 if values.dtype == bool else np.float32
        made = type(self.nifti)(values.astype(kind), None, self.nifti.header, dtype=kind)
        made.header["cal_min"] = made.header["cal_max"] = 0
        made.header.set_intent("none")
        return made.to_bytes()


def is_image(path: str) -> bool:
    """A .npy file of one or two axes is a table."""
    if path.lower().endswith(_NIFTI):
        return True
    try:
        return os.path.isfile(path) and np.lib.format.open_memmap(path, "r").ndim > 2
    except (OSError, ValueError):
        return False


def read_image(path: str) -> ImageFile:
    os.stat(path)  # For the usual message
    is_nifti = path.lower().endswith(_NIFTI)
    nibabel = _nibabel() if is_nifti else None
    try:
        if nibabel is None:
            return ImageFile(path, np.lib.format.open_memmap(path, "r"))
        nifti = nibabel.load(path, mmap="r")
        return ImageFile(path, nifti.dataobj.get_unscaled(), nifti)
    except MemoryError:
        raise
    except Exception as error:  # Damage surfaces from gzip, nibabel or NumPy, as many kinds.
        raise ValueError(f"{path} is no whole image in .npy, .nii or .nii.gz: {error}") from None


def _nibabel() -> Any:
    try:
        return import_module("nibabel")
    except ImportError:
        raise RuntimeError("NIfTI files need nibabel: pip install nibabel") from None


def _is_placed(nifti: Any) -> bool:
    return nifti is not None and bool(nifti.header["sform_code"] or nifti.header["qform_code"])


def _trimmed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Programs differ in whether they keep last axes of 1."""
    return _trimmed(shape[:-1]) if shape[-1:] == (1,) else shape
