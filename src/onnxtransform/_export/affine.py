"""Write the columns of a tensor as weighted sums of the noted models' targets.

This follows the graph's own nodes, and so an average, a change of sign or a rescaling needs no word
from its converter. Any node that is not on the list here ends the search.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._export.features import Feature, as_matrix
from onnxtransform._export.step import Export
from onnxtransform._export.sums import Sum
from onnxtransform._model import protos

_Operand: TypeAlias = list[Sum] | Array
_Rule: TypeAlias = Callable[..., list[Sum] | None]


def as_sums(export: Export, features: Sequence[Feature]) -> list[Sum] | None:
    """Give None unless each feature is such a sum."""
    if any(each.field.place is None or each.dtype.kind != "f" for each in features):
        return None
    return sums_behind(export, as_matrix(export.add, features, FLOAT64))


def sums_behind(export: Export, tensor: str) -> list[Sum] | None:
    """A linear model of other models' sums, as in a stack, is itself taken as a sum of theirs."""
    graph, noted = export.add.graph, export.sums
    if not noted.known:
        return None
    noted.index(graph)
    readers, pending, places = Counter([tensor]), [tensor], []
    for name in pending:
        if (place := noted.producers.get(name)) is None:
            continue
        operator = protos.standard_op(node := graph.node[place])
        if operator in _RULES and (name not in noted.known or operator == "MatMul"):
            places.append(place)
            pending += [each for each in dict.fromkeys(node.input) if each not in readers]
            readers.update(node.input)
    found = {name: noted.known.get(name) for name in pending}
    for node in (graph.node[place] for place in sorted(places)):
        found[node.output[0]] = _evaluated(node, found, noted.constants) or found[node.output[0]]
        readers.subtract(node.input)
        found.update((name, None) for name in node.input if not readers[name])
    return found[tensor]


def _evaluated(
    node: onnx.NodeProto, found: dict[str, list[Sum] | None], constants: dict[str, TensorProto]
) -> list[Sum] | None:
    variables = [found.get(name) for name in node.input if name not in constants]
    if not variables or None in variables:
        return None
    operands = [found.get(name) or numpy_helper.to_array(constants[name]) for name in node.input]
    return _RULES[node.op_type](node, *operands)


def combined(terms: Sequence[tuple[float, Sum]]) -> Sum:
    total: Sum = {}
    for factor, each in terms:
        if factor == 1 and not total:
            total = dict(each)
            continue
        for term, own in each.items():
            total[term] = total.get(term, 0.0) + factor * own
    return total


def _by_column(constant: _Operand, width: int) -> list[float] | None:
    if isinstance(constant, list) or constant.shape not in ((), (1,), (width,), (1, width)):
        return None
    values = np.broadcast_to(constant.ravel().astype(FLOAT64), width)
    return list(values.tolist()) if np.isfinite(values).all() else None


def _added(node: onnx.NodeProto, first: _Operand, second: _Operand) -> list[Sum] | None:
    width, sides = len(first if isinstance(first, list) else second), []
    for side in (first, second):
        constants: list[Sum] = [{None: each} for each in _by_column(side, width) or ()]
        sides.append(side if isinstance(side, list) else constants)
    if any(len(side) != width for side in sides):
        return None
    sign = 1 if node.op_type == "Add" else -1
    return [combined([(1, one), (sign, other)]) for one, other in zip(*sides, strict=True)]


def _scaled(node: onnx.NodeProto, sums: _Operand, constant: _Operand) -> list[Sum] | None:
    if not isinstance(sums, list) or not (factors := _by_column(constant, len(sums))):
        return None
    if node.op_type == "Div":
        if 0 in factors:
            return None
        factors = [1 / each for each in factors]
    return [combined([each]) for each in zip(factors, sums, strict=True)]


def _multiplied(node: onnx.NodeProto, sums: _Operand, weights: _Operand) -> list[Sum] | None:
    if not isinstance(sums, list) or isinstance(weights, list) or weights.ndim != 2:
        return None
    return [
        combined([(float(column[place]), sums[place]) for place in np.flatnonzero(column)])
        for column in weights.T
    ]


def _cast(node: onnx.NodeProto, sums: list[Sum]) -> list[Sum] | None:
    return sums if protos.attribute(node, "to") in (TensorProto.FLOAT, TensorProto.DOUBLE) else None


def _joined(node: onnx.NodeProto, *parts: _Operand) -> list[Sum] | None:
    if protos.attribute(node, "axis") != 1 or not all(isinstance(each, list) for each in parts):
        return None
    return [each for part in parts for each in part]


def _gathered(node: onnx.NodeProto, sums: _Operand, places: _Operand) -> list[Sum] | None:
    if protos.attribute(node, "axis") != 1 or isinstance(places, list) or places.ndim != 1:
        return None
    return [sums[place] for place in places.tolist()]


def _sliced(node: onnx.NodeProto, sums: list[Sum], *limits: Array) -> list[Sum] | None:
    match [each.tolist() for each in limits]:
        case [[start], [stop], [1]]:
            return sums[start:stop]
    return None


def _reshaped(node: onnx.NodeProto, sums: list[Sum], shape: Array) -> list[Sum] | None:
    return sums if shape.tolist() == [-1, len(sums)] else None


_RULES: dict[str | None, _Rule] = {
    **dict.fromkeys(["Add", "Sub"], _added),
    **dict.fromkeys(["Mul", "Div"], _scaled),
    "Cast": _cast,
    "Concat": _joined,
    "Gather": _gathered,
    "Identity": lambda _, sums: sums,
    "MatMul": _multiplied,
    "Neg": lambda _, sums: [combined([(-1, each)]) for each in sums],
    "Reshape": _reshaped,
    "Slice": _sliced,
}
