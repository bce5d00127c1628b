"""What is read as a decoding program equals plain ONNX Runtime. The rest is declined by name."""

import tracemalloc
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

from onnxtransform import ExecutionError
from onnxtransform._core.batch_shape import Reserve
from onnxtransform._execution.decoding.decoder import Chunk, Demand
from onnxtransform._execution.transformer.decoders.reading import read_decoding
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.decoder_signature import read_signature
from onnxtransform._graph.graph import Graph
from onnxtransform._source.bundle import Bundle
from tests.decoder_forms import POSITIONS, Form, halves
from tests.decoders import Decoder
from tests.helpers import assert_close, plain_ort, rows_of
from tests.language_models import FORMS, LanguageModel, decoder_in

TOKENS = np.random.default_rng(0).integers(3, 50, 1200)


def program_in(folder):
    return read_decoding(
        read_signature(Analysis(Graph.of(each)) for each in Bundle(folder).open().values())
    )


def why_not_native(folder):
    demand = Demand(1, 8, source_length=40)
    return decoder_in(folder, threads=1).plan(demand, Reserve()).not_native


def native_logits(folder, count, source=None):
    """In chunks of several sizes, so that most keys come from the cache."""
    decoder, found = decoder_in(folder, threads=1), []
    length = max((each.shape[-1] for each in (source or {}).values()), default=0)
    demand = Demand(1, count, source_length=length, logits=40)
    assert decoder.plan(demand, Reserve()).not_native is None
    assert decoder.shares_prefixes
    with decoder.session(demand, Reserve()) as session:
        sequence = session.open(count, source=source)
        for tokens in np.split(TOKENS[:count], [1, 8, 9, *range(20, count, 40)]):
            found.append(session.step([Chunk(sequence, tokens.tolist(), len(tokens))])[0].copy())
    return np.concatenate(found)


def in_one_pass(path, count):
    """Plain ONNX Runtime's logits, with empty caches."""
    feeds = {"input_ids": TOKENS[None, :count], "attention_mask": np.ones((1, count), np.int64)}
    feeds["num_logits_to_keep"] = np.array(0, np.int64)
    inputs = onnxruntime.InferenceSession(path).get_inputs()
    for each in (each for each in inputs if each.name.startswith("past")):
        depth = each.shape[3] if isinstance(each.shape[3], int) else 16
        feeds[each.name] = np.zeros((1, each.shape[1], 0, depth), np.float32)
    return plain_ort(path, {each.name: feeds[each.name] for each in inputs}, threads=1)[0][0]


def window(size):
    return f"a = GreaterOrEqual(distance, #0) b = Less(distance, #{size}) seen = And(a, b)"


def for_both(text):
    return text.replace("@", "q") + " " + text.replace("@", "k")


UNROTATED = for_both("@1 = Identity(@0)")
LEARNED = """
    word = Gather(words, input_ids) shifted = Add(own, #2) place = Gather(places, shifted)
    x = Add(word, place)
"""
BUCKETS = """
    back0 = Max(distance, #0) far = Cast<to = 1>(back0) ratio = Div(far, #16.0) log = Log(ratio)
    steps = Mul(log, #3.7) whole = Cast<to = 7>(steps) later = Add(whole, #16) capped = Min(later, #31)
    near = Less(back0, #16) bucket = Where(near, back0, capped) rows = Gather(buckets, bucket)
    bias = Transpose<perm = [2, 0, 1]>(rows) s1 = Add(s0, bias)
"""
BY_OPERATOR = """
    one = Unsqueeze(own, #[0]) size = Shape(input_ids) spot_ids = Expand(one, size)
"""
MERGED = " back = Transpose<perm = [0, 2, 1, 3]>(mixed) flat = Reshape(back, merged)"
SIDE_BY_SIDE = for_both("@w = Transpose<perm = [0, 2, 1, 3]>(@1) @2 = Reshape(@w, merged)")
WIDE_MASK = " wide = Unsqueeze(mask, #[0, 1]) "
LENGTHS = """
    less = Sub(total, #1) short = Cast<to = 6>(less) row_count = Shape<end = 1>(input_ids)
    lasts = Expand(short, row_count) length = Cast<to = 6>(total)
"""


