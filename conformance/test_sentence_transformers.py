"""Models by name against sentence-transformers, model2vec and transformers' own outputs."""

import copy
import inspect
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tokenizers
import torch
import transformers
from model2vec import StaticModel
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules.transformer import ProcessingKwargs
from sentence_transformers.sentence_transformer import modules

from conformance.tiny_text import PLAIN_TEXTS, TEXTS, definition, edit, write
from onnxtransform import ModelError, OnnxClassifier, OnnxRegressor, OnnxTransformer, Output, Text
from onnxtransform._inputs.text.configuration.sentence import (
    CALL_KEYS,
    LOADING_KEYS,
    PROCESSING_KEYS,
)
from onnxtransform._source import sentence
from onnxtransform._source.places import TRANSFORMER_CONFIGS
from onnxtransform._source.sentence_modules import ACTIVATIONS, MODULE_KEYS, POOLS
from onnxtransform._tasks.classify import SCORE_FUNCTIONS

pytestmark = pytest.mark.filterwarnings("ignore:.*truncated")
ROWS = [*TEXTS, ""]
PAIRS = [*zip(ROWS, ROWS[::-1], strict=True), (TEXTS[1], TEXTS[1])]
FILE = definition("WordPiece")
VOCABULARY = FILE["model"]["vocab"]
WIDTH, POSITIONS = 8, 24
SIZES = {
    "vocab_size": len(VOCABULARY),
    "hidden_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "max_position_embeddings": POSITIONS,
    "initializer_range": 0.3,
    "attn_implementation": "eager",
}
ENDS = {"bos_token_id": VOCABULARY["[CLS]"], "eos_token_id": VOCABULARY["[SEP]"]}
TWO, THREE = ("input_ids", "attention_mask"), ("input_ids", "attention_mask", "token_type_ids")
BERT_CONFIG, MODEL_CONFIG = "sentence_bert_config", "config_sentence_transformers"
# These say how and from where a model is loaded, and are not saved with it.
NOT_SAVED = {
    *("self", "model_name_or_path", "modules", "device", "cache_folder", "trust_remote_code"),
    *("revision", "local_files_only", "token", "use_auth_token", "model_card_data", "backend"),
    *("use_kernels", "kernel_config"),
}
# These are saved in the files of the transformer.
PASSED_ON = {"model_kwargs", "processor_kwargs", "config_kwargs", "num_labels", "max_length"}


def tokenizer(**options):
    return transformers.BertTokenizer(vocab=VOCABULARY, do_lower_case=False, **options)


def export(network, folder, inputs, outputs, finish=lambda values: values):
    class Wrapped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, *values):
            result = self.network(**dict(zip(inputs, values, strict=True)))
            return tuple(finish(result[name]) for name in outputs)

    mask = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    sample = {"input_ids": mask + 20, "attention_mask": mask, "token_type_ids": mask * 0}
    axes = {name: {0: "rows", 1: "tokens"} for name in (*inputs, "last_hidden_state")}
    (folder / "onnx").mkdir(exist_ok=True, parents=True)
    torch.onnx.export(
        Wrapped().eval(),
        tuple(sample[name] for name in inputs),
        folder / "onnx" / "model.onnx",
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_axes={name: axes.get(name, {0: "rows"}) for name in (*inputs, *outputs)},
        opset_version=17,
        dynamo=False,
    )


def built(kind, config, folder, source=None):
    torch.manual_seed(0)
    network = kind(config).eval()
    network.save_pretrained(folder)
    (source or tokenizer()).save_pretrained(folder)
    return network


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    network = built(transformers.BertModel, transformers.BertConfig(**SIZES), folder)
    export(network, folder, THREE, ["last_hidden_state", "pooler_output"])
    return folder


def embedder(bert, folder, *later, transformer=None, **options):
    first = modules.Transformer(str(bert), **transformer or {})
    later = later or [modules.Pooling(WIDTH)]
    SentenceTransformer(modules=[first, *filter(None, later)], **options).save(
        str(folder), create_model_card=False
    )
    shutil.copytree(bert / "onnx", folder / "onnx")
    return folder


