import datetime
import gc
import json
import weakref
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from onnxtransform import ModelError, SchemaError
from onnxtransform._inputs.text.configuration.files import read_tokenizer
from onnxtransform._inputs.text.vocabulary import shared_vocabulary
from onnxtransform._tasks.generation.fields import guides as module
from onnxtransform._tasks.generation.fields import memory
from onnxtransform._tasks.generation.fields.columns import field_columns
from onnxtransform._tasks.generation.fields.guides import Guides
from onnxtransform._tasks.generation.fields.schema import describe
from tests import tokenizer_kinds as kinds
from tests.record_schemas import check_rows, records

ASCII = [*map(chr, range(33, 127))]
MERGES = [("{", '"'), ('"', ":"), ('"', ","), ('"', "}"), ("n", "o"), ("t", "e"), ("no", "te"), ("1", "2")]  # fmt: skip
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
LLAMA = {
    "type": "Sequence",
    "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ],
}


def _definition(model, pre_tokenizer, decoder):
    return json.dumps({**json.loads(kinds.definition(model, pre_tokenizer)), "decoder": decoder})


def _unigram(characters):
    pieces = ["▁", *characters, '▁"', *map("".join, MERGES[1:3]), "note"]
    return _definition(kinds.unigram(pieces), kinds.metaspace(), kinds.metaspace())


DEFINITIONS = {
    "byte-level": _definition(
        kinds.bpe(kinds.byte_alphabet(), [*MERGES, ("Ġ", '"'), ("Ã", "©"), ("©", '"')]),
        kinds.byte_level(prefix=True),
        kinds.byte_level(),
    ),
    "sentencepiece": _definition(
        {**kinds.bpe([*BYTE_TOKENS, "▁", *ASCII, "é"], [*MERGES, ("▁", '"')]), "byte_fallback": True},
        kinds.metaspace(split=False, scheme="first"),
        LLAMA,
    ),
    "unigram": _unigram([*ASCII, "é"]),
    "t5": _unigram([each for each in ASCII if each not in "{}\\"]),
    "wordpiece": _definition(
        kinds.wordpiece(ASCII),
        {"type": "BertPreTokenizer"},
        {"type": "WordPiece", "prefix": "##", "cleanup": True},
    ),
}  # fmt: skip
SPECIAL, PADDING = range(4), 5


@pytest.fixture(scope="module")
def vocabularies(tmp_path_factory):
    found = {}
    for name, definition in DEFINITIONS.items():
        path = tmp_path_factory.mktemp(name) / "tokenizer.json"
        path.write_text(definition, "utf-8")
        found[name] = shared_vocabulary({}, read_tokenizer(path, None, None, lambda _: None))
    return found


def guides_of(schema, vocabulary, ends=(), max_tokens=256):
    return Guides(describe(schema), vocabulary, vocabulary.size + PADDING, ends, max_tokens)


def allowed_by(guide, vocabulary):
    if (few := guide.allowed()) is not None:
        return few
    guide.change(logits := np.zeros(vocabulary.size + PADDING, np.float32))
    return np.flatnonzero(logits == 0)


def follow(guides, vocabulary, choose):
    """Give the guide at the end, all tokens, and the number of those that were chosen."""
    guide, tokens, chosen = guides.start(), [], 0
    while True:
        tokens += guide.forced()
        if guide.done:
            return guide, tokens, chosen
        if (token := choose(allowed_by(guide, vocabulary), tokens)) is None:
            return guide, tokens, chosen
        guide.accept(token)
        tokens.append(token)
        chosen += 1


def at_random(vocabulary, seed):
    """Choose any token, but favour those that escape or end something."""
    random = np.random.default_rng(seed)
    marks = [bool({*vocabulary.bytes_of(n)} & {*b'"\\]'}) for n in range(vocabulary.size)]
    weights = 1 + 8.0 * np.array(marks)
    return lambda allowed, _: int(allowed[(random.random(len(allowed)) ** (1 / weights[allowed])).argmax()])  # fmt: skip


