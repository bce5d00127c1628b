"""What generation asks of a decoder, whether the native layers or ONNX Runtime run it.

A sequence's logits depend on its tokens and its source alone, bit for bit.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.types import Array
from onnxtransform._execution.not_native import NotNative
from onnxtransform._execution.plan_facts import OperatorGroup

Source = Mapping[str, Array]
"""One row's inputs of the encoder, such as ``input_ids``, with no batch axis and no padding."""


class Demand(NamedTuple):
    """The rows that a session is planned for."""

    rows: int
    tokens: int
    """The most tokens that a sequence holds beyond the shared ones, with those it generates."""
    shared_tokens: int = 0
    """The length of the prefix that all sequences continue."""
    source_length: int = 0
    """The longest input of the encoder, in tokens or frames."""
    row_bytes: int = 0
    """The caller holds this much for each live row, such as a grammar's state."""
    logits: int = 1
    """The most tokens of one chunk whose logits are wanted."""
    branches: int = 0
    """If set, a row needs a second sequence, which continues its first by so many tokens."""


class DecodingFacts(NamedTuple):
    """How a session will run, for ``plan_``."""

    backend: str
    """This is ``"ort"`` if all weights stay loaded, and else ``"stream"``."""
    peak_bytes: int
    live_rows: int
    """So many of the longest rows fit at once. Shorter ones may be more."""
    pass_tokens: int | None
    weight_bytes: int
    kept_bytes: int
    """So much of the weights stays loaded. The rest is read once a pass."""
    cache_bytes: int
    """The keys and values of all live rows take this much."""
    operators: Mapping[OperatorGroup, int]
    kernels: str
    """What decides the bits of the logits, beside the model."""
    not_native: NotNative | None = None


class Chunk(NamedTuple):
    """The tokens that one sequence adds in a pass."""

    sequence: int
    tokens: Sequence[int]
    logits: int = 1
    """The number of its last tokens whose logits are wanted."""
    among: Array | None = None
    """If given, the logits of these tokens alone are wanted, in this order."""


class Session(Protocol):
    """The live sequences of one call, inside the memory that was planned for them."""

    @property
    def pass_tokens(self) -> int | None:
        """The most tokens in a pass, or None if a chunk must never be cut to fit one."""

    def open(
        self,
        tokens: int,
        *,
        after: int | None = None,
        source: Source | None = None,
        least: int | None = None,
    ) -> int | None:
        """Start a sequence that adds at most ``tokens``, or give None until another is closed.

        It continues the sequence ``after``, and shares that one's tokens and source. That one adds
        no more tokens, and stays open for as long as this one.

        A sequence that may well end early gives the ``least`` that it adds, which is its prompt.
        It gets memory for the rest as it grows, so ``has_room`` must be asked before each chunk.
        That is allowed only while all that are continued, or will be, are the shared prefix.
        """

    def has_room(self, sequence: int, tokens: int) -> bool:
        """Take memory for so many more tokens. If that fails, the sequence sits this pass out.

        One of the open sequences can always go on.
        """

    def step(self, chunks: Sequence[Chunk]) -> list[Array]:
        """Run one pass. Each chunk gets float32 ``[logits, vocabulary]``, valid until the next."""

    def close(self, sequence: int) -> None: ...


class Decoder(Protocol):
    """A decoder's graphs, with its encoder if it has one. Threads may share it."""

    @property
    def vocabulary(self) -> int:
        """The number of logits for each token."""

    @property
    def shares_prefixes(self) -> bool:
        """Whether the logits have the same bits however the tokens are cut into chunks."""

    def plan(self, demand: Demand, reserve: Reserve) -> DecodingFacts:
        """Load nothing. Raise ``MemoryLimitError`` if not even one such row fits."""

    def session(self, demand: Demand, reserve: Reserve) -> AbstractContextManager[Session]:
        """Plan and load. Raise ``MemoryLimitError`` if not even one such row fits."""
