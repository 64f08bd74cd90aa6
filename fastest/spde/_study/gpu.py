"""A study's task on an NVIDIA GPU: the same items as on the CPU, in larger chunks."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from fastest._kernels.spde.stream import GROUP
from fastest._run import Arrays
from fastest._types import Floats
from fastest.spde._simulate import stream_key
from fastest.spde._study.experiment import ExactTask, ItoTask

_DRAWS_PER_LAUNCH = 2**31
_VALUES_PER_LAUNCH = 2**21
_AGREEMENT = 1e-11


@dataclass(frozen=True)
class GpuTask:
    on_cpu: ExactTask | ItoTask

    @property
    def tiles(self) -> int:
        return self.on_cpu.tiles

    @property
    def chunk(self) -> int:
        task = self.on_cpu
        return max(
            GROUP, min(_DRAWS_PER_LAUNCH // task.draws, _VALUES_PER_LAUNCH // task.stops.size)
        )

    def __call__(self, start: int, stop: int) -> Arrays:
        require_gpu()  # Here too, for the workers of an executor
        return {"sums": _sums(self.on_cpu, start, stop)}


def require_gpu() -> None:
    """Give this thread a GPU that agrees with the CPU, or raise."""
    try:
        from fastest._kernels.spde import gpu

        absence = gpu.absence()
    except ImportError as error:
        absence = str(error)
    if absence:
        raise RuntimeError(
            "`device='cuda'` needs an NVIDIA GPU, its driver, and this package's cuda extra "
            f"(pip install '.[cuda]' in a clone). {absence}"
        )
    _compare_with_cpu(gpu.current())


@cache
def _compare_with_cpu(device: int) -> None:
    """On a tiny study of each kind, once for each GPU."""
    key, stops = stream_key(0), np.array([1, 4])
    # Each form of `growth`
    terms = np.array([[100, 0, 0.005], [10, 0, 0.1], [1, -0.1, 0.3], [1, -0.5, 1]])
    for task in (ItoTask(key, terms, stops, steps=50), ExactTask(key, np.ones(4), stops)):
        difference = np.abs(_sums(task, 0, 7) - task(0, 7)["sums"]).max()
        if not difference <= _AGREEMENT:
            raise RuntimeError(
                f"the GPU differs from the CPU by {difference:.1g} on a test study, so it will not "
                "be used; check its driver and the CUDA libraries, or use `device='cpu'`"
            )


def _sums(task: ExactTask | ItoTask, start: int, stop: int) -> Floats:
    from fastest._kernels.spde import gpu

    if isinstance(task, ExactTask):
        return task.sums(start, stop, partial(gpu.launch, gpu.endpoint_sums, task.draws))
    distinct = range(start, min(stop, start + task.tiles))
    tiles = np.array([task.bounds(item % task.tiles) for item in distinct]).reshape(-1, 4)
    out = np.empty((stop - start, task.stops.size))
    arguments = task.key, start, task.tiles, tiles, task.terms, task.stops
    gpu.launch(gpu.ito_sums, task.draws // GROUP, *arguments, out=out)
    return out
