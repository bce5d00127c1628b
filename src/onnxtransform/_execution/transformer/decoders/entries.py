"""Show that all that enters a decoder's layers follows from a token's id, or from its position."""

import functools
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from onnxtransform._core.types import Array
from onnxtransform._execution.transformer.decoders.cuts import (
    LENGTH_ROLES,
    Cuts,
    first_cuts,
    reach,
)
from onnxtransform._execution.transformer.decoders.obstacles import Declined
from onnxtransform._execution.transformer.decoders.probes import NEW
from onnxtransform._execution.transformer.decoders.reader import DecoderReader
from onnxtransform._execution.transformer.decoding_program import NEW_TOKENS
from onnxtransform._execution.transformer.matrices import Matrix, MatrixKind
from onnxtransform._execution.transformer.reasons import Unsupported, require
from onnxtransform._graph.node import Node

_SAME = ("Cast", "Identity", "Reshape")
_ARITHMETIC = {"Add": MatrixKind.ADD, "Mul": MatrixKind.MULTIPLY}
_BY_TOKEN = {*_SAME, *_ARITHMETIC, "Div", "Squeeze", "Sub", "Unsqueeze"}
"""With constants as their other inputs, these keep each token's elements to themselves."""
_BY_POSITION = {
    *(*_SAME, *_ARITHMETIC, "Concat", "ConstantOfShape", "Cos", "CumSum"),
    *("DequantizeLinear", "Expand", "Gather", "GatherND", "If", "MatMul", "Neg"),
    *("Range", "Shape", "Sin", "Slice", "Squeeze", "Sub", "Tile", "Transpose", "Unsqueeze"),
    *("Where", "ms.GatherBlockQuantized"),
}
"""None of these has a threshold, so a dependence on the length shows in a short sequence too.

An If has a formula only where its condition is a constant.
"""
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_CHECKED = 96
_MOST_WITHOUT_PAST = 2**13  # since each cut then computes all earlier positions too
_BY_LENGTH = "it makes the position embeddings depend on the length of the sequence"


