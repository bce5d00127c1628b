import os
import pickle
import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxtransform import Audio, CastError, ModelError, OnnxTransformer, SchemaError
from tests.audio_models import RATE, chunk, encoded, save_extractor, tone, wav, write_json
from tests.helpers import assert_close, columns, identity, model
from tests.marks import needs_posix

SAMPLES = identity("float[N,T]")
TONE = tone(0.5)
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 48_000)
CODECS = {
    "flac": ("flac", "flac"),
    "mp3": ("mp3", "libmp3lame"),
    "opus": ("ogg", "libopus"),
    "ogg flac": ("ogg", "flac"),
    "m4a": ("ipod", "aac"),
}
ID3 = b"ID3\4\0\0\0\0\1\0" + bytes(128)


def frame(*cells):
    return pd.DataFrame({"a": pd.Series(cells, dtype=object)})


def fitted(proto=SAMPLES, rate=16000, **options):
    step = OnnxTransformer(proto, inputs=Audio("a", rate=rate), layout="nested", **options)
    return step.fit(frame(wav(TONE)))


@pytest.fixture(scope="module")
def decode():
    step = fitted()
    return lambda cell: np.array(step.transform(frame(wav(TONE[:9]), cell)).y[1])


@pytest.fixture(scope="module")
def files():
    return {"wav": wav(NOISE), **{name: encoded(NOISE, *own) for name, own in CODECS.items()}}


def refusal(decode, cell, words):
    with pytest.raises(CastError, match=words) as caught:
        decode(cell)
    assert (caught.value.row, caught.value.column) == (1, "a")


@pytest.mark.slow
def test_each_form_of_a_cell_in_each_library(tmp_path, table):
    (path := tmp_path / ("é 1%d.wav" if os.name == "nt" else "é: 1%d.wav")).write_bytes(wav(TONE))
    step = pickle.loads(pickle.dumps(fitted()))
    cells = [str(path), wav(TONE), TONE.tolist(), [TONE.tolist()] * 2]
    cells += [{"bytes": wav(TONE), "path": "gone.wav"}, {"bytes": None, "path": str(path)}]
    cells += [{"array": TONE.tolist(), "sampling_rate": 16000, "path": "gone.wav"}]
    for cell in cells:
        assert_close(columns(step.transform(table({"a": [cell] * 2})))["y"], [TONE] * 2)


@pytest.mark.parametrize("kind", ["<u1", "<i2", "<i3", "<i4", "<f4", "<f8"])
def test_every_width_of_a_sample_has_one_scale(decode, kind):
    assert_close(decode(wav(TONE, kind=kind)), TONE, 1e-2 if kind == "<u1" else 1e-4)


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 96000])
def test_files_and_arrays_are_resampled(decode, rate):
    own = tone(0.5, rate)
    for cell in (wav(own, rate), {"array": own, "sampling_rate": rate}):
        result = decode(cell)
        assert len(result) == len(TONE)
        assert_close(result[50:-50], TONE[50:-50], 1e-3)


def test_what_the_new_rate_cannot_hold_is_filtered_out(decode):
    assert np.abs(decode(wav(tone(0.5, 48000, hertz=12000), 48000))[50:-50]).max() < 1e-3


def test_channels_are_mixed_as_in_the_pipeline(decode):
    """That takes the mean of an array, and leaves a file to ffmpeg, which keeps its power."""
    both = np.stack([TONE, tone(0.5, hertz=100)])
    assert_close(decode(both), both.mean(axis=0))
    assert_close(decode(both.T), both.mean(axis=0))
    assert_close(decode(wav(both.T)), both.sum(axis=0) / 2**0.5)


@pytest.mark.parametrize("name", CODECS)
def test_compressed_files_with_and_without_tags(decode, name):
    data = encoded(TONE, *CODECS[name])
    result = decode(data)
    assert len(TONE) <= len(result) < len(TONE) + 1024
    # PyAV 19 writes an MP3 whose header leaves out 529 samples of its delay.
    own = result[-len(TONE) :] if name == "mp3" else result[: len(TONE)]
    assert np.corrcoef(own, TONE)[0, 1] > 0.99
    cover = np.random.default_rng(0).bytes(50_000)
    ape = cover + b"APETAGEX" + struct.pack("<IIII8x", 2000, len(cover) + 32, 1, 0)
    lyrics = b"LYRICSBEGIN000011LYRICS200"
    np.testing.assert_array_equal(decode(ID3 + data + ape + lyrics + b"TAG" + bytes(125)), result)


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF])
def test_a_wav_file_that_was_written_to_a_pipe(decode, size):
    assert_close(decode(wav(TONE, size=size)), TONE)


