"""Entities are whole, in any tagging scheme, script and length of text."""

import json

import numpy as np
import pyarrow as pa
import pytest

from onnxtransform import CastError, ModelError, OnnxTransformer, SchemaError, Text
from tests import tokenizer_kinds as kinds
from tests.helpers import model, save


def tagger(folder, tags, definition=None, labels=None, length=16, **options):
    """A model that gives each token its tag, whatever is around it."""
    definition = definition or kinds.bert(["a", "in", ",", *tags], lowercase=False)
    vocabulary = json.loads(definition)["model"]["vocab"]
    tokens = [each[0] for each in vocabulary] if isinstance(vocabulary, list) else vocabulary
    labels = labels or ["O", *dict.fromkeys(tag for tag in tags.values() if tag != "O")]
    scores = 9 * np.eye(len(labels), dtype="f")[[labels.index(tags.get(t, "O")) for t in tokens]]
    body = "(int64[N,T] input_ids) => (logits) { logits = Gather(t, input_ids) }"
    save(model(body, t=scores), folder / "model.onnx")
    config = {"architectures": ["TinyForTokenClassification"], "id2label": dict(enumerate(labels))}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(definition)
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": length}))
    return OnnxTransformer(folder, **options)


def found(step, *texts):
    rows = step.fit_transform(pa.table({"t": texts}))["entities"].to_pylist()
    for text, row in zip(texts, rows, strict=True):
        assert all(text[each["start"] : each["end"]] == each["text"] for each in row)
    return [[(each["text"], each["label"]) for each in row] for row in rows]


@pytest.mark.parametrize(
    "tags",
    [
        "B-PER B-PER B-LOC I-LOC I-LOC",
        "I-PER B-PER I-LOC I-LOC I-LOC",
        "E-PER E-PER I-LOC I-LOC E-LOC",
        "E-PER I-PER I-LOC I-LOC I-LOC",
        "S-PER S-PER B-LOC I-LOC E-LOC",
        "U-PER U-PER B-LOC I-LOC L-LOC",
        "S-PER S-PER B-LOC M-LOC E-LOC",
        "W_PER W_PER B_LOC M_LOC E_LOC",
        "PER-B PER-B LOC-B LOC-I LOC-I",
        "PER_S PER_S LOC_B LOC_I LOC_E",
        "b-PER b-PER b-LOC i-LOC i-LOC",
    ],
)
def test_each_tagging_scheme_gives_whole_entities(tmp_path, tags):
    step = tagger(tmp_path, dict(zip(["anna", "bo", "new", "york", "city"], tags.split(), strict=True)))  # fmt: skip
    expected = [("anna", "PER"), ("bo", "PER"), ("new york city", "LOC")]
    assert found(step, "anna bo in new york city") == [expected]


@pytest.mark.parametrize(
    ("tags", "label"),
    [("I-LOC I-LOC I-PER", "LOC"), ("LOC LOC PER", "LOC"), ("E-MAIL E-MAIL PER", "E-MAIL"), ("B I B", "")],
)  # fmt: skip
def test_neighbours_of_one_kind_are_joined(tmp_path, tags, label):
    step = tagger(tmp_path, dict(zip(["new", "york", "anna"], tags.split(), strict=True)))
    assert found(step, "in new york") == [[("new york", label)]]


def test_an_unknown_scheme_is_refused_by_name(tmp_path):
    with pytest.raises(ModelError, match="'X-LOC'"):
        found(tagger(tmp_path, {"new": "B-LOC", "york": "X-LOC"}), "new york")


@pytest.mark.parametrize("strip_accents", [False, True])
@pytest.mark.parametrize("word", ["ঢাকা", "दिल्ली", "กรุงเทพ", "cafe\u0301", "a\u200db", "a€b", "🙂🙂"])
@pytest.mark.parametrize("known", [False, True])
def test_a_word_with_marks_or_symbols_is_whole(tmp_path, word, strip_accents, known):
    tokens = [word[0], *(f"##{each}" for each in word[1:])] if known else []
    definition = kinds.bert(["in", ",", *tokens], strip_accents=strip_accents)
    step = tagger(tmp_path, {word[0]: "B-LOC", "[UNK]": "B-LOC"}, definition)
    assert found(step, f"in {word}, in {word}") == [[(word, "LOC")] * 2]


