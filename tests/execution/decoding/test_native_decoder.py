"""The native decoder: against NumPy and plain ONNX Runtime, and bit for bit against itself."""

import os
import random
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

from onnxtransform import ExecutionError, MemoryLimitError
from onnxtransform._core.batch_shape import Reserve
from onnxtransform._execution.decoding.decoder import Chunk, Demand
from onnxtransform._execution.decoding.native.decoder import NativeDecoder
from tests.decoders import Decoder
from tests.execution.test_memory_limit import METER
from tests.helpers import assert_close, rows_of, run_python
from tests.language_models import LanguageModel, decoder_in
from tests.marks import needs_linux, needs_posix

LENGTH, SHARED = 90, 37
TOKENS = np.random.default_rng(0).integers(3, 100, (4, LENGTH))
TOKENS[:, :SHARED] = TOKENS[0, :SHARED]
STREAMED = {"backend": "stream", "stream_options": {"cache": False}}
SOURCE_LENGTHS = {None: 0, "text": 70, "audio": 40}


def native(folder, **parameters):
    decoder = decoder_in(folder, **parameters)
    assert isinstance(decoder, NativeDecoder)
    return decoder


def source_of(kind, row):
    if kind == "audio":
        return {"input_features": rows_of(8, 40, seed=row)}
    return {"input_ids": TOKENS[row, -[70, 1, 17, 33][row] :]} if kind else None


def alone(decoder, row, kind=None):
    """The logits of all of a row's tokens, from one chunk."""
    demand = Demand(1, LENGTH, source_length=SOURCE_LENGTHS[kind], logits=LENGTH)
    with decoder.session(demand, Reserve()) as session:
        sequence = session.open(LENGTH, source=source_of(kind, row))
        return session.step([Chunk(sequence, TOKENS[row].tolist(), LENGTH)])[0].copy()


def in_turmoil(decoder, kind=None):
    """Yield a row, some positions, some tokens and their logits, as rows come and go in chunks."""
    chance, shared = random.Random(0), 0 if kind else SHARED
    demand = Demand(3, LENGTH - shared, shared, SOURCE_LENGTHS[kind], logits=2)
    with decoder.session(demand, Reserve()) as session:
        prefix, waiting, live = None, [*range(len(TOKENS))], {}
        if shared:
            prefix = session.open(shared)
            session.step([Chunk(prefix, TOKENS[0, :shared].tolist(), 0)])
        while waiting or live:
            while waiting and chance.random() < 0.7:
                source = source_of(kind, waiting[0])
                sequence = session.open(LENGTH - shared, after=prefix, source=source, least=1)
                if sequence is None:
                    break
                live[sequence] = waiting.pop(0), shared
            chunks, ends = [], []
            for sequence, (row, done) in live.items():
                tokens = TOKENS[row, done : done + chance.choice([1, 1, 1, 2, 7, 20])].tolist()
                among = chance.choice([None, None, np.array([70, 3, 70]), np.arange(90)[::-1]])
                if session.has_room(sequence, len(tokens)):
                    wanted = min(chance.choice([0, 1, 1, 2]), len(tokens))
                    chunks.append(Chunk(sequence, tokens, wanted, among))
                    ends.append((row, done + len(tokens)))
            for chunk, (row, done), logits in zip(chunks, ends, session.step(chunks), strict=True):
                yield row, slice(done - chunk.logits, done), chunk.among, logits
                live[chunk.sequence] = row, done
                if done == LENGTH:
                    session.close(chunk.sequence)
                    del live[chunk.sequence]


def assert_same_bits(folder, kind=None):
    """Give each row's logits."""
    decoder = native(folder, threads=1)
    expected = [alone(decoder, row, kind) for row in range(len(TOKENS))]
    for other in (decoder, native(folder, threads=3, **STREAMED)):
        for row, positions, among, logits in in_turmoil(other, kind):
            own = expected[row][positions]
            np.testing.assert_array_equal(logits, own if among is None else own[:, among])
    return expected


def with_its_own_caches(path, tokens, prompt=20):
    """Plain ONNX Runtime's logits, for a prompt and then one token at a time."""
    session, found = onnxruntime.InferenceSession(path), []
    names, inputs = [each.name for each in session.get_outputs()], session.get_inputs()
    pasts = (each for each in inputs if each.name.startswith("past"))
    feeds = {e.name: np.zeros((1, e.shape[1], 0, 16), np.float32) for e in pasts}
    for stop in range(prompt, len(tokens) + 1):
        start = stop - 1 if found else 0
        feeds["input_ids"] = tokens[None, start:stop]
        feeds["attention_mask"] = np.ones((1, stop), np.int64)
        feeds["position_ids"] = np.arange(start, stop)[None]
        results = dict(
            zip(names, session.run(None, {e.name: feeds[e.name] for e in inputs}), strict=True)
        )
        found.append(results.pop("logits")[0])
        feeds |= {name.replace("present", "past_key_values"): v for name, v in results.items()}
    return np.concatenate(found)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return LanguageModel().save(tmp_path_factory.mktemp("decoder"))


@pytest.mark.parametrize("kind", SOURCE_LENGTHS)
def test_logits_are_the_models_whatever_the_chunks_rows_threads_and_streaming(tmp_path, kind):
    model = LanguageModel(kind)
    for row, logits in enumerate(assert_same_bits(model.save(tmp_path), kind)):
        source = source_of(kind, row) or {}
        assert_close(logits, model.logits(TOKENS[row], *source.values()), 1e-5)


