"""Zero-shot classes, by entailment and by similarity."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from onnxtransform import (
    CastError,
    ModelError,
    OnnxClassifier,
    OnnxTransformer,
    OnnxTransformWarning,
    SchemaError,
    Text,
    to_onnx,
)
from onnxtransform._cli.main import main
from onnxtransform._tasks.candidates import similarity
from tests import zero_shot_models as tiny
from tests.helpers import assert_close, model
from tests.text_models import TABLE, save_encoder

TEXTS = ["a b c", "d", "h g a a", "", "e f"]
X = pd.DataFrame({"review": TEXTS})
WORDINGS = {"late": "b c", "broken": "h", "dear": "a e g"}
SORTED = [WORDINGS[name] for name in sorted(WORDINGS)]


def entailments(texts, hypotheses, position=1):
    return np.array([[tiny.nli_logits(t, h)[position] for h in hypotheses] for t in texts])


def cosines(rows, candidates):
    return 1 - cdist(rows, candidates, "cosine")


@pytest.fixture(params=["entailment", "similarity"])
def case(request, tmp_path):
    """A model's folder, and the function that gives the right logits for texts and wordings."""
    if request.param == "entailment":
        return tiny.nli_folder(tmp_path / "m"), entailments
    folder = tiny.embedder_folder(tmp_path / "m")
    return folder, lambda *texts: 20 * cosines(*map(tiny.embeddings, texts))


def test_the_methods_of_a_classifier(case):
    folder, logits = case
    step, expected = OnnxClassifier(folder, candidates=WORDINGS), logits(TEXTS, SORTED)
    assert step.classes_.tolist() == ["broken", "dear", "late"]
    labels = step.classes_[expected.argmax(axis=1)].tolist()
    assert len(set(labels)) > 1
    assert step.predict(X).tolist() == labels
    pipeline = make_pipeline(FunctionTransformer(), step).fit(X, labels)
    assert_close(pipeline.predict_proba(X), softmax(expected, axis=1), 1e-5)
    assert pipeline.score(X, labels) == 1
    assert step.predict({"review": TEXTS[2]}).tolist() == labels[2:3]
    assert step.predict_proba(X[:0]).shape == (0, 3)
    alone = np.vstack([step.predict_proba(X[row : row + 1]) for row in range(len(X))])
    assert_close(alone, step.predict_proba(X), 1e-5)


def test_nulls(case, table):
    folder, logits = case
    data, step = table({"review": ["a b", None, "c"]}), OnnxClassifier(folder, candidates=WORDINGS)
    with pytest.raises(CastError, match=r"'review' has a null in row 1"):
        step.predict(data)
    found = step.set_params(handle_missing="propagate").fit(data).predict_proba(data)
    assert np.isnan(found[1]).all() and step.predict(data)[1] is None
    assert_close(found[::2], softmax(logits(["a b", "c"], SORTED), axis=1), 1e-5)


@pytest.mark.parametrize("fitted", [True, False])
def test_a_pickle_takes_other_candidates_without_its_folder(case, fitted):
    folder, logits = case
    step = OnnxClassifier(folder, candidates=WORDINGS)
    saved = pickle.dumps(step.fit(X) if fitted else step)
    shutil.rmtree(folder)
    loaded = pickle.loads(saved)
    assert_close(loaded.predict_proba(X), softmax(logits(TEXTS, SORTED), axis=1), 1e-5)
    other = clone(loaded).set_params(candidates={0: "d d", 1: "f"}).fit(X)
    assert_close(other.predict_proba(X), softmax(logits(TEXTS, ["d d", "f"]), axis=1), 1e-5)


def test_a_search_over_wordings_with_a_cache(case, tmp_path):
    folder, logits = case
    right = {"no": "h", "yes": "b c"}
    y = np.array(["no", "yes"])[logits(TEXTS, [*right.values()]).argmax(axis=1)]
    grid = {"candidates": [{"no": "b c", "yes": "h"}, right]}
    step, rows = OnnxClassifier(folder, cache=tmp_path / "cache"), np.arange(len(X))
    search = GridSearchCV(step, grid, cv=[(rows, rows)], error_score="raise").fit(X, y)
    assert search.cv_results_["mean_test_score"].tolist() == [0, 1]
    assert search.best_estimator_.candidates == right


