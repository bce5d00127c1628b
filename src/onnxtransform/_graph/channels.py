"""Find which axis of a tensor holds its channels."""

from collections.abc import Mapping

from onnxtransform._graph.graph import Graph
from onnxtransform._graph.tensors import Shapes


class ChannelsLost(Exception):
    """A reshape mixed the channels with other axes, or several axes now have their size."""


def channel_axis(graph: Graph, name: str, shapes: Shapes, images: Mapping[str, int]) -> int | None:
    """Follow the tensor back to an operator or an image input whose layout is known, if any.

    ``images`` has the channel axis of each such input.
    """
    path, axis = [], None
    while axis is None and (node := graph.producers.get(name)):
        if (axis := node.traits.channel_axis) is None:
            source = next((each for each in node.inputs if each not in graph.stored), "")
            path.append((node, source, name))
            name = source
    axis = images.get(name) if axis is None else axis
    if axis is None:
        return None
    for node, source, result in reversed(path):
        before, after = shapes[source].shape, shapes[result].shape
        if before is None or after is None or len(before) < 2:
            return None
        axis %= len(before)
        if node.op == "Transpose":
            axis = list(node.attribute("perm") or reversed(range(len(before)))).index(axis)
        elif len(after) != len(before) or (node.op == "Reshape" and after != before):
            alike = [place for place, size in enumerate(after) if place and size == before[axis]]
            if len(alike) != 1:
                raise ChannelsLost
            (axis,) = alike
    return axis
