"""What a runtime lends to a decoder, which keeps state between runs and so plans for itself."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from onnxtransform._execution.budget import Budget
from onnxtransform._execution.executor import LIBRARY_BYTES, GraphSize
from onnxtransform._execution.scheduler.profiler import Profiler
from onnxtransform._execution.settings import Settings
from onnxtransform._graph.graph import Graph


class Tenant(NamedTuple):
    graphs: Sequence[Graph]
    settings: Settings
    budget: Budget
    profiler: Profiler | None

    def own_bytes(self, uses_ort: bool) -> float:
        """Give what the process takes for libraries and all graphs, however they are planned."""
        graphs = sum(GraphSize.of(graph).held_bytes(streamed=True) for graph in self.graphs)
        started = uses_ort or bool(self.budget.others)
        return LIBRARY_BYTES[started] + graphs + self.budget.others_fixed_bytes

    @contextlib.contextmanager
    def turn(
        self, peak_bytes: float, kept_bytes: float, vacate: Callable[[], None]
    ) -> Iterator[None]:
        """Make room for a peak that includes ``own_bytes``, and keep all other calls waiting.

        The runtime calls ``vacate`` when it wants back the bytes that are kept after the block.
        """
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.budget.occupying(peak_bytes, kept_bytes, vacate))
            for graph in self.graphs:
                stack.enter_context(graph.model.files.in_use())
            yield
