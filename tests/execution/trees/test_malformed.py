"""Malformed ensembles are refused on every backend, and odd ones are left to ONNX Runtime."""

import numpy as np
import onnx
import pandas as pd
import pytest

from onnxtransform import ExecutionError, ModelError, OnnxTransformer
from tests import forests
from tests.forests import Branch, Leaf
from tests.helpers import plain_ort, rows_of

X = rows_of(20, 4)


def tree():
    inner = Branch(1, "LT", 0.5, False, Leaf([(0, 1)]), Leaf([(1, 2)]))
    return Branch(0, "LEQ", 0.0, False, inner, Leaf([(1, 3)]))


def changed(operator, copies=1, **changes):
    """In the lists, the first tree's nodes 0 and 1 are its branches."""
    trees = [tree() for _ in range(copies)]
    lists = operator != "TreeEnsemble"
    attributes = (
        forests.list_attributes(trees, "target") if lists else forests.table_attributes(trees)
    )
    for name, (place, value) in changes.items():
        values = attributes[name] = list(attributes[name])
        values[place : place + 1] = [] if value is None else [value]
    return forests.ensemble_model(operator, {**attributes, "n_targets": 2})


@pytest.mark.parametrize("copies", [1, 900], ids=["small", "left in the file"])
@pytest.mark.parametrize("backend", ["auto", "ort", "stream"])
@pytest.mark.parametrize(
    ("operator", "changes", "problem"),
    [
        ("Regressor", {"nodes_truenodeids": (1, 0)}, "cycle"),
        ("Regressor", {"nodes_falsenodeids": (1, 1)}, "cycle"),
        ("Regressor", {"nodes_truenodeids": (0, 5)}, "child 5 is out of range"),
        ("Regressor", {"nodes_falsenodeids": (0, -1)}, "child -1 is out of range"),
        ("Regressor", {"nodes_featureids": (1, 4)}, "feature 4, which is out of range"),
        ("Regressor", {"nodes_featureids": (1, -2)}, "feature -2 is out of range"),
        ("Regressor", {"nodes_featureids": (1, 2**40)}, "is out of range"),
        ("Regressor", {"nodes_nodeids": (3, 2)}, "share an id"),
        ("Regressor", {"nodes_modes": (0, "BRANCH")}, "unknown mode"),
        ("Regressor", {"nodes_values": (0, None)}, "differ in length"),
        ("Regressor", {"target_ids": (0, 2)}, "target 2 is out of range"),
        ("Regressor", {"target_nodeids": (0, 9)}, "node 9 is out of range"),
        ("Regressor", {"target_treeids": (0, -7)}, "belongs to no tree"),
        ("", {"nodes_trueleafs": (1, 0), "nodes_truenodeids": (1, 0)}, "cycle"),
        ("", {"nodes_truenodeids": (0, 10**6)}, "child 1000000 is out of range"),
        ("", {"nodes_truenodeids": (1, 10**6)}, "leaf 1000000 is out of range"),
        ("", {"tree_roots": (0, -1)}, "root -1 is out of range"),
        ("", {"nodes_featureids": (0, 7)}, "feature 7, which is out of range"),
        ("", {"leaf_targetids": (0, None)}, "differ in length"),
    ],
)
def test_a_malformed_ensemble_is_a_model_error(operator, changes, problem, backend, copies):
    proto = changed(f"TreeEnsemble{operator}", copies, **changes)
    with pytest.raises(ModelError, match=f"'trees'.*{problem}"):
        OnnxTransformer(proto, backend=backend).fit(X)


def test_a_cycle_inside_a_subgraph_is_found_too():
    proto = changed("TreeEnsembleRegressor", nodes_truenodeids=(1, 0))
    body = onnx.helper.make_graph(proto.graph.node, "body", [], proto.graph.output)
    proto.graph.node[0].CopyFrom(
        onnx.helper.make_node("If", ["c"], ["z"], then_branch=body, else_branch=body)
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array(True), "c"))
    proto.graph.output[0].name = "z"
    with pytest.raises(ModelError, match="cycle"):
        OnnxTransformer(proto).fit(X)


def test_a_row_that_is_too_short_is_named():
    proto = forests.regressor([tree()], 2, width=None)
    step = OnnxTransformer(proto).fit(table := pd.DataFrame({"x": [[1.0, 2.0], [3.0, 4.0, 5.0]]}))
    assert "Trees" in step.plan_.native
    assert np.asarray(step.transform(table)["y_1"]).tolist() == [3, 3]
    with pytest.raises(ExecutionError, match=r"row 1.*column that its input does not have"):
        step.transform(pd.DataFrame({"x": [[1.0, 2.0], [3.0]]}))


def chain_that_disagrees_on_nan(second=None):
    inside = Leaf([(0, 1)])
    rest = Branch(0, "EQ", 2, True, second or inside, Leaf([(0, 2)]))
    return [Branch(0, "EQ", 1, False, inside, rest)]


@pytest.mark.parametrize(
    "second", [Leaf([(0, 5)]), Branch(1, "LT", 0, True, Leaf([(0, 5)]), Leaf([(0, 1)]))]
)
def test_equalities_with_other_true_children_are_no_chain(second):
    proto = forests.regressor(chain_that_disagrees_on_nan(second))
    x = np.float32([[np.nan] * 4, [1] * 4, [3] * 4])
    step = OnnxTransformer(proto).fit(x)
    assert "Trees" in step.plan_.native
    assert step.transform(x).tolist() == plain_ort(proto, {"x": x})[0].tolist() == [[5], [1], [2]]


@pytest.mark.parametrize(
    "proto",
    [
        forests.regressor(
            [Branch(0, "LT", 0, False, Leaf([(0, np.inf)]), Leaf([(0, 1)]))],
            aggregate_function="MIN",
        ),
        changed("TreeEnsembleRegressor", target_nodeids=(0, 1)),
    ],
    ids=["infinite weight", "weight on a branch"],
)
def test_an_odd_ensemble_gets_the_result_of_onnx_runtime(proto):
    x = np.concatenate([X, np.float32([[np.nan] * 4, [1] * 4, [2] * 4])])
    step = OnnxTransformer(proto).fit(x)
    assert not step.plan_.native
    assert np.array_equal(step.transform(x), plain_ort(proto, {"x": x})[0])