def ours(folder, rows=ROWS, **options):
    table = pd.DataFrame([[row] if isinstance(row, str) else row for row in rows])
    return OnnxTransformer(folder, threads=1, **{"inputs": list(table), **options}).fit_transform(
        table
    )


def assert_close(found, expected):
    np.testing.assert_allclose(np.asarray(found, float), np.asarray(expected, float), atol=1e-5)


def assert_same_embeddings(folder, rows=ROWS, **call):
    """One row at a time, since a model that pads on the left depends on the batch there."""
    assert_close(
        ours(folder, rows), SentenceTransformer(str(folder)).encode(rows, batch_size=1, **call)
    )


def parameters(kind):
    return set(inspect.signature(kind.__init__).parameters) - NOT_SAVED


def test_each_argument_and_saved_key_of_a_module_is_on_a_list():
    for name, keys in {**MODULE_KEYS, "Transformer": sentence.TRANSFORMER_KEYS}.items():
        kind = getattr(modules, name)
        every = {*parameters(kind), *kind.config_keys, *getattr(kind, "config_key_renames", {})}
        assert {key for key in every if key not in keys} == set(), name
    assert all(key in PROCESSING_KEYS for key in ProcessingKwargs.__annotations__)


def test_each_argument_of_a_model_is_on_a_list():
    every = (parameters(SentenceTransformer) | parameters(CrossEncoder)) - PASSED_ON
    assert {key for key in every if key not in sentence.MODEL_KEYS} == set()


def test_each_name_of_the_transformer_s_file_is_known():
    source = inspect.getsource(modules.Transformer.load_config)
    assert tuple(re.findall(r'"(sentence_[\w-]+_config\.json)"', source)) == TRANSFORMER_CONFIGS


@pytest.mark.parametrize("mode", [*modules.Pooling.POOLING_MODES, ("cls", "mean")], ids=str)
def test_each_pooling(bert, tmp_path, mode):
    embedder(bert, tmp_path, modules.Pooling(WIDTH, mode), modules.Normalize())
    if mode in POOLS:
        assert_same_embeddings(tmp_path)
    else:
        with pytest.raises(ModelError, match=r"pooling_mode in 1_Pooling/config\.json"):
            ours(tmp_path)


@pytest.mark.parametrize("switch", ["cls_token", "max_tokens", "mean_tokens", "lasttoken"])
def test_each_older_switch_of_the_pooling(bert, tmp_path, switch):
    settings = {"word_embedding_dimension": WIDTH, f"pooling_mode_{switch}": True}
    assert_same_embeddings(write(embedder(bert, tmp_path), **{"1_Pooling__config": settings}))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_dense_modules_and_dropout(bert, tmp_path, activation):
    first = modules.Dense(WIDTH, 5, activation_function=getattr(torch.nn, activation)())
    later = [modules.Dropout(0.5), first, modules.Dense(5, 3, bias=False), modules.Normalize()]
    assert_same_embeddings(embedder(bert, tmp_path, modules.Pooling(WIDTH), *later))
    expected = SentenceTransformer(str(tmp_path)).encode(ROWS)
    (tmp_path / "modules.json").unlink()
    assert_close(ours(tmp_path), expected)


@pytest.mark.parametrize(
    ("module", "key"),
    [
        (lambda: modules.Normalize(module_input_name="token_embeddings"), "module_input_name"),
        (lambda: modules.Normalize(module_output_name="other"), "module_output_name"),
        (lambda: modules.Dense(WIDTH, WIDTH, use_residual=True), "use_residual"),
        (
            lambda: modules.Dense(WIDTH, 3, activation_function=torch.nn.GELU()),
            "activation_function",
        ),
        (lambda: modules.LayerNorm(WIDTH), "LayerNorm"),
    ],
)
def test_a_module_s_setting_that_is_not_implemented_is_named(bert, tmp_path, module, key):
    with pytest.raises(ModelError, match=key):
        ours(embedder(bert, tmp_path, modules.Pooling(WIDTH), module()))


