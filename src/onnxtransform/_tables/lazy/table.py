"""What every lazy adapter offers, and what it is handed."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol


class Worker(NamedTuple):
    """The process that scores a partition. It may have only a share of the machine."""

    part: str
    """A message calls the task's rows by this name."""
    threads: int
    memory_bytes: int | None = None


class ChunkScorer(Protocol):
    """A fitted estimator that can be pickled to workers."""

    shows_progress: bool
    model_bytes: int

    @property
    def token(self) -> str:
        """A key that is equal for equal estimators."""

    def __call__(
        self, chunks: Iterable[Any], worker: Worker | None = None, total: int | None = None
    ) -> Iterator[Any]:
        """A result for each chunk, in the chunk's own kind of table."""


class LazyTable(ABC):
    data: Any
    names: list[Hashable]

    def places(self, columns: list[Any]) -> list[int]:
        """The positions of all columns with these names, which may repeat."""
        wanted = set(columns)
        return [place for place, name in enumerate(self.names) if name in wanted]

    @abstractmethod
    def head(self, rows: int) -> Any:
        """Read up to this many rows into memory, and at least one unless there are none."""

    @abstractmethod
    def empty(self, columns: list[Any]) -> Any:
        """These columns as a chunk without rows."""

    @abstractmethod
    def chunks(self, columns: list[Any]) -> Iterator[Any]:
        """Bring these columns into this process, as one table in memory after the other."""

    @abstractmethod
    def map(self, scorer: ChunkScorer, columns: list[Any], empty_result: Any) -> Any:
        """A lazy table of the scorer's results, which reads only these columns."""

    def cells_of(self, result: Any) -> Iterable[Any]:
        """Compute a small result of ``map``, and give the cells of its first column."""
        return (cell for batch in result for cell in batch.column(0).to_pylist())
