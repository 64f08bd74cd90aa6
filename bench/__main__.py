"""Run benchmarks and print their tables."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

from bench.harness import QUICK, Table
from bench.measure import tables

PAGE = Path(__file__).resolve().parents[1] / "docs" / "benchmarks.md"
_MOST_SECONDS = 180  # For a table of the page, so that one that hangs does not stop the rest
_SLOW_BLAS = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"  # Settings that would hold the rivals back


def main() -> None:
    published = re.findall(r"<!-- table (\S+) -->", PAGE.read_text("utf-8"))
    others = [name for name in tables() if name not in published]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help=f"default: those of the page, {', '.join(published)}; also {', '.join(others)}",
    )
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    modes.add_argument("--quick", action="store_true", help="time briefly, by CPU time")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*published, *others}:
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}")

    machine = f"Measured on {_machine()}.\n"
    if arguments.write and not arguments.names:
        _write("machine", machine)
    # A single table may be measured again on another machine than the rest of the page.
    elsewhere = "" if f"<!-- machine -->\n{machine}" in PAGE.read_text("utf-8") else f"\n{machine}"

    failed = []
    for name in arguments.names or published:
        start = time.perf_counter()
        try:
            table = _measure(name, arguments.quick, _MOST_SECONDS if name in published else None)
        except subprocess.SubprocessError as failure:
            print(f"{name}: {failure}\n", file=sys.stderr)
            failed.append(name)
            continue
        print(
            f"{table.markdown()}\n`{name}` took {time.perf_counter() - start:.0f} s.\n", flush=True
        )
        if arguments.write and name in published:
            _write(f"table {name}", table.without_targets().markdown() + elsewhere)
    if failed:
        raise SystemExit(f"These failed, and the page keeps what it had: {' '.join(failed)}")


def _measure(name: str, quick: bool, timeout: float | None) -> Table:
    """In a process of its own, so that no rival's threads or crash can reach another table."""
    settings = {key: value for key, value in os.environ.items() if key not in _SLOW_BLAS}
    settings[QUICK] = "1" if quick else ""
    command = [sys.executable, "-m", "bench.measure", name]
    output = subprocess.check_output(command, env=settings, timeout=timeout)
    return Table(**json.loads(output.splitlines()[-1]))  # Some rivals print.


def _machine() -> str:
    from llvmlite import binding

    from fastest._run import thread_count

    features = binding.get_host_cpu_features()
    vectors = "AVX-512" if features.get("avx512f") else "AVX2" if features.get("avx2") else "no AVX"
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", "scipy"))
    return (
        f"{thread_count(None)} {binding.get_host_cpu_name()} cores ({vectors}), "
        f"Python {platform.python_version()}, {libraries}"
    )


def _write(marker: str, text: str) -> None:
    """Replace what stands on the page between this marker and its end."""
    block = f"<!-- {marker} -->\n{text}<!-- end -->"
    pattern = rf"(?s)<!-- {marker} -->\n.*?<!-- end -->"
    PAGE.write_text(re.sub(pattern, lambda _: block, PAGE.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
