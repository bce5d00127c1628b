"""Refuse a damaged graph at once, so that later passes need not doubt what they read.

ONNX Runtime would refuse all of these too, but it sees the graph only after we have.
"""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, cast

import onnx

from onnxtransform._core.errors import ModelError, short
from onnxtransform._model import protos

_ELEMENT_TYPES = {0, *onnx.helper.get_all_tensor_dtypes()}
_CASTS_TO = ("Cast", "to")
# Constants are read before the other nodes' signatures are checked.
_CONSTANT_TYPES = {
    ("Constant", "value"): onnx.AttributeProto.TENSOR,
    ("Constant", "value_int"): onnx.AttributeProto.INT,
    ("Constant", "value_ints"): onnx.AttributeProto.INTS,
    ("Constant", "value_float"): onnx.AttributeProto.FLOAT,
    ("Constant", "value_floats"): onnx.AttributeProto.FLOATS,
}


def invalid_graph(problem: str) -> ModelError:
    return ModelError(f"The model's graph is invalid: {problem}.", "export the model again.")


def check_names(proto: onnx.ModelProto) -> None:
    """protobuf hands over bytes in place of a string that is not UTF-8."""
    names: list[Any] = [each.domain for each in proto.opset_import]
    nodes = list(protos.all_nodes(proto.graph.node))
    for function in proto.functions:
        names += [function.name, function.domain, function.overload, *function.input]
        names += [*function.output, *(each.domain for each in function.opset_import)]
        nodes += protos.all_nodes(function.node)
    graphs = [proto.graph]
    for node in nodes:
        names += (node.op_type, node.domain, node.name, *node.input[:], *node.output[:])
        if node.attribute:
            names += [each.name for each in node.attribute]
            graphs += protos.subgraphs(node)
    for graph in graphs:
        values = [*graph.input, *graph.output, *graph.value_info]
        names += [graph.name, *protos.constant_names(graph), *(each.name for each in values)]
        for value in values:
            _check_type(value.type, value.name)
            names += [axis.dim_param for axis in value.type.tensor_type.shape.dim]
    if bytes in set(map(type, names)):
        damaged = next(name for name in names if isinstance(name, bytes))
        raise invalid_graph(f"the name {short(damaged)} is not UTF-8")


def _check_type(kind: onnx.TypeProto, name: str) -> None:
    if kind.tensor_type.elem_type not in _ELEMENT_TYPES:
        raise invalid_graph(f"{name!r} has the unknown element type {kind.tensor_type.elem_type}")


class _Signature(NamedTuple):
    attributes: Mapping[str, int]
    """The type of each."""
    required: frozenset[str]
    inputs: int
    """How many it must have."""


@functools.lru_cache(1024)
def _signature(operator: str, domain: str, opset: int) -> _Signature:
    if not 0 < opset < 2**31 or not onnx.defs.has(operator, opset, domain):
        return _Signature({}, frozenset(), 0)
    schema = onnx.defs.get_schema(operator, opset, domain)
    attributes = schema.attributes
    required = frozenset(name for name, each in attributes.items() if each.required)
    return _Signature(
        {n: int(cast(int, each.type)) for n, each in attributes.items()}, required, schema.min_input
    )


def check_nodes(nodes: Iterable[onnx.NodeProto]) -> None:
    for node in nodes:
        if not any(node.output):
            raise invalid_graph(f"its {protos.describe_node(node)} has no output")
        for each in node.attribute:
            lacks_tensor = each.type == each.TENSOR and not each.HasField("t")
            bad_cast = (node.op_type, each.name) == _CASTS_TO and each.i not in _ELEMENT_TYPES
            mistyped = (
                not each.type
                or _CONSTANT_TYPES.get((node.op_type, each.name), each.type) != each.type
            )
            if each.ref_attr_name or lacks_tensor or mistyped or bad_cast:
                raise _malformed(node, each)


def _malformed(node: onnx.NodeProto, attribute: onnx.AttributeProto) -> ModelError:
    return invalid_graph(
        f"its {protos.describe_node(node)} has a malformed attribute {attribute.name!r}"
    )


def check_signatures(nodes: Iterable[onnx.NodeProto], opsets: Mapping[str, int]) -> None:
    """This loads onnx's large table of operators, which ``describe`` does without."""
    for node in nodes:
        domain = node.domain
        types, required, inputs = _signature(node.op_type, domain, opsets.get(domain, 0))
        if len(node.input) < inputs:
            raise invalid_graph(f"its {protos.describe_node(node)} lacks an input")
        for each in node.attribute:
            if types.get(each.name, each.type) != each.type:
                raise _malformed(node, each)
        if required and (absent := required.difference(each.name for each in node.attribute)):
            raise invalid_graph(
                f"its {protos.describe_node(node)} lacks the attribute {min(absent)!r}"
            )
