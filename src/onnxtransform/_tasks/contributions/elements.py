"""Find the one cell of the inputs from which each element of a tensor's row is computed.

Each tensor gets an array in its own shape for one row. Unlike ``_execution/trees/elements.py``,
this does not ask what becomes of a value, and so it goes on through any node that keeps columns
apart.
"""

import contextlib
import math
from collections.abc import Mapping

import numpy as np

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.types import Array
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.classifiers import target_count
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes
from onnxtransform._model.ensembles import OPERATORS
from onnxtransform._tasks.contributions.sums import Cell, ReadWeights

MIXED, CONSTANT = -1, -2
"""These stand in place of a cell's number, for an element that depends on several or on none."""
_ELEMENTWISE = frozenset(
    """Abs Add And Binarizer Cast CategoryMapper Ceil Clip Cos Div Equal Erf Exp Floor Greater
    GreaterOrEqual Identity Imputer IsInf IsNaN LabelEncoder Less LessOrEqual Log Max Min Mod Mul
    Neg Not Or Pow Reciprocal RegexFullMatch Relu Round Scaler Sigmoid Sign Sin Sqrt Sub Sum Tanh
    Where Xor""".split()  # noqa: SIM905
)
_MOST_ELEMENTS = 2**22
_INVALID = (IndexError, KeyError, TypeError, ValueError)


