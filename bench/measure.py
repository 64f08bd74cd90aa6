"""Measure one table, and print it as JSON. `python -m bench` runs this for each."""

import json
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import asdict
from importlib import import_module

from bench import suites
from bench.harness import Table


def tables() -> dict[str, Callable[[], Table]]:
    found = {}
    for suite in pkgutil.iter_modules(suites.__path__):
        try:
            found |= import_module(f"bench.suites.{suite.name}").TABLES
        except Exception as failure:  # The other suites' tables can still be measured.
            print(f"bench.suites.{suite.name} cannot be imported: {failure!r}", file=sys.stderr)
    return found


if __name__ == "__main__":
    print(f"\n{json.dumps(asdict(tables()[sys.argv[1]]()))}")
