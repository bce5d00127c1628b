"""Read a model in OnnxStream's format: a ``model.txt``, and one headerless file per weight.

A line is ``name:OpType*input:tensor;tensor*output:tensor*attribute:value;attribute:value``.
An activation is ``name(1,3,8)``, and a weight is ``file.bin(float32:16,3)``.
"""

import re
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper

from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.errors import ModelError, short
from onnxtransform._model.files import ModelFiles
from onnxtransform._model.limits import MOST_NODES, MOST_RANK, limit_passed
from onnxtransform._model.onnxstream.standard_forms import restore_standard_forms
from onnxtransform._model.weights import Weight, add_weight, tensor_bytes

_OPSET, _IR_VERSION = 17, 8
_TENSOR = re.compile(r"([^()]+)\((?:(\w+)(?:\[([^,]+),([^\]]+)\])?:)?([\d,]*)\)", re.ASCII)
_STORED = {
    "float32": TensorProto.FLOAT,
    "float16": TensorProto.FLOAT16,
    "int64": TensorProto.INT64,
    "uint8": TensorProto.UINT8,
}
# The format does not write types. An input is int64 if it reaches Gather's indices through these.
_KEEPS_TYPE = {"Reshape", "Unsqueeze", "Squeeze", "Flatten", "Identity", "Slice", "Expand"}


def read_model(files: ModelFiles, weights: dict[str, Weight]) -> onnx.ModelProto:
    file = files.open(files.main)
    reader = _LineParser(files, weights)
    operators = 0
    for start in range(0, file.size, MIB):
        operators += file.read(start, min(MIB, file.size - start)).count(b"*output:")
        if operators > MOST_NODES:
            raise limit_passed("nodes")
    text = file.read(0, file.size).decode("utf-8-sig", errors="replace")
    for number, line in enumerate(text.splitlines(), 1):
        try:
            if line.strip():
                reader.add_line(line.strip())
        except ModelError:
            raise
        except (ValueError, OverflowError, onnx.defs.SchemaError) as error:
            raise ModelError(
                f"Line {number} of the model {files} is not in OnnxStream's format: {error}.",
                "pass the model.txt that OnnxStream's converter wrote (UTF-8), or an .onnx file.",
            ) from None
    if not reader.graph.node:
        raise ModelError(f"The model {files} is empty.", "pass a complete model.txt.")
    return reader.finish()


def _unmangle(name: str) -> str:
    return re.sub(r"_([0-9A-F]{2})_", lambda match: chr(int(match[1], 16)), name)