def test_an_added_token_is_one_word(tmp_path):
    step = tagger(tmp_path, {"anna": "B-PER", "[SEP]": "B-LOC"})
    assert found(step, "anna[SEP]anna") == [[("anna", "PER"), ("[SEP]", "LOC"), ("anna", "PER")]]


@pytest.mark.parametrize(
    ("kind", "space"), [("roberta", "Ġ"), ("llama3", "Ġ"), ("unigram", "▁"), ("mistral", "▁")]
)
def test_without_wordpiece_a_word_ends_at_a_space(tmp_path, kind, space):
    tags = {f"{space}g": "B-LOC", "g": "B-LOC", f"{space}h": "I-LOC"}
    step = tagger(tmp_path, tags, kinds.CUTTABLE[kind])
    assert found(step, "gab, ab   gb ha. a.\nga " * 900) == [
        [("gab,", "LOC"), ("gb ha.", "LOC"), ("ga", "LOC")] * 900
    ]


@pytest.mark.parametrize("kind", kinds.CUTTABLE)
def test_the_words_of_a_hard_text_are_found(tmp_path, kind):
    """Every token begins an entity, so the entities hold every character that has a token."""
    vocabulary = json.loads(kinds.CUTTABLE[kind])["model"]["vocab"]
    tokens = [each[0] for each in vocabulary] if isinstance(vocabulary, list) else vocabulary
    step = tagger(tmp_path, dict.fromkeys(tokens, "B-X"), kinds.CUTTABLE[kind], length=200)
    text = kinds.hard_text(7, 10_000).replace("\u200b", "").replace("\u0301", "")
    assert "".join("".join(word for word, _ in found(step, text)[0]).split()) == "".join(text.split())  # fmt: skip


PEOPLE = {"anna": "B-PER", "new": "B-LOC", "york": "I-LOC", "##er": "O"}


@pytest.mark.parametrize("length", [3, 7, 16])
def test_a_text_over_the_length_gives_all_its_entities(tmp_path, length):
    step, text = tagger(tmp_path, PEOPLE, length=length), "anna in new yorker york , a "
    one = [("anna", "PER"), ("new yorker york", "LOC")]
    assert found(step, text * 9, "", text, text * 400) == [one * 9, [], one, one * 400]


@pytest.mark.parametrize("length", [3, 10])
def test_an_entity_may_be_longer_than_a_chunk(tmp_path, length):
    name = "new" + " york" * 30
    step = tagger(tmp_path, PEOPLE, length=length)
    assert found(step, f"a {name} {name} a") == [[(name, "LOC")] * 2]


def test_entities_are_truncated_or_refused_if_that_is_asked_for(tmp_path):
    def step(overflow):
        return tagger(tmp_path, PEOPLE, length=5, inputs=Text("t", overflow=overflow))

    with pytest.warns(match="1 text .* truncated to 5"):
        assert found(step("truncate"), "a", "a a anna anna") == [[], [("anna", "PER")]]
    with pytest.raises(CastError, match="row 1"):
        found(step("error"), "a", "a a anna anna")
    with pytest.raises(SchemaError, match="only at its end"):
        found(step("truncate_left"), "a")


def test_the_work_of_finding_words_is_linear(tmp_path, monkeypatch):
    from onnxtransform._inputs.text.tokenizer import Tokenizer

    sizes, encode = [], Tokenizer.encode

    def counting(self, texts, *others):
        sizes.append(len(texts[0]))
        return encode(self, texts, *others)

    monkeypatch.setattr(Tokenizer, "encode", counting)
    text = "สวัสดี" * 3000 + " anna"
    assert found(tagger(tmp_path, PEOPLE), text) == [[("anna", "PER")]]
    assert len(text) < sum(sizes) < 12 * len(text)