def multi_head(bias, unidirectional):
    return f"""{SIDE_BY_SIDE} {WIDE_MASK} flat, keys, values = com.microsoft.MultiHeadAttention
    <num_heads = 2, unidirectional = {unidirectional}>(q2, k2, vm, , , {bias}, PAST_KEY, PAST_VALUE)"""


READ = {
    "Attention": Form(
        attention="mixed, keys, values = Attention<is_causal = 1>(q1, k1, v0, , PAST_KEY, PAST_VALUE)"
        + MERGED
    ),
    "MultiHeadAttention": Form(attention=multi_head("", 1)),
    "MultiHeadAttention with a mask": Form(seen=window(70), attention=multi_head("wide", 0)),
    "GroupQueryAttention with a mask": Form(
        seen=window(70),
        attention=f"""{SIDE_BY_SIDE} {WIDE_MASK} {LENGTHS}
        flat, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>
        (q2, k2, vm, PAST_KEY, PAST_VALUE, lasts, length, , , , wide)""",
    ),
    "scores with a floor": Form(shares="s3 = Max(s2, lowest) shares = Softmax(s3)"),
    "the logits of some last tokens": Form(
        inputs=", int64 num_logits_to_keep",
        logits="""minus = Neg(num_logits_to_keep) start = Unsqueeze(minus, #[0])
        kept = Slice(y, start, end, #[1]) logits = MatMul(kept, head)""",
    ),
    "rotary": Form(),
    "window": Form(seen=window(5)),
    "window beyond the probes": Form(seen=window(1100)),
    "window beyond the probes, in blocks": Form(
        seen="""a = GreaterOrEqual(distance, #0) blocks = Div(distance, #32) b = Less(blocks, #32)
        seen = And(a, b)"""
    ),
    "learned positions with an offset": Form(LEARNED, rotation=UNROTATED),
    "scaled embeddings": Form("word = Gather(words, input_ids) x = Mul(word, #4.0)"),
    "linear rotary scaling": Form(angles="f = Cast<to = 1>(own) spots = Div(f, #4.0)"),
    "partial rotary": Form(
        rotation=for_both(
            "@r0 = Slice(@0, #[0], #[4], #[3]) @rest = Slice(@0, #[4], end, #[3])"
            + halves("@r", 4)
            + "@1 = Concat<axis = -1>(@r1, @rest)"
        ),
        constants={"rates": np.float32([1, 0.1, 1, 0.1])},
    ),
    "interleaved rotary": Form(
        rotation=BY_OPERATOR
        + for_both(
            "@1 = com.microsoft.RotaryEmbedding<interleaved = 1>(@0, spot_ids, cosines, sines)"
        )
    ),
    "normalized queries and keys": Form(
        rotation=for_both(
            "@z0 = LayerNormalization(@0, gain)" + halves("@z") + "@1 = Identity(@z1)"
        )
    ),
    "ALiBi": Form(
        rotation=UNROTATED,
        scores="f = Cast<to = 1>(every) bias = Mul(f, slopes) s1 = Add(s0, bias)",
    ),
    "buckets of distances": Form(rotation=UNROTATED, scores=BUCKETS),
    "capped logits": Form(
        logits="raw = MatMul(y, head) a = Div(raw, #2.0) b = Tanh(a) logits = Mul(b, #2.0)"
    ),
}
WITHOUT_CACHE = ["rotary", "window", "learned positions with an offset", "buckets of distances"]
READ |= {f"{name}, no cache": replace(READ[name], cached=False) for name in WITHOUT_CACHE}


@pytest.mark.parametrize("name", READ)
def test_a_form_that_is_read_equals_onnx_runtime(tmp_path, name):
    count = 1200 if "beyond" in name or "buckets" in name else 150
    READ[name].save(tmp_path)
    assert_close(native_logits(tmp_path, count), in_one_pass(tmp_path / "model.onnx", count))


