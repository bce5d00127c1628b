"""Decoders score a table with no binding by hand."""

import pickle

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper

from onnxtransform import Constant, OnnxTransformer, Output, SchemaError, Text
from tests.decoders import Decoder
from tests.encoders import Encoder, with_vocabulary
from tests.helpers import assert_close, identity, plain_ort
from tests.text_models import WORDS, tokenizer_json

TEXTS = pd.DataFrame({"text": ["a b c", "h", "d d e f g a b c h h a", "c b", "e f g"]})
IDS = [[WORDS.index(word) for word in text.split()] for text in TEXTS.text]


def saved(folder, **options):
    path = Decoder(**options).save(folder / "model.onnx")
    (folder / "tokenizer.json").write_text(tokenizer_json(special=False))
    return path


def logits_of(path, ids, mask=None):
    empty = np.zeros((len(ids), 2, 0, 16), np.float32)
    caches = {f"past_key_values.{i}.{part}": empty for i in (0, 1) for part in ("key", "value")}
    feeds = {
        "input_ids": np.array(ids),
        "attention_mask": np.ones_like(ids) if mask is None else mask,
    }
    return plain_ort(str(path), feeds | caches)[0]


@pytest.mark.parametrize("backend", ["stream", "ort"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bits": 8, "block": 16},
        {"attention": {"local_window_size": 3, "scale": 0.4}},
        {"attention": {"rotary_interleaved": 1}},
    ],
    ids=str,
)
def test_words_are_compared_after_the_last_token(tmp_path, options, backend):
    path, output = saved(tmp_path, **options), Output("logits", pool="last", take=["b", "h", 0])
    step = OnnxTransformer(path, inputs=Text("text"), outputs=output, backend=backend).fit(TEXTS)
    assert bool(step.plan_.in_ort) == (backend == "ort")
    result = pickle.loads(pickle.dumps(step)).transform(TEXTS)
    assert list(result) == ["logits_b", "logits_h", "logits_0"]
    assert_close(result, [logits_of(path, [ids])[0, -1, [5, 11, 0]] for ids in IDS], 1e-5)


def test_padding_from_the_table_gets_the_values_of_ort(tmp_path):
    path, ids = saved(tmp_path), np.arange(24).reshape(3, 8)
    mask = (np.arange(8) < [[8], [3], [5]]).astype(int)
    table = pd.DataFrame({"input_ids": list(ids), "attention_mask": list(mask)})
    result = OnnxTransformer(path, backend="stream").fit_transform(table)
    assert list(result) == ["logits"]
    assert_close(np.stack(result.logits), logits_of(path, ids, mask), 1e-5)


def test_the_new_cache_is_computed_when_it_is_named(tmp_path):
    outputs = {"key": "present.1.key", "last": Output("logits", pool="last", take=[1])}
    options = {"inputs": Text("text"), "outputs": outputs, "layout": "nested"}
    ours, theirs = (
        OnnxTransformer(saved(tmp_path), backend=backend, **options).fit_transform(TEXTS)
        for backend in ("stream", "ort")
    )
    assert [each.shape for each in ours.key] == [(2, len(ids), 16) for ids in IDS]
    for name in outputs:
        assert_close(ours[name][2], theirs[name][2], 1e-5)


def test_a_cache_of_ones_own_is_used(tmp_path):
    path, past = saved(tmp_path, attention={"softcap": 0.0}), np.zeros((2, 0, 16), np.float32)
    caches = {
        f"past_key_values.{i}.{part}": Constant(past, row_axis=0)
        for i in (0, 1)
        for part in ("key", "value")
    }
    step = OnnxTransformer(path, inputs={"input_ids": Text("text"), **caches}, layout="nested")
    assert list(step.fit_transform(TEXTS))[:2] == ["logits", "present.0.key"]


