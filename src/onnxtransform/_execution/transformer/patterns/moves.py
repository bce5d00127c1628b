"""The nodes that only move elements about, and the simplest arithmetic."""

import itertools

import numpy as np
from onnx import TensorProto

from onnxtransform._core.types import FLOAT32
from onnxtransform._execution.transformer.matrices import MatrixKind
from onnxtransform._execution.transformer.patterns import pooling
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.views import TOKENS, View
from onnxtransform._execution.transformer.reasons import require
from onnxtransform._graph.node import Node
from onnxtransform._graph.small_values import slices

_TO_THE_END = 2**31 - 1


def reshape(reader: LayerReader, node: Node) -> View:
    require(reader.probes.element_type(node.outputs[0]) == TensorProto.FLOAT, "it is not float32")
    return reader.view(node.inputs[0]).reshaped(reader.probes.shape(node.outputs[0]))


def dropout(reader: LayerReader, node: Node) -> View:
    require(not node.input(2) or not reader.constant(node.inputs[2]).any(), "it is training")
    return reader.view(node.inputs[0])


def expand(reader: LayerReader, node: Node) -> View:
    return reader.view(node.inputs[0]).expanded(reader.probes.shape(node.outputs[0]))


def transpose(reader: LayerReader, node: Node) -> View:
    view = reader.view(node.inputs[0])
    return view.transposed(node.attribute("perm") or range(len(view.axes))[::-1])


def concatenate(reader: LayerReader, node: Node) -> View:
    """A cache in front of the new keys or values."""
    if len(node.inputs) == 2 and reader.is_past(node.inputs[0]):
        require(node.attribute("axis") in (2, -2), "it joins a cache along another axis")
        return reader.with_past(reader.view(node.inputs[1]), node.inputs[0], node.outputs[0])
    own = list(itertools.filterfalse(reader.probes.is_empty, node.inputs))
    require(len(own) == 1, "it joins several tensors")
    return reader.view(own[0])


def split(reader: LayerReader, node: Node) -> list[View]:
    view, axis = reader.view(node.inputs[0]), node.attribute("axis", 0)
    ends = itertools.accumulate(reader.probes.shape(name)[axis][0] for name in node.outputs)
    return [view.sliced(axis, *each) for each in itertools.pairwise([0, *ends])]


def cut(reader: LayerReader, node: Node) -> View:
    view, limits = reader.view(node.inputs[0]), [*map(reader.optional, node.inputs[1:])]
    for axis, part in enumerate(slices(node, len(view.axes), limits)):
        require(part.step in (None, 1), "it skips elements")
        if not part.start and (part.stop is None or part.stop >= _TO_THE_END):
            continue
        if [factor.stride for factor in view.axes[axis]] != [TOKENS]:
            view = view.sliced(axis, *part.indices(view.shape[axis][0])[:2])
            continue
        at_start, at_end = (
            (part.start, part.stop) == (0, 1),
            part.start == -1 and part.stop >= _TO_THE_END,
        )
        require(at_start or at_end, "it cuts the tokens")
        view = pooling.at_position(reader, view, int(part.start))
    return view


def gather(reader: LayerReader, node: Node) -> View:
    view, indices = reader.view(node.inputs[0]), reader.constant(node.inputs[1])
    axis = range(len(view.axes))[node.attribute("axis", 0)]
    if [factor.stride for factor in view.axes[axis]] == [TOKENS]:
        require(indices.size == 1 and indices.item() in (0, -1), "it takes a token in the middle")
        view = pooling.at_position(reader, view, indices.item())
    elif axis == len(view.axes) - 1 and view.matrix.kind != MatrixKind.ENTRY and indices.ndim == 1:
        return pooling.take(view, indices)
    else:
        start = range(view.shape[axis][0])[indices.item()]
        view = view.sliced(axis, start, start + 1) if view.axes[axis] else view
    return view.reshaped(reader.probes.shape(node.outputs[0]))


def arithmetic(reader: LayerReader, node: Node) -> View:
    a, b = node.inputs
    if a not in reader.derived and node.op in ("Add", "Mul"):
        a, b = b, a
    view = reader.view(a)
    require(view.shape == reader.probes.shape(node.outputs[0]), "it broadcasts a native tensor")
    value = None if b in reader.derived else reader.arrays.constant(b)
    if value is not None and value.size in (1, *value.shape[-1:]):
        if node.op in ("Add", "Sub"):
            return reader.affine(view, bias=value if node.op == "Add" else -value)
        return reader.affine(
            view, gain=value if node.op == "Mul" else np.asarray(1 / value, FLOAT32)
        )
    require(node.op in ("Add", "Mul"), "it subtracts or divides by a tensor")
    return combine(reader, MatrixKind.ADD if node.op == "Add" else MatrixKind.MULTIPLY, view, b)


def combine(reader: LayerReader, kind: MatrixKind, view: View, tensor: str) -> View:
    if tensor in reader.derived or tensor in reader.views:
        other = reader.view(tensor)
    else:
        other = reader.plain(
            reader.entry(reader.arrays.of(tensor), view.part.width, view.matrix.level)
        )
    require(other.axes == view.axes, "its inputs are laid out differently")
    return reader.each(kind, view, other.part)
