"""Take one token of each row, at a position that the graph computes, such as the end of a text."""

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._execution.transformer.patterns import pooling
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.views import ROWS, TOKENS, View
from onnxtransform._execution.transformer.reasons import OtherPattern, Unsupported, require
from onnxtransform._graph.node import Node

_OTHER_INDICES = "it does not take one token of each row"


def _picked(reader: LayerReader, node: Node, view: View, positions: str) -> View:
    require((view.axis_of(ROWS), view.axis_of(TOKENS)) == (0, 1), _OTHER_INDICES)
    rows, *others = reader.probes.shape(positions)
    require(rows == reader.probes.rows and set(others) <= {(1, 1)}, _OTHER_INDICES)
    array = reader.arrays.formula(_from_the_start, reader.arrays.of(positions), reader.sizes(view))
    return pooling.gathered(reader, view, array).reshaped(reader.probes.shape(node.outputs[0]))


def _from_the_start(positions: Array, sizes: tuple[int, int]) -> Array:
    rows, length = sizes
    if ((positions < -length) | (positions >= length)).any():
        raise IndexError(f"a position lies outside the {length} tokens")
    return np.asarray(positions.reshape(rows) % length, np.int64)


def by_elements(reader: LayerReader, node: Node) -> View:
    """GatherElements, with each row's position repeated for all columns."""
    view, repeated = reader.view(node.inputs[0]), reader.producer(node.inputs[1], "Expand", "Tile")
    if not repeated or node.attribute("axis", 0) % len(view.axes) != 1:
        raise Unsupported(_OTHER_INDICES)
    shape = reader.probes.shape(repeated.inputs[0])
    require(len(shape) == len(view.axes), _OTHER_INDICES)
    whole = (view.shape[0], (1, 1), *view.shape[2:])
    require(reader.probes.shape(node.inputs[1]) == whole, _OTHER_INDICES)
    return _picked(reader, node, view, repeated.inputs[0])


def by_coordinates(reader: LayerReader, node: Node) -> View:
    """GatherND, with a position for each row, or with a pair of a row and a position."""
    view, indices = reader.view(node.inputs[0]), node.inputs[1]
    if node.attribute("batch_dims", 0) == 1:
        return _picked(reader, node, view, indices)
    pair, shape = reader.producer(indices, "Concat"), reader.probes.shape(indices)
    if not pair or len(pair.inputs) != 2 or node.attribute("batch_dims", 0):
        raise Unsupported(_OTHER_INDICES)
    require(pair.attribute("axis") in (-1, len(shape) - 1) and shape[-1] == (2, 2), _OTHER_INDICES)
    require(reader.probes.counts_rows(pair.inputs[0]), _OTHER_INDICES)
    return _picked(reader, node, view, pair.inputs[1])


def from_all_tokens(reader: LayerReader, node: Node) -> View:
    """Gather from [rows * tokens, width], at each row's first token plus its position."""
    view = reader.view(node.inputs[0])
    if node.attribute("axis", 0) or [f.stride for f in view.axes[0]] != [ROWS, TOKENS]:
        raise OtherPattern(_OTHER_INDICES)
    rows, tokens = view.axes[0]
    apart = view._replace(axes=((rows,), (tokens,), *view.axes[1:]))
    for firsts, positions in reader.operands(node.inputs[1], "Add"):
        if reader.probes.counts_rows(firsts, tokens.size):
            return _picked(reader, node, apart, positions)
    raise Unsupported(_OTHER_INDICES)
