"""Models by name: folders whose configuration decides what the user leaves out."""

import json
import pickle
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tokenizers
from scipy.special import expit, softmax
from sklearn.base import clone

from onnxtransform import (
    CastError,
    ModelError,
    OnnxClassifier,
    OnnxRegressor,
    OnnxTransformer,
    OnnxTransformWarning,
    Output,
    SchemaError,
    Text,
    describe,
)
from onnxtransform._cli.main import main
from tests.helpers import assert_close, identity, model, rows_of, save
from tests.text_models import TABLE, WORDS, hidden_states, mean_embeddings, save_encoder

TEXTS = pd.DataFrame({"review": ["a b c", "d", "h g a a"], "id": [1, 2, 3]})
MODULE = "sentence_transformers.models."


def write(folder, **files):
    for name, content in files.items():
        (path := folder / f"{name.replace('__', '/')}.json").parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(content))
    return folder


def embedder(folder, pooling, *later, **files):
    save_encoder(folder)
    kinds = ["Transformer", "Pooling", *later]
    modules = [{"path": kind * bool(i), "type": MODULE + kind} for i, kind in enumerate(kinds)]
    return write(folder, modules=modules, Pooling__config=pooling, **files)


def save_dense(folder, weight, bias):
    header, data = {}, b""
    for name, values in (("linear.weight", weight), ("linear.bias", bias)):
        offsets = [len(data), len(data) + values.nbytes]
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": offsets}
        data += values.tobytes()
    write(folder, Dense__config={"activation_function": "torch.nn.modules.activation.Tanh"})
    text = json.dumps(header).encode()
    (folder / "Dense" / "model.safetensors").write_bytes(
        len(text).to_bytes(8, "little") + text + data
    )


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda x: x.mean(0)),
        ({"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True}, lambda x: x[0]),
        ({"pooling_mode_lasttoken": True}, lambda x: x[-1]),
        ({"pooling_mode": "max"}, lambda x: x.max(0)),
    ],
)
@pytest.mark.parametrize("overflow", ["truncate", "chunk"])
def test_an_embedder_with_all_its_modules(tmp_path, pooling, pool, overflow):
    folder, weight, bias = (
        embedder(tmp_path, pooling, "Dense", "Normalize"),
        rows_of(4, 6),
        rows_of(4),
    )
    save_dense(folder, weight, bias)
    inputs = "review" if overflow == "truncate" else Text("review", overflow=overflow)
    step = OnnxTransformer(folder, inputs=inputs)
    result = step.fit_transform(TEXTS)
    dense = np.tanh([weight @ pool(hidden_states(text)) + bias for text in TEXTS.review])
    assert list(result) == [f"embedding_{i}" for i in range(4)]
    assert_close(result, dense / np.linalg.norm(dense, axis=1, keepdims=True), 1e-5)
    assert any(file.endswith("Pooling/config.json") for _, _, file in step.plan_.configuration)


LOOKUP = "last_hidden_state = Gather(t, input_ids)"
VECTORS = model(f"(int64[N,T] input_ids) => (last_hidden_state) {{ {LOOKUP} }}", t=TABLE)


def test_without_evidence_the_pooling_is_asked_for(tmp_path):
    save_encoder(write(tmp_path, config={"_name_or_path": "owner/original"}), VECTORS)
    with pytest.raises(ModelError, match=r"(?s)no modules\.json.*pool='mean'"):
        OnnxTransformer(tmp_path, keep=["id"]).fit(TEXTS)
    step = OnnxTransformer(tmp_path, outputs=Output("last_hidden_state", pool="mean"), keep=["id"])
    assert_close(step.transform(TEXTS).iloc[1, 1:], TABLE[[2, 7, 3]].mean(0), 1e-6)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"1_Pooling__config": {"pooling_mode": "cls"}}, TABLE[2]),
        (
            {"1_Pooling__config": {"pooling_mode": "cls"}, "2_Normalize__config": {}},
            TABLE[2] / np.linalg.norm(TABLE[2]),
        ),
        ({"config": {"architectures": ["LlamaForCausalLM"]}}, TABLE[3]),
    ],
)
def test_without_modules_the_evidence_that_there_is_counts(tmp_path, files, expected):
    save_encoder(write(tmp_path, **files), VECTORS)
    assert_close(OnnxTransformer(tmp_path, inputs="review").transform(TEXTS), [expected] * 3, 1e-6)


