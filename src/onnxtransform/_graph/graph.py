"""An immutable graph whose weights are still in their files."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import onnx

from onnxtransform._core.outputs import Head
from onnxtransform._graph.node import Node
from onnxtransform._graph.shares import OwnNode
from onnxtransform._model import protos
from onnxtransform._model.model import Model
from onnxtransform._model.validation import check_signatures


@dataclass(frozen=True)
class Known:
    """What we know of a graph because we feed it and extend it ourselves."""

    padding_masks: Mapping[str, str] = field(default_factory=dict)
    """For each input that we pad at the end of a row, the input that is 0 exactly there."""
    empty_inputs: frozenset[str] = frozenset()
    pooled: Mapping[str, tuple[str, Head]] = field(default_factory=dict)
    """The tensor that each ``Output(pool=)`` pools, by the name of its result."""
    own_nodes: Mapping[str, OwnNode] = field(default_factory=dict)
    """What each node of our own computes, by the name of its output."""


@dataclass(frozen=True, eq=False)
class Graph:
    """A rewrite returns a new graph, which shares every node that it leaves alone."""

    nodes: tuple[Node, ...]
    """Each node comes after the nodes that it reads from."""
    inputs: Mapping[str, onnx.TypeProto]
    outputs: tuple[str, ...]
    initializers: Mapping[str, onnx.TensorProto]
    sparse_initializers: Mapping[str, onnx.SparseTensorProto]
    declared: Mapping[str, onnx.TypeProto]
    """The types that the model states for its outputs and for inner tensors."""
    opsets: Mapping[str, int]
    model: Model
    """The opened model, through which the weights are read."""
    known: Known = field(default_factory=Known)

    @classmethod
    def of(cls, model: Model) -> "Graph":
        opsets = {each.domain: each.version for each in model.proto.opset_import}
        check_signatures(protos.all_nodes(model.proto.graph.node), opsets)
        return cls.of_proto(model.proto.graph, opsets, model)

    @classmethod
    def of_proto(cls, graph: onnx.GraphProto, opsets: Mapping[str, int], model: Model) -> "Graph":
        typed = (each for each in [*graph.value_info, *graph.output] if each.HasField("type"))
        return cls(
            nodes=tuple(map(Node, graph.node)),
            inputs={value.name: value.type for value in graph.input},
            outputs=tuple(value.name for value in graph.output),
            initializers={tensor.name: tensor for tensor in graph.initializer},
            sparse_initializers={each.values.name: each for each in graph.sparse_initializer},
            declared={value.name: value.type for value in typed},
            opsets=opsets,
            model=model,
        )

    def to_proto(self) -> onnx.ModelProto:
        """A new message, in which each weight is still a stub."""
        proto = onnx.ModelProto(ir_version=self.model.proto.ir_version)
        for domain, version in self.opsets.items():
            proto.opset_import.add(domain=domain, version=version)
        graph = proto.graph
        graph.name = self.model.proto.graph.name or "graph"
        graph.node.extend([node.proto for node in self.nodes])
        graph.initializer.extend(self.initializers.values())
        graph.sparse_initializer.extend(self.sparse_initializers.values())
        for name, kind in self.inputs.items():
            graph.input.add(name=name, type=kind)
        for name in self.outputs:
            graph.output.add(name=name, type=self.declared.get(name))
        ends = {*self.inputs, *self.outputs}
        for name, kind in self.declared.items():
            if name not in ends:
                graph.value_info.add(name=name, type=kind)
        return proto

    def to_model(self) -> Model:
        return replace(self.model, proto=self.to_proto())

    @property
    def opset(self) -> int:
        """The version of ONNX's main domain, or 0 if the model does not import it."""
        return self.opsets.get("", 0)

    @functools.cached_property
    def stored(self) -> frozenset[str]:
        """The names of all initializers, dense and sparse."""
        return frozenset([*self.initializers, *self.sparse_initializers])

    @functools.cached_property
    def producers(self) -> Mapping[str, Node]:
        return {name: node for node in self.nodes for name in node.writes}

    @functools.cached_property
    def consumers(self) -> Mapping[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in node.reads:
                found.setdefault(name, []).append(node)
        return found

    def all_nodes(self) -> Iterator[Node]:
        """The nodes, and all that are nested in them."""
        for node in self.nodes:
            yield node
            if node.bodies:
                yield from node.nested()

    def upstream(self, names: Iterable[str]) -> list[Node]:
        """The nodes that these tensors depend on, in order."""
        wanted, found = set(names), []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.writes):
                found.append(node)
                wanted.update(node.reads)
        return found[::-1]

    def namer(self) -> protos.Namer:
        """Hands out tensor names that are not in use yet."""
        nested = (
            name for node in self.nodes for body in node.bodies for name in protos.names_in(body)
        )
        return protos.Namer([*self.inputs, *self.stored, *self.producers, *nested])

    def with_nodes(self, replacements: Mapping[Node, Iterable[Node]]) -> "Graph":
        if not replacements:
            return self
        nodes = (new for node in self.nodes for new in replacements.get(node, (node,)))
        return replace(self, nodes=tuple(nodes))

    def with_edits(self, operator: str, edit: Callable[[onnx.NodeProto], None]) -> "Graph":
        """Apply ``edit`` to a copy of each node of this operator, inside subgraphs too."""
        edited = {}
        for node in self.nodes:
            if node.op == operator or (
                node.bodies and any(n.op == operator for n in node.nested())
            ):
                copy = node.copy_proto()
                for each in protos.all_nodes([copy]):
                    if protos.standard_op(each) == operator:
                        edit(each)
                edited[node] = [Node(copy)]
        return self.with_nodes(edited)
