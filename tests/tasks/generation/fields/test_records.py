"""Typed fields from end to end, with a tiny random model."""

import dataclasses
import datetime
import pickle
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from onnxtransform import (
    ExecutionError,
    Generate,
    OnnxTransformer,
    OnnxTransformWarning,
    Prompt,
    SchemaError,
)
from onnxtransform._tasks.generation.fields.guides import Guides
from tests.language_models import LanguageModel, chat, encode
from tests.record_schemas import check_rows, records

MODEL = LanguageModel(positions=2048, layers=1)
TEXTS = ["good", "a bad one", "so so", "café"]
SHORT = Annotated[str, Field(max_length=3)]
DIGIT = Annotated[int, Field(ge=0, le=9)]
TAG = {"tag": Literal["a", "b"]}
SCHEMA = {
    "name": SHORT,
    "mood": Literal["up", "down", "flat"],
    "sure": bool,
    "count": DIGIT,
    "maybe": DIGIT | None,
    "share": Literal[0.5, 2.0],
    "day": datetime.date,
    "tags": Annotated[list[TAG], Field(max_length=2)],
}
ARROW = [
    *(pa.large_string(), pa.dictionary(pa.int32(), pa.large_string()), pa.bool_(), pa.int64()),
    *(pa.int64(), pa.float64(), pa.date32(), pa.large_list(pa.struct({"tag": pa.large_string()}))),
]
POLARS = [
    *(pl.String, pl.Categorical, pl.Boolean, pl.Int64, pl.Int64, pl.Float64, pl.Date),
    pl.List(pl.Struct({"tag": pl.String})),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return MODEL.save(tmp_path_factory.mktemp("model"))


def step(folder, schema, prompt=None, settings=None, **options):
    inputs = prompt or Prompt("On {t}")
    return OnnxTransformer(folder, inputs=inputs, outputs=Generate(schema, **options), **settings or {})  # fmt: skip


@pytest.mark.slow
@settings(max_examples=25)
@given(records(unbounded=False), st.integers(0, 2**32 - 1), st.sampled_from([0, 1, 30]))
def test_any_schema_and_seed_give_valid_columns(folder, model, seed, temperature):
    made = step(folder, model, max_tokens=900, temperature=temperature, seed=seed)
    rows = made.fit_transform(pa.table({"t": TEXTS[:2]})).to_pylist()
    assert len(rows) == 2
    check_rows(model, rows)


def test_the_model_reads_of_the_fields_and_chooses_as_in_numpy(folder):
    schema = {"a": Literal["x", "y", "z"], "b": Literal["p", "q", "r", "s"]}
    example = ({"t": "one"}, {"b": "q", "a": "z"})
    result = step(folder, schema, Prompt("On {t}", examples=[example])).fit_transform(pd.DataFrame({"t": TEXTS}))  # fmt: skip
    preface = 'Answer in JSON, with these fields:\n- a: one of "x", "y", "z"\n- b: one of "p", "q", "r", "s"'  # fmt: skip
    shown = chat(f"{preface}\n\nOn one") + '{"a": "z", "b": "q"}<|im_end|>\n'

    def best(text, choices):
        logits = MODEL.logits(encode(text))[-1]
        return max(choices, key=lambda each: logits[encode(each)[0]])

    for text, row in zip(TEXTS, result.itertuples(), strict=True):
        start = shown + chat(f"On {text}") + '{"a": "'
        assert (row.a, row.b) == (a := best(start, "xyz"), best(f'{start}{a}", "b": "', "pqrs"))


@pytest.mark.parametrize("propagate", [False, True])
def test_types_follow_from_the_schema_alone(folder, propagate):
    missing = {"handle_missing": "propagate"} if propagate else {}
    made = step(folder, SCHEMA, settings=missing).fit(pd.DataFrame({"t": TEXTS}))
    assert list(made.get_feature_names_out()) == list(SCHEMA)
    nullable = ["boolean", "Int64"] if propagate else ["bool", "int64"]
    for cells in [TEXTS[:1], [], *[[None]] * propagate]:
        table = pa.table({"t": pa.array(cells, pa.string())})
        assert made.transform(table).schema.types == ARROW
        assert made.transform(pl.from_arrow(table)).dtypes == POLARS
        frame = made.transform(table.to_pandas())
        assert [*map(str, frame.dtypes)][1:] == ["category", *nullable, "Int64", "float64", "object", "object"]  # fmt: skip
        assert list(frame.mood.cat.categories) == ["up", "down", "flat"]
        assert frame.isna().all(axis=1).tolist() == [each is None for each in cells]


@pytest.mark.parametrize("temperature", [0, 2])
def test_a_record_depends_neither_on_other_rows_nor_on_forcing(folder, temperature, monkeypatch):
    table = pa.table({"t": TEXTS})
    made = step(folder, SCHEMA, temperature=temperature).fit(table)
    together = made.transform(table).to_pylist()
    assert len({str(each) for each in together}) > 1
    assert [made.transform(table.slice(i, 1)).to_pylist()[0] for i in (3, 0)] == together[::-3]
    if not temperature:  # each pass draws a number
        monkeypatch.setattr(Guides, "_forces", False)
        assert made.transform(table.slice(1, 1)).to_pylist() == together[1:2]


def test_a_record_that_is_cut_is_an_error_with_its_row_or_null(folder):
    table, schema = pd.DataFrame({"t": [None, "good"]}), {"x": Literal["abc"], "y": Literal[7, 8]}
    exact = len(encode('{"x": "abc", "y": 7}'))
    propagate = {"handle_missing": "propagate"}
    result = step(folder, schema, settings=propagate, max_tokens=exact).fit_transform(table)
    assert result.x.isna().tolist() == result.y.isna().tolist() == [True, False]
    cut = step(folder, schema, settings=propagate, max_tokens=exact - 1)
    with pytest.warns(OnnxTransformWarning, match=r"(?s)null in 3 rows that.*max_tokens"):
        result = cut.fit_transform(pd.DataFrame({"t": [None, "good", "bad", "good"]}))
    assert result.isna().all(axis=None)
    with pytest.raises(ExecutionError, match=r"(?s)'t' in row 0 was not complete.*max_tokens") as raised:  # fmt: skip
        step(folder, schema, max_tokens=exact - 1).fit_transform(table[1:])
    assert (raised.value.row, raised.value.column) == (0, "t")


def test_a_record_that_the_grammar_gives_up_on_is_an_error_with_its_row(folder, monkeypatch):
    monkeypatch.setattr("onnxtransform._tasks.generation.fields.memory.most_states", lambda *_: 200)
    made = step(folder, {"x": Annotated[str, Field(min_length=200)]})
    with pytest.raises(ExecutionError, match=r"row 0 cannot go on.*too many states"):
        made.fit_transform(pd.DataFrame({"t": ["good"]}))


def test_a_pickle_needs_no_class_of_the_schema(folder):
    @dataclasses.dataclass
    class Local:
        sure: bool
        count: DIGIT

    table = pa.table({"t": TEXTS})
    made = step(folder, Local).fit(table)
    assert pickle.loads(pickle.dumps(made)).transform(table) == made.transform(table)


def test_the_row_cache_tells_schemas_apart_by_their_order(folder, tmp_path):
    table, fields = pa.table({"t": TEXTS}), [("a", DIGIT), ("b", DIGIT)]
    for schema in (dict(fields), dict(fields[::-1]), dict(fields)):
        cached = step(folder, schema, settings={"cache": tmp_path}).fit_transform(table)
        assert cached == step(folder, schema).fit_transform(table)


def test_an_encoder_decoder_writes_fields(tmp_path):
    folder = LanguageModel(source="text").save(tmp_path)
    result = step(folder, {"n": DIGIT, "sure": bool}).fit_transform(pd.DataFrame({"t": TEXTS}))
    assert result.n.between(0, 9).all() and result.sure.dtype == np.bool_


def test_a_schema_is_refused_at_fit_and_not_before(folder):
    made = step(folder, {"x": bytes})
    with pytest.raises(SchemaError, match=r"'x'.*bytes"):
        made.fit(pd.DataFrame({"t": TEXTS}))
