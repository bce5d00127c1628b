import json
import pickle
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest

from onnxtransform import (
    Audio,
    CastError,
    ExecutionError,
    Generate,
    Input,
    MemoryLimitError,
    ModelError,
    OnnxTransformer,
    OnnxTransformWarning,
    Output,
    SchemaError,
)
from onnxtransform._cli.main import main
from onnxtransform._inputs.audio.spectrograms import SpectrogramFeeder
from onnxtransform._source.places import Places
from onnxtransform._tasks.generation import scheduler
from onnxtransform._tasks.transcripts.whisper.settings import read_opening
from onnxtransform._tasks.transcripts.whisper.spellings import Spellings, read_spellings
from onnxtransform._tasks.transcripts.whisper.timestamps import Timestamps
from tests.audio_models import wav, write_json
from tests.helpers import assert_close, run_python
from tests.language_models import FORMS
from tests.whisper_models import (
    ENGLISH,
    FEATURES,
    FRENCH,
    GENERATION,
    GERMAN,
    NO_TIMESTAMPS,
    RATE,
    TRANSCRIBE,
    TRANSLATE,
    Whisper,
    clip,
    plain_features,
    sounds,
)

MODEL = Whisper()
CUT = 0.3, 0
"""The seconds and the seed of a recording whose text never ends."""
WHOLE = [(0.6, 1), (1, 2), (1.04, 3), (1.05, 4), (2, 5), (3.3, 6), (5, 7)]
SHORT, LONG = WHOLE[0], WHOLE[5]


def table(*recordings):
    cells = [clip(*each) if isinstance(each, tuple) else each for each in recordings]
    return pd.DataFrame({"clip": pd.Series(cells, dtype=object)})


def said(recording, *options):
    return MODEL.transcript(sounds(*recording), *options)[0]


def texts(step, *recordings):
    return [None if pd.isna(each) else each for each in step.transform(table(*recordings)).text]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return MODEL.save(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="module")
def step(folder):
    return OnnxTransformer(folder, inputs="clip").fit(table(SHORT))


def test_recordings_of_any_length_each_in_its_own_language(step):
    assert len({MODEL.language(sounds(*each)) for each in WHOLE}) > 1
    assert MODEL.transcript(sounds(*LONG))[2] == [0, 20, 28, 48]  # one starts at a timestamp
    result = step.transform(table(*WHOLE))
    assert result.to_dict("list") == {"text": [*map(said, WHOLE)]}
    assert "detected for each row" in str(step.plan_)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("backend", ["auto", "ort"])
def test_each_exporters_form(tmp_path, form, backend):
    step = OnnxTransformer(MODEL.save(tmp_path, form), backend=backend)
    assert texts(step, SHORT, LONG) == [said(SHORT), said(LONG)]


