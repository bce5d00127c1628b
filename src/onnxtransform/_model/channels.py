"""Find which axis of a tensor holds its channels."""

from collections.abc import Mapping

import onnx

from onnxtransform._model import graph as g
from onnxtransform._model.shapes import Size

_CHANNELS_FIRST = ("Conv", "Pool", "BatchNormalization", "InstanceNormalization")
_CHANNELS_LAST = ("MatMul", "LayerNormalization")


class ChannelsLost(Exception):
    """A reshape mixed them with other axes, or several axes now have their size."""


def channel_axis(
    graph: onnx.GraphProto, name: str, sizes: Mapping[str, Size], images: Mapping[str, int]
) -> int | None:
    """Follows the tensor back to an operator or an image input whose layout is known, if any.

    ``images`` has the channel axis of each such input.
    """
    made_by, constants = g.producers(graph.node), g.constant_names(graph)
    steps, axis = [], None
    while axis is None and (node := made_by.get(name)):
        if any(word in node.op_type for word in _CHANNELS_FIRST):
            axis = 1
        elif any(word in node.op_type for word in _CHANNELS_LAST):
            axis = -1
        else:
            source = next((each for each in node.input if each not in constants), "")
            steps.append((node, source, name))
            name = source
    axis = images.get(name) if axis is None else axis
    if axis is None:
        return None
    for node, source, result in reversed(steps):
        before, after = sizes[source].shape, sizes[result].shape
        if before is None or after is None or len(before) < 2:
            return None
        axis %= len(before)
        if node.op_type == "Transpose":
            axis = list(g.attribute(node, "perm") or reversed(range(len(before)))).index(axis)
        elif len(after) != len(before) or (node.op_type == "Reshape" and after != before):
            alike = [place for place, size in enumerate(after) if place and size == before[axis]]
            if len(alike) != 1:
                raise ChannelsLost
            (axis,) = alike
    return axis
