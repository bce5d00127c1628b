"""Cut a program into stages whose weights fit a cap, where the fewest bytes cross."""

import functools
from dataclasses import dataclass

import numpy as np

from onnxtransform._backends import footprint as fp
from onnxtransform._backends.stream.costs import Costs
from onnxtransform._core.types import Array

_SESSION_BYTES = 80 * 1024
# Freed blocks do not all fit the next tensors, and ONNX Runtime picks its own order of nodes.
_HEAP_FACTOR = 1.6
# Sessions that share a stage have no arena, and the holes that one leaves do not fit the next.
_SHARED_HEAP_FACTOR = 2.0
# Seconds to build a session, more for each node, and rates in bytes per second.
_SESSION_SECONDS, _NODE_SECONDS = 1e-3, 6e-5
_SESSION_RATE, _HOLD_RATE, _TILE_RATE = 3e8, 4e9, 8e9


@dataclass(frozen=True)
class Cutting:
    """A stage is a run of steps. A step is one native operation, or one session's run of others."""

    costs: Costs
    step_starts: Array
    """Each step's first operation, and the number of operations."""
    stage_starts: Array
    """Each stage's first step, and the number of steps."""
    tiled: Array
    """Per stage: whether it is one product, whose weight is too large to hold."""
    heavy: Array
    """Per step: whether it is a session with enough arithmetic to share among threads."""
    held: Array
    """Per step: bytes while it is loaded, without threads."""
    loading: Array
    """Per step: further bytes while it loads."""
    load_seconds: Array

    @property
    def stage_ops(self) -> Array:
        """Each stage's first operation, and the number of operations."""
        return self.step_starts[self.stage_starts]

    def per_stage(self, per_step: Array, combine: np.ufunc = np.add) -> Array:
        return combine.reduceat(per_step, self.stage_starts[:-1])

    @functools.cached_property
    def working(self) -> tuple[Array, Array]:
        """Per operation: the amounts alive in our own buffers, and in the heap."""
        costs = self.costs
        lives, starts = costs.lifetimes, self.step_starts
        made, used = (np.searchsorted(starts, each, "right") for each in (lives.first, lives.last))
        crosses = (made != used)[:, None]
        # What passes from step to step lasts from the start of the one to the end of the other.
        bounds = np.concatenate([[0], starts, [lives.steps + 1]])
        whole = lives._replace(first=bounds[made], last=bounds[used + 1] - 1)
        # Feeds are made in the heap, and so are a session's results until their shapes are known.
        fresh = np.append(~costs.is_native, True)[lives.first][:, None]
        brief = lives._replace(last=np.maximum(bounds[made + 1] - 1, 0))
        heap = lives.during(costs.amounts * ~crosses) * _HEAP_FACTOR
        native = costs.is_native[:, None]
        heap += brief.during(costs.amounts * crosses * fresh) + costs.scratch * ~native
        sessions = self.per_stage(~costs.is_native[starts[:-1]] * 1)
        shared = self.heavy & (sessions > 1).repeat(np.diff(self.stage_starts))
        heap[shared.repeat(np.diff(starts))] *= _SHARED_HEAP_FACTOR
        copies = np.add.reduceat(costs.copies, starts[:-1]).repeat(np.diff(starts), axis=0)
        return whole.during(costs.amounts * crosses) + costs.scratch * native + copies, heap


def cut(costs: Costs, cap: float) -> Cutting:
    count = len(costs.weight)
    held = costs.weight
    tiled = costs.is_product & (held > cap)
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
        costs=costs,
        step_starts=steps,
        stage_starts=np.searchsorted(steps, starts),
        tiled=tiled[starts[:-1]],
        heavy=session & np.logical_or.reduceat(costs.threaded, firsts),
        held=np.add.reduceat(held, firsts) + session * _SESSION_BYTES,
        loading=np.add.reduceat(costs.loading, firsts)
        + 2 * np.maximum.reduceat(costs.largest, firsts),
        load_seconds=stored / rate + session * (_SESSION_SECONDS + _NODE_SECONDS * np.diff(steps)),
    )
