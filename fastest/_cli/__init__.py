"""The `fastest` command. It only parses, calls the library and presents.

The commands reach `fastest.pmf` and `fastest.spde` through the lazy package, and only once their
input is checked, so that a mistake does not wait for Numba.
"""

import gc
import io
import os
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module

from fastest._cli.parser import UsageError, parse

# How the library's messages spell an option, as in decimal=',' or modes=3
_KEYWORD = re.compile(r"\b(block|decimal|device|method|modes|sigma)=(?:'([^']*)'|(\d+|None))")
_PHRASES = {
    "log=False": "--no-log",
    "check=False": "--no-check",
    "vectorized=False": "--no-vectorized",
    "see the option `vectorized`": "for one at a time, pass --no-vectorized",
    "sigma=None in the model": "sigma=None",
    "missing=": "--missing ",
    "rng must": "--seed must",
    "; pass -v": "; negate that column, or give --imag if the signal is not phased",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    if arguments is None:  # The process is ours. Numba's import would spend much of its time in gc.
        gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that the console lacks
    try:
        return _run(parse(arguments))
    except UsageError as error:
        return _fail(str(error), 2)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or exit would flush again.
        return 141
    except Exception as error:
        return _fail(_explained(error), 1)


def _run(options: Namespace) -> int:
    # Imported here, so that --help waits for neither NumPy nor Numba.
    command = import_module(f"fastest._cli.{options.command}")
    if options.command == "demo":
        command.run_demo(options.out)
        return 0
    # What a user's model prints must not get into the JSON.
    with redirect_stdout(sys.stderr), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", RuntimeWarning)
        report = command.run(options)
    notes = dict.fromkeys([*report.notes, *(str(warning.message) for warning in caught)])
    report.show([_in_command_terms(note) for note in notes], as_json=options.json)
    return _fail(report.failure, 1) if report.failure else 0


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    expected = isinstance(error, ValueError | TypeError | RuntimeError | OSError)
    return str(error) if expected else f"{type(error).__name__}: {error}"


def _in_command_terms(message: str) -> str:
    def option(match: re.Match[str]) -> str:
        return f"--{match[1]} {'fit' if match[3] == 'None' else match[2] or match[3]}"

    for phrase, ours in _PHRASES.items():
        message = message.replace(phrase, ours)
    return _KEYWORD.sub(option, " ".join(message.splitlines()))


def _fail(message: str, status: int) -> int:
    print(f"fastest: {_in_command_terms(message)}", file=sys.stderr)
    return status
