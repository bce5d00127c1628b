"""``plan_`` names what keeps a transformer's layers out of the native step."""

import numpy as np
import pyarrow as pa
import pytest
from onnx import TensorProto

from onnxtransform import MemoryLimitError, OnnxTransformer
from onnxtransform._core.message import Fix, parts_of
from tests.encoder_forms import Convolved
from tests.encoders import DEPTH, HEADS, WIDTH, Encoder
from tests.helpers import assert_close, model, plain_ort, rows_of, weights

IDS = np.random.default_rng(0).integers(50, size=(3, 8))
FEEDS = {"input_ids": IDS, "attention_mask": np.ones_like(IDS)}


def plan_of(proto):
    """Stream the model, check it against plain ONNX Runtime, and give the plan."""
    feeds = {each.name: FEEDS[each.name] for each in proto.graph.input}
    table = pa.table({n: pa.FixedShapeTensorArray.from_numpy_ndarray(x) for n, x in feeds.items()})
    step = OnnxTransformer(proto, backend="stream", layout="nested").fit(table)
    expected = plain_ort(proto, feeds)[0]
    assert_close(np.reshape(step.transform(table)[0].to_pylist(), expected.shape), expected, 1e-4)
    return step.plan_


class Attending(Encoder):
    """Its attention is written out, and a subclass changes one part of it."""

    def heads(self, x):
        split = self.add(
            "Reshape", self._linear(x, WIDTH, WIDTH), self.constant([0, 0, HEADS, DEPTH])
        )
        return self.add("Transpose", split, perm=[0, 2, 1, 3])

    def attend(self, query, key, value):
        scores = self.add("MatMul", query, self.add("Transpose", key, perm=[0, 1, 3, 2]))
        return self.add("MatMul", self.add("Softmax", self.biased(scores, query)), value)

    def biased(self, scores, query):
        return scores

    def _attention(self, x):
        self.attended = self.attend(self.heads(x), self.heads(x), self.heads(x))
        tokens = self.add("Transpose", self.attended, perm=[0, 2, 1, 3])
        return self.add("Reshape", tokens, self.constant([0, 0, WIDTH]))


class RelativelyBiased(Attending):
    def biased(self, scores, query):
        """Each query scores each position, as in DeBERTa."""
        table = self.add("Gather", self.weight(DEPTH, 64), self._positions, axis=1)
        return self.add("Add", scores, self.add("MatMul", query, table))


class Mish(Encoder):
    def _activation(self, x):
        return self.add("Mul", x, self.add("Tanh", self.add("Softplus", x)))


class AlmostGelu(Encoder):
    def _activation(self, x):
        add, c = self.add, self.constant
        curve = add("Erf", add("Div", x, c(1.5)))
        return add("Mul", add("Mul", x, add("Add", curve, c(1.0))), c(0.5))


def test_the_attention_that_the_near_misses_start_from_is_native():
    plan = plan_of(Attending(layers=1).model())
    assert plan.native == {"Layers": 1, "MatMul": 6, "Attention": 1}
    assert (plan.in_ort, plan.not_native) == (0, None)


def test_a_position_bias_that_depends_on_the_queries_is_named():
    encoder = RelativelyBiased(layers=1)
    reason = plan_of(encoder.model()).not_native
    assert (reason.cause, reason.node) == ("form", encoder.attended)
    assert "a bias or a mask that depends on the hidden states" in reason.explanation


@pytest.mark.parametrize(("encoder", "operator"), [(Mish, "Softplus"), (AlmostGelu, "Erf")])
def test_an_unknown_activation_is_traced_back_to_its_first_unknown_node(encoder, operator):
    proto = encoder().model()
    first = next(node for node in proto.graph.node if node.op_type == operator)
    reason = plan_of(proto).not_native
    assert (reason.cause, reason.operator, reason.node) == ("operator", operator, first.output[0])


def test_a_classifiers_softmax_is_not_taken_for_attention():
    text = "(float[N,9] x) => (y) { m = MatMul(x, w) p = Softmax(m) y = ArgMax<axis=1>(p) }"
    step = OnnxTransformer(model(text, w=weights(9, 3))).fit(rows_of(4, 9))
    assert step.plan_.not_native is None


def test_an_unknown_activation_between_quantized_layers_is_blamed_and_they_are_not():
    class Quantized(Encoder):
        def _linear(self, x, depth, width):
            add, c = self.add, self.constant
            values, scale, zero = add("DynamicQuantizeLinear", x, outputs=3)
            weight = c((self._values(depth, width) * 99).astype(np.int8))
            sums = add("Cast", add("MatMulInteger", values, weight, zero), to=TensorProto.FLOAT)
            return add("Mul", sums, add("Mul", scale, c(0.01)))

    table = pa.table({"input_ids": IDS.tolist(), "attention_mask": np.ones_like(IDS).tolist()})
    for layers in (1, 2):
        proto = Quantized(activation="Softplus", layers=layers).model()
        step = OnnxTransformer(proto, backend="stream", layout="nested").fit(table)
        assert step.plan_.not_native.operator == "Softplus"


def test_rows_that_are_too_long_for_one_step_are_the_reason():
    class Wide(Encoder):
        """One step holds the wide matrix and its copy for the nodes that follow."""

        def model(self):
            def end(add, c, x):
                logits = add("MatMul", x, self.weight(WIDTH, 60_000))
                return add("ArgMax", add("Softsign", logits), axis=-1, keepdims=0)

            return super().model(lambda *given: self.add("Cast", end(*given), to=TensorProto.FLOAT))

    table = pa.table({"input_ids": [[1] * 64], "attention_mask": [[1] * 64]})
    step = OnnxTransformer(
        Wide(layers=1).model(), backend="stream", threads=1, memory_limit="40MiB"
    )
    with pytest.raises(MemoryLimitError) as caught:
        step.fit(table)
    (least,) = (part.value for part in parts_of(caught.value.hint) if isinstance(part, Fix))
    plan = step.set_params(memory_limit=least).fit(table).plan_
    assert plan.not_native.cause == "long rows"
    assert "Layers" not in plan.native


@pytest.mark.parametrize(("after", "blamed"), [("Identity", None), ("Softsign", "Softsign")])
def test_a_node_that_another_native_step_takes_is_not_blamed(after, blamed):
    class Positional(Convolved):
        """A large convolution gives the positions, as in wav2vec2."""

        def _attention(self, x):
            add, half = self.add, 2**17 // WIDTH**2 + 1
            signal = add("Transpose", x, perm=[0, 2, 1])
            mixed = add("Conv", signal, self.weight(WIDTH, WIDTH, 2 * half + 1), pads=[half, half])
            x = self._norm(add("Add", x, add("Transpose", mixed, perm=[0, 2, 1])))
            return add(after, super()._attention(x))

    table = pa.table({"x": rows_of(2, 200).tolist()})
    proto = Positional(shape=("N", "T")).model()
    plan = OnnxTransformer(proto, backend="stream", layout="nested").fit(table).plan_
    assert plan.native["Conv1d"] == plan.native["Layers"] == 1
    assert (plan.not_native and plan.not_native.operator) == blamed
