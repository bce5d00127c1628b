"""Small models, their tables, and their SHAP values by the definition."""

import functools

import numpy as np
import onnx
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from onnxtransform import to_onnx
from tests.export.explained import by_definition, of_lightgbm

_random = np.random.default_rng(0)
NUMBERS = pd.DataFrame(_random.normal(size=(200, 3)).astype("f"), columns=["a", "b", "c"])
OTHERS = (NUMBERS[:60] * 0.5 + 0.4).astype("f")
"""These rows leave some nodes of the trees without a cover."""
AMOUNT = (NUMBERS.a + NUMBERS.b * NUMBERS.c - NUMBERS.c / 2).to_numpy(float)
TWO = np.where(AMOUNT > 0, "yes", "no")
THREE = np.array(["low", "mid", "high"])[np.digitize(AMOUNT, [-0.5, 0.5])]
PEOPLE = pd.DataFrame(
    {
        "age": NUMBERS.a.astype(float),
        "city": np.array(["Oslo", "Lima", "Pune"])[np.digitize(NUMBERS.b, [-0.4, 0.4])],
        "spend": NUMBERS.c.astype(float),
    }
)
NAMES = ["age", "city", "spend", "base"]


@functools.cache
def boosted(classes=2):
    """Give an export for PEOPLE, its source, and LightGBM's values by row, class and column."""
    encoder = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
    trees = LGBMClassifier(n_estimators=6, num_leaves=6, min_child_samples=5, n_jobs=1, verbose=-1)
    source = make_pipeline(encoder, trees).fit(PEOPLE, TWO if classes == 2 else THREE)
    own = of_lightgbm(trees, encoder.transform(PEOPLE))
    values = np.stack([own[..., 3], own[..., :3].sum(axis=2), own[..., 4], own[..., 5]], axis=2)
    return to_onnx(source, PEOPLE), source, values


def of_tree(tree, X, background=None):
    """Give a scikit-learn tree's values by row, class or target, and column."""
    nodes, X = tree.tree_, np.asarray(X)
    covers = nodes.weighted_n_node_samples
    if background is not None:
        covers = np.ravel(tree.decision_path(background).sum(axis=0))

    def worth(known, node=0):
        left, right, feature = (
            a[node] for a in (nodes.children_left, nodes.children_right, nodes.feature)
        )
        if left < 0:
            return np.tile(nodes.value[node].ravel(), (len(X), 1))
        share = covers[left] / covers[node] if covers[node] else 0.5
        if feature in known:
            share = X[:, [feature]] <= nodes.threshold[node]
        return share * worth(known, left) + (1 - share) * worth(known, right)

    return by_definition(worth, X.shape[1])


def without_record(proto):
    """An export as the releases before contributions wrote it."""
    old = onnx.ModelProto.FromString(proto.SerializeToString())
    (record,) = (each for each in old.metadata_props if each.key == "onnxtransform.contributions")
    old.metadata_props.remove(record)
    for node in old.graph.node:
        for each in [a for a in node.attribute if a.name == "nodes_hitrates"]:
            node.attribute.remove(each)
    return old
