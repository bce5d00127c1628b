"""Skip what converters put after a native model without effect, which would need a session."""

from onnx.helper import tensor_dtype_to_np_dtype

from onnxtransform._execution.rules.forms import ARITHMETIC, CAST, IDENTITY
from onnxtransform._execution.rules.rule import GraphView, Rule
from onnxtransform._execution.steps.identity import Identity
from onnxtransform._execution.trees.feature_matrix import may_hold_categories
from onnxtransform._graph.node import Node
from onnxtransform._model.ensembles import OPERATORS

_FORMS = {**IDENTITY, **CAST, "Mul": ARITHMETIC["Mul"]}


def match(node: Node, view: GraphView) -> Identity | None:
    chain: list[Node] = []
    name = node.outputs[0]
    while (each := view.producer(name)) and len(chain) < len(_FORMS) + 1:
        chain.append(each)
        name = each.inputs[0]
    model = view.graph.producers.get(name)
    folded = model and model.op == "LinearClassifier" and may_hold_categories(model.inputs[0], view)
    if (
        not model
        or not (folded or model.op in OPERATORS)
        or node.outputs[0] in view.graph.consumers
    ):
        return None
    kind = view.shapes[name].element_type
    for each in chain:
        if each.op == "Cast" and each.attribute("to") != kind:
            return None
        if each.op == "Mul" and view.scalar(each.inputs[1]) != 1:
            return None
    return Identity(node, (name,), node.outputs, tensor_dtype_to_np_dtype(kind)) if kind else None


RULE = Rule(match, ends=tuple(_FORMS), forms=_FORMS, saves="time")