TRANSFORMER_VALUES = [
    {},
    {"max_seq_length": 7},
    {"do_lower_case": True},
    {"unpad_inputs": False, "query_length": None, "document_length": None, "query_expansion": None},
    {"model_args": {"attn_implementation": "eager"}, "config_args": {"hidden_dropout_prob": 0.5}},
    {"tokenizer_args": {"model_max_length": 6}, "max_seq_length": 9},
    *(
        {"processor_kwargs": {key: value}}
        for key, value in {
            "model_max_length": 6,
            "truncation_side": "left",
            "padding_side": "left",
            "model_input_names": list(TWO),
            "do_lower_case": True,
            "strip_accents": True,
            "tokenize_chinese_chars": False,
            "add_prefix_space": True,
        }.items()
    ),
    {"processing_kwargs": {"text": {"max_length": 6}}, "max_seq_length": 9},
    {"processing_kwargs": {"text": {"max_length": 6}, "common": {"max_length": 8}}},
    {"processing_kwargs": {"text": {"max_length": 9}}, "query_length": 5},
    {
        "processing_kwargs": {
            "text": {"padding": "max_length", "max_length": 12, "truncation": True}
        }
    },
    {"processing_kwargs": {"text": {"padding": "longest", "padding_side": "left"}}},
    {"processing_kwargs": {"text": {"add_special_tokens": False}, "image": {"size": 3}}},
    {"processing_kwargs": {"chat_template": {"add_generation_prompt": True}}},
]


@pytest.mark.parametrize("settings", TRANSFORMER_VALUES, ids=str)
def test_each_setting_of_the_transformer(bert, tmp_path, settings):
    edit(embedder(bert, tmp_path), BERT_CONFIG, **settings)
    assert_same_embeddings(tmp_path, TEXTS)


def test_each_handled_setting_of_the_tokenizing_is_tried():
    tried = set(re.findall(r'"(\w+)":', json.dumps(TRANSFORMER_VALUES)))
    assert {*CALL_KEYS.handled, *LOADING_KEYS.handled} <= tried


@pytest.mark.parametrize(
    "loading", [{"padding_side": "left"}, {"model_input_names": ["input_ids"]}]
)
def test_padding_that_would_change_the_pooled_vectors_is_refused(bert, tmp_path, loading):
    call = {"text": {"padding": "max_length"}}
    edit(embedder(bert, tmp_path), BERT_CONFIG, processing_kwargs=call, processor_kwargs=loading)
    with pytest.raises(ModelError, match=next(iter(loading))):
        ours(tmp_path)


@pytest.mark.parametrize(
    ("key", "task"), [("query_length", "query"), ("document_length", "document")]
)
def test_a_length_for_one_task_has_to_be_given(bert, tmp_path, key, task):
    embedder(bert, tmp_path, transformer={key: 5})
    with pytest.raises(ModelError, match=key):
        ours(tmp_path)
    expected = getattr(SentenceTransformer(str(tmp_path)), f"encode_{task}")(ROWS)
    assert_close(ours(tmp_path, inputs=Text(0, max_length=5)), expected)


@pytest.mark.parametrize("name", TRANSFORMER_CONFIGS[1:3])
@pytest.mark.parametrize("inner", ["", "0_Transformer"])
def test_the_older_names_and_places_of_the_transformer_s_files(bert, tmp_path, name, inner):
    embedder(bert, tmp_path)
    (tmp_path / TRANSFORMER_CONFIGS[0]).unlink()
    (tmp_path / name).write_text('{"max_seq_length": 6, "do_lower_case": true}')
    if inner:
        (tmp_path / inner).mkdir()
        for each in (
            name,
            "config.json",
            "model.safetensors",
            "tokenizer.json",
            "tokenizer_config.json",
        ):
            (tmp_path / each).rename(tmp_path / inner / each)
        listed = json.loads((tmp_path / "modules.json").read_text())
        write(tmp_path, modules=[{**listed[0], "path": inner}, *listed[1:]])
    assert_same_embeddings(tmp_path)


