"""The bytes of tokens, and the tokens of a text that continues another."""

import json

import pyarrow as pa
import pytest

from onnxtransform import ModelError
from onnxtransform._inputs.text.configuration.files import read_tokenizer
from onnxtransform._inputs.text.vocabulary import shared_vocabulary
from tests.prompts import ADDED, SPECIAL, TOKENIZERS, echo, ids_of, library
from tests.tokenizer_kinds import bpe, definition


def vocabulary_of(folder, tokenizer):
    return shared_vocabulary({}, read_tokenizer(echo(folder, tokenizer).parent, None, None))


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_the_bytes_of_a_continuation_are_its_text(tmp_path, tokenizer):
    vocabulary = vocabulary_of(tmp_path, tokenizer)
    texts = ["ab", " ab", "<", "|a", 'b": "', "a<|im_end|></s> <think>", "\n"]
    for text in texts + ["é🙂\x00"] * (tokenizer != "unigram"):
        ids = vocabulary.encode(text)
        assert b"".join(map(vocabulary.bytes_of, ids)) == text.encode()
        assert vocabulary.special.isdisjoint(ids)
    number = library(tokenizer).token_to_id
    assert {*map(number, SPECIAL)} <= vocabulary.special
    assert vocabulary.size == number(ADDED[-1]) + 1
    assert vocabulary.bytes_of(vocabulary.size) == b""


def test_an_unknown_decoder_is_refused(tmp_path):
    definition = TOKENIZERS["pieces"].replace('"String": "\\u2581"', '"Regex": "a+"')
    with pytest.raises(ModelError, match=r"decodes with .*Regex"):
        vocabulary_of(tmp_path, definition).bytes_of(9)


@pytest.mark.parametrize("first", ["a", " ", "#version"])
def test_merges_are_kept_in_their_short_form_where_that_says_the_same(tmp_path, first):
    merges = [[first[:size], letter] for size, letter in enumerate(first[1:] + "b", 1)]
    model = bpe([*dict.fromkeys(first + "b")], merges) | {"merges": merges}
    path = echo(tmp_path, json.dumps(json.loads(definition(model, None)), indent=2))
    kept = json.loads(read_tokenizer(tmp_path, None, None)["definition"])["model"]["merges"]
    assert kept == (["a b"] if first == "a" else merges)
    assert ids_of(path, pa.table({"x": [first]}), "{x}b")[0][1:-1] == [model["vocab"][first + "b"]]
