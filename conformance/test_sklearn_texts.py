"""The vectorizers against scikit-learn, on texts in many scripts."""

# ruff: noqa: RUF001

import itertools
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from conformance.sklearn_judge import assert_equal_results
from onnxtransform import to_onnx
from onnxtransform._export.converters.lists import TRANSFORMERS

TRAINING = [
    "The service was good, and the food was GOOD too",
    "never again: the parcel was late, late, late",
    "İstanbul'da DİYARBAKIR ıslak ΟΔΟΣ ΣΟΦΟΣ. οδός Σ",
    "Crème brûlée, cafe\u0301 and naïve Straße ﬁsh",
    "snake_case x2 42 ٤٢ a b  c\td\n\ne",
    "東京 タワー 한국어 Москва ঢাকা 😀 it's e-mail",
]
_ALPHABET = [
    *"aAbΣσςİIıé\u0301'.:_-2 \t\n\u00a0\u2003\x1c\x00ʰǅ😀",
    "good",
    "was",
    "the",
    "ΟΔΟ",
    " ",
]
_RANDOM = np.random.default_rng(3)
TEXTS = [
    *TRAINING,
    *(text.upper() for text in TRAINING),
    *(" ".join(_RANDOM.permutation(text.split())) for text in TRAINING),
    *("", " ", "service good", "the the the", "goodé", "ΟΔΟΣ'Α", "ΟΔΟΣ.", "late " * 300),
    *("".join(_ALPHABET[i] for i in _RANDOM.integers(len(_ALPHABET), size=9)) for _ in range(200)),
]
EXAMPLES = {
    "ngram_range": [(1, 3), (2, 2)],
    "stop_words": ["english", ["was", "late"]],
    "token_pattern": [
        r"\b\w+\b",
        r"\w{3,}",
        r"\S+",
        r"[a-z]+",
        r"(?u)\b[^\d\W][^\d\W]+\b",
        "[^,]+",
    ],
    "max_df": [0.3],
    "min_df": [2],
    "max_features": [9],
    "smooth_idf": [False],
    "decode_error": ["ignore"],
    "encoding": ["latin-1"],
    "vocabulary": [
        ["was", "good", "was good", "Good", "a", "the food was good", " go", "d  c", " b "]
    ],
}
CONTEXTS = [
    {},
    {"ngram_range": (1, 2), "stop_words": ["the", "was"]},
    {"analyzer": "char", "ngram_range": (1, 3)},
    {"analyzer": "char_wb", "ngram_range": (4, 5)},
]


def judge(source, X):
    proto = to_onnx(source.fit(TRAINING), X)
    assert_equal_results(source, proto, TEXTS, TEXTS[:1], [""])


def values():
    listed = TRANSFORMERS["sklearn.TfidfVectorizer"].parameters
    for name, default in TfidfVectorizer().get_params().items():
        named = [v for v in listed.handled.get(name, ()) if not isinstance(v, type)]
        assert named or name in EXAMPLES, name
        if name == "dtype":
            named = [np.dtype(each).type for each in named]
        for value in named + EXAMPLES.get(name, []):
            if value != default:
                yield name, value


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "value"), list(values()), ids=str)
def test_each_value(name, value):
    kind = CountVectorizer if name in ("dtype", "binary") else TfidfVectorizer
    contexts = CONTEXTS if name in ("vocabulary", "lowercase", "strip_accents") else CONTEXTS[:2]
    if name == "token_pattern" and value in (None, "[^,]+"):
        contexts = CONTEXTS[:1] if value else CONTEXTS[2:3]
    for context, rows in zip(contexts, itertools.cycle([1, 6]), strict=False):
        judge(kind(**context | {name: value}), TRAINING[:rows])


@pytest.mark.parametrize("kind", [CountVectorizer, TfidfVectorizer])
@pytest.mark.parametrize("convert", [list, np.array, pd.Series, lambda X: np.array(X, object)])
def test_the_defaults_on_each_kind_of_column(kind, convert):
    judge(kind(), convert(TRAINING[:1]))


@pytest.mark.parametrize("accents", [None, "unicode", "ascii"])
def test_every_assigned_character_beside_a_letter_and_a_sigma(accents):
    points = (chr(point) for point in range(sys.maxunicode + 1))
    common = ("Cn", "Co", "Cs", "Lo", "So")
    some = [
        c for n, c in enumerate(points) if unicodedata.category(c) not in common or n % 499 == 0
    ]
    some = [each for each in some if unicodedata.category(each) != "Cs"]
    texts = [" ".join(f"a{c}Σ aΣ{c}b" for c in some[i : i + 200]) for i in range(0, len(some), 200)]
    source = CountVectorizer(strip_accents=accents, max_features=9000).fit(texts)
    assert_equal_results(source, to_onnx(source, texts[:1]), texts)
