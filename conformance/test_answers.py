"""Answers, and the scores of long pairs, equal a plain computation over transformers' classes."""

import functools
import random

import pandas as pd
import pytest
import torch
import transformers as tr

from conformance.plain_answers import plain_answers
from conformance.tiny_text import CORPUS, definition
from onnxtransform import Answer, OnnxTransformer, Text

pytestmark = pytest.mark.filterwarnings("ignore")
WORDS = [*" ".join(CORPUS).split(), "🙂", "rivers", "it's", "'s", "x½", "(a)", "[SEP]", "\n"]
QUESTIONS = ["which red cat?", "fox", "is it on the river"]


def bert(length):
    vocabulary = definition("WordPiece")["model"]["vocab"]
    return tr.BertTokenizer(vocab=vocabulary, do_lower_case=False, model_max_length=length)


def roberta(length):
    own = definition("bytes")["model"]
    merges = [*map(tuple, own["merges"])]
    return tr.RobertaTokenizer(vocab=own["vocab"], merges=merges, model_max_length=length)


def xlm_roberta(length):
    vocabulary = [*map(tuple, definition("Unigram")["model"]["vocab"])]
    return tr.XLMRobertaTokenizer(vocab=vocabulary, model_max_length=length)


class Logits(torch.nn.Module):
    def __init__(self, network, names):
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *inputs):
        return self.network(**dict(zip(self.names, inputs, strict=True)), return_dict=False)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    @functools.cache
    def make(tokenizer_of, length, kind=tr.BertForQuestionAnswering):
        torch.manual_seed(0)
        folder, tokenizer = tmp_path_factory.mktemp("model"), tokenizer_of(length)
        config = tr.BertConfig(
            vocab_size=len(tokenizer),
            hidden_size=32,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=32,
            initializer_range=0.4,
            num_labels=2 if kind is tr.BertForQuestionAnswering else 1,
            architectures=[kind.__name__],
            attn_implementation="eager",
        )
        network = kind(config).eval().requires_grad_(False)
        config.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        names = tokenizer.model_input_names
        outputs = ["start_logits", "end_logits"] if config.num_labels == 2 else ["logits"]
        example = tokenizer(["a cat", "a"], ["the red fox", "a"], padding=True, return_tensors="pt")
        torch.onnx.export(
            Logits(network, names).eval(),
            tuple(example[name] for name in names),
            folder / "model.onnx",
            input_names=names,
            output_names=outputs,
            dynamic_axes={name: {0: "rows", 1: "tokens"} for name in names},
            dynamo=False,
        )
        return folder, network, tokenizer

    return make


def pairs_of(count, most_words):
    chance = random.Random(0)
    contexts = (chance.choices(WORDS, k=chance.randint(1, most_words)) for _ in range(count))
    return [(chance.choice(QUESTIONS), "A " + " ".join(each)) for each in contexts]


def assert_same(tiny, pairs, **options):
    """Where the source's text has half a word or a space at an end, ours has whole words."""
    folder, network, tokenizer = tiny
    step = OnnxTransformer(folder, inputs=[0, 1], outputs=Answer(**options))
    ours = step.fit_transform(pd.DataFrame(pairs)).itertuples(index=False)
    expected, equal = plain_answers(network, tokenizer, pairs, 8, **options), 0
    for own, (text, start, end, score) in zip(ours, expected, strict=True):
        if text.strip() or not end:
            assert own.score == pytest.approx(score, rel=1e-3)
            assert text.strip() in own.answer and own.start <= start + len(text) - len(
                text.lstrip()
            )
        equal += own[:3] == (text, start, end)
    assert equal >= 0.85 * len(pairs)
    return expected


@pytest.mark.parametrize("tokenizer", [bert, roberta, xlm_roberta])
@pytest.mark.parametrize(("count", "words"), [(60, 8), (40, 150), (1, 1500)])
def test_contexts_in_one_chunk_or_in_many(tiny, tokenizer, count, words):
    assert_same(tiny(tokenizer, 96), pairs_of(count, words))


def test_the_default_length_and_overlap(tiny):
    assert_same(tiny(bert, 512), pairs_of(10, 1000))


@pytest.mark.parametrize("max_tokens", [1, 40])
def test_the_options(tiny, max_tokens):
    pairs = pairs_of(60, 4) + pairs_of(20, 100)
    expected = assert_same(tiny(bert, 96), pairs, optional=True, max_tokens=max_tokens)
    if max_tokens == 1:  # a random model seldom prefers no answer to longer spans
        assert {bool(text) for text, *_ in expected} == {False, True}


@pytest.mark.parametrize("tokenizer", [bert, roberta])
def test_a_long_pair_scores_as_the_best_of_the_tokenizers_own_chunks(tiny, tokenizer):
    folder, network, tokenizer = tiny(tokenizer, 96, tr.BertForSequenceClassification)
    pairs, expected = pairs_of(20, 150), []
    for pair in pairs:
        room = 96 - tokenizer.num_special_tokens_to_add(True) - len(tokenizer.tokenize(pair[0]))
        options = {"truncation": "only_second", "stride": room // 4, "padding": True}
        chunks = tokenizer(*pair, return_overflowing_tokens=True, return_tensors="pt", **options)
        logits = network(**{name: chunks[name] for name in tokenizer.model_input_names}).logits
        expected.append(float(logits.max().sigmoid()))
    step = OnnxTransformer(folder, inputs=Text([0, 1], overflow="chunk"))
    assert list(step.fit_transform(pd.DataFrame(pairs)).score) == pytest.approx(expected, abs=1e-5)
