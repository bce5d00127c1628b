"""Real models, downloaded from Hugging Face. The expected values are sentence-transformers 6.3's."""

import onnx
import pandas as pd
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from onnxtransform import OnnxTransformer, Output, SchemaError, Text, compress
from tests.helpers import assert_close, model

pytestmark = pytest.mark.slow

MINILM = "Xenova/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = ["The cat sat on the mat.", "", "Ünïcödé, 字 and CAPITALS!", "far too long " * 200]
FIRST_VALUES = [
    [0.130237, -0.015773, -0.036717],
    [-0.118838, 0.048299, -0.002548],
    [0.002819, -0.028062, 0.024457],
    [0.052191, -0.030367, 0.032028],
]
PAIRS = [
    ("How many people live in Berlin?", "Berlin has about 3.7 million inhabitants."),
    ("How many people live in Berlin?", "It is known for its museums."),
]
SCORES = [8.77849, -10.51556]


def test_minilm_matches_sentence_transformers(backend):
    step = OnnxTransformer(
        f"hf://{MINILM}/onnx/model.onnx",
        inputs=Text(0, max_length=256),
        outputs=Output("last_hidden_state", pool="mean", apply="normalize"),
        backend=backend,
    )
    with pytest.warns(match="1 text .* truncated to 256"):
        assert_close(step.fit_transform(TEXTS)[:, :3], FIRST_VALUES)


def test_the_name_of_a_conversion_is_enough():
    with pytest.warns(match="1 text .* truncated to 256"):
        assert_close(OnnxTransformer(f"hf://{MINILM}").fit_transform(TEXTS)[:, :3], FIRST_VALUES)


def test_an_int4_copy_of_minilm_needs_no_room_for_onnx_runtime(tmp_path):
    path = compress(f"hf://{MINILM}", tmp_path / "m.onnx", weights="int4")
    ids = {
        "input_ids": [[101, 4937, 102]],
        "attention_mask": [[1] * 3],
        "token_type_ids": [[0] * 3],
    }
    pooled = Output("last_hidden_state", pool="mean")
    step = OnnxTransformer(path, outputs=pooled, memory_limit="28MiB")
    assert step.fit_transform(pd.DataFrame(ids)).shape == (1, 384)


def test_a_mistyped_tensor_suggests_the_nearest():
    with pytest.raises(SchemaError, match=r"did you mean '/encoder/layer\.5/output/Add_output_0'"):
        OnnxTransformer(
            f"hf://{MINILM}/onnx/model.onnx", outputs="encoder/layer.5/output/Add_output0"
        ).fit(TEXTS)


@pytest.fixture(scope="module")
def reranker():
    """The cross-encoder has MiniLM's architecture, so its weights go into that graph."""
    weights = load_file(hf_hub_download(RERANKER, "model.safetensors"))
    proto = onnx.load_from_string(open(hf_hub_download(MINILM, "onnx/model.onnx"), "rb").read())  # noqa: SIM115
    products = {node.input[1]: node.name for node in proto.graph.node if node.op_type == "MatMul"}
    for tensor in proto.graph.initializer:
        if module := products.get(tensor.name):
            tensor.raw_data = weights[
                f"bert{module.replace('/', '.').replace('MatMul', 'weight')}"
            ].T.tobytes()
        elif f"bert.{tensor.name}" in weights:
            tensor.raw_data = weights[f"bert.{tensor.name}"].tobytes()
    head = model(
        "(last_hidden_state) => (float[N,1] score) { cls = Gather<axis=1>(last_hidden_state, zero) d = Gemm<transB=1>(cls, w, b) t = Tanh(d) score = Gemm<transB=1>(t, v, c) }",
        zero=0,
        w=weights["bert.pooler.dense.weight"],
        b=weights["bert.pooler.dense.bias"],
        v=weights["classifier.weight"],
        c=weights["classifier.bias"],
    ).graph
    head.ClearField("input")
    proto.graph.ClearField("output")
    proto.graph.MergeFrom(head)
    return proto


def test_a_pair_goes_through_a_cross_encoder(reranker, backend):
    step = OnnxTransformer(reranker, inputs=Text([0, 1], tokenizer=RERANKER), backend=backend)
    assert_close(step.fit_transform(PAIRS)[:, 0], SCORES)
