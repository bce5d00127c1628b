"""Keep malloc's heap in check, by trimming it when the process has grown more than planned."""

from onnxtransform import _native
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._execution.scheduler.memory import PooledMemory
from onnxtransform._platform.resources import resident_bytes

HEAP_SLACK_BYTES = 2 * MIB


class HeapWatch:
    def __init__(self, pool: PooledMemory) -> None:
        self._pool = pool
        self.loaded_bytes = 0
        """What the loaded steps hold in the heap, which is no reason to trim it."""
        self._floor = self._trimmed = 0
        self._floor = self._growth()

    def _growth(self) -> int:
        return resident_bytes() - self._pool.nbytes - self.loaded_bytes - self._floor

    def check(self, allowed_bytes: float) -> None:
        """Trim the heap if it has grown by more than this since it was last trimmed."""
        if self._growth() > allowed_bytes + HEAP_SLACK_BYTES:
            self.trim()

    def trim(self, freed_bytes: int = 0) -> None:
        """What cannot be handed back is in use, and no longer counts as growth."""
        growth = max(self._growth(), freed_bytes, 0)
        _native.trim_heap(2 * growth)
        self._floor += self._growth()
        self._trimmed = max(self._trimmed, growth)

    def enter_call(self, allowed_bytes: float) -> None:
        """What earlier calls left in the heap counts against this one's allowance."""
        self._lower_floor()
        self.check(allowed_bytes)

    def enter_stage(self) -> None:
        self._trimmed = 0

    def leave_stage(self, allowed_bytes: float) -> None:
        """Each thread calls this, since the others cannot trim the top of its heap."""
        if self._trimmed:
            _native.trim_heap(2 * self._trimmed)
            self._lower_floor()
        self.check(allowed_bytes)

    def _lower_floor(self) -> None:
        self._floor += min(self._growth(), 0)
