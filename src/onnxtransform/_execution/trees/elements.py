"""Trace each element in a row of a tensor back to the one element that it depends on.

The trace goes through the nodes that encoders, imputers and scalers are written with. Where it
cannot go on, the tensor is an origin, which ONNX Runtime or the table has to provide.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxtransform._core.types import Array
from onnxtransform._execution.rules.forms import ARITHMETIC, CAST, IDENTITY
from onnxtransform._execution.rules.rule import Form, GraphView
from onnxtransform._execution.trees.arithmetic import Programs
from onnxtransform._execution.trees.blanks import spaces_of
from onnxtransform._execution.trees.features import (
    ADD,
    DIVIDE,
    INDICATE,
    MULTIPLY,
    REPLACE,
    ColumnOperation,
)
from onnxtransform._graph.lookups import key_count
from onnxtransform._graph.node import Node

_VALUES = ("floats", "int64s", "strings", "tensor")
LOOKUPS = {
    "OneHotEncoder": Form(1, 1, 1, ("cats_int64s", "cats_strings", "zeros")),
    "CategoryMapper": Form(
        1, 1, 1, ("cats_int64s", "cats_strings", "default_int64", "default_string")
    ),
    "LabelEncoder": Form(
        1,
        4,
        1,
        (
            *(f"{part}_{kind}" for part in ("keys", "values") for kind in _VALUES),
            *("classes_strings", "default_float", "default_int64", "default_string"),
            "default_tensor",
        ),
    ),
    "Equal": Form(7, 19, 2),
    "RegexFullMatch": Form(20, 20, 1, ("pattern",)),
}
MOST_KEYS = 2**17
"""A lookup with more is left to ONNX Runtime, since no table would be kept for it."""
_IMPUTER = ("imputed_value_floats", "imputed_value_int64s")
_ELEMENTWISE = {
    **ARITHMETIC,
    **CAST,
    **dict.fromkeys(["Abs", "Exp", "Log", "Neg", "Sqrt"], Form(6, 13, 1)),
    **dict.fromkeys(["Ceil", "Floor"], Form(6, 13, 1)),
    **dict.fromkeys(["And", "Or"], Form(7, 7, 2)),
    **dict.fromkeys(["Less", "Greater"], Form(7, 13, 2)),
    **dict.fromkeys(["LessOrEqual", "GreaterOrEqual"], Form(12, 16, 2)),
    "IsNaN": Form(9, 20, 1),
    "Not": Form(1, 1, 1),
    "Where": Form(9, 16, 3),
    "Scaler": Form(1, 1, 1, ("offset", "scale")),
    "Imputer": Form(1, 1, 1, (*_IMPUTER, "replaced_value_float", "replaced_value_int64")),
}
FORMS = {
    **LOOKUPS,
    **_ELEMENTWISE,
    **IDENTITY,
    "ArrayFeatureExtractor": Form(1, 1, 2),
    "Concat": Form(4, 13, 2**31, ("axis",)),
    "Flatten": Form(1, 25, 1, ("axis",)),
    "Gather": Form(1, 13, 2, ("axis",)),
    "Reshape": Form(5, 25, 2, declines=("allowzero",)),
    "Squeeze": Form(1, 25, 2, ("axes",)),
    "Unsqueeze": Form(1, 25, 2, ("axes",)),
}

# What has happened to an element. A number's program lists the operations that changed it, and that
# of a tested one ends with the test. An element that was looked up has only as many values as its
# origin has categories, whatever is done to it later.
PLAIN, CHANGED, TESTED, LOOKED_UP = range(4)
_ELEMENT = np.dtype([(name, np.int32) for name in ("origin", "column", "state", "type", "program")])
_FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE)
_NUMBER_TYPES = (*_FLOAT_TYPES, TensorProto.INT32, TensorProto.INT64)
_SMALL_INTEGERS = (
    *(TensorProto.BOOL, TensorProto.INT8, TensorProto.INT16),
    *(TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32),
)
"""These are only read from a model's inputs."""
_TESTS = ("IsNaN", "Equal", "LessOrEqual", "GreaterOrEqual")
_MOST_DEPTH, _MOST_ELEMENTS = 100, 2**17


class Origin(NamedTuple):
    name: str
    element_type: int
    shape: tuple[int, ...]
    """The shape of one row."""


class _Untraceable(Exception):
    """The node does something that an element's description cannot say."""


