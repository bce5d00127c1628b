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
