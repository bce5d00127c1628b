"""Find the node that is truly at fault when layers are left out of the native step."""

from collections.abc import Mapping, Sequence

from onnxtransform._execution.not_native import Obstacle
from onnxtransform._execution.transformer.reasons import (
    OtherPattern,
    Unsupported,
    UnsupportedInput,
)
from onnxtransform._graph.node import Node


def first_obstacle(reasons: Mapping[Node, Unsupported], left: Sequence[Node]) -> Obstacle | None:
    """Start at the first costly node that is left out, and follow its reason back to the source.

    A pattern is read at its last node, so the reasons of its inner nodes say nothing.
    """
    declined = [node for node in left if node in reasons]
    if not declined:
        return None
    costly = [node for node in declined if node.traits.threaded]
    ends = (node for node in costly if not isinstance(reasons[node], OtherPattern))
    node = next(ends, declined[-1 if costly else 0])
    while isinstance(reason := reasons[node], UnsupportedInput) and reason.source in reasons:
        assert reason.source
        node = reason.source
    return Obstacle(reason.at(node), tuple(node.writes))
