"""The options of `fastest fit`. Imports nothing heavy."""

from argparse import Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from fastest._cli import values
from fastest._cli.options import (
    add_columns,
    add_examples,
    add_file_options,
    add_option,
    add_output_options,
    add_pair,
    add_run_options,
    add_switch,
)


class _Ranges(Action):
    """Gathers NAME LOW HIGH and NAME VALUE into the library's `nuisance`."""

    def __call__(self, _: ArgumentParser, options: Namespace, words: Any, flag: Any = None) -> None:
        name, *texts = words
        if len(texts) not in (1, 2):
            raise ArgumentError(self, "it takes NAME LOW HIGH, or NAME VALUE; put FILE before it")
        try:
            ends = tuple(map(values.number, texts))
        except ArgumentTypeError as error:
            raise ArgumentError(self, str(error)) from None
        earlier = getattr(options, self.dest) or {}
        setattr(options, self.dest, earlier | {name: ends if ends[1:] else ends[0]})


def add_options(parser: ArgumentParser) -> None:
    group = add_file_options(parser)
    add_option(
        group, "--t", "COL", "the regressor; repeat for several", action="append", default=[]
    )
    add_columns(group, "--v", "the data; several, or a range such as 2-9, make a batch")
    group.add_argument(
        "--pool", action="store_true", help="fit a file's --v and sweeps as one curve"
    )
    one = "fit one distribution to all the curves, each with its own scale and noise"
    group.add_argument("--global", dest="is_global", action="store_true", help=one)
    add_columns(group, "--imag", "the imaginary part of each --v, or its phase")
    add_option(group, "--sigma-column", "COL", "the noise's standard deviation at each point")
    add_option(group, "--dt", "DT", "the time from row to row, or per channel", values.positive)
    add_pair(group, "--t-range", "use only the rows with t in this range", values.time)

    group = parser.add_argument_group("an image", "A FILE in .npy or NIfTI, with time last.")
    add_option(group, "--maps", "DIR", "write the maps here, in the image's format", Path)
    add_option(group, "--times", "T,...", "the times, or a file that lists them; or give --dt")
    add_option(group, "--echo-spacing", "TE", "the times are TE, 2 TE, ...", values.positive)
    add_option(group, "--mask", "FILE", "fit only the voxels at which this image is not 0")
    add_option(group, "--sigma-map", "FILE", "the noise's standard deviation in each voxel")

    group = parser.add_argument_group("the model")
    add_option(group, "--model", "NAME", values.MODEL_FORMS, values.model, required=True)
    add_option(group, "--t0", "T", "when the curve began, or peak (0)", values.origin)
    add_option(group, "--response", "FILE", "the instrument's response, to convolve a decay with")
    add_option(group, "--response-column", "COL", "its column, if not the only one or that of --v")
    add_pair(
        group, "--bounds", "once for each parameter; the first three need none", action="append"
    )
    add_switch(group, "--log", "whether the parameters' axes are logarithmic")
    add_option(
        group, "--log-axes", "K,...", "only these parameters', counted from 1", values.counts
    )
    add_option(group, "--grid", "M,...", "regular nodes instead of adaptive ones", values.counts)
    add_option(group, "--nodes", "X,...", "these nodes of one parameter instead", values.numbers)
    add_option(
        group, "--smoothing", "W", "a density: its weight, or auto", values.number_or("auto")
    )
    add_option(group, "--scale", "X", "a number, or fit", values.number_or("fit"))
    add_option(group, "--baseline", "X", "a constant, or fit", values.number_or("fit"))
    add_option(group, "--sigma", "S", "the noise's standard deviation (estimated)", values.number)
    noises = ("absolute", "relative", "poisson", "power", "rician")
    group.add_argument("--noise", choices=noises, help="how it grows with the mean (absolute)")
    add_switch(group, "--robust", "whether outliers get little weight (no)")
    for name, text in [
        ("--nuisance", "fit a constant of the model within LOW HIGH, or fix it at one value"),
        ("--own-nuisance", "the same, but with --global each curve has its own"),
    ]:
        group.add_argument(name, action=_Ranges, nargs="+", metavar=("NAME LOW", "HIGH"), help=text)
    add_switch(group, "--vectorized", "whether the model takes arrays of parameters (it does)")
    solvers = ("auto", "active-set", "osqp", "interior-point")
    group.add_argument("--solver", choices=solvers, help="for fixed nodes")

    add_run_options(parser)
    group = add_output_options(parser, "the nodes and their weights")
    add_option(group, "--summary", "CSV", "write a row of results for each curve", Path)
    add_option(group, "--save", "NPZ", "write the result, for fastest.load", Path)
    add_option(group, "--cutoffs", "X,...", "report the fractions between these", values.numbers)
    add_switch(group, "--intervals", "whether to find confidence bounds (yes; for an image, no)")
    add_examples(
        parser,
        "export.txt --model decay --t X --v Real --imag Imaginary --json",
        "*.csv --model mine.py:growth --bounds 0.1 5 --summary results.csv",
        "echoes.nii.gz --model cpmg:1 --echo-spacing 0.01 --grid 40 --cutoffs 0.04 --maps maps",
    )
