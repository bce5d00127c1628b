"""Seeded random tree ensembles, in each of ONNX's three operators."""

import operator
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"]
AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"]


@dataclass(eq=False)
class Leaf:
    votes: list
    """Pairs of a target and a weight."""


@dataclass(eq=False)
class Branch:
    feature: int
    mode: str
    value: object
    """A threshold, or a list of members."""
    missing: bool
    yes: object
    no: object


def awkward_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 1, 2, 3, 31, 32, 33, 64, info.max, np.inf]
    return np.array([*sizes, *(-each for each in sizes), -0.0, np.nan], dtype)


@dataclass
class Grower:
    random: np.random.Generator
    values: np.ndarray
    """Thresholds and members are drawn from these."""
    votes: object
    """Makes a leaf's votes."""
    features: int = 4
    modes: list = field(default_factory=lambda: MODES)
    most_members: int = 6
    members: np.ndarray | None = None
    """In place of ``values``: ONNX Runtime's TreeEnsemble takes only whole numbers in a set."""

    def split(self):
        random, mode = self.random, self.random.choice(self.modes)
        value = random.choice(self.values)
        if mode == "MEMBER":
            numbers = self.values[~np.isnan(self.values)] if self.members is None else self.members
            value = random.choice(numbers, random.integers(1, self.most_members + 1)).tolist()
        feature = int(random.integers(self.features))
        # ONNX Runtime departs from the specification where a chain of equalities disagrees on NaN.
        missing = feature % 2 == 0 if mode in ("EQ", "MEMBER") else random.random() < 0.5
        return feature, mode, value, missing

    def tree(self, leaves):
        if leaves == 1:
            return Leaf(self.votes())
        left = int(self.random.integers(1, leaves))
        return Branch(*self.split(), self.tree(left), self.tree(leaves - left))

    def symmetric(self, depth):
        def grow(splits):
            return (
                Branch(*splits[0], grow(splits[1:]), grow(splits[1:])) if splits else self.tree(1)
            )

        return grow([self.split() for _ in range(depth)])

    def shared(self, layers):
        """Each branch of a layer has two parents."""
        pair = self.tree(2), self.tree(1)
        for _ in range(layers):
            pair = Branch(*self.split(), *pair), Branch(*self.split(), *pair[::-1])
        return Branch(*self.split(), *pair)

    def rows(self, count):
        """Values on the thresholds, and just beside them."""
        x = self.random.choice(self.values, (count, self.features))
        with np.errstate(all="ignore"):
            beside = np.nextafter(x, self.random.choice([-np.inf, np.inf], x.shape).astype(x.dtype))
        return np.where(self.random.random(x.shape) < 0.3, beside, x)


def slow_sum(trees, row, targets):
    """As the specification has it."""
    tests = (operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne)
    tests = dict(zip(MODES, (*tests, lambda x, members: x in members), strict=True))
    totals = np.zeros(targets)
    for node in trees:
        while isinstance(node, Branch):
            x = row[node.feature]
            node = (
                node.yes
                if tests[node.mode](x, node.value) or (node.missing and x != x)
                else node.no
            )
        for target, weight in node.votes:
            totals[target] += weight
    return totals


def _in_order(root, children):
    found, pending = {}, [root]
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = len(found)
            pending += children(node) if isinstance(node, Branch) else []
    return found


def _as_chain(node, chains):
    """A set as converters write it: equalities that share their true child."""
    if isinstance(node, Branch) and node.mode == "MEMBER" and node not in chains:
        chain = node.no
        for member in node.value:
            chain = Branch(node.feature, "EQ", member, node.missing, node.yes, chain)
        chains[node] = chain
    return chains.get(node, node)


def list_attributes(trees, prefix, dtype=np.float32, covers=None):
    """For TreeEnsembleClassifier, with the prefix "class", or else for TreeEnsembleRegressor."""
    nodes, votes, chains, written = [], [], {}, []

    def children(node):
        return [_as_chain(node.no, chains), _as_chain(node.yes, chains)]

    for tree, root in enumerate(trees):
        ids = _in_order(_as_chain(root, chains), children)
        written += ids
        for node, own in ids.items():
            if isinstance(node, Leaf):
                nodes.append((tree, own, 0, "LEAF", 0, 0, 0, 0.0))
                votes += [(tree, own, target, float(weight)) for target, weight in node.votes]
                continue
            no, yes = (ids[each] for each in children(node))
            mode, missing = f"BRANCH_{node.mode}", int(node.missing)
            nodes.append((tree, own, node.feature, mode, yes, no, missing, float(node.value)))
    names = (
        "treeids nodeids featureids modes truenodeids falsenodeids missing_value_tracks_true values"
    )
    found = dict(zip((f"nodes_{n}" for n in names.split()), zip(*nodes, strict=True), strict=True))
    names = (f"{prefix}_{n}" for n in ("treeids", "nodeids", "ids", "weights"))
    found |= dict(zip(names, zip(*votes, strict=True), strict=True))
    if covers:
        covers = covers | {head: covers[node] for node, head in chains.items()}
        found["nodes_hitrates"] = [float(covers.get(node, 0)) for node in written]
    for name in ("nodes_values", f"{prefix}_weights") if dtype == np.float64 else ():
        found[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(found.pop(name)))
    return found


def table_attributes(trees, dtype=np.float32):
    """For TreeEnsemble, in which a leaf has one vote and a root is a branch."""
    nodes = [n for root in trees for n in _in_order(root, lambda node: [node.no, node.yes])]
    branches, leaves = ([n for n in nodes if isinstance(n, kind)] for kind in (Branch, Leaf))
    ids = {node: place for group in (branches, leaves) for place, node in enumerate(group)}
    members = [m for n in branches if n.mode == "MEMBER" for m in [*n.value, np.nan]]

    def tensor(values, dtype=dtype):
        return numpy_helper.from_array(np.array(values, dtype))

    return {
        "tree_roots": [ids[root] for root in trees],
        "nodes_featureids": [n.feature for n in branches],
        "nodes_modes": tensor([MODES.index(n.mode) for n in branches], np.uint8),
        "nodes_splits": tensor([0 if n.mode == "MEMBER" else n.value for n in branches]),
        "nodes_missing_value_tracks_true": [int(n.missing) for n in branches],
        "nodes_truenodeids": [ids[n.yes] for n in branches],
        "nodes_falsenodeids": [ids[n.no] for n in branches],
        "nodes_trueleafs": [int(isinstance(n.yes, Leaf)) for n in branches],
        "nodes_falseleafs": [int(isinstance(n.no, Leaf)) for n in branches],
        "leaf_targetids": [n.votes[0][0] for n in leaves],
        "leaf_weights": tensor([n.votes[0][1] for n in leaves]),
        **({"membership_values": tensor(members)} if members else {}),
    }


def ensemble_model(name, attributes, dtype=np.float32, width=4, version=None):
    outputs = ["label", "y"] if name == "TreeEnsembleClassifier" else ["y"]
    node = helper.make_node(name, ["x"], outputs, "trees", domain="ai.onnx.ml", **attributes)
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = [helper.make_tensor_value_info("x", kind, [None, width])]
    graph = helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name=n) for n in outputs])
    version = version or (5 if name == "TreeEnsemble" else 3)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def regressor(trees, targets=1, dtype=np.float32, width=4, **attributes):
    attributes = {**list_attributes(trees, "target", dtype), "n_targets": targets, **attributes}
    return ensemble_model("TreeEnsembleRegressor", attributes, dtype, width)