def test_in_the_shell(case, tmp_path):
    folder, logits = case
    pd.DataFrame({"id": [1, 2, 3], "t": ["a b", None, "h"]}).to_parquet(tmp_path / "in.parquet")
    files = [str(each) for each in (folder, tmp_path / "in.parquet", tmp_path / "out.parquet")]
    flags = ["--candidates", '{"z": "b c", "y": "h"}', "--keep", "id"]
    assert main(["run", *files, *flags, "--handle-missing", "propagate"]) == 0
    result, expected = pd.read_parquet(files[2]), logits(["a b", "h"], ["b c", "h"])
    assert list(result) == ["id", "label", "probability_z", "probability_y"]
    assert result.iloc[1, 1:].isna().all()
    assert list(result.label[::2]) == ["zy"[each] for each in expected.argmax(axis=1)]
    assert_close(result.iloc[::2, 2:], softmax(expected, axis=1), 1e-5)


def test_a_wording_is_never_truncated(case):
    with pytest.raises(SchemaError, match=r"wording of the candidate 'long' does not fit"):
        OnnxClassifier(case[0], candidates={"short": "a", "long": "b " * 39}).fit(X)


def test_it_is_not_exported_as_the_bare_model(case):
    with pytest.raises(SchemaError, match="Text"):
        to_onnx(OnnxClassifier(case[0], candidates=WORDINGS).fit(X), X)


def test_a_bare_list_goes_into_the_template_as_text(tmp_path):
    names = ["a {} b", "c { 0 }"]
    step = OnnxClassifier(tiny.nli_folder(tmp_path), candidates=names).fit(X)
    expected = entailments(TEXTS, [f"This example is {name}." for name in names])
    assert_close(step.decision_function(X), expected[:, 1] - expected[:, 0], 1e-5)


def test_a_text_is_truncated_as_far_as_each_hypothesis_needs(tmp_path):
    texts = ["a b c d " * 20, "a b " * 17 + "h", "a b " * 17]
    step = OnnxClassifier(tiny.nli_folder(tmp_path), candidates=WORDINGS).fit(X)
    with pytest.warns(OnnxTransformWarning, match="2 texts in column 'review' were truncated"):
        found = step.decision_function(pd.DataFrame({"review": texts}))
    assert_close(found, entailments(texts, SORTED), 1e-5)
    step.set_params(inputs=Text("review", overflow="error")).fit(X)
    with pytest.raises(CastError, match="'review' has a text in row 1 that does not fit"):
        step.predict(pd.DataFrame({"review": texts[:0:-1]}))


def test_a_separator_in_a_text_changes_no_other_row(tmp_path):
    """BART's head, as optimum exports it, takes all rows to have equally many separators."""
    body = """
        vectors = Gather(table, input_ids) sums = CumSum(vectors, one) is_end = Equal(input_ids, end)
        found = NonZero(is_end) places = Transpose(found) ends = GatherND(sums, places)
        rows = Shape<end=1>(input_ids) shape = Concat<axis=0>(rows, rest) by_row = Reshape(ends, shape)
        last = Gather<axis=1>(by_row, minus) logits = MatMul(last, head)
    """
    numbers = {"one": np.int64(1), "minus": np.int64(-1), "end": np.int64(7), "rest": [-1, 6]}
    signature = "(int64[N,T] input_ids, int64[N,T] attention_mask) => (float[N,3] logits)"
    proto = model(f"{signature} {{ {body} }}", table=TABLE, head=tiny.HEAD, **numbers)
    save_encoder(tiny.nli_folder(tmp_path), proto)
    # Here the word d is that separator.
    step = OnnxClassifier(tmp_path, candidates={0: "a d", 1: "b d", 2: "c d"}).fit(["a d"] * 3)
    texts = ["a d c", "d d d", "e f d", "d d d"]
    sums = [[tiny.captions([f"{text} {w} d"])[0] for w in "abc"] for text in texts]
    assert_close(step.decision_function(texts), (sums @ tiny.HEAD)[..., 1], 1e-5)