def towards(text, vocabulary):
    """Choose the longest token that goes on with this text."""

    def choose(allowed, tokens):
        rest = text.encode()[sum(len(vocabulary.bytes_of(each)) for each in tokens) :]
        fitting = [int(n) for n in allowed if rest.startswith(vocabulary.bytes_of(n))]
        return max(fitting, key=lambda n: len(vocabulary.bytes_of(n)), default=None)

    return choose


@settings(max_examples=20)
@given(
    records(unbounded=True), st.sampled_from(["byte-level", "sentencepiece"]), st.integers(0, 999)
)
def test_any_choice_of_tokens_gives_a_valid_record(vocabularies, model, name, seed):
    vocabulary = vocabularies[name]
    guides = guides_of(model, vocabulary)
    guide, tokens, _ = follow(guides, vocabulary, at_random(vocabulary, seed))
    assert guide.done and not guide.fault
    assert guides.text(tokens) == vocabulary.decode(tokens)
    columns = field_columns(describe(model), [guides.text(tokens)], nullable=True)
    check_rows(model, pa.table(dict(columns)).to_pylist())


def can_come(kind, value, vocabulary):
    guides, text = guides_of({"x": kind}, vocabulary), f'{{"x": {value}}}'
    guide, tokens, _ = follow(guides, vocabulary, towards(text, vocabulary))
    return guide.done and guides.text(tokens) == text


SHARE = Annotated[float, Field(gt=0, le=1)]


@pytest.mark.parametrize(
    ("kind", "possible", "impossible"),
    [
        (int, ["0", "-7", "1790000000000000001", "-9223372036854774784"], [str(2**63), str(-(2**63) - 1), "01", "1.0", "1e3", " 1"]),
        (Annotated[int, Field(gt=2**60, lt=2**61)], [str(2**60 + 256)], [str(2**60), str(2**61)]),
        (float, ["0", "-1.5e-7", "6.02E+23", "9.9e307", "1e-300"], ["1e308", "99e307", "9" * 400, "NaN", "Infinity", ".5", "1."]),
        (SHARE, ["1", "1.0", "1.00", "0.5", "0.0001"], ["0", "0.0", "1.01", "-0.5"]),
        (str, ['""', r'"caf\u00e9"', '"é🙂"', r'"\ud83d\ude42"', r'"a\nb"'], [r'"\ud83d"', r'"\ude42"', '"a\nb"', r'"\x"']),
        (Annotated[str, Field(max_length=2)], ['"é🙂"', r'"\n\""'], ['"abc"']),
        (datetime.date, ['"2024-02-29"', '"2000-02-29"', '"1999-12-31"'], ['"2023-02-29"', '"1900-02-29"', '"2024-04-31"', '"2024-13-01"', '"0000-01-01"']),
        (list[int | None], ["[]", "[1, null, 2]"], ["[1,2]", "[ ]", "[1, ]", "null"]),
        (Literal[1, 10], ["1", "10"], ["100", "0"]),
    ],
)  # fmt: skip
def test_a_field_admits_just_its_values(vocabularies, kind, possible, impossible):
    vocabulary = vocabularies["byte-level"]
    assert [each for each in possible + impossible if can_come(kind, each, vocabulary)] == possible


@pytest.mark.parametrize("name", ["byte-level", "sentencepiece", "unigram"])
def test_the_fixed_parts_are_forced_in_the_tokenizers_own_tokens(vocabularies, name, monkeypatch):
    vocabulary, text = vocabularies[name], '{"note": "yes", "é": true, "note2": false}'
    schema = {"note": Literal["yes", "maybe"], "é": bool, "note2": bool}
    _, tokens, chosen = follow(guides_of(schema, vocabulary), vocabulary, towards(text, vocabulary))
    assert vocabulary.decode(tokens) == text
    assert tokens.count(vocabulary.id_of("note")) == 2
    assert chosen == 3
    monkeypatch.setattr(Guides, "_forces", False)
    slowly = follow(guides_of(schema, vocabulary), vocabulary, towards(text, vocabulary))
    assert slowly[1:] == (tokens, len(tokens))


