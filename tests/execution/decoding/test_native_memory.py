"""The native decoder under a memory limit: its plans, and what it really holds and reads."""

import os
import re
import signal
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

from onnxtransform import ExecutionError, MemoryLimitError, OnnxTransformError, _native
from onnxtransform._core.batch_shape import Reserve
from onnxtransform._execution.decoding.decoder import Chunk, Demand
from onnxtransform._execution.decoding.native import read_ahead
from tests.decoders import Decoder
from tests.execution.decoding.test_native_decoder import alone, in_turmoil, native
from tests.execution.test_memory_limit import METER
from tests.helpers import run_python
from tests.language_models import LanguageModel
from tests.marks import needs_linux, needs_posix
from tests.systems import resident

LARGE = Decoder(vocabulary=8192, width=512, wide=2048, layers=12, heads=8, groups=4, accuracy=4)
WITH_ENCODER = {"width": 512, "wide": 2048, "layers": 3, "heads": 8}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return LanguageModel().save(tmp_path_factory.mktemp("decoder"))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return LARGE.save(tmp_path_factory.mktemp("large") / "model.onnx").parent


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


def test_an_error_that_is_kept_keeps_none_of_the_sessions_memory(folder, monkeypatch):
    taken, pages = [], _native.pages

    def remembering(nbytes):
        taken.append(weakref.ref(memory := pages(nbytes)))
        return memory

    decoder = native(folder)
    alone(decoder, 0)  # which loads the weights
    monkeypatch.setattr(_native, "pages", remembering)
    with pytest.raises(ExecutionError) as kept, decoder.session(Demand(1, 8), Reserve()) as session:
        session.step([Chunk(session.open(8), [10**6])])
    assert kept.value.__traceback__
    assert [each() is None for each in taken] == [True, True]


@pytest.mark.parametrize("prefetch", [True, False])
def test_large_streamed_weights_are_read_ahead_of_each_pass(folder, monkeypatch, prefetch):
    expected, asked, start = alone(native(folder), 0), [], _native.ReadAhead
    monkeypatch.setattr(read_ahead, "_WINDOW_BYTES", 1000)
    monkeypatch.setattr(_native, "ReadAhead", lambda *given: asked.append(given) or start(*given))
    decoder = native(folder, stream_options={"cache": False, "prefetch": prefetch})
    np.testing.assert_array_equal(alone(decoder, 0), expected)
    assert len(asked) == prefetch


@needs_posix("truncating an open file")
def test_a_file_that_is_cut_during_a_session_is_named(tmp_path):
    Decoder().save(tmp_path / "model.onnx")
    decoder = native(tmp_path, stream_options={"cache": False})
    with decoder.session(Demand(1, 8), Reserve()) as session:
        session.step([Chunk(sequence := session.open(8), [5])])
        os.truncate(tmp_path / "weights", 8000)
        with pytest.raises(OnnxTransformError, match="weights"):
            session.step([Chunk(sequence, [5])])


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
def test_the_bits_depend_on_neither_the_limit_nor_the_threads(large):
    resident = native(large, threads=1)
    expected = [alone(resident, row) for row in range(4)]
    limited = native(large, threads=2, memory_limit="48MiB")
    facts = limited.plan(Demand(3, 53, 37, logits=2), Reserve())
    assert 0 < facts.kept_bytes < facts.weight_bytes
    for row, positions, among, logits in in_turmoil(limited):
        own = expected[row][positions]
        np.testing.assert_array_equal(logits, own if among is None else own[:, among])


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.slow
@needs_linux("a count of the bytes read")
def test_a_pass_reads_once_the_weights_that_it_needs_and_does_not_hold(large):
    def read_by_a_pass(decoder, logits=1, among=None):
        with decoder.session(demand, Reserve()) as session:
            chunks = [Chunk(session.open(8), [5] * 4, logits, among) for _ in range(4)]
            before = bytes_read()
            session.step(chunks)
            return bytes_read() - before

    demand, streamed = Demand(4, 8), native(large, stream_options={"cache": False})
    whole = read_by_a_pass(streamed)
    projection = LARGE.vocabulary * (LARGE.width // 2 + 4 * LARGE.width // LARGE.block)
    embeddings = projection
    assert whole == pytest.approx((large / "weights").stat().st_size - embeddings, rel=0.01)
    assert whole - read_by_a_pass(streamed, among=np.array([3, 7000])) > 0.95 * projection
    last_feed_forward = 3 * LARGE.width * LARGE.wide // 2
    assert whole - read_by_a_pass(streamed, logits=0) > projection + last_feed_forward

    limited = native(large, memory_limit="40MiB")
    facts = limited.plan(demand, Reserve())
    share = 1 - facts.kept_bytes / facts.weight_bytes
    assert 0.2 < share < 0.8
    assert read_by_a_pass(limited) == pytest.approx(share * whole, rel=0.02)
    assert 40 * 2**20 - facts.peak_bytes < 2**20


@pytest.mark.slow
@needs_linux("resident memory")
def test_pages_that_no_row_takes_are_not_resident(large):
    decoder, demand = native(large, memory_limit="1GiB"), Demand(64, 200)
    assert decoder.plan(demand, Reserve()).cache_bytes > 300 * 2**20
    with decoder.session(demand, Reserve()) as session:
        before = resident()
        session.step([Chunk(session.open(200, least=1), [5]) for _ in range(64)])
        assert resident() - before < 48


FILL_ALL_PAGES = """
from onnxtransform._core.batch_shape import Reserve
from onnxtransform._execution.decoding.decoder import Chunk, Demand
from tests.language_models import decoder_in
length = int(sys.argv[3])
source = {"input_ids": np.full(length, 5)} if length else None
before = start()
decoder = decoder_in(sys.argv[1], memory_limit=sys.argv[2], threads=2)
for demand in Demand(1, 8, 0, length), Demand(200, 32, 0, length):
    with decoder.session(demand, Reserve()) as session:
        live = list(iter(lambda: session.open(demand.tokens, source=source), None))
        count = max(min(session.pass_tokens // len(live), 8), 1)
        for _ in range(demand.tokens // count):
            session.step([Chunk(each, [5] * count) for each in live])
print(peak() - before, decoder.plan(demand, Reserve()).backend, len(live))
"""


@pytest.mark.slow
@needs_linux("peak memory")
@pytest.mark.parametrize(
    ("limit", "source_length", "expected"), [(40, 0, "stream"), (72, 0, "ort"), (64, 200, "stream")]
)
def test_the_limit_holds(tmp_path, large, limit, source_length, expected):
    model = LanguageModel("text", **WITH_ENCODER).save(tmp_path) if source_length else large
    arguments = model, f"{limit}MiB", str(source_length)
    peak, backend, live = run_python(METER + FILL_ALL_PAGES, *arguments).split()
    assert limit / 2 < float(peak) <= limit
    assert backend == expected
    assert int(live) > 1
