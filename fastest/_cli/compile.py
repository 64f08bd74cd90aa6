"""Fill the cache of kernels, as for a container or a cluster."""

from argparse import ArgumentParser

from fastest._cli import values


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--workers", metavar="N", type=values.count, help="processes (all cores)")


def run_compile(workers: int | None) -> None:
    from fastest._kernels.ahead import compile_all  # Here, so that --help does not wait for Numba
    from fastest._run import thread_count

    print(f"All {compile_all(thread_count(workers))} kernels are compiled for this kind of CPU.")