@pytest.mark.parametrize(
    ("labels", "label2id", "position"),
    [
        (["entailment", "not_entailment", "other"], {}, 0),
        (["A", "B", "C"], {"entailment": 2}, 2),
        (["A", "B", "C"], {}, None),
        (tiny.NLI, {"entailment": 2}, None),
    ],
)
def test_the_class_of_entailment_is_found_or_asked_for(tmp_path, labels, label2id, position):
    step = OnnxClassifier(tiny.nli_folder(tmp_path, labels, label2id=label2id), candidates=WORDINGS)
    if position is None:
        with pytest.raises(SchemaError, match=r"(?s)which class .* means entailment.*classes=\["):
            step.fit(X)
        step.set_params(classes=["entailment", "neutral", "contradiction"])
    assert_close(step.decision_function(X), entailments(TEXTS, SORTED, position or 0), 1e-5)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("cosine", cosines),
        ("dot", lambda a, b: a @ b.T),
        ("euclidean", lambda a, b: -cdist(a, b)),
        ("manhattan", lambda a, b: -cdist(a, b, "cityblock")),
    ],
)
def test_the_similarity_is_the_models_own(tmp_path, name, function):
    folder = tiny.embedder_folder(tmp_path, similarity_fn_name=name)
    found = OnnxClassifier(folder, candidates=WORDINGS).decision_function(X)
    assert_close(found, function(tiny.embeddings(TEXTS), tiny.embeddings(SORTED)), 1e-5)


@pytest.mark.parametrize(
    ("default", "given", "of_rows", "of_wordings"),
    [(None, None, "g ", "f f "), ("query", None, "g ", "g "), (None, "e: ", "e : ", "f f ")],
)
def test_the_prompts_are_the_models_own(tmp_path, default, given, of_rows, of_wordings):
    prompts = {"query": "g ", "document": "f f "}
    folder = tiny.embedder_folder(tmp_path, prompts=prompts, default_prompt_name=default)
    step = OnnxClassifier(folder, inputs=Text("review", prompt=given), candidates=WORDINGS)
    expected = cosines(tiny.embeddings(TEXTS, of_rows), tiny.embeddings(SORTED, of_wordings))
    assert_close(step.decision_function(X), expected, 1e-5)


def test_a_table_is_embedded_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(similarity, "_MOST_WINDOW_BYTES", 2 * 6 * 4)
    inputs = Text("review", overflow="chunk")
    step = OnnxClassifier(tiny.embedder_folder(tmp_path), inputs=inputs, candidates=WORDINGS).fit(X)
    expected = cosines(tiny.embeddings(TEXTS), tiny.embeddings(SORTED))
    assert_close(step.decision_function(X), expected, 1e-5)
    with pytest.raises(CastError, match="'review' has a null in row 5") as caught:
        step.predict(pd.DataFrame({"review": [*TEXTS, None]}))
    assert caught.value.row == 5


@pytest.mark.parametrize("layout", ["one graph", "towers", "all"])
def test_clip_scales_the_cosines_of_captions_and_images(tmp_path, layout):
    files, embedded = tiny.pictures(4)
    folder, photos = tiny.clip_folder(tmp_path / "m", layout), pd.DataFrame({"photo": files})
    saved = pickle.dumps(OnnxClassifier(folder, candidates=["a", "b c", "h"]).fit(photos))
    shutil.rmtree(folder)
    captions = tiny.captions([f"This is a photo of {name}." for name in ("a", "b c", "h")])
    expected = softmax(tiny.SCALE * cosines(embedded, captions), axis=1)
    assert_close((step := pickle.loads(saved)).predict_proba(photos), expected, 1e-5)
    step.set_params(candidates=WORDINGS).fit(photos)
    assert_close(step.decision_function(photos), cosines(embedded, tiny.captions(SORTED)), 1e-5)


