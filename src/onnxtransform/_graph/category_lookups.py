"""Find the categories of a graph's inputs from its nodes, for a model without a record of them."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from onnxtransform._core.types import Array
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.missing import finds_missing_text
from onnxtransform._graph.node import Node
from onnxtransform._graph.small_values import slices
from onnxtransform._model.categories import Cell, Lookup, keys_of
from onnxtransform._model.ensembles import OPERATORS, stored_range

_ENCODERS = ("CategoryMapper", "LabelEncoder", "OneHotEncoder")
_RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
BY_ELEMENT = (
    *("Abs", "Add", "And", "Binarizer", "Cast", "Ceil", "Clip", "Cos", "Div", "Equal", "Exp"),
    *("Floor", "Greater", "GreaterOrEqual", "Identity", "Imputer", "IsInf", "IsNaN", "Less"),
    *("LessOrEqual", "Log", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Pow", "Reciprocal"),
    *("Round", "Scaler", "Sign", "Sin", "Sqrt", "StringConcat", "StringNormalizer", "Sub", "Where"),
)
"""Each element of their result comes from the elements at its place in their inputs."""
_INDEXED_BY_SECOND = ("ArrayFeatureExtractor", "Gather", "GatherElements", "GatherND")
_MOVING_FIRST = (
    *(*_RESHAPES, *_INDEXED_BY_SECOND, "CastLike", "Compress", "Expand", "Pad", "Slice", "Split"),
    *("Tile", "Transpose"),
)
"""Their results have the elements of their first input."""
_CONSTANT, _UNTRACED = -1, -2
"""These stand in place of the number of a cell."""
_MOST_ELEMENTS, _SCANNED_BYTES = 2**20, 2**20
_EQUALITIES = (b"BRANCH_EQ", b"BRANCH_NEQ")
_FIRST_EQUALITY_MODE = 4


class GraphCategories(NamedTuple):
    lookups: list[Lookup]
    doubtful: set[Cell]
    """The cells that the graph may take for categories, without a list of those."""


class _Trace(NamedTuple):
    cells: Array
    """For each element of the tensor in a run of one row, the number of the cell behind it."""
    changed: Array
    """Whether each element may hold another value than its cell."""


def find_categories(
    analysis: Analysis, shapes: Mapping[str, tuple[int, ...]], by_encoders: bool
) -> GraphCategories:
    """``shapes`` are those of the inputs in a run of one row.

    ``by_encoders`` says that an encoder's keys are all the categories of its input. That holds for
    other converters, but an export also has encoders for its comparisons.
    """
    tracer, found = _Tracer(analysis, shapes), GraphCategories([], set())
    for node in analysis.graph.nodes:
        if node.op in _ENCODERS and by_encoders and not finds_missing_text(node, analysis):
            found.lookups.extend(tracer.lookups(node))
        for name in _read_as_categories(node, analysis):
            found.doubtful.update(tracer.cells_in(name))
        tracer.follow(node)
    return found


def _read_as_categories(node: Node, analysis: Analysis) -> tuple[str, ...]:
    if node.op in _INDEXED_BY_SECOND:
        return node.inputs[1:2]
    if node.op in OPERATORS:
        return node.inputs[:1] if _tests_equality(node, analysis) else ()
    is_opaque = not node.op or bool(node.bodies)
    return node.reads if is_opaque or node.op in (*_ENCODERS, "Equal", "OneHot") else ()


def _tests_equality(node: Node, analysis: Analysis) -> bool:
    """A large ensemble is searched in its file, a piece at a time."""
    if not (stored := stored_range(node.proto)):
        modes = node.attribute("nodes_modes", [])
        if isinstance(modes, TensorProto):
            return bool((analysis.graph.model.read(modes) >= _FIRST_EQUALITY_MODE).any())
        return not set(modes).isdisjoint(_EQUALITIES)
    if node.op == "TreeEnsemble":  # its modes are numbers, which no search can tell from others
        return True
    file, (start, length) = analysis.graph.model.graph_file, stored
    pieces = (
        file.read(start + done, min(_SCANNED_BYTES + len(_EQUALITIES[1]), length - done))
        for done in range(0, length, _SCANNED_BYTES)
    )
    return any(mode in piece for piece in pieces for mode in _EQUALITIES)


class _Tracer:
    """Follows each cell through the nodes that move elements, or change each one on its own."""

    def __init__(self, analysis: Analysis, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._analysis, self._shapes = analysis, analysis.shapes(shapes)
        self._cells: list[Cell] = []
        self._traces: dict[str, _Trace] = {}
        self._strays: dict[str, frozenset[int]] = {}
        """The numbers of the cells that may be behind a tensor's untraced elements."""
        for name, shape in shapes.items():
            if (size := math.prod(shape)) <= _MOST_ELEMENTS:
                numbers = np.arange(size, dtype=np.int32).reshape(shape) + len(self._cells)
                self._traces[name] = _Trace(numbers, np.zeros(shape, bool))
                self._cells += [(name, place) for place in range(size)]

    def cells_in(self, name: str) -> list[Cell]:
        return [self._cells[number] for number in self._numbers_in(name)]

    def _numbers_in(self, name: str) -> frozenset[int]:
        strays = self._strays.get(name, frozenset())
        if name not in self._traces:
            return strays
        numbers = np.unique(self._traces[name].cells)
        return strays.union(numbers[numbers >= 0].tolist())

    def lookups(self, node: Node) -> Iterator[Lookup]:
        tensor = node.input(0)
        if (trace := self._traces.get(tensor)) is None:
            return
        known = _keys(node, self._shapes[tensor].element_type == TensorProto.STRING)
        # CatBoost writes only the categories that its trees test.
        complete = self._analysis.graph.model.proto.producer_name != "CatBoost"
        pairs = zip(trace.cells.ravel().tolist(), trace.changed.ravel().tolist(), strict=True)
        for place, (number, changed) in enumerate(pairs):
            if number >= 0:
                cells = (self._cells[number],)
                yield Lookup(cells, known, complete, tensor if changed else None, place)

    def follow(self, node: Node) -> None:
        """A cell whose place is lost may still reach a lookup, so it is kept as a stray."""
        if node.writes and not self._traces.keys().isdisjoint(node.reads):
            self._trace_results(node)
        joins = node.op in (*BY_ELEMENT, "Concat", "FeatureVectorizer", "Sum")
        sources = node.reads if joins else node.inputs[:1] if node.op in _MOVING_FIRST else ()
        for name in node.writes if sources else ():
            trace = self._traces.get(name)
            if trace is None or (node.op in BY_ELEMENT and (trace.cells == _UNTRACED).any()):
                self._strays[name] = frozenset().union(*map(self._numbers_in, sources))
            elif (trace.cells == _UNTRACED).any():
                self._strays[name] = frozenset().union(*(self._strays.get(e, ()) for e in sources))

    def _trace_results(self, node: Node) -> None:
        if node.op == "Split":
            self._split(node)
            return
        shape = self._shapes[node.writes[0]].shape
        if shape is None and node.op == "ArrayFeatureExtractor":
            shape = (1, -1)
        if shape is None or math.prod(shape) > _MOST_ELEMENTS:
            return
        # A node whose inputs do not fit fails when it runs, with an error of its own.
        with contextlib.suppress(IndexError, KeyError, TypeError, ValueError):
            if (trace := self._result(node)) is not None:
                self._traces[node.writes[0]] = _Trace(*(each.reshape(shape) for each in trace))

    def _split(self, node: Node) -> None:
        shapes: list[Any] = [name and self._shapes[name].shape for name in node.outputs]
        if all(shapes) and (trace := self._traces.get(node.input(0))):
            axis = node.attribute("axis", 0)
            cuts = np.cumsum([shape[axis] for shape in shapes[:-1]], dtype=int)
            parts = (np.split(each, cuts, axis) for each in trace)
            self._traces.update(zip(node.writes, map(_Trace, *parts), strict=True))

    def _result(self, node: Node) -> _Trace | None:
        if node.op in _RESHAPES or (node.op == "Cast" and self._keeps_values(node)):
            return self._traces.get(node.input(0))
        if node.op == "Concat":
            parts = zip(*map(self._trace, node.inputs), strict=True)
            return _Trace(*(np.concatenate(each, node.attribute("axis")) for each in parts))
        if node.op in BY_ELEMENT or finds_missing_text(node, self._analysis):
            cells = functools.reduce(_joined, (self._trace(name).cells for name in node.reads))
            return _Trace(cells, np.ones(cells.shape, bool))
        if (trace := self._traces.get(node.input(0))) is None:
            return None
        if node.op == "Slice":
            chosen = slices(node, trace.cells.ndim, [*map(self._constant, node.inputs[1:])])
            return _Trace(*(each[chosen] for each in trace))
        if node.op in ("ArrayFeatureExtractor", "Gather"):
            axis = node.attribute("axis", 0) if node.op == "Gather" else -1
            return _Trace(*(each.take(self._constant(node.input(1)), axis) for each in trace))
        return None

    def _keeps_values(self, cast: Node) -> bool:
        own, to = self._shapes[cast.input(0)].element_type, cast.attribute("to")
        wider = (TensorProto.INT32, TensorProto.INT64), (TensorProto.FLOAT, TensorProto.DOUBLE)
        return own == to or (own, to) in wider

    def _trace(self, name: str) -> _Trace:
        if name in self._traces:
            return self._traces[name]
        shape = self._shapes[name].shape
        if shape is None:
            raise ValueError
        filler = _UNTRACED if name in self._analysis.data_dependent else _CONSTANT
        return _Trace(np.broadcast_to(np.int32(filler), shape), np.broadcast_to(True, shape))

    def _constant(self, name: str) -> Any:
        """Raises KeyError for a tensor that is computed."""
        if not name or (value := self._shapes[name].value) is not None:
            return value if name else None
        return self._analysis.graph.model.read(self._analysis.graph.initializers[name])


def _joined(first: Array, second: Array) -> Array:
    one = np.where(first == _CONSTANT, second, first)
    return np.where((second == _CONSTANT) | (second == one), one, _UNTRACED)


def _keys(node: Node, reads_text: bool) -> list[Any]:
    """A CategoryMapper maps both ways, and so does a LabelEncoder of version 1."""
    if keys := keys_of(node.proto):
        return [key for key in keys if key == key]
    texts = node.attribute("cats_strings") or node.attribute("classes_strings", [])
    if reads_text:
        return [each.decode(errors="replace") for each in texts]
    return list(node.attribute("cats_int64s") or range(len(texts)))
