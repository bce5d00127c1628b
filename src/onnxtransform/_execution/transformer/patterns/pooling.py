"""Pool a native matrix over its tokens, and compute no more of it than the result needs."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from onnxtransform._core.outputs import Head
from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.transformer.matrices import ColumnRange, Matrix, MatrixKind, in_order
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.views import ROWS, TOKENS, View
from onnxtransform._execution.transformer.reasons import Unsupported, require

_CHUNK_COLUMNS = 1024
_WIDE_COLUMNS = 8 * _CHUNK_COLUMNS  # which only a vocabulary has


def at_position(reader: LayerReader, view: View, position: int) -> View:
    """Take the first token for 0, and the last for -1. The token axis stays, with size 1."""
    positions = reader.arrays.formula(last_position if position else _first, "", reader.sizes(view))
    return gathered(reader, view, positions)


def gathered(reader: LayerReader, view: View, positions: str) -> View:
    part, axis = view.part, view.axis_of(TOKENS)
    matrix = reader.shared(Matrix(MatrixKind.GATHER, (part,), part.width, 0, position=positions))
    return View(matrix, 0, (*view.axes[:axis], (), *view.axes[axis + 1 :]))


def _first(mask: Array | None, sizes: tuple[int, int]) -> Array:
    return np.zeros(sizes[0], np.int64) if mask is None else -(mask[:, 0] == 0).astype(np.int64)


def last_position(mask: Array | None, sizes: tuple[int, int]) -> Array:
    return np.full(sizes[0], sizes[1] - 1) if mask is None else (mask != 0).sum(axis=1) - 1


def _as_column(values: Array) -> Array:
    return values[..., None]


def pool(reader: LayerReader, tensor: str, source: str, head: Head) -> View | None:
    """Pool the source as ``Output(pool=)`` does. Give None if only an array holds the result."""
    view, arrays = reader.view(source), reader.arrays
    require(len(view.axes) == 3 and (view.axis_of(ROWS), view.axis_of(TOKENS)) == (0, 1))
    require((head.row_axis, head.axes, head.mask_row_axis) == (0, (1,), 0))
    require(head.element_type == TensorProto.FLOAT)
    part, mask = view.vectors, arrays.of(head.mask or "")
    if head.pool in ("first", "last"):
        positions = arrays.formula(
            _first if head.pool == "first" else last_position, mask, reader.sizes(view)
        )
        return reader.plain(gathered(reader, view, positions).matrix)
    if head.pool == "log_likelihood":
        ids = arrays.of(head.ids or "")
        reader.special[tensor] = functools.partial(_log_likelihood, reader, part, ids, mask)
        return None
    column = arrays.formula(_as_column, mask) if mask else arrays.literal(1)
    weights = reader.entry(column, 1, view.matrix.level)
    kind = MatrixKind.MEAN if head.pool == "mean" else MatrixKind.LARGEST
    pooled = Matrix(kind, (part, weights.whole), part.width, 0)
    if part.width > _WIDE_COLUMNS:
        chunks = [replace(pooled, inputs=(c, weights.whole), width=c.width) for c in _chunks(part)]
        reader.special[tensor] = lambda: arrays.formula(_side_by_side, *map(reader.result, chunks))
    return reader.plain(pooled)


def _side_by_side(*chunks: Array) -> Array:
    return np.concatenate(chunks, axis=-1)


def _chunks(part: ColumnRange) -> list[ColumnRange]:
    """A wide matrix multiplication in pieces, of which only one exists at a time."""
    matrix, linear = part.matrix, part.matrix.linear
    if not linear or not part.is_whole:
        return [part]
    chunks = []
    for start in range(0, part.width, _CHUNK_COLUMNS):
        own = linear.part(start, stop := min(start + _CHUNK_COLUMNS, part.width))
        bias = None if matrix.bias is None else matrix.bias[start:stop]
        chunks.append(replace(matrix, linear=own, width=own.columns, bias=bias).whole)
    return chunks


def _log_likelihood(reader: LayerReader, logits: ColumnRange, ids: str, mask: str) -> str:
    following = reader.arrays.formula(_next_ids, ids, reader.arrays.literal(logits.width))
    level = logits.matrix.level
    targets, results, first = reader.entry(following, 1, level).whole, [], 0
    for chunk in _chunks(logits):
        results.append(
            reader.result(Matrix(MatrixKind.LOG_SUM_EXP, (chunk, targets), 2, level, (first,)))
        )
        first += chunk.width
    return reader.arrays.formula(_mean_log_probability, mask, *results)


def _next_ids(ids: Array, count: Array) -> Array:
    if ((ids[:, 1:] >= count) | (ids[:, 1:] < -count)).any():
        raise IndexError("a token id is out of the vocabulary's bounds")
    return np.asarray(np.roll(ids, -1, axis=1)[..., None] % count)


def _mean_log_probability(mask: Array | None, *chunks: Array) -> Array:
    totals, chosen = np.moveaxis(np.array(chunks, np.float64)[:, :, :-1], -1, 0)
    each = chosen.sum(axis=0) - np.logaddexp.reduce(totals, axis=0)
    real = np.ones(each.shape, bool) if mask is None else mask[:, 1:] != 0
    return np.asarray(each.sum(axis=1, where=real) / real.sum(axis=1), FLOAT32)


def take(view: View, indices: Array) -> View:
    """Some columns of a matrix multiplication, maybe after it was pooled."""
    part = view.vectors
    require(indices.size and ((-part.width <= indices) & (indices < part.width)).all())
    return view.with_width(_columns_of(part, indices % part.width))


def _columns_of(part: ColumnRange, indices: Array) -> Matrix:
    matrix, indices = part.matrix, indices + part.first
    narrow = replace(matrix, width=len(indices))
    if matrix.kind in (MatrixKind.GATHER, MatrixKind.MEAN, MatrixKind.LARGEST):
        return narrow.reading(_columns_of(matrix.inputs[0], indices).whole, *matrix.inputs[1:])
    if matrix.kind not in (MatrixKind.LINEAR, MatrixKind.AFFINE, MatrixKind.ACTIVATE):
        raise Unsupported("it takes columns of something other than a matrix multiplication")
    gain, bias = (None if each is None else each[indices] for each in (matrix.gain, matrix.bias))
    if matrix.linear:
        return replace(narrow, linear=matrix.linear.take(indices), bias=bias)
    return replace(narrow, gain=gain, bias=bias).reading(
        _columns_of(matrix.inputs[0], indices).whole
    )


def gathered_early(results: Sequence[Matrix]) -> list[Matrix]:
    """Move gathers back, so that work which only one token needs is done for that token alone."""
    every, for_all = in_order(results), {each for each in results if each.per_token}
    wanted: dict[Matrix, dict[str, None]] = {each: {} for each in every}
    for matrix in reversed(every):
        inputs = [part.matrix for part in matrix.inputs]
        if matrix.kind == MatrixKind.GATHER:
            wanted[inputs[0]][matrix.position] = None
            continue
        narrows = matrix.kind.is_rowwise or matrix.kind in (MatrixKind.LINEAR, MatrixKind.ATTEND)
        if matrix in for_all or not matrix.per_token or not narrows or len(wanted[matrix]) > 1:
            for_all.update([matrix, *inputs])
            continue
        if matrix.kind == MatrixKind.ATTEND:
            for_all.update(inputs[1:])
        for each in inputs[: 1 if matrix.kind == MatrixKind.ATTEND else None]:
            wanted[each].update(wanted[matrix])

    new: dict[tuple[Matrix, str], Matrix] = {}

    def part_of(part: ColumnRange, position: str = "") -> ColumnRange:
        return part._replace(matrix=new[part.matrix, position])

    for matrix in every:
        if matrix.kind == MatrixKind.GATHER:
            part = part_of(matrix.inputs[0], matrix.position)
            new[matrix, ""] = (
                part.matrix if part.is_whole else Matrix(MatrixKind.AFFINE, (part,), part.width, 0)
            )
        elif matrix in for_all or not matrix.per_token:
            whole = new[matrix, ""] = matrix.reading(*map(part_of, matrix.inputs))
            for position in wanted[matrix]:
                new[matrix, position] = Matrix(
                    MatrixKind.GATHER, (whole.whole,), whole.width, 0, position=position
                )
        else:
            (position,) = wanted[matrix]
            attends = matrix.kind == MatrixKind.ATTEND
            parts = (
                part_of(p, "" if attends and i else position) for i, p in enumerate(matrix.inputs)
            )
            new[matrix, position] = replace(
                matrix, inputs=tuple(parts), level=0, position=position * attends
            )
    return [new[each, ""] for each in results]
