"""Layer and RMS normalization: as one operator, fused with what precedes it, or written out."""

import functools
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.transformer.matrices import MatrixKind
from onnxtransform._execution.transformer.patterns.moves import combine
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.views import View, columns
from onnxtransform._execution.transformer.reasons import OtherPattern, require
from onnxtransform._graph.node import Node


def _normalized(
    reader: LayerReader, view: View, centres: bool, epsilon: float, *vectors: Array | None
) -> View:
    group = view.shape[-1][0]
    require(view.axes[-1] == columns(group), "it normalizes across tokens")
    return reader.affine(
        reader.each(MatrixKind.NORMALIZE, view, sizes=(group, centres), number=epsilon), *vectors
    )


def operator(reader: LayerReader, node: Node) -> View:
    rank = len(reader.probes.shape(node.inputs[0]))
    require(node.attribute("axis", -1) in (-1, rank - 1), "it normalizes several axes")
    vectors = [*map(reader.optional, node.inputs[1:])]
    centres, epsilon = node.op == "LayerNormalization", node.attribute("epsilon", 1e-5)
    return _normalized(reader, reader.enter(node.inputs[0]), centres, epsilon, *vectors)


def with_skip(reader: LayerReader, node: Node) -> list[View | None]:
    centres = node.contrib == "SkipLayerNormalization"
    *vectors, bias = (reader.optional(node.input(place)) for place in range(2, 4 + centres))
    a, b = sorted(node.inputs[:2], key=lambda name: name not in reader.derived)
    total = combine(reader, MatrixKind.ADD, reader.affine(reader.enter(a), bias=bias), b)
    epsilon = node.attribute("epsilon", 1e-12)
    return [_normalized(reader, total, centres, epsilon, *vectors), None, None, total]


def with_embeddings(reader: LayerReader, node: Node) -> list[View | None]:
    """EmbedLayerNormalization, or the same with all five of its weights as bytes."""
    arrays, quantized = reader.arrays, node.contrib == "QEmbedLayerNormalization"
    ids, segments, mask = (arrays.of(node.input(place)) for place in (0, 1, 7))
    given = "" if quantized else arrays.of(node.input(8))
    indices = ids, given or arrays.formula(_positions, ids), segments

    def scaling(place: int) -> list[Array]:
        return [reader.constant(node.inputs[place + n]) for n in (6, 11)] if quantized else []

    terms = []
    for place, own in zip((2, 3, 4), indices, strict=True):
        if own:
            rows = arrays.rows_of(node.inputs[place], arrays.never_negative(own))
            terms.append(arrays.formula(_dequantized, rows, *map(arrays.literal, scaling(place))))
    gain, bias = (_dequantized(reader.constant(node.inputs[p]), *scaling(p)) for p in (5, 6))
    shape = reader.probes.shape(node.outputs[0])
    total = reader.start(arrays.formula(_sum, *terms), shape, node.outputs[0])
    if node.outputs[1:] and node.outputs[1]:
        reader.special[node.outputs[1]] = lambda: arrays.formula(_lengths, ids, mask)
    epsilon = node.attribute("epsilon", 1e-12)
    return [_normalized(reader, total, True, epsilon, gain, bias), None, total]


def _positions(ids: Array) -> Array:
    return np.arange(ids.shape[1])


def _dequantized(values: Array, scale: Array | None = None, zero: Any = 0) -> Array:
    return values if scale is None else np.asarray((values.astype(FLOAT32) - zero) * scale, FLOAT32)


def _sum(*terms: Array) -> Array:
    return functools.reduce(np.add, terms)


def _lengths(ids: Array, mask: Array | None) -> Array:
    return np.asarray(np.zeros(len(ids)) if mask is None else (mask == 1).sum(axis=1), np.int32)


def written_out(reader: LayerReader, node: Node) -> View:
    """x / sqrt(mean(x ** 2) + epsilon), where x may be a tensor less its mean."""
    for x, divisor in _quotients(reader, node):
        root = reader.producer(divisor, "Sqrt")
        for variance, small in reader.operands(root.inputs[0], "Add") if root else ():
            squares, epsilon = _mean_of(reader, variance), reader.scalar(small)
            if not squares or epsilon is None:
                continue
            base = reader.without(squares, "Pow", 2) or next(
                (a for a, b in reader.operands(squares, "Mul") if a == b), ""
            )
            centred = [_centred(reader, name) for name in (x, base) if name]
            if base and centred[0] and centred[0] == centred[1]:
                return _normalized(reader, reader.enter(centred[0]), True, epsilon)
            if base == x:
                return _normalized(reader, reader.enter(x), False, epsilon)
    raise OtherPattern("it is no normalization")


def _quotients(reader: LayerReader, node: Node) -> list[tuple[str, str]]:
    found = list(reader.operands(node.outputs[0], "Div"))
    for x, factor in reader.operands(node.outputs[0], "Mul"):
        if inverse := reader.producer(factor, "Reciprocal"):
            found.append((x, inverse.inputs[0]))
        found += [(x, b) for a, b in reader.operands(factor, "Div") if reader.scalar(a) == 1]
    return found


def _centred(reader: LayerReader, tensor: str) -> str:
    return next(
        (x for x, mean in reader.operands(tensor, "Sub") if _mean_of(reader, mean) == x), ""
    )


def _mean_of(reader: LayerReader, tensor: str) -> str:
    """The tensor whose mean along its last axis this is."""
    if not (node := reader.producer(tensor, "ReduceMean")) or not node.attribute("keepdims", 1):
        return ""
    axes = node.attribute("axes") or np.ravel(reader.optional(node.input(1))).tolist()  # type: ignore[arg-type]
    last = len(reader.probes.shape(tensor)) - 1
    return reader.source(node.inputs[0]) if axes in ([-1], [last]) else ""