class Entries:
    def __init__(self, reader: DecoderReader) -> None:
        self._reader = reader
        self.by_token: dict[str, Callable[[Array], Array]] = {}
        self.by_position: dict[str, Callable[[int, int], Array]] = {}
        self.cuts: list[Cuts] = []
        self.limits: list[int] = []
        """The number of positions in each table."""
        self._matrices: dict[tuple[str, int], Matrix] = {}

    def matrix(self, array: str, width: int) -> Matrix:
        """Give an entry for the array, or the sum of one for the ids and one for the positions."""
        if (array, width) not in self._matrices:
            self._matrices[array, width] = self._new(array, width)
        return self._matrices[array, width]

    def _new(self, array: str, width: int) -> Matrix:
        reader = self._reader
        cuts = Cuts(reader, array, "the embeddings", ("ids", *LENGTH_ROLES))
        if reader.part.inputs["ids"] not in cuts.formulas.inputs:
            self.by_position[name := f"{array} {width}"] = self._of_positions(cuts, width)
        elif not (mixing := next(filter(self._mixes, cuts.nodes), None)):
            self.by_token[name := array] = functools.partial(_by_token, cuts, width)
            self.by_token[name](np.zeros(2, np.int64))
        elif node := self._arithmetic(array):
            parts = tuple(self.matrix(reader.arrays.of(n), width).whole for n in node.inputs)
            return Matrix(_ARITHMETIC[node.op], parts, width, NEW_TOKENS)
        else:
            reason = Unsupported("it may give a token's embedding more than that token's id")
            raise Declined(reason.at(mixing))
        self.cuts.append(cuts)
        return Matrix(MatrixKind.ENTRY, (), width, NEW_TOKENS, array=name)

    def _mixes(self, node: Node) -> bool:
        reader, constants = self._reader, self._reader.probes.view.analysis.constants
        if node.outputs[0] not in reader.from_ids:
            return False
        rows, tokens, *rest = [*reader.probes.shape(node.outputs[0]), (0, 0), (0, 0)]
        if (rows, tokens) != (reader.probes.rows, NEW) or any(a != b for a, b in rest):
            return True
        looks_up = node.full_op in ("Gather", "ms.GatherBlockQuantized")
        if looks_up:
            return node.inputs[0] not in constants or node.attribute("axis", 0) != 0
        data = node.inputs[:1] if node.op == "Reshape" else node.reads
        known = node.op in _BY_TOKEN or (
            node.op == "DequantizeLinear" and self._has_one_scale(node)
        )
        return not known or not all(
            each in reader.from_ids or self._is_fixed(each) for each in data
        )

    def _is_fixed(self, tensor: str) -> bool:
        return self._reader.arrays.constant(tensor) is not None

    def _has_one_scale(self, node: Node) -> bool:
        return self._reader.probes.shape(node.inputs[1]) in ((), ((1, 1),))

    def _arithmetic(self, array: str) -> Node | None:
        """Find the Add or Mul that gives an array, behind the nodes that change nothing."""
        probes, producers = self._reader.probes, self._reader.graph.producers
        tensor = next(iter(self._reader.arrays.tensors([array])), "")
        while node := producers.get(self._reader.source(tensor)):
            if node.op != "Reshape" or probes.shape(node.inputs[0]) != probes.shape(tensor):
                return node if node.op in _ARITHMETIC else None
            tensor = node.inputs[0]
        return None

    def _of_positions(self, cuts: Cuts, width: int) -> Callable[[int, int], Array]:
        for node in cuts.nodes:
            if not self._has_no_threshold(node):
                raise Declined(Unsupported(_BY_LENGTH).at(node))
        compute = functools.partial(_by_position, cuts, width)
        thresholds = cuts.thresholds()
        beyond = 2 + max(_CHECKED, cuts.longest_table(), *thresholds)
        limit = reach(compute, beyond)
        require(limit > max(NEW), "its position embeddings do not fit its tokens")
        if limit < beyond:
            self.limits.append(limit)
        whole = compute(0, count := min(limit, _CHECKED))
        for start, stop in first_cuts(count):
            require(np.array_equal(compute(start, stop), whole[start:stop]), _BY_LENGTH)
        for n in thresholds | {limit - 2}:
            if 2 < n <= min(limit - 2, limit if cuts.has_past else _MOST_WITHOUT_PAST):
                alone, among_more = compute(n - 2, n - 1), compute(n - 2, n + 2)
                require(np.array_equal(alone, among_more[:1]), _BY_LENGTH)
        return compute

    def _has_no_threshold(self, node: Node) -> bool:
        """A Slice has one only at a number that the formula holds, which is where it is tried."""
        fixed = self._reader.probes.fixed_value
        if all(fixed(name) is not None for name in node.reads):
            return True
        if node.op in ("Cast", "CastLike"):
            return self._is_float(node.outputs[0]) or not self._is_float(node.inputs[0])
        if node.full_op in _BY_POSITION:
            return True
        if node.op == "Div":
            return self._is_fixed(node.inputs[1]) and self._is_float(node.inputs[1])
        # Exporters look for -1 in a shape, and for 0 in a mask.
        known = (
            each for each in map(self._reader.arrays.constant, node.inputs) if each is not None
        )
        return node.op == "Equal" and any((each <= 0).all() for each in known)

    def _is_float(self, tensor: str) -> bool:
        return self._reader.probes.element_type(tensor) in _FLOATS


def _by_token(cuts: Cuts, width: int, ids: Array) -> Array:
    values = cuts.compute(0, len(ids), ids=ids)[0]
    return values if values.shape[1] == width else np.broadcast_to(values, (len(ids), width))


def _by_position(cuts: Cuts, width: int, start: int, stop: int) -> Array:
    count = stop - start * cuts.has_past
    return np.broadcast_to(cuts.compute(start, stop), (1, count, width))[0, start - stop :]
