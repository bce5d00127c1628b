"""Compute an attention mask for a few queries at a time.

Exporters expand a mask to [batch, 1, queries, keys] from parts that are only linear in size. The
elementwise nodes that do so are run here instead, on one block of queries.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxtransform._backends.stream.stored import Lookup
from onnxtransform._core.types import Array
from onnxtransform._model import graph as g
from onnxtransform._model.shapes import Size
from onnxtransform._model.small_values import ELEMENTWISE

_SHAPING = {"Expand", "ConstantOfShape", "Trilu", "Cast"}
_PLAIN_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "?bBilefd"}
# A longer chain is no mask, but part of the model's real work.
_MOST_NODES = 32


class Part(NamedTuple):
    values: Array
    """Broadcasts to the block's part of ``shape``."""
    shape: tuple[int, ...]
    """The shape of the whole tensor."""


class MaskProgram:
    def __init__(self, results: Iterable[str], lookup: Lookup, sizes: dict[str, Size]) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, Array] = {}
        self.inputs: list[str] = []
        seen: set[str] = set()

        def visit(name: str, whole: bool = False) -> None:
            node = lookup.made_by.get(name)
            if (value := lookup.array(name, 0)) is not None:
                self._constants[name] = value
            elif whole or not node or len(seen) >= _MOST_NODES or not _can_run(node, sizes):
                if name not in self.inputs:
                    self.inputs.append(name)
            elif name not in seen:
                seen.add(name)
                for index, each in enumerate(filter(None, node.input)):
                    visit(each, whole=_is_size(node, index))
                self._nodes.append(node)

        for name in results:
            visit(name)

    def run(self, inputs: list[Any], queries: slice) -> dict[str, Part]:
        given = {**self._constants, **dict(zip(self.inputs, inputs, strict=True))}
        parts = {name: Part(block(value, queries), value.shape) for name, value in given.items()}
        with np.errstate(all="ignore"):
            for node in self._nodes:
                parts[node.output[0]] = _run(node, parts, given, queries)
        return parts


def block(values: Array, queries: slice) -> Array:
    return values[..., queries, :] if values.ndim > 1 and values.shape[-2] > 1 else values


def _can_run(node: onnx.NodeProto, sizes: dict[str, Size]) -> bool:
    op = g.standard_op(node)
    plain = all(
        sizes[name].element_type in _PLAIN_TYPES
        for name in [*g.reads(node), *node.output[:1]]
        if name
    )
    return plain and (op in _SHAPING or op in ELEMENTWISE)


def _is_size(node: onnx.NodeProto, index: int) -> bool:
    return node.op_type == "ConstantOfShape" or (node.op_type in ("Expand", "Trilu") and index == 1)


def _run(
    node: onnx.NodeProto, parts: dict[str, Part], given: dict[str, Array], queries: slice
) -> Part:
    first = parts[node.input[0]]
    match node.op_type:
        case "ConstantOfShape":
            value = g.attribute(node, "value")
            fill = onnx.numpy_helper.to_array(value) if value else np.zeros(1, np.float32)
            return Part(fill.reshape(()), tuple(given[node.input[0]].tolist()))
        case "Expand":
            return Part(
                first.values, np.broadcast_shapes(first.shape, given[node.input[1]].tolist())
            )
        case "Cast":
            dtype = onnx.helper.tensor_dtype_to_np_dtype(g.attribute(node, "to"))
            return Part(first.values.astype(dtype), first.shape)
        case "Trilu":
            offset = given[node.input[1]].item() if any(node.input[1:]) else 0
            diagonal = block(np.arange(first.shape[-2])[:, None], queries) + offset
            compare = np.greater_equal if g.attribute(node, "upper", 1) else np.less_equal
            kept = compare(np.arange(first.shape[-1]), diagonal)
            return Part(np.where(kept, first.values, first.values.dtype.type(0)), first.shape)
    operands = [parts[name] for name in node.input]
    values = ELEMENTWISE[node.op_type](*(each.values for each in operands))
    return Part(np.asarray(values), np.broadcast_shapes(*(each.shape for each in operands)))