class _LineParser:
    def __init__(self, files: ModelFiles, weights: dict[str, Weight]) -> None:
        self.graph = onnx.GraphProto(name="onnxstream")
        self._files, self._weights = files, weights
        self._shapes: dict[str, list[int | None] | None] = {}
        self._loaded: dict[str, str] = {}
        self._names: set[str] = set()

    def add_line(self, line: str) -> None:
        match = re.fullmatch(r"(.*):(\w+)\*input:([^*]*)\*output:([^*]+)(?:\*(.*))?", line)
        if not match:
            raise ValueError(f"{short(line)} is not an operator")
        name, op_type, inputs, outputs, attributes = match.groups()
        schema = onnx.defs.get_schema(op_type, _OPSET)
        node = helper.make_node(
            op_type,
            [self._value(text) for text in inputs.split(";")] if inputs else [],
            [self._value(text) for text in outputs.split(";")],
            name,
        )
        for text in filter(None, (attributes or "").split(";")):
            key, _, value = text.partition(":")
            if key not in schema.attributes:
                raise ValueError(f"{op_type} has no attribute {key!r} in opset {_OPSET}")
            node.attribute.append(_attribute(key, value, schema.attributes[key].type))
        self.graph.node.append(node)

    def _value(self, text: str) -> str:
        if not text:
            return ""
        match = _TENSOR.fullmatch(text)
        if not match:
            raise ValueError(f"{short(text)} is not a tensor")
        name, stored, scale, zero, dims = match.groups()
        shape = tuple(int(size) for size in dims.split(",")) if dims else ()
        if len(shape) > MOST_RANK:
            raise limit_passed("rank")
        if max(shape, default=0) >= 2**63:
            raise ValueError(f"{short(text)} is too large")
        if stored is None:
            self._shapes.setdefault(_unmangle(name), [size or None for size in shape] or None)
            return _unmangle(name)
        if stored not in _STORED or (stored == "uint8") != (scale is not None):
            raise ValueError(f"{short(text)} has an unknown type")
        if text not in self._loaded:
            self._loaded[text] = self._weight(name, _STORED[stored], shape, scale, zero)
        return self._loaded[text]

    def _weight(self, file: str, stored: int, shape: tuple[int, ...], scale: str, zero: str) -> str:
        name = _unmangle(file.removesuffix(".bin").removesuffix("_nchw"))
        while name in self._names:  # one file, read in two ways
            name += "'"
        self._names.add(name)
        axes = None
        if file.endswith("_nchw.bin") and len(shape) == 4 and not self._files.exists(file):
            file, axes = file.removesuffix("_nchw.bin") + "_nhwc.bin", (0, 2, 3, 1)
        source, length = self._files.open(file), tensor_bytes(stored, shape)
        if source.size != length:
            raise ValueError(f"{file} should hold {length} bytes, not {source.size}")
        converted = stored in (TensorProto.FLOAT16, TensorProto.UINT8)
        tensor = self.graph.initializer.add(
            name=f"{name}:stored" if converted else name, data_type=stored, dims=shape
        )
        add_weight(
            tensor, Weight(source, 0, length, stored, shape, stored_axes=axes), self._weights
        )
        if stored == TensorProto.FLOAT16:
            self.graph.node.append(helper.make_node("Cast", [tensor.name], [name], to=1))
        elif stored == TensorProto.UINT8:
            extras = {f"{name}:scale": np.float32(scale), f"{name}:zero": np.uint8(int(zero))}
            for key, value in extras.items():
                self.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value), key))
            self.graph.node.append(
                helper.make_node("DequantizeLinear", [tensor.name, *extras], [name])
            )
        return name

    def finish(self) -> onnx.ModelProto:
        nodes = self.graph.node
        produced = {name for node in nodes for name in node.output}
        consumed = {name for node in nodes for name in node.input}
        indices = set()
        for node in reversed(nodes):
            if node.op_type == "Gather":
                indices.update(node.input[1:])
            elif node.op_type in _KEEPS_TYPE and node.output[0] in indices:
                indices.update(node.input[:1])
        for name, shape in self._shapes.items():
            if name not in produced:
                element = TensorProto.INT64 if name in indices else TensorProto.FLOAT
                self.graph.input.append(helper.make_tensor_value_info(name, element, shape))
            elif name not in consumed:
                self.graph.output.add(name=name)
        model = helper.make_model(
            self.graph,
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="OnnxStream",
        )
        return restore_standard_forms(model, self._shapes)


def _attribute(key: str, text: str, kind: Any) -> AttributeProto:
    items = text.split(",") if text else []
    match int(kind):
        case AttributeProto.INT | AttributeProto.FLOAT:
            return helper.make_attribute(
                key, int(text) if int(kind) == AttributeProto.INT else float(text)
            )
        case AttributeProto.INTS:
            return AttributeProto(name=key, type=AttributeProto.INTS, ints=map(int, items))
        case AttributeProto.FLOATS:
            return AttributeProto(name=key, type=AttributeProto.FLOATS, floats=map(float, items))
        case AttributeProto.TENSOR:
            whole = re.fullmatch(r"-?\d+", text)
            value = np.array([int(text)], np.int64) if whole else np.array([float(text)], "float32")
            return helper.make_attribute(key, onnx.numpy_helper.from_array(value))
        case _:
            return helper.make_attribute(key, text)
