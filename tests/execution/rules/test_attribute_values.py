"""Whatever an attribute's value, a native step equals ONNX Runtime or leaves the node to it."""

import numpy as np
import onnx
import pandas as pd
import pytest

from onnxtransform import OnnxTransformer, OnnxTransformError
from onnxtransform._execution.rule_list import RULES
from onnxtransform._execution.rules import attribute_values
from onnxtransform._execution.transformer.patterns import table as patterns
from onnxtransform._graph import numpy_operators
from tests.helpers import model, plain_ort, rows_of, weights

LOWEST = float(np.finfo("f").min)
SWITCH, FLOAT = (-1, 0, 1, 2), (-0.5, 0.0, 0.5, np.inf, np.nan)
FILLS = (-np.inf, LOWEST, -1e9, -1e4, -3.0, 0.0, 5.0)
X = rows_of(4, 5, 32)
KEYS = np.array([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1], [1, 1, 0, 0, 0], [1, 0, 1, 0, 1]], np.int32)
ANGLES = np.outer(np.arange(9), 0.7 ** np.arange(8)).astype("f")
CONSTANTS = {
    "gain": 1 + weights(32),
    "w": weights(32, 32),
    "qkv": weights(32, 96),
    "qkv8": (weights(32, 96) * 100).astype(np.int8),
    "bias": weights(96),
    "unit": np.float32(0.01),
    "nibbles": np.random.default_rng(0).integers(0, 256, (32, 1, 16), np.uint8),
    "scales": weights(32),
    "cos": np.cos(ANGLES),
    "sin": np.sin(ANGLES),
    "zero": np.array([0]),
    "one": np.array([1]),
    "flat": np.array([-1, 32]),
    "column": np.array([-1, 1, 1]),
    "table": weights(9, 32),
    "total": np.int32(5),
}
POSITIONS = "p = Cast<to=7>(keys) "
GROUPED = (
    "m = ReduceMax<keepdims=0>(keys, one) c = CastLike(one, m) t = Sub(total, c) last = Mul(m, t) "
    "y, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2, do_rotary=1>"
    '(h, h, h, "", "", last, total, cos, sin)'
)
EMBEDDED = (
    'e, m = com.microsoft.EmbedLayerNormalization(keys, "", table, table, "", gain, gain) '
    "y = Attention<q_num_heads=2, kv_num_heads=2>(e, e, e)"
)
MASKED = {
    "ms.Attention": "y = com.microsoft.Attention<num_heads=2>(h, qkv, bias, keys)",
    "ms.MultiHeadAttention": "y = com.microsoft.MultiHeadAttention<num_heads=2>(h, h, h, bias, keys)",
}
HEADS = {"unidirectional": SWITCH, "scale": FLOAT, "mask_filter_value": FILLS, "num_heads": (1, 3)}
ROTARY = {"interleaved": SWITCH, "rotary_embedding_dim": (-2, 0, 8, 16), "num_heads": (-2, 0, 1)}
NORM = {"epsilon": FLOAT, "stash_type": (0, 1, 10, 11, 16), "axis": (-2, 2, 3)}
CASES = {
    "ms.Attention": (
        MASKED["ms.Attention"],
        {**HEADS, "do_rotary": SWITCH, "past_present_share_buffer": SWITCH},
    ),
    "ms.MultiHeadAttention": (MASKED["ms.MultiHeadAttention"], HEADS),
    "ms.GroupQueryAttention": (
        GROUPED,
        {
            **dict.fromkeys(["do_rotary", "rotary_interleaved", "smooth_softmax"], SWITCH),
            "local_window_size": (-2, -1, 0, 1, 2, 2**40),
            "scale": FLOAT,
            "softcap": FLOAT,
        },
    ),
    "Attention": (
        "y = Attention<q_num_heads=2, kv_num_heads=2>(h, h, h)",
        {"is_causal": SWITCH, "scale": FLOAT},
    ),
    "RotaryEmbedding": (POSITIONS + "y = RotaryEmbedding<num_heads=2>(h, cos, sin, p)", ROTARY),
    "ms.RotaryEmbedding": (
        POSITIONS + "y = com.microsoft.RotaryEmbedding<num_heads=2>(h, p, cos, sin)",
        {**ROTARY, "scale": FLOAT, "is_packed_batching": SWITCH},
    ),
    "LayerNormalization": ("y = LayerNormalization(h, gain)", NORM),
    "RMSNormalization": ("y = RMSNormalization(h, gain)", NORM),
    "ms.SkipLayerNormalization": (
        "y = com.microsoft.SkipLayerNormalization(h, h, gain)",
        {"epsilon": FLOAT},
    ),
    "ms.QuickGelu": ("y = com.microsoft.QuickGelu(h)", {"alpha": FLOAT}),
    "Gelu": ("y = Gelu(h)", {"approximate": ("none", "tanh", "other")}),
    "Gemm": (
        "f = Reshape(h, flat) g = Gemm(f, w, gain) s = Shape(x) y = Reshape(g, s)",
        {"transB": SWITCH, "alpha": FLOAT, "beta": FLOAT},
    ),
    "ms.FusedMatMul": (
        "y = com.microsoft.FusedMatMul<alpha=0.5>(h, w)",
        {"transB": SWITCH, "alpha": FLOAT},
    ),
    "Reshape": ("s = Shape(x) y = Reshape(h, s)", {"allowzero": SWITCH}),
    "ms.MatMulNBits": (
        "y = com.microsoft.MatMulNBits<K=32, N=32, bits=4, block_size=32>(h, nibbles, scales)",
        {"accuracy_level": (-1, 0, 1, 2, 3), "bits": (2, 4, 5), "block_size": (16, 32)},
    ),
    "ReduceSum": (
        "k = Cast<to=1>(keys) r = ReduceSum(k, one) u = Reshape(r, column) y = Mul(h, u)",
        {"keepdims": SWITCH, "noop_with_empty_axes": SWITCH},
    ),
    "ms.EmbedLayerNormalization": (
        EMBEDDED,
        {"epsilon": FLOAT, "mask_index_type": SWITCH},
    ),
    "LpNormalization": ("r = LpNormalization(gain) y = Add(h, r)", {"p": (0, 1, 2, 3)}),
    "Trilu": (
        "t = Trilu(w) r = ReduceSum(t, zero) y = Add(h, r)",
        {"upper": SWITCH},
    ),
}


