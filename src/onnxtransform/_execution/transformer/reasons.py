"""The reasons for which a transformer's layers do not run natively."""

from typing import Literal, NamedTuple, TypeAlias

from onnxtransform._graph.node import Node

Cause: TypeAlias = Literal["operator", "attribute", "form", "cross-attention", "long rows", "model"]
_UNKNOWN_FORM = "it has a form that we do not know"


class NotNative(NamedTuple):
    """Why some or all of a transformer's layers are left out of the native step."""

    cause: Cause
    explanation: str
    operator: str | None = None
    """The operator of the node at fault, if one node is."""
    node: str | None = None
    """That node's name, or else the name of its first output."""

    def __str__(self) -> str:
        blamed = f"the {self.operator} node {self.node!r}, because " if self.operator else ""
        return blamed + self.explanation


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