def test_a_folder_takes_nothing_from_the_one_above_unless_it_is_its_onnx_part(tmp_path):
    embedder(tmp_path, {"pooling_mode": "cls"}, sentence_bert_config={"max_seq_length": 3})
    write(tmp_path / "onnx", config={})
    result = OnnxTransformer(tmp_path / "onnx", inputs="review").transform(TEXTS[1:2])
    assert_close(result, [hidden_states("d")[0]], 1e-5)
    save(VECTORS, write(tmp_path / "other", config={}) / "model.onnx")
    with pytest.raises(ModelError, match=r"no modules\.json"):
        OnnxTransformer(tmp_path / "other", inputs="review").fit(TEXTS)


def test_the_models_length_holds_for_another_tokenizer(tmp_path):
    embedder(tmp_path / "m", {}, sentence_bert_config={"max_seq_length": 3})
    save_encoder(tmp_path / "other")
    step = OnnxTransformer(tmp_path / "m", inputs=Text("review", tokenizer=tmp_path / "other"))
    with pytest.warns(OnnxTransformWarning, match="truncated to 3"):
        assert_close(step.transform(TEXTS), mean_embeddings(TEXTS.review, 3), 1e-5)


@pytest.mark.parametrize(
    ("family", "name", "last"),
    [("clip_text_model", "text_embeds", 3), ("siglip_text_model", "pooler_output", 0)],
)
def test_a_text_tower_gives_its_own_output_padded_as_it_was_trained(tmp_path, family, name, last):
    body = f"{LOOKUP} {name} = Gather<axis=1>(last_hidden_state, end)"
    net = model(
        f"(int64[N,T] input_ids) => (last_hidden_state, {name}) {{ {body} }}", t=TABLE, end=-1
    )
    save_encoder(write(tmp_path, config={"model_type": family}), net)
    assert_close(OnnxTransformer(tmp_path, inputs="review").transform(TEXTS), TABLE[[last] * 3])


def test_a_static_embedder_gives_the_mean_of_the_texts_own_known_tokens(tmp_path):
    body = """(int64[T] input_ids, int64[N] offsets) => (float[N,6] embeddings) {
        rest = Slice(input_ids, offsets, end) e = Gather(t, rest) embeddings = ReduceMean(e, axes) }"""
    net = model(body, t=TABLE, end=[999], axes=[0])
    save_encoder(write(tmp_path, config={"model_type": "model2vec"}), net)
    result = OnnxTransformer(tmp_path).transform(pd.DataFrame({"t": ["a b unknown", "d"]}))
    assert list(result) == [f"embedding_{i}" for i in range(6)]
    assert_close(result, [TABLE[[4, 5]].mean(0), TABLE[7]], 1e-6)


@pytest.mark.parametrize(
    ("file", "settings", "named"),
    [
        ("Pooling__config", {"new_option": 1}, "'new_option' in Pooling/config"),
        ("Normalize__config", {"module_input_name": "token_embeddings"}, "module_input_name"),
        ("config_sentence_transformers", {"new_option": 1}, "new_option"),
        ("config_sentence_transformers", {"model_type": "SparseEncoder"}, "model_type"),
        ("sentence_bert_config", {"transformer_task": "fill-mask"}, "transformer_task"),
        (
            "sentence_bert_config",
            {"modality_config": {"text": {"method_output_name": ["hidden_states", 1]}}},
            "method_output_name",
        ),
    ],
)
def test_a_key_of_a_module_that_is_on_no_list_is_named(tmp_path, file, settings, named):
    embedder(tmp_path, {}, "Normalize")
    with pytest.raises(ModelError, match=named):
        OnnxTransformer(write(tmp_path, **{file: settings}), inputs="review").fit(TEXTS)


