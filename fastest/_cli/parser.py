"""The commands' options and help. Imports nothing heavy."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from fastest._cli import values

_EXAMPLES = {
    "demo": ["--out figures"],
    "fit": [
        "echoes.csv --model decay --plot fit.png",
        "export.txt --model decay --t X --v Real --imag Imaginary --json",
        "*.csv --model mine.py:growth --bounds 0.1 5 --out atoms.csv",
    ],
    "drift": ["modes.csv --alpha 0 --sigma 1 --prior uniform:0,1.5"],
    "study": ["--modes 2,4,20 --replicates 1000 --method ito --seed 1 --checkpoint saved"],
}

_Group: TypeAlias = "argparse._ActionsContainer"


class UsageError(Exception):
    """The command line itself is wrong."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(allow_abbrev=False, formatter_class=formatter, **settings)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # Or -1e-3 would be an option.

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="fastest",
        description="Parameter distributions from aggregate data, and the drift of bilinear SPDEs.",
        epilog=_examples(*_EXAMPLES, most=1),
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, files, add_options in [
        ("demo", "run both estimators on made-up data, and draw them", "", _demo),
        ("fit", "find the distribution behind measured curves", "FILE... --model NAME ", _fit),
        ("drift", "estimate the drift from observed Fourier modes", "FILE ", _drift),
        ("study", "simulate and estimate the drift many times over", "--modes N ", _study),
    ]:
        texts: dict[str, Any] = {"description": summary, "epilog": _examples(name)}
        usage = f"fastest {name} {files}[options]"
        add_options(commands.add_parser(name, help=summary, usage=usage, **texts))
    options = parser.parse_args(arguments)
    if "files" in options:
        _reclaim_files(options)
    return options


def _examples(*commands: str, most: int | None = None) -> str:
    lines = [f"  fastest {name} {rest}" for name in commands for rest in _EXAMPLES[name][:most]]
    return "\n".join(["examples:", *lines])


def _reclaim_files(options: argparse.Namespace) -> None:
    """Take back the files that a list of columns swallowed, as in `--v 2 data.csv`."""
    for columns in [] if options.files else [options.v, getattr(options, "imag", [])]:
        while len(columns) > 1 and (columns[-1] == "-" or os.path.exists(columns[-1])):
            options.files.insert(0, columns.pop())
    if not options.files or (options.command == "drift" and len(options.files) > 1):
        many = "one FILE" if options.command == "drift" else "a FILE"
        raise UsageError(f"give {many}, or - for standard input, right after {options.command}")


def _demo(parser: _Parser) -> None:
    parser.add_argument("--out", type=Path, default=Path("fastest-demo"), help="folder for figures")


def _fit(parser: _Parser) -> None:
    group = _file_options(parser)
    _option(group, "--t", "COL", "the regressor; repeat for several", action="append", default=[])
    _columns(group, "--v", "the data; several, or a range such as 2-9, make a batch")
    group.add_argument("--pool", action="store_true", help="fit the --v as replicates of one curve")
    _columns(group, "--imag", "the imaginary part of each --v")
    _option(group, "--sigma-column", "COL", "the noise's standard deviation at each point")
    _pair(group, "--t-range", "use only the rows with t in this range")

    group = parser.add_argument_group("the model")
    _option(group, "--model", "NAME", values.MODEL_FORMS, values.model, required=True)
    _pair(group, "--bounds", "once for each parameter; the first three need none", action="append")
    _switch(group, "--log", "whether the parameters' axes are logarithmic")
    _option(group, "--log-axes", "K,...", "only these parameters', counted from 1", values.counts)
    _option(group, "--grid", "M,...", "regular nodes instead of adaptive ones", values.counts)
    _option(group, "--nodes", "X,...", "these nodes of one parameter instead", values.numbers)
    _option(group, "--smoothing", "W", "a density: its weight, or auto", values.number_or("auto"))
    _option(group, "--scale", "X", "a number, or fit", values.number_or("fit"))
    _option(group, "--baseline", "X", "a constant, or fit", values.number_or("fit"))
    _option(group, "--sigma", "S", "the noise's standard deviation (estimated)", values.number)
    noises = ("absolute", "relative", "poisson")
    group.add_argument("--noise", choices=noises, help="how it grows with the mean (absolute)")
    _switch(group, "--vectorized", "whether the model takes arrays of parameters (it does)")
    group.add_argument("--solver", choices=("auto", "osqp", "active-set"), help="for fixed nodes")

    _run_options(parser)
    group = _output_options(parser, "the nodes and their weights")
    _switch(group, "--intervals", "whether to bound the mean, which takes longer (yes)")
    parser.set_defaults(intervals=True)