def test_silence_and_one_sample_are_padded_like_any_recording(folder):
    step = OnnxTransformer(folder, inputs=Audio("clip", rate=RATE), outputs=Generate())
    rows = np.zeros(RATE // 2), np.zeros(2 * RATE), np.array([0.5])
    assert texts(step, *rows) == [MODEL.transcript(each)[0] for each in rows]


@pytest.mark.slow
@pytest.mark.parametrize("temperature", [0, 1.5])
def test_a_text_depends_on_no_other_row(folder, temperature):
    rows, asked = [CUT, *WHOLE], Generate(temperature=temperature, seed=3)
    step = OnnxTransformer(folder, outputs=asked).fit(table(SHORT))
    alone = [texts(step, each)[0] for each in rows]
    assert (alone == [*map(said, rows)]) == (temperature == 0)
    for options in ({}, {"batch_size": 2, "threads": 1}, {"memory_limit": "128MiB"}):
        step = OnnxTransformer(folder, outputs=asked, **options)
        assert texts(step, *rows[::-1]) == alone[::-1]


def test_windows_of_different_recordings_share_passes(step, monkeypatch):
    def passes(*recordings):
        counts = []
        monkeypatch.setattr(scheduler, "run", lambda *given: run(*given[:4], counts.append))
        texts(step, *recordings)
        return len(counts)

    run = scheduler.run
    assert passes(LONG, WHOLE[6]) < 0.8 * (passes(LONG) + passes(WHOLE[6]))


@pytest.mark.parametrize("language", ["en", "English"])
def test_a_stated_language_is_not_detected(folder, language):
    step = OnnxTransformer(folder, inputs=Audio("clip", language=language))
    expected = [said(each, [ENGLISH, TRANSCRIBE]) for each in (SHORT, LONG)]
    assert expected != [said(SHORT), said(LONG)]
    assert texts(step.set_params(outputs=Generate()), SHORT, LONG) == expected


ONLY_ENGLISH = {
    **dict.fromkeys(["lang_to_id", "task_to_id"]),
    "is_multilingual": False,
    "forced_decoder_ids": [[1, NO_TIMESTAMPS]],
}
OLD_FORCED = [[1, GERMAN], [2, TRANSLATE], [3, NO_TIMESTAMPS]]


@pytest.mark.parametrize(
    ("settings", "stated", "detects", "tokens"),
    [
        ({}, None, True, (TRANSCRIBE,)),
        ({}, "fr", False, (FRENCH, TRANSCRIBE)),
        ({"language": "<|de|>"}, None, False, (GERMAN, TRANSCRIBE)),
        ({"language": "german", "task": "translate"}, "fr", False, (FRENCH, TRANSLATE)),
        ({"task": "translate"}, None, True, (TRANSLATE,)),
        ({"forced_decoder_ids": None}, None, False, (GERMAN, TRANSLATE)),
        (ONLY_ENGLISH, None, False, ()),
        (ONLY_ENGLISH, "english", False, ()),
    ],
)
def test_how_a_transcript_opens(settings, stated, detects, tokens):
    opening, _ = read_opening(GENERATION | settings, OLD_FORCED, stated)
    assert (opening.languages, opening.tokens) == ((ENGLISH, FRENCH, GERMAN) * detects, tokens)


@pytest.mark.parametrize(
    ("settings", "stated", "words"),
    [({}, "frensh", "'french'"), ({}, 3, "not valid"), (ONLY_ENGLISH, "fr", "only English")],
)
def test_a_language_that_the_model_lacks_is_refused(settings, stated, words):
    with pytest.raises(SchemaError, match=words):
        read_opening(GENERATION | settings, None, stated)


@pytest.mark.parametrize(
    ("written", "kept", "frames"),
    [
        ([10, 1, 2, 13], 4, None),
        ([10, 1, 2], 3, None),
        ([10, 1, 13, 13, 2, 15], 6, None),
        ([10, 1, 13, 14, 2], 4, 6),
        ([10, 1, 13, 13, 2, 15, 15], 7, 10),
        ([1, 10, 10, 2], 4, None),  # going back to the window's start would never end
        ([], 0, None),
    ],
)
def test_an_open_segment_is_left_to_the_next_window(written, kept, frames):
    assert Timestamps(10, 5, None).settle(written) == (written[:kept], frames)


def test_timestamps_count_as_their_sum():
    for each, best in ((0.19, 1), (0.21, 8)):
        logits = np.log(np.float32([0.1, 0.4, *[0.01] * 4, 0.9, 0.9, each, each]))
        Timestamps(7, 5, None).restrict(logits, [7, 1], 7)
        assert logits.argmax() == best


def test_a_text_that_the_limit_cuts_is_never_silently_short(folder, step):
    with pytest.raises(
        ExecutionError, match=r"'clip' in row 1 is not complete.* 36 tokens"
    ) as info:
        texts(step, SHORT, CUT)
    assert (info.value.row, info.value.column) == (1, "clip")
    assert "max_tokens=40)" in str(info.value)
    lenient = OnnxTransformer(folder, handle_missing="propagate")
    with pytest.warns(OnnxTransformWarning, match=r"(?s)null in 1 row that.*max_tokens=40"):
        assert texts(lenient, CUT, SHORT) == [None, said(SHORT)]


@pytest.mark.parametrize("most", [6, 1000])
def test_generate_marks_the_rows_that_lost_words(folder, most):
    rows = [CUT, *WHOLE]
    expected = [MODEL.transcript(sounds(*each), None, most)[:2] for each in rows]
    assert {complete for _, complete in expected} == {True, False}
    result = OnnxTransformer(folder, outputs=Generate(max_tokens=most)).transform(table(*rows))
    assert [*zip(result.text, result.complete, strict=True)] == expected


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"outputs": Generate({"name": str})}, "has a schema"),
        ({"outputs": Generate(stop=".")}, "has stop"),
        ({"inputs": Input("clip")}, "transcribes recordings"),
    ],
)
def test_what_makes_no_sense_for_a_transcript_is_refused(folder, options, words):
    with pytest.raises(SchemaError, match=words):
        OnnxTransformer(folder, **options).fit(table(SHORT))