@pytest.mark.parametrize("few", [0, 512])
def test_special_end_and_unused_tokens_are_never_allowed(vocabularies, few, monkeypatch):
    monkeypatch.setattr(module, "_FEW_TOKENS", few)
    vocabulary = vocabularies["byte-level"]
    end, other = vocabulary.id_of("~"), vocabulary.id_of("!")
    guides = guides_of({"[SEP]": str}, vocabulary, ends=[end])
    guide, tokens, _ = follow(guides, vocabulary, towards('{"[SEP]": "a', vocabulary))
    allowed = allowed_by(guide, vocabulary).tolist()
    assert (guide.allowed() is None) == (not few)
    assert other in allowed and max(allowed) < vocabulary.size
    assert not {*SPECIAL, end} & {*allowed, *tokens}


@pytest.mark.parametrize(
    ("name", "schema", "words"),
    [
        ("t5", {"x": int}, "a record in JSON: its vocabulary lacks '{', '}'"),
        ("wordpiece", {"x": int}, "a record in JSON"),
        ("unigram", {"x": Literal["a", "東京"]}, "field 'x': its vocabulary lacks '東', '京'"),
    ],
)
def test_a_vocabulary_that_cannot_write_the_record_is_refused(vocabularies, name, schema, words):
    with pytest.raises(ModelError, match=words):
        guides_of(schema, vocabularies[name])


def test_a_pattern_that_the_vocabulary_cannot_follow_is_a_fault(vocabularies):
    vocabulary = vocabularies["unigram"]
    guides = guides_of({"x": Annotated[str, Field(pattern="^[ab][東京]$")]}, vocabulary)
    guide, _, _ = follow(guides, vocabulary, at_random(vocabulary, 0))
    assert guide.done and guide.fault == "no token fits"


def test_a_lexer_that_outgrows_its_memory_is_a_fault(vocabularies, monkeypatch):
    vocabulary = vocabularies["byte-level"]
    schema = {"x": Annotated[str, Field(min_length=300, max_length=300)]}
    guide, _, _ = follow(guides_of(schema, vocabulary), vocabulary, at_random(vocabulary, 1))
    assert not guide.fault
    monkeypatch.setattr(memory, "most_states", lambda *_: 500)
    guide, _, _ = follow(guides_of(schema, vocabulary), vocabulary, at_random(vocabulary, 1))
    assert "too many states" in guide.fault


def test_rows_do_not_use_up_each_others_states(vocabularies):
    """Each row leads this pattern through hundreds of states that no other row has met."""
    vocabulary, random = vocabularies["byte-level"], np.random.default_rng(0)
    guides = guides_of({"x": Annotated[str, Field(pattern="^[ab]*a[ab]{20}c$")]}, vocabulary)
    for _ in range(30):
        text = json.dumps({"x": "".join(random.choice([*"ab"], 80)) + "a" + "b" * 20 + "c"})
        guide, tokens, _ = follow(guides, vocabulary, towards(text, vocabulary))
        assert (guide.fault, guides.text(tokens)) == ("", text)


def test_a_grammar_that_fails_before_the_first_choice_is_refused(vocabularies):
    with pytest.raises(SchemaError, match="no token fits"):
        guides_of({"x": Annotated[str, Field(pattern="^[東京]$")]}, vocabularies["unigram"])  # fmt: skip


def test_ctrl_c_inside_llguidances_call_of_the_tokenizer_is_not_lost(vocabularies, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    guides = guides_of({"x": int}, vocabularies["byte-level"])
    monkeypatch.setattr(vocabularies["byte-level"], "encode", interrupted)
    with pytest.raises(KeyboardInterrupt):
        guides.start().forced()


def test_the_trie_is_freed_with_its_guides(vocabularies):
    trie = weakref.ref(guides_of({"x": int}, vocabularies["byte-level"])._trie)
    gc.collect(0)
    assert trie() is None
