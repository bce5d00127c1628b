"""Load and unload the steps of plans, and keep some of them from call to call."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, TypeVar

from onnxtransform import _native
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._execution.scheduler.heap import HEAP_SLACK_BYTES, HeapWatch
from onnxtransform._execution.scheduler.memory import PooledMemory
from onnxtransform._execution.scheduler.plan import Plan, PlannedStep
from onnxtransform._execution.scheduler.step import Setup, Step
from onnxtransform._execution.scheduler.workspace import Workspace

_READ_AHEAD_BYTES = 256 * MIB
T = TypeVar("T")
_Key = tuple[Step[Any], Setup]


class _Entry(NamedTuple):
    loaded: Any
    pool_bytes: float
    heap_bytes: int
    """The size of the weights that were read into the heap."""


class Loader:
    """Only the call that holds the runner's lock may load or unload."""

    def __init__(self, pool: PooledMemory, heap: HeapWatch) -> None:
        self.pool, self.heap = pool, heap
        self._entries: dict[_Key, _Entry] = {}
        self.derived: dict[object, Any] = {}
        """What ``derive`` has made. It holds steps, so it goes when any is unloaded."""
        self._unloads = 0

    def derive(self, key: object, make: Callable[[], T]) -> T:
        """Make something that holds loaded steps, and keep it. This needs no lock."""
        unloads = self._unloads
        self.derived[key] = made = make()
        if self._unloads != unloads:
            self.derived.pop(key, None)
        return made

    def loaded(self, steps: Iterable[PlannedStep]) -> list[Any]:
        """Give what loading returned for each step. Raises KeyError if one is not loaded."""
        return [self._entries[each.step, each.setup].loaded for each in steps]

    def loaded_anyhow(self, steps: Iterable[PlannedStep]) -> list[Any]:
        """The same for steps of a resident plan, which may be loaded for any number of threads."""
        entries = self._entries.copy()
        resident = {step: each.loaded for (step, setup), each in entries.items() if setup.resident}
        return [resident[each.step] for each in steps]

    def load(self, steps: Sequence[PlannedStep], work: Workspace, pool_bytes: float = 0) -> None:
        """Load the missing steps, and let the pool hold ``pool_bytes`` beside weights."""
        missing = [each for each in steps if (each.step, each.setup) not in self._entries]
        self.pool.set_limit(pool_bytes + self.pool.weight_bytes + sum(map(_pool_bytes, missing)))
        for each in missing:
            if work.cancellation:
                work.cancellation.check()
            into_heap = (
                0 if each.cost.weights.pooled else sum(length for *_, length in each.step.ranges)
            )
            if _disturbs_heap(into_heap):
                self.pool.free_idle_pages()  # loading takes the place of the stage's tensors
            timed = work.profiler if each.cost.weights.held and not each.setup.resident else None
            with timed.timing("load weights", "load", work.threads) if timed else nullcontext():
                loaded = each.step.load(each.setup, work)
            self._entries[each.step, each.setup] = _Entry(loaded, _pool_bytes(each), into_heap)
            self.pool.weight_bytes += _pool_bytes(each)
            self.heap.loaded_bytes += 2 * into_heap
            if _disturbs_heap(into_heap):
                _native.trim_heap(3 * into_heap)

    def unload(self, steps: Iterable[PlannedStep], work: Workspace) -> None:
        self._unload(
            [key for each in steps if (key := (each.step, each.setup)) in self._entries], work
        )

    def keep_only(self, plan: Plan | None, work: Workspace) -> None:
        """Unload all that this plan does not keep."""
        stages = plan.stages if plan else ()
        kept = {each.step: each.setup for stage in stages for each in stage.steps if each.kept}
        any_setup = plan is not None and plan.keeps_other_setups
        others = [
            (step, setup)
            for step, setup in self._entries
            if step not in kept or not (any_setup or kept[step] == setup)
        ]
        self._unload(others, work)

    def _unload(self, keys: list[_Key], work: Workspace) -> None:
        freed = sum(self._entries[key].heap_bytes for key in keys)
        self.pool.weight_bytes -= sum(self._entries[key].pool_bytes for key in keys)
        for step, setup in keys:
            step.unload(self._entries.pop((step, setup)).loaded, work)
        if keys:
            self._unloads += 1
            self.derived.clear()
        self.heap.loaded_bytes -= 2 * freed
        if _disturbs_heap(freed):
            _native.trim_heap(3 * freed)

    @contextmanager
    def reading_ahead(self, plan: Plan) -> Iterator[None]:
        """Meanwhile, a thread brings the weights that a wave will read into the page cache."""
        steps = (each for stage in plan.stages for each in stage.steps)
        missing = (each.step for each in steps if (each.step, each.setup) not in self._entries)
        if not (ranges := tuple(part for step in missing for part in step.ranges)):
            yield
            return
        thread = _native.ReadAhead(ranges, _READ_AHEAD_BYTES)
        try:
            yield
        finally:
            thread.stop()


def _pool_bytes(planned: PlannedStep) -> float:
    weights = planned.cost.weights
    return weights.held if weights.pooled and not planned.setup.tiled else 0


def _disturbs_heap(weight_bytes: int) -> bool:
    """Loading or freeing weights in the heap leaves a few copies of them behind there."""
    return weight_bytes > HEAP_SLACK_BYTES / 4
