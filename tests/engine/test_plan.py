"""``plan_`` holds facts, and its text is made from them."""

import pytest

from onnxtransform import OnnxTransformer
from tests.helpers import model, rows_of

STUMP = """ai.onnx.ml.TreeEnsembleRegressor<
    n_targets=1, nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], nodes_featureids=[0,0,0],
    nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_values=[0.0,0.0,0.0],
    nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0],
    target_treeids=[0,0], target_nodeids=[1,2], target_ids=[0,0], target_weights=[1.0,2.0]
>(x)"""


def plan_of(nodes, **options):
    proto = model(f"(float[N,2] x) => (float[N,1] y) {{ {nodes} }}")
    return OnnxTransformer(proto, **options).fit(rows_of(20, 2)).plan_


def printed(plan):
    return [" ".join(line.split()) for line in str(plan).splitlines()]


@pytest.mark.parametrize(
    ("nodes", "in_ort", "rest"),
    [(f"y = {STUMP}", 0, "nothing"), (f"t = {STUMP} y = Softplus(t)", 1, "the rest")],
    ids=["trees alone", "trees and ORT"],
)
def test_a_resident_plan_says_that_native_trees_run(nodes, in_ort, rest):
    plan = plan_of(nodes)
    assert (plan.backend, plan.native, plan.in_ort) == ("ort", {"Trees": 1}, in_ort)
    assert f"backend ort (resident), with native Trees and {rest} in ONNX Runtime" in printed(plan)
    assert "ONNX Runtime" not in printed(plan)
    assert ("providers CPUExecutionProvider" in printed(plan)) == bool(in_ort)


def test_a_plan_that_leaves_everything_to_ort_prints_its_facts():
    plan = plan_of(f"y = {STUMP}", backend="ort", threads=2, batch_size=7, memory_limit="200MiB")
    assert (plan.batch_size, plan.threads, plan.memory_limit) == (7, 2, 200 * 2**20)
    assert printed(plan) == [
        *("Plan", "backend ort", "batch size 7 rows, for a table of 20", "threads 2"),
        "memory limit 200.0 MiB",
        *("Inputs", "model input type fed from", "x float32[N, 2] 0, 1"),
        *("Outputs", "output one row columns", "y float32[1] 'y'"),
        *("ONNX Runtime", "providers CPUExecutionProvider", "operators 1 in ORT"),
        f"predicted peak {plan.peak_bytes / 2**20:.1f} MiB",
    ]