def scaled_by(factor):
    """Rotary angles times a factor that is computed from the length."""
    return Form(angles=f"f = Cast<to = 1>(own) {factor} spots = Mul(f, factor)")


def gain_of(factor):
    return Form(logits=f"raw = MatMul(y, head) {factor} logits = Mul(raw, factor)")


NOT_CAUSAL, BY_LENGTH = "mask is not causal", "depend on the length"
BEYOND_4096 = "long = Greater(total, #4096) factor = Where(long, #0.25, #1.0)"
ROUNDED_DOWN = """
    t = Cast<to = 1>(total) part = Mul(t, #0.001) whole = Cast<to = 7>(part)
    more = Add(whole, #1) factor = Cast<to = 1>(more)
"""
DECLINED = {
    "no mask": (Form(seen="seen = GreaterOrEqual(distance, #-9999)"), NOT_CAUSAL),
    "an operator without a mask": (Form(attention=multi_head("", 0)), NOT_CAUSAL),
    "an operator that takes the cache for new keys": (
        Form(
            attention="""keys = Concat<axis = 2>(PAST_KEY, k1) values = Concat<axis = 2>(PAST_VALUE, v0)
            mixed = Attention<is_causal = 1>(q1, keys, values)"""
            + MERGED
        ),
        NOT_CAUSAL,
    ),
    "scores with a floor that shows": (
        Form(shares="s3 = Max(s2, #-3.0) shares = Softmax(s3)"),
        "its scores pass the Max",
    ),
    "one later key": (Form(seen="seen = GreaterOrEqual(distance, #-1)"), NOT_CAUSAL),
    "not its own key": (Form(seen="seen = Greater(distance, #0)"), NOT_CAUSAL),
    "a prefix that sees itself": (
        Form(seen="a = GreaterOrEqual(distance, #0) b = Less(every, #3) seen = Or(a, b)"),
        NOT_CAUSAL,
    ),
    "a mask that forgets the past": (
        Form(seen="r = Range(#0, new, #1) c = Unsqueeze(r, #[1]) seen = LessOrEqual(every, c)"),
        NOT_CAUSAL,
    ),
    "chunks": (
        Form(
            seen="""a = GreaterOrEqual(distance, #0) i = Div(column, #8192) j = Div(every, #8192)
            b = Equal(i, j) seen = And(a, b)"""
        ),
        NOT_CAUSAL,
    ),
    "a window beside the first tokens": (
        Form(seen=window(4096).replace("seen", "c") + " d = Equal(every, #0) seen = Or(c, d)"),
        NOT_CAUSAL,
    ),
    "a far window without a cache": (Form(seen=window(4096), cached=False), "all pairs"),
    "a far window that is a product": (
        Form(seen="size = Mul(#64, #64) " + window(1).replace("#1", "size"), cached=False),
        "all pairs",
    ),
    "a far window that is cut from all pairs": (
        Form(
            seen="""c = Unsqueeze(every, #[1]) d = Sub(c, every) a = GreaterOrEqual(d, #0)
            b = Less(d, #4096) all = And(a, b) seen = Gather(all, own)"""
        ),
        "all pairs",
    ),
    "a bias by position": (
        Form(scores="f = Cast<to = 1>(every) bias = Sin(f) s1 = Add(s0, bias)"),
        "more than the distance",
    ),
    "a mask by token": (
        Form(
            seen="""a = GreaterOrEqual(distance, #0) b = Greater(input_ids, #0)
            c = Unsqueeze(b, #[1, 2]) seen = And(a, c)""",
            cached=False,
        ),
        "must not depend on 'input_ids'",
    ),
    "other angles in long sequences": (scaled_by(BEYOND_4096), BY_LENGTH),
    "dynamic rotary scaling": (
        scaled_by("m = Max(total, #4096) t = Cast<to = 1>(m) factor = Div(#4096.0, t)"),
        BY_LENGTH,
    ),
    "a threshold by rounding": (scaled_by(ROUNDED_DOWN), BY_LENGTH),
    "a threshold by slicing": (
        scaled_by(
            """rest = Slice(every, #[4096], end) n = Shape(rest) more = Add(n, #1)
            factor = Cast<to = 1>(more)"""
        ),
        BY_LENGTH,
    ),
    "positions that start anew": (
        Form(angles="r = Range(#0, new, #1) spots = Cast<to = 1>(r)"),
        BY_LENGTH,
    ),
    "other logits in long sequences": (gain_of(BEYOND_4096), BY_LENGTH),
    "other logits by rounding": (gain_of(ROUNDED_DOWN), BY_LENGTH),
    "other logits for one token": (
        gain_of("one = Equal(new, #1) factor = Where(one, #0.25, #1.0)"),
        BY_LENGTH,
    ),
    "other logits without a past": (
        gain_of("first = Equal(new, total) factor = Where(first, #0.25, #1.0)"),
        BY_LENGTH,
    ),
    "other logits by slicing": (
        gain_of(
            """rest = Slice(every, #[4096], end) n = Shape(rest) more = Add(n, #1)
            factor = Cast<to = 1>(more)"""
        ),
        BY_LENGTH,
    ),
    "embeddings that add up": (
        Form("word = Gather(words, input_ids) x = CumSum(word, #1)"),
        "more than that token's id",
    ),
    "capped scores": (
        Form(scores="a = Div(s0, #2.0) b = Tanh(a) s1 = Mul(b, #2.0)"),
        "its scores pass the Tanh",
    ),
    "sinks": (
        Form(
            shares="""lead = Shape<end = 3>(s2) tall_shape = Concat<axis = 0>(lead, #[1])
            sunk = Expand(sinks, tall_shape) both = Concat<axis = -1>(s2, sunk) all = Softmax(both)
            shares = Slice(all, #[0], #[-1], #[3])"""
        ),
        "softmax",
    ),
    "a cache that is cut": (
        Form(present="PRESENT_KEY = Slice(keys, #[-4096], end, #[2])"),
        "'present.0.key' is not",
    ),
    "a cache that decays": (
        Form(present="PRESENT_KEY = Mul(keys, #0.5)"),
        "'present.0.key' is not",
    ),
}


