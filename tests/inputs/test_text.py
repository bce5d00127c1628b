import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import clone
from sklearn.compose import make_column_transformer

from onnxtransform import (
    CastError,
    Constant,
    ModelError,
    OnnxTransformer,
    OnnxTransformWarning,
    Output,
    SchemaError,
    Text,
)
from onnxtransform._execution.ort.session import Session
from tests.helpers import assert_close, columns, model, save
from tests.text_models import (
    TABLE,
    encoder,
    hidden_states,
    mean_embeddings,
    save_encoder,
    tokenizer_json,
)

TEXTS = ["a b c", "", "h " * 20, "unknown d", "a b c", "é 字", "b"]
MEAN = {"e": Output("hidden", pool="mean")}


def embedder(path, text=None, **options):
    return OnnxTransformer(path, inputs=text or Text("t"), **{"outputs": MEAN, **options})


def matrix(result):
    return np.array(list(columns(result).values()), float).T


@pytest.fixture
def path(tmp_path):
    return save_encoder(tmp_path / "repo")


@pytest.fixture
def runs(monkeypatch):
    """The shapes of the token ids and of the first result, in each run of a session."""
    seen, run = [], Session.run

    def spy(self, feeds, options=None):
        results = run(self, feeds, options)
        seen.append((feeds["input_ids"].shape, results[0].shape))
        return results

    monkeypatch.setattr(Session, "run", spy)
    return seen


def test_texts_become_embeddings(path, table, backend):
    result = embedder(path, backend=backend).fit_transform(table({"t": TEXTS}))
    assert_close(matrix(result), mean_embeddings(TEXTS))


@pytest.mark.parametrize("length", ["T", 24])
@pytest.mark.parametrize("opset", [9, 11, 13, 21])
@pytest.mark.parametrize(
    ("pool", "reduce"),
    [
        ("mean", lambda h: h.mean(0)),
        ("max", lambda h: h.max(0)),
        ("first", lambda h: h[0]),
        ("last", lambda h: h[-1]),
    ],
)
def test_pooling_sees_only_real_tokens(tmp_path, backend, length, opset, pool, reduce):
    path = save_encoder(tmp_path, encoder(length, opset))
    step = embedder(path, Text(0), outputs=Output("hidden", pool=pool), backend=backend)
    assert_close(step.fit_transform(TEXTS), [reduce(hidden_states(text)) for text in TEXTS])


@pytest.mark.parametrize("length", ["T", 24])
def test_outputs_per_token_are_cut_to_real_tokens(tmp_path, table, backend, length):
    outputs = {"h": "hidden", "tag": Output("hidden", apply="argmax")}
    step = embedder(save_encoder(tmp_path, encoder(length)), outputs=outputs, backend=backend)
    result = columns(step.fit_transform(table({"t": TEXTS})))
    for row, text in enumerate(TEXTS):
        assert_close(result["h"][row], hidden_states(text))
        assert result["tag"][row] == hidden_states(text).argmax(axis=1).tolist()


def test_an_inner_tensor_that_needs_no_mask_is_pooled_without_padding(tmp_path, backend):
    for length in ("T", 24):
        path = save_encoder(tmp_path, encoder(length))
        step = embedder(path, Text(0), outputs=Output("a", pool="mean"), backend=backend)
        assert_close(
            step.fit_transform(["a", "b c"]),
            [TABLE[[2, 4, 3]].mean(0), TABLE[[2, 5, 6, 3]].mean(0)],
        )


def test_copies_run_once_and_rows_share_padded_batches_that_return_no_tokens(path, runs):
    texts = [" ".join("abcdefgh"[: 1 + i % 8]) for i in range(800)]
    step = embedder(path, Text(0), threads=1).fit(["h " * 38])
    runs.clear()
    assert_close(step.transform(texts), mean_embeddings(texts))
    assert runs == [((8, 10), (8, 6))]


def test_many_windows_keep_their_order(path, monkeypatch):
    monkeypatch.setattr("onnxtransform._inputs.text.feeder._WINDOW_TOKENS", 1)
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(list("abc"), random.integers(5))) for _ in range(700)]
    assert_close(embedder(path, Text(0)).fit_transform(texts), mean_embeddings(texts))


def test_a_pair_gets_type_ids(path, table, backend):
    data = table({"q": ["a b", "c", "c"], "d": ["d", "e f g", ""]})
    result = embedder(path, Text(("q", "d")), backend=backend).fit_transform(data)
    pairs = [("a b", "d"), ("c", "e f g"), ("c", "")]
    assert_close(matrix(result), [hidden_states(*pair).mean(0) for pair in pairs])


def test_two_towers_find_their_own_masks(tmp_path):
    inputs = ", ".join(f"int64[N,{t}] {t}_input_ids, int64[N,{t}] {t}_attention_mask" for t in "qd")
    body = " ".join(
        f"{t}m = Mul({t}_input_ids, {t}_attention_mask) {t}s = ReduceSum(q_or_d, one)".replace(
            "q_or_d", f"{t}m"
        )
        for t in "qd"
    )
    path = save_encoder(tmp_path, model(f"({inputs}) => (qs, ds) {{ {body} }}", one=[1]))
    step = OnnxTransformer(path, inputs={"q_input_ids": Text("q"), "d_input_ids": Text("d")})
    frame = pd.DataFrame({"q": ["a", "a", "a b"], "d": ["c", "c d", "c"]})
    assert columns(step.fit_transform(frame)) == {"qs": [9, 9, 14], "ds": [11, 18, 11]}
    with pytest.raises(SchemaError, match=r"'q_input_ids', 'd_input_ids'.*\nHint: say which"):
        OnnxTransformer(path, inputs=Text("q")).fit(frame)


