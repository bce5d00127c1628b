"""Rotary position embeddings: as one of two operators, or written out."""

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._execution.transformer.matrices import MatrixKind
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.views import ROWS, TOKENS, View, columns
from onnxtransform._execution.transformer.reasons import OtherPattern, require
from onnxtransform._graph.node import Node


def _rotated(
    reader: LayerReader, view: View, tables: list[str], width: int, neighbours: bool
) -> View:
    """The tables of cosines and sines broadcast to [rows, tokens, width]."""
    depth = view.shape[-1][0]
    require(view.axes[-1] == columns(depth) and view.matrix.per_token)
    require(width % 2 == 0 and 0 < width <= depth)
    entries = (reader.entry(table, width, view.matrix.level).whole for table in tables)
    return reader.each(MatrixKind.ROTATE, view, *entries, sizes=(depth, neighbours))


def by_caches(
    reader: LayerReader, view: View, caches: list[str], positions: str, neighbours: bool
) -> View:
    """The caches have half a vector for each position, or without ``positions`` for each token."""
    arrays, (half, _) = reader.arrays, reader.probes.shape(caches[0])[-1]
    rows = [arrays.rows_of(name, positions) if positions else arrays.of(name) for name in caches]
    return _rotated(
        reader, view, [arrays.formula(_twice, each) for each in rows], 2 * half, neighbours
    )


def _twice(half: Array) -> Array:
    return np.concatenate([half, half], axis=-1)


def counted_from(start: Array | None, sizes: tuple[int, int]) -> Array:
    return np.arange(sizes[1]) + (0 if start is None else start.item())


def operator(reader: LayerReader, node: Node) -> View:
    view, arrays, get = reader.view(node.inputs[0]), reader.arrays, node.attribute
    given, *caches = node.inputs[1:] if node.contrib else (node.input(3), *node.inputs[1:3])
    width, positions = 2 * reader.probes.shape(caches[0])[-1][0], arrays.of(given)
    positions = arrays.never_negative(positions)
    if node.contrib and reader.probes.shape(given) in ((), ((1, 1),)):
        positions = arrays.formula(counted_from, positions, reader.sizes(view))
    merged = len(view.axes) == 3
    require(get("num_heads") or node.contrib or not merged, "it does not give its number of heads")
    heads = view.split_heads(get("num_heads") or view.shape[2][0] // width) if merged else view
    require((heads.axis_of(ROWS), heads.axis_of(TOKENS)) == (0, 2))
    require(width == (get("rotary_embedding_dim") or heads.shape[3][0]) and get("scale", 1) == 1)
    require(not get("is_packed_batching"))
    rotated = by_caches(reader, heads, caches, positions, bool(get("interleaved")))
    return rotated.merge_heads() if merged else rotated


def written_out(reader: LayerReader, node: Node) -> View:
    return _by_tables(reader, *_rotation(reader, node.outputs[0]))


def partial(reader: LayerReader, node: Node) -> View:
    """Join the rotated front of each head with the rest of that head, which may be empty."""
    if len(node.inputs) != 2:
        raise OtherPattern("it is no rotary embedding")
    front, tables = _rotation(reader, node.inputs[0])
    rank, (width, _) = len(front.axes), front.shape[-1]
    depth, _ = reader.probes.shape(node.outputs[0])[-1]
    require(node.attribute("axis") in (-1, rank - 1) and front.axes[-1] == columns(width))
    head = front._replace(axes=(*front.axes[:-1], columns(depth)))
    is_rest = depth == width or reader.view(node.inputs[1]) == head.sliced(-1, width, depth)
    require(is_rest, "it joins a rotated tensor with another")
    return _by_tables(reader, head, tables, width)


def _by_tables(reader: LayerReader, view: View, tables: list[str], width: int = 0) -> View:
    arrays = [_table(reader, view, name) for name in tables]
    return _rotated(reader, view, arrays, width or view.shape[-1][0], False)


def _rotation(reader: LayerReader, tensor: str) -> tuple[View, list[str]]:
    """Match x * cos + concatenate(-second half, first half) * sin, and give x and both tables."""
    for straight, turned in reader.operands(tensor, "Add"):
        for halves, sines in reader.operands(turned, "Mul"):
            joined = reader.producer(halves, "Concat")
            if (
                not joined
                or len(joined.inputs) != 2
                or not (minus := reader.producer(joined.inputs[0], "Neg"))
            ):
                continue
            x, cosines = next(
                pair for pair in reader.operands(straight, "Mul") if pair[0] in reader.derived
            )
            view = reader.view(x)
            depth = view.shape[-1][0]
            require(joined.attribute("axis") in (-1, len(view.axes) - 1))
            require(reader.view(minus.inputs[0]) == view.sliced(-1, depth // 2, depth))
            require(reader.view(joined.inputs[1]) == view.sliced(-1, 0, depth // 2))
            return view, [cosines, sines]
    raise OtherPattern("it is no rotary embedding")


def _table(reader: LayerReader, view: View, tensor: str) -> str:
    """An array that all heads share, without the axis of the heads."""
    tokens, shape = view.axis_of(TOKENS), reader.probes.shape(tensor)
    require(len(view.axes) == 4 and view.axis_of(ROWS) == 0 and len(shape) <= 4)
    heads = 3 - tokens
    require((((1, 1),) * (4 - len(shape)) + shape)[heads] == (1, 1), "each head has its own angles")

    def without_heads(table: Array) -> Array:
        return table.reshape((1,) * (4 - table.ndim) + table.shape).squeeze(heads)

    return reader.arrays.formula(without_heads, reader.arrays.of(tensor), key=("heads", heads))