@pytest.mark.parametrize("later", [[None], [modules.Normalize()]])
def test_a_transformer_that_gives_its_own_pooled_output(bert, tmp_path, later):
    pooled = {"text": {"method": "forward", "method_output_name": "pooler_output"}}
    options = {"modality_config": pooled, "module_output_name": "sentence_embedding"}
    assert_same_embeddings(embedder(bert, tmp_path, *later, transformer=options))


def test_prompts(bert, tmp_path):
    prompts = {"query": "query: ", "document": "", "other": "the "}
    embedder(bert, tmp_path, prompts=prompts, default_prompt_name="other")
    assert_same_embeddings(tmp_path)
    source = SentenceTransformer(str(tmp_path))
    for name in prompts:
        assert_close(
            ours(tmp_path, inputs=Text(0, prompt=name)), source.encode(ROWS, prompt_name=name)
        )
    pooled = Output("last_hidden_state", pool="mean")
    by_file = ours(tmp_path / "onnx" / "model.onnx", inputs=Text(0), outputs=pooled)
    assert_close(by_file, source.encode(ROWS))


def test_a_causal_model_without_modules_gives_its_last_token(tmp_path):
    source = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer().backend_tokenizer, pad_token="[PAD]"
    )
    network = built(
        transformers.LlamaForCausalLM, transformers.LlamaConfig(**SIZES), tmp_path, source
    )
    network.config.use_cache = False
    export(network.model, tmp_path, TWO, ["last_hidden_state"])
    assert_same_embeddings(tmp_path)
    source.chat_template = "{% for each in messages %}the {{ each.content }}{% endfor %}"
    source.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="chat template"):
        ours(tmp_path)


