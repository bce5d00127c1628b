"""Bring a graph into the one form that all later passes assume.

Afterwards there are no local functions, nodes are sorted, the default domain is "", and every stub
is an initializer of the main graph. The main graph has no Constant node that holds a tensor.
"""

import heapq
import itertools
import operator

import onnx

from onnxtransform._model import protos
from onnxtransform._model.functions import inline_functions
from onnxtransform._model.validation import check_names, check_nodes, invalid_graph
from onnxtransform._model.weights import Weight, inline, stub_key

# From this version on, an initializer need not be a graph input too.
_IR_WITH_CONSTANTS = 4
_CONSTANT_FORMS = {
    "value_int": onnx.TensorProto.INT64,
    "value_ints": onnx.TensorProto.INT64,
    "value_float": onnx.TensorProto.FLOAT,
    "value_floats": onnx.TensorProto.FLOAT,
}


def normalize(proto: onnx.ModelProto, weights: dict[str, Weight]) -> onnx.ModelProto:
    check_names(proto)
    if proto.functions:
        proto = inline_functions(proto)
    proto.ir_version = max(proto.ir_version, _IR_WITH_CONSTANTS)
    nodes = list(protos.all_nodes(proto.graph.node))
    for owner in [*proto.opset_import, *nodes]:
        if owner.domain == "ai.onnx":
            owner.domain = ""
    # Of several imports of one domain, the highest holds.
    versions = sorted(
        ((each.domain, each.version) for each in proto.opset_import), key=operator.itemgetter(1)
    )
    if len(highest := dict(versions)) < len(versions):
        protos.replace_all(
            proto.opset_import, itertools.starmap(onnx.helper.make_opsetid, highest.items())
        )
    check_nodes(nodes)
    has_subgraphs = len(nodes) > len(proto.graph.node)
    constants_to_initializers(proto.graph)
    if has_subgraphs:
        _hoist_weights(proto.graph)
    _inline_other_stubs(proto.graph, weights)
    _sort(proto.graph, set(), has_subgraphs)
    return proto


def constants_to_initializers(graph: onnx.GraphProto) -> None:
    keep = []
    for node in graph.node:
        is_constant = protos.standard_op(node) == "Constant" and len(node.attribute) == 1
        form = node.attribute[0].name if is_constant and len(node.output) == 1 else ""
        keep.append(form != "value" and form not in _CONSTANT_FORMS)
        if keep[-1]:
            continue
        value = protos.attribute(node, form)
        if form != "value":
            shape, values = ([len(value)], value) if isinstance(value, list) else ([], [value])
            value = onnx.helper.make_tensor("", _CONSTANT_FORMS[form], shape, values)
        graph.initializer.append(value)
        graph.initializer[-1].name = node.output[0]
    protos.keep_only(graph.node, keep)


def _hoist_weights(main: onnx.GraphProto) -> None:
    """Move subgraphs' stubs to the main graph, and leave an Identity node in their place."""
    fresh = protos.Namer(protos.names_in(main))

    def hoist(tensor: onnx.TensorProto, name: str) -> onnx.NodeProto:
        main.initializer.append(tensor)
        main.initializer[-1].name = fresh(name)
        return onnx.helper.make_node("Identity", [main.initializer[-1].name], [name])

    # Innermost first: rebuilding a graph's node list copies the graphs nested in it.
    for graph in reversed(list(protos.all_graphs(main))[1:]):
        for node in graph.node:
            if protos.standard_op(node) == "Constant" and any(
                stub_key(a.t) for a in node.attribute
            ):
                node.CopyFrom(hoist(node.attribute[0].t, node.output[0]))
        aliases = [hoist(tensor, tensor.name) for tensor in graph.initializer if stub_key(tensor)]
        if aliases:
            hoisted = {alias.output[0] for alias in aliases}  # which IR 3 lists as inputs too
            protos.keep_only(graph.input, [value.name not in hoisted for value in graph.input])
            protos.keep_only(
                graph.initializer, [not stub_key(tensor) for tensor in graph.initializer]
            )
            protos.replace_all(graph.node, [*aliases, *graph.node])


def _inline_other_stubs(main: onnx.GraphProto, weights: dict[str, Weight]) -> None:
    for tensor in itertools.islice(protos.all_tensors(main), len(main.initializer), None):
        if key := stub_key(tensor):
            inline(tensor, weights[key])


def _sort(graph: onnx.GraphProto, outer: set[str], has_subgraphs: bool) -> None:
    """``outer`` names the tensors of the graphs around this one."""
    nodes = list(graph.node)
    given = outer | protos.constant_names(graph) | {value.name for value in graph.input}
    for node in nodes if has_subgraphs else ():
        for body in protos.subgraphs(node):
            _sort(body, set(protos.reads(node)), has_subgraphs)
    ordered = _sorted_nodes(nodes, given)
    if any(map(operator.is_not, nodes, ordered)):
        protos.replace_all(graph.node, ordered)


def _sorted_nodes(nodes: list[onnx.NodeProto], given: set[str]) -> list[onnx.NodeProto]:
    """Put each node after the nodes that it reads from, and move as few as possible."""
    producers = {name: index for index, node in enumerate(nodes) for name in protos.writes(node)}
    waiting = [0] * len(nodes)
    followers: list[list[int]] = [[] for _ in nodes]
    for index, node in enumerate(nodes):
        for name in protos.reads(node):
            if name in producers:
                waiting[index] += 1
                followers[producers[name]].append(index)
            elif name not in given:
                raise invalid_graph(
                    f"{protos.describe_node(node)} reads {name!r}, which nothing produces"
                )
    ready = [index for index, count in enumerate(waiting) if count == 0]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for follower in followers[order[-1]]:
            waiting[follower] -= 1
            if waiting[follower] == 0:
                heapq.heappush(ready, follower)
    if len(order) < len(nodes):
        raise invalid_graph("its nodes form a cycle")
    return [nodes[index] for index in order]