@pytest.mark.parametrize(
    "setting",
    [
        {"num_beams": 5},
        {"condition_on_prev_tokens": True},
        {"no_speech_threshold": 0.6},
        {"forced_decoder_ids": [[2, TRANSCRIBE]]},
        {"no_timestamps_token_id": None},
        {"eos_token_id": None},
        {"language": "klingon"},
        {"task": "summarize"},
        {"suppress_tokens": [999]},
        {"hotwords": ["a"]},
    ],
    ids=str,
)
@pytest.mark.slow
def test_other_settings_are_refused_by_name(tmp_path, setting):
    words = "265 tokens" if "suppress_tokens" in setting else next(iter(setting))
    with pytest.raises(ModelError, match=words):
        OnnxTransformer(MODEL.save(tmp_path, **setting)).fit(table(SHORT))


@pytest.mark.parametrize("file", ["tokenizer", "vocab"])
def test_tokens_are_bytes_and_markers_are_dropped(tmp_path, file):
    plain, added = {"Ġa": 0, "Ã": 1, "©": 2, "Ċ": 3}, {"<|fr|>": 4, "[uh é]": 5, "<|0.00|>": 6}
    listed = [{"id": number, "content": token} for token, number in added.items()]
    whole = {"tokenizer": {"model": {"vocab": plain}, "added_tokens": listed}}
    write_json(
        tmp_path, **whole if file == "tokenizer" else {"vocab": plain, "added_tokens": added}
    )
    spellings = Spellings(*read_spellings(Places([tmp_path]), 8), 6)
    assert spellings.text([6, 0, 1, 4, 2, 3, 5, 1, 7, 2]) == " aé\n[uh é]\ufffd\ufffd"
    write_json(tmp_path, **{file: {"model": []}})
    with pytest.raises(ModelError, match="lists Whisper's tokens"):
        read_spellings(Places([tmp_path]), 8)


@pytest.mark.parametrize(
    ("cell", "words"),
    [(None, "null"), (wav([]), "no samples"), ("no.wav", "no file"), (clip(*LONG)[:-9], "decoded")],
    ids=["null", "empty", "missing", "cut off"],
)
def test_a_bad_cell_is_an_error_with_its_row_or_a_null(folder, step, cell, words):
    with pytest.raises(CastError, match=rf"Column 'clip' has .*{words}.* row 1"):
        texts(step, SHORT, cell)
    lenient = OnnxTransformer(folder, handle_missing="propagate")
    assert texts(lenient, cell, SHORT) == [None, said(SHORT)]


@pytest.mark.slow
def test_a_file_that_shrinks_while_it_is_transcribed(folder, step, tmp_path, monkeypatch):
    def shrinking(feeder, row):
        path.write_bytes(clip(*LONG))
        found = spectrogram(feeder, row)
        path.write_bytes(clip(1.5, LONG[1]))
        return found

    path, spectrogram = tmp_path / "a.wav", SpectrogramFeeder.spectrogram
    path.write_bytes(clip(*LONG))
    monkeypatch.setattr(SpectrogramFeeder, "spectrogram", shrinking)
    with pytest.raises(CastError, match="changed while it was read in row 0"):
        texts(step, path)