def test_siglip_takes_a_sigmoid_of_each_logit(tmp_path):
    files, embedded = tiny.pictures(4)
    text = {"max_position_embeddings": 9}
    folder = tiny.clip_folder(tmp_path, "towers", model_type="siglip", text_config=text)
    tiny.write(folder, logit_scale={"scale": 3, "bias": -1})
    found = OnnxClassifier(folder, candidates=WORDINGS).predict_proba(pd.DataFrame({"p": files}))
    assert_close(found, expit(3 * cosines(embedded, tiny.captions(SORTED)) - 1), 1e-5)


def test_towers_without_their_scale_are_refused(tmp_path):
    (tiny.clip_folder(tmp_path, "towers") / "logit_scale.json").unlink()
    with pytest.raises(ModelError, match="scale of its logits"):
        OnnxClassifier(tmp_path, candidates=WORDINGS).fit(pd.DataFrame({"p": tiny.pictures(1)[0]}))


@pytest.mark.parametrize(
    ("parameters", "problem"),
    [
        ({"candidates": "a,b"}, "not a list or a dict"),
        ({"candidates": ["a"]}, "nothing to choose"),
        ({"candidates": ["a", "b", "a"]}, "'a' more than once"),
        ({"candidates": {"a": "c", "b": "c"}}, "'c' more than once"),
        ({"candidates": [1, 2]}, "1 where a text should be"),
        ({"candidates": {"a": " ", "b": "c"}}, "where a text should be"),
        ({"candidates": {"a": "b", 1: "c"}}, "neither all strings nor all numbers"),
        ({"logits": "logits"}, "Both candidates and logits"),
        ({"inputs": ["review", "review"]}, "one column of text"),
        ({"inputs": Text("review", overflow="chunk")}, "entailments of chunks"),
    ],
)
def test_parameters_that_are_refused(tmp_path, parameters, problem):
    step = OnnxClassifier(tiny.nli_folder(tmp_path), **{"candidates": WORDINGS, **parameters})
    with pytest.raises(SchemaError, match=problem):
        step.fit(X)


def test_models_that_are_refused(tmp_path):
    lookup = model("(int64[N,T] input_ids) => (logits) { logits = Gather(t, input_ids) }", t=TABLE)
    file = save_encoder(tmp_path, lookup)
    with pytest.raises(SchemaError, match="single file"):
        OnnxClassifier(file, candidates=WORDINGS).fit(X)
    with pytest.raises(SchemaError, match="This kind of model"):
        OnnxClassifier(tmp_path, candidates=WORDINGS).fit(X)
    tiny.write(tmp_path, config={"architectures": ["LlamaForCausalLM"]})
    with pytest.raises(SchemaError, match="as the answers to a prompt"):
        OnnxClassifier(tmp_path, candidates=WORDINGS).fit(X)


def test_a_transformer_gives_numbered_classes_as_text(tmp_path):
    step = OnnxTransformer(tiny.embedder_folder(tmp_path), candidates={7: "a b", 3: "h"})
    result = step.fit_transform(pd.DataFrame({"review": ["h", "a b"]}))
    assert list(result) == ["label", "probability_7", "probability_3"]
    assert list(result.label) == ["3", "7"]


def test_positions_in_y_must_have_one_meaning(tmp_path):
    folder, texts = tiny.embedder_folder(tmp_path), ["h", "b"]
    with pytest.raises(SchemaError, match=r"(?s)y holds positions.*candidates=\{0: "):
        OnnxClassifier(folder, candidates=texts).fit(texts, [0, 1])
    for candidates, y in (
        (dict(enumerate(texts)), [0, 1]),
        (sorted(texts), [1, 0]),
        (texts, texts),
    ):
        step = OnnxClassifier(folder, candidates=candidates).fit(texts, y)
        assert step.predict(texts).tolist() == y


def test_the_shell_drops_the_spaces_beside_commas(tmp_path):
    X.to_parquet(source := tmp_path / "in.parquet")
    files = tiny.embedder_folder(tmp_path / "m"), source, tmp_path / "out.parquet"
    assert main(["run", *map(str, files), "--candidates", "a b, h"]) == 0
    assert list(pd.read_parquet(files[2])) == ["label", "probability_a b", "probability_h"]
