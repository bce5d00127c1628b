"""Write any library's trees as one node, whose rows reach the same leaves as in the library."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxtransform._core.types import FLOAT64, Array, DType
from onnxtransform._export.features import Feature, as_matrix
from onnxtransform._export.fields import ML
from onnxtransform._export.step import PipelineStep
from onnxtransform._export.thresholds import (
    Pieces,
    Splits,
    as_pieces,
    largest_within,
    moved,
)

_MODES = np.array([b"LEAF", b"BRANCH_LEQ", b"BRANCH_EQ"], object)
_LEAF, _AT_MOST, _EQUAL = range(3)
_MOST_EDGES = 256


class Tree(NamedTuple):
    """One tree, as arrays over its nodes with the root first."""

    feature: Array
    """The feature that a node tests, or -1 for a leaf."""
    threshold: Array
    """A value up to this goes left."""
    left: Array
    right: Array
    missing_left: Array
    values: Array
    """A column for each target from ``first_target`` on. Only those of leaves count."""
    first_target: int = 0
    categories: Mapping[int, Sequence[int]] = {}
    """The values that go left, for each node that tests categories in place of a threshold."""


def constant_tree(values: Any) -> Tree:
    """Libraries start each sum from a base score, and ONNX's own base would be added last."""
    zero = np.zeros(1, int)
    return Tree(zero - 1, zero, zero, zero, zero > 0, np.reshape(values, (1, -1)))


def sum_trees(
    step: PipelineStep,
    trees: Sequence[Tree],
    features: Sequence[Feature],
    dtype: DType = FLOAT64,
    precise: bool = False,
) -> str:
    """Sum the trees in ``dtype``, and give doubles with a column for each target.

    The operator gives only float32. If the sums have to be ``precise``, each value is split into a
    coarse part, whose sums float32 holds exactly, and the rest.
    """
    add, targets = step.add, _target_count(trees)
    split = precise and dtype == FLOAT64
    if split:
        trees = _in_two_parts(trees)
    node = _node(step, "TreeEnsembleRegressor", "target", trees, features, dtype)
    node.attribute.append(helper.make_attribute("n_targets", targets * (1 + split)))
    sums = add.cast(node.output[0], FLOAT64)
    return add.along("ReduceSum", add.reshape(sums, [-1, targets, 2]), [2]) if split else sums


def best_and_sums(
    step: PipelineStep, trees: Sequence[Tree], features: Sequence[Feature]
) -> tuple[str, str]:
    """The first target with the largest sum, as it is in double precision, and the sums."""
    add, targets = step.add, _target_count(trees)
    if step.feeds_others:
        sums = sum_trees(step, trees, features, precise=True)
        return add("ArgMax", sums, axis=1, keepdims=0), sums
    # For two classes, ONNX Runtime has rules of its own. A third, without votes, avoids them.
    node = _node(step, "TreeEnsembleClassifier", "class", trees, features, FLOAT64)
    node.attribute.append(helper.make_attribute("classlabels_int64s", range(max(targets, 3))))
    node.output.append(add.fresh("sums"))
    best, sums = node.output
    return best, add.cast(sums if targets >= 3 else add.slice(sums, 0, targets, 1), FLOAT64)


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


def _target_count(trees: Sequence[Tree]) -> int:
    return max(tree.first_target + int(tree.values.shape[1]) for tree in trees)


def _in_two_parts(trees: Sequence[Tree]) -> list[Tree]:
    largest = sum(np.nanmax(np.abs(tree.values[tree.feature < 0])) for tree in trees)
    unit, split = 2.0 ** (np.frexp(largest)[1] - 23), []
    for tree in trees:
        coarse = np.trunc(tree.values / unit) * unit
        parts = np.stack([coarse, tree.values - coarse], axis=2).reshape(len(coarse), -1)
        split.append(tree._replace(values=parts, first_target=2 * tree.first_target))
    return split


