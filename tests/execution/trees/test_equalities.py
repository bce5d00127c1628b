"""Equalities in a row keep their own rules for missing values, which ONNX Runtime would merge."""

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
    found = OnnxTransformer(proto, backend=backend).fit_transform(X.astype(dtype))
    assert found.tolist() == [forests.slow_sum(trees, row, 1).tolist() for row in X]


def test_so_it_does_in_an_ensemble_that_stays_in_its_file(tmp_path):
    trees = [chain("EQ", (True, False), true_children("leaves")) for _ in range(1500)]
    path = tmp_path / "forest.onnx"
    path.write_bytes(forests.regressor(trees, width=2).SerializeToString())
    step = OnnxTransformer(path)
    found = step.fit_transform(np.float32([[np.nan, 0], [2, 0], [3, 0]]))
    assert found.ravel().tolist() == [1500, 1500, 150_000]
    assert stored_range(step._engine().prepared.graph.nodes[0].proto)