def test_an_attention_that_we_decline_leaves_the_weights_streaming(tmp_path):
    path = saved(tmp_path, attention={"softcap": 5.0})
    output = Output("logits", pool="last", take=[1, 2])
    step = OnnxTransformer(path, inputs=Text("text"), outputs=output, backend="stream").fit(TEXTS)
    assert step.plan_.not_native.cause == "attribute"
    assert "softcap=5" in step.plan_.not_native.explanation
    assert_close(step.transform(TEXTS), [logits_of(path, [ids])[0, -1, 1:3] for ids in IDS], 1e-5)


def merged(proto):
    """As Optimum merges a decoder with the one that takes a cache."""
    graph, declare = proto.graph, helper.make_tensor_value_info
    graph.node[-1].output[0] = "fresh"
    fresh = helper.make_graph(graph.node, "fresh", [], [declare("fresh", TensorProto.FLOAT, None)])
    negated = [helper.make_node("Neg", ["past_key_values.0.key"], ["cached"])]
    cached = helper.make_graph(negated, "cached", [], [declare("cached", TensorProto.FLOAT, None)])
    fresh.initializer.extend(graph.initializer[1::2])
    del graph.initializer[1::2], graph.node[:]
    graph.node.append(
        helper.make_node("If", ["use_cache_branch"], ["y"], then_branch=cached, else_branch=fresh)
    )
    graph.input.append(declare("past_key_values.0.key", TensorProto.FLOAT, ["N", 4, "P", 12]))
    graph.input.append(declare("use_cache_branch", TensorProto.BOOL, [1]))
    return proto


@pytest.mark.parametrize("backend", ["stream", "ort"])
def test_the_weights_of_a_merged_decoder_stream(tmp_path, backend):
    plain = with_vocabulary(Encoder(causal=True))
    onnx.save(merged(with_vocabulary(Encoder(causal=True))), path := tmp_path / "model.onnx")
    (tmp_path / "tokenizer.json").write_text(tokenizer_json(special=False))
    output = Output("y", pool="last")
    step = OnnxTransformer(path, inputs=Text("text"), outputs=output, backend=backend).fit(TEXTS)
    assert bool(step.plan_.in_ort) == (backend == "ort")
    feeds = ({"input_ids": np.array([x]), "attention_mask": np.ones((1, len(x)), int)} for x in IDS)
    expected = [plain_ort(plain, each)[0][0, -1] for each in feeds]
    assert_close(pickle.loads(pickle.dumps(step)).transform(TEXTS), expected, 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"take": ["a b"]}, "the word 'a b', which is 2 tokens"),
        ({"take": ["zebra"]}, "the word 'zebra', which is 0 tokens"),
        ({"take": [100]}, "take has 100, but the last axis of 'logits' has 100 positions"),
        ({"take": [1.0]}, "take has 1.0"),
        ({"take": "a"}, "take='a' is not valid"),
        ({"take": []}, r"take=\[\] is not valid"),
        ({"take": [1], "apply": "softmax"}, "does not hold several values"),
        ({"pool": "log_likelihood", "take": [1]}, "no fixed size to take from"),
    ],
)
def test_what_cannot_be_taken_is_named(tmp_path, options, message):
    output = Output("logits", **{"pool": "last", **options})
    with pytest.raises(SchemaError, match=message):
        OnnxTransformer(saved(tmp_path), inputs=Text("text"), outputs=output).fit(TEXTS)


def test_take_and_log_softmax_on_any_model():
    rows, proto = np.array([[1, 2, 3], [0, 0, 0]], np.float32), identity("float[N,3]")
    result = OnnxTransformer(proto, outputs=Output("y", take=[2, 0], apply="log_softmax"))
    expected = np.log([[1 / (1 + np.e**-2), 1 / (1 + np.e**2)], [0.5, 0.5]])
    assert_close(result.fit_transform(rows), expected, 1e-6)
    with pytest.raises(SchemaError, match="no single Text feeds that output"):
        OnnxTransformer(proto, outputs=Output("y", take=["a"])).fit(rows)
    with pytest.raises(SchemaError, match=r"needs logits of shape \[rows, tokens, vocabulary\]"):
        output = Output("y", pool="log_likelihood")
        OnnxTransformer(identity("float[N,2,3]"), outputs=output).fit(np.ones((2, 2, 3), "f"))
