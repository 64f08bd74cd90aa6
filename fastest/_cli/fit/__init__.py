"""`fastest fit`: files to `columns`, columns to `curves`, their `fitting`, and a `report`."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from fastest._cli.fit.options import add_options

if TYPE_CHECKING:
    from fastest._cli.output import Report

__all__ = ["add_options", "run"]


def run(options: Namespace) -> Report:
    # Imported here, so that --help does not wait for NumPy.
    from fastest._cli import output
    from fastest._cli.fit import curves, fitting, image, models, report

    inputs = [*options.files, options.model.file, options.response]
    inputs += [options.mask, options.sigma_map, options.times]
    output.check_outputs(options, filter(None, inputs))
    settings = fitting.settings(options)
    if image.is_wanted(options):
        return image.run(options, settings)
    options.intervals = options.intervals is not False  # An image's would take long, unasked.
    notes: list[str] = []
    found = [c for path in options.files for c in curves.read_curves(path, options, notes)]
    with models.loaded(options, notes, {curve.t_unit for curve in found}) as model:
        return report.report(fitting.fit_all(model, found, settings, options), notes, options)