@pytest.mark.slow
def test_the_cache_knows_the_content_and_the_language(folder, tmp_path, monkeypatch):
    step = OnnxTransformer(folder, outputs=Generate(), cache=tmp_path / "cache")
    assert texts(step, SHORT, LONG) == [said(SHORT), said(LONG)]
    english = OnnxTransformer(**step.get_params() | {"inputs": Audio("clip", language="en")})
    assert texts(english, LONG) == [said(LONG, [ENGLISH, TRANSCRIBE])]
    (path := tmp_path / "a.wav").write_bytes(clip(*LONG))
    monkeypatch.delattr(SpectrogramFeeder, "spectrogram")
    assert texts(step, path, SHORT) == [said(LONG), said(SHORT)]


@pytest.mark.slow
@pytest.mark.parametrize("is_fitted", [True, False])
def test_a_pickle_needs_no_folder(tmp_path, is_fitted):
    folder = MODEL.save(tmp_path / "model")
    step = OnnxTransformer(folder, outputs=Generate(), embed_model=True)
    stored = pickle.dumps(step.fit(table(SHORT)) if is_fitted else step)
    shutil.rmtree(folder)
    assert texts(pickle.loads(stored), SHORT, LONG) == [said(SHORT), said(LONG)]


@pytest.mark.slow
def test_lazy_tables_empty_ones_and_progress(folder, step, capsys):
    assert step.transform(table()).shape == (0, 1)
    lazy = pl.LazyFrame({"clip": [clip(*SHORT), clip(*LONG)]})
    assert step.transform(lazy).collect()["text"].to_list() == [said(SHORT), said(LONG)]
    OnnxTransformer(folder, verbose=True).transform(table(SHORT, LONG))
    assert "2/2" in capsys.readouterr().err


@pytest.mark.slow
def test_the_shell(folder, tmp_path):
    (path := tmp_path / "a.wav").write_bytes(clip(*LONG))
    pd.DataFrame({"clip": [str(path)]}).to_csv(given := tmp_path / "in.csv", index=False)
    inputs = json.dumps({"Audio": {"column": "clip", "language": "de"}})
    out = tmp_path / "out.parquet"
    assert main([*map(str, ["run", folder, given, out]), "--inputs", inputs]) == 0
    assert pd.read_parquet(out).text.tolist() == [said(LONG, [GERMAN, TRANSCRIBE])]


@pytest.mark.slow
def test_the_shell_rejects_a_cut_row_and_transcribes_no_other_twice(folder, tmp_path, monkeypatch):
    opened, spectrogram = [], SpectrogramFeeder.spectrogram
    monkeypatch.setattr(
        SpectrogramFeeder, "spectrogram", lambda *given: opened.append(1) or spectrogram(*given)
    )
    given, out, bad = (str(tmp_path / f"{name}.parquet") for name in ("in", "out", "bad"))
    table(LONG, CUT, SHORT).to_parquet(given)
    assert main(["run", str(folder), given, out, "--inputs", "clip", "--rejects", bad]) == 0
    assert pd.read_parquet(out).text.tolist() == [said(LONG), said(SHORT)]
    assert (pd.read_parquet(bad).row.tolist(), len(opened)) == ([1], 3)


@pytest.mark.slow
def test_the_encoders_vectors_by_name(tmp_path):
    pooled = Output("last_hidden_state", pool="mean")
    step = OnnxTransformer(MODEL.save(tmp_path, "merged"), outputs=pooled)
    expected = MODEL._states(plain_features(sounds(*SHORT), **FEATURES)).mean(axis=0)
    assert_close(step.transform(table(SHORT)).iloc[0], expected)


ONLY_AUDIO = """
import sys
sys.modules.update(dict.fromkeys(["tokenizers", "llguidance", "jinja2"]))
from onnxtransform import OnnxTransformer
print(OnnxTransformer(sys.argv[1]).fit_transform([sys.argv[2]])[0][0])
"""


@pytest.mark.slow
def test_it_needs_no_extra_but_audio(folder, tmp_path):
    (path := tmp_path / "a.wav").write_bytes(clip(*SHORT))
    assert run_python(ONLY_AUDIO, folder, path).strip() == said(SHORT)


def test_decoding_counts_against_the_limit(folder):
    with pytest.raises(MemoryLimitError, match="audio decoders take"):
        OnnxTransformer(folder, memory_limit="24MiB").fit(table(SHORT))
