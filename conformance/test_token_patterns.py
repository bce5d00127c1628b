"""The forms of ``token_pattern``, with Python's regular expressions as the judge."""

import pytest
from sklearn.feature_extraction.text import CountVectorizer

from onnxtransform import ModelError, to_onnx
from tests.export.test_texts import X, assert_same_terms


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?u)\b\w\w+\b|!|\?|\"|\'",
        r"\b[a-zA-Z][a-zA-Z0-9]{2,}\b",
        r"\b\w{2,5}\b",
        r"\b\w{2,50}\b",
        r"[^\W\d]{2,12}",
        r"[A-Za-z]\w+",
        r"\w+|[^\w\s]",
        r"#?\w+",
        r"(\w+)",
        r"[\w'-]+",
        r"[^ ]+",
        r"\w",
    ],
)
def test_token_patterns_whose_longest_match_is_the_one_that_python_finds(pattern):
    assert_same_terms(CountVectorizer(token_pattern=pattern, ngram_range=(1, 2)))


@pytest.mark.parametrize(
    "pattern", [r"\w|\w\w", r"\w+?", r"\w*", r"\b[\w']+\b", r"\b\w+", r"#(\w+)", r"(?i)[a-z]+"]
)
def test_any_other_token_pattern_is_refused_by_name(pattern):
    with pytest.raises(ModelError, match="no converter handles token_pattern"):
        to_onnx(CountVectorizer(token_pattern=pattern).fit(X.text), X.text[:1])


def test_a_token_pattern_that_is_too_large_for_onnx_runtime_is_refused():
    with pytest.raises(ModelError, match="repeats a large class of characters too often"):
        to_onnx(CountVectorizer(token_pattern=r"\w{2,50}").fit(X.text), X.text[:1])
