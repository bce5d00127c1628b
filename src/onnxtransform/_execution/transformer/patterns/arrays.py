"""Collect the formulas for the tensors that NumPy computes around a native program."""

import functools
import itertools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from onnxtransform._core.byte_sizes import KIB
from onnxtransform._core.types import Array
from onnxtransform._execution.rules.weights import stored_weight
from onnxtransform._execution.steps.embedding_tables import gather_stored
from onnxtransform._execution.transformer.formulas import Formula, Formulas
from onnxtransform._execution.transformer.patterns.probes import Probes
from onnxtransform._execution.transformer.reasons import Unsupported, UnsupportedInput, require
from onnxtransform._execution.transformer.weights import block_table
from onnxtransform._graph import numpy_operators
from onnxtransform._graph.node import Node
from onnxtransform._graph.shapes import passed_through

_PLAIN_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "?bBhHiIqQfd"}
_LARGEST_HELD_TABLE_BYTES = 64 * KIB
_MOST_DEPTH = 100


class Arrays:
    """A name is that of a tensor of the graph, or is made up here and starts with a null."""

    def __init__(self, probes: Probes, source: Callable[[str], str | None]) -> None:
        """``source`` names the array for a tensor that has one by other means than its node."""
        self._probes, self._source = probes, source
        self.formulas: dict[str, Formula] = {}
        self.constants: dict[str, Array] = {}
        self.from_native: set[str] = set()
        """The tensors that depend on the native program, if only for a shape. None is an input."""
        self._names: dict[Hashable, str] = {}
        self._numbers = itertools.count()
        self._depth = 0

    def formula(self, function: Callable[..., Any], *inputs: str, key: Hashable = None) -> str:
        """Equal formulas get one name. ``key`` stands for a function that is made anew."""
        identity = key or function, inputs
        if identity not in self._names:
            name = self._names[identity] = f"\0{next(self._numbers)}"
            self.formulas[name] = Formula(function, inputs)
        return self._names[identity]

    def literal(self, value: Any) -> str:
        value = np.asarray(value)
        small = value.size <= 64
        identity = (value.dtype, value.shape, value.tobytes()) if small else object()
        if identity not in self._names:
            name = self._names[identity] = f"\0{next(self._numbers)}"
            self.constants[name] = value
        return self._names[identity]

    def of(self, tensor: str) -> str:
        """The array that holds this tensor. Raises Unsupported."""
        if tensor and tensor not in self._names:
            self._depth += 1
            try:
                self._names[tensor] = self._source(tensor) or self._new(tensor)
            finally:
                self._depth -= 1
        return tensor and self._names[tensor]

    def constant(self, tensor: str) -> Array | None:
        """The value of a tensor that is the same in every run, unless it is large."""
        if (value := self._probes.fixed_value(tensor)) is not None:
            return value
        return self.fixed(tensor) if tensor in self._probes.view.analysis.constants else None

    def held(self, tensor: str, otherwise: str) -> str:
        """The array of a constant that is computed now, and not for each batch."""
        require(tensor in self._probes.view.analysis.constants, otherwise)
        if (key := (self.of(tensor), "held")) not in self._names:
            require((value := self.fixed(tensor)) is not None, otherwise)
            self._names[key] = self.literal(value)
        return self._names[key]

    def fixed(self, tensor: str) -> Array | None:
        """The value of a tensor whose formula reads no input."""
        try:
            formulas = Formulas(self.formulas, self.constants, [name := self.of(tensor)])
        except Unsupported:
            return None
        return None if formulas.inputs else formulas.compute({})[name]

    def rows_of(self, table: str, indices: str) -> str:
        """The rows of a tensor of the graph, at the positions that an array holds."""
        stored = stored_weight(table, self._probes.view)
        plain = stored and stored.dtype.isbuiltin == 1
        if stored and plain and stored.weight.nbytes > _LARGEST_HELD_TABLE_BYTES:
            read = functools.partial(gather_stored, stored)
            return self.formula(read, indices, key=(gather_stored, table))
        return self.formula(_take_rows, self.of(table), indices)

    def never_negative(self, array: str) -> str:
        """The same array, for an operator that does not count from the end as Gather does."""
        return array and self.formula(_never_negative, array)

    def _new(self, tensor: str) -> str:
        view = self._probes.view
        if tensor in view.graph.stored and tensor not in view.graph.inputs:
            value = view.array(tensor, self._probes.largest_constant_bytes)
            require(value is not None, f"its constant {tensor!r} is too large to hold")
            return self.literal(value)
        node = view.graph.producers.get(tensor)
        try:
            if node and self._depth < _MOST_DEPTH and (found := self._of_node(node, tensor)):
                return found
        except Unsupported:
            if tensor in self.from_native:
                raise
        if tensor in self.from_native:
            raise UnsupportedInput(tensor, node)
        return tensor

    def _of_node(self, node: Node, tensor: str) -> str | None:
        probes = self._probes
        if node.contrib == "GatherBlockQuantized":
            table = block_table(node, probes.view)
            return self._typed(table, [self.of(node.inputs[1])], tensor, node)
        if node.op == "If" and (passed := passed_through(node, self.fixed(node.inputs[0]))):
            return self.of(passed[node.outputs.index(tensor)])
        if not probes.knows(node, numpy_operators.ATTRIBUTES) or len(node.outputs) != 1:
            return None
        is_lookup = node.op == "Gather" and node.inputs[0] in probes.view.analysis.constants
        if is_lookup and node.attribute("axis", 0) == 0:
            return self.rows_of(node.inputs[0], self.of(node.inputs[1]))
        if not {probes.element_type(each) for each in (tensor, *node.reads)} <= _PLAIN_TYPES:
            return None
        if node.op == "MatMul" and probes.shape(node.inputs[0])[-1] != (1, 1):
            return None
        if node.op == "LayerNormalization" and tensor not in probes.view.analysis.constants:
            return None
        if node.op == "Equal" and self._compares_with_itself(node):
            return self.literal(True)
        function = numpy_operators.function_for(node, probes.view.graph.opset)
        key = node.op, *(each.SerializeToString() for each in node.proto.attribute)
        return self._typed(function, [*map(self.of, node.inputs)], tensor, key)

    def _compares_with_itself(self, node: Node) -> bool:
        """Such as the lengths of the queries and the keys, which are one formula."""
        is_size = self._probes.element_type(node.inputs[0]) == TensorProto.INT64
        is_one = (value := self._probes.fixed_value(node.outputs[0])) is not None and not value.ndim
        return is_size and is_one and self.of(node.inputs[0]) == self.of(node.inputs[1])

    def _typed(
        self, function: Callable[..., Any], inputs: list[str], tensor: str, key: Hashable
    ) -> str:
        kind = self._probes.element_type(tensor)
        require(kind in _PLAIN_TYPES or kind == TensorProto.FLOAT16)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind)
        return self.formula(
            lambda *given: np.asarray(function(*given), dtype), *inputs, key=(key, kind)
        )

    def tensors(self, arrays: list[str]) -> tuple[str, ...]:
        """The tensors of the graph that these arrays hold."""
        wanted = set(arrays)
        return tuple(t for t, name in self._names.items() if isinstance(t, str) and name in wanted)


def _never_negative(values: Array) -> Array:
    if (least := np.min(values, initial=0)) < 0:
        raise ValueError(f"an id, a position or a length is {least}, which is negative")
    return values


def _take_rows(table: Array, indices: Array) -> Any:
    return table.take(indices, axis=0)
