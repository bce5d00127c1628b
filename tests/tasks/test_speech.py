import itertools
import pickle
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from onnxtransform import (
    Audio,
    CastError,
    MemoryLimitError,
    ModelError,
    OnnxClassifier,
    OnnxTransformer,
    OnnxTransformWarning,
)
from onnxtransform._cli.main import main
from onnxtransform._execution.executor import Executor
from tests.audio_models import (
    RATE,
    TOKENS,
    encoded,
    recording,
    save_extractor,
    save_speller,
    spoken,
    wav,
    write_json,
)
from tests.execution.test_memory_limit import METER
from tests.helpers import assert_close, columns, model, run_python

SAID = {"_AAB_B  C_": "ABB C", "___": "", " A _ B ": "A  B", "A?[": "A<unk><s>"}
CLIPS = pd.DataFrame({"clip": [*map(recording, SAID)]})


@pytest.fixture(scope="module")
def speller(tmp_path_factory):
    return save_speller(tmp_path_factory.mktemp("speller"))


@pytest.fixture(scope="module")
def step(speller):
    return OnnxTransformer(speller).fit(CLIPS)


def texts(step, *cells):
    return columns(step.transform(pd.DataFrame({"clip": pd.Series(cells, dtype=object)})))["text"]


def long_speech(frames):
    """Give frames in which each differs from the one before, and their transcript."""
    steps = np.random.default_rng(frames).integers(1, 3, frames)
    return "".join("ABC"[each] for each in np.cumsum(steps) % 3)


def test_repeats_are_merged_and_blanks_dropped(step, table):
    clips = table({"clip": [*CLIPS["clip"]] * 2})
    assert columns(step.transform(clips)) == {"text": [*SAID.values()] * 2}
    assert columns(step.transform(table({"clip": pa.array([], pa.binary())}))) == {"text": []}


@pytest.mark.parametrize("frames", [2999, 3000, 3001, 5000, 5001, 12_345])
def test_each_frame_of_a_long_recording_counts_once(step, frames):
    said = long_speech(frames)
    assert texts(step, recording("A"), recording(said), recording("B")) == ["A", said, "B"]


def test_a_letter_that_lasts_from_one_window_into_the_next_is_one(step):
    assert texts(step, recording("_" * 2400 + "A" * 200 + "_" * 2400)) == ["A"]


@pytest.mark.slow
def test_errors_name_the_row_and_propagate_gives_a_null(speller, step):
    late = spoken(long_speech(9000))
    late[-1] = np.nan
    for bad in (None, recording("ABC")[:-8], wav(late, RATE, "<f4"), wav([0.5], RATE)):
        cells = recording("A"), recording(long_speech(4000)), bad, recording("B")
        with pytest.raises(CastError, match=r"Column 'clip' has .* in row 2"):
            texts(step, *cells)
        lenient = OnnxTransformer(speller, handle_missing="propagate")
        assert texts(lenient, *cells) == ["A", long_speech(4000), None, "B"]
    with pytest.warns(OnnxTransformWarning, match="No cell of column 'clip' can be read"):
        assert texts(lenient, None, b"text") == [None, None]


def test_a_pickle_needs_no_folder(tmp_path):
    folder = save_speller(tmp_path / "model")
    unfitted = OnnxTransformer(folder, inputs=Audio("clip", rate=RATE))
    saved = [pickle.dumps(unfitted), pickle.dumps(unfitted.fit(CLIPS))]
    shutil.rmtree(folder)
    assert [texts(pickle.loads(each), spoken("AB")) for each in saved] == [["AB"]] * 2


@pytest.mark.slow
def test_in_a_pipeline_a_lazy_table_and_the_shell(speller, step, tmp_path):
    words = CountVectorizer(token_pattern=r"\S+", vocabulary=["abb", "a"])
    pipeline = make_pipeline(OnnxTransformer(speller), FunctionTransformer(np.ravel), words)
    assert pipeline.fit_transform(CLIPS).toarray().tolist() == [[1, 0], [0, 0], [0, 1], [0, 0]]
    lazy = step.transform(pl.LazyFrame({"clip": [*CLIPS["clip"]]}))
    assert lazy.collect()["text"].to_list() == [*SAID.values()]
    (clip := tmp_path / "a.wav").write_bytes(recording("A B"))
    pd.DataFrame({"clip": [clip]}).to_csv(source := tmp_path / "in.csv", index=False)
    assert not main(["run", str(speller), str(source), str(tmp_path / "out.parquet")])
    assert pd.read_parquet(tmp_path / "out.parquet").text.tolist() == ["A B"]


