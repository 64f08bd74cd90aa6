"""`fastest fit` on an image: from its file, times and mask to the fits."""

from __future__ import annotations

import re
import warnings
from argparse import ArgumentTypeError, Namespace
from typing import Any

import numpy as np

import fastest
from fastest._cli import output, values
from fastest._cli.fit import image_maps, models
from fastest._cli.fit.image_files import ImageFile, is_image, read_image
from fastest._cli.settings import given, running
from fastest._types import Floats, Values

_FOR_IMAGES = ("maps", "mask", "times", "echo_spacing", "sigma_map")
_FOR_TABLES = ("t", "v", "imag", "pool", "rows", "sigma_column", "is_global", "out")


def is_wanted(options: Namespace) -> bool:
    """With --maps, a .npy file of two axes is an image too."""
    if options.maps or any(map(is_image, options.files)):
        return True
    _refuse(options, _FOR_IMAGES, "is for an image, in .npy or NIfTI, and needs --maps DIR")
    return False


def run(options: Namespace, settings: dict[str, Any]) -> output.Report:
    _refuse(options, _FOR_TABLES, "is for tables, not for an image")
    if len(options.files) > 1 or not options.maps:
        raise ValueError("give one image at a time, and --maps DIR for its results")
    image = read_image(options.files[0])
    t = _times(image, options)
    if options.mask:
        settings["mask"] = image.companion("--mask", options.mask)
    if options.sigma_map:
        if options.sigma is not None:
            raise ValueError("--sigma and --sigma-map cannot both be given; choose one")
        settings["sigma"] = image.companion("--sigma-map", options.sigma_map)[..., None]
    settings |= given(options, "t0")
    if options.t_range:
        if options.t0 == "peak":  # As for a table, it may lie outside the range.
            settings["t0"] = t[_peak(image, settings.get("mask"))]
        kept = _within(t, *options.t_range)
        image, t = image.at_times(kept), t[kept]
    notes: list[str] = []
    with models.loaded(options, notes) as model:
        image_maps.make_folder(options)
        with running(options) as where, warnings.catch_warnings(record=True) as caught:
            curves: Any = image
            fits = fastest.pmf.fit_many(model, t, curves, **settings, **where)
        for warning in caught:
            notes += _explained(str(warning.message), fits)
        return image_maps.report(fits, image, t, notes, options)


def _refuse(options: Namespace, names: tuple[str, ...], why: str) -> None:
    for name in names:
        if getattr(options, name):
            raise ValueError(f"--{name.removeprefix('is_').replace('_', '-')} {why}")


def _times(image: ImageFile, options: Namespace) -> Floats:
    if len(image.shape) < 2 or (image.nifti and len(image.shape) != 4):
        axes = "x, y, z and time" if image.nifti else "voxels first and time last"
        raise ValueError(f"{image.path} must have the axes {axes}, not the shape {image.shape}")
    if len(given(options, "times", "dt", "echo_spacing")) != 1:
        raise ValueError(
            "an image needs its times from one of --times, --echo-spacing (TE, 2 TE, ...) and "
            "--dt (0, DT, ...)"
        )
    steps = np.arange(image.shape[-1], dtype=float)
    if options.times:
        t = _listed_times(options.times)
    else:
        t = options.dt * steps if options.dt else options.echo_spacing * (steps + 1)
    if len(t) != len(steps):
        raise ValueError(
            f"--times gives {len(t)} times, but the last axis of {image.path} has {len(steps)}; "
            f"its shape is {image.shape}"
        )
    return t


def _peak(image: ImageFile, mask: Values | None) -> int:
    """Where the voxels' sum is greatest."""
    inside = np.ones(image.shape[:-1], bool) if mask is None else np.nan_to_num(mask) != 0
    planes = (np.abs(1.0 * image[k][inside[k]]) for k in range(len(inside)))
    return int(np.argmax(np.sum([np.nansum(plane, axis=0) for plane in planes], axis=0)))


def _within(t: Floats, low: float, high: float) -> slice:
    # Or rounding would drop 3 × 0.1 from a range that ends at 0.3.
    on_ends = np.isclose(t[:, None], [low, high], rtol=1e-12, atol=0).any(axis=1)
    kept = np.flatnonzero((low <= t) & (t <= high) | on_ends)
    if not len(kept) or np.ptp(kept) >= len(kept):
        raise ValueError(
            f"--t-range must hold a run of neighbouring times; they go from {t[0]:g} to {t[-1]:g}"
        )
    return slice(kept[0], kept[-1] + 1)


def _listed_times(text: str) -> Floats:
    try:
        return np.array(values.numbers(text))
    except ArgumentTypeError:
        table = fastest.read_table(text).values
    if min(table.shape) > 1:
        raise ValueError(f"--times {text} must hold one row or one column, not {table.shape}")
    return np.array(table.ravel(), float)


def _explained(warning: str, fits: fastest.pmf.Fits) -> list[str]:
    """The library points to voxels' notes, which the command's user cannot look up."""
    pointer = re.compile(r"see fits\[([\d, ]+)\]\.notes")
    notes = [
        f"voxel ({index}): {note}"
        for index in dict.fromkeys(pointer.findall(warning))
        for note in fits[tuple(map(int, index.split(",")))].notes
    ]
    return [pointer.sub(r"such as voxel (\1)", warning), *notes]
