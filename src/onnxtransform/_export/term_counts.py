"""Count a vectorizer's terms in texts, at a cost that does not grow with its vocabulary.

A loop takes a block of texts at a time, and joins them into one, so that no text is filled up to
the length of another. Each term is then followed through a trie, with one lookup for each token.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

from onnxtransform._core.types import INT64, STRING
from onnxtransform._export import strings
from onnxtransform._export.analyzers import UNKNOWN, Analyzer, Gram, Tokens, analyzer_of
from onnxtransform._export.fields import ML
from onnxtransform._export.loops import repeated
from onnxtransform._export.sparse_rows import SparseRows, taken
from onnxtransform._model.builder import Builder

_BLOCK_ROWS, _END = 256, 2**62


def term_counts(add: Builder, texts: str, vectorizer: Any) -> SparseRows:
    """Give the counts for a vector of texts. Each row's terms are in the vocabulary's order."""
    analyzer, count = analyzer_of(vectorizer), add("Shape", texts)
    width = len(analyzer.grams)

    def one_block(inner: Builder, number: str, earlier: str) -> list[str]:
        first = inner("Mul", number, inner.integers([_BLOCK_ROWS]))
        block = inner("Slice", texts, first, inner("Add", first, inner.integers([_BLOCK_ROWS])))
        tokens = analyzer.tidied(inner, _tokens(inner, block, analyzer))
        starts = inner("Mul", inner("Add", tokens.rows, first), inner.integers(width))
        cells = _counted(inner, _cells(inner, tokens.codes, starts, analyzer))
        return [inner("SequenceInsert", earlier, cells)]

    rounds = add("Div", add("Add", count, add.integers(_BLOCK_ROWS - 1)), add.integers(_BLOCK_ROWS))
    kind = helper.make_sequence_type_proto(
        helper.make_tensor_type_proto(TensorProto.INT64, [2, None])
    )
    nothing = add("SequenceConstruct", add.integers(np.empty((2, 0))))
    blocks = repeated(add, add.reshape(rounds, []), nothing, [kind], one_block)
    found = add("ConcatFromSequence", blocks, axis=1)
    cells, counts = (add("Gather", found, add.integers(place)) for place in (0, 1))
    rows = add("Div", cells, add.integers(width))
    columns = add("Sub", cells, add("Mul", rows, add.integers(width)))
    return SparseRows(rows, columns, counts, INT64, count, width)


def _tokens(add: Builder, texts: str, analyzer: Analyzer) -> Tokens:
    """The separator ends each text. A text may have it too, so those are counted first."""
    separator, margin = analyzer.separator, analyzer.margin
    if margin:
        texts = add("StringConcat", add.constant(margin, STRING), texts)
    texts = add("StringConcat", texts, add.constant(margin + separator, STRING))
    add("StringSplit", texts, delimiter=separator)
    add.graph.node[-1].output.append(pieces := add.fresh("pieces"))
    own = add("Sub", pieces, one := add.integers(1))
    lasts = add("Sub", add("CumSum", own, add.integers(0)), one)
    tokens = analyzer.split(add, strings.joined(add, add.reshape(texts, [1, -1])))
    add.require(ML, 2)
    table = {"keys_strings": [*analyzer.codes], "values_int64s": [*analyzer.codes.values()]}
    codes = add("LabelEncoder", tokens, domain=ML, default_int64=UNKNOWN, **table)
    separators = add("NonZero", add("Equal", codes, add.integers(analyzer.codes[separator])))
    ends = taken(add, add.reshape(separators, [-1]), lasts)
    zeros, ones = add("Sub", codes, codes), add("Expand", one, add("Shape", ends))
    rows = add("CumSum", add("ScatterElements", zeros, ends, ones), add.integers(0), exclusive=1)
    return Tokens(
        add("ScatterElements", codes, ends, add("Mul", ones, add.integers(UNKNOWN))), rows
    )


class _Trie(NamedTuple):
    """A state stands for the start of a term. That of a whole term is the term's column."""

    base: int
    levels: list[dict[int, int]]
    """For each length, the state that follows from ``base`` times a state plus a token's code."""

    @classmethod
    def of(cls, grams: Sequence[Gram], codes: Mapping[str, int]) -> "_Trie":
        states = {gram: column for column, gram in enumerate(grams) if gram}
        trie = cls(max(codes.values()) + 2, [{} for _ in range(max(1, *map(len, grams)))])
        for gram in grams:
            state = 0
            for length, token in enumerate(gram, 1):
                key = state * trie.base + codes[token]
                state = states.setdefault(gram[:length], len(grams) + len(states))
                trie.levels[length - 1][key] = state
        return trie


def _cells(add: Builder, codes: str, starts: str, analyzer: Analyzer) -> str:
    """List each occurrence of a term as the start of its row plus its column."""
    trie, lengths = _Trie.of(analyzer.grams, analyzer.codes), {*map(len, analyzer.grams)}
    firsts = np.full(trie.base, UNKNOWN)  # whose last is for the unknown code
    firsts[[*trie.levels[0]]] = [*trie.levels[0].values()]
    states, found = taken(add, add.integers(firsts), codes), list[str]()
    for length, level in enumerate(trie.levels, 1):
        if length > 1:
            codes = add("Concat", add.slice(codes, 1, _END, 0), add.integers([UNKNOWN]), axis=0)
            keys = add("Add", add("Mul", states, add.integers(trie.base)), codes)
            table = {"keys_int64s": [*level], "values_int64s": [*level.values()]}
            states = add("LabelEncoder", keys, domain=ML, default_int64=UNKNOWN, **table)
        if length in lengths or length == len(trie.levels):
            is_state = add("Greater", states, add.integers(UNKNOWN))
            is_term = add("And", is_state, add("Less", states, add.integers(len(analyzer.grams))))
            found.append(add("Compress", add("Add", starts, states), is_term))
    return add("Concat", *found, axis=0)


def _counted(add: Builder, cells: str) -> str:
    """Give a row of the distinct cells in rising order, and a row of their counts."""
    ordered = add("TopK", cells, add("Shape", cells), largest=0)
    add.graph.node[-1].output.append(add.fresh("order"))
    none = add.integers([-1])
    same = add("Equal", add("Concat", none, ordered, axis=0), add("Concat", ordered, none, axis=0))
    edges = add.reshape(add("NonZero", add("Not", same)), [-1])
    firsts = add.slice(edges, 0, -1, 0)
    parts = taken(add, ordered, firsts), add("Sub", add.slice(edges, 1, _END, 0), firsts)
    return add("Concat", *(add.along("Unsqueeze", each, [0]) for each in parts), axis=0)
