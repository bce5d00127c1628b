"""Work out the shape of every tensor for given input shapes, without running the model.

ONNX's inference runs node by node, and the small tensors from which models compute shapes are
evaluated on the way. That gets through the dynamic reshapes where whole-graph inference gives up.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx

from onnxtransform._core.types import Array
from onnxtransform._model import graph as g
from onnxtransform._model import small_values
from onnxtransform._model.limits import MOST_RANK, limit_passed
from onnxtransform._model.weights import element_bits, stub_key

_STRING_BYTES = 96  # a std::string, a Python object, and a few words of text
_BULKY_NODE_BYTES = 1 << 20
# Operators that onnx has no inference for, and whose result has the shape of their input.
_SAME_SHAPE = {"Scaler": onnx.TensorProto.FLOAT, "Normalizer": onnx.TensorProto.FLOAT, "Imputer": 0}

InferNode = Callable[
    [onnx.NodeProto, dict[str, onnx.TypeProto], dict[str, onnx.TensorProto]],
    dict[str, onnx.TypeProto],
]
"""From a node, its inputs' types and the values known so far, to its outputs' types."""


class Size(NamedTuple):
    element_type: int
    """0 if it is unknown, or if the value is no tensor."""
    shape: tuple[int, ...] | None
    """None if it depends on values, or could not be worked out."""
    nbytes: int
    """A guess, if the shape is None."""


class ShapeInference:
    def __init__(self, proto: onnx.ModelProto, fallback: InferNode | None = None) -> None:
        """``fallback`` is asked about operators that the onnx package does not know."""
        self._proto = proto
        self._fallback = fallback
        self._nodes = [(node, g.reads(node), _signature(node)) for node in proto.graph.node]
        self._constants = {
            tensor.name: _sized(tensor.data_type, tuple(tensor.dims))
            for tensor in proto.graph.initializer
        }
        for sparse in proto.graph.sparse_initializer:
            self._constants[sparse.values.name] = _sized(
                sparse.values.data_type, tuple(sparse.dims)
            )
        self._values = {
            tensor.name: value
            for tensor in proto.graph.initializer
            if (value := small_constant(tensor)) is not None
        }

    def sizes(self, input_shapes: dict[str, tuple[int, ...]]) -> dict[str, Size]:
        sizes, values = dict(self._constants), dict(self._values)
        partial: dict[str, onnx.TypeProto] = {}  # the types of those that have no shape
        for value in self._proto.graph.input:
            if value.name in input_shapes and value.type.HasField("tensor_type"):
                sizes[value.name] = _sized(
                    value.type.tensor_type.elem_type, input_shapes[value.name]
                )
            else:
                sizes[value.name], partial[value.name] = Size(0, None, 0), value.type
        # Models repeat their layers, so most questions have been asked before.
        answers: dict[object, list[onnx.TypeProto]] = {}
        for node, names, signature in self._nodes:
            question = (
                signature,
                tuple(partial[n].SerializeToString() if n in partial else sizes[n] for n in names),
                tuple(values[n].tobytes() if n in values else None for n in names),
            )
            if question not in answers:
                answers[question] = self._infer(node, names, sizes, partial, values)
            for name, kind in zip(node.output, answers[question], strict=True):
                sizes[name] = _size_from(
                    kind, [sizes[n] for n in names if n not in self._constants]
                )
                if sizes[name].shape is None:
                    partial[name] = kind
            if node.output and (result := _value(node, sizes, values)) is not None:
                values[node.output[0]] = result
        return sizes

    def _infer(
        self,
        node: onnx.NodeProto,
        names: list[str],
        sizes: dict[str, Size],
        partial: dict[str, onnx.TypeProto],
        values: dict[str, Array],
    ) -> list[onnx.TypeProto]:
        make_type = onnx.helper.make_tensor_type_proto
        types = {n: partial[n] if n in partial else make_type(*sizes[n][:2]) for n in names}
        if g.standard_op(node) in _SAME_SHAPE:
            element, shape, _ = sizes[names[0]]
            return [make_type(_SAME_SHAPE[node.op_type] or element, shape)] * len(node.output)
        data = {n: onnx.numpy_helper.from_array(values[n], n) for n in names if n in values}
        try:
            schema = onnx.defs.get_schema(
                node.op_type, g.opset(self._proto, node.domain), node.domain
            )
            found = onnx.shape_inference.infer_node_outputs(
                schema, node, types, data, opset_imports=list(self._proto.opset_import)
            )
        except onnx.defs.SchemaError:
            found = self._fallback(node, types, data) if self._fallback else {}
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            found = {}
        return [found.get(name, onnx.TypeProto()) for name in node.output]


def small_constant(tensor: onnx.TensorProto) -> Array | None:
    small = math.prod(tensor.dims) <= small_values.MOST_ELEMENTS and not stub_key(tensor)
    if not small or tensor.data_type == onnx.TensorProto.STRING:
        return None
    return onnx.numpy_helper.to_array(tensor)


def _signature(node: onnx.NodeProto) -> object:
    """Equal for nodes that do the same to inputs of the same shape."""
    if any(g.subgraphs(node)) or node.ByteSize() > _BULKY_NODE_BYTES:
        return tuple(node.output)
    order = g.reads(node)
    return (
        node.domain,
        node.op_type,
        tuple(order.index(name) if name else None for name in node.input),
        tuple(map(bool, node.output)),
        tuple(each.SerializeToString() for each in node.attribute),
    )


def _sized(element_type: int, shape: tuple[int, ...]) -> Size:
    return Size(element_type, shape, math.ceil(math.prod(shape) * _element_bytes(element_type)))


def _element_bytes(element_type: int) -> float:
    if element_type == onnx.TensorProto.STRING:
        return _STRING_BYTES
    return element_bits(element_type) / 8 if element_type else 4


def _size_from(kind: onnx.TypeProto, inputs: list[Size]) -> Size:
    tensor = kind.tensor_type
    dims = [d.dim_value if d.HasField("dim_value") else -1 for d in tensor.shape.dim]
    if len(dims) > MOST_RANK:
        raise limit_passed("rank")
    if tensor.elem_type and tensor.HasField("shape") and min(dims, default=0) >= 0:
        return _sized(tensor.elem_type, tuple(dims))
    # As large as its largest input, or as its known axes, whichever is more.
    known = _sized(tensor.elem_type, tuple(size for size in dims if size >= 0)).nbytes
    return Size(tensor.elem_type, None, max([known, *(size.nbytes for size in inputs)]))


def _value(node: onnx.NodeProto, sizes: dict[str, Size], values: dict[str, Array]) -> Array | None:
    element_type, shape, _ = sizes[node.output[0]]
    if shape is None or math.prod(shape) > small_values.MOST_ELEMENTS or not node.input:
        return None
    if g.standard_op(node) in ("Shape", "Size"):
        whole = sizes[node.input[0]].shape
        if whole is None:
            return None
        part = whole[g.attribute(node, "start") : g.attribute(node, "end")]
        return np.array(part if node.op_type == "Shape" else math.prod(whole), np.int64)
    if element_type == onnx.TensorProto.STRING or any(n and n not in values for n in node.input):
        return None
    try:
        with np.errstate(all="raise"):
            result = small_values.evaluate(node, [values.get(name) for name in node.input], shape)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(element_type)
            return None if result is None else result.astype(dtype)
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return None  # the model will fail here, and ONNX Runtime will say why


def declared_and_inferred_types(proto: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    """Each value's type for any input, as far as ONNX's whole-graph inference gets."""
    try:
        graph = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        graph = proto.graph
    found = {
        tensor.name: onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        for tensor in graph.initializer
    }
    for value in [*graph.value_info, *graph.output, *graph.input]:
        if value.type.WhichOneof("value"):
            # A copy, so that the inferred model can be freed.
            found[value.name] = onnx.TypeProto.FromString(value.type.SerializeToString())
    return found
