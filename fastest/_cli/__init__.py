"""The `fastest` command. It only parses, calls the library and presents.

The commands reach `fastest.pmf` and `fastest.spde` through the lazy package, and only once their
input is checked, so that a mistake does not wait for Numba.
"""

import gc
import io
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module

from fastest._cli.messages import explained, in_command_terms
from fastest._cli.parser import UsageError, parse


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    if arguments is None:  # The process is ours. Numba's import would spend much of its time in gc.
        gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that the console lacks
    options = Namespace()
    try:
        options = parse(sys.argv[1:] if arguments is None else arguments)
        return _run(options)
    except UsageError as error:
        return _fail(str(error), 2)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or exit would flush again.
        return 141
    except Exception as error:
        return _fail(in_command_terms(explained(error), options), 1)


def _run(options: Namespace) -> int:
    # Imported here, so that --help waits for neither NumPy nor Numba.
    command = import_module(f"fastest._cli.{options.command}")
    if options.command == "demo":
        command.run_demo(options.out)
        return 0
    if options.command == "compile":
        command.run_compile(options.workers)
        return 0
    # What a user's model prints must not get into the JSON.
    with redirect_stdout(sys.stderr), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", RuntimeWarning)
        report = command.run(options)
    notes = dict.fromkeys([*report.notes, *(str(warning.message) for warning in caught)])
    report.show([in_command_terms(note, options) for note in notes], as_json=options.json)
    return _fail(in_command_terms(report.failure, options), 1) if report.failure else 0


def _fail(message: str, status: int) -> int:
    print(f"fastest: {message}", file=sys.stderr)
    return status
