"""What a graph's structure says about its rows: whether they mix, and what fixes their shapes."""

from collections.abc import Iterable

import onnx

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._model import graph as g
from onnxtransform._model.shapes import ShapeInference, small_constant

# These take one scale for the whole batch.
_ALWAYS_MIX = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
# These work along the axes that an attribute names, with its default.
_AXIS_OPERATORS = {
    "ArgMax": 0,
    "ArgMin": 0,
    "Softmax": -1,
    "LogSoftmax": -1,
    "Hardmax": -1,
    "TopK": -1,
    "LpNormalization": -1,
}
# The size of these operators' results depends on the values of the inputs at the given positions.
_SIZED_BY_VALUES = {
    **dict.fromkeys(["NonZero", "Unique", "ConstantOfShape", "If", "StringSplit"], (0,)),
    **dict.fromkeys(["Tokenizer", "StringNormalizer", "ImageDecoder"], (0,)),
    **dict.fromkeys(["Compress", "Reshape", "Expand", "Tile", "TopK", "Pad", "OneHot"], (1,)),
    **dict.fromkeys(["Split", "SplitToSequence", "Squeeze", "Unsqueeze", "Upsample"], (1,)),
    **dict.fromkeys(["Range", "NonMaxSuppression"], (0, 1, 2)),
    "Loop": (0, 1),
    "Slice": (1, 2, 3, 4),
    "Resize": (2, 3),
}
# These give one row of a fixed width, whatever they are given.
_FIXED_WIDTH = {"TfIdfVectorizer"}


def _data_dependent(graph: onnx.GraphProto) -> set[str]:
    """The values that depend on the inputs' values, rather than just their shapes."""
    names = {value.name for value in graph.input}
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and names.intersection(g.reads(node)):
            names.update(g.writes(node))
    return names


def shaped_by_values(graph: onnx.GraphProto, unsized_inputs: Iterable[str]) -> set[str]:
    """The values whose shapes may differ even when all other inputs keep theirs."""
    data = _data_dependent(graph)
    loose = set(unsized_inputs)
    for node in graph.node:
        sizing = [
            node.input[i] for i in _SIZED_BY_VALUES.get(node.op_type, ()) if i < len(node.input)
        ]
        inner = any(each.op_type in _SIZED_BY_VALUES for each in list(g.all_nodes([node]))[1:])
        inherits = loose.intersection(g.reads(node)) and node.op_type not in _FIXED_WIDTH
        if inherits or inner or _may_stop_early(node) or data.intersection(sizing):
            loose.update(g.writes(node))
    return loose


def _may_stop_early(node: onnx.NodeProto) -> bool:
    """Whether it is a Loop whose body computes its own condition."""
    body = g.attribute(node, "body") if g.standard_op(node) == "Loop" else None
    if not body or not body.output:
        return False
    made_by, name = g.producers(body.node), body.output[0].name
    while name in made_by and made_by[name].op_type == "Identity":
        name = made_by.pop(name).input[0]
    return name in made_by and made_by[name].op_type != "Constant"


def find_row_mixer(proto: onnx.ModelProto, shape: BatchShape) -> str | None:
    """Describe a node through which one row changes another's result, if there is one."""
    data = _data_dependent(proto.graph)
    nodes = [node for node in proto.graph.node if data.intersection(g.reads(node))]
    for node in g.all_nodes(nodes):
        training = node.op_type == "BatchNormalization" and g.attribute(node, "training_mode")
        if training or node.op_type in _ALWAYS_MIX:
            return g.describe_node(node)

    constants = {tensor.name: tensor for tensor in proto.graph.initializer}
    suspects = [(node, axes) for node in nodes if (axes := _axes(node, constants)) != []]
    if shape.fixed_rows or not suspects:
        return None
    inference = ShapeInference(proto)
    two, three = inference.sizes(shape.at(2)), inference.sizes(shape.at(3))
    for node, axes in suspects:
        small, large = two[node.input[0]].shape, three[node.input[0]].shape
        if small is None or large is None or len(small) != len(large) or node.input[0] not in data:
            continue
        every = range(-len(small), len(small))
        if any(axis in every and small[axis] != large[axis] for axis in axes or every):
            return g.describe_node(node)
    return None


def _axes(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> list[int] | None:
    """The axes along which the node combines elements. None stands for all."""
    op = g.standard_op(node)
    if op in _AXIS_OPERATORS:
        return [g.attribute(node, "axis", _AXIS_OPERATORS[op])]
    if op == "MeanVarianceNormalization":
        return list(g.attribute(node, "axes", [0, 2, 3]))
    if not op.startswith(("Reduce", "Cum")):
        return []
    axes = g.attribute(node, "axes")
    if len(node.input) > 1 and node.input[1]:
        given = small_constant(constants[node.input[1]]) if node.input[1] in constants else None
        if given is None:
            return []
        axes = given.ravel().tolist()
    return list(axes) if axes else [] if g.attribute(node, "noop_with_empty_axes") else None
