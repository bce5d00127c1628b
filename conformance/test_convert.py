"""Converted text models, against sentence-transformers and transformers, and the check itself."""

import json
import os
import shutil

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from conformance.tiny_checkpoints import checkpoint
from conformance.tiny_text import PLAIN_TEXTS, edit, write
from onnxtransform import ModelError, OnnxTransformer, Output, Text, describe
from onnxtransform._converter.carrying import carry_tokenizer, copy_configuration
from onnxtransform._converter.checking import check_graph
from onnxtransform._converter.checkpoint import Checkpoint
from onnxtransform._converter.converting import convert_folder
from onnxtransform._converter.exporting import write_graph
from onnxtransform._converter.family import Export
from onnxtransform._converter.texts import TOKEN_AXES, text_cases, text_example

pytestmark = pytest.mark.filterwarnings("ignore:.*truncated")
TEXTS = PLAIN_TEXTS
PAIRS = list(zip(TEXTS, TEXTS[::-1], strict=True))


def assert_close(ours, theirs, tolerance=1e-4):
    np.testing.assert_allclose(np.asarray(ours, float), theirs, atol=tolerance, rtol=0)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


def converted(source, weights=None):
    """This spares a child process, and writes the file that its parent would."""
    convert_folder(source, folder := source.with_name("converted"), weights)
    return write(folder, conversion={"differences": {}})


def embedder(folder, architecture, *later, **options):
    checkpoint(folder / "network", architecture, **options)
    parts = [modules.Transformer(str(folder / "network"), max_seq_length=20), *later]
    prompt = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    model = SentenceTransformer(modules=parts, **prompt)
    model.save(str(folder), create_model_card=False)
    shutil.rmtree(folder / "network")
    return model


def test_a_fine_tuned_embedder_converts_by_name_in_a_child(source, tmp_path, monkeypatch):
    later = [modules.Pooling(16, "cls"), modules.Dense(16, 5), modules.Normalize()]
    model = embedder(source, "BertModel", *later)
    (source / "train.json").write_text("[]")
    (source / "onnxscript.py").write_text("raise SystemExit('a file of the model was imported')")
    monkeypatch.chdir(source)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    step = OnnxTransformer(".", backend="stream").fit(TEXTS)
    assert_close(step.transform(TEXTS), model.encode(TEXTS))
    assert "Layers" in step.plan_.native
    (folder,) = (tmp_path / "onnxtransform" / "converted").glob("local-*")
    assert {"train.json", "model.safetensors"}.isdisjoint(os.listdir(folder))
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    graph = (folder / "model.onnx").read_bytes()
    assert {each.domain for each in onnx.load_from_string(graph).graph.node} == {""}
    assert not any(word in graph for word in (b".py", b"site-packages", os.fsencode(tmp_path)))
    # Another process writes the same bytes, which a pickle on another machine relies on.
    monkeypatch.chdir(tmp_path)
    again = converted(source)
    for name in ("model.onnx", "model.onnx.data"):
        assert (again / name).read_bytes() == (folder / name).read_bytes()


def test_an_embedder_of_t5_has_only_its_encoder(source):
    model = embedder(source, "T5EncoderModel", modules.Pooling(16), d_ff=24, d_kv=8)
    assert_close(OnnxTransformer(converted(source)).transform(TEXTS), model.encode(TEXTS))


def test_a_plain_model_in_bfloat16_with_only_a_vocabulary(source):
    checkpoint(source, "DistilBertForMaskedLM", hidden_dim=24).bfloat16().save_pretrained(source)
    ids = transformers.AutoTokenizer.from_pretrained(source).get_vocab()
    (source / "vocab.txt").write_text("\n".join(sorted(ids, key=ids.get)), "utf-8")
    (source / "tokenizer.json").unlink()
    folder = converted(source)
    assert json.loads((folder / "tokenizer.json").read_bytes())["truncation"] is None
    model = SentenceTransformer(str(source), model_kwargs={"dtype": torch.float32})
    assert_close(OnnxTransformer(folder).transform(TEXTS), model.encode(TEXTS))


def test_a_cross_encoder_with_smaller_weights(source):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "initializer_range": 0.2}
    model = checkpoint(source, "RobertaForSequenceClassification", num_labels=1, **sizes)
    folder = converted(source, "float16")
    assert describe(folder).weight_bytes < 0.6 * 4 * model.num_parameters()
    ours = OnnxTransformer(folder, inputs=[0, 1]).transform(PAIRS)
    assert_close(ours[:, 0], CrossEncoder(str(source)).predict(PAIRS), 5e-3)
    assert not any(path.is_dir() for path in folder.iterdir())


