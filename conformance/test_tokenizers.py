"""Our ids against those of transformers, for each class and each key on our lists."""

import inspect
import re
import shutil
from pathlib import Path

import pytest
import transformers
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer
from transformers.convert_slow_tokenizer import SpmConverter
from transformers.models.auto import tokenization_auto as auto

from conformance.tiny_text import (
    PLAIN_TEXTS,
    TEXTS,
    definition,
    edit,
    our_tokens,
    sentencepiece_file,
    their_tokens,
    write,
)
from onnxtransform import ModelError
from onnxtransform._inputs.text.configuration import positions
from onnxtransform._inputs.text.configuration.classes import CLASSES, class_name
from onnxtransform._inputs.text.configuration.settings import CONFIG_KEYS, SPECIAL_KEYS, TOKEN_KEYS

PAIRS = [*zip(TEXTS, TEXTS[::-1], strict=True), ("", "cat"), ("cat", ""), (TEXTS[1], TEXTS[1])]
BACKED = [name for name in CLASSES if name != "Siglip"]
FULL_NAMES = {"TokenizersBackend": "TokenizersBackend", "PreTrained": "PreTrainedTokenizerFast"}
UNKNOWN = {"T5": ("<unk>", 2), "Albert": ("<unk>", 1), "DebertaV2": ("[UNK]", 3)}
# These are the vocabulary and the stages themselves, which transformers passes to its classes.
CONTENT = {"self", "args", "kwargs", "vocab", "merges", "_spm_precompiled_charsmap"}
CONTENT |= {"_json_truncation", "_json_padding", "tokenizer_truncation", "tokenizer_padding"}
CONTENT |= {"tokenizer_object", "gguf_file", "post_processor", "tokenizer"}


def token(text, **options):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"content": text, **flags, **options}


OWN_VALUES = {
    "do_lower_case": (True, False),
    "strip_accents": (True, False),
    "tokenize_chinese_chars": (False,),
    "keep_accents": (True,),
    "add_prefix_space": (True, False),
    "legacy": (True, False),
    "split_by_punct": (True,),
    "extra_ids": (0, 2),
    "unk_id": (0,),
    "trim_offsets": (False,),
    "errors": ("strict",),
    "unk_token": ("<pad>",),
    **{f"{role}_token": ("[BOS]",) for role in ("bos", "eos", "pad", "mask")},
    **{f"{role}_token": ("[MASK]",) for role in ("sep", "cls")},
}
SHARED_VALUES = [
    {"model_max_length": 9},
    {"model_max_length": None, "max_len": 9},
    {"truncation_side": "left"},
    {"padding_side": "left"},
    {"model_input_names": ["input_ids", "attention_mask"]},
    {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]},
    {"auto_map": {"AutoProcessor": "code.Processor"}},
    {"image_token": "<extra>"},
    {"mask_token": {**token("<extra>", lstrip=True, rstrip=True), "__type": "AddedToken"}},
    {"additional_special_tokens": ["<extra>"]},
    {"extra_special_tokens": ["<extra>", "Newword"]},
    {"extra_special_tokens": {"image_token": "<extra>"}},
    {"extra_special_tokens": {}, "additional_special_tokens": ["<extra>"]},
    {"model_specific_special_tokens": {"image_token": "<extra>"}},
    {"added_tokens_decoder": {}},
    {"added_tokens_decoder": {"901": token("<extra>", single_word=True), "900": token("Newword")}},
    {"added_tokens_decoder": {"900": token("newword", normalized=True, rstrip=True)}},
    {"added_tokens_decoder": {"4": token("<mask>", lstrip=True, special=True)}},
    {"do_lower_case": False, "add_prefix_space": True, "strip_accents": True},
    *({key: value} for key, values in CONFIG_KEYS.only.items() for value in values[1:]),
]
HARMLESS_VALUES = {
    "max_length": 4,
    "stride": 2,
    "truncation_strategy": "only_first",
    "pad_to_multiple_of": 8,
    "pad_token_type_id": 1,
    "padding": "max_length",
    "do_basic_tokenize": False,
    "never_split": ["it's"],
    "sp_model_kwargs": {"enable_sampling": True},
    "chat_template": "{{ messages }}",
    "chat_control_tokens": ["<eos>"],
    "vocab_size": 3,
    "unk_id": 0,
    **dict.fromkeys(["tokenizer_file", "vocab_file", "merges_file", "full_tokenizer_file"], "gone"),
}


