"""Find the activation that a classifier's graph already ends in."""

from onnxtransform._core.errors import SchemaError
from onnxtransform._core.message import InPython, fix
from onnxtransform._graph.graph import Graph

_FUNCTIONS = {"Softmax": "softmax", "LogSoftmax": "softmax", "Sigmoid": "sigmoid"}
_PART_OF_ONE = {*_FUNCTIONS, "Exp", "ReduceLogSumExp", "Softplus"}
# An activation behind these still shapes the scores. One behind a layer's weights does not.
_ON_THE_SCORES = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Reciprocal", "Log", "Clip", "Slice", "Gather", "Concat"),
    *("Split", "Transpose", "QuantizeLinear", "DequantizeLinear"),
}


def before_activation(graph: Graph, name: str, rank: int) -> tuple[str, str | None]:
    """Give the logits behind the scores ``name``, and the function that the graph applies."""
    tensor = name
    while (node := graph.producers.get(tensor)) and node.traits.passes_values_on:
        tensor = node.input(0)
    if node and node.op in _FUNCTIONS:
        usual_axis = -1 if graph.opset >= 13 else 1
        if node.op == "Sigmoid" or node.attribute("axis", usual_axis) in (-1, rank - 1):
            return node.input(0), _FUNCTIONS[node.op]
    if _hides_activation(graph, name):
        for_predictors = (
            " For OnnxClassifier that is "
            + fix(proba=name)
            + " or "
            + fix(logits=name)
            + ", and for OnnxRegressor "
            + fix(output=name)
            + "."
        )
        raise SchemaError(
            f"The graph computes {name!r} from an exponential, but not as a plain Softmax or "
            "Sigmoid of the classes, so it is unclear whether those are logits.",
            "pass " + fix(outputs=name) + " to take it as it is." + InPython(for_predictors),
        )
    return name, None


def _hides_activation(graph: Graph, name: str) -> bool:
    wanted = {name}
    for node in reversed(graph.nodes):
        if wanted.isdisjoint(node.writes):
            continue
        if node.op in _PART_OF_ONE:
            return True
        if node.op in _ON_THE_SCORES or node.traits.passes_values_on:
            wanted.update(node.reads)
    return False
