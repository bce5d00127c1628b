"""``Generate`` from end to end, against a decoder in NumPy that keeps no cache."""

import json
import pickle
import re
import shutil
from dataclasses import dataclass
from typing import Literal

import pandas as pd
import pytest
from sklearn import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

from onnxtransform import (
    CastError,
    Generate,
    Input,
    ModelError,
    OnnxClassifier,
    OnnxTransformer,
    OnnxTransformError,
    OnnxTransformWarning,
    Prompt,
    SchemaError,
    Text,
    to_onnx,
)
from tests.helpers import columns
from tests.language_models import END, FORMS, START, LanguageModel, chat, decode, encode

DECODER, PAIR = LanguageModel(end_bias=2.7), LanguageModel("text", end_bias=3, positions=40)
TEXTS = ["hello", "a b c", "hello", "zebra crossing", "é"]
TABLE = pd.DataFrame({"t": TEXTS})
SAY, FEW = Prompt("Say {t}"), Generate(max_tokens=6)


def expected(model, prompts, most=6):
    written = [
        model.greedy([START], most, [*encode(each), END])
        if model.source
        else model.greedy(encode(each), most)
        for each in prompts
    ]
    return {"text": [decode(new) for new, _ in written], "complete": [end for _, end in written]}


@pytest.fixture(scope="module")
def said():
    found = expected(DECODER, [chat(f"Say {text}") for text in TEXTS])
    assert {*found["complete"]} == {True, False}
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return DECODER.save(tmp_path_factory.mktemp("decoder"))


@pytest.fixture(scope="module")
def step(folder):
    return OnnxTransformer(folder, inputs=SAY, outputs=FEW, keep=["t"]).fit(TABLE)


def test_any_table_gets_the_greedy_text_and_whether_it_ended(step, table, said):
    assert columns(step.transform(table({"t": TEXTS}))) == {"t": TEXTS, **said}
    assert list(step.get_feature_names_out()) == ["t", "text", "complete"]


def test_an_empty_table_gets_columns_of_the_same_types(step):
    empty, full = step.transform(TABLE[:0]), step.transform(TABLE[:1])
    assert list(empty.dtypes) == list(full.dtypes) and full.complete.dtype == bool


def test_set_output_chooses_the_table(step, said):
    polars = pytest.importorskip("polars")
    found = clone(step).set_output(transform="polars").fit_transform(TABLE)
    assert isinstance(found, polars.DataFrame) and columns(found) == {"t": TEXTS, **said}


def test_a_dict_is_one_row(step, said):
    assert step.transform({"t": "hello"}).tolist() == [["hello", *(v[0] for v in said.values())]]


@pytest.mark.parametrize("form", FORMS[1:])
def test_a_decoder_with_a_prompt_generates_in_any_form(tmp_path, form, said):
    step = OnnxTransformer(DECODER.save(tmp_path, form, max_new_tokens=6), inputs=SAY)
    assert columns(step.fit_transform(TABLE[:2])) == {name: v[:2] for name, v in said.items()}


@pytest.mark.parametrize("inputs", [None, "t", Text("t"), {"input_ids": Text("t")}])
def test_a_text_is_continued_as_it_is(folder, inputs):
    step = OnnxTransformer(folder, inputs=inputs, outputs=FEW)
    assert columns(step.transform(TABLE[:2])) == expected(DECODER, TEXTS[:2])


@pytest.mark.parametrize(("inputs", "before"), [(None, ""), (Text("t"), ""), (SAY, "Say ")])
def test_an_encoder_decoder_generates_by_name(tmp_path, inputs, before):
    step = OnnxTransformer(PAIR.save(tmp_path, max_length=7), inputs=inputs)
    assert columns(step.fit_transform(TABLE)) == expected(PAIR, [before + each for each in TEXTS])


def test_an_old_name_of_an_encoder_decoder_is_not_taken_for_a_masked_model(tmp_path):
    path = PAIR.save(tmp_path) / "config.json"
    path.write_text(path.read_text().replace("TinyForConditionalGeneration", "T5WithLMHeadModel"))
    found = OnnxTransformer(tmp_path, outputs=FEW).transform(TABLE[:1])
    assert columns(found) == expected(PAIR, TEXTS[:1])


