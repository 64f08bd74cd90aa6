"""`fastest study`."""

from argparse import Namespace

import fastest
from fastest._cli import output
from fastest._cli.equation import build_model, described
from fastest._cli.settings import given, one_or_all, running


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
