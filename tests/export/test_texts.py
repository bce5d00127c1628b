"""The vectorizers in front of models, which get only the terms that a text has."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

from onnxtransform import to_onnx
from onnxtransform._model import protos
from tests.export.sources import check, fitted, lgbm, xgb
from tests.helpers import plain_ort

WORDS = """The the of and never again parcel PARCEL late, late! refund it's e-mail #42 x2 a I
    Crème brûlée naïve Straße ﬁsh İstanbul ΟΔΟΣ οδός. Москва 東京 한국어 😀 snake_case""".split()  # noqa: SIM905
GAPS = [" ", " ", " ", "  ", "\n", "\t", "\x1e", " \x1e\x1e", "\N{NO-BREAK SPACE}", ";", ""]


def reviews(rows, seed):
    random = np.random.default_rng(seed)
    texts = [
        "".join(random.choice(WORDS) + random.choice(GAPS) for _ in range(random.integers(12)))
        for _ in range(rows)
    ]
    others = {"stars": random.random(rows), "shop": random.choice(["a", "b", "c"], rows)}
    return pd.DataFrame({"text": texts, **others})


X, LATER = reviews(100, 0), reviews(150, 1)
Y = X.text.str.contains("late|Москва").astype(int) + (X.stars > 0.7)


def on_text(vectorizer, *steps):
    return make_pipeline(make_column_transformer((vectorizer, "text"), sparse_threshold=1), *steps)


def beside_others(vectorizer, *steps):
    parts = (StandardScaler(), ["stars"]), (vectorizer, "text"), (OneHotEncoder(), ["shop"])
    return make_pipeline(make_column_transformer(*parts), *steps)


def bigrams(**options):
    return TfidfVectorizer(ngram_range=(1, 2), **options)


def slow(source):
    return pytest.param(source, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "source",
    [
        beside_others(bigrams(stop_words="english"), LogisticRegression()),
        slow(on_text(bigrams(dtype=np.float32), LogisticRegression())),
        slow(on_text(make_pipeline(CountVectorizer(), TfidfTransformer()), MultinomialNB())),
        slow(on_text(CountVectorizer(strip_accents="ascii"), BernoulliNB())),
        slow(beside_others(bigrams(), MaxAbsScaler(), SGDClassifier("log_loss", random_state=0))),
        slow(on_text(bigrams(sublinear_tf=True), TruncatedSVD(20, random_state=0), Ridge())),
        slow(on_text(bigrams(strip_accents="unicode"), SelectKBest(chi2, k=30), Ridge())),
        slow(on_text(make_union(bigrams(), TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5))), Ridge())),
        slow(beside_others(bigrams(), lgbm())),
        slow(beside_others(bigrams(), xgb())),
    ],
    ids=lambda source: "-".join(name for name, _ in source.steps[1:]),
)  # fmt: skip
def test_a_model_gets_no_matrix_with_a_column_for_each_term(source):
    ours = check(fitted(source, X, Y), X[:1], LATER)
    assert "alone" not in str(ours.plan_)
    types = protos.infer_types(ours.model)
    widths = [axis.dim_value for kind in types.values() for axis in kind.tensor_type.shape.dim[1:]]
    (vectorizer,) = (each for name, each, _ in source[0].transformers_ if name in VECTORIZERS)
    assert max(widths) < vectorizer.transform([""]).shape[1]


VECTORIZERS = ("tfidfvectorizer", "countvectorizer", "pipeline", "featureunion")


def assert_same_terms(vectorizer):
    proto = to_onnx(vectorizer.fit(X.text), X.text[:1].tolist())
    for texts in (LATER.text.tolist(), [""], ["\x1e"] * 257):
        (found,) = plain_ort(proto, {"X": np.array(texts, object)[:, None]})
        np.testing.assert_array_equal(found, vectorizer.transform(texts).toarray().astype("f"))
    assert not len(plain_ort(proto, {"X": np.empty((0, 1), object)})[0])


@pytest.mark.parametrize("analyzer", ["word", slow("char"), slow("char_wb")])
def test_texts_that_are_joined_stay_apart_even_if_they_have_the_separator(analyzer):
    assert_same_terms(CountVectorizer(analyzer=analyzer, ngram_range=(1, 3)))