def test_a_text_ends_before_the_first_stop(tmp_path):
    model = LanguageModel(end_bias=-99)
    (whole,) = expected(model, ["hello"], 12)["text"]
    stops = [whole[7:9], whole[4:7], "\n"]
    asked = Generate(max_tokens=12, stop=stops)
    found = OnnxTransformer(model.save(tmp_path), outputs=asked).transform(TABLE[:1])
    first = min(map(whole.index, stops[:2]))
    assert columns(found) == {"text": [whole[:first]], "complete": [True]}


def test_a_special_token_is_a_stop_although_no_text_shows_it(tmp_path, said):
    asked = Generate(max_tokens=6, stop="<|im_end|>")
    step = OnnxTransformer(DECODER.save(tmp_path, eos_token_id=None), inputs=SAY, outputs=asked)
    assert columns(step.transform(TABLE)) == said


def test_an_end_token_that_is_not_special_is_part_of_the_text(tmp_path):
    model = LanguageModel(end_bias=-99)
    new, _ = model.greedy(encode("hello"), 3)
    step = OnnxTransformer(model.save(tmp_path, eos_token_id=[END, new[2]]), outputs=FEW)
    text = decode(new[: new.index(new[2]) + 1])
    assert columns(step.transform(TABLE[:1])) == {"text": [text], "complete": [True]}


def test_a_null_is_an_error_or_gives_nulls(step, table, said):
    rows = table({"t": ["hello", None, "a b c"]})
    with pytest.raises(CastError, match=r"'t' has a null in row 1"):
        step.transform(rows)
    found = columns(clone(step).set_params(handle_missing="propagate", keep=None).transform(rows))
    assert found == {name: [cells[0], None, cells[1]] for name, cells in said.items()}


def test_a_table_of_nulls_alone_can_be_fitted(step):
    lenient = clone(step).set_params(handle_missing="propagate", keep=None)
    found = lenient.fit_transform(pd.DataFrame({"t": [None]}))
    assert columns(found) == {"text": [None], "complete": [None]}


def test_a_row_that_leaves_no_positions_for_its_text_is_refused_or_cut(tmp_path):
    model = LanguageModel(positions=16, end_bias=-99)
    rows = pd.DataFrame({"t": ["0123456789", "0123456789x"]})
    step = OnnxTransformer(model.save(tmp_path), outputs=FEW)
    with pytest.raises(CastError, match=r"'t'.* more than 10 tokens in row 1.* max_tokens"):
        step.fit(rows)
    with pytest.warns(OnnxTransformWarning, match="1 text in column 't' was truncated to 10"):
        found = step.set_params(inputs=Text("t", overflow="truncate")).transform(rows)
    assert columns(found) == expected(model, ["0123456789"] * 2)


def test_the_max_length_of_a_text_counts_no_new_token(folder):
    step = OnnxTransformer(folder, inputs=Text("t", max_length=5), outputs=FEW)
    assert columns(step.transform(TABLE[:1])) == expected(DECODER, TEXTS[:1])


def test_an_encoder_decoder_writes_no_more_than_it_has_positions_for(tmp_path):
    with pytest.raises(SchemaError, match=r"only 40\.\nHint: pass Generate\(.*max_tokens=40"):
        OnnxTransformer(PAIR.save(tmp_path), outputs=Generate()).fit(TABLE)
    assert "41 tokens of its own" in repr(OnnxTransformer(tmp_path).fit(TABLE).plan_)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"outputs": Generate(max_tokens=0)}, "a positive integer for max_tokens"),
        ({"outputs": Generate(max_tokens=2.0)}, "a positive integer for max_tokens"),
        ({"outputs": Generate(max_tokens=10**12)}, "at most 1048576 for max_tokens"),
        ({"outputs": Generate(temperature=-1)}, "a positive number for temperature"),
        ({"outputs": Generate(temperature=float("nan"))}, "a positive number for temperature"),
        ({"outputs": Generate(seed=None)}, "an integer for seed"),
        ({"outputs": Generate(stop="\udcff")}, "not valid Unicode"),
        ({"outputs": Generate(stop=[""])}, "no empty one"),
        ({"outputs": Generate({"a": int}, stop=".")}, "a record ends with its fields"),
        ({"outputs": [FEW, "logits"]}, "pass Generate on its own"),
        ({"inputs": Input("t")}, "Text is generated from text"),
        ({"inputs": None}, r"inputs is not given.\nHint: pass inputs=Prompt"),
        ({"keep": "all"}, "two columns named 'text'"),
    ],
)
def test_invalid_options_are_refused(folder, options, words):
    step = OnnxTransformer(folder, **{"inputs": SAY, "outputs": FEW, **options})
    with pytest.raises(SchemaError, match=words):
        step.fit(TABLE.assign(text=""))


