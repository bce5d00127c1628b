"""The protocol between the runtime and a step, which is one unit of a model's work."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from onnxtransform import _native
from onnxtransform._core.amounts import NOTHING, Amount
from onnxtransform._core.feed_forms import FeedForm
from onnxtransform._execution.not_native import NotNative
from onnxtransform._execution.scheduler.memory import Memory
from onnxtransform._execution.scheduler.rows import RowSteps
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes

Loaded = TypeVar("Loaded")
FileRange: TypeAlias = tuple[_native.File, int, int]
"""A file, an offset and a length."""


@dataclass(frozen=True, slots=True)
class Weights:
    """The memory and the time that it takes to keep a step loaded."""

    held: float = 0.0
    """The step holds this many bytes for as long as it is loaded."""
    loading: float = 0.0
    """The step takes this many more while it loads."""
    seconds: float = 0.0
    """The time to load it."""
    pooled: bool = False
    """Whether it holds them in the workspace's buffers. Otherwise they are in the heap."""
    tile_bytes: float = 0.0
    tile_seconds: float = 0.0
    """For a step that can run without holding its weights, by reading them tile by tile: the
    memory for one tile, and the time to read them all once."""


@dataclass(frozen=True, slots=True)
class Cost:
    """What a step takes for rows of one shape. The runtime counts its inputs and outputs itself.

    Times are rough figures for one recent core. They only rank plans against each other.
    """

    weights: Weights = Weights()
    serial_seconds: Amount = NOTHING
    parallel_seconds: Amount = NOTHING
    """The part of its time that threads can share."""
    buffers: Amount = NOTHING
    """Temporary bytes that it takes from the workspace."""
    heap: Amount = NOTHING
    """Temporary bytes that it takes from malloc, in a streamed plan."""
    arena: Amount = NOTHING
    """Bytes that it takes for the same purpose in a resident plan, and then keeps."""
    live: Amount = NOTHING
    """The most bytes of tensors that are alive at once inside it. This guides the batch size."""
    pool_scratch: float = 0.0
    """The step makes each thread of the shared pool hold this much until the call ends."""
    thread_bytes: float = 0.0
    """If the step starts threads of its own, each of them takes this much."""
    estimated: str = ""
    """This names a part whose size depends on values, if these figures are only estimates."""
    bounded: bool = True
    """False if it may run for any length of time, as a loop does."""


class Setup(NamedTuple):
    """How a plan wants a step to be loaded."""

    resident: bool = False
    """Whether the plan is resident. The step may then manage its memory as is fastest."""
    threads: int = 1
    """A step that starts threads of its own may have this many."""
    keeps_heap: bool = False
    """Whether it may keep its temporary memory from one batch to the next."""
    tiled: bool = False
    """Whether it must read its weights tile by tile as it runs, instead of holding them."""


class Step(ABC, Generic[Loaded]):
    """A step never changes. What ``load`` returns holds all its state, and threads share that."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    operators: int = 1
    least_batch_bytes: int = 0
    """The working set below which a resident batch does not repay the cost of a call."""
    joins_batches: bool = False
    """Whether ``run_wave`` is faster than a run for each batch, even if the step is not tiled."""
    ranges: Sequence[FileRange] = ()
    """The weights that loading it reads, in order."""

    @property
    def feed_forms(self) -> Mapping[str, FeedForm]:
        """The inputs that it also takes in a cheaper form."""
        return {}

    @property
    def in_place(self) -> Mapping[str, range]:
        """The inputs for which it also takes ``TableRows``, each with its columns' places."""
        return {}

    @abstractmethod
    def cost(self, sizes: BatchSizes) -> Cost: ...

    @abstractmethod
    def load(self, setup: Setup, work: Workspace) -> Loaded: ...

    def unload(self, loaded: Loaded, work: Workspace) -> None:
        """Prepare for ``loaded`` to be dropped. A running batch may still hold it."""
        return

    @abstractmethod
    def run(self, loaded: Loaded, inputs: list[Any], work: Workspace) -> list[Any]:
        """Give one batch's outputs, or raise ExecutionError if the model refuses its inputs."""

    def run_wave(self, loaded: Loaded, wave: list[list[Any]], work: Workspace) -> list[list[Any]]:
        """A tiled step should read its weights once for all these batches."""
        return [self.run(loaded, inputs, work) for inputs in wave]

    def add_to_rows(self, loaded: Loaded, rows: RowSteps) -> list[int]:
        """Join the one native call for a few rows, and give the slots of the outputs.

        As it stands, that call comes back to ``run``.
        """
        inputs = [rows.slot(name, self.feed_forms.get(name)) for name in self.inputs]

        def run(values: list[Any]) -> list[Any]:
            return self.run(loaded, values, Workspace(Memory(), 1, None, None))

        return rows.call(run, inputs, len(self.outputs))

    def split(self, most_bytes: float, sizes: BatchSizes) -> Sequence["Step[Any]"]:
        """Split the work into steps that each hold at most this much, as far as possible."""
        return (self,)

    @abstractmethod
    def largest_part(self, sizes: BatchSizes) -> Node | str:
        """Name what takes the most memory, for the message when the limit is too small."""


@dataclass(frozen=True, eq=False)
class Program:
    """A model as steps, in the order in which they run."""

    steps: tuple[Step[Any], ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    uses_ort: bool = True
    left_to_ort: NotNative | None = None
    """Why a transformer's layers are not all in one native step, if they are not."""
    rewritten: Analysis | None = None
    """The form of the graph that the steps come from, which may not be the executor's own."""

    @functools.cached_property
    def feed_forms(self) -> Mapping[str, FeedForm]:
        """The cheaper form of each input, where all steps that read it agree on one."""
        wanted: dict[str, set[FeedForm | None]] = {name: set() for name in self.inputs}
        for step in self.steps:
            for name in filter(wanted.__contains__, step.inputs):
                wanted[name].add(step.feed_forms.get(name))
        agreed = {name: forms.pop() for name, forms in wanted.items() if len(forms) == 1}
        return {n: form for n, form in agreed.items() if form is not None and n not in self.outputs}

    @functools.cached_property
    def in_place(self) -> Mapping[str, range]:
        """The inputs whose readers can all take them from the table itself, and in one way."""
        places = max((step.in_place for step in self.steps), key=len)
        others = {name for step in self.steps if step.in_place != places for name in step.inputs}
        own = set(self.inputs) - others - set(self.outputs)
        return {name: columns for name, columns in places.items() if name in own}
