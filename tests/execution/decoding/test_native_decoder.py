"""The native decoder: against NumPy and plain ONNX Runtime, and bit for bit against itself."""

import functools
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

from onnxtransform import ExecutionError
from onnxtransform._core.batch_shape import Reserve
from onnxtransform._execution.decoding.decoder import Chunk, Demand
from onnxtransform._execution.decoding.native.decoder import NativeDecoder
from onnxtransform._execution.decoding.native.encoding import Encoding
from tests.decoders import Decoder
from tests.helpers import assert_close, rows_of
from tests.language_models import LanguageModel, decoder_in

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
            for part in np.array_split(TOKENS[0, :shared], -(-shared // session.pass_tokens)):
                session.step([Chunk(prefix, part.tolist(), 0)])
        while waiting or live:
            while waiting and chance.random() < 0.7:
                source = source_of(kind, waiting[0])
                sequence = session.open(LENGTH - shared, after=prefix, source=source, least=1)
                if sequence is None:
                    break
                live[sequence] = waiting.pop(0), shared
            chunks, ends, room = [], [], session.pass_tokens
            for sequence, (row, done) in live.items():
                tokens = TOKENS[row, done : done + chance.choice([1, 1, 1, 2, 7, 20])][
                    :room
                ].tolist()
                among = chance.choice([None, None, np.array([70, 3, 70]), np.arange(90)[::-1]])
                if tokens and session.has_room(sequence, len(tokens)):
                    room -= len(tokens)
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


def test_rows_that_choose_among_the_same_tokens_each_get_their_own_logits(folder):
    decoder, few, other = native(folder), np.array([9, 4]), np.array([4, 9])
    expected, choices = [alone(decoder, row) for row in range(4)], [few, None, other, few]
    with decoder.session(Demand(4, 50, logits=2), Reserve()) as session:
        chunks = [
            Chunk(session.open(50), TOKENS[row, :50].tolist(), 2, among)
            for row, among in enumerate(choices)
        ]
        for own, among, logits in zip(expected, choices, session.step(chunks), strict=True):
            np.testing.assert_array_equal(
                logits, own[48:50, slice(None) if among is None else among]
            )


@pytest.fixture
def encoded(monkeypatch):
    """The number of rows in each run of an encoder."""
    counts, run = [], Encoding.run

    def counting(self, program, sources, *others):
        counts.append(len(sources))
        return run(self, program, sources, *others)

    monkeypatch.setattr(Encoding, "run", counting)
    return counts


def test_a_full_session_waits_for_a_group_of_sources(tmp_path, encoded):
    decoder = native(LanguageModel("text", layers=1).save(tmp_path), batch_size=9)
    with decoder.session(Demand(20, 4, source_length=70), Reserve()) as session:
        start = functools.partial(session.open, 4, source=source_of("text", 0))
        live, places = list(iter(start, None)), []
        session.step([Chunk(each, [5]) for each in live[:8]])
        assert (len(live), encoded) == (9, [8])  # the last one only holds a place
        for _ in range(3):
            session.close(live.pop())
            places.append(list(iter(start, None)))
        assert [*map(len, places)] == [0, 0, 3]
        session.step([Chunk(each, [5]) for each in live + places[-1]])
    assert encoded == [8, 3]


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
