import numpy as np
import onnx
import pytest
from scipy.special import log_softmax

from onnxtransform import (
    ModelError,
    OnnxClassifier,
    OnnxTransformer,
    OnnxTransformError,
    Prompt,
    compress,
    describe,
)
from onnxtransform._core.batch_shape import Reserve
from onnxtransform._execution.decoding.decoder import Chunk, Demand
from onnxtransform._execution.decoding.ort_decoder import OrtDecoder
from tests.helpers import assert_close, model, plain_ort, save, weights
from tests.language_models import END, START, LanguageModel, decoder_in, encode

IDS = np.arange(0, 2000, 100).reshape(10, 2)


def network(opset=21, scale=1):
    return model(
        "(int64[N,2] x) => (float[N,300] y) { e = Gather(t, x) f = Flatten(e) m = MatMul(f, w) r = Relu(m) y = Gemm<transB=1>(r, v, b) }",
        opset,
        t=weights(2000, 200) * np.logspace(-1, 1, 2000, dtype="f")[:, None],
        w=weights(400, 500) * scale,
        v=weights(300, 500),
        b=weights(300) / 100,
    )


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize(
    ("kind", "share", "error"), [("float16", 0.51, 1e-3), ("int8", 0.26, 2e-2)]
)
def test_a_compressed_model_is_small_standard_and_close(
    tmp_path, backend, opset, kind, share, error
):
    proto = network(opset)
    path = compress(proto, tmp_path / "small.onnx", weights=kind)
    onnx.checker.check_model(path, full_check=True)
    assert describe(path).weight_bytes < share * describe(proto).weight_bytes
    (exact,) = plain_ort(path, {"x": IDS}, qdq_matmulnbits_accuracy_level="1")
    assert_close(exact, plain_ort(proto, {"x": IDS})[0], error)
    step = OnnxTransformer(path, backend=backend).fit(IDS)
    assert_close(step.transform(IDS), exact, 1e-5)
    assert backend == "ort" or "1 native Gather, 1 in ORT, 2 native MatMul" in str(step.plan_)


def test_a_weight_that_float16_cannot_hold_stays_float32(tmp_path):
    proto = network(scale=1e7)
    path = compress(proto, tmp_path / "small.onnx", weights="float16")
    assert_close(plain_ort(path, {"x": IDS})[0], plain_ort(proto, {"x": IDS})[0], 1e-3)


def test_nothing_is_overwritten_or_left_behind_by_a_refusal(tmp_path):
    path = save(network(), tmp_path / "m.onnx", location="small.onnx.data")
    for destination in (path, tmp_path / "small.onnx"):
        with pytest.raises(ModelError, match="overwrite"):
            compress(path, destination, weights="int8")
    with pytest.raises(ModelError, match="Cannot write"):
        compress(path, tmp_path / "missing" / "x.onnx", weights="int8")
    with pytest.raises(OnnxTransformError, match="did you mean 'int8'"):
        compress(path, tmp_path / "x.onnx", weights="uint8")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["m.onnx", "small.onnx.data"]


@pytest.mark.parametrize(("form", "stored"), [("cached", "int4"), ("merged", "int8")])
def test_all_files_of_a_language_model_are_compressed(tmp_path, form, stored):
    source = LanguageModel("text", width=64, layers=1)
    originals = sorted(source.save(tmp_path, form).glob("*.onnx"))
    with pytest.raises(ModelError, match=r"name it like 'encoder_model_small\.onnx'"):
        compress(tmp_path, tmp_path / "small.onnx", weights=stored)
    compress(tmp_path, tmp_path / "encoder_model_small.onnx", weights=stored)
    for path in originals:
        small = describe(path.with_stem(f"{path.stem}_small"))
        assert small.weight_bytes < describe(path).weight_bytes / 2
    step = OnnxClassifier(tmp_path, variant="small", inputs=Prompt("{0}"), candidates=[*"abc"])
    scores = [
        log_softmax(source.logits([START, *encode(each)], [*encode("why"), END]), axis=1)[
            [0, 1], [*encode(each), END]
        ].sum()
        for each in "abc"
    ]
    assert_close(
        step.fit(["why"]).decision_function(["why"]), scores, 0.15 if stored == "int4" else 0.01
    )


@pytest.mark.parametrize(("width", "tables"), [(128, 2), (80, 0)])
def test_a_language_model_multiplies_in_int8_on_either_backend(tmp_path, width, tables):
    """A table whose rows would need padding keeps one scale for each."""
    source, tokens = LanguageModel(width=width, layers=1), encode("why then")
    path = compress(source.save(tmp_path), tmp_path / "model_int8.onnx", weights="int8")
    onnx.checker.check_model(path, full_check=True)
    nodes = onnx.load(path).graph.node
    products = [each for each in nodes if each.op_type == "MatMulNBits"]
    assert {onnx.helper.get_node_attr_value(each, "accuracy_level") for each in products} == {4}
    assert sum(each.op_type == "GatherBlockQuantized" for each in nodes) == tables
    for backend in ("auto", "ort"):
        decoder = decoder_in(tmp_path, variant="int8", backend=backend)
        assert isinstance(decoder, OrtDecoder) == (backend == "ort")
        with decoder.session(Demand(1, len(tokens)), Reserve()) as session:
            (logits,) = session.step([Chunk(session.open(len(tokens)), tokens)])
            assert_close(logits, source.logits(tokens)[-1], 0.01)


@pytest.mark.parametrize("stored", ["int8", "int4"])
def test_a_projection_shares_the_table_that_it_is_tied_to(tmp_path, stored):
    body = "e = Gather(t, x) u = Transpose(t) y = MatMul(e, u) present_key_0 = Identity(e)"
    proto = model(
        f"(int64[N,2] x) => (float[N,2,2000] y, float[N,2,256] present_key_0) {{ {body} }}",
        t=weights(2000, 256),
    )
    path = compress(proto, tmp_path / "small.onnx", weights=stored)
    assert describe(path).weight_bytes < 0.26 * describe(proto).weight_bytes
    feeds = {"x": IDS - 50}
    for found, exact in zip(plain_ort(path, feeds), plain_ort(proto, feeds), strict=True):
        assert_close(found, exact, 0.01)


def test_whispers_convolutions_stay_native(tmp_path):
    folder = LanguageModel("audio", width=64, layers=1).save(tmp_path)
    compress(folder, folder / "encoder_model_int8.onnx", weights="int8")
    assert not isinstance(decoder_in(folder, variant="int8"), OrtDecoder)
