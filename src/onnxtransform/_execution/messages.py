"""The errors for a model that no plan fits into the memory limit."""

import math

from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.byte_sizes import as_limit, format_bytes
from onnxtransform._core.errors import MemoryLimitError, counted
from onnxtransform._core.message import Parameter, Words, fix
from onnxtransform._execution.scheduler.plan import DoesNotFit
from onnxtransform._execution.settings import Settings
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._model.protos import all_nodes

_SHOWN_INPUTS = 2


def _in_the_model(graph: Graph, part: Node | str) -> str:
    """A node that we added, such as one of a pooling, is known by the model's tensor behind it."""
    own = {name for node in all_nodes(graph.model.proto.graph.node) for name in node.output}
    if isinstance(part, str) or not own.isdisjoint(part.writes):
        return str(part)
    node = part
    while (tensor := node.input(0)) not in own and tensor in graph.producers:
        node = graph.producers[tensor]
    return f"work on tensor {tensor!r}" if tensor else str(part)


def cannot_stay_resident(
    settings: Settings, graph: Graph, least: float, largest_part: Node | str, reserve: Reserve
) -> MemoryLimitError:
    other: Words = ""
    if not settings.ort.cpu_only:
        other = ", or stream it on the CPU"
    elif settings.backend == "ort":
        other = ", or " + fix(backend="auto") + " to stream it"
    return MemoryLimitError(
        f"With ONNX Runtime the model needs about {format_bytes(least)}, but "
        + Parameter("memory_limit")
        + f" is {format_bytes(settings.memory_limit)}. Its largest part is the "
        f"{_in_the_model(graph, largest_part)}." + reserve.reason,
        "pass " + as_limit(least / (1 - reserve.share)) + other + ".",
        column=reserve.column,
    )


def cannot_stream(
    settings: Settings,
    graph: Graph,
    row: BatchShape,
    shortage: DoesNotFit,
    own_bytes: float,
    reserve: Reserve,
) -> MemoryLimitError:
    # Such inputs as a decoder's empty caches take nothing.
    sized = [each for each in row.inputs if math.prod(each.row)]
    largest = sorted(sized, key=lambda each: -math.prod(each.row))[:_SHOWN_INPUTS]
    shapes = ", ".join(f"{each.name!r} of shape {each.row}" for each in largest)
    shapes += f" and {counted(len(sized) - len(largest), 'more input')}" * (
        sized[_SHOWN_INPUTS:] != []
    )
    least = shortage.least_bytes + own_bytes + reserve.nbytes
    return MemoryLimitError(
        f"One row ({shapes}) needs {format_bytes(least)}, but the memory limit is "
        f"{format_bytes(settings.memory_limit)}. The runtime itself takes "
        f"{format_bytes(own_bytes)}, and the largest part that cannot be cut is the "
        f"{_in_the_model(graph, shortage.largest_part)}." + reserve.reason,
        "pass " + as_limit(least / (1 - reserve.share) + 1) + " or more.",
        column=reserve.column,
    )