@pytest.mark.parametrize("name", DECLINED)
def test_what_cannot_be_proven_is_left_to_onnx_runtime(tmp_path, name):
    form, reason = DECLINED[name]
    assert np.isfinite(in_one_pass(form.save(tmp_path) / "model.onnx", 9)).all()
    assert reason in str(why_not_native(tmp_path))


def test_a_graph_that_gives_only_its_last_logits_gives_those_of_each_token(tmp_path):
    expected = plain_ort(Form(cached=False).model(), {"input_ids": TOKENS[None, :30]})[0]
    Form(logits="last = Slice(y, #[-1], end, #[1]) logits = MatMul(last, head)").save(tmp_path)
    assert_close(native_logits(tmp_path, 30), expected)


@pytest.mark.parametrize("cached", [True, False])
def test_positions_end_where_their_table_does(tmp_path, cached):
    Form(LEARNED, rotation=UNROTATED, cached=cached).save(tmp_path)
    assert program_in(tmp_path).positions == POSITIONS
    expected = in_one_pass(tmp_path / "model.onnx", POSITIONS)
    assert_close(native_logits(tmp_path, POSITIONS), expected)
    with pytest.raises(ExecutionError, match=str(POSITIONS)):
        native_logits(tmp_path, POSITIONS + 1)


def test_a_table_that_stays_in_its_file_limits_the_positions_too(tmp_path):
    Form(LEARNED, constants={"places": rows_of(5002, 16)}).save(tmp_path)
    assert program_in(tmp_path).positions == 5000


def test_computed_positions_have_no_end_whatever_the_vocabulary(tmp_path):
    Form(cached=False, constants={"words": rows_of(20000, 16)}).save(tmp_path)
    assert program_in(tmp_path).positions is None