@pytest.mark.parametrize(
    ("options", "share"),
    [
        ({}, 1e-4),
        ({"accuracy": 4}, 3e-2),
        ({"bits": 8, "attention": {"local_window_size": 11}}, 1e-4),
    ],
)
def test_quantized_decoders_with_grouped_heads_equal_onnx_runtime(tmp_path, options, share):
    path = Decoder(**options).save(tmp_path / "model.onnx")
    assert_close(assert_same_bits(tmp_path)[1], with_its_own_caches(path, TOKENS[1]), share)


@pytest.mark.slow
def test_dynamic_quantization_takes_a_scale_for_each_token(tmp_path, folder):
    from onnxruntime.quantization import quantize_dynamic

    path = tmp_path / "model.onnx"
    quantize_dynamic(folder / "model.onnx", path, op_types_to_quantize=["MatMul"])
    assert_close(
        assert_same_bits(tmp_path)[1], with_its_own_caches(path, TOKENS[1], prompt=1), 1e-2
    )


@pytest.mark.parametrize("kind", [None, "text"])
def test_a_branch_continues_its_stem_and_shares_its_source(tmp_path, kind):
    decoder = native(LanguageModel(kind, layers=1).save(tmp_path))
    demand = Demand(1, 21, source_length=SOURCE_LENGTHS[kind], branches=12)
    expected = [alone(decoder, 0, kind)[32]]
    with decoder.session(demand, Reserve()) as session:
        stem = session.open(21, source=source_of(kind, 0))
        session.step([Chunk(stem, TOKENS[0, :21].tolist())])
        for row in (TOKENS[1, -12:], TOKENS[0, 21:33]):
            branch = session.open(12, after=stem)
            (logits,) = session.step([Chunk(branch, row.tolist())])
            session.close(branch)
        np.testing.assert_array_equal(logits, expected)


def least_limit(folder, demand, reserve):
    with pytest.raises(MemoryLimitError, match=r"One row of 500 tokens.*Because\.") as caught:
        native(folder, memory_limit="1MiB").plan(demand, reserve)
    assert caught.value.column == "text"
    return int(re.search(r"(\d+)MiB", str(caught.value.hint))[1])


def test_fewer_rows_are_live_where_memory_is_tight(folder):
    demand, reserve = Demand(100, 400, 100), Reserve(2**24, " Because.", column="text")
    least, rows = least_limit(folder, demand, reserve), []
    for limit in (least, least + 4, least + 100):
        facts = native(folder, memory_limit=f"{limit}MiB").plan(demand, reserve)
        assert (
            reserve.nbytes + facts.cache_bytes + facts.kept_bytes < facts.peak_bytes <= limit << 20
        )
        rows.append(facts.live_rows)
    assert rows[0] < rows[1] < rows[2] == 64
    assert (facts.backend, facts.kept_bytes) == ("ort", facts.weight_bytes)
    assert native(folder, batch_size=5).plan(demand, reserve).live_rows == 5


def test_what_no_session_was_planned_for_is_refused(folder):
    with native(folder).session(Demand(1, 8), Reserve()) as session:
        with pytest.raises(ValueError, match="more than the session was planned for"):
            session.open(17)
        sequence = session.open(8)
        with pytest.raises(ExecutionError, match="decoder failed"):
            session.step([Chunk(sequence, [10**6])])


def test_threads_take_turns_with_one_decoder(folder):
    decoder = native(folder, threads=2)
    expected = [alone(decoder, row) for row in range(4)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal([*pool.map(alone, [decoder] * 4, range(4))], expected)


LARGE = Decoder(vocabulary=8192, width=512, wide=2048, layers=12, heads=8, groups=4, accuracy=4)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return LARGE.save(tmp_path_factory.mktemp("large") / "model.onnx").parent


@pytest.mark.slow
@needs_posix("signals")
def test_ctrl_c_stops_a_pass_and_leaves_the_decoder_usable(large):
    decoder = native(large, threads=1)
    expected = alone(decoder, 0)
    with pytest.raises(KeyboardInterrupt), decoder.session(Demand(64, 200), Reserve()) as session:
        threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT]).start()
        while True:
            session.step([Chunk(sequence := session.open(200), [5] * 200)])
            session.close(sequence)
    np.testing.assert_array_equal(alone(decoder, 0), expected)


@pytest.mark.slow
@needs_linux("peak memory")
@pytest.mark.parametrize("limit", [40, 72])
def test_the_limit_holds(large, limit):
    script = """
from onnxtransform._core.batch_shape import Reserve
from onnxtransform._execution.decoding.decoder import Chunk, Demand
from tests.language_models import decoder_in
before = start()
decoder = decoder_in(sys.argv[1], memory_limit=sys.argv[2], threads=2)
for demand in Demand(1, 8), Demand(200, 32):
    with decoder.session(demand, Reserve()) as session:
        live = list(iter(lambda: session.open(demand.tokens), None))
        count = max(min(session.pass_tokens // len(live), 8), 1)
        for _ in range(demand.tokens // count):
            session.step([Chunk(each, [5] * count) for each in live])
print(peak() - before, decoder.plan(demand, Reserve()).backend, len(live))
"""
    peak, backend, live = run_python(METER + script, large, f"{limit}MiB").split()
    assert limit / 2 < float(peak) <= limit
    assert backend == "stream"
    assert int(live) > 1
