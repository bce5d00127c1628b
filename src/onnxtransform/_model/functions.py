"""Replace calls of a model's local functions by their nodes."""

from collections.abc import Iterable

import onnx
import onnx.inliner
import onnx.version_converter

from onnxtransform._core.errors import ModelError
from onnxtransform._model import protos
from onnxtransform._model.limits import check_expansion

_LATER = "_later"  # hides a nested call from the inliner


def inline_functions(proto: onnx.ModelProto) -> onnx.ModelProto:
    check_expansion(proto)
    _apply_defaults(proto)
    _adopt_opsets(proto)
    try:
        opsets = (each for function in proto.functions for each in function.opset_import)
        if all(protos.opset(proto, each.domain) == each.version for each in opsets):
            return onnx.inliner.inline_local_functions(proto)
        return _inline_level_by_level(proto)
    except (
        RuntimeError,
        ValueError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        onnx.version_converter.ConvertError,
    ) as error:
        raise ModelError(
            f"The model's local functions cannot be expanded: {error}", "export the model again."
        ) from error


def _adopt_opsets(proto: onnx.ModelProto) -> None:
    """Give each function the graph's opsets wherever its nodes mean the same in them.

    The converter between opsets needs the types of a call, which inference may not find.
    """
    for function in proto.functions:
        nodes = list(protos.all_nodes(function.node))
        for own in function.opset_import:
            if not (version := protos.opset(proto, own.domain)):
                proto.opset_import.append(own)
            elif all(
                _signature(operator, own.domain, own.version)
                == _signature(operator, own.domain, version)
                for operator in {node.op_type for node in nodes if node.domain == own.domain}
            ):
                own.version = version


def _signature(operator: str, domain: str, opset: int) -> object:
    """Two versions of an operator that have the same one differ only in the types they allow."""
    if not 0 < opset < 2**31 or not onnx.defs.has(operator, opset, domain):
        return None
    schema = onnx.defs.get_schema(operator, opset, domain)
    defaults = {name: each.default_value for name, each in schema.attributes.items()}
    return defaults, [each.name for each in (*schema.inputs, *schema.outputs)]


def _inline_level_by_level(proto: onnx.ModelProto) -> onnx.ModelProto:
    """To convert a call to another opset takes its types, which only calls in the graph have."""
    functions = list(proto.functions)
    names = {(each.domain, each.name) for each in functions}

    def calls(nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
        found = protos.all_nodes(nodes)
        return [node for node in found if (node.domain, node.op_type.removesuffix(_LATER)) in names]

    while calls(proto.graph.node):
        protos.replace_all(proto.functions, functions)
        proto = onnx.shape_inference.infer_shapes(proto)
        for node in (node for function in proto.functions for node in calls(function.node)):
            node.op_type += _LATER
        proto = onnx.inliner.inline_local_functions(proto, convert_version=True)
        remaining = calls(proto.graph.node)
        if not all(node.op_type.endswith(_LATER) for node in remaining):
            raise ValueError(f"{remaining[0].op_type} cannot be converted to the graph's opset")
        for node in remaining:
            node.op_type = node.op_type.removesuffix(_LATER)
    del proto.functions[:]
    return proto


def _apply_defaults(proto: onnx.ModelProto) -> None:
    """The inliner does not apply attribute defaults, so each call is given them first.

    A function may pass on an attribute that its own caller left out, and then the next one's
    default holds. So a function is copied for each set of attributes that its callers give.
    """
    functions = {(each.domain, each.name, each.overload): each for each in proto.functions}
    copies: dict[tuple[object, frozenset[str]], onnx.FunctionProto] = {}

    def visit(nodes: Iterable[onnx.NodeProto], available: frozenset[str] | None) -> None:
        for node in nodes:
            if available is not None:
                protos.keep_only(
                    node.attribute, [a.ref_attr_name in {"", *available} for a in node.attribute]
                )
            key = node.domain, node.op_type, node.overload
            if function := functions.get(key):
                own = {each.name for each in node.attribute}
                node.attribute.extend(
                    each for each in function.attribute_proto if each.name not in own
                )
                given = frozenset(each.name for each in node.attribute)
                if (key, given) not in copies:
                    copy = copies[key, given] = onnx.FunctionProto()
                    copy.CopyFrom(function)
                    copy.name = f"{function.name}_{len(copies)}"
                    visit(copy.node, given)
                node.op_type = copies[key, given].name
            for graph in protos.subgraphs(node):
                visit(graph.node, available)

    visit(proto.graph.node, None)
    protos.replace_all(proto.functions, copies.values())
