"""Fitting many curves, a chunk at a time."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastest import _run
from fastest.pmf._fitting.domain import visible_ranges
from fastest.pmf._fitting.estimate import Estimates, estimate, is_iterated
from fastest.pmf._fitting.forward import TURN, Values
from fastest.pmf._fitting.noise import checked_noise
from fastest.pmf._fitting.setup import Options, Setup, prepare, require_usable


@dataclass(frozen=True)
class Task:
    """Fits a chunk of items. An item is a curve, stacked with its own sigma if it has one."""

    setup: Setup
    options: Options | None  # None if every curve has the gaps that the setup was made for.

    def __call__(self, items: Values) -> dict[str, NDArray[Any]]:
        parts, errors = [], [""] * len(items)
        data = self.setup.cut(items[:, 0])
        sharing = items.shape[1] == 1 and not is_iterated(self.setup, data)
        together = np.flatnonzero(np.isfinite(data).all(axis=1) & sharing)
        try:
            if len(together):
                require_usable(data[together])
                parts.append(estimate(self.setup, data[together]))
        except Exception:  # Which of them failed, and why, comes out below.
            together = together[:0]
        alone = np.delete(np.arange(len(items)), together)
        for k in alone:
            try:
                require_usable(items[k, 0])
                setup = self.setup_for(items[k])
                parts.append(estimate(setup, setup.cut(items[k, :1])))
            except Exception as error:  # The model is the user's, and may raise anything.
                parts.append(self._failure())
                errors[k] = f"{type(error).__name__}: {error}"
        order = np.argsort(np.append(together, alone))
        arrays = {**_joined(parts).take(order)._asdict(), "errors": np.array(errors)}
        if not self.setup.smoother:
            del arrays["smoothing"]
        return arrays

    def run(
        self, items: Values, identity: Any = dict, **how: Any
    ) -> tuple[Estimates, NDArray[np.object_]]:
        """All the estimates, and the errors. `identity` and `how` are as for `_run.run`."""
        chunk = self._chunk(items)
        task: Callable[[Values], dict[str, NDArray[Any]]] = self
        if how["workers"] is None and how.get("executor") is None:
            task = partial(self._in_turns, threading.RLock())  # A model may itself fit.
        parts = _run.run(task, len(items), chunk=chunk, identity=identity, items=items, **how)
        return collected(one.arrays for one in parts)

    def _in_turns(self, lock: Any, items: Values) -> dict[str, NDArray[Any]]:
        token = TURN.set(lock)
        try:
            return self(items)
        finally:
            TURN.reset(token)

    def _chunk(self, items: Values) -> int:
        """Curves for some hundredths of a second. It depends on the job alone, as results must."""
        setup = self.setup
        work = setup.forward.size + 100
        if setup.scan:
            work *= 20 ** (len(setup.box.log) - 1)
        else:
            work *= 1 + len(setup.nodes) // 1000
        if is_iterated(setup, items) or setup.moments or items.shape[1] > 1:
            work *= 10
        if setup.smoother:
            work *= (10 if setup.smoother.weight is not None else 30) ** len(setup.box.log)
        return min(max(40_000 // work, 1), 128)

    def setup_for(self, item: Values) -> Setup:
        """The shared one, but for the item's own sigma, and default bounds that its gaps change."""
        if self.options is None:
            return self.setup
        setup, seen = self.setup, ~np.isnan(item[0])
        model, t = setup.forward.model, setup.forward.t
        movable = setup.default_bounds and not seen.all()
        if movable and tuple(visible_ranges(model, t, seen).values()) != setup.box.bounds:
            setup = prepare(model, t, seen, self.options)
        if len(item) == 1:
            return setup
        noise = checked_noise(self.options.noise, item[1].real, seen.shape, seen.ravel())
        given, noise = noise.given(seen.shape), noise.restricted(setup.forward.needed)
        return setup.but(noise=noise, given_sigma=given, many=False)

    def _failure(self) -> Estimates:
        smoother = self.setup.smoother
        unknown = Estimates(*[np.full(1, np.nan)] * len(Estimates._fields))
        return unknown._replace(
            sizes=np.zeros(1, np.int64),
            coefficients=np.full((1, self.setup.baseline.count), np.nan),
            converged=np.zeros(1, bool),
            evaluations=np.zeros(1, np.int64),
            smoothing=np.full((1, smoother.width if smoother else 0), np.nan),
            nodes=np.empty((0, len(self.setup.box.log))),
            weights=np.empty(0),
            places=np.empty(0, np.int64),
        )


def collected(parts: Iterable[_run.Arrays]) -> tuple[Estimates, NDArray[np.object_]]:
    """The estimates and the errors in a task's output for consecutive chunks."""
    arrays = [{"smoothing": np.empty((len(one["errors"]), 0)), **one} for one in parts]
    found = _joined(Estimates(*(one[name] for name in Estimates._fields)) for one in arrays)
    return found, np.concatenate([one["errors"].astype(object) for one in arrays])


def _joined(parts: Iterable[Estimates]) -> Estimates:
    return Estimates(*map(np.concatenate, zip(*parts, strict=True)))
