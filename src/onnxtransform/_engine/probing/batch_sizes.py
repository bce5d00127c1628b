"""Find a number of rows on which a model runs, if it fails on a single one.

A bare Squeeze drops the batch axis of a single row, and a Reshape may have a batch size baked in.
"""

import itertools
from dataclasses import replace

import numpy as np

from onnxtransform._core.errors import ExecutionError, MemoryLimitError
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.feeds import Batch, Feeds
from onnxtransform._engine.probing.trials import Sample, Trial
from onnxtransform._execution.executor import Executor
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.shapes import small_constant

_MOST_ROWS, _MOST_TRIES = 4096, 8


def working_size(
    graph: Graph, executor: Executor, feeds: Feeds, sample: Sample, bindings: list[Binding]
) -> tuple[list[Binding], int] | None:
    """Give the bindings, with the batch size fixed if it must be, and the fewest rows in a run."""
    if feeds.fixed_rows or not all(each.is_batched for each in bindings if each.columns):
        return None

    def works(count: int) -> bool:
        copies = Batch(np.full(count, (sample.rows or [0])[0]), sample.shape)
        try:
            shape = feeds.batch_shape(sample.shape, alone=False)._replace(fixed_rows=count)
            plan = executor.plan(shape, count, sample.reserve, trial=True)
            executor.run(plan, [Trial(feeds, copies, made_up=not sample.rows)])
        except (ExecutionError, MemoryLimitError):
            return False
        return True

    if works(2) and works(3):
        return bindings, 2
    size = next(filter(works, itertools.islice(_baked_sizes(graph), _MOST_TRIES)), None)
    if size is None:
        return None
    has_rows = [each.is_batched or each.row_axis is not None for each in bindings]
    return [
        replace(b, fixed_rows=size) if has else b for b, has in zip(bindings, has_rows, strict=True)
    ], 1


def _baked_sizes(graph: Graph) -> list[int]:
    shapes = (
        graph.initializers.get(n.input(1)) for n in graph.nodes if n.op in ("Reshape", "Expand")
    )
    values = [small_constant(each) for each in shapes if each is not None]
    firsts = [int(each.flat[0]) for each in values if each is not None and each.size]
    return [size for size in dict.fromkeys([*firsts, 2, 3, 4]) if 1 < size <= _MOST_ROWS]
