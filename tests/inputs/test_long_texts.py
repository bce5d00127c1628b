"""A text that is tokenized in pieces has the tokens that the library gives the whole."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
import tokenizers

from onnxtransform import CastError, MemoryLimitError, OnnxTransformer, Output, SchemaError, Text
from tests.decoders import Decoder
from tests.helpers import assert_close, model, save
from tests.text_models import WORDS, save_encoder, tokenizer_json
from tests.tokenizer_kinds import CUTTABLE, WHOLE, hard_text

pytestmark = pytest.mark.filterwarnings("ignore:.*truncated to")
ECHO = model("""(int64[N,T] input_ids, int64[N,T] token_type_ids) => (ids, types) {
    ids = Identity(input_ids) types = Identity(token_type_ids) }""")


def echo(folder, definition, source, **options):
    (folder / "tokenizer.json").write_text(definition)
    return OnnxTransformer(save(ECHO, folder / "model.onnx"), inputs=source, **options)


def by_the_library(folder, texts, most=None, side="right"):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    if hasattr(tokenizer, "compile"):
        cut = most and tokenizers.Truncation(most, direction=side)
        found = tokenizer.compile().encode(texts if texts[1:] else texts[0], truncation=cut)
    else:
        if most:
            tokenizer.enable_truncation(most, direction=side)
        found = tokenizer.encode(*texts)
    return {"ids": found.ids, "types": found.type_ids}


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("onnxtransform._inputs.text.encoder.PIECE_BYTES", 1200)
    monkeypatch.setattr("onnxtransform._inputs.text.cells.COPIED_BYTES", 20_000)


@pytest.mark.parametrize("kind", [*CUTTABLE, *WHOLE])
def test_pieces_give_the_tokens_of_the_whole(tmp_path, kind, small_pieces):
    texts = [hard_text(0, 8000), hard_text(1, 25_000), " " * 3000 + "a" + "\n" * 3000]
    step = echo(tmp_path, {**CUTTABLE, **WHOLE}[kind], Text("t"))
    result = step.fit(pa.table({"t": ["a"]})).transform(pa.table({"t": texts})).to_pylist()
    assert result == [by_the_library(tmp_path, (text,)) for text in texts]


@pytest.mark.parametrize("most", [40, 41, 1500])
@pytest.mark.parametrize(("overflow", "side"), [("truncate", "right"), ("truncate_left", "left")])
def test_long_pairs_are_cut_as_the_library_cuts_them(tmp_path, most, overflow, side, small_pieces):
    long, longer, short = hard_text(2, 4000), hard_text(3, 5000), "a b c"
    pairs = [(long, longer), (longer, long), (long, long), (short, long), (long, short), ("", long)]
    step = echo(tmp_path, CUTTABLE["bert"], Text(["a", "b"], max_length=most, overflow=overflow))
    result = step.fit_transform(pa.table(dict(zip("ab", zip(*pairs, strict=True), strict=True))))
    assert result.to_pylist() == [by_the_library(tmp_path, pair, most, side) for pair in pairs]


FORMS = {
    "large": lambda texts: pa.array(texts, pa.large_string()),
    "view": lambda texts: pa.array(texts, pa.string_view()),
    "binary": lambda texts: pa.array(texts).cast(pa.binary()),
    "dictionary": lambda texts: pa.array(texts).dictionary_encode(),
    "runs": lambda texts: pa.compute.run_end_encode(pa.array(texts)),
    "sliced chunks": lambda texts: pa.chunked_array([pa.array(["x", *texts[:2]])[1:], texts[2:]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_long_text_is_read_where_it_lies(tmp_path, form, small_pieces):
    texts = ["a", hard_text(4, 21_000), None, "b", hard_text(5, 21_000)]
    source = Text("t", max_length=30, overflow="truncate_left")
    step = echo(tmp_path, CUTTABLE["gpt2"], source, handle_missing="propagate")
    result = step.fit_transform(pa.table({"t": FORMS[form](texts)}))["ids"].to_pylist()
    assert result == [t and by_the_library(tmp_path, (t,), 30, "left")["ids"] for t in texts]


@pytest.mark.parametrize("bad", [b"a " * 100_000 + b"\xff", "a " * 100_000 + "\ud800"], ids=type)
def test_a_fault_past_the_cut_is_still_an_error(tmp_path, bad):
    step = echo(tmp_path, CUTTABLE["bert"], Text(0, max_length=8)).fit(["a"])
    with pytest.raises(CastError, match=r"row 1.*UTF-8"):
        step.transform(np.array([["a"], [bad]], object))


def test_long_texts_that_differ_only_at_their_end_are_not_confused_in_the_cache(tmp_path):
    source = Text(0, max_length=4, overflow="truncate_left")
    step = echo(tmp_path, CUTTABLE["bert"], source, cache=tmp_path / "cache")
    texts = ["a " * 70_000 + "b", "a " * 70_000 + "c"]
    expected = [by_the_library(tmp_path, (text,), 4, "left")["ids"] for text in texts]
    for table in (pa.table({"t": texts}), pa.table({"t": texts[::-1]})[::-1]):
        step.set_params(inputs=Text("t", max_length=4, overflow="truncate_left"))
        assert step.fit_transform(table)["ids"].to_pylist() == expected


@pytest.mark.parametrize("kind", WHOLE)
def test_a_text_that_cannot_be_cut_is_refused_with_its_row(tmp_path, kind):
    step = echo(tmp_path, WHOLE[kind], Text("t", max_length=8), memory_limit="64MiB")
    with pytest.raises(MemoryLimitError, match=r"row 1 of column 't'") as caught:
        step.fit(pa.table({"t": ["a"]})).transform(pa.table({"t": ["a", "a b " * 500_000]}))
    assert (caught.value.row, caught.value.column) == (1, "t")


def test_chunks_of_a_text_in_many_pieces_count_each_token_once(tmp_path, small_pieces):
    net = model("(int64[N,T] input_ids) => (y) { y = Gather(t, input_ids) }", t=np.eye(400, dtype="f"))  # fmt: skip
    (tmp_path / "tokenizer.json").write_text(CUTTABLE["gpt2"])
    source, text = Text(0, max_length=50, prompt="ab: ", overflow="chunk"), hard_text(6, 9000)
    step = OnnxTransformer(save(net, tmp_path / "m.onnx"), inputs=source, outputs=Output("y", pool="mean"))  # fmt: skip
    ids = by_the_library(tmp_path, ("ab: " + text,))["ids"]
    assert_close(step.fit_transform([text])[0], np.bincount(ids, minlength=400) / len(ids), 1e-5)


PROMPTS = pa.table({"t": ["a b", "a b c d e f g h"]})


@pytest.fixture
def decoder(tmp_path):
    (tmp_path / "tokenizer.json").write_text(tokenizer_json(special=False))
    (tmp_path / "tokenizer_config.json").write_text('{"model_max_length": 5}')
    return Decoder(vocabulary=len(WORDS) + 4).save(tmp_path / "model.onnx")


@pytest.mark.parametrize("max_length", [None, 5])
@pytest.mark.parametrize(
    "options",
    [{"pool": "last"}, {"pool": "log_likelihood"}, {"take": ["a"]}, {"pool": "mean", "take": [4]}],
    ids=str,
)
def test_a_prompt_that_is_too_long_for_a_language_model_is_an_error(decoder, options, max_length):
    source, output = Text("t", max_length=max_length), Output("logits", **options)
    step = OnnxTransformer(decoder, inputs=source, outputs=output).fit(PROMPTS[:1])
    with pytest.raises(CastError, match=r"(?s)more than 5 tokens in row 1.*'truncate_left'"):
        pickle.loads(pickle.dumps(step)).transform(PROMPTS)


def test_all_logits_of_a_language_model_are_cut_only_at_a_length_that_was_given(decoder):
    with pytest.raises(CastError, match="row 1"):
        OnnxTransformer(decoder, inputs=Text("t")).fit(PROMPTS)
    result = OnnxTransformer(decoder, inputs=Text("t", max_length=4)).fit_transform(PROMPTS)
    assert [*map(len, result["logits"].to_pylist())] == [2, 4]


@pytest.mark.parametrize(("prompt", "kept"), [("", "d e f g h"), ("c c ", "c c f g h")])
def test_the_hint_keeps_the_end_of_the_text_and_the_prompt(decoder, prompt, kept):
    def last_logits(source, text):
        step = OnnxTransformer(decoder, inputs=source, outputs=Output("logits", pool="last"))
        return step.fit_transform([text])

    cut = last_logits(Text(0, prompt=prompt, overflow="truncate_left"), "a b c d e f g h")
    np.testing.assert_array_equal(cut, last_logits(Text(0), kept))


def test_a_prompt_that_leaves_no_room_for_the_end_is_refused(decoder):
    with pytest.raises(SchemaError, match="keeps the prompt"):
        OnnxTransformer(decoder, inputs=Text(0, prompt="a " * 5, overflow="truncate_left")).fit(["a"])  # fmt: skip


def test_an_embedding_of_the_last_token_is_truncated(tmp_path):
    output = Output("hidden", pool="last", apply="normalize")
    step = OnnxTransformer(save_encoder(tmp_path, model_max_length=5), inputs=Text(0), outputs=output)  # fmt: skip
    with pytest.warns(match="truncated to 5"):
        cut, whole = step.fit_transform(["a b c d e f", "a b c"])
    np.testing.assert_array_equal(cut, whole)
