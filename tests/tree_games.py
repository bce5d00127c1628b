"""Path-dependent Shapley values of the trees in `forests`, worked out slowly and in doubles."""

import itertools
import math

import numpy as np

from onnxtransform import _native
from tests import forests
from tests.forests import Branch, Leaf


def goes_yes(node, row):
    return bool(forests.slow_sum([_stump(node)], row, 1)[0])


def _stump(node):
    return Branch(node.feature, node.mode, node.value, node.missing, Leaf([(0, 1)]), Leaf([]))


def nodes_of(root):
    found = [root]
    for node in found:
        found += [node.yes, node.no] if isinstance(node, Branch) else []
    return found


def counted_covers(trees, rows):
    covers = {node: 0.0 for root in trees for node in nodes_of(root)}
    for node, row in itertools.product(trees, rows):
        covers[node] += 1
        while isinstance(node, Branch):
            node = node.yes if goes_yes(node, row) else node.no
            covers[node] += 1
    return covers


def _sides(node, covers):
    both = covers[node.yes] + covers[node.no]
    return [(child, covers[child] / both if both else 0.5) for child in (node.yes, node.no)]


def _value(leaf, target):
    return sum(weight for own, weight in leaf.votes if own == target)


def by_definition(trees, covers, row, players, target=0):
    """Each player's mean marginal contribution over all coalitions, and then the empty one's value."""
    count = max(players) + 1
    knows = np.array(list(itertools.product([False, True], repeat=count)))

    def means(node):
        if isinstance(node, Leaf):
            return np.full(len(knows), float(_value(node, target)))
        (yes, share), (no, other) = ((means(child), share) for child, share in _sides(node, covers))
        own = yes if goes_yes(node, row) else no
        return np.where(knows[:, players[node.feature]], own, share * yes + other * no)

    values, found = sum(map(means, trees)), []
    for known in knows.T:
        weights = [1 / count / math.comb(count - 1, size) for size in knows[~known].sum(axis=1)]
        found.append(weights @ (values[known] - values[~known]))
    return np.array([*found, values[0]])


def by_leaves(root, covers, row):
    """The same for one deep tree, as each leaf's product of its features' factors, integrated."""
    points, weights = np.polynomial.legendre.leggauss(len(row) // 2 + 1)
    t, found = (points + 1) / 2, np.zeros(len(row) + 1)
    pending = [(root, np.ones(len(row)), np.ones(len(row)))]
    while pending:
        node, met, shares = pending.pop()
        if isinstance(node, Leaf):
            factors = shares[:, None] + t * (met - shares)[:, None]
            others = factors.prod(axis=0) / np.maximum(factors, 1e-300)
            found += _value(node, 0) * np.append(
                (met - shares) * (others @ weights / 2), shares.prod()
            )
            continue
        own = node.yes if goes_yes(node, row) else node.no
        for child, share in _sides(node, covers):
            pending.append((child, met.copy(), shares.copy()))
            pending[-1][1][node.feature] *= child is own
            pending[-1][2][node.feature] *= share
    return found


def ensemble_of(node):
    file = _native.File.of_bytes(node.SerializeToString())
    return _native.Ensemble(file, 0, file.size)


def node_of(trees, covers=None, dtype=np.float32):
    attributes = forests.list_attributes(trees, "target", dtype, covers)
    return forests.ensemble_model("TreeEnsembleRegressor", attributes, dtype).graph.node[0]


def options_of(features, classes):
    """Each feature is a column, a player and a result column."""
    own = list(range(features))
    return {
        "columns": _native.Features([(0, column, [], []) for column in own]),
        "sources": np.array([(column, np.nan, 0, 0) for column in own]),
        "players": own,
        "places": own,
        "width": features,
        "classes": list(classes),
        "scales": [1.0] * len(classes),
    }


def game_of(node, dtype=np.float32, features=4, classes=(0,), **given):
    options = options_of(features, classes) | given
    return _native.TreeGame(ensemble_of(node), dtype == np.float64, **options)


def contributions(game, x, classes=0, covers=None, kernels=None, width=None, cuts=(), pool=None):
    totals = np.zeros(((width or x.shape[1]) + 1, len(x)))
    for first, stop in itertools.pairwise([0, *cuts, game.parts]):
        _native.TreeShap(game, first, stop, covers, kernels).add([x], classes, totals, pool)
    return totals.T
