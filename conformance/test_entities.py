"""Entities equal those of transformers' token-classification pipeline, also over its windows."""

import random

import pandas as pd
import pytest
import torch
import transformers as tr

from onnxtransform import OnnxTransformer

LABELS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
TAGS = {
    "anna": "B-PER",
    "bo": "I-PER",
    "new": "B-LOC",
    "york": "I-LOC",
    "ঢ": "B-LOC",
    "京": "B-LOC",
}
OTHERS = ["in", "the", "river", "##s", "##er", ",", ".", "-", "##া", "##ক"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *TAGS, *OTHERS]
PHRASES = ["anna", "anna bo", "new york", "new yorker", "in the rivers", "ঢাকা", "京", ",", "in-the."]


def export(network, tokenizer, folder):
    network.config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, input_ids, attention_mask):
            return self.network(input_ids=input_ids, attention_mask=attention_mask).logits

    ids, names = torch.full((2, 7), 5), ["input_ids", "attention_mask"]
    mask = (torch.arange(7) < torch.tensor([[7], [4]])).long()
    axes = {name: {0: "rows", 1: "tokens"} for name in (*names, "logits")}
    options = {"input_names": names, "output_names": ["logits"], "dynamic_axes": axes}
    torch.onnx.export(Logits().eval(), (ids, mask), folder / "model.onnx", dynamo=False, **options)
    return tr.pipeline("ner", network, tokenizer=tokenizer, aggregation_strategy="first")


def tiny(folder, length, layers):
    """Without layers, a token's class does not depend on its neighbours or on its position."""
    torch.manual_seed(0)
    config = tr.BertConfig(
        vocab_size=len(VOCABULARY),
        hidden_size=32,
        num_hidden_layers=layers,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=length,
        initializer_range=0.3,
        id2label=dict(enumerate(LABELS)),
        architectures=["BertForTokenClassification"],
        attn_implementation="eager",
    )
    network = tr.BertForTokenClassification(config).eval().requires_grad_(False)
    embeddings = network.bert.embeddings
    embeddings.position_embeddings.weight *= layers / 8
    for layer in network.bert.encoder.layer:  # they change the scores, and seldom the class
        layer.attention.output.dense.weight /= 8
        layer.output.dense.weight /= 8
    embeddings.token_type_embeddings.weight.zero_()
    for number, token in enumerate(VOCABULARY):
        embeddings.word_embeddings.weight[number, LABELS.index(TAGS.get(token, "O"))] = 4
    network.classifier.weight[:, : len(LABELS)] += 2 * torch.eye(len(LABELS))
    ids = {token: number for number, token in enumerate(VOCABULARY)}
    tokenizer = tr.BertTokenizer(vocab=ids, do_lower_case=False, model_max_length=length)
    return export(network, tokenizer, folder)


def text_of(seed, phrases):
    return " ".join(random.Random(seed).choices(PHRASES, k=phrases))


def assert_same(folder, texts, expected):
    rows = OnnxTransformer(folder).fit_transform(pd.DataFrame({"text": texts}))["entities"]
    assert any(expected)
    for ours, theirs in zip(rows, expected, strict=True):
        assert [(e["start"], e["end"], e["label"]) for e in ours] == [
            (e["start"], e["end"], e["entity_group"]) for e in theirs
        ]
        assert [e["score"] for e in ours] == pytest.approx([e["score"] for e in theirs], abs=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_texts_that_fit(tmp_path):
    pipeline, texts = tiny(tmp_path, 64, layers=2), [text_of(seed, 12) for seed in range(20)]
    assert_same(tmp_path, texts, pipeline(texts))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("length", [34, 64])
@pytest.mark.parametrize("layers", [0, 2])
def test_long_texts_equal_the_pipeline_with_a_stride(tmp_path, length, layers):
    """The pipeline cuts words and entities at a window's edge, so these texts give it no cause."""
    pipeline, texts = tiny(tmp_path, length, layers), [text_of(seed, 150) for seed in range(10)]
    if layers:
        texts = [" ".join(w for w in text.split() if w in VOCABULARY) for text in texts]
    assert_same(tmp_path, texts, pipeline(texts, stride=(length - 2) // 4))
