"""Cut a program into stages whose weights fit a cap, where the fewest bytes cross."""

from dataclasses import dataclass

import numpy as np

from onnxtransform._backends import footprint as fp
from onnxtransform._backends.stream.costs import Costs
from onnxtransform._core.types import Array

_SESSION_BYTES = 96 * 1024
# Seconds to build a session, more for each node, and rates in bytes per second.
_SESSION_SECONDS, _NODE_SECONDS = 5e-4, 4e-5
_SESSION_RATE, _HOLD_RATE, _TILE_RATE = 5e8, 3e9, 5e9


@dataclass(frozen=True)
class Cutting:
    """A stage is a run of steps. A step is one native operation, or one session's run of others."""

    step_starts: Array
    """Each step's first operation, and the number of operations."""
    stage_starts: Array
    """Each stage's first step, and the number of steps."""
    tiled: Array
    """Per stage: whether it is one MatMul, whose weight is too large to hold."""
    held: Array
    """Per step: bytes while it is loaded."""
    loading: Array
    """Per step: further bytes while it loads."""
    load_seconds: Array

    @property
    def stage_ops(self) -> Array:
        """Each stage's first operation, and the number of operations."""
        return self.step_starts[self.stage_starts]

    def per_stage(self, per_step: Array, combine: np.ufunc = np.add) -> Array:
        return combine.reduceat(per_step, self.stage_starts[:-1])

    def working(self, costs: Costs) -> Array:
        """Per operation: the amounts alive. A session's inputs last until it returns."""
        step_of = np.repeat(self.step_starts[:-1], np.diff(self.step_starts))
        return (
            costs.working + costs.crossing[step_of] * (np.arange(len(step_of)) > step_of)[:, None]
        )


def cut(costs: Costs, cap: float) -> Cutting:
    count = len(costs.weight)
    # A session keeps the weights that it was given beside its own arrangement of them.
    held = costs.weight + np.where(costs.is_native, 0, costs.stored)
    tiled = costs.is_matmul & (held > cap)
    before = np.concatenate([[0], np.cumsum(held)])
    price = np.where(costs.may_cut, fp.at(costs.parked[:-1], 4), np.inf)
    stops = np.append(np.flatnonzero(tiled), count)
    allowed = np.append(np.flatnonzero(costs.may_cut), count)

    starts = [0]
    while (start := starts[-1]) < count:
        stop = int(stops[np.searchsorted(stops, start)])
        fits = int(np.searchsorted(before, before[start] + cap, "right")) - 1
        if stop == start or fits >= stop:
            starts.append(max(stop, start + 1))
            continue
        # Stages that are mostly empty would cost more in barriers than their cuts save.
        earliest = int(np.searchsorted(before, (2 * before[start] + before[fits]) / 3))
        window = price[max(earliest, start + 1) : fits + 1][::-1]
        if np.isfinite(window).any():
            starts.append(fits - int(window.argmin()))
        else:
            last = allowed[np.searchsorted(allowed, fits, "right") - 1]
            following = allowed[np.searchsorted(allowed, start, "right")]
            starts.append(min(int(max(last, following)), stop))

    natives = np.flatnonzero(costs.is_native)
    steps = np.unique(np.concatenate([starts, natives, natives + 1])).astype(np.intp)
    firsts = steps[:-1]
    session = ~costs.is_native[firsts]
    stored = np.add.reduceat(costs.stored, firsts)
    rate = np.where(session, _SESSION_RATE, np.where(tiled[firsts], _TILE_RATE, _HOLD_RATE))
    return Cutting(
        step_starts=steps,
        stage_starts=np.searchsorted(steps, starts),
        tiled=tiled[starts[:-1]],
        held=np.add.reduceat(held, firsts) + session * _SESSION_BYTES,
        loading=np.maximum.reduceat(costs.largest, firsts) * 2,
        load_seconds=stored / rate + session * (_SESSION_SECONDS + _NODE_SECONDS * np.diff(steps)),
    )
