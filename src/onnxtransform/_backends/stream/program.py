"""A graph as a list of operations, each for ONNX Runtime or for a native kernel."""

from collections.abc import Iterable
from dataclasses import dataclass

import onnx

from onnxtransform._backends.footprint import constant_values
from onnxtransform._backends.stream.attention_match import AttentionMatcher
from onnxtransform._backends.stream.fusion import match_product
from onnxtransform._backends.stream.gather import match_gather
from onnxtransform._backends.stream.native_op import NativeOp
from onnxtransform._backends.stream.stored import Lookup
from onnxtransform._model import graph as g
from onnxtransform._model.model import Model
from onnxtransform._model.shapes import Size

_THREADED_OPERATORS = (
    "Conv",
    "MatMul",
    "Gemm",
    "LSTM",
    "GRU",
    "RNN",
    "Attention",
    "Einsum",
    "Tree",
)


@dataclass(frozen=True)
class Op:
    nodes: list[onnx.NodeProto]
    """The node itself comes last, after those that are repeated wherever they are needed."""
    inputs: list[str]
    """Values from earlier operations or from the feeds."""
    outputs: list[str]
    native: NativeOp | None = None

    @property
    def threaded(self) -> bool:
        """Whether it does enough arithmetic to share among threads."""
        kinds = " ".join(node.op_type for node in g.all_nodes(self.nodes[-1:]))
        return any(name in kinds for name in _THREADED_OPERATORS)


class Program:
    def __init__(self, model: Model, sizes: dict[str, Size]) -> None:
        graph = model.proto.graph
        self.model = model
        self.inputs = [value.name for value in graph.input]
        self.outputs = [value.name for value in graph.output]
        self.constants = constant_values(graph)
        lookup = Lookup(model)
        self._made_by = lookup.made_by
        self._order = {name: index for index, name in enumerate(self._made_by)}
        self._initializers = g.constant_names(graph)
        attention = AttentionMatcher(model, lookup, sizes)

        # Backwards, so that a node is left out once all that read it have been replaced.
        wanted = set(self.outputs)
        ops = []
        for node in reversed(graph.node):
            if wanted.isdisjoint(g.writes(node)):
                continue
            native = (
                match_product(node, lookup, sizes)
                or match_gather(node, lookup)
                or attention.match(node)
            )
            op = (
                Op([native.node], native.inputs, [native.output], native)
                if native
                else self._ort_op(node)
            )
            ops.append(op)
            wanted.update(op.inputs)
        # An initializer that is needed as a value comes out of an operation with no node.
        ops += [Op([], [], [name]) for name in sorted(wanted & self._initializers)]
        self.ops = _arrange(ops[::-1]) or [Op([], self.inputs, self.inputs)]
        self.last_use = {name: index for index, op in enumerate(self.ops) for name in op.inputs}
        self.last_use.update(dict.fromkeys(self.outputs, len(self.ops)))

    def _ort_op(self, node: onnx.NodeProto) -> Op:
        """Constants are computed where they are used, and so is a DequantizeLinear, to fuse."""
        repeated: dict[str, onnx.NodeProto] = {}
        inputs: dict[str, None] = {}
        pending = g.reads(node)
        while pending:
            name = pending.pop()
            maker = self._made_by.get(name)
            if maker and (name in self.constants or maker.op_type == "DequantizeLinear"):
                if g.writes(maker)[0] not in repeated:
                    repeated[g.writes(maker)[0]] = maker
                    pending += g.reads(maker)
            elif name not in self._initializers:
                inputs[name] = None
        return Op([*self.in_order(repeated.values()), node], list(inputs), g.writes(node))

    def in_order(self, nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
        """The distinct nodes, in the graph's order."""
        by_place = {self._order[g.writes(node)[0]]: node for node in nodes}
        return [by_place[place] for place in sorted(by_place)]

    def uncuttable(self) -> set[int]:
        """The operations before which a cut would keep ORT from using an integer kernel."""
        made_at = {name: index for index, op in enumerate(self.ops) for name in op.outputs}
        kinds = [op.nodes[-1].op_type if op.nodes else "" for op in self.ops]
        found: set[int] = set()
        for index, op in enumerate(self.ops):
            for source in (made_at[name] for name in op.inputs if name in made_at):
                integer = kinds[source] in ("DynamicQuantizeLinear", "MatMulInteger", "ConvInteger")
                dequantized = any(n.op_type == "DequantizeLinear" for n in self.ops[source].nodes)
                if integer or dequantized or kinds[index] == "QuantizeLinear":
                    found.update(range(source + 1, index + 1))
        return found


def _arrange(ops: list[Op]) -> list[Op]:
    """Put native operations on the same values side by side, such as a layer's Q, K and V.

    That saves the sessions between them. Constants are made just before their first use.
    """
    constants = {op.outputs[0]: op for op in ops if not op.inputs and len(op.outputs) == 1}
    groups: list[list[Op]] = []
    group_of: dict[tuple[str, ...], list[Op]] = {}
    for op in ops:
        if not op.inputs and len(op.outputs) == 1:
            continue
        siblings = group_of.get(tuple(op.inputs)) if op.native else None
        if siblings and len(siblings) < 3:
            siblings.append(op)
            continue
        groups += [[constants.pop(name)] for name in op.inputs if name in constants]
        groups.append([op])
        if op.native:
            group_of[tuple(op.inputs)] = groups[-1]
    return [*(op for group in groups for op in group), *constants.values()]
