"""Read the sums that ``to_onnx`` recorded, and hold them against the graph."""

import math

import numpy as np

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.errors import ModelError
from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.classifiers import target_count
from onnxtransform._graph.shares import Game, not_additive
from onnxtransform._graph.tensors import Shapes
from onnxtransform._model.additive import Additive, Product, Trees
from onnxtransform._model.ensembles import OPERATORS, read_ensemble
from onnxtransform._tasks.contributions.sums import Cell, LinearPart, ReadWeights, Sums, TreePart

_MOST_FACTORS = 2**25


def recorded_sums(
    record: Additive, analysis: Analysis, batch: BatchShape, read: ReadWeights
) -> Sums:
    shapes, declared = analysis.typical_shapes(batch), analysis.graph.model.proto.graph.input
    widths = {
        each.name: math.prod(axis.dim_value for axis in each.type.tensor_type.shape.dim[1:])
        for each in declared
    }
    widths |= {each.name: math.prod(each.row) for each in batch.inputs}
    origins: list[Cell | str] = []
    for column in record.columns:
        if isinstance(column, str):
            origins.append(column)
            continue
        places = range(column.first, column.first + column.length)
        _require(column.input in widths and places.stop <= max(widths[column.input], 1))
        origins += [Cell(column.input, place) for place in places]
    count = len(record.bias)
    _require(
        bool(record.parts) and count * sum(len(p.scales) for p in record.parts) <= _MOST_FACTORS
    )
    parts = [
        _trees(part, count, analysis, shapes)
        if isinstance(part, Trees)
        else _product(part, count, analysis, shapes, read)
        for part in record.parts
    ]
    return Sums(record.sums_to, np.array(record.bias), record.classes, origins, parts)


def mismatch() -> ModelError:
    return not_additive(
        "its metadata describes another graph, as it would after an edit of the model",
        "export its source again with to_onnx",
    )


def _require(holds: bool) -> None:
    if not holds:
        raise mismatch()


def _has_width(tensor: str, width: int, shapes: Shapes) -> bool:
    """A size that cannot be inferred is checked as the step runs."""
    axes = shapes[tensor].axes
    return not axes or axes[-1] in (None, width)


def _by_score(part: Trees | Product, count: int) -> Array:
    scores, factors = part.scores.array(), np.zeros((len(part.scales), count))
    targets = np.flatnonzero(scores >= 0)
    factors[targets, scores[targets]] = np.array(part.scales)[targets]
    return factors


def _trees(part: Trees, count: int, analysis: Analysis, shapes: Shapes) -> TreePart:
    node = analysis.graph.producers.get(part.output)
    if node is None or node.op not in OPERATORS or target_count(node) != len(part.scales):
        raise mismatch()
    tested = read_ensemble(node.proto, analysis.graph.model).features
    _require(len(part.players) > max(tested, default=-1))
    _require(_has_width(node.inputs[0], len(part.players), shapes))
    game = Game(part.output, part.players.array(), part.columns.array(), part.shared)
    return TreePart(game, _by_score(part, count), part.has_covers)


def _product(
    part: Product, count: int, analysis: Analysis, shapes: Shapes, read: ReadWeights
) -> LinearPart:
    graph, width, weights = analysis.graph, len(part.columns), _by_score(part, count)
    _require(part.matrix in graph.producers or part.matrix in graph.inputs)
    _require(_has_width(part.matrix, width, shapes))
    if part.weights is not None:
        stored = read(part.weights)
        if stored is None or stored.shape != (width, len(weights)) or stored.dtype.kind != "f":
            raise mismatch()
        weights = weighed(stored.astype(FLOAT64), weights)
    means = None if part.means is None else np.broadcast_to(part.means, width).copy()
    return LinearPart(part.matrix, weights, part.columns.array(), means)


def weighed(weights: Array, factors: Array) -> Array:
    """Multiply two matrices. A factor of 0 leaves a weight out, even one that is not finite."""
    product = np.zeros((len(weights), factors.shape[1]))
    for target, score in zip(*np.nonzero(factors), strict=True):
        product[:, score] += weights[:, target] * factors[target, score]
    return product