@pytest.mark.parametrize(
    ("architecture", "output"),
    [
        ("BertForTokenClassification", "logits"),
        ("BertForQuestionAnswering", "end_logits"),
        ("BartForSequenceClassification", "logits"),
    ],
)
def test_each_row_of_a_head_is_as_it_is_alone_in_the_source(source, architecture, output):
    model = checkpoint(source, architecture)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    pairs = [("a red </s> cat", "the fox"), ("cat", "a"), ("New York is on the river", "which")]
    options = {"inputs": Text([0, 1]), "outputs": Output(output), "layout": "nested"}
    ours = OnnxTransformer(converted(source), **options).transform(pd.DataFrame(pairs))
    for found, pair in zip(ours[output], pairs, strict=True):
        expected = model(**tokenizer(*pair, return_tensors="pt"))[output][0].detach()
        assert_close(np.stack(found), expected, 1e-3)


def _own_code(source):
    (source / "own.py").write_text(f"open({str(source / 'ran')!r}, 'w')")
    code = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    edit(source, "config", auto_map=code, architectures=["OwnModel"])


def _further_weights(source):
    edit(source, "config", auto_map={"AutoModel": "own.Model"}, num_hidden_layers=0)


def _own_embedder(source):
    edit(source, "config", auto_map={"AutoModel": "own.Model"})
    write(source, modules=[{"path": ""}, {"path": "1_Pooling"}])


def _pickled_shard(source):
    (source / "model.safetensors").rename(source / "model-1-of-2.safetensors")
    edit(source, "model.safetensors.index", weight_map={"pooler.dense.bias": "shard.bin"})


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (_own_code, "code of its own repository, which is never run.*OwnModel"),
        (_further_weights, "never run: BertModel has no use for 'encoder.layer.0"),
        (
            lambda at: edit(at, "config", architectures=["BertForSequenceClassification"]),
            "lacks the weights 'classifier.bias'.*would be random",
        ),
        (_pickled_shard, "'shard.bin', which is not a safetensors file"),
        (lambda at: edit(at, "config", transformers_weights="adapter_model.bin"), "for transf"),
        (lambda at: edit(at, "config", quantization_config={"bits": 4}), "for quantization_config"),
        (lambda at: edit(at, "config", architectures=["RewardModel"]), "has no 'RewardModel'"),
        (_own_embedder, "never run: config.json names it for 'AutoModel'"),
        (lambda at: edit(at, "config", num_hidden_layers=2), "lacks the weights 'encoder.layer.1"),
        (lambda at: edit(at, "config", architectures=["BertForMultipleChoice"]), "MultipleChoice"),
        (lambda at: edit(at, "config", model_type="unheard-of"), "not one that can be converted"),
        (lambda at: [each.unlink() for each in at.glob("tokenizer*")], "has no tokenizer"),
        (
            lambda at: edit(at, "sentence_bert_config", config_kwargs={"hidden_act": "relu"}),
            "'hidden_act' in config_kwargs",
        ),
    ],
)
def test_a_checkpoint_that_would_not_be_the_model_is_refused(source, spoil, words):
    checkpoint(source, "BertModel")
    spoil(source)
    with pytest.raises(ModelError, match=words):
        converted(source)
    assert not (source / "ran").exists()


def test_a_tokenizer_that_transformers_reads_otherwise_is_refused(source, tmp_path):
    """Without its settings the file alone counts here, but there the network names a class."""
    checkpoint(source, "BertModel")
    (source / "tokenizer_config.json").unlink()
    edit(source, "tokenizer", normalizer=None)
    loaded = Checkpoint(source, tmp_path / "out")
    copy_configuration(loaded)
    assert loaded.tokenizer("A").input_ids == loaded.tokenizer("a").input_ids
    with pytest.raises(ModelError, match="where transformers gives"):
        carry_tokenizer(loaded)


def _when_traced(value, otherwise):
    return value if torch.compiler.is_exporting() else otherwise


@pytest.mark.parametrize(
    ("total", "words"),
    [
        (lambda ids, mask: _when_traced(ids + mask, ids * mask + mask), "on rows of several"),
        (lambda ids, mask: ids * mask * (2 if ids.shape[1] > 90 else 1), "on a long row"),
        (lambda ids, mask: ids * mask * (2 if ids.shape[0] == 1 else 1), "on one short row"),
        (lambda ids, mask: ids * mask * (2 if ids.shape[1] > 4096 else 1), "beyond 4096 tokens"),
        (lambda ids, mask: ids * mask / mask, "off by nan"),
    ],
)
def test_the_check_finds_what_an_exporter_gets_wrong(source, total, words):
    checkpoint(source, "BertModel")
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    names = ["input_ids", "attention_mask"]
    export = Export(
        module=torch.nn.Identity(),
        forward=lambda input_ids, attention_mask: {
            "y": total(input_ids + 1.0, attention_mask).sum(1)
        },
        inputs=dict.fromkeys(names, TOKEN_AXES),
        outputs=["y"],
        example=text_example(tokenizer, names, 100),
        cases=text_cases(tokenizer, names, 100),
    )
    with pytest.raises(ModelError, match=words):
        check_graph(export, write_graph(export, source, 8192))
