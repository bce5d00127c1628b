"""The shapes of ONNX Runtime's own transformer operators. To ask it would take a session each."""

from collections.abc import Mapping

from onnx import TensorProto

from onnxtransform._core.types import Shape
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import TensorInfo
from onnxtransform._model.weights import element_bits

_Outputs = list[tuple[int, Shape | None]]
_FLOAT = TensorProto.FLOAT
_ELEMENTWISE = ("BiasGelu", "FastGelu", "Gelu", "QuickGelu", "RotaryEmbedding")


def contrib_outputs(node: Node, inputs: Mapping[str, TensorInfo]) -> _Outputs | None:
    """The type and axes of each output, or None if they are not known here."""
    if not node.contrib or not node.input(0):
        return None
    if any(each.shape is None for each in inputs.values()):
        return _of_unknown_shape(node, inputs[node.input(0)])
    try:
        found = _outputs(node, [inputs.get(node.input(place)) for place in range(8)])
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError):
        return None  # the node is invalid, and ONNX Runtime will say why
    if not found or any(node.outputs[len(found) :]):
        return None
    sized = all(isinstance(size, int) and size >= 0 for _, shape in found for size in shape or ())
    return (found + found[:1] * len(node.outputs))[: len(node.outputs)] if sized else None


def _of_unknown_shape(node: Node, first: TensorInfo) -> _Outputs | None:
    """Handle an unknown shape, as of a row that is too long. ONNX Runtime would know no more."""
    if node.contrib in _ELEMENTWISE:
        return [(first.element_type, first.axes)]
    if node.contrib == "MatMulNBits":
        return [(first.element_type, first.axes and (*first.axes[:-1], node.attribute("N")))]
    return None


def _outputs(node: Node, given: list[TensorInfo | None]) -> _Outputs | None:
    shapes = [each.shape or () if each else () for each in given]
    types = [each.element_type if each else 0 for each in given]
    kind, shape, get = types[0], shapes[0], node.attribute
    match node.contrib:
        case name if name in _ELEMENTWISE:
            return [(kind, shape)]
        case "SimplifiedLayerNormalization":
            return [(types[1], shape)]
        case "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization":
            return [(kind, shape), *[(_FLOAT, (*shape[:-1], 1))] * 2, (kind, shape)]
        case "EmbedLayerNormalization" | "QEmbedLayerNormalization":
            vectors = (_FLOAT if node.contrib[0] == "Q" else types[2]), (*shape, shapes[2][1])
            return [vectors, (TensorProto.INT32, shape[:1]), vectors]
        case "MatMulNBits":
            return [(kind, (*shape[:-1], get("N")))]
        case "DynamicQuantizeMatMul" | "MatMulIntegerToFloat" if len(shapes[1]) == 2:
            return [(types[2], (*shape[:-1], shapes[1][1]))]
        case "FusedMatMul" if len(shape) == len(shapes[1]) and shape[:-2] == shapes[1][:-2]:
            transposes = any(map(get, ("transA", "transB", "transBatchA", "transBatchB")))
            return None if transposes else [(kind, (*shape[:-1], shapes[1][-1]))]
        case "GatherBlockQuantized" if len(shape) == 2 and get("gather_axis", 0) == 0:
            return [(types[2], (*shapes[1], shape[1] * element_bits(kind) // get("bits", 4)))]
        case "Attention" | "QAttention":
            width = get("qkv_hidden_sizes", [shapes[1][1] // 3])[-1]
            return [(types[2] or kind, (*shape[:2], width))]
        case "MultiHeadAttention" if len(shape) == len(shapes[1]) == len(shapes[2]) == 3:
            heads, tokens = get("num_heads"), shapes[1][1] + (shapes[6][2] if given[6] else 0)
            caches = [(kind, (shape[0], heads, tokens, each[2] // heads)) for each in shapes[1:3]]
            shares_buffer = node.input(8)
            return [(kind, (*shape[:2], shapes[2][2])), *([] if shares_buffer else caches)]
        case "MultiHeadAttention" if len(shape) == 3 and len(shapes[2]) == 4:
            return [(kind, (*shape[:2], shapes[2][1] * shapes[2][3]))]
        case "GroupQueryAttention":
            heads, groups = get("num_heads"), get("kv_num_heads")
            depth = shape[2] // (heads if given[1] else heads + 2 * groups)
            cache = kind, (shape[0], groups, shape[1] + (shapes[3][2] if given[3] else 0), depth)
            return [(kind, (*shape[:2], heads * depth)), cache, cache]
    return None