def _drift(parser: _Parser) -> None:
    group = _file_options(parser)
    _option(group, "--t", "COL", "the time (the first)", action="append", default=[])
    _columns(group, "--v", "the modes in order, or a range such as 2-21 (all after the time)")
    group = _equation_options(parser)
    _option(group, "--sigma", "S", "the noise level, or fit (fit)", values.number_or("fit"))
    _option(group, "--modes", "N,...", "use only so many leading modes", values.counts)
    _switch(group, "--check", "whether to refuse data that contradict the model (yes)")
    _option(group, "--workers", "N", "threads (all cores)", values.count)
    _output_options(parser, "the estimates")


def _study(parser: _Parser) -> None:
    group = _equation_options(parser)
    _option(group, "--sigma", "S", "the noise level (1)", values.number, default=1.0)
    _option(group, "--u0", "X,...", "initial values; a mode at 0 is left out", values.numbers)
    _option(group, "--theta", "X", "the true drift (1)", values.number, default=1.0)
    group = parser.add_argument_group("the experiment")
    _option(group, "--modes", "N,...", "one or more counts of modes", values.counts, required=True)
    _option(group, "--replicates", "R", "how many paths (10000)", values.count)
    _option(group, "--T", "T", "the paths' duration (1)", values.number)
    _option(group, "--dt", "DT", "the step of the Ito sum (5e-5)", values.number)
    group.add_argument("--seed", "--rng", type=int, metavar="S", help="repeats a study (a new one)")
    group = _run_options(parser)
    group.add_argument("--device", choices=("cpu", "cuda"), help="cuda is an NVIDIA GPU (cpu)")
    _output_options(parser, "each replicate's estimate")


def _file_options(parser: _Parser) -> _Group:
    group = parser.add_argument_group("the table", "A column is named, or counted from 1.")
    _option(group, "files", "FILE", "text or .npy; - is standard input", nargs="*")
    _option(group, "--encoding", "NAME", "if it is not UTF-8, UTF-16 or Latin-1")
    _option(group, "--decimal", "MARK", "'.' or ',', if 1,234 could be either", choices=(".", ","))
    _option(group, "--block", "K", "which block of numbers to read (the first)", values.count)
    _option(
        group, "--missing", "TEXT", "a cell with no value, as '<LOQ'; repeatable", action="append"
    )
    return group


def _equation_options(parser: _Parser) -> _Group:
    group = parser.add_argument_group(
        "the model", "du_k + (nu_k + theta mu_k) u_k dt = sigma q_k u_k dw_k"
    )
    weights = group.add_mutually_exclusive_group()
    _option(weights, "--alpha", "A", "q_k = k^A (0)", values.number, default=0.0)
    _option(weights, "--q", "X,...", "q_k: one for all modes, or one for each", values.numbers)
    _option(group, "--mu", "X,...", "mu_k likewise (k^2, the heat equation)", values.numbers)
    _option(group, "--nu", "X,...", "nu_k likewise (0)", values.numbers)
    group.add_argument("--method", choices=("exact", "ito"), help="ito is the biased sum (exact)")
    priors = f"on theta > 0: {values.PRIOR_FORMS} (flat)"
    _option(group, "--prior", "SPEC", priors, values.prior, default="flat")
    return group


def _run_options(parser: _Parser) -> _Group:
    group = parser.add_argument_group("large runs")
    _option(group, "--workers", "N", "threads (all cores)", values.count)
    _option(group, "--checkpoint", "DIR", "keep finished work here, and resume from it", Path)
    _option(group, "--scheduler", "ADDRESS", "run on this Dask scheduler's workers")
    _switch(group, "--progress", "whether to show a bar (on a terminal)")
    return group


def _output_options(parser: _Parser, rows: str) -> _Group:
    group = parser.add_argument_group("output")
    _option(group, "--level", "P", "of the intervals (0.95)", values.level, default=0.95)
    group.add_argument("--json", action="store_true", help="print one JSON object, not a summary")
    _option(group, "--out", "CSV", f"write {rows}", Path)
    _option(group, "--plot", "PNG", "draw the result; also .pdf or .svg", Path)
    return group


def _option(
    group: _Group, name: str, metavar: str, text: str, kind: Any = str, **more: Any
) -> None:
    group.add_argument(name, type=kind, metavar=metavar, help=text, **more)


def _columns(group: _Group, name: str, text: str) -> None:
    _option(group, name, "COL", text, action="extend", nargs="+", default=[])


def _pair(group: _Group, name: str, text: str, **more: Any) -> None:
    group.add_argument(
        name, type=values.number, nargs=2, metavar=("LOW", "HIGH"), help=text, **more
    )


def _switch(group: _Group, name: str, text: str) -> None:
    group.add_argument(name, action=argparse.BooleanOptionalAction, help=text)
