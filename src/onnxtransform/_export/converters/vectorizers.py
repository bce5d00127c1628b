"""CountVectorizer, TfidfVectorizer and TfidfTransformer."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction import text as sklearn_text

from onnxtransform._core.types import FLOAT32, FLOAT64, STRING, DType
from onnxtransform._export import strings
from onnxtransform._export.converters.norms import normalized
from onnxtransform._export.converters.scalers import floats
from onnxtransform._export.features import Feature, as_matrix, matrix_features
from onnxtransform._export.fields import ML
from onnxtransform._export.hard_texts import hard_texts
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._model.builder import Builder

_INT64 = np.dtype(np.int64)
_UNKNOWN, _DROPPED = -1, -2
_RUN_OF_ONE_CLASS = re.compile(
    r"(?:\(\?u\))?(?P<whole>\\b)?(?P<class>\\[wSd]|\[(?:[^\]\\]|\\.)+\])"
    r"(?:(?P<more>(?P=class)*)\+|\{(?P<least>[1-9]\d?),\})(?(whole)\\b)"
)
Gram = tuple[str, ...]
"""The tokens of a term. It is empty for a term that the vectorizer never finds."""
Analyzed = tuple[str, list[Gram]]
"""A row with the codes of each text's tokens, and the tokens of each term."""


def vectorize(step: PipelineStep) -> list[Feature]:
    add, vectorizer, (feature, *others) = step.add, step.estimator, step.inputs
    if others:
        raise Declined(
            "it gets several columns", "give it one column, by its name and not in a list"
        )
    if min(vectorizer.ngram_range) < 1:
        raise Declined(f"it has ngram_range={vectorizer.ngram_range}", "start that range at 1")
    terms = sorted(vectorizer.vocabulary_, key=vectorizer.vocabulary_.get)
    texts = _preprocessed(add, add.reshape(as_matrix(add, [feature], STRING), [-1]), vectorizer)
    analyze = {"word": _words, "char": _characters, "char_wb": _characters_of_words}
    codes, grams = analyze[vectorizer.analyzer](add, texts, vectorizer, terms)
    codes = add("Reshape", codes, _row_shape(add, feature.field.tensor, -1))
    if vectorizer.analyzer == "word" and vectorizer.ngram_range[1] > 1:
        codes = _closed_up(add, codes)
    counts = _counted(add, codes, grams)
    counts = add("Reshape", counts, _row_shape(add, feature.field.tensor, len(terms)))
    if vectorizer.binary:
        counts = add("Min", counts, add.constant(1, FLOAT32))
    dtype = FLOAT32 if step.result_types[0] == FLOAT32 else FLOAT64
    values = add.cast(counts, dtype)
    if hasattr(vectorizer, "_tfidf"):
        values = _weighted(step, values, dtype, vectorizer._tfidf)
    made = hard_texts(terms, vectorizer.get_stop_words() or ())
    step.export.values.setdefault(feature.field, []).extend(made)
    return matrix_features(values, len(terms), dtype, FLOAT32)


def weigh_terms(step: PipelineStep) -> list[Feature]:
    features = floats(step)
    dtype = features[0].dtype
    values = _weighted(step, as_matrix(step.add, features, dtype), dtype, step.estimator)
    return matrix_features(values, len(features), dtype, features[0].given_as)


def _weighted(step: PipelineStep, counts: str, dtype: DType, weights: Any) -> str:
    add = step.add
    if weights.sublinear_tf:
        zero = add.constant(0, dtype)
        damped = add("Add", add("Log", counts), add.constant(1, dtype))
        counts = add("Where", add("Equal", counts, zero), zero, damped)
    if hasattr(weights, "idf_"):
        wide = np.promote_types(dtype, weights.idf_.dtype)
        products = add("Mul", add.cast(counts, wide), add.constant(weights.idf_, wide))
        counts = add.cast(products, dtype)
    if weights.norm:
        counts = normalized(add, counts, dtype, weights.norm, sparse=True)
    if weights.sublinear_tf:
        step.rounds(counts, dtype)
    return counts


def _preprocessed(add: Builder, texts: str, vectorizer: Any) -> str:
    if vectorizer.lowercase:
        texts = strings.lowercased(add, texts)
    if not vectorizer.strip_accents:
        return texts
    table = strings.changed_by(getattr(sklearn_text, f"strip_accents_{vectorizer.strip_accents}"))
    if vectorizer.strip_accents == "ascii":
        table, kept = {old: new for old, new in table.items() if new}, r"[\x00-\x7f]"
    else:
        kept = strings.class_of("".join(table), others=True)
    return strings.translated(add, texts, table, kept)


