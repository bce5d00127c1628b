"""Disentangled attention, in which queries and keys also score their distances from each other.

Such a term multiplies each query, or each key, with all rows of a constant table, and gathers one
product for each pair of tokens. The native attention multiplies only the rows that it gathers.
"""

import math
from typing import NamedTuple

import numpy as np

from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.transformer.matrices import ColumnRange, Relative
from onnxtransform._execution.transformer.packing import fitted_mask
from onnxtransform._execution.transformer.patterns import linears
from onnxtransform._execution.transformer.patterns.levels import Start
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.views import View
from onnxtransform._execution.transformer.reasons import Unsupported, require
from onnxtransform._execution.transformer.step import MaskShape
from onnxtransform._graph.node import Node

_MOST_EDITS = 6
_OTHER_TABLE = "its table of relative positions is no constant with a vector for each head"


class Term(NamedTuple):
    product: Node
    gather: Node
    scale: float
    of_keys: bool


def terms(reader: LayerReader, tensor: str, edits: int = _MOST_EDITS) -> list[Term]:
    """The terms that add up to a tensor, or none if it holds anything else."""
    node = reader.producer(tensor, "Add", "Mul", "Div", "Transpose", "GatherElements")
    if not node or edits < 0 or len(reader.probes.shape(tensor)) != 3:
        return []
    if node.op == "GatherElements":
        product = reader.producer(node.inputs[0], "MatMul")
        along_rows = node.attribute("axis", 0) in (-1, 2)
        return [Term(product, node, 1.0, False)] if product and along_rows else []
    if node.op == "Transpose":
        inner = terms(reader, node.inputs[0], edits - 1) if _swaps_last_axes(node) else []
        return [each._replace(of_keys=not each.of_keys) for each in inner]
    if scaled := reader.scaled(tensor):
        inner = terms(reader, scaled[0], edits - 1)
        return [each._replace(scale=each.scale * scaled[1]) for each in inner]
    addends = [name for name in node.inputs if node.op == "Add" and reader.scalar(name) != 0]
    parts = [terms(reader, name, edits - 1) for name in addends]
    return [each for part in parts for each in part] if all(parts) else []


def _swaps_last_axes(node: Node | None) -> bool:
    return bool(node and node.attribute("perm") == [0, 2, 1])


def operand(
    reader: LayerReader, term: Term, query: View, key: View, scale: float
) -> tuple[ColumnRange, Relative]:
    """Give a term's table, and where its rows go. ``scale`` is that of the scores."""
    own, other = (key, query) if term.of_keys else (query, key)
    (heads, _), (depth, _) = own.shape[1], own.shape[3]
    multiplied = reader.view(term.product.inputs[0])
    require(multiplied.reshaped(own.shape) == own, "its relative term has other queries or keys")
    require(
        reader.probes.shape(term.gather.outputs[0]) == (*multiplied.shape[:2], other.shape[2]),
        "its relative term does not fit its scores",
    )
    source = _untiled(reader, term.product.inputs[1], heads, depth)
    count, _ = reader.probes.shape(source)[1]
    arrays, product = reader.arrays, _projection(reader, source, heads, count)
    indices = arrays.of(_shared_indices(reader, term.gather.inputs[1]))
    rows = arrays.formula(_counted_from_the_start, indices, arrays.literal(count))
    # The scale of dynamic quantization depends on all rows of the table.
    whole = bool(product and product.linear.integer)
    span = arrays.literal([0, count]) if whole else arrays.formula(_span, rows)

    tensor = product.tensor if product else source
    width = product.linear.depth if product else heads * depth
    require(reader.probes.element_type(tensor) == reader.probes.element_type(source))
    vectors = arrays.held(tensor, _OTHER_TABLE)
    sizes = arrays.formula(_sizes, span)
    level = reader.levels.of_table(Start((count, count), sizes, (tensor, width), count))
    entry = arrays.formula(_rows_within if product else _heads_within, vectors, span)
    table = reader.plain(reader.entry(entry, width, level))
    if product:
        table = linears.applied(reader, table, product.linear, product.bias)
    if not math.isclose(term.scale, scale, rel_tol=1e-7):
        table = reader.affine(table, gain=np.array(term.scale / scale, FLOAT32))

    name = arrays.formula(_counted_within, rows, span)
    name = arrays.formula(fitted_mask, name, reader.sizes(own), reader.sizes(other))
    reader.mask_shapes[name] = MaskShape(1, own.matrix.level, other.matrix.level)
    return table.part, Relative(term.of_keys, name)


def _untiled(reader: LayerReader, tensor: str, heads: int, depth: int) -> str:
    """The table as [heads, distances, depth], before it is repeated for each row and transposed."""
    turn = reader.producer(tensor, "Transpose")
    if not turn or not _swaps_last_axes(turn):
        raise Unsupported(_OTHER_TABLE)
    shape, tile = reader.probes.shape, reader.producer(turn.inputs[0], "Tile")
    source = (tile or turn).inputs[0]
    while (wider := reader.producer(source, "Expand")) and shape(wider.inputs[0]) == shape(source):
        source = wider.inputs[0]
    count, _ = shape(tensor)[2]
    require(shape(source) == ((heads, heads), (count, count), (depth, depth)), _OTHER_TABLE)
    require(shape(turn.inputs[0])[1:] == shape(source)[1:], _OTHER_TABLE)
    return source


def _projection(reader: LayerReader, source: str, heads: int, count: int) -> linears.Product | None:
    """The matrix multiplication whose result was split into the table's heads, if there is one."""
    joined = reader.producer(source, "Reshape", "Squeeze")
    turn = joined and reader.producer(joined.inputs[0], "Transpose")
    split = turn and reader.producer(turn.inputs[0], "Reshape")
    if not turn or not split or turn.attribute("perm") != [0, 2, 1, 3]:
        return None
    leading = ((1, 1), (count, count), (heads, heads))
    require(reader.probes.shape(turn.inputs[0])[:3] == leading, _OTHER_TABLE)
    require(reader.probes.shape(split.inputs[0])[:-1] in (leading[:2], leading[1:2]), _OTHER_TABLE)
    for result, bias in reader.operands(split.inputs[0], "Add"):
        if (product := linears.behind(reader, result)) and product.bias is None:
            return product._replace(bias=reader.constant(bias))
    return linears.behind(reader, split.inputs[0])


def _shared_indices(reader: LayerReader, tensor: str) -> str:
    """The indices before they are repeated for each row and head."""
    while wider := reader.producer(tensor, "Expand"):
        tensor = wider.inputs[0]
    shared = all(size == (1, 1) for size in reader.probes.shape(tensor)[:-2])
    require(shared, "its rows or its heads differ in their relative positions")
    require(tensor not in reader.derived, "its relative positions depend on the hidden states")
    return tensor


def _counted_from_the_start(indices: Array, count: Array) -> Array:
    if indices.min() < -count or indices.max() >= count:
        raise IndexError("a relative position is out of its table's bounds")
    return np.asarray(indices % count, FLOAT32)


def _span(rows: Array) -> Array:
    return np.array([rows.min(), rows.max() + 1], np.int64)


def _sizes(span: Array) -> tuple[int, int]:
    return 1, int(span[1] - span[0])


def _rows_within(vectors: Array, span: Array) -> Array:
    return vectors.reshape(-1, vectors.shape[-1])[slice(*span)]


def _heads_within(heads: Array, span: Array) -> Array:
    return np.concatenate(heads[:, slice(*span)], axis=1)


def _counted_within(rows: Array, span: Array) -> Array:
    return np.asarray(rows - FLOAT32.type(span[0]))
