"""A graph's node, read out of its protobuf message once."""

from collections.abc import Iterator, Sequence
from typing import Any

import onnx

from onnxtransform._graph import operators
from onnxtransform._model import protos


class Node:
    """Neither a node nor its message is ever changed. Nodes are compared by identity."""

    __slots__ = ("bodies", "inputs", "op", "outputs", "proto", "reads", "traits", "writes")

    def __init__(self, proto: onnx.NodeProto) -> None:
        domain, operator = proto.domain, proto.op_type
        self.proto = proto
        self.op: str = operator if domain in (operators.ONNX, operators.ML) else ""
        """The operator's name if it is one of ONNX's own, else an empty string."""
        self.traits = operators.traits(domain, operator)
        self.inputs: tuple[str, ...] = tuple(proto.input[:])
        self.outputs: tuple[str, ...] = tuple(proto.output[:])
        """Like ``inputs``, this has an empty string for each optional one that is left out."""
        self.bodies = tuple(protos.subgraphs(proto)) if proto.attribute else ()
        """The subgraphs of an If, a Loop or a Scan."""
        self.reads = tuple(protos.reads(proto)) if self.bodies else _named(self.inputs)
        """The distinct tensors that it needs, with those that its subgraphs capture."""
        self.writes = _named(self.outputs)

    @classmethod
    def make(
        cls,
        operator: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        name: str = "",
        **attrs: Any,
    ) -> "Node":
        return cls(onnx.helper.make_node(operator, inputs, outputs, name, **attrs))

    @property
    def contrib(self) -> str:
        """The operator's name if it is one of ONNX Runtime's own, else an empty string."""
        if self.op:
            return self.op if self.op == "SimplifiedLayerNormalization" else ""
        return self.proto.op_type if self.proto.domain == operators.MICROSOFT else ""

    @property
    def full_op(self) -> str:
        """``op``, or the name of one of ONNX Runtime's own operators with "ms." in front."""
        return f"ms.{self.contrib}" if self.contrib else self.op

    def attribute(self, name: str, default: Any = None) -> Any:
        return protos.attribute(self.proto, name, default)

    def input(self, position: int) -> str:
        """The input at this position, or an empty string if it is left out."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def nested(self) -> Iterator["Node"]:
        """The nodes inside its subgraphs, at any depth."""
        for body in self.bodies:
            yield from map(Node, protos.all_nodes(body.node))

    def copy_proto(self) -> onnx.NodeProto:
        """A message that a rewrite may change, to make a new node of."""
        copy = onnx.NodeProto()
        copy.CopyFrom(self.proto)
        return copy

    def __str__(self) -> str:
        return protos.describe_node(self.proto)


def _named(names: tuple[str, ...]) -> tuple[str, ...]:
    if "" in names or len(set(names)) < len(names):
        return tuple(dict.fromkeys(filter(None, names)))
    return names
