"""Write any library's trees as one node, whose rows reach the same leaves as in the library."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxtransform._core.types import FLOAT64, Array, DType
from onnxtransform._model.additive import Trees
from onnxtransform._model.builder import Builder
from onnxtransform._model.runs import Runs
from onnxtransform._model.trees.tree import Tree

ML = "ai.onnx.ml"
LEAF, AT_MOST, EQUAL = range(3)
_MODES = np.array([b"LEAF", b"BRANCH_LEQ", b"BRANCH_EQ"], object)
_NO_CATEGORY = 0.5
_USUAL_COVERS = 2.0**-40, 2.0**100
"""A tree whose root is outside these has its covers scaled, so that float32 holds them."""


class TreeNodes(NamedTuple):
    """The nodes of one tree or of several. Ids and children count from each tree's root."""

    ids: Array
    modes: Array
    features: Array
    thresholds: Array
    left: Array
    right: Array
    missing_left: Array


class Written(NamedTuple):
    """A node of trees that has been appended."""

    output: str
    """Its last output."""
    sums: str
    """The doubles that are made of that output, with a column for each target."""
    targets: int
    parts: Array
    """The target to which each column of the output adds, or -1."""
    reads: dict[int, int]
    """The trees' feature in each column of the matrix that a split tests."""
    has_covers: bool

    def as_part(
        self,
        scores: Array,
        scales: Array,
        players: Runs,
        columns: Runs,
        shared: tuple[tuple[int, ...], ...] = (),
    ) -> Trees:
        """``scores`` and ``scales`` have an entry for each target."""
        own = Runs.of(np.append(scores, -1)[self.parts])
        factors = tuple(np.append(scales, 0.0)[self.parts].tolist())
        return Trees(self.output, own, factors, players, columns, shared, self.has_covers)


class TreeWriter(NamedTuple):
    add: Builder
    matrix_for: Callable[[TreeNodes, DType], str]
    """This appends the matrix that the nodes read, and changes them in place to fit it."""
    feeds_others: bool = False
    """Whether other steps go on from the predictions, and so need them in full precision."""
    note: Callable[[Written], None] = lambda written: None
    """This is told of each node."""

    def sums(self, trees: Sequence[Tree], dtype: DType = FLOAT64, precise: bool = False) -> str:
        """Sum the trees in ``dtype``, and give doubles with a column for each target.

        The operator gives only float32. If the sums have to be ``precise``, each value is split
        into a coarse part, whose sums float32 holds exactly, and the rest.
        """
        add, targets = self.add, _target_count(trees)
        split = precise and dtype == FLOAT64
        if split:
            trees = _in_two_parts(trees)
        node, reads = self._node("TreeEnsembleRegressor", "target", trees, dtype)
        node.attribute.append(helper.make_attribute("n_targets", targets * (1 + split)))
        sums = add.cast(node.output[0], FLOAT64)
        if split:
            sums = add.along("ReduceSum", add.reshape(sums, [-1, targets, 2]), [2])
        parts = np.repeat(np.arange(targets), 1 + split)
        self.note(Written(node.output[0], sums, targets, parts, reads, _have_covers(trees)))
        return sums

    def best_and_sums(self, trees: Sequence[Tree]) -> tuple[str, str]:
        """The first target with the largest sum, as it is in double precision, and the sums."""
        add, targets = self.add, _target_count(trees)
        if self.feeds_others:
            sums = self.sums(trees, precise=True)
            return add("ArgMax", sums, axis=1, keepdims=0), sums
        # For two classes, ONNX Runtime has rules of its own. A third, without votes, avoids them.
        node, reads = self._node("TreeEnsembleClassifier", "class", trees, FLOAT64)
        node.attribute.append(helper.make_attribute("classlabels_int64s", range(max(targets, 3))))
        node.output.append(add.fresh("sums"))
        best, output = node.output
        sums = add.cast(output if targets >= 3 else add.slice(output, 0, targets, 1), FLOAT64)
        parts = np.array([*range(targets), *[-1] * (3 - targets)])
        self.note(Written(output, sums, targets, parts, reads, _have_covers(trees)))
        return best, sums

    def _node(
        self, operator: str, votes: str, trees: Sequence[Tree], dtype: DType
    ) -> tuple[onnx.NodeProto, dict[int, int]]:
        """Give the node, and the feature in each column that it tests."""
        nodes = TreeNodes(*map(np.concatenate, zip(*map(_with_chains, trees), strict=True)))
        branches = nodes.modes != LEAF
        tested, firsts = np.unique(nodes.features[branches], return_index=True)
        matrix = self.matrix_for(nodes, dtype)
        reads = dict(zip(nodes.features[branches][firsts].tolist(), tested.tolist(), strict=True))
        self.add.require(ML, 3)
        self.add(operator, matrix, domain=ML)
        node: onnx.NodeProto = self.add.graph.node[-1]
        owners, leaves, targets, weights = _votes(trees)
        integers = {
            "nodes_treeids": np.cumsum(nodes.ids == 0) - 1,
            "nodes_nodeids": nodes.ids,
            "nodes_featureids": nodes.features * branches,
            "nodes_truenodeids": nodes.left * branches,
            "nodes_falsenodeids": nodes.right * branches,
            "nodes_missing_value_tracks_true": (nodes.missing_left & branches).astype(int),
            f"{votes}_treeids": owners,
            f"{votes}_nodeids": leaves,
            f"{votes}_ids": targets,
        }
        kinds = onnx.AttributeProto
        for name, values in integers.items():
            node.attribute.add(name=name, type=kinds.INTS, ints=values.tolist())
        modes = _MODES[nodes.modes].tolist()
        node.attribute.add(name="nodes_modes", type=kinds.STRINGS, strings=modes)
        thresholds = np.where(branches, nodes.thresholds, 0)
        if _has_equalities_that_disagree(nodes):
            # ONNX Runtime would merge the two if their leaves were alike, and lose the second's
            # rule for missing values. A leaf with a weight has no other use for its own value.
            thresholds[np.flatnonzero(nodes.ids == 0)[owners] + leaves] = leaves
        for name, values in {"nodes_values": thresholds, f"{votes}_weights": weights}.items():
            if dtype == FLOAT64:
                tensor = numpy_helper.from_array(values.astype(FLOAT64))
                node.attribute.append(helper.make_attribute(f"{name}_as_tensor", tensor))
            else:
                node.attribute.add(name=name, type=kinds.FLOATS, floats=values.tolist())
        if _have_covers(trees):
            covers = np.concatenate([*map(_covers_with_chains, trees)]).tolist()
            node.attribute.add(name="nodes_hitrates", type=kinds.FLOATS, floats=covers)
        return node, reads


