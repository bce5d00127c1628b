"""Find the numbers by which a graph with both of CLIP's towers makes logits of cosines."""

import math

from onnxtransform._graph.graph import Graph
from onnxtransform._graph.origins import origin

_EMBEDDINGS = ("text_embeds", "image_embeds")


def find_logit_scale(graph: Graph) -> tuple[float, float] | None:
    """Give the scale and the bias, if the logits are just that of the embeddings' product."""
    scale, bias = 1.0, 0.0
    node = origin(graph, "logits_per_image")
    while node and node.op in ("Mul", "Add"):
        first, second = (_number(graph, name) for name in node.inputs)
        if (number := first if second is None else second) is None:
            return None
        scale, bias = (scale * number, bias) if node.op == "Mul" else (scale, bias + scale * number)
        node = origin(graph, node.input(int(second is None)))
    if node is None or node.op != "MatMul" or scale <= 0:
        return None
    factors = {origin(graph, name) for name in node.inputs}
    return (scale, bias) if factors == {origin(graph, name) for name in _EMBEDDINGS} else None


def _number(graph: Graph, name: str) -> float | None:
    if (node := graph.producers.get(name)) and node.op in ("Exp", "Identity", "Cast"):
        inner = _number(graph, node.input(0))
        return math.exp(inner) if inner is not None and node.op == "Exp" else inner
    tensor = graph.initializers.get(name)
    if tensor is None or math.prod(tensor.dims) != 1:
        return None
    return float(graph.model.read(tensor).item())