def layers(body, operator="", **attributes):
    """``body`` makes y of h, which is native. The last node of ``operator`` gets the attributes."""
    start = "n = LayerNormalization(x, gain) a = MatMul(n, w) h = Attention<q_num_heads=2, kv_num_heads=2>(a, a, a)"
    start *= "(h," in body or "(h)" in body
    text = f"(float[N,T,32] x, int32[N,T] keys) => (y) {{ {start} {body} }}"
    proto = model(text, 23, **CONSTANTS)
    for name, value in attributes.items():
        node = [n for n in proto.graph.node if n.op_type == operator.removeprefix("ms.")][-1]
        kept = [each for each in node.attribute if each.name != name]
        del node.attribute[:]
        node.attribute.extend([*kept, onnx.helper.make_attribute(name, value)])
    return proto


def outcome(proto, keys=KEYS):
    """Hold the streamed model to ONNX Runtime, and say whether all of it ran natively."""
    table = {"x": list(X), "keys": list(keys)}
    step = OnnxTransformer(proto, backend="stream", layout="nested", mix_rows=True)
    try:
        (expected,) = plain_ort(proto, {"x": X, "keys": keys})
    except Exception:  # ONNX Runtime's errors have no base class of their own
        with pytest.raises(OnnxTransformError):
            step.fit_transform(pd.DataFrame(table))
        return False
    result = np.array([*step.fit_transform(pd.DataFrame(table)).iloc[:, 0]], float)
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4)
    return not step.plan_.in_ort


def test_each_attribute_that_a_rule_reads_has_its_values_listed():
    forms = [form.attributes for r in RULES for form in (*r.forms.values(), *r.contrib.values())]
    forms += [
        *(names for names, _ in patterns._PATTERNS.values()),
        *numpy_operators.ATTRIBUTES.values(),
    ]
    names = {name for attributes in forms for name in attributes}
    assert [
        n for n in names if (n in attribute_values.TESTS) == attribute_values.takes_any_value(n)
    ] == []


@pytest.mark.parametrize("operator", CASES)
def test_the_plain_form_is_native(operator):
    assert outcome(layers(CASES[operator][0]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("operator", "name", "value"),
    [(op, n, v) for op, (_, walks) in CASES.items() for n, values in walks.items() for v in values],
)
def test_each_value_of_each_attribute(operator, name, value):
    outcome(layers(CASES[operator][0], operator, **{name: value}))


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("operator", MASKED)
@pytest.mark.parametrize(
    "keys", [KEYS, KEYS * [[1], [1], [0], [1]], KEYS * 3 - 1], ids=["some", "none", "odd"]
)
def test_queries_that_see_only_padding(operator, causal, fill, keys):
    outcome(
        layers(MASKED[operator], operator, unidirectional=causal, mask_filter_value=fill),
        keys.astype("i"),
    )


@pytest.mark.parametrize("length", [-1, 0, 3, 6])
@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("operator", MASKED)
def test_lengths_in_place_of_a_mask(operator, causal, length):
    body = "n1 = ReduceMin<keepdims=0>(keys, one) " + MASKED[operator].replace("keys", "n1")
    outcome(layers(body, operator, unidirectional=causal), np.full_like(KEYS, length))


@pytest.mark.parametrize("position", [-10, -1, 8, 9])
@pytest.mark.parametrize(
    "operator", ["RotaryEmbedding", "ms.RotaryEmbedding", "ms.EmbedLayerNormalization"]
)
def test_positions_and_ids_outside_their_tables(operator, position):
    outcome(layers(CASES[operator][0]), np.where(KEYS, KEYS, position))
