"""`fastest study`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import fastest
from fastest._cli import output, values
from fastest._cli.equation import add_equation_options, build_model, described
from fastest._cli.options import (
    add_option,
    add_output_options,
    add_run_options,
)
from fastest._cli.settings import given, one_or_all, running


def add_options(parser: ArgumentParser) -> None:
    group = add_equation_options(parser, estimating=False)
    add_option(group, "--sigma", "S", "the noise level (1)", values.number, default=1.0)
    add_option(group, "--u0", "X,...", "initial values; a mode at 0 is left out", values.numbers)
    add_option(
        group, "--theta", "X,...", "the true drift, or prior to draw it (1)", _theta, default=[1.0]
    )
    text = "also estimate sigma, error or q; or assume another value, as in error=0"
    add_option(group, "--fit", "NAME,...", text, _changes, default={})
    group = parser.add_argument_group("the experiment")
    add_option(
        group, "--modes", "N,...", "one or more counts of modes", values.counts, required=True
    )
    add_option(group, "--replicates", "R", "how many paths (10000)", values.count)
    add_option(group, "--T", "T", "the paths' duration (1)", values.number)
    add_option(group, "--dt", "DT", "the time between samples (5e-5)", values.number)
    group.add_argument("--seed", "--rng", type=int, metavar="S", help="repeats a study (a new one)")
    group = add_run_options(parser)
    group.add_argument("--device", choices=("cpu", "cuda"), help="cuda is an NVIDIA GPU (cpu)")
    group = add_output_options(parser, "each replicate's estimate")
    add_option(group, "--save", "NPZ", "keep the result, for fastest.load", Path)


def _theta(text: str) -> list[float | str]:
    return [part if part == "prior" else values.number(part) for part in text.split(",")]


def _changes(text: str) -> dict[str, Any]:
    """How the model that is fitted differs from the one that is drawn."""
    changes = {}
    for name, _, value in (part.strip().partition("=") for part in text.split(",")):
        if name not in ("sigma", "error", "q"):
            raise ArgumentTypeError(f"{name!r} is none of sigma, error, q")
        changes[name] = values.number(value) if value else None
    return changes


def run(options: Namespace) -> output.Report:
    output.check_outputs(options)
    if options.replicates == 1:
        raise ValueError("--replicates must be at least 2, for a summary")
    model = build_model(options, max(options.modes))
    prior, modes = options.prior.distribution(), one_or_all(options.modes)
    experiment = given(options, "replicates", "T", "dt", "method", "device")
    if "prior" in options.theta and prior is None:
        raise ValueError("--theta prior needs a --prior that is not flat")
    theta = [prior if entry == "prior" else entry for entry in options.theta]
    fit = replace(model, **options.fit) if options.fit else None
    with running(options) as where:
        study = fastest.spde.study(
            model, one_or_all(theta), fit=fit, modes=modes, rng=options.seed, **experiment, **where
        )
    summary = study.summary(prior, level=options.level)
    _write(study, options)
    data = {
        "theta": one_or_all(options.theta),
        "replicates": len(study.mle),
        "method": study.method,
        "seed": study.seed,
        "information": study.information[0],
        "level": options.level,
        "prior": options.prior.text,
        **summary,
    }
    truth = ", ".join(entry if entry == "prior" else f"{entry:g}" for entry in options.theta)
    changes = options.fit.items()
    fitted = ", ".join(f"{name} unknown" if x is None else f"{name} = {x:g}" for name, x in changes)
    heading = [
        f"{len(study.mle):,} replicates, method {study.method}, seed {study.seed}",
        f"theta = {truth}, sigma = {options.sigma:g}, {described(options)}",
        *[f"fitted with {fitted}"] * bool(fitted),
        f"{output.percent(options.level)} intervals, prior {options.prior.text}; "
        "± is the Monte Carlo error",
    ]
    return output.Report(data, [*heading, "", repr(summary)])


def _write(study: "fastest.spde.Study", options: Namespace) -> None:
    if options.out:
        entries = ["_diffusivity", "_rate"] if options.reaction else [""]
        header = [
            "replicate",
            *(f"mle_{count}{entry}" for count in options.modes for entry in entries),
        ]
        table = study.mle.reshape(len(study.mle), -1)
        if "prior" in options.theta:
            header += [f"theta{entry}" for entry in entries]
            table = np.column_stack([table, study.theta])
        columns = (map(float, column) for column in table.T)
        output.write_csv(options.out, header, zip(range(len(table)), *columns, strict=True))
    if options.save:
        study.save(options.save)
    if options.plot:
        with output.figure(options.plot, columns=1 + options.reaction) as axes:
            for entry, ax in enumerate(axes[0]):
                fastest.plot.errors(study, entry=entry, ax=ax)
