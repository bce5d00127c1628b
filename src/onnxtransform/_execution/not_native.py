"""The reason that ``plan_`` gives for layers that do not run natively."""

from typing import Literal, NamedTuple, TypeAlias

Cause: TypeAlias = Literal["operator", "attribute", "form", "long rows", "model"]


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


class Obstacle(NamedTuple):
    """What the layers cannot take. It is no reason to report if another native step takes it."""

    reason: NotNative
    tensors: tuple[str, ...] = ()
    """The outputs of the node at fault, if one node is."""