def test_a_word_that_names_no_prompt_is_not_put_in_front(tmp_path):
    with pytest.raises(SchemaError, match="prompt='query' is not the name"):
        OnnxTransformer(embedder(tmp_path, {}), inputs=Text("review", prompt="query")).fit(TEXTS)
    write(tmp_path, config_sentence_transformers={"default_prompt_name": "query"})
    with pytest.raises(ModelError, match="default_prompt_name"):
        OnnxTransformer(tmp_path, inputs="review").fit(TEXTS)


def test_a_saved_index_is_not_a_second_column(tmp_path):
    table = pa.Table.from_pandas(TEXTS[["review"]].set_axis([5, 2, 9]))
    result = OnnxTransformer(embedder(tmp_path, {})).transform(table)
    assert_close(np.asarray(result), mean_embeddings(TEXTS.review), 1e-5)


def test_a_tokenizer_that_splits_its_special_tokens_is_refused(tmp_path):
    write(embedder(tmp_path, {}), tokenizer_config={"split_special_tokens": True})
    with pytest.raises(ModelError, match="split_special_tokens"):
        OnnxTransformer(tmp_path, inputs="review").fit(TEXTS)


def test_prompts(tmp_path):
    prompts = {"prompts": {"query": "h ", "passage": "g g "}, "default_prompt_name": "query"}
    folder = embedder(tmp_path, {}, config_sentence_transformers=prompts)
    for prompt, before in ((None, "h "), ("passage", "g g "), ("e ", "e "), ("", "")):
        result = OnnxTransformer(folder, inputs=Text("review", prompt=prompt)).transform(TEXTS)
        assert_close(result, mean_embeddings(before + TEXTS.review), 1e-5)
    write(folder, Pooling__config={"include_prompt": False})
    with pytest.raises(ModelError, match="include_prompt"):
        OnnxTransformer(folder, inputs="review").fit(TEXTS)


@pytest.mark.parametrize(
    ("pooling", "later", "named"),
    [
        ({"pooling_mode_weightedmean_tokens": True}, [], "weightedmean"),
        ({"pooling_mode": ["cls", "mean"]}, [], "pooling_mode"),
        ({}, ["LayerNorm"], "LayerNorm"),
        ({}, ["Normalize", "Dense"], "the modules"),
    ],
)
def test_what_is_not_implemented_is_named(tmp_path, pooling, later, named):
    with pytest.raises(ModelError, match=f"{named}.*not implemented"):
        OnnxTransformer(embedder(tmp_path, pooling, *later), inputs="review").fit(TEXTS)


@pytest.mark.parametrize("fitted", [False, True])
def test_a_pickle_and_its_clones_need_no_folder(tmp_path, fitted):
    step = OnnxTransformer(embedder(tmp_path / "m", {}), inputs="review")
    saved = pickle.dumps(step.fit(TEXTS) if fitted else step)
    shutil.rmtree(tmp_path / "m")
    for each in (pickle.loads(saved), clone(pickle.loads(saved))):
        assert_close(each.transform(TEXTS), mean_embeddings(TEXTS.review), 1e-5)


def test_which_file(tmp_path):
    with pytest.raises(ModelError, match=r"no ONNX file\. It lacks config\.json"):
        describe(tmp_path)
    save(identity("float[N]"), tmp_path / "a.onnx")
    (tmp_path / "._a.onnx").touch()
    assert OnnxTransformer(tmp_path, inputs="id").transform(TEXTS).y.tolist() == [1, 2, 3]
    save(identity("int64[N]"), tmp_path / "onnx" / "b.onnx")
    with pytest.raises(ModelError, match=r"several ONNX files: 'a\.onnx', 'onnx/b\.onnx'"):
        describe(tmp_path)
    save(identity("double[N]"), tmp_path / "model.onnx")
    assert describe(tmp_path).inputs["x"].dtype == np.float64


def classifier(folder, labels, ending="logits = Identity(s)", **config):
    body = f"""(int64[N,T] input_ids) => (logits) {{
        e = Gather(t, input_ids) s = ReduceSum<keepdims=0>(e, axes) {ending} }}"""
    save_encoder(folder, model(body, t=TABLE[:, : len(labels)], axes=[1]))
    kind = {"architectures": ["BertForSequenceClassification"], "id2label": dict(enumerate(labels))}
    ids = [[2, *map(WORDS.index, text.split()), 3] for text in TEXTS.review]
    logits = np.array([TABLE[each, : len(labels)].sum(0) for each in ids])
    return write(folder, config={**kind, **config}), logits


