"""What a task that runs a decoder does with rows. ``base.py`` does all the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.columns import Piece
from onnxtransform._core.errors import ExecutionError
from onnxtransform._core.message import Words
from onnxtransform._core.types import Array
from onnxtransform._engine.feeder import Feeder
from onnxtransform._execution.decoding.decoder import Demand
from onnxtransform._tasks.generation.request import Request

Result = bytes | ExecutionError | None
"""None is a null. An error is that of its row alone, so a caller may go on with the others."""
Deliver = Callable[[int, Result], None]
"""This takes a row and its result."""


class Work(NamedTuple):
    """The requests for one window of rows."""

    demand: Demand
    requests: Iterable[Request]
    """The scheduler takes each only when it has room for it, so they may be made on the way."""
    shared: Sequence[int] = ()
    """All requests start with these tokens, and have more. ``demand`` counts them apart."""
    reserve: Reserve = Reserve()
    """The memory that the window takes. Its reason names the largest row."""


class Job(ABC):
    """A fitted task's work in this process. Threads may share it.

    It is made before the memory limit is checked, so it builds what is large on first use.
    """

    reserve = Reserve()
    """The memory that it holds whatever the rows are, besides the binding's."""
    most_rows: int | None = None
    """No more rows are live at once, if more would gain nothing."""
    unfinished_hint: Words = ""
    """How to get the rows that it fails on, for the warning under "propagate"."""

    def check(self) -> None:
        """Refuse whatever shows only as it is built. ``fit`` calls this once the limit has room."""
        return

    def bound(self, feeder: Feeder[Any], rows: int) -> Demand:
        """Bound one row of the table without reading it, where the limit has no room for that."""
        return Demand(1, 1)

    @abstractmethod
    def work(self, feeder: Feeder[Any], rows: Array, deliver: Deliver) -> Work:
        """Read these rows, and refuse any that cannot run. Each is delivered once, in any order.

        ``fit`` calls this too, to plan, and then takes none of the requests.
        """

    @abstractmethod
    def columns(self, results: Sequence[bytes | None], propagate: bool) -> list[Piece]:
        """Make the result columns of some rows, or of none. The row cache holds the same bytes."""
