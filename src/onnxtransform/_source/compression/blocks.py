"""Store a weight in blocks of integers, for the operators of ONNX Runtime that read those."""

import functools
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from onnxtransform._model import block_quantization as blocks
from onnxtransform._model import protos
from onnxtransform._model.model import Model
from onnxtransform._model.weights import Weight
from onnxtransform._source.compression.tensors import (
    SMALLEST_BYTES,
    Writer,
    largest_along,
)

_MICROSOFT = "com.microsoft"
_IN_INT8 = {"accuracy_level": 4}
_TABLE_BITS = 8


class Blocks:
    """It replaces nodes that read one of the ``wanted`` weights. Those that can share a copy do."""

    def __init__(self, model: Model, wanted: set[str], writer: Writer, fresh: protos.Namer) -> None:
        self._model, self._graph, self._writer, self._fresh = (
            model,
            model.proto.graph,
            writer,
            fresh,
        )
        self._tensors = {each.name: each for each in self._graph.initializer if each.name in wanted}
        self._producers = protos.producers(protos.all_nodes(self._graph.node))
        self._copies: dict[tuple[str, bool, int], list[str]] = {}
        self._tables: dict[str, str] = {}
        self._reshapes: list[onnx.NodeProto] = []

    def replace_products(self, bits: int, in_integers: bool) -> None:
        """Each MatMul or plain Gemm with a large weight becomes a MatMulNBits.

        A projection that is tied to a table takes that one's copy, which is smaller and closer.
        """
        for node in list(protos.all_nodes(self._graph.node)):
            name, transposed = _matrix_of(node, self._producers, self._graph)
            if weight := self._matrix(name):
                depth, width = weight.shape[::-1] if transposed else weight.shape
                own = _TABLE_BITS if (name, transposed, _TABLE_BITS) in self._copies else bits
                bias = ["", "", node.input[2]] if any(node.input[2:]) else []
                inputs = [node.input[0], *self._copy(name, weight, transposed, own), *bias]
                block = blocks.block_size(depth, own)
                sizes = {"K": depth, "N": width, "bits": own, "block_size": block}
                _replace(node, "MatMulNBits", inputs, sizes | (_IN_INT8 if in_integers else {}))

    def replace_tables(self) -> None:
        """Behind a DequantizeLinear, ONNX Runtime would convert all rows for each new token."""
        for node in list(protos.all_nodes(self._graph.node)):
            if protos.standard_op(node) != "Gather" or protos.attribute(node, "axis"):
                continue
            if not (weight := self._matrix(name := node.input[0])):
                continue
            if weight.shape[1] % (block := blocks.block_size(weight.shape[1], _TABLE_BITS)) == 0:
                values, scales = self._copy(name, weight, True, _TABLE_BITS)
                inputs = [self._table(values, weight), node.input[1], scales]
                sizes = {"bits": _TABLE_BITS, "block_size": block}
                _replace(node, "GatherBlockQuantized", inputs, sizes)

    def finish(self) -> None:
        for node in self._reshapes:
            self._graph.node.insert(0, node)
        if self._copies and not protos.opset(self._model.proto, _MICROSOFT):
            self._model.proto.opset_import.add(domain=_MICROSOFT, version=1)
        _drop_unused(self._graph)

    def _matrix(self, name: str) -> Weight | None:
        weight = self._model.weight_of(self._tensors[name]) if name in self._tensors else None
        if not weight or not weight.is_plain or weight.element_type != TensorProto.FLOAT:
            return None
        is_large = len(weight.shape) == 2 and weight.nbytes >= SMALLEST_BYTES
        return weight if is_large and np.isfinite(largest_along(weight, 0)).all() else None

    def _copy(self, name: str, weight: Weight, transposed: bool, bits: int) -> list[str]:
        """Name the values and the scales."""
        if (key := (name, transposed, bits)) not in self._copies:
            depth, width = weight.shape[::-1] if transposed else weight.shape
            count = -(-depth // (block := blocks.block_size(depth, bits)))
            parts = [
                (TensorProto.UINT8, (width, count, block * bits // 8), blocks.packed),
                (TensorProto.FLOAT, (width, count), blocks.scales_of),
            ]
            for kind, shape, make in parts:
                own = self._fresh(f"{name}_int{bits}")
                tensor = self._graph.initializer.add(name=own, data_type=kind, dims=shape)
                columns = blocks.column_blocks(weight, transposed, block)
                self._writer.write(tensor, (make(each, bits) for each in columns))
                self._copies.setdefault(key, []).append(own)
        return self._copies[key]

    def _table(self, values: str, weight: Weight) -> str:
        """Name the values in the weight's own shape."""
        if values not in self._tables:
            shape, table = self._fresh(f"{values}_shape"), self._fresh(f"{values}_table")
            sizes = np.array(weight.shape, np.int64)
            self._graph.initializer.append(onnx.numpy_helper.from_array(sizes, shape))
            self._reshapes.append(helper.make_node("Reshape", [values, shape], [table]))
            self._tables[values] = table
        return self._tables[values]


def _replace(node: onnx.NodeProto, op: str, inputs: list[str], sizes: dict[str, Any]) -> None:
    node.CopyFrom(
        helper.make_node(op, inputs, node.output[:], node.name, domain=_MICROSOFT, **sizes)
    )


def _matrix_of(
    node: onnx.NodeProto, producers: dict[str, onnx.NodeProto], graph: onnx.GraphProto
) -> tuple[str, bool]:
    """The tensor behind the right-hand side of a multiplication, and whether it is transposed."""
    get = functools.partial(protos.attribute, node)
    if protos.standard_op(node) not in ("MatMul", "Gemm") or len(node.input) < 2:
        return "", False
    ranks = [
        len(t.dims) for t in graph.initializer if t.name in node.input[2:] and t.dims[:1] != [1]
    ]
    if (
        get("transA")
        or not get("alpha", 1) == 1 == get("beta", 1)
        or (any(node.input[2:]) and ranks != [1])
    ):
        return "", False
    name, transposed = node.input[1], bool(get("transB"))
    while (source := producers.get(name)) and protos.standard_op(source) in (
        "Identity",
        "Transpose",
    ):
        swaps = source.op_type == "Transpose" and protos.attribute(source, "perm", [1, 0]) == [1, 0]
        name, transposed = source.input[0], transposed != swaps
    return name, transposed


def _drop_unused(graph: onnx.GraphProto) -> None:
    """Remove the weights that were replaced, and the nodes that passed them on."""
    while True:
        graphs = list(protos.all_graphs(graph))
        used = {name for node in protos.all_nodes(graph.node) for name in node.input}
        used.update(value.name for each in graphs for value in (*each.input, *each.output))
        kept = [
            [n.op_type not in ("Identity", "Transpose") or n.output[0] in used for n in g.node]
            for g in graphs
        ]
        if all(map(all, kept)):
            break
        for each, own in reversed(list(zip(graphs, kept, strict=True))):
            protos.keep_only(each.node, own)
    protos.keep_only(graph.initializer, [tensor.name in used for tensor in graph.initializer])
