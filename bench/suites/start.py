"""What a new process waits for: imports, compilation and the cache."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.harness import Table, clock

SPDE = "from fastest import spde; model = spde.heat(20); "
PMF = (
    "import numpy as np; from fastest import pmf; t = np.geomspace(0.1, 100, 200); "
    "v = np.exp(-t / 4) + np.random.default_rng(0).normal(0, 0.01, 200); "
)
PROGRAMS = {
    "Python with NumPy and Numba, for scale": "import numba",
    "`simulate` and `estimate`": SPDE + "spde.estimate(model, spde.simulate(model, 1))",
    "an Itô study": SPDE + "spde.study(model, 1, replicates=2, method='ito')",
    "a posterior's mean and interval": SPDE + "p = spde.Posterior(1, 17); p.mean(), p.interval()",
    "`fit` and `interval`": PMF + "pmf.fit(pmf.models.decay, t, v).interval(np.log)",
    "an ODE model": PMF + "pmf.models.ode(lambda t, y, k: (-k * y[0],), [1.0])(t, 0.5)",
    "`fastest demo`": "from fastest._cli import main; raise SystemExit(main(['demo']))",
}


def start() -> Table:
    rows = []
    for name, program in PROGRAMS.items():
        with tempfile.TemporaryDirectory() as folder:
            cold, *warm = (_run(program, folder) for _ in range(3))
        rows.append([name, clock(cold), clock(min(warm))])
    return Table(
        "A new process",
        "The whole life of a process that makes one small call, imports included. A cold cache is "
        "met once after each installation.",
        rows,
        ("Program", "Cold cache", "Warm cache"),
    )


def _run(program: str, folder: str) -> float:
    settings = {"NUMBA_CACHE_DIR": folder, "PYTHONPATH": str(Path(__file__).parents[2])}
    begun = time.perf_counter()
    subprocess.check_output([sys.executable, "-c", program], cwd=folder, env=os.environ | settings)
    return time.perf_counter() - begun


TABLES = {"start": start}