@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_a_text_classifier(tmp_path, problem):
    folder, logits = classifier(tmp_path, ["tern", "crane", "crane"], problem_type=problem)
    names, expected = (
        np.array(["tern", "crane", "crane (2)"]),
        expit(logits) if problem else softmax(logits, 1),
    )
    table = pd.DataFrame({"review": [*TEXTS.review, None]})
    result = OnnxTransformer(folder, handle_missing="propagate").transform(table)
    assert list(result) == ["label", *(f"probability_{name}" for name in names)]
    assert (result.label[:3].tolist(), result.label.isna()[3]) == (
        list(names[logits.argmax(1)]),
        True,
    )
    assert_close(result.iloc[:3, 1:], expected, 1e-6)
    step = OnnxClassifier(folder, inputs="review")
    assert list(step.predict(TEXTS)) == list(names[logits.argmax(1)])
    assert_close(step.predict_proba(TEXTS), expected[:, np.argsort(names)], 1e-6)
    assert list(step.set_params(classes={2: "z", 0: "x", 1: "y"}).fit(TEXTS).classes_) == [*"xyz"]


@pytest.mark.parametrize(
    ("operator", "function"),
    [
        ("Softmax", partial(softmax, axis=1)),
        ("LogSoftmax", partial(softmax, axis=1)),
        ("Sigmoid", expit),
    ],
)
def test_the_activation_that_a_graph_ends_in_is_applied_once(tmp_path, operator, function):
    folder, logits = classifier(tmp_path, [*"xyz"], f"p = {operator}(s) logits = Identity(p)")
    result = OnnxTransformer(folder, inputs="review").transform(TEXTS)
    assert_close(result.iloc[:, 1:], function(logits), 1e-6)
    assert_close(
        OnnxClassifier(folder, inputs="review").predict_proba(TEXTS), function(logits), 1e-6
    )


def test_a_reranker_that_ends_in_a_sigmoid(tmp_path):
    folder, logits = classifier(tmp_path, ["x"], "logits = Sigmoid(s)")
    assert_close(OnnxRegressor(folder, inputs="review").predict(TEXTS), expit(logits[:, 0]), 1e-6)
    assert_close(OnnxTransformer(folder, inputs="review").transform(TEXTS), expit(logits), 1e-6)


def test_an_activation_that_is_spelled_out_is_not_applied_again(tmp_path):
    ending = "x = Exp(s) total = ReduceSum(x, axes) logits = Div(x, total)"
    folder, logits = classifier(tmp_path, [*"xyz"], ending)
    with pytest.raises(SchemaError, match="proba='logits'"):
        OnnxTransformer(folder, inputs="review").fit(TEXTS)
    step = OnnxClassifier(folder, inputs="review", proba="logits")
    assert_close(step.predict_proba(TEXTS), softmax(logits, 1), 1e-6)


@pytest.mark.parametrize(("name", "function"), [("Sigmoid", expit), ("Identity", np.asarray)])
def test_a_saved_activation_holds_for_several_labels(tmp_path, name, function):
    saved = {"activation_fn": f"torch.nn.{name}"}
    folder, logits = classifier(tmp_path, [*"xyz"], sentence_transformers=saved)
    result = OnnxTransformer(folder, inputs=Text("review")).transform(TEXTS)
    assert_close(result.iloc[:, -3:], function(logits), 1e-6)


def test_a_moved_model_takes_its_configuration_into_a_pickle(tmp_path):
    folder, logits = classifier(tmp_path / "a", [*"xyz"], problem_type="multi_label_classification")
    step = OnnxClassifier(folder, inputs=Text("review")).fit(TEXTS)
    step.set_params(model=folder.rename(tmp_path / "b"))
    again = clone(pickle.loads(pickle.dumps(step))).fit(TEXTS)
    assert list(again.classes_) == [*"xyz"]
    assert_close(again.predict_proba(TEXTS), expit(logits), 1e-6)


