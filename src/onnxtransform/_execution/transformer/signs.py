"""Tell quickly whether some nodes could hold a transformer's layers."""

from collections.abc import Iterable

from onnxtransform._graph.node import Node

_PRODUCTS = ("MatMul", "FusedMatMul", "Einsum")
_QUANTIZED = ("MatMulInteger", "MatMulNBits", "DynamicQuantizeMatMul", "MatMulIntegerToFloat")


def may_hold_layers(nodes: Iterable[Node]) -> bool:
    """Look for attention or quantized weights. No multiplication follows a classifier's Softmax."""
    after_softmax: set[str] = set()
    for node in nodes:
        operator = node.contrib or node.op
        follows = not after_softmax.isdisjoint(node.reads)
        attends = node.traits.scratch == "attention" or (follows and operator in _PRODUCTS)
        if operator == "Softmax":
            after_softmax.update(node.writes)
        elif attends or operator in _QUANTIZED:
            return True
        elif follows:
            after_softmax.update(node.writes)
    return False
