"""What the patterns share as they read a graph: which tensors are views of native matrices."""

import functools
from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.rules.attribute_values import has_listed_value
from onnxtransform._execution.rules.expressions import Expressions
from onnxtransform._execution.transformer.formulas import Formula
from onnxtransform._execution.transformer.linears import Linear
from onnxtransform._execution.transformer.matrices import ColumnRange, Matrix, MatrixKind
from onnxtransform._execution.transformer.patterns.arrays import Arrays
from onnxtransform._execution.transformer.patterns.levels import Levels, Start
from onnxtransform._execution.transformer.patterns.probes import Probes
from onnxtransform._execution.transformer.patterns.views import (
    ROWS,
    TOKENS,
    Axis,
    Factor,
    Size,
    View,
    columns,
)
from onnxtransform._execution.transformer.reasons import Unsupported, UnsupportedInput, require
from onnxtransform._execution.transformer.step import SIZES, MaskShape
from onnxtransform._graph.node import Node

_MOST_INNER_TENSORS = 32  # from the last views to a tensor inside a pattern
_UNKNOWN_SHAPE = "its shape does not follow from the rows and the tokens"


class LayerReader(Expressions):
    def __init__(self, probes: Probes, given: Collection[str] = ()) -> None:
        """The ``given`` tensors come from earlier steps, so they are inputs however they arose."""
        self._given = given
        self.probes, self.graph = probes, probes.view.graph
        self.views: dict[str, View] = {}
        self.derived: set[str] = set()
        """The tensors whose values depend on native matrices."""
        self.arrays = Arrays(probes, self._source)
        self.special: dict[str, Callable[[], str]] = {}
        """The functions that give an array for each derived tensor that is no view."""
        self.results: dict[str, Matrix] | None = None
        """The matrices that arrays are computed from. It is None until the graph is read."""
        self.levels = Levels()
        self.measured: tuple[str, int] | None = None
        """The tensor at which the program first starts, and the width of its vectors."""
        self.mask_shapes: dict[str, MaskShape] = {}
        self.linears: dict[Hashable, Linear] = {}
        """The weights so far, so that one with several uses is held once."""
        self._matrices: dict[Hashable, Matrix] = {}

    def plain(self, matrix: Matrix) -> View:
        """View a matrix as [rows, tokens, width], or as [rows, width]."""
        axes: list[Axis] = [(Factor(self.probes.rows, ROWS),), columns(matrix.width)]
        if matrix.per_token:
            axes.insert(1, (Factor(self.levels.starts[matrix.level].tokens, TOKENS),))
        return View(matrix, 0, tuple(axes))

    def view(self, tensor: str) -> View:
        if tensor not in self.views:
            raise UnsupportedInput(tensor, self.graph.producers.get(tensor))
        return self.views[tensor]

    def sizes(self, view: View) -> str:
        """The array with the numbers of rows and of tokens of a view's matrix."""
        level = self.levels.first(view.matrix.level)
        return self.levels.starts[level].sizes if level else SIZES

    def with_past(self, view: View, past: str, present: str, by_operator: bool = False) -> View:
        """Put a cache in front of the new keys or values. Only a decoder's reader takes a full one.

        An attention operator that does this itself knows the positions of its queries.
        """
        require(self.probes.is_empty(past), "it is given a cache")
        return view

    def is_past(self, tensor: str) -> bool:
        """Whether ``with_past`` takes this tensor as a cache that is not empty."""
        return False

    def is_self_attention(self, query: View, key: View) -> bool:
        """Whether the queries are known to belong to the last of the keys."""
        return self.levels.first(query.matrix.level) == self.levels.first(key.matrix.level)

    def has_known_shape(self, tensor: str) -> bool:
        """Whether a derived tensor's shape has a formula."""
        try:
            return bool(self.powers(tensor))
        except Unsupported:
            return False

    def inputs_behind(self, tensor: str) -> set[str]:
        """The model inputs whose values, and not only shapes, reach a tensor."""
        pending, seen = [tensor], {tensor}
        while pending:
            if (node := self.graph.producers.get(pending.pop())) and node.op != "Shape":
                pending += set(node.reads) - seen
                seen.update(node.reads)
        return seen & self.graph.inputs.keys()

    def enter(self, tensor: str) -> View:
        """A tensor's view. The program starts at a tensor that does not come from it."""
        if tensor in self.derived or tensor in self.views:
            return self.view(tensor)
        require(tensor not in self.probes.view.analysis.constants, "it reads a constant")
        require(self.probes.element_type(tensor) == TensorProto.FLOAT, "it is not float32")
        view = self.start(self.arrays.of(tensor), self.probes.shape(tensor), tensor)
        self.views[tensor] = view
        return view

    def start(self, array: str, shape: tuple[Size, ...], like: str) -> View:
        """``like`` is a tensor of the graph with the same elements. One row may stand for all."""
        rows = (self.probes.rows, *[(1, 1)] * (self.measured is not None and len(shape) == 3))
        require(len(shape) in (2, 3) and shape[0] in rows, "its rows are not its first axis")
        width, other = shape[-1]
        require(width == other and min(map(min, shape)) > 0, "its width is not fixed")
        if self.measured is None:
            self.measured, sizes = (like, width), SIZES
            self.arrays.formulas[SIZES] = Formula(_sizes, (array,))
        else:
            sizes = self.arrays.formula(_sizes, array, SIZES)
        level = self.levels.add(Start(shape[1], sizes, (like, width))) if len(shape) == 3 else 0
        return self.plain(self.entry(array, width, level))

    def entry(self, array: str, width: int, level: int) -> Matrix:
        """The array broadcasts to [rows, tokens, width], or on level 0 to [rows, width]."""
        level = self.levels.first(level)
        return self.shared(Matrix(MatrixKind.ENTRY, (), width, level, array=array))

    def shared(self, matrix: Matrix) -> Matrix:
        """Reuse an equal matrix, so that it is computed once. It must have no weights."""
        key = (
            matrix.kind,
            matrix.inputs,
            matrix.level,
            matrix.width,
            matrix.sizes,
            matrix.array,
            matrix.position,
        )
        return self._matrices.setdefault(key, matrix)

    def each(self, kind: MatrixKind, view: View, *others: ColumnRange, **fields: Any) -> View:
        """A new matrix that has an element for each of the view's."""
        part = view.part
        for other in others:
            self.levels.tie(view.matrix.level, other.matrix.level)
        return view.of(Matrix(kind, (part, *others), part.width, view.matrix.level, **fields))

    def dense(self, part: ColumnRange) -> ColumnRange:
        if part.is_whole:
            return part
        return self.shared(Matrix(MatrixKind.AFFINE, (part,), part.width, part.matrix.level)).whole

    def affine(self, view: View, gain: Array | None = None, bias: Array | None = None) -> View:
        """Vectors run along the last axis. They join a matrix that can take them in its pass."""
        part, matrix = view.part, view.matrix
        fields = {"gain": gain, "bias": bias}
        given = {n: self._along_columns(view, v) for n, v in fields.items() if v is not None}
        if not given:
            return view
        group = matrix.sizes[0] if matrix.kind == MatrixKind.NORMALIZE else matrix.width
        takes = part.is_whole and matrix.bias is None and (gain is None or matrix.gain is None)
        is_linear = matrix.kind == MatrixKind.LINEAR and gain is None and not matrix.sizes[0]
        if takes and (is_linear or matrix.kind in (MatrixKind.AFFINE, MatrixKind.NORMALIZE)):
            groups = {name: vector.reshape(-1, group) for name, vector in given.items()}
            if all((each == each[0]).all() for each in groups.values()):
                return view.of(replace(matrix, **{n: each[0] for n, each in groups.items()}))
        return self.each(MatrixKind.AFFINE, view, **given)

    def _along_columns(self, view: View, vector: Array) -> Array:
        require(vector.dtype == FLOAT32 and vector.ndim <= len(view.axes))
        if vector.size > 1:
            fits = vector.shape[-1] == vector.size and view.axes[-1] == columns(vector.size)
            require(fits, "its constant does not run along the last axis")
        return np.tile(vector.ravel(), view.part.width // vector.size)

    def constant(self, tensor: str) -> Array:
        value = self.arrays.constant(tensor)
        if value is None:
            raise Unsupported(f"its input {tensor!r} is no constant")
        return value

    def optional(self, tensor: str) -> Array | None:
        return self.constant(tensor) if tensor else None

    def scalar(self, tensor: str) -> float | None:
        value = None if tensor in self.derived else self.arrays.constant(tensor)
        return float(value.item()) if value is not None and value.size == 1 else None

    def producer(self, tensor: str, *operators: str) -> Node | None:
        """Find the producer behind any Identity or Cast that changes nothing."""
        node = self.graph.producers.get(self.source(tensor))
        if node is None or node.op not in operators:
            return None
        return node if all(has_listed_value(node, a) for a in node.proto.attribute) else None

    def source(self, tensor: str) -> str:
        kind = self.probes.element_type
        while (node := self.graph.producers.get(tensor)) and node.op in ("Identity", "Cast"):
            if kind(node.inputs[0]) != kind(tensor):
                break
            tensor = node.inputs[0]
        return tensor

    def result(self, matrix: Matrix) -> str:
        """The array that holds a matrix once the program has run."""
        require(self.results is not None, "a mask or a position depends on the layers")
        assert self.results is not None
        self.results[name := f"\0result {id(matrix)}"] = matrix
        return name

    def _source(self, tensor: str) -> str | None:
        if tensor in self._given:
            return tensor
        if tensor in self.special:
            return self.special[tensor]()
        node = self.graph.producers.get(tensor)
        if (
            node
            and node.op == "Shape"
            and node.inputs[0] in self.derived
            and tensor not in self.derived
        ):
            whole, sizes = self.powers(node.inputs[0])
            powers = whole[node.attribute("start") : node.attribute("end")]
            return self.arrays.formula(functools.partial(_shape, powers), sizes, key=powers or "()")
        if tensor not in self.views or tensor not in self.derived:
            return None
        view = self.views[tensor]
        require(view.is_plain, "it is a transposed view")
        powers, sizes = self.powers(tensor)
        reshape = functools.partial(_reshaped, powers)
        return self.arrays.formula(
            reshape, self.result(self.dense(view.part).matrix), sizes, key=(_reshaped, powers)
        )

    def powers(self, tensor: str) -> tuple[tuple[tuple[int, int, int], ...], str]:
        """Give each size of a derived tensor as a number and two powers, and the array of bases."""
        view = self._view_behind(tensor)
        level = view.matrix.level
        tokens = self.levels.starts[level].tokens if level else (1, 1)
        shape = self.probes.shape(tensor)
        return tuple(_powers(size, self.probes.rows, tokens) for size in shape), self.sizes(view)

    def _view_behind(self, tensor: str) -> View:
        """A view that has the only tokens from which a derived tensor can take its shape."""
        pending, seen, found = [tensor], {tensor}, dict[int, View]()
        while pending and len(seen) < _MOST_INNER_TENSORS:
            if view := self.views.get(name := pending.pop()):
                found[self.levels.first(view.matrix.level)] = view
                continue
            node = self.graph.producers[name]
            own = [each for each in node.reads if each in self.derived]
            only_own = self.probes.view.analysis.constants.issuperset(set(node.reads) - set(own))
            keeps_shape = self.probes.shape(name) in map(self.probes.shape, own)
            require(only_own or keeps_shape or node.op == "Reshape", _UNKNOWN_SHAPE)
            pending += set(own) - seen
            seen.update(own)
        require(not pending and found and len(found.keys() - {0}) <= 1, _UNKNOWN_SHAPE)
        return found[max(found)]


def _powers(size: Size, rows: Size, tokens: Size) -> tuple[int, int, int]:
    """A size as a number, times a power of the rows, times one of the tokens."""
    (r, s), (t, u) = rows, tokens
    for i, j in ((0, 0), (1, 0), (0, 1), (1, 1)):
        number = size[0] // (r**i * t**j)
        if size == (number * r**i * t**j, number * s**i * u**j):
            return number, i, j
    raise Unsupported(_UNKNOWN_SHAPE)


def _sizes(entry: Array, first: tuple[int, int] | None = None) -> tuple[int, int]:
    return first[0] if first else len(entry), entry.shape[1] if entry.ndim == 3 else 1


def _shape(powers: tuple[tuple[int, int, int], ...], sizes: tuple[int, int]) -> Array:
    return np.array([n * sizes[0] ** i * sizes[1] ** j for n, i, j in powers], np.int64)


def _reshaped(powers: tuple[tuple[int, int, int], ...], values: Array, sizes: Any) -> Array:
    return values.reshape(_shape(powers, sizes))
