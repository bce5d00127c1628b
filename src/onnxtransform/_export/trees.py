"""Let a step's trees read its features, with their thresholds moved back as far as they go."""

import functools
from collections.abc import Sequence

import numpy as np

from onnxtransform._core.types import FLOAT64, Array, DType
from onnxtransform._export.features import Feature, as_matrix
from onnxtransform._export.step import PipelineStep
from onnxtransform._export.sums import NotedTrees, Player
from onnxtransform._export.thresholds import (
    Pieces,
    Splits,
    as_pieces,
    largest_within,
    moved,
)
from onnxtransform._model.trees.tree import Tree, constant_tree
from onnxtransform._model.trees.writer import AT_MOST, LEAF, TreeNodes, TreeWriter, Written

__all__ = ["Tree", "constant_tree", "count_edges", "sum_trees", "tree_writer"]

_MOST_EDGES = 256


def tree_writer(
    step: PipelineStep, features: Sequence[Feature], players: Sequence[Player] | None = None
) -> TreeWriter:
    """Give the writer of a predictor's own trees, which contributions explain.

    Unless ``players`` has one for each feature, those are readings of the step's own, in turn.
    """

    def note(written: Written) -> None:
        reads = [written.reads[place] for place in range(len(written.reads))] or [0]
        own = [players[each] if players else (each % len(step.features),) for each in reads]
        step.export.sums.note(written.sums, NotedTrees(step, written, own), written.targets)

    return _writer(step, features)._replace(note=note)


def _writer(step: PipelineStep, features: Sequence[Feature]) -> TreeWriter:
    return TreeWriter(step.add, functools.partial(_matrix_for, step, features), step.feeds_others)


def sum_trees(step: PipelineStep, trees: Sequence[Tree], features: Sequence[Feature]) -> str:
    """Sum trees that compute a feature, and are no model."""
    return _writer(step, features).sums(trees)


def count_edges(step: PipelineStep, features: Sequence[Feature], edges: Sequence[Array]) -> str:
    """Count, in doubles, how many of each feature's sorted edges are at most its value.

    NaN counts one more than any number can.
    """
    trees = [_search_tree(place, each) for place, each in enumerate(edges)]
    return sum_trees(step, trees, [feature.cast(FLOAT64) for feature in features])


def _from_pieces(step: PipelineStep, pieces: Sequence[Pieces]) -> list[Feature]:
    if not pieces:
        return []
    add, (features, edges, values) = step.add, zip(*pieces, strict=True)
    counts = add.cast(count_edges(step, features, edges), np.dtype(np.int64))
    starts = add.integers(np.cumsum([0, *map(len, values[:-1])]))
    found = add("Gather", add.constant(np.concatenate(values)), add("Add", counts, starts))
    return step.doubles(found, len(pieces), FLOAT64)


def _search_tree(place: int, edges: Array) -> Tree:
    """Node i has the children 2i + 1 and 2i + 2, and the leaves are in the order of the counts."""
    depth = (len(edges) + 1).bit_length()
    nodes = np.arange(2 ** (depth + 1) - 1)
    level = np.log2(nodes + 1).astype(int)
    middle = (2 * (nodes + 1 - 2**level) + 1) * 2 ** (depth - level) // 2
    below = np.append(np.nextafter(np.asarray(edges, FLOAT64), -np.inf), np.inf)
    thresholds = below[np.clip(middle - 1, 0, len(edges))]
    counts = np.minimum(middle, len(edges) + 1)[:, None].astype(FLOAT64)
    features = np.where(level < depth, place, -1)
    return Tree(features, thresholds, 2 * nodes + 1, 2 * nodes + 2, nodes < 0, counts, place)


def _matrix_for(
    step: PipelineStep, features: Sequence[Feature], nodes: TreeNodes, dtype: DType
) -> str:
    _, modes, tested, thresholds, left, right, missing = nodes
    splits = np.flatnonzero(modes != LEAF)
    splits = splits[np.argsort(tested[splits], kind="stable")]
    used, starts = np.unique(tested[splits], return_index=True)
    read, tabulated = list[Feature](), dict[int, Pieces]()
    for number, own in zip(used, np.split(splits, starts[1:]), strict=False):
        feature, tested[own] = features[number], len(read)
        if (modes[own] == AT_MOST).all():
            given = Splits(thresholds[own], missing[own], np.zeros(len(own), bool))
            simpler, new = moved(feature, given, dtype)
            inexact = not all(operation.exact for operation in simpler.operations)
            if inexact and (pieces := as_pieces(feature, thresholds[own])):
                tabulated[len(read)] = pieces
            else:
                feature, (thresholds[own], missing[own], swapped) = simpler, new
                left[own[swapped]], right[own[swapped]] = right[own[swapped]], left[own[swapped]]
                _note_edges(step, feature, thresholds[own])
        read.append(feature)
    for place, feature in zip(tabulated, _from_pieces(step, [*tabulated.values()]), strict=True):
        read[place] = feature
    return as_matrix(step.add, read or features[:1], dtype)


def _note_edges(step: PipelineStep, feature: Feature, thresholds: Array) -> None:
    """Keep where some thresholds lie in the column itself, for the rows that check the model."""
    field = feature.field
    if feature.one_hot or not any(field.tensor == each.name for each in step.add.graph.input):
        return
    edges = thresholds[:: -(-len(thresholds) // _MOST_EDGES)]
    if feature.operations:
        assert field.dtype is not None
        dtype = field.dtype if field.dtype.kind == "f" else FLOAT64
        edges = largest_within(feature.operations, edges, dtype)
    step.export.edges.setdefault(field, []).append(edges)
