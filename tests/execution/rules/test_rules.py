"""What rules understand, and that a new one needs nothing from the planner or the runtime."""

from dataclasses import dataclass

import numpy as np
import onnx
import pytest

from onnxtransform import OnnxTransformer
from onnxtransform._execution.rule_list import RULES
from onnxtransform._execution.rules.rule import Form, Rule
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._graph.node import Node
from tests.helpers import assert_close, model, plain_ort, rows_of, weights

FORMS = sorted({pair for rule in RULES for pair in rule.forms.items()})


@pytest.mark.parametrize(("operator", "form"), FORMS, ids=[name for name, _ in FORMS])
def test_a_rule_handles_or_declines_each_attribute_and_input(operator, form):
    schemas = [
        schema
        for schema in onnx.defs.get_all_schemas_with_history()
        if schema.name == operator and form.oldest <= schema.since_version <= form.newest
    ]
    assert schemas
    for schema in schemas:
        assert set(schema.attributes) <= {*form.attributes, *form.declines}
        assert {each.name for each in schema.inputs[form.inputs :]} <= set(form.declines)


def test_a_rule_knows_the_operators_at_which_it_ends():
    assert all(set(rule.ends) <= set(rule.forms) for rule in RULES)


@dataclass(frozen=True, eq=False)
class Doubling(NativeStep):
    name = "Doubling"

    node: Node
    inputs: tuple
    outputs: tuple

    def compute(self, loaded, inputs, work):
        return inputs[0] * 2


@pytest.fixture
def doubling(monkeypatch):
    """A rule that is wrong on purpose, so that a result shows whether it was used."""

    def match(node, view):
        return Doubling(node, node.inputs, node.outputs)

    rule = Rule(match, ("LeakyRelu",), {"LeakyRelu": Form(6, 6, 1, declines=("alpha",))}, "time")
    monkeypatch.setattr("onnxtransform._execution.executor.RULES", (*RULES, rule))


def leaky(attributes="", opset=13):
    body = f"a = Abs(x) b = LeakyRelu{attributes}(a) y = Neg(b)"
    return model(f"(float[N,1] x) => (y) {{ {body} }}", opset)


@pytest.mark.parametrize(("backend", "named"), [("auto", "ort"), ("stream", "stream")])
@pytest.mark.parametrize("rows", [1, 200_000])
def test_a_new_rule_and_its_step_are_all_that_it_takes(doubling, backend, named, rows):
    x = np.arange(rows, dtype=np.float32)[:, None]
    step = OnnxTransformer(leaky(), backend=backend).fit(x)
    assert np.array_equal(step.transform(x), -2 * x)
    assert step.backend_ == named
    assert (step.plan_.in_ort, step.plan_.native) == (2, {"Doubling": 1})
    assert ("Doubling", "native") in zip(
        *step.profile(x)[["operator", "kind"]].T.values, strict=True
    )


@pytest.mark.parametrize(
    ("proto", "options", "expected"),
    [
        (leaky("<alpha=0.01>"), {}, -6),
        (leaky("<alpha=0.5>"), {}, -3),
        (leaky(opset=16), {}, -3),
        (leaky(), {"backend": "ort"}, -3),
    ],
    ids=["default attribute", "declined attribute", "newer version", "backend ort"],
)
def test_a_rule_sees_only_what_it_understands(doubling, proto, options, expected):
    assert OnnxTransformer(proto, **options).transform([[3.0]]).tolist() == [[expected]]


SCALER = "ai.onnx.ml.Scaler<offset=[0.1, -7.0, 1e6], scale=[3.3, 0.0, -1e-3]>"


@pytest.mark.parametrize(
    ("body", "native"),
    [
        (f"s = {SCALER}(x) y = MatMul(s, w)", True),
        (f"y = {SCALER}(x)", True),
        (f"n = Neg(x) s = {SCALER}(x) y = Add(n, s)", True),
        (f"n = Neg(x) y = {SCALER}(n)", False),
        ("y = ai.onnx.ml.Scaler<offset=[2.0], scale=[0.3]>(x)", False),
    ],
)
@pytest.mark.parametrize("backend", ["auto", "ort", "stream"])
def test_a_scaler_on_an_input_is_native_and_gives_the_same_bits(body, native, backend):
    proto, x = model(f"(float[N,3] x) => (y) {{ {body} }}", w=weights(3, 2)), rows_of(999, 3)
    x[:3, 1] = np.nan, np.inf, -0.0
    step = OnnxTransformer(proto, backend=backend).fit(x[3:])
    (expected,) = plain_ort(proto, {"x": x})
    if "MatMul" in body:
        assert_close(step.transform(x), expected, 1e-6)
    else:
        np.testing.assert_array_equal(step.transform(x), expected)
    assert ("Scaler" in step.plan_.native) == (native and backend != "ort")
    assert ("native" in set(step.profile(x).kind)) == (native and backend != "ort")
    assert step.backend_ == ("stream" if backend == "stream" else "ort")


def test_a_rule_that_only_saves_memory_leaves_a_resident_model_in_one_session():
    proto = model("(float[N,200] x) => (y) { m = MatMul(x, w) y = Relu(m) }", w=weights(200, 200))
    plans = {
        b: OnnxTransformer(proto, backend=b).fit(rows_of(2, 200)).plan_ for b in ("auto", "stream")
    }
    assert plans["auto"].in_ort == 2
    assert not plans["auto"].native
    assert plans["stream"].native == {"MatMul": 1}