def _has_equalities_that_disagree(nodes: TreeNodes) -> bool:
    """Whether a missing value fails one test, and then passes the next of the same feature."""
    first = np.flatnonzero((nodes.modes == EQUAL) & ~nodes.missing_left)
    second = first - nodes.ids[first] + nodes.right[first]
    is_alike = (nodes.modes[second] == EQUAL) & (nodes.features[second] == nodes.features[first])
    return bool((is_alike & nodes.missing_left[second]).any())


def _have_covers(trees: Sequence[Tree]) -> bool:
    return all(tree.covers is not None for tree in trees)


def _covers_with_chains(tree: Tree) -> Array:
    """Each test of a chain has the cover of its whole split."""
    assert tree.covers is not None
    covers, (least, most) = tree.covers.astype(FLOAT64), _USUAL_COVERS
    if covers[0] and not least <= covers[0] <= most:
        covers /= covers[0]
    if not tree.categories:
        return covers
    further = [max(len(members) - 1, 0) for members in tree.categories.values()]
    return np.append(covers, np.repeat(covers[[*tree.categories]], further))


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


def _with_chains(tree: Tree) -> TreeNodes:
    """A set of categories becomes a chain of tests for equality, which share their left child."""
    modes, count = np.where(tree.feature < 0, LEAF, AT_MOST), len(tree.feature)
    threshold, right = tree.threshold.astype(FLOAT64), tree.right.astype(np.int64)
    copied: list[int] = []
    values: list[float] = []
    others: list[int] = []
    for node, members in tree.categories.items():
        first, *rest = members if len(members) else [_NO_CATEGORY]
        links = [*range(count + len(copied), count + len(copied) + len(rest)), right[node]]
        modes[node], threshold[node], right[node] = EQUAL, first, links[0]
        copied += [node] * len(rest)
        values += rest
        others += links[1:]
    nodes = np.append(np.arange(count), copied).astype(int)
    return TreeNodes(
        np.arange(len(nodes)),
        modes[nodes],
        tree.feature[nodes].astype(np.int64),
        np.append(threshold, values),
        tree.left[nodes],
        np.append(right, others).astype(np.int64),
        tree.missing_left[nodes].astype(bool),
    )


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
