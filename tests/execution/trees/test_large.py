"""A large forest stays in its file until it is compiled, and is scored inside a memory limit."""

import pickle
import re

import numpy as np
import onnx
import pytest

import onnxtransform
from onnxtransform import MemoryLimitError, OnnxTransformer
from tests import forests
from tests.execution.test_memory_limit import METER, check
from tests.helpers import plain_ort, rows_of, run_python, save


def complete_trees(count, depth, name="TreeEnsembleRegressor", **attributes):
    random, size = np.random.default_rng(0), 2 ** (depth + 1) - 1
    ids, trees = np.tile(np.arange(size), count), np.arange(count).repeat(size)
    leaves, votes = ids >= size // 2, "class" if "Classifier" in name else "target"
    lists = {
        "nodes_treeids": trees,
        "nodes_nodeids": ids,
        "nodes_featureids": random.integers(4, size=len(ids)),
        "nodes_values": random.standard_normal(len(ids)),
        "nodes_truenodeids": np.where(leaves, 0, 2 * ids + 1),
        "nodes_falsenodeids": np.where(leaves, 0, 2 * ids + 2),
        f"{votes}_treeids": trees[leaves],
        f"{votes}_nodeids": ids[leaves],
        f"{votes}_ids": 0 * ids[leaves],
        f"{votes}_weights": random.standard_normal(leaves.sum()),
    }
    proto = forests.ensemble_model(name, attributes)
    node, kinds = proto.graph.node[0], onnx.AttributeProto
    for key, values in lists.items():  # onnx.helper would look at each value
        field, kind = ("floats", kinds.FLOATS) if values.dtype == float else ("ints", kinds.INTS)
        node.attribute.add(name=key, type=kind, **{field: values.tolist()})
    modes = np.where(leaves, b"LEAF", b"BRANCH_LEQ").tolist()
    node.attribute.add(name="nodes_modes", type=kinds.STRINGS, strings=modes)
    return proto


@pytest.fixture(scope="module")
def million_nodes():
    return complete_trees(128, 12, n_targets=2)


@pytest.mark.slow
@pytest.mark.xdist_group("forest")
def test_a_forest_larger_than_the_limit_is_compiled_a_part_at_a_time(tmp_path, million_nodes):
    x = rows_of(3000, 4)
    with pytest.raises(MemoryLimitError) as caught:
        OnnxTransformer(million_nodes, memory_limit="1MiB", threads=2).fit(x)
    least = int(re.search(r"'(\d+)MiB'", str(caught.value))[1])
    assert least < 48
    check(tmp_path, million_nodes, {"x": x}, least)
    tiled = OnnxTransformer(tmp_path / "model.onnx", memory_limit=f"{least}MiB", threads=2)
    assert np.array_equal(tiled.fit_transform(x), OnnxTransformer(million_nodes).fit_transform(x))


@pytest.mark.slow
@pytest.mark.xdist_group("forest")
def test_a_resident_forest_takes_a_fraction_of_what_onnx_runtime_does(tmp_path, million_nodes):
    check(tmp_path, million_nodes, {"x": rows_of(3000, 4)}, 64, backend="ort")
    code = """
import onnxruntime
before = start()
session = onnxruntime.InferenceSession(sys.argv[1])
print(resident() - before)
"""
    assert float(run_python(METER + code, tmp_path / "model.onnx")) > 64


def test_the_tables_come_back_wherever_the_model_is_handed_on(tmp_path):
    proto, x = (
        complete_trees(8, 9, "TreeEnsembleClassifier", classlabels_int64s=[4, 9]),
        rows_of(50, 4),
    )
    proto.graph.node[0].attribute[-3].ints[::2] = [1] * 2048  # so that its labels are rewritten
    path, (positions, scores) = save(proto, tmp_path / "m.onnx"), plain_ort(proto, {"x": x})
    expected = np.column_stack([np.take([4, 9], positions), scores])
    step = OnnxTransformer(path).fit(x)
    compressed = onnxtransform.compress(path, tmp_path / "small.onnx", weights="int8")
    assert onnx.load(compressed).graph.node[0] == proto.graph.node[0]
    exported = onnxtransform.to_onnx(step, x)
    for each in (
        step,
        pickle.loads(pickle.dumps(step)),
        OnnxTransformer(path, backend="ort").fit(x),
    ):
        np.testing.assert_allclose(each.transform(x), expected, atol=1e-6)
    results = plain_ort(exported, {exported.graph.input[0].name: x})
    np.testing.assert_allclose(np.column_stack(results), expected, atol=1e-6)


def test_tables_in_external_data_are_read_too(tmp_path):
    random = np.random.default_rng(0)
    grower = forests.Grower(random, random.random(99), lambda: [(0, random.random())], modes=["LT"])
    proto = forests.regressor([grower.tree(900) for _ in range(3)], dtype=np.float64)
    path, x = (
        save(proto, tmp_path / "m.onnx", location="data", convert_attribute=True),
        grower.rows(50),
    )
    step = OnnxTransformer(path).fit(x)
    assert "Trees" in step.plan_.native
    assert np.array_equal(step.transform(x), plain_ort(proto, {"x": x})[0])
