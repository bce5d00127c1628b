"""Find the text processing that depends on one column of strings alone, and keeps rows apart."""

import onnx

from onnxtransform._execution.rules.distinct_values import on_distinct_values
from onnxtransform._execution.steps.segment_graph import SegmentNode
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._graph.shapes import small_constant

# Only these take much longer than finding out whether a string was seen before.
_COSTLY = {"RegexFullMatch", "StringNormalizer", "StringSplit", "TfIdfVectorizer", "Tokenizer"}
_ROW_BY_ROW = {
    *_COSTLY,
    *("Add", "Binarizer", "Cast", "CategoryMapper", "Div", "Equal", "Greater", "Identity"),
    *("LabelEncoder", "LinearClassifier", "LinearRegressor", "Log", "Mul", "Normalizer"),
    *("OneHotEncoder", "Sigmoid", "StringConcat", "Sub", "Where"),
}


def text_operations(graph: Graph, operations: list[SegmentNode]) -> list[list[SegmentNode]]:
    """List the operations worth running once per distinct value of each text column."""
    owners = {name: name for name, kind in graph.inputs.items() if _is_one_string(kind)}
    found: dict[str, list[SegmentNode]] = {name: [] for name in owners}
    for each in operations if owners else ():
        sources = {owners.get(name) for name in each.inputs}
        if len(sources) == 1 and (owner := sources.pop()):
            is_alone = _keeps_rows_apart(each.node, graph)
            if run := [each] if is_alone else on_distinct_values(each, operations, graph):
                found[owner] += run
                owners.update(dict.fromkeys(run[-1].outputs, owner))
    costly = {*_COSTLY, "Unique"}
    return [run for run in found.values() if any(_name(each.node) in costly for each in run)]


def _is_one_string(kind: onnx.TypeProto) -> bool:
    sizes = [axis.dim_value for axis in kind.tensor_type.shape.dim]
    return kind.tensor_type.elem_type == onnx.TensorProto.STRING and sizes in ([0], [0, 1])


def _name(node: Node | None) -> str:
    if node and (node.proto.domain, node.proto.op_type) == ("com.microsoft", "Tokenizer"):
        return "Tokenizer"
    return node.op if node else ""


def _keeps_rows_apart(node: Node | None, graph: Graph) -> bool:
    if node is None or node.attribute("stopwords"):  # which are dropped, with their rows
        return False
    if node.op == "Reshape":
        tensor = graph.initializers.get(node.input(1))
        shape = None if tensor is None else small_constant(tensor)
        return shape is not None and shape.ravel()[:1].tolist() in ([0], [-1])
    return (
        bool(node.attribute("axis", 1) > 0) if node.op == "Flatten" else _name(node) in _ROW_BY_ROW
    )