def _with_chains(tree: Tree) -> tuple[Array, ...]:
    """Each node's id, mode, feature, threshold, children, and way for NaN.

    A set of categories becomes a chain of tests for equality, which share their left child.
    """
    modes, count = np.where(tree.feature < 0, _LEAF, _AT_MOST), len(tree.feature)
    threshold, right = tree.threshold.astype(FLOAT64), tree.right.astype(np.int64)
    copied: list[int] = []
    values: list[int] = []
    others: list[int] = []
    for node, members in tree.categories.items():
        first, *rest = members if len(members) else [-1]
        links = [*range(count + len(copied), count + len(copied) + len(rest)), right[node]]
        modes[node], threshold[node], right[node] = _EQUAL, first, links[0]
        copied, values, others = copied + [node] * len(rest), values + rest, others + links[1:]
    nodes = np.append(np.arange(count), copied).astype(int)
    return (
        np.arange(len(nodes)),
        modes[nodes],
        tree.feature[nodes],
        np.append(threshold, values),
        tree.left[nodes],
        np.append(right, others).astype(np.int64),
        tree.missing_left[nodes].astype(bool),
    )


def _node(
    step: PipelineStep,
    operator: str,
    votes: str,
    trees: Sequence[Tree],
    features: Sequence[Feature],
    dtype: DType,
) -> onnx.NodeProto:
    add, parts = step.add, [_with_chains(tree) for tree in trees]
    ids, modes, tested, thresholds, left, right, missing = map(
        np.concatenate, zip(*parts, strict=True)
    )
    splits = np.flatnonzero(modes != _LEAF)
    splits = splits[np.argsort(tested[splits], kind="stable")]
    used, starts = np.unique(tested[splits], return_index=True)
    read, tabulated, columns = list[Feature](), dict[int, Pieces](), np.zeros(len(ids), int)
    for number, own in zip(used, np.split(splits, starts[1:]), strict=False):
        feature, columns[own] = features[number], len(read)
        if (modes[own] == _AT_MOST).all():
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

    add.require(ML, 3)
    add(operator, as_matrix(add, read or features[:1], dtype), domain=ML)
    node: onnx.NodeProto = add.graph.node[-1]
    owners, leaves, targets, weights = _votes(trees)
    branches = modes != _LEAF
    integers = {
        "nodes_treeids": np.repeat(np.arange(len(trees)), [len(part[0]) for part in parts]),
        "nodes_nodeids": ids,
        "nodes_featureids": columns,
        "nodes_truenodeids": left * branches,
        "nodes_falsenodeids": right * branches,
        "nodes_missing_value_tracks_true": (missing & branches).astype(int),
        f"{votes}_treeids": owners,
        f"{votes}_nodeids": leaves,
        f"{votes}_ids": targets,
    }
    for name, values in integers.items():
        node.attribute.add(name=name, type=onnx.AttributeProto.INTS, ints=values.tolist())
    node.attribute.add(
        name="nodes_modes", type=onnx.AttributeProto.STRINGS, strings=_MODES[modes].tolist()
    )
    numbers = {"nodes_values": np.where(branches, thresholds, 0), f"{votes}_weights": weights}
    for name, values in numbers.items():
        if dtype == FLOAT64:
            tensor = numpy_helper.from_array(values.astype(FLOAT64))
            node.attribute.append(helper.make_attribute(f"{name}_as_tensor", tensor))
        else:
            node.attribute.add(name=name, type=onnx.AttributeProto.FLOATS, floats=values.tolist())
    return node


def _votes(trees: Sequence[Tree]) -> list[Array]:
    """The tree, the leaf, the target and the weight of each."""
    parts = []
    for number, tree in enumerate(trees):
        # A forest's leaves are mostly zeros. A base score is not left out, as it may be the best.
        counts = (tree.values != 0) | (len(tree.values) == 1) | (tree.values.shape[1] == 1)
        leaves, targets = np.nonzero(counts & (tree.feature < 0)[:, None])
        owners = np.full(len(leaves), number)
        parts.append((owners, leaves, targets + tree.first_target, tree.values[leaves, targets]))
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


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
