"""The unit of the scheduler's work: one sequence, and what is done with its logits."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from onnxtransform._core.types import Array
from onnxtransform._execution.decoding.decoder import Source


class Request(ABC):
    """The scheduler runs its ``tokens``, and then whatever ``advance`` gives, until it is done."""

    tokens: Sequence[int]
    """Its first tokens, with any shared prefix. With none, it is done before it has run."""
    room: int = 0
    """The most tokens that ``advance`` gives in all."""
    source: Source | None = None
    """The scheduler drops this once the encoder has it."""
    logits: int = 1
    """``advance`` gets the logits of so many last tokens. This is read anew for each pass."""
    among: Array | None = None
    """If set, ``advance`` gets the logits of these tokens alone. This is read anew as well."""
    branch_room: int = 0
    """If set, the requests that follow continue its sequence, each by at most so many tokens."""

    def start(self) -> None:
        """Make what only a live request should hold. It may add to ``tokens`` out of ``room``."""
        return

    @abstractmethod
    def advance(self, logits: Array) -> Sequence[int] | None:
        """Take float32 ``[logits, vocabulary]``, and give the next tokens, or None when done.

        The array may be written to, and is valid only during the call.
        """

    def finish(self) -> Iterable["Request"]:
        """Hand the result over, and give the requests that follow. They go ahead of new ones."""
        return ()