def test_the_cache_knows_a_recording_by_its_samples(speller, tmp_path, monkeypatch):
    step = OnnxTransformer(speller, cache=tmp_path / "cache").fit(CLIPS)
    (clip := tmp_path / "a.wav").write_bytes(recording(said := long_speech(4000)))
    assert texts(step, clip) == [said]
    clip.write_bytes(recording("C"))
    assert texts(step, clip) == ["C"]
    monkeypatch.delattr(Executor, "run")
    assert texts(step, encoded(spoken("C"), "flac", "flac", RATE), recording(said)) == ["C", said]


@pytest.mark.slow
def test_the_scores_themselves_come_from_one_run(speller):
    result = OnnxTransformer(speller, outputs="logits").transform([recording("AB" * 2000)])
    assert len(np.ravel(result)[0]) == 4000


@pytest.mark.slow
def test_samples_that_are_fed_as_a_tensor_give_the_scores(speller):
    table, inputs = pd.DataFrame({"x": [spoken("AB")]}), {"input_values": "x"}
    result = OnnxTransformer(speller, inputs=inputs, layout="nested").transform(table)
    assert [*result.columns] == ["logits"] and len(result.logits[0]) == 2


def test_decoding_counts_against_the_limit(speller):
    with pytest.raises(MemoryLimitError, match="audio decoders take"):
        OnnxTransformer(speller, memory_limit="40MiB").fit(CLIPS)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"do_lower_case": True}, "a bc"),
        ({"replace_word_delimiter_char": "-"}, "A-BC"),
        ({"pad_token": {"content": "B"}}, "A <pad>C"),
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_tokenizers_settings(tmp_path, settings, expected):
    step = OnnxTransformer(save_speller(tmp_path, **settings))
    assert texts(step, recording("A B_C")) == [expected]


@pytest.mark.parametrize(
    ("network", "tokenizer", "words"),
    [
        ({}, {"tokenizer_class": "Wav2Vec2PhonemeCTCTokenizer"}, "tokenizer_class"),
        ({}, {"word_delimiter_token": "A"}, "word_delimiter_token"),
        ({}, {"beam_width": 4}, "beam_width"),
        ({}, {"target_lang": "fra"}, "target_lang"),
        ({}, {"added_tokens_decoder": [1]}, "added tokens"),
        ({"add_adapter": True}, {}, "add_adapter"),
        ({"conv_stride": [0]}, {}, "conv_stride"),
        ({"model_type": "parakeet_ctc"}, {}, "feature_extractor_type"),
    ],
)
@pytest.mark.slow
def test_what_is_not_implemented_is_refused_by_name(tmp_path, network, tokenizer, words):
    with pytest.raises(ModelError, match=words):
        OnnxTransformer(save_speller(tmp_path, network, **tokenizer)).fit(CLIPS)


@pytest.mark.slow
def test_a_vocabulary_that_is_not_the_models_is_refused(tmp_path):
    write_json(save_speller(tmp_path), vocab=dict(zip(TOKENS[2:], itertools.count())))
    with pytest.raises(ModelError, match="8 scores for a frame"):
        OnnxTransformer(tmp_path).fit(CLIPS)
    (tmp_path / "vocab.json").unlink()
    with pytest.raises(ModelError, match=r"no vocab\.json"):
        OnnxTransformer(tmp_path).fit(CLIPS)


def test_classes_do_not_depend_on_the_other_rows(tmp_path):
    """The model takes a mean over time, which padding would change."""
    proto = model(
        "(float[N,T] input_values) => (float[N,2] logits) { m = ReduceMean(input_values, one) logits = Mul(m, signs) }",
        one=[1],
        signs=np.float32([-1, 1]),
    )
    names = {"id2label": {0: "low", 1: "high"}}
    save_extractor(tmp_path, proto, "Wav2Vec2ForSequenceClassification", names)
    levels = np.array([0.5, -0.25, 0.125])
    clips = [wav(np.full(n, each), RATE) for n, each in zip((20, 3000, 20), levels, strict=True)]
    result = OnnxTransformer(tmp_path).fit_transform(pd.DataFrame({"clip": clips}))
    assert result.label.tolist() == ["high", "low", "high"]
    assert_close(result.probability_high, 1 / (1 + np.exp(-2 * levels)))
    assert OnnxClassifier(tmp_path).fit(clips).predict(clips).tolist() == ["high", "low", "high"]


HOURS = """
before = start()
step = OnnxTransformer(sys.argv[1], memory_limit="80MiB")
print(step.fit_transform([sys.argv[2]])[0][0], peak() - before)
"""


@pytest.mark.slow
def test_a_long_recording_is_never_held_whole(tmp_path):
    """Its samples would take 115 MB."""
    seconds = np.repeat([0.5, 0.6], 500)
    (clip := tmp_path / "long.wav").write_bytes(wav(np.tile(seconds, 1800), RATE))
    folder = save_speller(tmp_path / "model")
    write_json(folder, preprocessor_config={"sampling_rate": 16000, "do_normalize": False})
    text, grown = run_python(METER + HOURS, folder, clip).split()
    assert text == "AB" * 1800
    assert float(grown) < 80