def test_a_pickle_and_its_clones_need_no_folder(tmp_path, said):
    step = OnnxTransformer(DECODER.save(tmp_path / "m", "two files", max_new_tokens=6), inputs=SAY)
    unfitted, fitted = pickle.dumps(step), pickle.dumps(step.fit(TABLE))
    shutil.rmtree(tmp_path / "m")
    for each in (pickle.loads(unfitted), pickle.loads(fitted), clone(pickle.loads(fitted))):
        assert columns(each.transform(TABLE)) == said
    shorter = clone(pickle.loads(fitted)).set_params(outputs=Generate(max_tokens=1))
    assert [len(encode(each)) for each in shorter.transform(TABLE[:1]).text] == [1]


def test_a_pickle_that_never_read_the_settings_does_not_guess_them(folder):
    step = pickle.loads(pickle.dumps(OnnxTransformer(folder, inputs="t", outputs="logits")))
    with pytest.raises(ModelError, match="came without its folder"):
        step.set_params(outputs=Generate(stop=".")).fit(TABLE)


def test_a_pickle_needs_none_of_the_schemas_classes(folder):
    @dataclass
    class Local:
        sure: bool

    step = OnnxTransformer(folder, inputs=SAY, outputs=Generate(Local)).fit(TABLE)
    copy = clone(pickle.loads(pickle.dumps(step)))
    assert columns(copy.transform(TABLE[:2])) == columns(step.transform(TABLE[:2]))


def test_the_text_feeds_later_steps_of_a_pipeline(step, said):
    counts = make_column_transformer((CountVectorizer(analyzer="char", lowercase=False), "text"))
    found = make_pipeline(clone(step), counts).fit_transform(TABLE)
    assert found.sum() == sum(len(re.sub(r"\s\s+", " ", each)) for each in said["text"])


def test_a_graph_cannot_hold_it(step):
    with pytest.raises(SchemaError, match="tokenizing"):
        to_onnx(step, TABLE)


def test_the_plan_shows_the_settings_and_the_live_rows(tmp_path):
    folder = DECODER.save(tmp_path, repetition_penalty=1.25)
    step = OnnxTransformer(folder, inputs=SAY, outputs=FEW, batch_size=2).fit(TABLE)
    for plan in (step.plan_, pickle.loads(pickle.dumps(step)).plan_):
        assert (plan.batch_size, plan.backend) == (2, step.backend_)
        assert re.search(r"repetition penalty +1.25 +generation_config.json", repr(plan))
        assert "keys and values" in plan._repr_html_()


def test_a_profile_times_the_operators(step):
    found = step.profile(TABLE[:2])
    assert any("MatMul" in each for each in found["operator"])
    assert sum(found["share"]) == pytest.approx(1)


def without_generation_config(folder, **config):
    (DECODER.save(folder) / "generation_config.json").unlink()
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return folder


def settings_of(folder, outputs=FEW):
    plan = OnnxTransformer(folder, inputs=SAY, outputs=outputs).fit(TABLE).plan_
    return {name: (value, file) for name, value, file in plan.configuration[2:]}


def test_config_json_counts_only_without_the_newer_file(tmp_path):
    tasks = {"summarization": {"num_beams": 4, "min_length": 30}}
    without_generation_config(tmp_path, no_repeat_ngram_size=3, task_specific_params=tasks)
    assert settings_of(tmp_path, None) == {
        "end tokens": ("2", "config.json"),
        "no repeat ngram size": ("3", "config.json"),
    }
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [2, 0]}')
    assert settings_of(tmp_path) == {"end tokens": ("2, 0", "generation_config.json")}