def source_class(name):
    return auto.tokenizer_class_from_name(FULL_NAMES.get(name, f"{name}Tokenizer"))


def arguments(name):
    owners = (source_class(name) or transformers.TokenizersBackend).__mro__
    inits = [vars(each)["__init__"] for each in owners[:-1] if "__init__" in vars(each)]
    taken = (re.findall(r"kwargs\.(?:pop|get)\(\s*\"(\w+)\"", inspect.getsource(f)) for f in inits)
    return {key for f in inits for key in inspect.signature(f).parameters}.union(*taken) - CONTENT


def saved(folder, name, **settings):
    options = CLASSES[name].model
    kind = options.get("type", "WordPiece")
    if kind == "BPE":
        ends = "word ends" if options["end_of_word_suffix"] else "bytes"
        kind = "fallback" if options["byte_fallback"] else ends
    named = {"tokenizer_class": FULL_NAMES.get(name, f"{name}Tokenizer"), "model_max_length": 48}
    file = definition(kind, UNKNOWN.get(name, ("<unk>", 3)))
    return write(folder, tokenizer=file, tokenizer_config=named | settings)


def assert_same_tokens(folder):
    source = AutoTokenizer.from_pretrained(folder)
    texts = [*TEXTS, *[""] * bool(source([""])["input_ids"][0])]
    for rows in (texts, PAIRS):
        assert our_tokens(folder, rows) == their_tokens(source, rows)


@pytest.mark.parametrize("name", CLASSES)
def test_each_argument_of_a_class_is_on_a_list(name):
    assert {key for key in arguments(name) if key not in CONFIG_KEYS} == set()


def test_each_option_of_a_token_and_each_role_is_on_a_list():
    assert all(key in TOKEN_KEYS for key in transformers.AddedToken("a").__getstate__())
    roles = transformers.PreTrainedTokenizerBase.SPECIAL_TOKENS_ATTRIBUTES
    assert all(role in SPECIAL_KEYS for role in roles)


def test_each_handled_key_is_tried():
    tried = {*OWN_VALUES, *(key for each in SHARED_VALUES for key in each), "tokenizer_class"}
    assert set(CONFIG_KEYS.handled) <= tried


def test_each_model_type_gets_the_class_that_transformers_gives_it():
    for model_type, theirs in auto.TOKENIZER_MAPPING_NAMES.items():
        ours = class_name(None, model_type)
        assert ours, model_type
        if ours in CLASSES:
            assert source_class(ours) is auto.tokenizer_class_from_name(theirs), model_type
        overrules = theirs == "TokenizersBackend"
        overrules |= model_type in auto.MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS
        assert class_name("BertTokenizer", model_type) == (ours if overrules else "Bert"), (
            model_type
        )


@pytest.mark.parametrize("name", BACKED)
def test_a_class_builds_the_stages_of_transformers(tmp_path, name):
    assert_same_tokens(saved(tmp_path, name))
    AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path / "again")
    assert_same_tokens(tmp_path / "again")


@pytest.mark.parametrize("name", sorted({id(CLASSES[each]): each for each in BACKED}.values()))
def test_each_value_of_a_class_s_own_arguments(tmp_path, name):
    for key in sorted(arguments(name) & OWN_VALUES.keys()):
        for value in OWN_VALUES[key]:
            folder = saved(tmp_path, name, **{key: value})
            source = AutoTokenizer.from_pretrained(folder)
            assert our_tokens(folder, PAIRS) == their_tokens(source, PAIRS), (key, value)


@pytest.mark.parametrize("name", ["Bert", "PreTrained", "Llama"])
@pytest.mark.parametrize("settings", SHARED_VALUES, ids=str)
def test_each_value_that_all_classes_take(tmp_path, name, settings):
    assert_same_tokens(saved(tmp_path, name, **settings))


@pytest.mark.parametrize("name", ["Bert", "PreTrained", "Llama", "GPTNeoX", "XLMRoberta"])
@pytest.mark.parametrize("flag", [True, False])
def test_the_harmless_keys_change_no_id_in_transformers(tmp_path, name, flag):
    before = their_tokens(AutoTokenizer.from_pretrained(saved(tmp_path, name)), TEXTS)
    saved(tmp_path, name, **dict.fromkeys(CONFIG_KEYS.harmless, flag) | HARMLESS_VALUES)
    assert their_tokens(AutoTokenizer.from_pretrained(tmp_path), TEXTS) == before
    assert our_tokens(tmp_path, TEXTS) == before