def test_other_chunks_of_a_wav_file_are_no_samples(decode):
    tags = chunk(b"LIST", b"INFO" + chunk(b"INAM", "Café\0".encode("latin-1")))
    cell = wav(TONE, before=chunk(b"JUNK", b"odd") + tags, after=chunk(b"cue ", bytes(3001)) + tags)
    assert_close(decode(cell), TONE)


@pytest.mark.parametrize("name", ["wav", *CODECS])
def test_a_file_that_was_cut_is_never_a_shorter_recording(decode, files, name):
    for share in (0.001, 0.37, 0.5, 0.99):
        refusal(decode, files[name][: int(len(files[name]) * share)], "in row 1")


def test_a_cut_between_two_frames_or_pages_is_found_too(decode, files):
    for name, mark in (("flac", b"\xff\xf8"), ("opus", b"OggS"), ("mp3", b"\xff\xf3\x38")):
        data = files[name]
        place = data.index(mark, len(data) // 2)
        refusal(decode, data[:place], "shorter than its header|lacks the mark")


def test_an_mp3_file_that_declares_no_length(decode):
    data = encoded(NOISE, "mp3", "libmp3lame", write_xing="0", id3v2_version="0")
    assert len(decode(data)) >= len(NOISE)
    np.testing.assert_array_equal(decode(bytes(99) + data + bytes(99)), decode(data))
    refusal(decode, data[:-30], "cut off")


@pytest.mark.parametrize("name", ["flac", "mp3", "opus", "m4a"])
def test_a_hole_in_a_file_is_found(decode, files, name):
    data, middle = files[name], len(files[name]) // 2
    refusal(decode, data[:middle] + bytes(2000) + data[middle + 2000 :], "cannot be decoded")
    refusal(decode, data[:middle] + data[middle + 2000 :], "cannot be decoded")


def test_samples_beyond_those_that_a_header_declares_are_not_lost(decode, files):
    for cell in (wav(NOISE, size=2000), wav(TONE) * 2):
        refusal(decode, cell, "longer than its header says")
    for name in ("opus", "mp3", "flac"):
        try:
            assert len(decode(files[name] * 2)) > 1.9 * len(NOISE)
        except CastError as error:
            assert "cannot be decoded" in str(error)


@pytest.mark.slow
@settings(max_examples=200)
@given(st.sampled_from(["wav", *CODECS]), st.integers(0, 120), st.binary(min_size=1, max_size=4))
def test_a_damaged_header_gives_samples_or_a_cast_error(decode, files, name, place, noise):
    try:
        result = decode(files[name][:place] + noise + files[name][place + len(noise) :])
    except CastError as error:
        assert error.row == 1
    else:
        assert len(result) and np.isfinite(result).all()


def test_a_cell_leads_to_no_other_file(tmp_path, decode):
    (other := tmp_path / "other.wav").write_bytes(wav(TONE))
    lists = {
        "a.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{other}\n#EXT-X-ENDLIST\n",
        "a.ffconcat": "ffconcat version 1.0\nfile other.wav\n",
    }
    for name, text in lists.items():
        (tmp_path / name).write_text(text)
        refusal(decode, tmp_path / name, "no known audio format")
    refusal(decode, other.as_uri(), "nothing is ever fetched")
    refusal(decode, f"concat:{other}", "there is no file")


@needs_posix("named pipes")
def test_a_pipe_is_not_waited_for(tmp_path, decode):
    os.mkfifo(tmp_path / "pipe.wav")
    refusal(decode, tmp_path / "pipe.wav", "there is no file")


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (np.int16([1, 2, 3]), "cannot know their scale"),
        (np.zeros((2, 2)), "which axis holds the channels"),
        (np.zeros((6, 100)), "which axis holds the channels"),
        (np.zeros((1, 1, 100)), "needs floats"),
        ([[0.1], [0.1, 0.2]], "needs floats"),
        (["a", "b"], "needs floats"),
        ([0.1, None], "null, NaN or infinite"),
        (np.ma.masked_equal([0.1, 0.2], 0.2), "null, NaN or infinite"),
        (wav([0.1, np.inf], kind="<f4"), "null, NaN or infinite"),
        ([], "no samples"),
        (wav([]), "no samples"),
        (b"", "no known audio format"),
        (None, "a null"),
        (0.5, "needs a recording"),
        ({"array": TONE, "sampling_rate": 44.1}, "the sampling rate 44.1"),
        ({"raw": TONE, "sampling_rate": 16000, "stride": (1, 1)}, "stride"),
        (wav(TONE[:9], rate=1), "1 samples a second"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_known_or_fed_is_refused(decode, cell, words):
    refusal(decode, cell, words)


def test_a_recording_beyond_the_limit_is_refused_by_its_header(decode, files):
    refusal(decode, {"array": np.zeros(601_000, "f2"), "sampling_rate": 1000}, "over 10 minutes")
    data = files["flac"]
    refusal(decode, data[:22] + struct.pack(">I", 16000 * 601) + data[26:], "over 10 minutes")


def test_unreadable_rows_are_null_under_propagate(table, files):
    cells = [None, files["flac"][:-500], wav(TONE), b"text", wav([])]
    result = columns(fitted(handle_missing="propagate").transform(table({"a": cells})))["y"]
    assert [each and len(each) for each in result] == [None, None, len(TONE), None, None]


def test_a_slice_of_an_arrow_column_of_structs():
    cells = pa.array([{"array": [each] * 3, "sampling_rate": 16000} for each in (0.25, 0.5)])
    assert columns(fitted().transform(pa.table({"a": cells[1:]})))["y"] == [[0.5] * 3]


@pytest.mark.parametrize("kind", ["float[T]", "double[N,1,T]", "float[1,8000]"])
@pytest.mark.slow
def test_the_layouts_of_an_input(kind):
    assert_close(np.ravel(columns(fitted(identity(kind)).transform(frame(TONE)))["y"]), TONE)


def test_inputs_and_options_that_do_not_fit():
    with pytest.raises(CastError, match="which needs 100"):
        fitted(identity("float[N,100]"))
    for kind in ("int16[N,T]", "float[N,80,T]"):
        with pytest.raises(SchemaError, match="cannot be fed from Audio"):
            fitted(identity(kind))
    with pytest.raises(SchemaError, match=r"rate='16k' is not valid"):
        fitted(rate="16k")
    with pytest.raises(ModelError, match="at which rate"):
        fitted(rate=None)


def test_the_feature_extractor_gives_the_rate_and_normalizes_each_row(tmp_path):
    proto = model(
        "(float[N,T] input_values, int32[N,T] attention_mask) => (y) { m = Cast<to=1>(attention_mask) y = Mul(input_values, m) }"
    )
    save_extractor(tmp_path, proto, do_normalize=True)
    rows = [NOISE[:700] + 0.2, NOISE[:30] / 5]
    step = OnnxTransformer(tmp_path).fit(frame(wav(rows[0], RATE)))
    result = step.transform(frame(*(wav(each, RATE, "<f4") for each in rows)))
    for own, row in zip(result.y, rows, strict=True):
        assert_close(own, (row - row.mean()) / row.std())
    with pytest.raises(CastError, match="cannot know their rate"):
        step.transform(frame(rows[0]))
    with pytest.raises(CastError, match=r"(?s)9 samples at 1000 Hz in row 0.*at least 10"):
        step.transform(frame(wav(NOISE[:9], RATE)))
    resampled = OnnxTransformer(tmp_path, inputs=Audio("a", rate=2000)).transform(frame(rows[0]))
    assert len(resampled.y[0]) == 350


def test_a_processors_file_comes_before_the_feature_extractors(tmp_path):
    save_extractor(tmp_path, SAMPLES)
    write_json(tmp_path, processor_config={"feature_extractor": {"sampling_rate": 8000}})
    assert len(OnnxTransformer(tmp_path).transform(frame(wav(TONE))).y[0]) == 4000


@pytest.mark.parametrize(
    "setting",
    [
        {"feature_extractor_type": "ASTFeatureExtractor"},
        {"feature_size": 80},
        {"sampling_rate": None},
        {"preemphasis": 0.97},
    ],
    ids=str,
)
def test_other_feature_extractors_and_keys_are_refused_by_name(tmp_path, setting):
    save_extractor(tmp_path, SAMPLES, **setting)
    with pytest.raises(ModelError, match=f"{next(iter(setting))}.* in preprocessor_config.json"):
        OnnxTransformer(tmp_path).fit(frame(wav(TONE)))


@pytest.mark.slow
def test_the_cache_follows_a_files_content(tmp_path):
    (path := tmp_path / "a.wav").write_bytes(wav(TONE))
    step = fitted(cache=tmp_path / "cache")
    assert_close(step.transform(frame(path)).y[0], TONE)
    times = path.stat()
    path.write_bytes(wav(-TONE))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert_close(step.transform(frame(path)).y[0], -TONE)
    cells = ({"array": TONE, "sampling_rate": rate} for rate in (16000, 8000))
    assert [*map(len, step.transform(frame(*cells)).y)] == [8000, 16000]
