"""What the runtime lends to the steps that one worker runs during one call."""

from collections.abc import Callable
from typing import Any

from onnxtransform import _native
from onnxtransform._execution.scheduler.memory import Memory
from onnxtransform._execution.scheduler.profiler import Profiler
from onnxtransform._execution.scheduler.workers import C, Cancellation, T


class Workspace:
    def __init__(
        self,
        memory: Memory,
        threads: int,
        cancellation: Cancellation | None,
        profiler: Profiler | None,
    ) -> None:
        """A call that is too short to be worth interrupting has no ``cancellation``."""
        self.memory, self.threads = memory, threads
        self.cancellation, self.profiler = cancellation, profiler
        self._made: dict[object, Any] = {}

    def cancellable(self, make: Callable[..., C], *arguments: Any) -> C:
        """Call ``make`` once for this workspace. Its result is cancelled along with the call."""
        if make not in self._made:
            made = make(*arguments)
            self._made[make] = self.cancellation.watch(made) if self.cancellation else made
        return self._made[make]  # type: ignore[no-any-return]

    def kept(self, owner: object, make: Callable[[], T]) -> T:
        """Give the state that a step keeps from one of this worker's batches to the next."""
        if owner not in self._made:
            self._made[owner] = make()
        return self._made[owner]  # type: ignore[no-any-return]

    @property
    def pool(self) -> _native.ThreadPool:
        """The threads for native kernels. They start on first use."""
        return self.cancellable(_native.ThreadPool, self.threads)