def test_an_input_with_its_own_source_is_left_to_it(path):
    inputs = {"input_ids": Text(0), "token_type_ids": Constant([0], row_axis=0)}
    assert_close(embedder(path, inputs).fit_transform(TEXTS), mean_embeddings(TEXTS))


@pytest.mark.parametrize(("given", "sentence", "most"), [(5, 7, 5), (None, 7, 7), (None, None, 40)])
def test_truncation_warns_once_with_a_count(path, given, sentence, most):
    if sentence:
        (path.parents[1] / "sentence_bert_config.json").write_text(
            json.dumps({"max_seq_length": sentence})
        )
    texts = ["a " * 100_000, "b " * (most - 2), "c " * (most - 1), "a " * 100_000]
    step = embedder(path, Text(0, max_length=given)).fit(texts)
    with pytest.warns(
        OnnxTransformWarning, match=f"3 texts .* truncated to {most} tokens"
    ) as caught:
        result = step.transform(texts)
    assert [each.filename for each in caught] == [__file__]
    assert_close(result, mean_embeddings(texts, most))


def test_an_unknown_length_cuts_nothing(tmp_path):
    path = save_encoder(tmp_path, model_max_length=1e30)
    assert_close(embedder(path, Text(0)).fit_transform(["a " * 38]), mean_embeddings(["a " * 38]))
    with pytest.raises(ValueError, match="failed on row 1"):
        embedder(path, Text(0)).fit_transform(["a", "a " * 50])


def test_sentence_transformers_lower_casing_is_followed(path):
    (path.parents[1] / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    assert_close(embedder(path, Text(0)).fit_transform(["A b"]), mean_embeddings(["a b"]))


def test_a_null_names_its_row_or_propagates(path, table):
    data = table({"t": ["a", None, "b"]})
    with pytest.raises(CastError, match=r"'t' has a null in row 1.*\nHint: pass handle_missing"):
        embedder(path).fit_transform(data)
    result = matrix(embedder(path, handle_missing="propagate").fit_transform(data))
    assert np.isnan(result[1]).all()
    assert_close(result[::2], mean_embeddings(["a", "b"]))


def test_a_number_is_no_text(path):
    with pytest.raises(CastError, match="7 in row 1"):
        embedder(path).fit_transform(pd.DataFrame({"t": ["a", 7]}))


def test_a_text_without_any_token_counts_as_a_null(tmp_path):
    path = save_encoder(tmp_path, special=False)
    with pytest.raises(CastError, match="empty text in row 1"):
        embedder(path, Text(0)).fit_transform(["a", " "])
    result = embedder(path, Text(0), handle_missing="propagate").fit_transform(["a", " ", None])
    assert np.isnan(result).all(axis=1).tolist() == [False, True, True]


def test_no_rows_give_the_columns(path):
    frame = pd.DataFrame({"t": TEXTS})
    assert embedder(path).fit(frame).transform(frame[:0]).shape == (0, 6)


@pytest.mark.parametrize("fitted", [True, False])
def test_a_pickle_and_its_clone_carry_the_tokenizer(path, fitted):
    step = embedder(path, Text(0))
    data = pickle.dumps(step.fit(TEXTS) if fitted else step)
    shutil.rmtree(path.parents[1])
    loaded = pickle.loads(data)
    assert data.count(b"continuing_subword_prefix") == 1
    assert_close(loaded.transform(TEXTS), mean_embeddings(TEXTS))
    assert_close(
        pickle.loads(pickle.dumps(clone(loaded))).fit_transform(TEXTS), mean_embeddings(TEXTS)
    )


@pytest.mark.parametrize("selector", ["t", ["t"]])
def test_in_a_column_transformer(path, selector):
    both = make_column_transformer((embedder(path), selector))
    assert_close(both.fit_transform(pd.DataFrame({"n": 1, "t": TEXTS})), mean_embeddings(TEXTS))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_tokenizer_is_named_by_its_file_or_folder(tmp_path, encoding):
    (tmp_path / "tokenizer.json").write_text(tokenizer_json(), encoding)
    for given in (tmp_path, str(tmp_path / "tokenizer.json")):
        result = embedder(encoder(), Text(0, tokenizer=given)).fit_transform(TEXTS)
        assert_close(result, mean_embeddings(TEXTS))


def test_a_missing_or_broken_tokenizer_is_explained(tmp_path):
    alone = save(encoder(), tmp_path / "a" / "b" / "m.onnx")
    (tmp_path / "bad.json").write_text("{}")
    for source, given, message in [
        (alone, None, "no tokenizer beside or above"),
        (encoder(), None, "without a folder"),
        (alone, "typo/tokenizer.json", "no tokenizer at 'typo"),
        (alone, tmp_path / "bad.json", "cannot be loaded"),
    ]:
        with pytest.raises(ModelError, match=message):
            embedder(source, Text(0, tokenizer=given)).fit(TEXTS)


@pytest.mark.parametrize("most", [0, 2, 25, "9", 4.5])
def test_an_impossible_length_is_refused(tmp_path, most):
    with pytest.raises(SchemaError, match="at least 3 and at most 24"):
        embedder(save_encoder(tmp_path, encoder(24)), Text(0, max_length=most)).fit(TEXTS)


def test_two_tokenizers_that_differ_only_in_their_settings(tmp_path):
    path = save_encoder(tmp_path / "one", model("(int64[N,A] a, int64[N,B] b) => (a, b) {}"))
    save_encoder(tmp_path / "two")
    (tmp_path / "two" / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    step = OnnxTransformer(
        path, inputs={"a": Text("t"), "b": Text("t", tokenizer=tmp_path / "two")}
    )
    assert columns(step.fit_transform(pd.DataFrame({"t": ["A"]}))) == {
        "a": [[2, 1, 3]],
        "b": [[2, 4, 3]],
    }
