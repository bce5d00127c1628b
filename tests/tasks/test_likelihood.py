"""Candidates for a language model, beside the same model in NumPy."""

import pickle
import re
import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, softmax
from sklearn import clone

from onnxtransform import (
    CastError,
    MemoryLimitError,
    OnnxClassifier,
    OnnxTransformer,
    Prompt,
    SchemaError,
)
from onnxtransform._tasks.candidates.continuations import Continuations, Prompted
from onnxtransform._tasks.generation import scheduler
from tests.language_models import END, START, LanguageModel, chat, encode

X = pd.DataFrame({"review": ["a fine thing", "bad", "the worst of them all", "bad"]})
PROMPT = Prompt("Is this good or is it bad? {review}\nIt is")
# They take one token and several, share a start, and need more than one pass.
NAMES = ["a", "good", "gone", "not so very good at all"]
MODEL = LanguageModel(layers=1)


def likelihood(prompt, answer, model=MODEL, source=None):
    scores = log_softmax(model.logits(prompt + answer, source), axis=1)[len(prompt) - 1 :]
    return scores[range(len(answer)), answer].sum()


def expected(wordings, frame=chat):
    prompts = [encode(frame(PROMPT.template.format(review=each))) for each in X.review]
    return np.array([[likelihood(p, encode(each)) for each in wordings] for p in prompts])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return MODEL.save(tmp_path_factory.mktemp("decoder"))


@pytest.mark.parametrize("backend", ["auto", "ort"])
def test_all_tokens_count(folder, backend):
    step = OnnxClassifier(folder, inputs=PROMPT, candidates=NAMES, backend=backend).fit(X)
    scores = expected(step.classes_)
    np.testing.assert_allclose(step.decision_function(X), scores, atol=1e-4)
    np.testing.assert_allclose(step.predict_proba(X), softmax(scores, axis=1), atol=1e-5)
    assert list(step.predict(X)) == list(step.classes_[scores.argmax(axis=1)])
    assert step.predict(X.iloc[2].to_dict()) == step.predict(X)[2]


@pytest.mark.parametrize("form", ["two files", "no cache"])
def test_without_a_chat_a_name_follows_a_space_and_a_wording_is_taken_as_it_is(tmp_path, form):
    step = OnnxClassifier(MODEL.save(tmp_path, form, chat=False), inputs=PROMPT)
    found = step.set_params(candidates=["bad", "fair", "good"]).fit(X).decision_function(X)
    np.testing.assert_allclose(found, expected([" bad", " fair", " good"], str), atol=1e-4)
    found = step.set_params(candidates={0: "n't", 1: " so", 2: "!"}).fit(X).decision_function(X)
    np.testing.assert_allclose(found, expected(["n't", " so", "!"], str), atol=1e-4)


def test_a_candidate_does_not_get_the_chance_of_one_that_goes_on(folder):
    names = ["1", "10", "100", "11", "2"]
    one, ten, hundred, eleven, two = np.exp(expected(names)).T
    apart = np.log([one - ten - eleven, ten - hundred, hundred, eleven, two]).T
    found = OnnxClassifier(folder, inputs=PROMPT, candidates=names).fit(X).decision_function(X)
    np.testing.assert_allclose(found, apart, atol=2e-5)
    assert abs(apart - expected(names)).max() > 2e-4


@pytest.mark.parametrize(("form", "backend"), [("cached", "auto"), ("merged", "ort")])
def test_behind_an_encoder_an_answer_ends(tmp_path, form, backend):
    model, names = LanguageModel("text", layers=1), ["good", "good enough", "no"]
    step = OnnxClassifier(model.save(tmp_path, form), inputs=PROMPT, candidates=names)
    sources = [[*encode(PROMPT.template.format(review=each)), END] for each in X.review]
    scores = [[likelihood([START], [*encode(n), END], model, s) for n in names] for s in sources]
    found = step.set_params(backend=backend).fit(X).decision_function(X)
    np.testing.assert_allclose(found, scores, atol=1e-4)


@pytest.fixture
def tokens_run(monkeypatch):
    counts, chunk = [], scheduler.Chunk

    def counted(sequence, tokens, *others):
        counts.append(len(tokens))
        return chunk(sequence, tokens, *others)

    monkeypatch.setattr(scheduler, "Chunk", counted)
    return counts


def test_the_prefix_runs_once_and_each_prompt_once(folder, tokens_run):
    OnnxClassifier(folder, inputs=PROMPT, candidates=["x", "yes", "yet"]).fit(X).predict(X)
    prefix = len(encode("<|im_start|>user\nIs this good or is it bad?"))
    own = [len(encode(chat(PROMPT.template.format(review=r)))) - prefix for r in X.review[:3]]
    assert sum(tokens_run) == prefix + sum(own) + 3 * len("ye")