def test_a_bias_for_all_pairs_states_its_memory(tmp_path):
    assert program_in(READ["buckets of distances"].save(tmp_path)).pair_bytes == 0
    program = program_in(READ["buckets of distances, no cache"].save(tmp_path))
    (bias,) = program.by_distance.values()
    tracemalloc.start()
    try:
        bias(513)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= program.pair_bytes * 513**2 <= 2 * peak


@pytest.mark.parametrize("attention", [{"local_window_size": 100}, {"rotary_interleaved": 1}])
def test_grouped_query_attention_equals_onnx_runtime(tmp_path, attention):
    path = Decoder(layers=1, attention=attention).save(tmp_path / "model.onnx")
    assert_close(native_logits(tmp_path, 256), in_one_pass(path, 256))
    assert program_in(tmp_path).positions == 256


@pytest.mark.parametrize("attention", [{"softcap": 2.0}, {"smooth_softmax": 1}])
def test_grouped_query_attention_with_another_softmax_is_declined(tmp_path, attention):
    Decoder(layers=1, attention=attention).save(tmp_path / "model.onnx")
    reason = why_not_native(tmp_path)
    assert (reason.cause, reason.operator) == ("attribute", "GroupQueryAttention")
    assert next(iter(attention)) in reason.explanation


SOURCES = {
    None: {},
    "text": {"input_ids": TOKENS[-33:]},
    "audio": {"input_features": rows_of(8, 40)},
}


@pytest.mark.parametrize("form", FORMS[1:])
@pytest.mark.parametrize("kind", SOURCES)
def test_each_of_optimums_forms_is_read(tmp_path, kind, form):
    model = LanguageModel(kind, layers=1)
    logits = native_logits(model.save(tmp_path, form), 70, SOURCES[kind] or None)
    assert_close(logits, model.logits(TOKENS[:70], *SOURCES[kind].values()), 1e-5)


@pytest.mark.parametrize("kind", ["text", "audio"])
def test_quantized_embeddings_convolutions_and_encoders_are_read(tmp_path, kind):
    """Ours has a scale for each new token, so it may not be further off than ONNX Runtime is."""
    model = LanguageModel(kind, layers=1)
    model.save(tmp_path, "no cache")
    encoder, decoder = (tmp_path / f"{name}_model.onnx" for name in ("encoder", "decoder"))
    for path in (encoder, decoder):
        quantize_dynamic(onnx.load(path), path, weight_type=QuantType.QUInt8)
    ((name, source),) = SOURCES[kind].items()
    mask = {"attention_mask": np.ones((1, len(source)), np.int64)} if kind == "text" else {}
    (states,) = plain_ort(encoder, {name: source[None], **mask})
    feeds = {"input_ids": TOKENS[None, :70], "encoder_hidden_states": states}
    theirs = plain_ort(decoder, feeds | {f"encoder_{n}": each for n, each in mask.items()})[0][0]
    ours, exact = native_logits(tmp_path, 70, SOURCES[kind]), model.logits(TOKENS[:70], source)
    assert abs(ours - theirs).mean() < abs(theirs - exact).mean()
    assert abs(ours - exact).mean() < 1.05 * abs(theirs - exact).mean()


def edited(path, edit):
    edit((proto := onnx.load(path)).graph)
    onnx.save(proto, path)


def test_an_encoder_that_is_not_native_leaves_all_to_onnx_runtime(tmp_path):
    def with_softsign(graph):
        next(node for node in graph.node if node.op_type == "Relu").op_type = "Softsign"

    edited(LanguageModel("text", layers=1).save(tmp_path) / "encoder_model.onnx", with_softsign)
    assert why_not_native(tmp_path).operator == "Softsign"


def test_a_cross_attention_that_hides_states_is_declined(tmp_path):
    def inverted(graph):
        node = [node for node in graph.node if node.op_type == "Where"][-1]
        node.input[1:] = node.input[:0:-1]

    folder = LanguageModel("text", layers=1).save(tmp_path)
    edited(folder / "decoder_with_past_model.onnx", inverted)
    assert "hides some of the encoder's states" in why_not_native(tmp_path).explanation
