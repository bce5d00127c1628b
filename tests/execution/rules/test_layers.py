"""A transformer's layers as one native step, against ONNX Runtime."""

import pickle
import re

import numpy as np
import onnx
import pyarrow as pa
import pytest

from onnxtransform import ExecutionError, Input, OnnxTransformer, Output
from onnxtransform._core.batch_shape import BatchShape
from tests.encoders import VOCABULARY, WIDTH, Encoder, with_vocabulary
from tests.helpers import assert_close, plain_ort

LENGTHS = [9, 40, 1, 17, 33, 2, 16]
IDS = [np.random.default_rng(n).integers(VOCABULARY, size=n).tolist() for n in LENGTHS]
RAGGED = pa.table({"ids": IDS})
PADDED = {"input_ids": Input("ids", pad=0, mask="attention_mask")}


def scored(proto, output="y", table=RAGGED, inputs=PADDED, **options):
    options = {"backend": "stream", "layout": "nested", **options}
    step = OnnxTransformer(proto, inputs=inputs, outputs={"y": output}, **options).fit(table)
    return step, [np.array(cell, float) for cell in step.transform(table).column(0).to_pylist()]


def alone(proto):
    """Each row through plain ONNX Runtime."""
    feeds = ({"input_ids": np.array([x]), "attention_mask": np.ones((1, len(x)), int)} for x in IDS)
    return [plain_ort(proto, each)[0][0] for each in feeds]


def assert_rows_close(results, expected, share=1e-5):
    assert [np.shape(each) for each in results] == [np.shape(each) for each in expected]
    assert_close(*(np.concatenate([*map(np.ravel, each)]) for each in (results, expected)), share)


def is_all_native(step):
    return "Layers" in step.plan_.native and not step.plan_.in_ort


@pytest.mark.parametrize(
    "options",
    [
        {},
        *({"norm": each} for each in ("written out", "RMS", "RMS written out", "skip")),
        *({"activation": each} for each in ("tanh", "gated", "Relu", "Gelu", "Tanh", "Sigmoid")),
        *({"activation": f"ms.{each}"} for each in ("BiasGelu", "FastGelu", "Gelu", "QuickGelu")),
        *({"linear": each} for each in ("Gemm", "float16")),
        *({"rotary": each} for each in ("written out", "whole", "partial", "interleaved", "ms")),
        *(
            {"attention": each, "causal": causal}
            for each in ("biased", "Attention", "ms.Attention", "ms.MultiHeadAttention")
            for causal in (False, True)
        ),
        {"groups": 2, "causal": True, "rotary": "written out"},
        {"groups": 1, "attention": "Attention"},
    ],
    ids=str,
)
def test_each_form_of_each_part(options):
    proto = Encoder(**options).model()
    expected = alone(proto)
    step, results = scored(proto)
    assert is_all_native(step)
    assert_rows_close(results, expected)
    assert_rows_close(scored(proto, Output("y", pool="last"))[1], [each[-1] for each in expected])


@pytest.mark.parametrize("limit", [None, "20MiB"])
@pytest.mark.parametrize(
    ("pool", "reduce"),
    [("mean", np.mean), ("max", np.max), ("first", lambda x, axis: x[0])],
)
def test_pooling_leaves_out_the_padding(pool, reduce, limit):
    proto = Encoder().model()
    step, results = scored(proto, Output("y", pool=pool, apply="normalize"), memory_limit=limit)
    pooled = [reduce(each, axis=0) for each in alone(proto)]
    assert is_all_native(step)
    assert_rows_close(results, [each / np.linalg.norm(each) for each in pooled])


def layout_of(step):
    shape = BatchShape.from_plain(step._schema.sample[0])
    (layers,) = step._engine().executor.plan(shape, 1).program.steps
    return layers.layout


def test_after_the_last_keys_and_values_one_token_is_computed():
    first = Encoder().model(lambda add, c, x: add("Gather", x, c(0), axis=1))
    for step, _ in scored(first), scored(Encoder().model(), Output("y", pool="last")):
        assert (
            sorted(m.per_token for m in layout_of(step).computed if m.linear)
            == [False] * 4 + [True] * 8
        )


@pytest.mark.parametrize("pool", ["first", "last", "mean", "max"])
def test_a_row_without_tokens_pools_to_nan(pool):
    table = pa.table({"ids": [[3, 4], [], [5]]})
    ours, theirs = (
        scored(Encoder().model(), Output("y", pool=pool), table.take([0, 2]), backend=backend)[0]
        for backend in ("stream", "ort")
    )
    results = [np.array(each.transform(table).column(0).to_pylist()) for each in (ours, theirs)]
    assert np.isnan(results[0][1]).all()
    assert_close(*results)


def test_a_mask_from_the_table_is_followed_wherever_its_zeros_are():
    random, proto = np.random.default_rng(0), Encoder(causal=True).model()
    feeds = {"input_ids": random.integers(VOCABULARY, size=(6, 20))}
    feeds["attention_mask"] = (random.random((6, 20)) < 0.7) | (np.arange(20) == 0)
    feeds["attention_mask"] = feeds["attention_mask"].astype(int)
    step, results = scored(proto, "y", pa.table({n: v.tolist() for n, v in feeds.items()}), None)
    assert is_all_native(step)
    assert_close(results, plain_ort(proto, feeds)[0], 1e-5)