@pytest.mark.parametrize("name", ["Bert", "PreTrained", "Roberta"])
@pytest.mark.parametrize("decoder", [{}, {"added_tokens_decoder": {"900": token("NEWWORD")}}])
def test_the_older_files_of_tokens(tmp_path, name, decoder):
    special = {"sep_token": token("<eos>", lstrip=True), "additional_special_tokens": ["<extra>"]}
    saved(tmp_path, name, sep_token="[SEP]", **decoder)
    write(tmp_path, special_tokens_map=special, added_tokens={"<extra>": 901, "newword": 900})
    assert_same_tokens(tmp_path)


@pytest.mark.parametrize("name", ["Bert", "PreTrained"])
@pytest.mark.parametrize("settings", [{}, {"truncation_side": "right"}])
def test_the_side_of_the_truncation_in_the_tokenizer_s_own_file(tmp_path, name, settings):
    cut = {"direction": "Left", "max_length": 5, "strategy": "OnlySecond", "stride": 1}
    edit(saved(tmp_path, name, **settings), "tokenizer", truncation=cut)
    assert_same_tokens(tmp_path)


@pytest.mark.parametrize("lower", [{}, {"do_lower_case": False}])
def test_a_vocabulary_alone(tmp_path, lower):
    vocabulary = definition("WordPiece")["model"]["vocab"]
    (tmp_path / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)) + "\n")
    write(tmp_path, config={"model_type": "bert"}, added_tokens={"newword": len(vocabulary)})
    assert_same_tokens(write(tmp_path, tokenizer_config={"model_max_length": 48, **lower}))


@pytest.mark.parametrize("lower", [True, False])
def test_siglip_s_tokenizer_which_is_written_in_python(tmp_path, lower):
    (tmp_path / "spiece.model").write_bytes(sentencepiece_file())
    source = transformers.SiglipTokenizer(str(tmp_path / "spiece.model"), do_lower_case=lower)
    source.save_pretrained(tmp_path)
    SpmConverter(source).converted().save(str(tmp_path / "tokenizer.json"))
    expected = source(PLAIN_TEXTS, padding="max_length", truncation=True)["input_ids"]
    assert [ids for ids, _ in our_tokens(tmp_path, PLAIN_TEXTS)] == expected


@pytest.mark.parametrize("name", ["BigBird", "XLNet", "Nllb", "CodeLlama"])
def test_the_way_round_a_class_that_is_not_listed(tmp_path, name):
    file = definition("fallback" if name in ("Nllb", "CodeLlama") else "Unigram")
    settings = {"tokenizer_class": f"{name}Tokenizer", "model_max_length": 48}
    write(tmp_path, tokenizer=file, tokenizer_config=settings)
    with pytest.raises(ModelError, match=f"{name}Tokenizer.*tokenizer_config.json"):
        our_tokens(tmp_path, TEXTS)
    source = AutoTokenizer.from_pretrained(tmp_path)
    assert our_tokens(tmp_path, TEXTS, tokenizer=source) == their_tokens(source, TEXTS)


def test_each_text_encoder_that_counts_from_its_pad_id_is_listed():
    """Those left out decode, or read speech or pages, and are not fed by Text alone."""
    others = {"evolla", "kosmos2", "kosmos2_5", "m2m_100", "nllb_moe", "pp_doclayout_v2", "trocr"}
    others |= {"seamless_m4t", "seamless_m4t_v2", "speech_to_text", "speecht5"}
    for path in (Path(transformers.__file__).parent / "models").glob("*/modeling_*.py"):
        family = path.stem.removeprefix("modeling_")
        if family not in others and "create_position_ids_from_input_ids" in path.read_text():
            assert positions.first_position(family, 1) == 2, family


@pytest.mark.parametrize(
    "repository",
    [
        "Xenova/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "intfloat/e5-small-v2",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "openai-community/gpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "google-t5/t5-small",
        "google/flan-t5-small",
        "facebook/bart-large-mnli",
        "dslim/bert-base-NER",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    ],
)
def test_a_published_tokenizer(tmp_path, repository):
    files = snapshot_download(repository, allow_patterns=["*.json", "vocab.txt"])
    folder = Path(shutil.copytree(files, tmp_path / "model"))
    rows = [*PAIRS, ("far too long " * 400, "cat")]
    source = AutoTokenizer.from_pretrained(folder, model_max_length=128)
    assert our_tokens(folder, rows, max_length=128) == their_tokens(source, rows)
