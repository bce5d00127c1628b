"""Equalities in a row that differ stay apart, although ONNX Runtime would merge them."""

import numpy as np
import pytest

from onnxtransform import OnnxTransformer
from onnxtransform._model.ensembles import stored_range
from tests import forests
from tests.forests import Branch, Leaf

X = np.array([[first, second] for first in (np.nan, -np.inf, 0, 1, 2, 3, 4) for second in (-1, 1)])


def chain(mode, rules, true_child):
    node = Leaf([(0, 100)])
    for value, missing in enumerate(rules, 1):
        node = Branch(0, mode, [value] if mode == "MEMBER" else value, missing, true_child(), node)
    return node


def true_children(kind):
    def branch():
        return Branch(1, "LT", 0, False, Leaf([(0, 1)]), Leaf([(0, 2)]))

    shared = Leaf([(0, 1)])
    return {"leaves": lambda: Leaf([(0, 1)]), "branches": branch, "shared": lambda: shared}[kind]


@pytest.mark.parametrize("backend", ["auto", "ort"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["leaves", "branches", "shared"])
@pytest.mark.parametrize("form", ["lists", "tables", "sets"])
def test_a_missing_value_passes_a_later_equality(backend, dtype, kind, form):
    rules = [(True, False), (False, True), (True, False, False), (True, False, True, False)]
    mode = "MEMBER" if form == "sets" else "EQ"
    trees = [chain(mode, each, true_children(kind)) for each in rules]
    if form == "lists":
        proto = forests.regressor(trees, dtype=dtype, width=2)
    else:
        attributes = {**forests.table_attributes(trees, dtype), "n_targets": 1}
        proto = forests.ensemble_model("TreeEnsemble", attributes, dtype, width=2)
    step = OnnxTransformer(proto, backend=backend)
    found = step.fit_transform(X.astype(dtype))
    assert ("Trees" in step.plan_.native) == (backend == "auto")
    assert found.tolist() == [forests.slow_sum(trees, row, 1).tolist() for row in X]


@pytest.mark.parametrize("backend", ["auto", "ort"])
@pytest.mark.parametrize(
    ("one", "other"),
    [
        [Branch(1, "LT", 0, rule, Leaf([(0, 1)]), Leaf([(0, 2)])) for rule in (True, False)],
        [Leaf([(0, 1), (1, 3)]), Leaf([(0, 1), (1, 5)])],
        [Leaf([(0, 1)]), Leaf([(1, 1)])],
    ],
    ids=["rule for missing values", "second weight", "target"],
)
def test_true_children_that_only_look_alike_stay_apart(backend, one, other):
    trees = [Branch(0, "EQ", 1, False, one, Branch(0, "EQ", 2, False, other, Leaf([(0, 9)])))]
    x = np.float32([[1, np.nan], [2, np.nan], [3, np.nan]])
    found = OnnxTransformer(forests.regressor(trees, 2, width=2), backend=backend).fit_transform(x)
    assert found.tolist() == [forests.slow_sum(trees, row, 2).tolist() for row in x]


@pytest.mark.parametrize("backend", ["auto", "ort"])
def test_random_trees_of_equalities_follow_the_specification(backend):
    random = np.random.default_rng(0)

    def tree(leaves):
        if leaves == 1:
            return Leaf([(int(random.integers(2)), int(random.integers(1, 3)))])
        feature, value, missing, left = random.integers([2, 4, 2, min(leaves - 1, 2)]).tolist()
        return Branch(feature, "EQ", value, bool(missing), tree(left + 1), tree(leaves - left - 1))

    trees = [tree(12) for _ in range(60)]
    x = random.choice(np.float32([0, 1, 2, 3, 4, np.nan]), (100, 2))
    found = OnnxTransformer(forests.regressor(trees, 2, width=2), backend=backend).fit_transform(x)
    assert found.tolist() == [forests.slow_sum(trees, row, 2).tolist() for row in x]


def test_they_stay_apart_in_an_ensemble_that_stays_in_its_file(tmp_path):
    trees = [chain("EQ", (True, False), true_children("leaves")) for _ in range(1500)]
    path = tmp_path / "forest.onnx"
    path.write_bytes(forests.regressor(trees, width=2).SerializeToString())
    step = OnnxTransformer(path, backend="ort")
    found = step.fit_transform(np.float32([[np.nan, 0], [2, 0], [3, 0]]))
    assert found.ravel().tolist() == [1500, 1500, 150_000]
    assert stored_range(step._engine().prepared.graph.nodes[0].proto)
