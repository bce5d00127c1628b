"""Work out the shape of every tensor for given input shapes, without running the model.

ONNX's inference runs node by node, and the small tensors from which models compute shapes are
evaluated on the way. That gets through the dynamic reshapes where whole-graph inference gives up.
Models repeat their layers, so most nodes ask a question that has been answered before.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
import onnx

from onnxtransform._core.types import Array, Shape
from onnxtransform._graph import small_values
from onnxtransform._graph.classifiers import target_count
from onnxtransform._graph.contrib_shapes import contrib_outputs
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import Shapes, TensorInfo, bytes_of
from onnxtransform._model import ensembles
from onnxtransform._model.limits import MOST_RANK, limit_passed
from onnxtransform._model.validation import invalid_graph
from onnxtransform._model.weights import stub_key

_BULKY_NODE_BYTES = 1 << 16
_MOST_ANSWERS = 4096

AskRuntime = Callable[
    [Graph, Node, dict[str, onnx.TypeProto], dict[str, onnx.TensorProto]],
    dict[str, onnx.TypeProto],
]
"""Gives the types of a node's outputs, from the types and the known values of its inputs."""


class Answers:
    """The questions that were asked so far. A graph shares them with its rewritten forms."""

    def __init__(self, ask_runtime: AskRuntime | None) -> None:
        self.ask_runtime, self.asked_runtime = ask_runtime, False
        self.outputs: dict[Hashable, list[TensorInfo]] = {}
        self._infos: dict[Hashable, TensorInfo] = {}

    def info(
        self, element_type: int, axes: Shape | None, value: Array | None = None, at_least: int = 0
    ) -> TensorInfo:
        """A tensor whose shape is not fully known is taken to have ``at_least`` so many bytes."""
        if element_type and axes is not None and None not in axes:
            at_least = 0
        key = element_type, axes, at_least, None if value is None else value.tobytes()
        if (found := self._infos.get(key)) is None:
            nbytes = bytes_of(element_type, (size for size in axes or () if size is not None))
            found = self._infos[key] = TensorInfo(element_type, axes, max(nbytes, at_least), value)
        return found

    def of_type(self, kind: onnx.TypeProto, at_least: int = 0) -> TensorInfo:
        if kind.WhichOneof("value") not in (None, "tensor_type"):
            return TensorInfo(0, None, at_least, other_type=kind)
        tensor = kind.tensor_type
        sizes = [each.dim_value if each.HasField("dim_value") else -1 for each in tensor.shape.dim]
        if len(sizes) > MOST_RANK:
            raise limit_passed("rank")
        axes = tuple(None if size < 0 else size for size in sizes)
        return self.info(
            tensor.elem_type, axes if tensor.HasField("shape") else None, None, at_least
        )

    def make_room(self) -> None:
        if len(self.outputs) > _MOST_ANSWERS:
            self.outputs, self._infos = {}, {}


