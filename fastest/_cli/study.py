"""`fastest study`."""

from argparse import ArgumentParser, Namespace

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
    group = add_equation_options(parser)
    add_option(group, "--sigma", "S", "the noise level (1)", values.number, default=1.0)
    add_option(group, "--u0", "X,...", "initial values; a mode at 0 is left out", values.numbers)
    add_option(group, "--theta", "X", "the true drift (1)", values.number, default=1.0)
    group = parser.add_argument_group("the experiment")
    add_option(
        group, "--modes", "N,...", "one or more counts of modes", values.counts, required=True
    )
    add_option(group, "--replicates", "R", "how many paths (10000)", values.count)
    add_option(group, "--T", "T", "the paths' duration (1)", values.number)
    add_option(group, "--dt", "DT", "the step of the Ito sum (5e-5)", values.number)
    group.add_argument("--seed", "--rng", type=int, metavar="S", help="repeats a study (a new one)")
    group = add_run_options(parser)
    group.add_argument("--device", choices=("cpu", "cuda"), help="cuda is an NVIDIA GPU (cpu)")
    add_output_options(parser, "each replicate's estimate")


def run(options: Namespace) -> output.Report:
    output.check_outputs(options)
    if options.replicates == 1:
        raise ValueError("--replicates must be at least 2, for a summary")
    model = build_model(options, max(options.modes), options.sigma)
    prior, modes = options.prior.distribution(), one_or_all(options.modes)
    experiment = given(options, "replicates", "T", "dt", "method", "device")
    with running(options) as where:
        study = fastest.spde.study(
            model, options.theta, modes=modes, rng=options.seed, **experiment, **where
        )
    summary = study.summary(prior, level=options.level)
    if options.out:
        columns = (map(float, column) for column in study.mle.reshape(len(study.mle), -1).T)
        header = ["replicate", *(f"mle_{count}" for count in options.modes)]
        output.write_csv(options.out, header, zip(range(len(study.mle)), *columns, strict=True))
    if options.plot:
        with output.figure(options.plot) as axes:
            fastest.plot.errors(study, ax=axes[0, 0])
    data = {
        "theta": study.theta,
        "replicates": len(study.mle),
        "method": study.method,
        "seed": study.seed,
        "information": study.information[0],
        "level": options.level,
        "prior": options.prior.text,
        **summary,
    }
    heading = [
        f"{len(study.mle):,} replicates, method {study.method}, seed {study.seed}",
        f"theta = {study.theta:g}, sigma = {options.sigma:g}, {described(options)}",
        f"{output.percent(options.level)} intervals, prior {options.prior.text}; "
        "± is the Monte Carlo error",
    ]
    return output.Report(data, [*heading, "", repr(summary)])