def test_a_pickle_does_not_hide_what_is_not_implemented(tmp_path):
    folder, _ = classifier(tmp_path, ["x"], sbert_ce_default_activation_function="torch.nn.Tanh")
    step = OnnxRegressor(folder, inputs=Text("review"))
    with pytest.raises(ModelError, match="activation_fn"):
        pickle.loads(pickle.dumps(step)).fit(TEXTS)
    with pytest.raises(ModelError, match="activation_fn"):
        pickle.dumps(step.set_params(embed_model=True))


@pytest.mark.parametrize(
    ("config", "function"),
    [({}, expit), ({"sbert_ce_default_activation_function": "torch.nn.Identity"}, np.asarray)],
)
def test_a_cross_encoder(tmp_path, config, function):
    folder, logits = classifier(tmp_path, ["LABEL_0"], **config)
    pairs, expected = TEXTS.assign(other="e"), function(logits[:, 0] + TABLE[[8, 3], 0].sum())
    assert_close(
        OnnxTransformer(folder, inputs=["review", "other"]).transform(pairs).score, expected, 1e-6
    )
    assert_close(OnnxRegressor(folder, inputs=["review", "other"]).predict(pairs), expected, 1e-6)


def test_only_the_models_own_broken_configuration_stops_a_classifier_of_columns(tmp_path):
    step = OnnxClassifier(save(identity("float[N,2]"), tmp_path / "m.onnx"), logits="y")
    (tmp_path / "config.json").write_text('{"port": 80} // of another program')
    assert step.fit([[0, 1]]).predict([[0, 1]]).tolist() == [1]
    (tmp_path / "config.json").write_text('{"problem_type": "multi_label_cl')
    with pytest.raises(ModelError, match="cannot be read as JSON"):
        step.fit([[0, 1]])


def test_a_configuration_of_another_model(tmp_path):
    folder, _ = classifier(tmp_path, ["a", "b", "c"], id2label={0: "a", 1: "b"})
    with pytest.raises(ModelError, match="has 2 classes"):
        OnnxTransformer(folder, inputs="review").fit(TEXTS)


def test_entities_from_a_folder_with_only_a_vocabulary(tmp_path):
    classes = {"Ada": 1, "Love": 2, "##lace": 0, "Zü": 3, "##rich": 1, "京": 3, "in": 0, ",": 0}
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *classes]
    scores = np.eye(4, dtype=np.float32)[[1, 0, 1, 2, *classes.values()]] * 5
    body = "(int64[N,T] input_ids) => (logits) { logits = Gather(t, input_ids) }"
    save(model(body, t=scores), tmp_path / "model.onnx")
    (tmp_path / "vocab.txt").write_bytes("\r\n".join(words).encode("utf-8-sig"))
    labels = dict(enumerate(["O", "B-PER", "I-PER", "B-LOC"]))
    write(tmp_path, config={"architectures": ["BertForTokenClassification"], "id2label": labels})
    table = pa.table({"t": ["🙂 Ada  Lovelace,Ada in Zürich京", "", None, "in"]})
    step = OnnxTransformer(tmp_path, handle_missing="propagate", cache=tmp_path / "cache")
    for _ in range(2):
        first, *others = step.transform(table)["entities"].to_pylist()
        assert others == [[], None, []]
        assert [(e["start"], e["end"], e["text"], e["label"]) for e in first] == [
            (2, 15, "Ada  Lovelace", "PER"),
            (16, 19, "Ada", "PER"),
            (23, 29, "Zürich", "LOC"),
            (29, 30, "京", "LOC"),
        ]
        assert first[0]["score"] == pytest.approx(softmax([5, 0, 0, 0])[0])


def test_a_tokenizer_as_an_object(tmp_path):
    proto = save_encoder(tmp_path).read_bytes()
    source = Text(
        "review", tokenizer=tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    )
    step = OnnxTransformer(proto, inputs=source, outputs=Output("hidden", pool="mean"))
    assert_close(clone(step).fit_transform(TEXTS), mean_embeddings(TEXTS.review), 1e-5)


