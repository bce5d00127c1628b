"""Compute an attention mask for a few queries at a time.

Exporters expand a mask to [batch, 1, queries, keys] from parts that are only linear in size. The
elementwise nodes that do so are run here instead, on one block of queries.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxtransform._core.types import Array
from onnxtransform._graph.node import Node
from onnxtransform._graph.small_values import ELEMENTWISE


class Part(NamedTuple):
    values: Array
    """The values broadcast to the block's part of ``shape``."""
    shape: tuple[int, ...]
    """The shape of the whole tensor."""


@dataclass(frozen=True)
class MaskProgram:
    nodes: list[Node]
    constants: dict[str, Array]
    inputs: list[str]

    def run(self, inputs: list[Any], queries: slice) -> dict[str, Part]:
        given = {**self.constants, **dict(zip(self.inputs, inputs, strict=True))}
        parts = {name: Part(block(value, queries), value.shape) for name, value in given.items()}
        with np.errstate(all="ignore"):
            for node in self.nodes:
                parts[node.outputs[0]] = _run(node, parts, given, queries)
        return parts


def block(values: Array, queries: slice) -> Array:
    return values[..., queries, :] if values.ndim > 1 and values.shape[-2] > 1 else values


def _run(node: Node, parts: dict[str, Part], given: dict[str, Array], queries: slice) -> Part:
    first = parts[node.inputs[0]]
    match node.op:
        case "ConstantOfShape":
            value = node.attribute("value")
            fill = onnx.numpy_helper.to_array(value) if value else np.zeros(1, np.float32)
            return Part(fill.reshape(()), tuple(given[node.inputs[0]].tolist()))
        case "Expand":
            return Part(
                first.values, np.broadcast_shapes(first.shape, given[node.inputs[1]].tolist())
            )
        case "Cast":
            dtype = onnx.helper.tensor_dtype_to_np_dtype(node.attribute("to"))
            return Part(first.values.astype(dtype), first.shape)
        case "Trilu":
            offset = given[node.inputs[1]].item() if node.input(1) else 0
            diagonal = block(np.arange(first.shape[-2])[:, None], queries) + offset
            compare = np.greater_equal if node.attribute("upper", 1) else np.less_equal
            kept = compare(np.arange(first.shape[-1]), diagonal)
            return Part(np.where(kept, first.values, first.values.dtype.type(0)), first.shape)
    operands = [parts[name] for name in node.inputs]
    values = ELEMENTWISE[node.op](*(each.values for each in operands))
    return Part(np.asarray(values), np.broadcast_shapes(*(each.shape for each in operands)))