class ShapeInference:
    def __init__(self, graph: Graph, answers: Answers, outer: Sequence[str] = ()) -> None:
        """``outer`` names the tensors that a subgraph captures from the graph around it."""
        self._graph, self._answers, self._captured = graph, answers, len(outer)
        self._opsets = [onnx.helper.make_opsetid(*each) for each in graph.opsets.items()]
        self._constants = [
            answers.info(tensor.data_type, tuple(tensor.dims), small_constant(tensor))
            for tensor in graph.initializers.values()
        ] + [
            answers.info(sparse.values.data_type, tuple(sparse.dims))
            for sparse in graph.sparse_initializers.values()
        ]
        names = [*outer, *graph.initializers, *graph.sparse_initializers, *graph.inputs]
        names += [name for node in graph.nodes for name in node.outputs]
        self._places = places = {name: place for place, name in enumerate(names)}
        signatures: dict[Hashable, Hashable] = {}
        self._questions = [
            (
                node,
                signatures.setdefault(key := _signature(node), key),
                [places[n] for n in _sized_by(node, graph)],
            )
            for node in graph.nodes
        ]

    def shapes(self, input_shapes: Mapping[str, tuple[int, ...]]) -> Shapes:
        answers = self._answers
        answers.make_room()
        inputs = [
            answers.info(kind.tensor_type.elem_type, input_shapes[name])
            if name in input_shapes and kind.HasField("tensor_type")
            else answers.of_type(kind)
            for name, kind in self._graph.inputs.items()
        ]
        return self.propagate(inputs)

    def propagate(self, given: Sequence[TensorInfo]) -> Shapes:
        """``given`` describes the captured tensors, and then the graph's inputs."""
        infos = [*given[: self._captured], *self._constants, *given[self._captured :]]
        known = self._answers.outputs
        for node, signature, places in self._questions:
            inputs = [infos[place] for place in places]
            question = (signature, *inputs)
            if (outputs := known.get(question)) is None:
                named = dict(zip(_sized_by(node, self._graph), inputs, strict=True))
                outputs = known[question] = self._infer(node, named)
            infos += outputs
        return Shapes(self._places, infos)

    def _infer(self, node: Node, inputs: dict[str, TensorInfo]) -> list[TensorInfo]:
        answers = self._answers
        condition = inputs[node.inputs[0]].value if node.op == "If" and node.input(0) else None
        if passed := passed_through(node, condition):
            return [inputs[name] for name in passed]
        if _is_own(node, self._graph):
            ((rows, *_),) = (info.axes or (None,) for info in inputs.values())
            return [answers.info(onnx.TensorProto.DOUBLE, (rows, node.attribute("width")))]
        # A result of unknown shape is taken to be as large as the largest input that is computed.
        computed = [info.nbytes for name, info in inputs.items() if name not in self._graph.stored]
        at_least = max(computed, default=0)
        if (simple := _from_traits(node, inputs)) is not None:
            outputs = [answers.info(*simple, None, at_least)]
        elif known := _ensemble_outputs(node, inputs) or contrib_outputs(node, inputs):
            outputs = [answers.info(*each, None, at_least) for each in known]
        else:
            outputs = [answers.of_type(kind, at_least) for kind in self._ask(node, inputs)]
        if (value := _value(node, outputs[0], inputs)) is not None:
            outputs[0] = answers.info(outputs[0].element_type, outputs[0].axes, value)
        return outputs

    def _ask(self, node: Node, inputs: dict[str, TensorInfo]) -> list[onnx.TypeProto]:
        """Ask the onnx package, or the runtime about an operator that the package does not know."""
        proto, ask_runtime = node.proto, self._answers.ask_runtime
        types = {name: info.type_proto() for name, info in inputs.items()}
        values = {
            name: onnx.numpy_helper.from_array(info.value, name)
            for name, info in inputs.items()
            if info.value is not None
        }
        try:
            version = self._graph.opsets.get(proto.domain, 0)
            schema = onnx.defs.get_schema(proto.op_type, version, proto.domain)
            found = onnx.shape_inference.infer_node_outputs(
                schema, proto, types, values, opset_imports=self._opsets
            )
        except onnx.defs.SchemaError:
            self._answers.asked_runtime = True
            found = ask_runtime(self._graph, node, types, values) if ask_runtime else {}
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            found = {}
        return [found.get(name, onnx.TypeProto()) for name in node.outputs]


def passed_through(node: Node, condition: Array | None) -> list[str]:
    """The tensors that an If gives for this condition, if that branch only passes them on."""
    if condition is None or condition.size != 1:
        return []
    branch = node.attribute("then_branch" if condition.item() else "else_branch")
    if not isinstance(branch, onnx.GraphProto) or len(branch.output) != len(node.outputs):
        return []
    copies = [each for each in map(Node, branch.node) if each.op == "Identity" and each.writes]
    sources = {each.writes[0]: each.input(0) for each in copies}
    names = [sources.get(each.name, "") for each in branch.output]
    own = {*sources, *(each.name for each in branch.initializer)}
    is_all = len(copies) == len(branch.node) and own.isdisjoint(names)
    return names if is_all and set(names) <= set(node.reads) else []


def _is_own(node: Node, graph: Graph) -> bool:
    return not node.op and not graph.known.own_nodes.keys().isdisjoint(node.writes)


def _sized_by(node: Node, graph: Graph) -> tuple[str, ...]:
    """A node of our own names an input with its rows, as it may read tensors of unknown shape."""
    return (node.attribute("rows").decode(),) if _is_own(node, graph) else node.reads


