"""The maps that `fastest fit` writes of an image, and its report of them."""

from __future__ import annotations

import math
import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fastest
from fastest._cli import output
from fastest._cli.fit.bounds import as_share, indicator, parameter, ranges
from fastest._cli.fit.image_files import ImageFile
from fastest._cli.fit.summary import range_name
from fastest._types import Floats, Values

_MAP = re.compile(
    r"(scale|baseline|sigma|gamma|adequate|density|(log_)?mean.*|fraction_.*|nuisance_.*)\.(npy|nii.*)"
)
_PANELS_ACROSS = 3


def make_folder(options: Namespace) -> None:
    """Before the work, so that none is lost."""
    for name in filter(None, [*options.files, options.mask, options.sigma_map, options.times]):
        path = Path(name).resolve()
        if _MAP.fullmatch(path.name) and output.is_same_file(path, options.maps / path.name):
            raise ValueError(f"--maps {options.maps} could overwrite {name}; choose another folder")
    options.maps.mkdir(parents=True, exist_ok=True)


def report(
    fits: fastest.pmf.Fits, image: ImageFile, t: Floats, notes: list[str], options: Namespace
) -> output.Report:
    fitted, count = np.isfinite(fits.scale), int(fits.mask.sum())
    data = {"file": image.path, "shape": fits.shape, "t": t, "voxels": count}
    data |= {"fitted": fitted.sum(), "adequate": fits.adequate.sum(), "nodes": fits.nodes}
    lines = [
        f"{image.path}: {' x '.join(map(str, fits.shape))} voxels, {len(t)} times from {t[0]:g} "
        f"to {t[-1]:g}",
        f"  {count:,} chosen, {data['fitted']:,} fitted, {data['adequate']:,} adequately",
    ]
    if not fitted.any():
        cause = fits.errors[fits.mask][0] if count else "the mask is empty"
        return output.Report(data | {"maps": {}}, lines, notes, f"no voxel was fitted: {cause}")
    maps, paths, rows = {}, {}, [["map", "median", "5% to 95%"]]
    for name, values in _maps(fits, fitted, options):
        paths[name] = str(path := options.maps / (name + image.suffix))
        image.write_map(path, values)
        rows.append([paths[name], *_spread(values[fitted])])
        if values.shape == fits.shape:
            maps[name] = values
    new = {Path(path).name for path in paths.values()}
    if old := sorted({p.name for p in options.maps.iterdir() if _MAP.fullmatch(p.name)} - new):
        notes.append(f"{options.maps} also holds maps of an earlier run: {', '.join(old)}")
    if options.save:
        fits.save(options.save)
    if options.summary:
        _write_summary(options.summary, fits, maps)
    if options.plot:
        _draw(options.plot, maps)
    return output.Report(data | {"maps": paths}, [*lines, "", *output.aligned(rows)], notes)


def _maps(
    fits: fastest.pmf.Fits, fitted: Values, options: Namespace
) -> Iterator[tuple[str, Values]]:
    """Those that take long come last."""
    first = fits[np.unravel_index(fitted.argmax(), fits.shape)]
    figures: dict[str, tuple[Callable[..., Any], Callable[[Floats], Floats]]] = {}
    for axis, (name, is_log) in enumerate(zip(first.names, first.log, strict=True)):
        title = ("log_mean" if is_log else "mean") + f"_{name}" * (len(first.names) > 1)
        figures[title] = parameter(axis, is_log), np.exp if is_log else np.asarray
    for ends in ranges(options.cutoffs):
        figures[f"fraction {range_name(*ends)}".replace(" ", "_")] = indicator(*ends), as_share
    yield "scale", fits.scale
    yield from ((name, convert(fits.expect(g))) for name, (g, convert) in figures.items())
    yield from ((f"nuisance_{name}", values) for name, values in fits.nuisance.items())
    if np.ndim(first.baseline) == 0 and fits.baseline[fitted].any():
        yield "baseline", fits.baseline
    if options.sigma is None and not options.sigma_map:
        yield "sigma", fits.sigma
    if options.noise == "power":
        yield "gamma", fits.gamma
    yield "adequate", fits.adequate
    if fits.density is not None:
        yield "density", fits.density.reshape(*fits.shape, -1)
    if options.intervals:
        for name, (g, convert) in figures.items():
            low, high = fits.interval(g, options.level)
            yield from [(f"{name}_low", convert(low)), (f"{name}_high", convert(high))]


def _spread(values: Values) -> list[str]:
    if values.ndim > 1 or values.dtype == bool or np.isnan(values).all():
        return ["", ""]
    low, median, high = np.nanquantile(values, [0.05, 0.5, 0.95], method="nearest")
    return [f"{median:.4g}", f"{low:.4g} to {high:.4g}"]


def _write_summary(path: Path, fits: fastest.pmf.Fits, maps: dict[str, Values]) -> None:
    header = [*(f"index_{axis}" for axis in range(len(fits.shape))), *maps, "notes"]
    columns = [*np.nonzero(fits.mask), *(one[fits.mask] for one in (*maps.values(), fits.errors))]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    output.write_summary(path, header, rows)


def _draw(path: Path, maps: dict[str, Values]) -> None:
    """All of one slice: across the volume's last axes, where most voxels were fitted."""
    fitted = np.isfinite(maps["scale"])
    counts = np.atleast_2d(fitted).sum(axis=(0, 1))
    place: tuple[Any, ...] = tuple(map(int, np.unravel_index(counts.argmax(), counts.shape)))
    with output.figure(path, math.ceil(len(maps) / _PANELS_ACROSS), _PANELS_ACROSS) as axes:
        for ax, (name, values) in zip(axes.flat, maps.items(), strict=False):
            fastest.plot.map(np.atleast_2d(values)[:, :, *place], ax=ax)
            title = name + f"[:, :, {', '.join(map(str, place))}]" * bool(place)
            ax.title.set(**output.verbatim(title))
        for ax in axes.flat[len(maps) :]:
            ax.set_axis_off()
