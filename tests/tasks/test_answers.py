"""An answer is the likeliest span of whole words, in a context of any length."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import softmax
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from onnxtransform import (
    Answer,
    CastError,
    Constant,
    MemoryLimitError,
    ModelError,
    OnnxTransformer,
    SchemaError,
    Text,
)
from onnxtransform._cli.main import main
from onnxtransform._tasks.answers import spans
from tests import tokenizer_kinds as kinds
from tests.helpers import columns
from tests.text_models import save_reader

WORDS = kinds.bert(["a", "who", ",", "ada", "love", "##lace", "bo", "é"], strip_accents=False)
STARTS, ENDS = {"ada": 30, "bo": 10}, {"love": 30, "bo": 10}


def reader(folder, starts=STARTS, ends=ENDS, definition=WORDS, length=16, shape="N,T", **options):
    save_reader(folder, definition, starts, ends, shape, model_max_length=length)
    return OnnxTransformer(folder, **{"inputs": ["q", "c"], **options})


def asked(*contexts, question="who"):
    return pa.table({"q": [question] * len(contexts), "c": pa.array(contexts, pa.string())})


def found(step, *contexts, question="who"):
    rows = step.fit_transform(asked(*contexts, question=question)).to_pylist()
    for context, row in zip(contexts, rows, strict=True):
        assert context[row["start"] : row["end"]] == row["answer"]
    return [(row["answer"], row["start"], pytest.approx(row["score"], abs=1e-4)) for row in rows]


def test_the_answer_is_whole_words_of_the_context_and_counts_characters(tmp_path, table):
    """The question has a likelier start, and the end lies inside a word."""
    step = reader(tmp_path, {**STARTS, "who": 90}, keep=["id"])
    rows = table({"id": [7, 8], "q": ["who"] * 2, "c": ["é 🙂, Ada  Lovelace, a", "bo"]})
    assert columns(step.fit_transform(rows)) == {
        "id": [7, 8],
        "answer": ["Ada  Lovelace", "bo"],
        "start": [5, 0],
        "end": [18, 2],
        "score": pytest.approx([1, softmax([10, 0])[0] ** 2]),
    }
    assert list(step.get_feature_names_out()) == ["id", "answer", "start", "end", "score"]


def test_spans_with_one_text_add_up_whatever_their_case(tmp_path):
    """'ada' alone is the likeliest span. The class token has the weight 1."""
    logits = {"bo": np.log(4), "ada": np.log(5), "a": -50}
    step = reader(tmp_path, logits, logits, outputs=Answer(max_tokens=1))
    assert found(step, "ada a Bo a bo") == [("Bo", 6, 2 * (4 / 14) ** 2)]


@pytest.mark.parametrize(("most", "words"), [(15, 15), (16, 16), (17, 17), (40, 40)])
def test_an_answer_has_at_most_so_many_tokens(tmp_path, most, words):
    step = reader(tmp_path, length=64, outputs=Answer(max_tokens=most))
    fits, too_long = ("bo ada" + " a" * (count - 2) + " love" for count in (words, words + 1))
    assert found(step, fits) == [(fits[3:], 3, 1)]
    assert found(step, too_long)[0][2] == 0


@pytest.mark.parametrize("shape", ["N,T", "1,16"])
def test_the_answer_is_found_wherever_it_lies_among_the_chunks(tmp_path, shape):
    """Chunks hold 12 tokens of the context, and start at every fourth."""
    step = reader(tmp_path, {"ada": 30, "[CLS]": 15}, {"##lace": 30, "[CLS]": 15}, shape=shape)
    contexts = ["a " * before + "Ada Lovelace" + " a" * (29 - before) for before in range(30)]
    holding = [sum(at <= n <= at + 9 for at in range(0, 21, 4)) for n in range(30)]
    assert found(step, *contexts) == [("Ada Lovelace", 2 * n, holding[n]) for n in range(30)]


def test_a_word_that_a_chunk_cuts_is_whole_but_counts_only_where_the_model_saw_it(tmp_path):
    step = reader(tmp_path, {"love": 30, "[CLS]": 15}, {"love": 30, "[CLS]": 15})
    assert found(step, "a " * 11 + "Lovelace") == [("Lovelace", 22, 1)]


def test_chunks_have_384_tokens_unless_more_are_asked_for(tmp_path):
    """They overlap by 128 tokens, so both chunks hold word 252, and only the first word 251."""
    step = reader(tmp_path, {"bo": 30, "[CLS]": 15}, {"bo": 30, "[CLS]": 15}, length=512)
    contexts = ["a " * before + "bo" + " a" * (450 - before) for before in (251, 252)]
    assert found(step, *contexts) == [("bo", 502, 1), ("bo", 504, 2)]
    step.set_params(inputs=Text(["q", "c"], max_length=512))
    assert found(step, *contexts) == [("bo", 502, 1), ("bo", 504, 1)]


@pytest.mark.parametrize(
    ("kind", "space", "expected"), [("roberta", "Ġ", "gab"), ("unigram", "▁", "gab's,")]
)
def test_words_are_those_of_the_tokenizer(tmp_path, kind, space, expected):
    logits = {f"{space}g": 30}
    step = reader(tmp_path, logits, logits, kinds.CUTTABLE[kind], length=400)
    before = "ab, 東京 (é).\n" * 12
    assert found(step, before + "a  gab's, a") == [(expected, len(before) + 3, 1)]


def test_no_answer_needs_every_chunk_to_say_so(tmp_path):
    logits = {"[CLS]": 15, "bo": 30, "ada": 13}
    step, contexts = reader(tmp_path, logits, logits), ["a ada", "a " * 30 + "bo"]
    chances = softmax([15, 0, 13]) ** 2
    assert found(step, *contexts) == [("ada", 2, chances[2]), ("bo", 60, 1)]
    step.set_params(outputs=Answer(optional=True))
    assert found(step, *contexts) == [("", 0, chances[0]), ("bo", 60, 1)]


@pytest.mark.parametrize(
    ("question", "context", "column"),
    [
        ("who", None, "c"),
        ("who", "", "c"),
        ("who", " \n", "c"),
        (None, "bo", "q"),
        (" ", "bo", "q"),
    ],
)
def test_an_empty_question_or_context_counts_as_a_null(tmp_path, question, context, column):
    rows = pa.table({"q": ["who", question, "who"], "c": ["bo", context, "a bo"]})
    step = reader(tmp_path).fit(rows[:1])
    with pytest.raises(CastError, match="propagate") as caught:
        step.transform(rows)
    assert (caught.value.row, caught.value.column) == (1, column)
    result = step.set_params(handle_missing="propagate").transform(rows).to_pydict()
    assert (result["answer"], result["start"]) == (["bo", None, "bo"], [0, None, 2])
    assert result["end"][1] is result["score"][1] is None


def test_a_long_question_is_refused_only_if_it_leaves_no_room(tmp_path):
    step = reader(tmp_path)
    assert found(step, "a bo", question="a " * 11)[0][0] == "bo"
    assert found(step, "a " * 30 + "bo", question="a " * 4)[0][0] == "bo"
    for question, context in [("a " * 5, "a " * 9), ("a " * 5000, "bo")]:
        with pytest.raises(CastError, match="more than 4 tokens") as caught:
            step.transform(pa.table({"q": ["who", question], "c": ["bo", context]}))
        assert (caught.value.row, caught.value.column) == (1, "q")


def test_one_question_for_all_rows_in_a_pipeline_a_pickle_the_cache_and_a_lazy_table(tmp_path):
    rows = pd.DataFrame({"c": ["a bo", "a " * 20 + "ada love"]})
    step = reader(tmp_path / "model", inputs=[Constant("who a"), "c"], cache=tmp_path / "cache")
    expected = columns(reader(tmp_path / "other").transform(rows.assign(q="who a")))
    assert expected["answer"] == ["bo", "ada love"]
    assert columns(make_pipeline(FunctionTransformer(), step).fit_transform(rows)) == expected
    assert "the text 'who a' and 'c'" in str(step.plan_)
    stored = pickle.dumps(step)
    shutil.rmtree(tmp_path / "model")
    step = pickle.loads(stored)
    assert columns(step.transform(rows)) == expected
    assert columns(step.transform(pl.LazyFrame(rows.to_dict("list"))).collect()) == expected
    assert columns(step.transform(rows[:0])) == {name: [] for name in expected}


def test_the_command_takes_a_constant_question_and_the_options(tmp_path):
    reader(tmp_path / "model", {**STARTS, "[CLS]": 5}, {**ENDS, "[CLS]": 5})
    pd.DataFrame({"c": ["a bo", "a"]}).to_csv(tmp_path / "in.csv", index=False)
    files = [str(tmp_path / name) for name in ("model", "in.csv", "out.parquet")]
    options = ["--inputs", '[{"value": "who"}, "c"]', "--outputs", '{"Answer": {"optional": true}}']
    assert main(["run", *files, *options]) == 0
    assert pd.read_parquet(files[-1]).answer.tolist() == ["bo", ""]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"inputs": None}, "a question and a context"),
        ({"inputs": "c"}, "a question and a context"),
        ({"inputs": ["q", Constant("a")]}, "only the first"),
        ({"inputs": [Constant(3), "c"]}, "must be UTF-8 text"),
        ({"inputs": [Constant(" "), "c"]}, "question is empty"),
        ({"inputs": [Constant("a " * 5), "c"]}, "at most 4 tokens"),
        ({"inputs": Text(["q", "c"], overflow="truncate")}, "reads all"),
        ({"outputs": Answer(max_tokens=0)}, "positive integer"),
        ({"outputs": Answer(optional="no")}, "True or False"),
    ],
)
def test_a_wrong_parameter_is_refused_in_fit(tmp_path, options, words):
    with pytest.raises(SchemaError, match=words):
        reader(tmp_path, **options).fit(asked("bo"))


def test_answer_needs_a_model_that_is_known_to_give_spans(tmp_path):
    step = reader(tmp_path, outputs=Answer())
    (tmp_path / "config.json").write_text('{"architectures": ["TapasForQuestionAnswering"]}')
    with pytest.raises(SchemaError, match="needs a model by name"):
        step.fit(asked("bo"))


def test_a_tokenizer_that_is_not_understood_is_refused(tmp_path):
    with pytest.raises(ModelError, match="pre_tokenizer"):
        reader(tmp_path, definition=kinds.CUTTABLE["llama3"]).fit(asked("a"))
    with pytest.raises(ModelError, match="starts a text with '<bos>'"):
        reader(tmp_path, definition=WORDS.replace("[CLS]", "<bos>")).fit(asked("a"))
    step = reader(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"padding_side": "left"}))
    with pytest.raises(ModelError, match="context before the question"):
        step.fit(asked("a"))


def test_a_context_that_stays_in_the_table_gives_its_answer_by_characters(tmp_path):
    step = reader(tmp_path, {"ada": 30, "[CLS]": 15}, {"love": 30, "[CLS]": 15}, length=384)
    before = ("é" * 99 + " ") * 700
    assert found(step, before + "Ada é Lovelace a")[0][:2] == ("Ada é Lovelace", len(before))


def test_the_spans_of_a_long_context_count_against_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(spans, "_PROPOSAL_BYTES", 2**20)
    monkeypatch.setattr("onnxtransform._inputs.text.feeder.TextFeeder.window_bytes", 2000)
    step = reader(tmp_path, memory_limit="128MiB")
    assert found(step, "a " * 20 + "bo")[0][0] == "bo"
    with pytest.raises(MemoryLimitError, match="possible answers in a long context"):
        step.transform(asked("a " * 200))
