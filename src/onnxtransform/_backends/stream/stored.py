"""Recognise a constant as a weight in a file that is only widened, scaled or transposed."""

from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import TensorProto

from onnxtransform._core.types import FLOAT32, Array, DType
from onnxtransform._model import graph as g
from onnxtransform._model.model import Model
from onnxtransform._model.weights import Weight

_WIDENS = {
    TensorProto.FLOAT,
    TensorProto.FLOAT16,
    TensorProto.BFLOAT16,
    TensorProto.INT8,
    TensorProto.UINT8,
}
_READ_THROUGH = {"Identity", "Transpose", "Cast", "Mul", "DequantizeLinear"}
# ONNX Runtime moves a DequantizeLinear across these.
_KEEP_QUANTIZATION = {
    "Identity",
    "Transpose",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Slice",
    "MaxPool",
}


@dataclass(frozen=True)
class Stored:
    """The values are (weight - zeros) * scales as ``dtype``, transposed if so marked."""

    weight: Weight
    dtype: DType
    transposed: bool = False
    scales: Array | None = None
    """One for each index along ``axis`` of the weight as it is stored."""
    zeros: Array | None = None
    axis: int = 0

    @property
    def widens(self) -> bool:
        """Whether the native kernels can read its elements."""
        return self.weight.element_type in _WIDENS


class Lookup:
    """Looks up what makes a value, for the functions that match native operators."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.made_by = g.producers(model.proto.graph.node)
        self._readers = g.consumers(model.proto.graph.node)
        self._outputs = {value.name for value in model.proto.graph.output}
        self._tensors = {tensor.name: tensor for tensor in model.proto.graph.initializer}

    def private_maker(self, name: str, readers: int = 1) -> onnx.NodeProto | None:
        """The standard node behind a value that only a pattern's own nodes read."""
        node = self.made_by.get(name)
        private = len(self._readers.get(name, ())) == readers and name not in self._outputs
        return node if node and private and g.standard_op(node) else None

    def array(self, name: str, most_bytes: int = 2**20) -> Array | None:
        """The value of a small initializer."""
        while (node := self.made_by.get(name)) and g.standard_op(node) == "Identity":
            name = node.input[0]
        tensor = self._tensors.get(name)
        if tensor is None:
            return None
        weight = self._model.weight_of(tensor)
        if weight and (weight.nbytes > most_bytes or weight.element_type not in _WIDENS):
            return None
        return self._model.read(tensor).copy()

    def scalar(self, name: str) -> float | None:
        """The value of a finite constant that broadcasts to anything."""
        value = self.array(name, 0)
        if value is None or value.size != 1 or value.ndim > 1 or value.dtype.kind != "f":
            return None
        return float(value.item()) if np.isfinite(value).all() else None

    def stored(self, name: str) -> Stored | None:
        chain = []
        while (node := self.made_by.get(name)) and node.input:
            if g.standard_op(node) not in _READ_THROUGH:
                return None
            chain.append(node)
            name = node.input[0]
        weight = self._model.weight_of(self._tensors[name]) if name in self._tensors else None
        if weight is None or not weight.is_plain or not weight.shape:
            return None
        found: Stored | None = Stored(weight, weight.dtype)
        for node in reversed(chain):
            found = found and self._after(found, node)
        return found

    def weight_operand(self, node: onnx.NodeProto, side: int) -> Stored | None:
        """One of a product's two operands, if the native kernel can read it."""
        stored = self.stored(node.input[side]) if len(node.input) > 1 else None
        if not stored or not stored.widens or stored.dtype not in (np.float32, np.float16):
            return None
        return None if self.is_dequantized(node.input[1 - side]) else stored

    def is_dequantized(self, name: str) -> bool:
        """ONNX Runtime may give such an activation to an integer kernel, which rounds otherwise."""
        while (node := self.made_by.get(name)) and node.op_type in _KEEP_QUANTIZATION:
            name = node.input[0]
        return bool(node and node.op_type == "DequantizeLinear")

    def _after(self, stored: Stored, node: onnx.NodeProto) -> Stored | None:
        rank = len(stored.weight.shape)
        match node.op_type:
            case "Identity":
                return stored
            case "Transpose" if rank == 2 and g.attribute(node, "perm", [1, 0]) == [1, 0]:
                return replace(stored, transposed=not stored.transposed)
            case "Cast" if g.attribute(node, "to") == TensorProto.FLOAT and stored.widens:
                return replace(stored, dtype=FLOAT32)
            case "Mul" if (
                stored.dtype == FLOAT32 and (scales := self.array(node.input[1])) is not None
            ):
                long = [axis - scales.ndim for axis, size in enumerate(scales.shape) if size > 1]
                if scales.ndim <= rank and len(long) <= 1:
                    return _scaled(stored, scales, np.zeros(1), long[0] if long else 0)
            case "DequantizeLinear" if stored.widens and stored.dtype.kind in "iu":
                scales = self.array(node.input[1])
                zeros = self.array(node.input[2]) if any(node.input[2:]) else np.zeros(1)
                plain = (
                    not g.attribute(node, "block_size")
                    and g.attribute(node, "output_dtype", 0) <= 1
                )
                if plain and scales is not None and zeros is not None:
                    return _scaled(stored, scales, zeros, g.attribute(node, "axis", 1))
        return None


def _scaled(stored: Stored, scales: Array, zeros: Array, axis: int) -> Stored | None:
    shape = stored.weight.shape
    axis = axis % len(shape) if scales.size > 1 else 0
    axis = 1 - axis if stored.transposed else axis
    sizes = {scales.size, zeros.size}
    if stored.scales is not None or scales.dtype != FLOAT32 or not sizes <= {1, shape[axis]}:
        return None
    scales, zeros = (np.resize(each, shape[axis]).astype(np.float32) for each in (scales, zeros))
    return replace(stored, dtype=FLOAT32, scales=scales, zeros=zeros, axis=axis)
