"""The exceptions with which a pattern declines a node."""

from onnxtransform._execution.not_native import Cause, NotNative
from onnxtransform._graph.node import Node

_UNKNOWN_FORM = "it has a form that we do not know"


class Unsupported(Exception):
    """A node cannot be part of the native program."""

    def __init__(self, explanation: str = _UNKNOWN_FORM, cause: Cause = "form") -> None:
        self.explanation, self.cause = explanation, cause

    def at(self, node: Node) -> NotNative:
        name = node.proto.name or node.outputs[0]
        return NotNative(self.cause, self.explanation, node.proto.op_type, name)


class OtherPattern(Unsupported):
    """The node is not the end of this pattern at all. It may be an inner node of another."""


class UnsupportedInput(Unsupported):
    """The node reads a tensor that is not native, so the fault lies with ``source``, if any."""

    def __init__(self, tensor: str, source: Node | None) -> None:
        super().__init__(
            f"it reads the result of the {source}" if source else f"it reads {tensor!r}"
        )
        self.source = source


def require(condition: object, explanation: str = _UNKNOWN_FORM) -> None:
    if not condition:
        raise Unsupported(explanation)