@pytest.mark.parametrize("backend", ["auto", "ort"])
def test_a_rows_bits_depend_on_no_other_row(folder, backend):
    step = OnnxClassifier(folder, inputs=PROMPT, candidates=NAMES, backend=backend)
    together = step.fit(X).decision_function(X)
    assert step.decision_function(X[2:3]).tolist() == together[2:3].tolist()
    one_by_one = step.set_params(batch_size=1, threads=1).decision_function(X[::-1])
    assert one_by_one[::-1].tolist() == together.tolist()


def test_the_cache_serves_the_same_wordings_and_no_others(folder, tmp_path, tokens_run):
    step = OnnxTransformer(
        folder, inputs=PROMPT, candidates={"n": "no", "y": "yes"}, cache=tmp_path
    )
    result = step.fit_transform(X)
    tokens_run.clear()
    pd.testing.assert_frame_equal(clone(step).fit_transform(X), result)
    assert not tokens_run
    assert list(result) == ["label", "probability_n", "probability_y"]
    assert list(result) == list(step.get_feature_names_out())
    np.testing.assert_allclose(result.iloc[:, 1:], softmax(expected(["no", "yes"]), 1), atol=1e-5)
    other = step.set_params(candidates={"n": "no", "y": "ok"}).fit_transform(X)
    np.testing.assert_allclose(other.iloc[:, 1:], softmax(expected(["no", "ok"]), 1), atol=1e-5)


def test_nulls_and_empty_tables(folder):
    step = OnnxTransformer(folder, inputs=PROMPT, candidates=NAMES).fit(X)
    with_null = X.assign(review=["bad", None, "bad", "bad"])
    with pytest.raises(CastError) as caught:
        step.transform(with_null)
    assert (caught.value.row, caught.value.column) == (1, "review")
    result = step.set_params(handle_missing="propagate").transform(with_null)
    assert result.isna().sum(axis=1).tolist() == [0, 5, 0, 0]
    assert step.transform(with_null[1:2]).isna().all(axis=None)
    assert step.transform(X[:0]).shape == (0, 5)


@pytest.mark.parametrize(("source", "form"), [(None, "two files"), ("text", "merged")])
def test_a_pickle_needs_no_folder(tmp_path, source, form):
    folder = LanguageModel(source, layers=1).save(tmp_path / "model", form)
    step = OnnxClassifier(folder, inputs=PROMPT, candidates=NAMES)
    unfitted, fitted = pickle.dumps(step), pickle.dumps(step.fit(X))
    scores = step.decision_function(X).tolist()
    shutil.rmtree(folder)
    for each in (pickle.loads(unfitted).fit(X), own := pickle.loads(fitted), clone(own).fit(X)):
        assert each.decision_function(X).tolist() == scores


@pytest.mark.parametrize("backend", ["auto", "ort"])
def test_a_limit_too_small_for_the_tokenizer_names_one_that_will_do(folder, backend):
    step = OnnxClassifier(folder, inputs=PROMPT, candidates=NAMES, backend=backend)
    usual = step.fit(X).decision_function(X)
    with pytest.raises(MemoryLimitError) as caught:
        step.set_params(memory_limit="1MiB").fit(X)
    step.set_params(memory_limit=re.search(r"memory_limit='(\w+)'", str(caught.value))[1])
    np.testing.assert_array_equal(step.fit(X).decision_function(X), usual)


def test_a_rows_memory_grows_in_line_with_the_wordings():
    tracemalloc.start()
    tree = Continuations([[first] * 1000 for first in range(5)])
    row = Prompted([0], None, tree, [].append)
    for node in (each for branch in tree.branches for each in branch.nodes):
        row.score(node, np.zeros(5, "f"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 512 * 5000


def test_what_is_refused(tmp_path):
    step = OnnxClassifier(LanguageModel(layers=1, positions=70).save(tmp_path), candidates=NAMES)
    with pytest.raises(SchemaError, match=r"(?s)answers to a prompt.*inputs=Prompt\("):
        step.fit(X)
    with pytest.raises(SchemaError, match="candidate 1 does not fit into the model's 70 tokens"):
        step.set_params(inputs=PROMPT, candidates={0: "a", 1: "b" * 71}).fit(X)
    with pytest.raises(SchemaError, match="Hint: shorten the prompt, or the wording of 1 in"):
        step.set_params(candidates={0: "a", 1: "b" * 60}).fit(X)
    step.set_params(candidates=["a", "bad"]).fit(X[1:2])
    with pytest.raises(CastError, match="beside the 2 that a candidate keeps free") as caught:
        step.predict(X.assign(review=["bad", "bad", "bad " * 10, "bad"]))
    assert caught.value.row == 2