@pytest.fixture(scope="module", params=[1, 3])
def classifier(request, tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("classifier"), transformers.BertConfig(**SIZES)
    config.num_labels = request.param
    network = built(transformers.BertForSequenceClassification, config, folder)
    export(network, folder, THREE, ["logits"])
    return folder, network


@pytest.mark.parametrize("function", SCORE_FUNCTIONS)
@pytest.mark.parametrize("inputs", [TWO, THREE])
def test_a_cross_encoder_with_each_activation(classifier, tmp_path, function, inputs):
    folder, network = classifier
    if function == "Softmax" and network.num_labels == 1:
        pytest.skip("The softmax of one score is always 1.")
    options = {"activation_fn": getattr(torch.nn, function)(), "max_length": 20}
    source = CrossEncoder(str(folder), processor_kwargs={"model_input_names": inputs}, **options)
    source.save(str(tmp_path), create_model_card=False)
    shutil.copytree(folder / "onnx", tmp_path / "onnx")
    source, table = CrossEncoder(str(tmp_path)), pd.DataFrame(PAIRS)
    expected = source.predict(PAIRS).reshape(len(PAIRS), -1)
    assert_close(ours(tmp_path, PAIRS).drop(columns="label", errors="ignore"), expected)
    if network.num_labels == 1:
        assert_close(OnnxRegressor(tmp_path, inputs=[0, 1]).predict(table), expected[:, 0])
    else:
        expected = source.predict(PAIRS, apply_softmax=function == "Identity")
        assert_close(OnnxClassifier(tmp_path, inputs=[0, 1]).predict_proba(table), expected)


@pytest.mark.parametrize("problem", [None, "multi_label_classification", "regression"])
@pytest.mark.parametrize("inside", [False, True])
def test_a_classifier_applies_its_function_once(classifier, tmp_path, problem, inside):
    folder, network = classifier
    edit(shutil.copytree(folder, tmp_path, dirs_exist_ok=True), "config", problem_type=problem)
    if inside and problem != "regression":
        is_softmax = not problem and network.num_labels > 1
        export(
            network,
            tmp_path,
            THREE,
            ["logits"],
            torch.nn.Softmax(-1) if is_softmax else torch.sigmoid,
        )
    pipeline = transformers.pipeline("text-classification", str(tmp_path), top_k=None)
    scores = pipeline(ROWS, truncation=True, max_length=POSITIONS)
    expected = [[each["score"] for each in sorted(row, key=lambda e: e["label"])] for row in scores]
    assert_close(ours(tmp_path).drop(columns="label", errors="ignore"), expected)


@pytest.mark.parametrize(
    ("kind", "pooled"),
    [("CLIPTextModel", "pooler_output"), ("CLIPTextModelWithProjection", "text_embeds")],
)
def test_clip_s_text_tower(tmp_path, kind, pooled):
    source = tokenizer(model_input_names=TWO)
    config = transformers.CLIPTextConfig(projection_dim=5, **SIZES, **ENDS)
    network = built(getattr(transformers, kind), config, tmp_path, source)
    export(network, tmp_path, TWO, [pooled, "last_hidden_state"])
    feed = source(ROWS, padding=True, truncation=True, max_length=POSITIONS, return_tensors="pt")
    assert_close(ours(tmp_path), network(**feed)[pooled].detach())


@pytest.mark.parametrize("graph_inputs", [TWO[:1], TWO])
@pytest.mark.parametrize("kind", ["SiglipTextModel", "Siglip2TextModel"])
def test_siglip_s_text_tower_is_padded_as_it_was_trained(tmp_path, kind, graph_inputs):
    source, kind = tokenizer(model_input_names=TWO[:1]), getattr(transformers, kind)
    network = built(kind, kind.config_class(**SIZES, **ENDS), tmp_path, source)
    export(network, tmp_path, graph_inputs, ["last_hidden_state", "pooler_output"])
    feed = source(
        ROWS, padding="max_length", truncation=True, max_length=POSITIONS, return_tensors="pt"
    )
    assert_close(ours(tmp_path), network(**feed).pooler_output.detach())


def export_bag(weights, folder):
    torch.onnx.export(
        torch.nn.EmbeddingBag.from_pretrained(torch.tensor(weights)),
        (torch.tensor([5, 6, 7]), torch.tensor([0, 1])),
        folder / "model.onnx",
        input_names=["input_ids", "offsets"],
        output_names=["embeddings"],
        dynamic_axes={"input_ids": {0: "tokens"}, "offsets": {0: "rows"}},
        opset_version=17,
        dynamo=False,
    )


def static_parts():
    own = tokenizers.Tokenizer.from_str(tokenizer().backend_tokenizer.to_str())
    return own, np.random.default_rng(0).normal(size=(len(VOCABULARY), WIDTH)).astype("f")


@pytest.mark.parametrize("most", [None, 7, 512])
@pytest.mark.parametrize("normalize", [False, True])
def test_a_model_of_model2vec(tmp_path, most, normalize):
    own, weights = static_parts()
    source = StaticModel(weights, own, normalize=normalize, max_length=most)
    source.save_pretrained(tmp_path)
    export_bag(weights, tmp_path)
    rows = [*TEXTS, "jumps " * 900 + "cat"]
    assert_close(ours(tmp_path, rows), source.encode(rows))


@pytest.mark.parametrize("most", [None, 7])
def test_a_static_embedding_of_sentence_transformers(tmp_path, most):
    own, weights = static_parts()
    if most:
        own.enable_truncation(most)
    static = modules.StaticEmbedding(copy.deepcopy(own), weights)
    SentenceTransformer(modules=[static, modules.Normalize()]).save(
        str(tmp_path), create_model_card=False
    )
    export_bag(weights, tmp_path)
    assert_same_embeddings(tmp_path, TEXTS)


@pytest.fixture(scope="module")
def minilm():
    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")


@pytest.mark.parametrize("page", ["README.md", "docs/embed-text.md", "docs/text-and-images.md"])
def test_the_manual_s_embedders_equal_the_original_model(minilm, tmp_path, monkeypatch, page):
    blocks = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[1] / page).read_text(), re.S
    )
    monkeypatch.chdir(tmp_path)
    exec(next(block for block in blocks if "hf://Xenova/all-MiniLM-L6-v2" in block), names := {})
    texts = [
        "Great film",
        "",
        *PLAIN_TEXTS,
        "The harbour froze. " * 60 + "A volcano erupted. " * 60,
    ]
    assert_close(names["embed"].transform(pd.DataFrame({"review": texts})), minilm.encode(texts))
