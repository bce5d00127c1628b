"""What a backend offers to the layers above, which cannot tell which one is running."""

from collections.abc import Iterable
from typing import Any, Protocol

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.byte_sizes import MIB, format_bytes
from onnxtransform._core.report import Section

RUNTIME_BYTES = 28 * MIB
"""What ONNX Runtime and onnx add to a process on first use: their code and operator tables."""


class Job(Protocol):
    """One batch. The backend calls both methods, on its own threads."""

    def feeds(self) -> dict[str, Any]: ...

    def finish(self, values: list[Any]) -> None:
        """Take the graph's outputs, which are only valid during the call."""


class Schedule(Protocol):
    """How a backend will run some number of rows."""

    def batch_rows(self, shape: BatchShape) -> int:
        """How many rows of this shape, at most the one scheduled for, a batch may hold."""

    def run(self, jobs: Iterable[Job]) -> None: ...

    def sections(self) -> list[Section]:
        """A description for ``plan_``."""


class Backend(Protocol):
    name: str

    def least_memory(self, shape: BatchShape) -> float:
        """The smallest limit under which one row of this shape runs."""

    def schedule(self, largest: BatchShape, rows: int, reserve: int, trial: bool) -> Schedule:
        """Raises MemoryLimitError if not even one row of this shape fits beside ``reserve`` bytes.

        For a ``trial``, one batch takes all ``rows`` if memory allows, however slow that is.
        """

    def release(self) -> None:
        """Free all sessions and weights. They are loaded again when needed."""


def peak_text(peak_bytes: float, exact: bool) -> str:
    return format_bytes(peak_bytes) + (
        "" if exact else " (best effort: some shapes depend on values)"
    )


def reserve_text(reserve: int) -> str:
    return f" Decoding the largest image takes {format_bytes(reserve)}." if reserve else ""