class Elements:
    def __init__(self, analysis: Analysis, batch: BatchShape, read: ReadWeights) -> None:
        self._graph, self._constants, self._read = analysis.graph, analysis.constants, read
        self._rows = batch.fixed_rows or BatchSizes.ROWS[0]
        self._shapes = analysis.shapes(batch.at(self._rows))
        self._inputs = {each.name: each.row for each in batch.inputs if each.row_axis == 0}
        self._starts = np.cumsum([0, *map(math.prod, self._inputs.values())])
        self.cells: dict[str, Array] = {
            name: np.arange(start, start + math.prod(row), dtype=np.int32).reshape(1, *row)
            for (name, row), start in zip(self._inputs.items(), self._starts, strict=False)
        }
        """The cell's number for each element, of the tensors that have rows of a known shape."""
        self._whole = dict.fromkeys(self._graph.inputs, MIXED)
        self._whole |= {name: _common(cells) for name, cells in self.cells.items()}
        for node in self._graph.nodes:
            if not self._constants.issuperset(node.writes):
                self._follow(node)

    def cell(self, number: int) -> Cell:
        position = int(self._starts.searchsorted(number, "right")) - 1
        return Cell([*self._inputs][position], number - int(self._starts[position]))

    def sole_cell(self, tensor: str) -> int:
        """The cell on which a whole tensor depends, or MIXED or CONSTANT."""
        return self._whole.get(tensor, CONSTANT)

    def constant(self, tensor: str) -> Array | None:
        if tensor not in self._constants:
            return None
        return self._shapes[tensor].value if (value := self._read(tensor)) is None else value

    def _follow(self, node: Node) -> None:
        reads = () if node.traits.reads_only_shape else node.reads
        whole, found = _common(np.array([*map(self.sole_cell, reads)])), None
        with contextlib.suppress(*_INVALID):
            found = (
                self._combined(node) if node.op in _ELEMENTWISE else self.moved(node, self.cells)
            )
        if found is None and node.input(0) in self.cells:
            found = self._spread(node)
        for name in node.writes:
            if found is not None and len(node.writes) == 1:
                self.cells[name], self._whole[name] = found, _common(found)
                continue
            self._whole[name] = whole
            if (shape := self._row_shape(node, name)) is not None:
                self.cells[name] = np.broadcast_to(np.int32(whole), (1, *shape))

    def _row_shape(self, node: Node, name: str) -> tuple[int, ...] | None:
        if node.op in OPERATORS or node.op in ("LinearClassifier", "LinearRegressor"):
            if name != node.outputs[-1]:
                return ()
            return (
                node.attribute("targets", 1)
                if node.op == "LinearRegressor"
                else target_count(node),
            )
        if node.op in ("Normalizer", "Softmax", "LogSoftmax") and node.input(0) in self.cells:
            return self.cells[node.inputs[0]].shape[1:]
        shape = self._shapes[name].shape
        fits = shape and shape[0] == self._rows and math.prod(shape[1:]) <= _MOST_ELEMENTS
        return shape[1:] if shape and fits else None

    def _combined(self, node: Node) -> Array | None:
        given = [self.cells[name] for name in node.reads if name not in self._constants]
        others = [self._shapes[name].shape for name in node.reads if name in self._constants]
        shape = np.broadcast_shapes(*(each.shape for each in given), *filter(None, others))
        if (
            shape[0] != 1
            or math.prod(shape) > _MOST_ELEMENTS
            or {e.ndim for e in given} != {len(shape)}
        ):
            return None
        found, *rest = (np.broadcast_to(each, shape) for each in given)
        for each in rest:
            same = (each == found) | (each == CONSTANT)
            found = np.where(same, found, np.where(found == CONSTANT, each, MIXED))
        return found

    def _spread(self, node: Node) -> Array | None:
        """Each element of a OneHotEncoder's input becomes several."""
        if node.op != "OneHotEncoder":
            return None
        count = len(node.attribute("cats_strings") or node.attribute("cats_int64s", []))
        return _repeated(self.cells[node.inputs[0]], (count,))

    def moved(self, node: Node, arrays: Mapping[str, Array]) -> Array | None:
        """Arrange the arrays as the node does their tensors, if it only moves values in a row."""
        with contextlib.suppress(*_INVALID):
            found = self._moved(node, arrays)
            if found is not None and found.shape[:1] == (1,) and 0 < found.size <= _MOST_ELEMENTS:
                return found
        return None

    def _moved(self, node: Node, arrays: Mapping[str, Array]) -> Array | None:
        if node.op == "Gather" and node.input(0) in self._constants:
            table = self._shapes[node.inputs[0]].shape
            if table is None or node.attribute("axis", 0) != 0:
                return None
            return _repeated(arrays[node.inputs[1]], table[1:])
        given = arrays[node.inputs[0]]
        match node.op:
            case "Cast" | "Identity":
                return given
            case "Concat":
                if sum(arrays[name].size for name in node.inputs) > _MOST_ELEMENTS:
                    return None
                axis = _inner(node.attribute("axis"), given.ndim)
                return np.concatenate([arrays[name] for name in node.inputs], axis)
            case "FeatureVectorizer":
                parts = [arrays[name].reshape(1, -1) for name in node.inputs]
                fits = [each.size for each in parts] == node.attribute("inputdimensions")
                return np.hstack(parts) if fits else None
            case "Gather" | "ArrayFeatureExtractor":
                indices, extracts = (
                    np.array(self._integers(node, 1, flat=False)),
                    node.op != "Gather",
                )
                axis = _inner(-1 if extracts else node.attribute("axis", 0), given.ndim)
                if given.size // given.shape[axis] * indices.size > _MOST_ELEMENTS:
                    return None
                return given.take(indices.ravel() if extracts else indices, axis)
            case "Slice":
                return self._sliced(node, given)
            case "Reshape":
                first, *sizes = self._integers(node, 1)
                if first not in (0, -1) and not (first == self._rows == 1):
                    return None
                return given.reshape(1, *(n or given.shape[i] for i, n in enumerate(sizes, 1)))
            case "Flatten":
                axis = node.attribute("axis", 1)
                return given.reshape(math.prod(given.shape[:axis]), -1) if axis > 0 else None
            case "Squeeze" | "Unsqueeze":
                axes = node.attribute("axes") or self._integers(node, 1)
                rank = given.ndim + len(axes) * (node.op == "Unsqueeze")
                inner = tuple(_inner(axis, rank) for axis in axes)
                return (
                    given.squeeze(inner) if node.op == "Squeeze" else np.expand_dims(given, inner)
                )
        return None

    def _sliced(self, node: Node, given: Array) -> Array:
        starts = node.attribute("starts") or self._integers(node, 1)
        ends = node.attribute("ends") or self._integers(node, 2)
        axes = node.attribute("axes") or self._integers(node, 3)
        if node.input(4) and set(self._integers(node, 4)) != {1}:
            raise ValueError
        parts = [slice(None)] * given.ndim
        for axis, start, end in zip(axes, starts, ends, strict=True):
            parts[_inner(axis, given.ndim)] = slice(start, end)
        return given[tuple(parts)]

    def _integers(self, node: Node, position: int, flat: bool = True) -> list[int]:
        value = self.constant(node.input(position))
        if value is None or value.dtype.kind != "i":
            raise ValueError
        return (value.ravel() if flat else value).tolist()  # type: ignore[no-any-return]


def _inner(axis: int, rank: int) -> int:
    """Nothing may move along the first axis, which runs over the rows."""
    if not (-rank < axis < rank and axis):
        raise ValueError
    return axis % rank


def _repeated(cells: Array, axes: tuple[int, ...]) -> Array | None:
    if not 0 < cells.size * math.prod(axes) <= _MOST_ELEMENTS:
        return None
    return np.broadcast_to(cells.reshape(*cells.shape, *[1] * len(axes)), (*cells.shape, *axes))


def _common(cells: Array) -> int:
    varying = cells[cells != CONSTANT]
    if not varying.size:
        return CONSTANT
    return int(varying[0]) if (varying == varying[0]).all() else MIXED