def _words(add: Builder, texts: str, vectorizer: Any, terms: Sequence[str]) -> Analyzed:
    pattern, (shortest, longest) = vectorizer.token_pattern, vectorizer.ngram_range
    form = _RUN_OF_ONE_CLASS.fullmatch(pattern)
    letters, word = strings.matching(form["class"]) if form else "", strings.matching(r"\w")
    if (
        not (form and letters)
        or (form["whole"] and not set(letters) <= set(word))
        or (" " in letters and longest > 1)
    ):
        raise Declined(
            f"no converter handles token_pattern={pattern!r}",
            r"train with a pattern that repeats one character class, such as '\b\w+\b' or '\S+'",
        )
    least = int(form["least"] or 1 + len(form["more"]) // len(form["class"]))
    token = f"{strings.class_of(letters)}{{{least},}}"
    if form["whole"] and letters != word:  # only a word that has nothing else is a token
        tokens = strings.pieces_of(add, texts, f"{strings.class_of(word)}+")
        tokens = add("Where", strings.matches(add, tokens, token), tokens, add.constant("", STRING))
    else:
        tokens = strings.pieces_of(add, texts, token)
    grams = [tuple(term.split(" ") if longest > 1 else [term]) for term in terms]
    grams = [gram * (shortest <= len(gram) <= longest) for gram in grams]
    codes = _codes(grams) | dict.fromkeys(["", *(vectorizer.get_stop_words() or ())], _DROPPED)
    return _looked_up(add, tokens, codes), grams


def _characters(add: Builder, texts: str, vectorizer: Any, terms: Sequence[str]) -> Analyzed:
    """A run of several spaces of any kind counts as one plain space."""
    (shortest, longest), run = vectorizer.ngram_range, f"{_space()}{{2,}}"
    tokens = strings.pieces_of(add, texts, f"(?s){run}|.")
    tokens = add("Where", strings.matches(add, tokens, run), add.constant(" ", STRING), tokens)
    grams = [tuple(term) * (shortest <= len(term) <= longest) for term in terms]
    return _looked_up(add, tokens, _codes(grams)), grams


def _characters_of_words(
    add: Builder, texts: str, vectorizer: Any, terms: Sequence[str]
) -> Analyzed:
    """Each word has a space at both ends, and is one term if it is shorter than any n-gram."""
    shortest, longest = vectorizer.ngram_range
    words = strings.pieces_of(add, texts, f"{_space(others=True)}+")
    space, blank = add.constant(" ", STRING), add.constant("", STRING)
    spaced = add("StringConcat", add("StringConcat", space, words), space)
    texts = strings.joined(add, add("Where", add("Equal", words, blank), blank, spaced))

    def is_found(term: str) -> bool:
        inside_one_word = " " not in term[1:-1] and term != "  "
        is_word = len(term) > 2 and term[0] == term[-1] == " "
        return inside_one_word and len(term) <= longest and (len(term) >= shortest or is_word)

    grams = [tuple(term) * is_found(term) for term in terms]
    tokens = strings.pieces_of(add, texts, "(?s).")
    return _looked_up(add, tokens, _codes(grams)), grams


def _space(others: bool = False) -> str:
    return strings.class_of(strings.matching(r"\s"), others)


def _codes(grams: Sequence[Gram]) -> dict[str, int]:
    return {token: code for code, token in enumerate({t: 0 for gram in grams for t in gram})}


def _looked_up(add: Builder, tokens: str, codes: Mapping[str, int]) -> str:
    add.require(ML, 2)
    codes = {"": _DROPPED, **codes}
    table = {"keys_strings": [*codes], "values_int64s": [*codes.values()]}
    return add("LabelEncoder", tokens, domain=ML, default_int64=_UNKNOWN, **table)


def _closed_up(add: Builder, codes: str) -> str:
    """The words on both sides of a dropped one become neighbours."""
    dropped = add.integers(_DROPPED)
    kept = add("Not", add("Equal", codes, dropped))
    counts = add("CumSum", add.cast(kept, _INT64), add.integers(1))
    # The dropped ones go to the first column. There is room, since the last column is blank.
    places = add("Where", kept, counts, add.integers(0))
    return add(
        "ScatterElements", add("Expand", dropped, add("Shape", codes)), places, codes, axis=1
    )


def _counted(add: Builder, codes: str, grams: Sequence[Gram]) -> str:
    known = _codes(grams)
    # A term that is never found gets a code that no token has.
    coded = [[known[t] for t in gram] or [len(known) + place] for place, gram in enumerate(grams)]
    order = sorted(range(len(coded)), key=lambda place: len(coded[place]))
    lengths = np.array([len(coded[place]) for place in order])
    return add(
        "TfIdfVectorizer",
        codes,
        mode="TF",
        min_gram_length=1,
        max_gram_length=int(lengths[-1]),
        max_skip_count=0,
        ngram_counts=[int(lengths[lengths <= n].sum()) for n in range(lengths[-1])],
        ngram_indexes=order,
        pool_int64s=[code for place in order for code in coded[place]],
    )


def _row_shape(add: Builder, like: str, width: int) -> str:
    """No inference sees through a tokenizer, so the number of rows has to be stated again."""
    return add("Concat", add("Shape", like, end=1), add.integers([width]), axis=0)
