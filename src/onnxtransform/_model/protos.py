"""Read and edit ONNX's protobuf messages, for the code that opens or writes a model."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import onnx
from google.protobuf.message import Message

from onnxtransform._core.types import ValueType, type_from_proto


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    for each in node.attribute:
        if each.name == name:
            return onnx.helper.get_attribute_value(each)
    return default


def standard_op(node: onnx.NodeProto) -> str:
    """The operator's name if it is one of ONNX's own, else an empty string."""
    return node.op_type if node.domain in ("", "ai.onnx.ml") else ""


def describe_node(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {node.name or next(iter(node.output), '')!r}"


def opset(model: onnx.ModelProto, domain: str = "") -> int:
    return next((each.version for each in model.opset_import if each.domain == domain), 0)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for each in node.attribute:
        if each.HasField("g"):
            yield each.g
        yield from each.graphs


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph and all that are nested in it."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes and all that are nested in them."""
    for node in nodes:
        yield node
        for inner in subgraphs(node):
            yield from all_nodes(inner.node)


def all_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    """The graph's initializers, and after them every other tensor that it holds at any depth."""
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        if node.attribute:
            yield from attribute_tensors(node.attribute)


def model_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every tensor of the model's graph and of its functions."""
    yield from all_tensors(proto.graph)
    for function in proto.functions:
        yield from attribute_tensors(function.attribute_proto)
        for node in function.node:
            yield from attribute_tensors(node.attribute)


def attribute_tensors(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    for each in attributes:
        for field, value in each.ListFields():
            for item in () if field.message_type is None else _one_or_several(value):
                if isinstance(item, onnx.TensorProto):
                    yield item
                elif isinstance(item, onnx.SparseTensorProto):
                    yield from (item.values, item.indices)
                elif isinstance(item, onnx.GraphProto):
                    yield from all_tensors(item)


def _one_or_several(value: Any) -> Any:
    return [value] if isinstance(value, Message) else value


def constant_names(graph: onnx.GraphProto) -> set[str]:
    sparse = (tensor.values.name for tensor in graph.sparse_initializer)
    return {*(tensor.name for tensor in graph.initializer), *sparse}


def defined_names(graph: onnx.GraphProto) -> set[str]:
    outputs = (name for node in graph.node for name in node.output)
    return {*constant_names(graph), *(value.name for value in graph.input), *outputs} - {""}


def reads(node: onnx.NodeProto) -> list[str]:
    """The values that a node needs: its inputs, and what its subgraphs capture."""
    names = [name for name in node.input if name]
    for inner in subgraphs(node):
        own = defined_names(inner)
        used = [name for each in inner.node for name in reads(each)]
        names += [name for name in [*used, *(o.name for o in inner.output)] if name not in own]
    return list(dict.fromkeys(names))


def writes(node: onnx.NodeProto) -> list[str]:
    return [name for name in node.output if name]


def producers(nodes: Iterable[onnx.NodeProto]) -> dict[str, onnx.NodeProto]:
    return {name: node for node in nodes for name in writes(node)}


def rename_uses(graph: onnx.GraphProto, new_names: dict[str, str]) -> None:
    """Make nodes read other values, in subgraphs too unless they define the name themselves."""
    for node in graph.node:
        node.input[:] = [new_names.get(name, name) for name in node.input]
        for inner in subgraphs(node):
            own = defined_names(inner)
            rename_uses(inner, {old: new for old, new in new_names.items() if old not in own})


def replace_all(field: Any, items: Iterable[Any]) -> None:
    """Set a repeated message field, possibly to some of its own items."""
    items = list(items)
    del field[:]
    field.extend(items)


def keep_only(field: Any, keep: Sequence[bool]) -> None:
    """Drop items of a repeated field in place: protobuf never frees what a copy leaves behind."""
    for index in reversed(range(len(keep))):
        if not keep[index]:
            del field[index]


def names_in(graph: onnx.GraphProto) -> set[str]:
    """Every tensor name that the graph or one of its subgraphs defines."""
    return {name for each in all_graphs(graph) for name in defined_names(each)}


class Namer:
    """Hands out tensor names that are not taken yet."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)

    def __call__(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            name = f"{wanted}_{len(self._taken)}" if name == wanted else name + "_"
        self._taken.add(name)
        return name


def infer_types(proto: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    """Each tensor's type for any input, as declared or as ONNX's whole-graph inference finds it."""
    try:
        graph = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        graph = proto.graph
    found = {
        tensor.name: onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        for tensor in graph.initializer
    }
    for value in [*graph.value_info, *graph.output, *graph.input]:
        if value.type.WhichOneof("value"):
            # A copy, so that the inferred model can be freed.
            found[value.name] = onnx.TypeProto.FromString(value.type.SerializeToString())
    return found


def output_types(proto: onnx.ModelProto) -> dict[str, ValueType]:
    types = {value.name: value.type for value in proto.graph.output}
    if not all(kind.WhichOneof("value") for kind in types.values()):
        inferred = infer_types(proto)
        types = {name: inferred.get(name, kind) for name, kind in types.items()}
    return {name: type_from_proto(kind, name) for name, kind in types.items()}