def test_a_model_that_sees_its_padding_gets_none_on_any_backend():
    """The schema from a native fit must also hold once the backend is changed."""
    proto = Encoder(attention="unmasked").model()
    step, results = scored(
        proto, Output("y", pool="mean"), inputs={"input_ids": Input("ids", pad=0)}
    )
    expected = [each.mean(axis=0) for each in alone(proto)]
    assert_rows_close(results, expected)
    assert_rows_close(step.set_params(backend="ort").transform(RAGGED)[0].to_pylist(), expected)


@pytest.mark.parametrize(
    "end",
    [
        lambda add, c, x: add("ReduceMax", x, c([1]), keepdims=0),
        lambda add, c, x: add("Gather", x, c(-1), axis=1),
        lambda add, c, x: add("Softmax", add("Transpose", x, perm=[0, 2, 1]), axis=1),
        lambda add, c, x: add("Slice", x, c([0]), c([5]), c([1])),
        lambda add, c, x: add("Slice", x, c([3]), c([20]), c([2])),
        lambda add, c, x: add("Softsign", add("Tanh", add("Gather", x, c(0), axis=1))),
    ],
    ids=["unmasked max", "last position", "transposed", "some tokens", "some columns", "for ORT"],
)
def test_what_a_model_does_after_its_layers(end):
    proto = Encoder().model(end)
    step, results = scored(proto)
    assert "Layers" in step.plan_.native
    assert_rows_close(results, alone(proto))
    assert_rows_close(step.set_params(backend="ort").transform(RAGGED)[0].to_pylist(), results)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"activation": "Softplus"}, r"the Softplus node.*, because we have no kernel for it"),
        ({"attention": "capped"}, r"the MatMul node.*, because its scores pass the Tanh node"),
    ],
)
def test_what_is_not_recognised_runs_in_ort_and_the_plan_says_why(options, reason):
    proto = Encoder(**options).model()
    step, results = scored(proto)
    assert re.search(f"not native +{reason}", str(step.plan_))
    assert_rows_close(results, alone(proto))


def test_inner_tensors_beside_the_last():
    encoder = Encoder()
    proto = encoder.model()
    inner = [n.output[0] for n in encoder.nodes if n.op_type in ("LayerNormalization", "Softmax")]
    outputs = {"first": Output(inner[0], pool="mean"), "weights": inner[-3], "y": "y"}
    ours, theirs = (
        OnnxTransformer(proto, inputs=PADDED, outputs=outputs, layout="nested", backend=backend)
        .fit_transform(RAGGED)
        .to_pydict()
        for backend in ("stream", "ort")
    )
    for name in outputs:
        assert_rows_close(ours[name], theirs[name])


def test_a_fixed_batch_and_length():
    for rows in (1, 3):
        proto = Encoder().model()
        for value in proto.graph.input:
            value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, 7, [rows, 48]))
        step, results = scored(proto, Output("y", pool="mean"))
        assert is_all_native(step)
        assert_rows_close(results, [each.mean(axis=0) for each in alone(Encoder().model())])


def test_an_id_outside_the_vocabulary_names_its_row():
    step, _ = scored(Encoder().model())
    with pytest.raises(ExecutionError, match="row 1"):
        step.transform(pa.table({"ids": [[1], [2, VOCABULARY], [3]]}))


def test_a_tiny_resident_model_stays_with_ort():
    assert not scored(Encoder().model(), backend="auto")[0].plan_.native


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits.astype(float), axis=-1, keepdims=True)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["stream", "ort"])
@pytest.mark.parametrize("tied", [False, True])
def test_heads_on_a_large_vocabulary(tied, backend):
    proto = with_vocabulary(Encoder(causal=True, vocabulary=9000), tied)
    logits, take = alone(proto), [8999, 3, -2]
    chosen = [
        log_softmax(x)[np.arange(len(ids) - 1), ids[1:]] for x, ids in zip(logits, IDS, strict=True)
    ]
    for output, expected in [
        (Output("y", pool="last", take=take), [each[-1, take] for each in logits]),
        (Output("y", take=take, apply="log_softmax"), [log_softmax(x[:, take]) for x in logits]),
        (Output("y", pool="max", take=take), [each.max(axis=0)[take] for each in logits]),
        (Output("y", pool="mean"), [each.mean(axis=0) for each in logits]),
        (Output("y", pool="log_likelihood"), [x.mean() if len(x) else np.nan for x in chosen]),
    ]:
        step, results = scored(proto, output, backend=backend)
        assert_rows_close(results, expected)
        if backend == "stream":
            assert layout_of(step).floats[True] < 9000 / 2, "the logits are there in full"
    assert_rows_close(pickle.loads(pickle.dumps(step)).transform(RAGGED)[0].to_pylist(), expected)


def test_take_reads_only_its_rows_of_the_projection(tmp_path):
    onnx.save(with_vocabulary(Encoder(vocabulary=50_000), tied=True), path := tmp_path / "m.onnx")
    step, _ = scored(path, Output("y", pool="last", take=[1, 2]), stream_options={"cache": False})
    (file,) = step._engine().prepared.graph.model.files.opened
    before = file.bytes_read
    step.transform(RAGGED)
    assert 0 < file.bytes_read - before < 50_000 * WIDTH * 4 / 10