def small_constant(tensor: onnx.TensorProto) -> Array | None:
    small = math.prod(tensor.dims) <= small_values.MOST_ELEMENTS and not stub_key(tensor)
    if not small or tensor.data_type == onnx.TensorProto.STRING:
        return None
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (KeyError, TypeError, ValueError) as error:
        raise invalid_graph(f"its constant {tensor.name!r} is damaged") from error


def _signature(node: Node) -> Hashable:
    """Equal for nodes that do the same to inputs that are alike."""
    proto = node.proto
    if node.bodies or (proto.attribute and ensembles.node_bytes(proto) > _BULKY_NODE_BYTES):
        return node
    plain = node.reads is node.inputs and node.writes is node.outputs
    return (
        node.op or (proto.domain, proto.op_type),
        len(node.outputs) if plain else tuple(map(bool, node.outputs)),
        None if plain else tuple(map({n: i for i, n in enumerate(node.reads)}.get, node.inputs)),
        *(each.SerializeToString() for each in proto.attribute),
    )


def _from_traits(node: Node, inputs: dict[str, TensorInfo]) -> tuple[int, Shape | None] | None:
    """The type and axes of an elementwise result, at a fraction of the cost of asking onnx."""
    traits = node.traits
    if not (traits.keeps_shape or traits.broadcasts) or len(node.outputs) != 1 or not inputs:
        return None
    last = inputs.get(node.inputs[-1])
    element_type = getattr(onnx.TensorProto, traits.result_type, last.element_type if last else 0)
    if traits.keeps_shape:
        return element_type, inputs[node.reads[0]].axes
    shapes = [info.shape for info in inputs.values() if info.shape is not None]
    if len(shapes) < len(inputs) or node.proto.attribute:
        return None
    rank = max(map(len, shapes))
    aligned = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    sizes = [set(each) - {1} or {1} for each in aligned]
    return (element_type, tuple(map(min, sizes))) if all(len(s) == 1 for s in sizes) else None


def _ensemble_outputs(node: Node, inputs: dict[str, TensorInfo]) -> list[tuple[int, Shape]]:
    """onnx does not infer these for the oldest versions, which converters still write."""
    given = inputs.get(node.input(0)) if node.op in ensembles.OPERATORS else None
    if not given or not given.axes or len(given.axes) != 2 or (targets := target_count(node)) < 1:
        return []
    kinds, rows = onnx.TensorProto, given.axes[0]
    label = kinds.STRING if node.attribute("classlabels_strings") else kinds.INT64
    scores = given.element_type if node.op == "TreeEnsemble" else kinds.FLOAT
    outputs: list[tuple[int, Shape]] = [(label, (rows,)), (scores, (rows, targets))]
    return outputs[-len(node.outputs) :] if len(node.outputs) == 1 + node.traits.classifies else []


def _value(node: Node, result: TensorInfo, inputs: dict[str, TensorInfo]) -> Array | None:
    shape = result.shape
    if shape is None or math.prod(shape) > small_values.MOST_ELEMENTS:
        return None
    if node.op == "Constant" and len(node.proto.attribute) == 1:  # only subgraphs have these
        given = node.attribute(node.proto.attribute[0].name)
        if isinstance(given, onnx.TensorProto):
            return small_constant(given)
        return np.array(given, np.int64) if result.element_type == onnx.TensorProto.INT64 else None
    if not node.input(0):
        return None
    if node.traits.reads_only_shape:
        whole = inputs[node.inputs[0]].shape
        if whole is None or math.prod(whole) >= 2**63:
            return None
        part = whole[node.attribute("start") : node.attribute("end")]
        return np.array(part if node.op == "Shape" else math.prod(whole), np.int64)
    unknown = any(info.value is None for info in inputs.values())
    if unknown or result.element_type == onnx.TensorProto.STRING:
        return None
    values = [inputs[name].value if name else None for name in node.inputs]
    try:
        with np.errstate(all="raise"):
            value = small_values.evaluate(node, values, shape)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(result.element_type)
            return None if value is None else value.astype(dtype)
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return None  # the model will fail here, and ONNX Runtime will say why
