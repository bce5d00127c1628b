"""What the patterns share as they read a graph: which tensors are views of native matrices."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.rules.attribute_values import has_listed_value
from onnxtransform._execution.rules.expressions import Expressions
from onnxtransform._execution.transformer.formulas import Formula
from onnxtransform._execution.transformer.matrices import ColumnRange, Matrix, MatrixKind
from onnxtransform._execution.transformer.patterns.arrays import Arrays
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
from onnxtransform._execution.transformer.step import SIZES
from onnxtransform._graph.node import Node


class LayerReader(Expressions):
    def __init__(self, probes: Probes) -> None:
        self.probes, self.graph = probes, probes.view.graph
        self.views: dict[str, View] = {}
        self.derived: set[str] = set()
        """The tensors whose values depend on native matrices."""
        self.arrays = Arrays(probes, self._source)
        self.special: dict[str, Callable[[], str]] = {}
        """The functions that give an array for each derived tensor that is no view."""
        self.results: dict[str, Matrix] | None = None
        """The matrices that arrays are computed from. It is None until the graph is read."""
        self.tokens: Size | None = None
        self.measured: tuple[str, int] | None = None
        self.mask_shapes: dict[str, tuple[int, bool]] = {}
        self._matrices: dict[Hashable, Matrix] = {}

    def plain(self, matrix: Matrix) -> View:
        """View a matrix as [rows, tokens, width], or as [rows, width]."""
        axes: list[Axis] = [(Factor(self.probes.rows, ROWS),), columns(matrix.width)]
        if matrix.per_token:
            assert self.tokens
            axes.insert(1, (Factor(self.tokens, TOKENS),))
        return View(matrix, 0, tuple(axes))

    def view(self, tensor: str) -> View:
        if tensor not in self.views:
            raise UnsupportedInput(tensor, self.graph.producers.get(tensor))
        return self.views[tensor]

    def is_foreign(self, tensor: str) -> bool:
        """Whether a tensor shares no model input with the sequence that the program starts from."""
        if tensor in self.derived or tensor in self.views or not self.measured:
            return False
        return self._inputs_behind(tensor).isdisjoint(self._inputs_behind(self.measured[0]))

    def _inputs_behind(self, tensor: str) -> set[str]:
        """The model inputs whose values, and not only shapes, reach a tensor."""
        pending, seen = [tensor], {tensor}
        while pending:
            if (node := self.graph.producers.get(pending.pop())) and node.op != "Shape":
                pending += set(node.reads) - seen
                seen.update(node.reads)
        return seen & self.graph.inputs.keys()

    def enter(self, tensor: str) -> View:
        """A tensor's view. The first one that is asked for is where the native program starts."""
        if tensor in self.derived or tensor in self.views:
            return self.view(tensor)
        require(tensor not in self.probes.view.analysis.constants, "it reads a constant")
        require(self.probes.element_type(tensor) == TensorProto.FLOAT, "it is not float32")
        view = self.start(self.arrays.of(tensor), self.probes.shape(tensor), tensor)
        self.views[tensor] = view
        return view

    def start(self, array: str, shape: tuple[Size, ...], like: str) -> View:
        """``like`` is a tensor of the graph that has this shape."""
        require(self.measured is None, "it starts a second sequence")
        require(
            len(shape) in (2, 3) and shape[0] == self.probes.rows, "its rows are not its first axis"
        )
        width, other = shape[-1]
        require(width == other and min(map(min, shape)) > 0, "its width is not fixed")
        self.tokens, self.measured = shape[1] if len(shape) == 3 else None, (like, width)
        self.arrays.formulas[SIZES] = Formula(_sizes, (array,))
        return self.plain(self.entry(array, width, len(shape) == 3))

    def entry(self, array: str, width: int, per_token: bool) -> Matrix:
        """The array broadcasts to [rows, tokens, width], or to [rows, width]."""
        return self.shared(Matrix(MatrixKind.ENTRY, (), width, per_token, array=array))

    def shared(self, matrix: Matrix) -> Matrix:
        """Reuse an equal matrix, so that it is computed once. It must have no weights."""
        key = (
            matrix.kind,
            matrix.inputs,
            matrix.per_token,
            matrix.width,
            matrix.sizes,
            matrix.array,
            matrix.position,
        )
        return self._matrices.setdefault(key, matrix)

    def each(self, kind: MatrixKind, view: View, *others: ColumnRange, **fields: Any) -> View:
        """A new matrix that has an element for each of the view's."""
        part = view.part
        return view.of(Matrix(kind, (part, *others), part.width, view.matrix.per_token, **fields))

    def dense(self, part: ColumnRange) -> ColumnRange:
        if part.is_whole:
            return part
        return self.shared(
            Matrix(MatrixKind.AFFINE, (part,), part.width, part.matrix.per_token)
        ).whole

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
        if tensor in self.special:
            return self.special[tensor]()
        node = self.graph.producers.get(tensor)
        if (
            node
            and node.op == "Shape"
            and node.inputs[0] in self.derived
            and tensor not in self.derived
        ):
            whole = self.probes.shape(node.inputs[0])
            powers = tuple(map(self.powers, whole[node.attribute("start") : node.attribute("end")]))
            return self.arrays.formula(functools.partial(_shape, powers), SIZES, key=powers or "()")
        if tensor not in self.views or tensor not in self.derived:
            return None
        view = self.views[tensor]
        require(view.is_plain, "it is a transposed view")
        powers = tuple(map(self.powers, view.shape))
        reshape = functools.partial(_reshaped, powers)
        return self.arrays.formula(
            reshape, self.result(self.dense(view.part).matrix), SIZES, key=(_reshaped, powers)
        )

    def powers(self, size: Size) -> tuple[int, int, int]:
        """A size as a number, times a power of the rows, times one of the tokens."""
        (r, s), (t, u) = self.probes.rows, self.tokens or (1, 1)
        for i, j in ((0, 0), (1, 0), (0, 1), (1, 1)):
            number = size[0] // (r**i * t**j)
            if size == (number * r**i * t**j, number * s**i * u**j):
                return number, i, j
        raise Unsupported("its shape does not follow from the rows and the tokens")


def _sizes(entry: Array) -> tuple[int, int]:
    return len(entry), entry.shape[1] if entry.ndim == 3 else 1


def _shape(powers: tuple[tuple[int, int, int], ...], sizes: tuple[int, int]) -> Array:
    return np.array([n * sizes[0] ** i * sizes[1] ** j for n, i, j in powers], np.int64)


def _reshaped(powers: tuple[tuple[int, int, int], ...], values: Array, sizes: Any) -> Array:
    return values.reshape(_shape(powers, sizes))