def test_the_search_of_onnxruntime_genai_is_read(tmp_path):
    search = {"do_sample": False, "max_length": 512, "top_k": 1, "top_p": 1.0, "min_length": 0}
    search |= {"repetition_penalty": 1.5, "past_present_share_buffer": True, "num_beams": 1}
    genai = {"model": {"eos_token_id": [2], "context_length": 512}, "search": search}
    (without_generation_config(tmp_path) / "genai_config.json").write_text(json.dumps(genai))
    assert settings_of(tmp_path, Generate(temperature=1)) == {
        "end tokens": ("2", "genai_config.json"),
        "top k": ("50", "the default"),
        "repetition penalty": ("1.5", "genai_config.json"),
    }


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"num_beams": 4}, r"a beam search, with 4 for num_beams in generation_config.json"),
        ({"do_sample": True, "temperature": 0.6}, r"(?s)sampling.*temperature=0.6"),
    ],
)
def test_another_search_is_refused_unless_generate_is_passed(tmp_path, setting, words, said):
    step = OnnxTransformer(DECODER.save(tmp_path, **setting), inputs=SAY)
    with pytest.raises(ModelError, match=words):
        step.fit(TABLE)
    assert columns(step.set_params(outputs=FEW).transform(TABLE)) == said


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"sequence_bias": [[[5], 1.0]]}, "for sequence_bias in generation_config.json"),
        ({"next_years_idea": 1}, "the key 'next_years_idea'"),
        ({"repetition_penalty": "1.2"}, "'1.2' for repetition_penalty"),
        ({"bad_words_ids": [[]]}, "for bad_words_ids"),
        ({"bad_words_ids": [[9999]]}, "name the token 9999"),
        ({"typical_p": 0.5}, "0.5 for typical_p"),
    ],
)
def test_a_setting_that_is_not_handled_is_refused_by_name(tmp_path, setting, words):
    with pytest.raises(ModelError, match=words):
        settings_of(DECODER.save(tmp_path, **setting), Generate(temperature=1))


def test_a_model_must_say_where_a_text_ends_and_be_one_that_continues_it(tmp_path):
    (DECODER.save(tmp_path) / "generation_config.json").write_text("{}")
    with pytest.raises(ModelError, match="no eos_token_id"):
        settings_of(tmp_path)
    with pytest.raises(ModelError, match="is a BertForMaskedLM, which cannot continue a text"):
        settings_of(without_generation_config(tmp_path, architectures=["BertForMaskedLM"]), None)


def test_a_search_can_set_one_option(step):
    pipeline = make_pipeline(clone(step)).set_params(
        onnxtransformer__inputs__template="On {t}",
        onnxtransformer__outputs__max_tokens=2,
        onnxtransformer__keep=None,
    )
    found = columns(pipeline.fit_transform(TABLE))
    assert found == expected(DECODER, [chat(f"On {text}") for text in TEXTS], 2)
    changed = clone(step).set_params(outputs__seed=1, outputs=FEW, outputs__stop=".")
    assert (changed.outputs, FEW.seed) == (Generate(max_tokens=6, seed=1, stop="."), 0)
    with pytest.raises(OnnxTransformError, match="did you mean 'max_tokens'"):
        changed.set_params(outputs__max_new_tokens=1)
    with pytest.raises(OnnxTransformError, match="set inputs as a whole"):
        changed.set_params(inputs="t", inputs__template="{t}")


@pytest.mark.parametrize(
    ("inputs", "outputs", "hint"),
    [
        ("Say {t}", FEW, "inputs=Prompt('Say {t}')"),
        (SAY, {"good": bool}, "pass it to Generate"),
        (SAY, Generate, "as in Generate()"),
        (SAY, Generate(5), "max_tokens=5"),
        (SAY, Generate({"mood": ["up", "down"]}), "Literal['up', 'down']"),
        (SAY, Generate({"mood": ["up", "down"], "sure": bool}), "Literal['up', 'down']"),
        (SAY, Generate(Literal["up", "down"]), "name the field"),
    ],
)
def test_a_first_try_is_told_what_to_write(folder, inputs, outputs, hint):
    with pytest.raises(SchemaError, match=re.escape(hint)):
        OnnxTransformer(folder, inputs=inputs, outputs=outputs).fit(TABLE)


def test_a_classifier_without_candidates_is_told_to_name_them(folder):
    with pytest.raises(SchemaError, match="candidates="):
        OnnxClassifier(folder, inputs=SAY).fit(TABLE)
