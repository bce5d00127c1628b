"""Write any library's trees as one node, whose rows reach the same leaves as in the library."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxtransform._core.types import FLOAT64, Array, DType
from onnxtransform._model.builder import Builder
from onnxtransform._model.trees.tree import Tree

ML = "ai.onnx.ml"
LEAF, AT_MOST, EQUAL = range(3)
_MODES = np.array([b"LEAF", b"BRANCH_LEQ", b"BRANCH_EQ"], object)
_NO_CATEGORY = 0.5


class TreeNodes(NamedTuple):
    """The nodes of one tree or of several. Ids and children count from each tree's root."""

    ids: Array
    modes: Array
    features: Array
    thresholds: Array
    left: Array
    right: Array
    missing_left: Array


class TreeWriter(NamedTuple):
    add: Builder
    matrix_for: Callable[[TreeNodes, DType], str]
    """This appends the matrix that the nodes read, and changes them in place to fit it."""
    feeds_others: bool = False
    """Whether other steps go on from the predictions, and so need them in full precision."""

    def sums(self, trees: Sequence[Tree], dtype: DType = FLOAT64, precise: bool = False) -> str:
        """Sum the trees in ``dtype``, and give doubles with a column for each target.

        The operator gives only float32. If the sums have to be ``precise``, each value is split
        into a coarse part, whose sums float32 holds exactly, and the rest.
        """
        add, targets = self.add, _target_count(trees)
        split = precise and dtype == FLOAT64
        if split:
            trees = _in_two_parts(trees)
        node = self._node("TreeEnsembleRegressor", "target", trees, dtype)
        node.attribute.append(helper.make_attribute("n_targets", targets * (1 + split)))
        sums = add.cast(node.output[0], FLOAT64)
        return add.along("ReduceSum", add.reshape(sums, [-1, targets, 2]), [2]) if split else sums

    def best_and_sums(self, trees: Sequence[Tree]) -> tuple[str, str]:
        """The first target with the largest sum, as it is in double precision, and the sums."""
        add, targets = self.add, _target_count(trees)
        if self.feeds_others:
            sums = self.sums(trees, precise=True)
            return add("ArgMax", sums, axis=1, keepdims=0), sums
        # For two classes, ONNX Runtime has rules of its own. A third, without votes, avoids them.
        node = self._node("TreeEnsembleClassifier", "class", trees, FLOAT64)
        node.attribute.append(helper.make_attribute("classlabels_int64s", range(max(targets, 3))))
        node.output.append(add.fresh("sums"))
        best, sums = node.output
        return best, add.cast(sums if targets >= 3 else add.slice(sums, 0, targets, 1), FLOAT64)

    def _node(
        self, operator: str, votes: str, trees: Sequence[Tree], dtype: DType
    ) -> onnx.NodeProto:
        nodes = TreeNodes(*map(np.concatenate, zip(*map(_with_chains, trees), strict=True)))
        matrix = self.matrix_for(nodes, dtype)
        self.add.require(ML, 3)
        self.add(operator, matrix, domain=ML)
        node: onnx.NodeProto = self.add.graph.node[-1]
        owners, leaves, targets, weights = _votes(trees)
        branches = nodes.modes != LEAF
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
        for name, values in {"nodes_values": thresholds, f"{votes}_weights": weights}.items():
            if dtype == FLOAT64:
                tensor = numpy_helper.from_array(values.astype(FLOAT64))
                node.attribute.append(helper.make_attribute(f"{name}_as_tensor", tensor))
            else:
                node.attribute.add(name=name, type=kinds.FLOATS, floats=values.tolist())
        return node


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
