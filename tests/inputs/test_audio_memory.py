"""What reading a recording takes counts against the limit, however long it is."""

import io

import av
import numpy as np
import pandas as pd
import pytest

from onnxtransform import MemoryLimitError, OnnxTransformer
from onnxtransform._inputs.audio.containers import indexed_packets
from onnxtransform._inputs.audio.decoder import DECODER_BYTES, index_bytes
from onnxtransform._inputs.audio.extractor import LOG_MEL
from onnxtransform._inputs.audio.tags import Untagged
from tests.audio_models import encoded, save_speller, tone, wav, write_json
from tests.execution.test_memory_limit import METER
from tests.execution.test_text_and_category_memory import assert_fits
from tests.helpers import run_python
from tests.whisper_models import FEATURES, RATE, Whisper, sounds

PACKETS = 200_000
OPEN = """
from onnxtransform._inputs.audio.decoder import Decoder
decoder = Decoder(16000, 10**6)
next(decoder.blocks(sys.argv[1]))
before = start()
next(decoder.blocks(sys.argv[2]))
print(peak() - before)
"""


def m4a(packets, **options):
    """Its packets of 1024 samples are those of a short tone, over and over."""
    file = io.BytesIO()
    with (
        av.open(io.BytesIO(encoded(tone(0.3), "mp4", "aac"))) as short,
        av.open(file, "w", "mp4", options=options) as long,
    ):
        stream = long.add_stream_from_template(short.streams[0])
        contents = [bytes(each) for each in short.demux() if each.size]
        for number in range(packets):
            packet = av.Packet(contents[number % len(contents)])
            packet.stream, packet.time_base = stream, short.streams[0].time_base
            packet.pts = packet.dts = 1024 * (number - 1)
            long.mux(packet)
    return file.getvalue()


@pytest.fixture(scope="module")
def hours(tmp_path_factory):
    (path := tmp_path_factory.mktemp("audio") / "hours.m4a").write_bytes(m4a(PACKETS))
    return str(path)


def test_the_packets_of_an_index_are_counted():
    def counted(content):
        return indexed_packets(Untagged(io.BytesIO(content)))

    assert counted(m4a(300)) == 300
    assert 300 < counted(m4a(300, movflags="empty_moov", frag_duration="1000000")) < 350
    assert counted(encoded(tone(2), "mov", "pcm_s16le")) == 32_000 // 1024
    assert counted(wav(tone())) == counted(m4a(300)[:-5000]) == counted(b"") == 0


@pytest.mark.slow
def test_an_index_takes_no_more_than_is_counted(hours, tmp_path):
    (short := tmp_path / "short.m4a").write_bytes(m4a(9))
    grown = float(run_python(METER + OPEN, short, hours)) * 2**20
    assert 2 * DECODER_BYTES < grown < DECODER_BYTES + index_bytes(hours)


@pytest.mark.slow
@pytest.mark.parametrize("save", [Whisper().save, save_speller], ids=["Whisper", "CTC"])
def test_an_index_that_breaks_the_limit_is_refused_by_its_row(hours, tmp_path, save):
    table = pd.DataFrame({"clip": [m4a(9), hours]})
    step = OnnxTransformer(save(tmp_path), memory_limit="58MiB", threads=1).fit(table[:1])
    with pytest.raises(MemoryLimitError, match=r"'clip', in row 1, takes 19.8 MiB for the index"):
        step.transform(table)


@pytest.mark.slow
def test_whisper_never_holds_a_long_recording_whole(tmp_path):
    """Its samples would take 58 MB."""
    (path := tmp_path / "long.wav").write_bytes(wav(np.tile(sounds(3), 300), RATE))
    folder = Whisper(frames=1000, positions=512).save(tmp_path / "model")
    settings = {**FEATURES, "chunk_length": 10, "n_fft": 400, "hop_length": 160}
    write_json(folder, preprocessor_config={"feature_extractor_type": LOG_MEL, **settings})
    rows = f"pd.DataFrame({{'clip': [{str(path)!r}]}})"
    assert_fits(folder, 64, rows, "dict(outputs=Generate(max_tokens=1))")