class Tracer:
    """A trace has a tensor's shape for a single row, and an ``_ELEMENT`` for each element."""

    def __init__(self, view: GraphView) -> None:
        self._view = view
        self.origins: list[Origin] = []
        self.traced: dict[str, Node] = {}
        """The tensors that are no origins, each with its node."""
        self.keys: dict[Node, tuple[Array, list[Any]]] = {}
        """The trace of what each lookup reads, and the keys that it tells apart."""
        self.programs = Programs()
        self._traces: dict[str, Array | None] = {}
        self._static = _statically_shaped(view)

    def trace(self, name: str, depth: int = 0) -> Array | None:
        """Trace a tensor, or give None if it has no rows of one fixed shape."""
        if name not in self._traces:
            node, found = self._view.producer(name), None
            if node and node.op in FORMS and depth < _MOST_DEPTH and name in self._static:
                found = self._through(node, depth)
            if found is not None and node:
                self.traced[name] = node
            self._traces[name] = self._new_origin(name) if found is None else found
        return self._traces[name]

    def _new_origin(self, name: str) -> Array | None:
        if name not in self._static or name in self._view.analysis.constants:
            return None
        # In a model whose batch size is fixed, no axis grows, and so nothing is traced.
        small, large = self._view.sizes.small[name], self._view.sizes.large[name]
        rows = self._view.sizes.ROWS
        if (
            not small.shape
            or small.shape[0] != rows[0]
            or large.shape != (rows[1], *small.shape[1:])
        ):
            return None
        size, kind = math.prod(small.shape[1:]), small.element_type
        is_small = kind in _SMALL_INTEGERS and name in self._view.graph.inputs
        is_known = is_small or kind in (*_NUMBER_TYPES, TensorProto.STRING)
        if not (0 < size <= _MOST_ELEMENTS and is_known):
            return None
        trace = np.full(size, np.array((len(self.origins), 0, PLAIN, kind, 0), _ELEMENT))
        trace["column"] = np.arange(size)
        self.origins.append(Origin(name, kind, small.shape[1:]))
        return trace.reshape(1, *small.shape[1:])

    def _through(self, node: Node, depth: int) -> Array | None:
        constants = self._view.analysis.constants
        traces = {n: self.trace(n, depth + 1) for n in node.reads if n not in constants}
        known = {name: trace for name, trace in traces.items() if trace is not None}
        if not traces or len(known) < len(traces):
            return None
        step: Callable[[Node, dict[str, Array]], Array]
        first = next(iter(known.values()))
        raw = first["type"][first["state"] != LOOKED_UP]
        tests_floats = node.op == "Equal" and len(raw) > 0 and np.isin(raw, _FLOAT_TYPES).all()
        if node.op in LOOKUPS and not tests_floats:
            step = self._look_up
        else:
            step = self._elementwise if node.op in _ELEMENTWISE or tests_floats else self._move
        try:
            return step(node, known)
        except (_Untraceable, IndexError, KeyError, ValueError):
            return None  # with the last three the node is invalid, and ONNX Runtime will say why

    def _constant(self, name: str) -> Array:
        value = self._view.array(name)
        _require(value is not None)
        assert value is not None
        return value

    def _constant_shape(self, name: str) -> tuple[int, ...]:
        shape = self._view.sizes[name].shape
        _require(shape is not None)
        return shape or ()

    def _move(self, node: Node, traces: dict[str, Array]) -> Array:
        """Nothing may move along the first axis, which runs over the rows."""
        if node.op == "Gather" and node.input(0) not in traces:
            indices, table = traces[node.inputs[1]], self._constant_shape(node.inputs[0])
            _require(node.attribute("axis", 0) == 0 and (indices["state"] == LOOKED_UP).all())
            return _spread(indices, table[1:])
        trace = traces[node.inputs[0]]
        match node.op:
            case "Concat":
                parts = [traces[name] for name in node.inputs]
                _require(sum(each.size for each in parts) <= _MOST_ELEMENTS)
                return np.concatenate(parts, _inner_axis(node.attribute("axis"), trace.ndim))
            case "Gather" | "ArrayFeatureExtractor":
                indices, extracts = self._constant(node.inputs[1]), node.op != "Gather"
                axis = _inner_axis(-1 if extracts else node.attribute("axis", 0), trace.ndim)
                _require(indices.dtype.kind == "i" and not (extracts and (indices < 0).any()))
                _require(0 < trace.size // trace.shape[axis] * indices.size <= _MOST_ELEMENTS)
                return trace.take(indices.ravel() if extracts else indices, axis)
            case "Reshape":
                sizes = self._constant(node.inputs[1]).ravel().tolist()
                _require(sizes[0] in (0, -1) and min(sizes) >= -1)
                return trace.reshape([size or trace.shape[i] for i, size in enumerate(sizes)])
            case "Flatten":
                axis = node.attribute("axis", 1)
                _require(0 < axis <= trace.ndim)
                return trace.reshape(math.prod(trace.shape[:axis]), -1)
            case "Squeeze" | "Unsqueeze":
                given = node.attribute("axes") or self._constant(node.input(1)).ravel().tolist()
                rank = trace.ndim + len(given) * (node.op == "Unsqueeze")
                axes = tuple(_inner_axis(axis, rank) for axis in given)
                _require(bool(axes))
                return trace.squeeze(axes) if node.op == "Squeeze" else np.expand_dims(trace, axes)
        return trace

    def _look_up(self, node: Node, traces: dict[str, Array]) -> Array:
        _require(key_count(node) <= MOST_KEYS)
        trace = self._broadcast(node, traces)
        raw = np.concatenate([each[each["state"] != LOOKED_UP] for each in traces.values()])
        if len(raw):
            _require(len(traces) == 1 and (raw["state"] == PLAIN).all())
            kind = self.origins[raw["origin"][0]].element_type
            _require(kind in (TensorProto.STRING, TensorProto.INT64))
            keys = self._keys(node, traces, kind == TensorProto.STRING)
            _require(len(keys) > 0)
            self.keys[node] = raw, [k.decode() if isinstance(k, bytes) else k for k in keys]
        trace["state"] = LOOKED_UP
        if node.op != "OneHotEncoder":
            return trace
        return _spread(
            trace, (len(node.attribute("cats_strings") or node.attribute("cats_int64s", [])),)
        )

    def _keys(self, node: Node, traces: dict[str, Array], texts: bool) -> list[Any]:
        if (
            node.op == "RegexFullMatch"
        ):  # it has no keys, and is declined, unless it tests for blanks
            return list(spaces_of(node)[:1])
        if node.op == "Equal":
            (other,) = set(node.inputs) - traces.keys()
            keys = self._constant(other)
        elif (tensor := node.attribute("keys_tensor")) is not None:
            keys = numpy_helper.to_array(tensor)
        else:
            names = ("cats_strings", "keys_strings", "classes_strings")
            lists = map(node.attribute, names if texts else ("cats_int64s", "keys_int64s"))
            return next(filter(None, lists), [])
        _require(keys.dtype == (object if texts else np.int64))
        return list(keys.ravel().tolist())

    def _broadcast(self, node: Node, traces: dict[str, Array]) -> Array:
        """The first input's trace in the result's shape. All inputs must have the same origins."""
        first, *others = traces.values()
        constants = [self._constant_shape(name) for name in node.reads if name not in traces]
        shape = np.broadcast_shapes(*(each.shape for each in traces.values()), *constants)
        _require(all(each.ndim == len(shape) and len(each) == shape[0] for each in traces.values()))
        _require(all(len(each) < len(shape) or each[0] == 1 for each in constants))
        _require(math.prod(shape) <= _MOST_ELEMENTS)
        _require(
            all(
                (each[part] == first[part]).all()
                for each in others
                for part in ("origin", "column")
            )
        )
        return np.broadcast_to(first, shape).copy()

    def _elementwise(self, node: Node, traces: dict[str, Array]) -> Array:
        trace = self._broadcast(node, traces)
        if node.op in ("Scaler", "Imputer"):
            _require(trace.ndim == 2)  # at other ranks their lists may run along the rows
        if all((each["state"] == LOOKED_UP).all() for each in traces.values()):
            return trace
        numbers = trace["state"] != LOOKED_UP
        if node.op == "Where":
            return self._choose(node, traces, trace)
        _require(len(traces) == 1 and list(node.inputs).count(next(iter(traces))) == 1)
        if node.op == "Cast":
            self._cast(trace, numbers, node.attribute("to"))
            return trace
        _require((trace["state"][numbers] != TESTED).all())
        _require(np.isin(trace["type"][numbers], _FLOAT_TYPES).all())
        for operation in self._operations(node, node.inputs[0] in traces):
            self._extend(trace, numbers, *operation)
        trace["state"][numbers] = TESTED if node.op in _TESTS else CHANGED
        return trace

    def _choose(self, node: Node, traces: dict[str, Array], trace: Array) -> Array:
        condition, *choices = traces.values()
        _require(node.inputs[0] in traces)
        if all((each["type"] == TensorProto.STRING).all() for each in choices) and (
            (condition["state"] == LOOKED_UP).all()
        ):
            # This imputes strings. The result may still be any text, until it is looked up.
            trace["state"], trace["type"] = PLAIN, TensorProto.STRING
            return trace
        # This replaces the numbers that pass a test, and keeps the others.
        test, kept = self.traced.get(node.inputs[0]), node.inputs[2]
        _require(test is not None and test.op in _TESTS and test.inputs[0] == kept)
        _require(kept in traces and len(traces) == 2)
        assert test is not None
        trace = np.broadcast_to(traces[kept], trace.shape).copy()
        numbers, ((_, _, low, high),) = trace["state"] != LOOKED_UP, self._operations(test, True)
        _require((np.broadcast_to(condition["state"], trace.shape)[numbers] == TESTED).all())
        self._extend(trace, numbers, REPLACE, self._constant(node.inputs[1]), low, high)
        trace["state"][numbers] = CHANGED
        return trace

    def _operations(self, node: Node, number_is_first: bool) -> list[tuple[int, Any, Any, Any]]:
        """The fields of each ``ColumnOperation``, for all elements at once."""
        if node.op == "Scaler":
            offsets, scales = node.attribute("offset", []), node.attribute("scale", [])
            _require(len(offsets) == len(scales))
            return [(ADD, np.negative(offsets), 0, 0), (MULTIPLY, scales, 0, 0)]
        if node.op == "Imputer":
            _require(math.isnan(node.attribute("replaced_value_float", 0)))
            return [(REPLACE, node.attribute("imputed_value_floats", []), np.nan, np.nan)]
        if node.op == "IsNaN":
            return [(INDICATE, 0, np.nan, np.nan)]
        _require(
            node.op in ("Add", "Mul") or (node.op in ("Sub", "Div", *_TESTS) and number_is_first)
        )
        value = self._constant(node.inputs[number_is_first])
        if node.op in _TESTS:
            _require(not np.isnan(value).any())
            low, high = (
                -np.inf if node.op == "LessOrEqual" else value,
                np.inf if node.op == "GreaterOrEqual" else value,
            )
            return [(INDICATE, 0, low, high)]
        kind = {"Mul": MULTIPLY, "Div": DIVIDE}.get(node.op, ADD)
        return [(kind, -value if node.op == "Sub" else value, 0, 0)]

    def _extend(self, trace: Array, numbers: Array, kind: int, *fields: Any) -> None:
        chosen = trace[numbers]
        values = (np.broadcast_to(each, trace.shape)[numbers].tolist() for each in fields)
        trace["program"][numbers] = [
            self.programs.extended(program, ColumnOperation(kind, *each), own == TensorProto.FLOAT)
            for program, own, *each in zip(
                chosen["program"].tolist(), chosen["type"].tolist(), *values, strict=True
            )
        ]

    def _cast(self, trace: Array, numbers: Array, to: int) -> None:
        """A number is converted to a float as it is read, and may then change its precision."""
        changed = numbers & ((trace["type"] != to) | (trace["state"] == TESTED))
        if not changed.any():
            return
        _require(to in _FLOAT_TYPES and (trace["type"][changed] != TensorProto.STRING).all())
        programs = []
        for origin, _, state, own, program in trace[changed].tolist():
            read_as = self.origins[origin].element_type
            if state != PLAIN and own != to:
                # By way of a double, an int64 would be rounded twice.
                _require(own == TensorProto.DOUBLE or read_as != TensorProto.INT64)
                program = self.programs.converted(program, to_float32=to == TensorProto.FLOAT)
            programs.append(program)
        trace["program"][changed] = programs
        trace["state"][changed], trace["type"][changed] = CHANGED, to


def _require(condition: bool | np.bool_) -> None:
    if not condition:
        raise _Untraceable


def _inner_axis(axis: int, rank: int) -> int:
    _require(-rank < axis < rank and axis != 0)
    return axis % rank


def _spread(trace: Array, axes: tuple[int, ...]) -> Array:
    """Each element becomes a tensor of this shape."""
    _require(0 < trace.size * math.prod(axes) <= _MOST_ELEMENTS)
    return trace.ravel().repeat(math.prod(axes)).reshape(*trace.shape, *axes)


def _statically_shaped(view: GraphView) -> set[str]:
    """The tensors whose shapes can only depend on the number of rows."""
    found = set(view.analysis.constants)
    for name, kind in view.graph.inputs.items():
        axes = kind.tensor_type.shape.dim
        if axes and all(axis.dim_value > 0 for axis in axes[1:]):
            found.add(name)
    for node in view.graph.nodes:
        if found.issuperset(node.reads):
            found.update(node.writes)
    return found
