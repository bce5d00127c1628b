"""The settings beside a tokenizer count as they do in transformers."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tokenizers
from huggingface_hub import snapshot_download

from onnxtransform import (
    ModelError,
    OnnxTransformer,
    OnnxTransformWarning,
    Output,
    SchemaError,
    Text,
)
from tests.helpers import assert_close, identity, model, save
from tests.tasks.test_by_name import write
from tests.text_models import KINDS, PLACES, TABLE, hidden_states, save_encoder

TEXTS = ["a b c d", "e"]


def echo(length, body="", name="input_ids"):
    inputs = f"int64[N,{length}] input_ids, int64[N,{length}] position_ids"
    sums = f"both = Add(input_ids, position_ids) other = Sub(both, {({'input_ids', 'position_ids'} - {name}).pop()})"
    return model(
        f"({inputs}) => (y) {{ {sums} {body or 'y = ReduceSum(other, second)'} }}",
        second=[1],
        last=-1,
    )


def saved(folder, proto, config=None, **settings):
    path = save_encoder(folder, proto, **settings)
    (folder / "config.json").write_text(json.dumps(config or {}))
    return path


def run(path, texts=TEXTS, **options):
    return OnnxTransformer(path, inputs=Text(0), **options).fit_transform(texts)


def test_the_pad_id_may_come_from_the_models_configuration(tmp_path):
    path = saved(tmp_path, echo(6), {"model_type": "bart", "pad_token_id": 1})
    assert run(path).ravel().tolist() == [2 + 4 + 5 + 6 + 7 + 3, 2 + 8 + 3 + 3 * 1]


@pytest.mark.parametrize(("family", "sums"), [("xlm-roberta", [27, 12]), ("bert", [15, 3])])
def test_positions_start_where_the_model_counts_from(tmp_path, family, sums):
    path = saved(tmp_path, echo(6, name="position_ids"), {"model_type": family, "pad_token_id": 1})
    assert run(path).ravel().tolist() == sums


@pytest.mark.parametrize("length", ["T", 8])
def test_a_model_that_reads_its_last_position_never_reads_padding(tmp_path, length, backend):
    inputs = ", ".join(
        f"int64[N,{length}] {n}" for n in ("input_ids", "attention_mask", "position_ids")
    )
    body = "ids = Mul(input_ids, attention_mask) a = Gather(table, ids) b = Gather(places, position_ids) h = Add(a, b) y = Gather<axis=1>(h, last)"
    net = model(f"({inputs}) => (float[N,6] y) {{ {body} }}", table=TABLE, places=PLACES, last=-1)
    path = saved(tmp_path, net, special=False, padding_side="left")
    assert_close(run(path, backend=backend), [TABLE[7] + PLACES[3], TABLE[8] + PLACES[0]])
    if length == 8:
        with pytest.raises(SchemaError, match="pads on the left"):
            run(path, outputs={"y": "y", "mean": Output("h", pool="mean")})


def test_the_length_may_come_from_the_models_configuration(tmp_path):
    path = saved(tmp_path, None, {"max_position_embeddings": 40}, model_max_length=1e30)
    with pytest.warns(OnnxTransformWarning, match="truncated to 40"):
        result = run(path, ["a b " * 50], outputs=Output("hidden", pool="mean"))
    assert_close(result, hidden_states("a b " * 50).mean(axis=0))


@pytest.mark.parametrize("lower", [True, False])
def test_the_configurations_letter_case_wins(tmp_path, lower):
    path = saved(tmp_path, echo("T"), do_lower_case=lower)
    definition = json.loads((tmp_path / "tokenizer.json").read_text())
    flags = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None}
    definition["normalizer"] = {"type": "BertNormalizer", **flags, "lowercase": not lower}
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    assert np.ravel(run(path, ["A"])).tolist() == [2 + (4 if lower else 1) + 3]


@pytest.mark.parametrize("name", ["config", "tokenizer_config", "added_tokens", "modules"])
@pytest.mark.parametrize("content", ["// not JSON", "[1]"])
def test_a_broken_file_is_an_error(tmp_path, name, content):
    path = saved(tmp_path, echo("T"))
    (tmp_path / f"{name}.json").write_text(content)
    with pytest.raises(ModelError, match=rf"{name}\.json' cannot be read"):
        run(path)


IDS = model("(int64[N,T] input_ids) => (y) { y = Identity(input_ids) }")


def ids_of(folder, text, **options):
    source = Text(0, overflow="truncate", **options)
    with warnings.catch_warnings(action="ignore"):
        step = OnnxTransformer(folder / "onnx" / "model.onnx", inputs=source, layout="nested")
        return list(step.fit_transform(pd.DataFrame({0: [text]})).y[0])


@pytest.mark.parametrize(
    ("files", "text", "ids"),
    [
        ({"added_tokens": {"new": 12}}, "a new b", [2, 4, 12, 5, 3]),
        ({"tokenizer_config": {"added_tokens_decoder": {"12": {"content": "<x>"}}}}, "a<x>", [2, 4, 12, 3]),
        ({"special_tokens_map": {"additional_special_tokens": ["<x>"]}}, "<x>", [2, 12, 3]),
        (
            {"sentence_bert_config": {"do_lower_case": True}, "tokenizer_config": {"sep_token": "[SEP]"}},
            "A [SEP] B",
            [2, 4, 3, 5, 3],
        ),
        ({"sentence_roberta_config": {"max_seq_length": 3}}, "a b", [2, 4, 3]),
        ({"sentence_bert_config": {"tokenizer_args": {"model_max_length": 3}}}, "a b", [2, 4, 3]),
        ({"sentence_bert_config": {"processing_kwargs": {"text": {"max_length": 3}}}}, "a b", [2, 4, 3]),
        ({"config": {"max_position_embeddings": 3}}, "a b", [2, 4, 3]),
        (
            {"config": {"model_type": "bert", "max_position_embeddings": 3}, "sentence_bert_config": {"max_seq_length": 9}},
            "a b",
            [2, 4, 3],
        ),
        (
            {"config": {"model_type": "qwen3", "max_position_embeddings": 3}, "sentence_bert_config": {"max_seq_length": 9}},
            "a b",
            [2, 4, 5, 3],
        ),
        ({"config_sentence_transformers": {"prompts": {"q": "h "}, "default_prompt_name": "q"}}, "a", [2, 11, 4, 3]),
    ],
)  # fmt: skip
def test_each_file_beside_the_tokenizer_counts(tmp_path, files, text, ids):
    save_encoder(tmp_path, IDS)
    assert ids_of(write(tmp_path, **files), text) == ids


def test_the_tokenizers_own_file_may_cut_on_the_left(tmp_path):
    save_encoder(tmp_path, IDS)
    file = json.loads((tmp_path / "tokenizer.json").read_text())
    file["truncation"]["direction"] = "Left"
    assert ids_of(write(tmp_path, tokenizer=file), "a b c", max_length=4) == [2, 5, 6, 3]


@pytest.mark.parametrize(
    ("file", "settings", "named"),
    [
        ("tokenizer_config", {"new_option": 1}, "new_option"),
        ("tokenizer_config", {"tokenizer_class": "RoFormerTokenizer"}, "RoFormerTokenizer"),
        ("tokenizer_config", {"auto_map": {"AutoTokenizer": ["own.Own", None]}}, "auto_map"),
        ("tokenizer_config", {"pad_token": {"content": "a", "odd": 1}}, "odd"),
        ("config", {"model_type": "xlnet"}, "xlnet"),
        ("special_tokens_map", {"do_lower_case": True}, "do_lower_case"),
        ("added_tokens", {"new": "12"}, "new"),
        ("sentence_bert_config", {"new_option": 1}, "new_option"),
        ("sentence_bert_config", {"query_length": 4}, "query_length"),
        ("sentence_bert_config", {"modality_config": {"message": {}}}, "modality_config"),
        ("sentence_bert_config", {"processing_kwargs": {"text": {"truncation": False}}}, "truncation"),
    ],
)  # fmt: skip
def test_what_is_on_no_list_is_refused_and_a_loaded_tokenizer_works(
    tmp_path, file, settings, named
):
    save_encoder(tmp_path, IDS)
    with pytest.raises(ModelError, match=rf"{named}.* {file}\.json"):
        ids_of(write(tmp_path, **{file: settings}), "a")
    loaded = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert ids_of(tmp_path, "a", tokenizer=loaded) == [2, 4, 3]


def test_a_tokenizer_without_type_ids_feeds_zeros(tmp_path):
    path = save_encoder(tmp_path, model_input_names=["input_ids", "attention_mask"])
    step = OnnxTransformer(path, inputs=Text([0, 1]), outputs=Output("ab", pool="mean"))
    assert_close(
        step.fit_transform([["a", "b"]]), [TABLE[[2, 4, 3, 5, 3]].mean(0) + KINDS[0]], 1e-6
    )


def test_positions_are_not_guessed_for_a_tokenizer_like_robertas(tmp_path):
    path = saved(tmp_path, echo("T"), pad_token="[UNK]")
    with pytest.raises(ModelError, match=r"(?s)may count from 0, or from 2.*config\.json"):
        run(path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("repository", "settings", "ids"),
    [
        ("google-bert/bert-base-cased", {}, [101, 145, 2744, 6643, 1291, 102, 21534, 102]),
        (
            "google-bert/bert-base-cased",
            {"do_lower_case": True},
            [101, 19082, 1362, 102, 21534, 102],
        ),
        (
            "FacebookAI/roberta-base",
            {"add_prefix_space": True},
            [0, 289, 1140, 9905, 623, 2, 2, 15983, 2],
        ),
        (
            "FacebookAI/xlm-roberta-base",
            {"add_prefix_space": False},
            [0, 841, 446, 9284, 70646, 2, 2, 685, 2],
        ),
        ("openai-community/gpt2", {}, [39, 2634, 18798, 2159, 482]),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", {}, [56, 2756, 31394, 2260, 2231]),
    ],
)
def test_tokens_equal_those_of_transformers(tmp_path, repository, settings, ids):
    """For the pair ("Héllo World", "ok"), by transformers 5.27."""
    folder = Path(snapshot_download(repository, allow_patterns=["tokenizer*.json", "config.json"]))
    for name in ("tokenizer.json", "config.json"):
        shutil.copy(folder / name, tmp_path)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config | settings))
    path = save(
        model("(int64[N,T] input_ids) => (y) { y = Identity(input_ids) }"), tmp_path / "m.onnx"
    )
    data = pd.DataFrame({"a": ["Héllo World", "a longer text than the first"], "b": ["ok", "ok"]})
    assert OnnxTransformer(path, inputs=Text(["a", "b"])).fit_transform(data).y[0].tolist() == ids


@pytest.mark.parametrize(("prefix", "ids"), [(True, [[3], [3]]), (False, [[2], [3]])])
def test_a_llama_tokenizer_adds_its_space_only_where_there_is_none(tmp_path, prefix, ids):
    net = model("(int64[N,T] input_ids) => (y) { y = Identity(input_ids) }")
    path = saved(
        tmp_path, net, special=False, tokenizer_class="LlamaTokenizer", add_prefix_space=prefix
    )
    definition = json.loads((tmp_path / "tokenizer.json").read_text())
    steps = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    definition["normalizer"], definition["pre_tokenizer"] = (
        {"type": "Sequence", "normalizers": steps},
        None,
    )
    definition["model"] = {
        "type": "BPE",
        "vocab": {"[PAD]": 0, "▁": 1, "a": 2, "▁a": 3},
        "merges": ["▁ a"],
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    assert [cell.tolist() for cell in run(path, ["a", " a"])[:, 0]] == ids


def test_a_tokenizer_without_its_model_gets_one_cause_and_one_hint(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{}")
    step = OnnxTransformer(identity("int64[N,T]"), inputs=Text(0, tokenizer=tmp_path))
    with pytest.raises(ModelError, match=r"^The tokenizer .* lacks 'model'") as caught:
        step.fit(["a"])
    assert str(caught.value).count("Hint:") == 1
