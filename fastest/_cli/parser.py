"""The command line, and its help. Imports nothing heavy."""

import argparse
import os
import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

# For each command: what it does, the arguments that it needs, and an example
_COMMANDS = {
    "demo": ("run both estimators on made-up data, and draw them", "", "--out figures"),
    "fit": (
        "find the distribution behind measured curves",
        "FILE... --model NAME ",
        "echoes.csv --model decay --plot fit.png",
    ),
    "drift": (
        "estimate the drift from observed Fourier modes",
        "FILE ",
        "modes.csv --alpha 0 --sigma 1 --prior uniform:0,1.5",
    ),
    "study": (
        "simulate and estimate the drift many times over",
        "--modes N ",
        "--modes 2,4,20 --replicates 1000 --method ito --seed 1 --checkpoint saved",
    ),
    "compile": ("compile all kernels now, so that no later call waits", "", "--workers 4"),
}


class UsageError(Exception):
    """The command line itself is wrong."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(allow_abbrev=False, formatter_class=formatter, **settings)
        self._negative_number_matcher = re.compile(r"-[^-]")  # -1e-3 and -Im(Z) are no options.

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="fastest",
        description="Parameter distributions from aggregate data, and the drift of SPDEs.",
        epilog=_examples(*_COMMANDS),
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, needed, _) in _COMMANDS.items():
        usage = f"fastest {name} {needed}[options]"
        command = commands.add_parser(
            name, help=summary, usage=usage, description=summary, epilog=_examples(name)
        )
        if name in arguments[:1]:
            _add_options(name, command)
    options = parser.parse_args(arguments)
    if "files" in options:
        _reclaim_files(options)
    return options


def _add_options(name: str, parser: _Parser) -> None:
    """Only the chosen command's module is imported."""
    if name == "demo":
        parser.add_argument("--out", type=Path, default="fastest-demo", help="folder for figures")
    else:
        import_module(f"fastest._cli.{name}").add_options(parser)


def _examples(*commands: str) -> str:
    return "\n".join(["examples:", *(f"  fastest {n} {_COMMANDS[n][-1]}" for n in commands)])


def _reclaim_files(options: argparse.Namespace) -> None:
    """Take back the files that a list of columns swallowed, as in `--v 2 data.csv`."""
    if not options.files:
        for columns in (options.v, getattr(options, "imag", [])):
            while len(columns) > 1 and (columns[-1] == "-" or os.path.exists(columns[-1])):
                options.files.insert(0, columns.pop())
    if not options.files or (options.command == "drift" and len(options.files) > 1):
        many = "one FILE" if options.command == "drift" else "a FILE"
        raise UsageError(f"give {many}, or - for standard input, right after {options.command}")