@pytest.mark.parametrize("pool", ["mean", "max"])
@pytest.mark.parametrize("most", [4, 7, 12, 20])
def test_chunks_pool_each_token_once(tmp_path, pool, most):
    path = save_encoder(
        tmp_path, model("(int64[N,T] input_ids) => (y) { y = Gather(t, input_ids) }", t=TABLE)
    )
    ids = [np.random.default_rng(n).integers(4, 12, n).tolist() for n in range(45)]
    texts = [None, *(" ".join(WORDS[i] for i in each) for each in ids)]
    source, output = (
        Text(0, max_length=most, overflow="chunk", prompt="h "),
        Output("y", pool=pool, apply="softmax"),
    )
    step = OnnxTransformer(path, inputs=source, outputs=output, handle_missing="propagate")
    expected = softmax([getattr(TABLE[[2, 11, *each, 3]], pool)(0) for each in ids], 1)
    for cache in (None, tmp_path / "cache", tmp_path / "cache"):
        result = pickle.loads(pickle.dumps(step.set_params(cache=cache).fit(texts))).transform(
            texts
        )
        assert np.isnan(result[0]).all()
        assert_close(result[1:], expected, 1e-6)
    with pytest.raises(CastError, match="in row 2"):
        step.set_params(handle_missing="error").transform(["a " * 50, "b", None])


def test_overflow_as_an_error_or_for_what_cannot_be_pooled(tmp_path):
    path = save_encoder(tmp_path)
    with pytest.raises(CastError, match="more than 5 tokens in row 2"):
        OnnxTransformer(path, inputs=Text("review", max_length=5, overflow="error")).transform(
            TEXTS
        )
    with pytest.raises(SchemaError, match="cannot pool output 'hidden'"):
        OnnxTransformer(path, inputs=Text("review", overflow="chunk")).fit(TEXTS)


def test_a_cross_encoder_by_its_files_takes_only_pairs(tmp_path):
    saved = {"sbert_ce_default_activation_function": "torch.nn.Identity"}
    folder, logits = classifier(tmp_path, ["LABEL_0"], **saved)
    for step in (OnnxTransformer(folder), OnnxRegressor(folder, inputs="review")):
        with pytest.raises(SchemaError, match=r"(?s)pairs of texts.*inputs=\[query, passage\]"):
            step.fit(TEXTS[["review"]])
    found = OnnxRegressor(folder).predict([(text, "e") for text in TEXTS.review])
    assert_close(found, logits[:, 0] + TABLE[[8, 3], 0].sum(), 1e-6)


def test_an_id_beside_the_text_is_to_be_kept(tmp_path, capsys):
    folder, _ = classifier(tmp_path / "m", [*"xy"])
    with pytest.raises(SchemaError, match=r"inputs='review', .* keep='id'"):
        OnnxTransformer(folder).fit(TEXTS)
    TEXTS.to_csv(source := tmp_path / "in.csv", index=False)
    run = ["run", str(folder), str(source), str(tmp_path / "out.csv")]
    assert main(run) == 1
    said = capsys.readouterr().err
    assert "--inputs review" in said and "--keep id" in said and "misread" not in said
    assert main([*run, "--inputs", "text"]) == 1
    assert "misread" in capsys.readouterr().err


def test_the_label_is_no_tensor(tmp_path):
    folder, _ = classifier(tmp_path, [*"xy"])
    with pytest.raises(SchemaError, match=r"OnnxClassifier\.predict gives only the label"):
        OnnxTransformer(folder, inputs="review", outputs="label").fit(TEXTS)


def test_hints_for_a_reranker(tmp_path):
    folder, _ = classifier(tmp_path, ["LABEL_0"])
    with pytest.raises(SchemaError, match="one score, as a reranker does"):
        OnnxClassifier(folder, inputs="review", candidates=["a", "b"]).fit(TEXTS)
    with pytest.raises(SchemaError, match=r"inputs=\[Constant\('Who\?'\), 'review'\]"):
        OnnxTransformer(folder, inputs=["Who?", "review"]).fit(TEXTS)


def test_the_shell_describes_the_task(tmp_path, capsys):
    assert main(["describe", str(classifier(tmp_path, [*"xy"])[0])]) == 0
    assert capsys.readouterr().out.endswith("Task, by the configuration\n  classify\n")
