"""Python's operations on strings, as nodes.

ONNX Runtime's own lowercasing depends on the system's locale, and its regular expressions have
another idea of a letter. So each set of characters is written out, as this Python sees it.
"""

import functools
import re
import sys
import unicodedata
from collections.abc import Callable, Mapping

import numpy as np
from onnx import TensorProto, helper

from onnxtransform._core.types import STRING
from onnxtransform._export.fields import ML
from onnxtransform._export.loops import repeated
from onnxtransform._graph.operators import MICROSOFT
from onnxtransform._model.builder import Builder

TEXT_OPSET = 20
"""The first opset with StringConcat and RegexFullMatch."""
_END = 2**62
_SIGMA, _FINAL_SIGMA = "\N{GREEK CAPITAL LETTER SIGMA}", "\N{GREEK SMALL LETTER FINAL SIGMA}"


def all_characters() -> str:
    """List all characters but the surrogates, which no tensor can hold."""
    points = np.r_[:0xD800, 0xE000 : sys.maxunicode + 1]
    return str(points.astype("<u4").tobytes(), "utf-32-le")


def class_of(characters: str, others: bool = False) -> str:
    """A regular expression for one of these sorted characters, or for one of the ``others``."""
    points = np.frombuffer(characters.encode("utf-32-le"), "<u4").astype(int)
    runs = np.split(points, np.flatnonzero(np.diff(points) > 1) + 1)
    ranges = "".join(rf"\x{{{run[0]:x}}}-\x{{{run[-1]:x}}}" for run in runs)
    return f"[{'^' * others}{ranges}]"


@functools.cache
def matching(pattern: str) -> str:
    """The characters that one of Python's character classes matches."""
    return "".join(re.findall(f"{pattern}+", all_characters()))


@functools.cache
def changed_by(function: Callable[[str], str]) -> dict[str, str]:
    """What a function that treats each character on its own makes of those that it changes."""
    characters = all_characters()
    blocks = (characters[start : start + 256] for start in range(0, len(characters), 256))
    return {
        character: new
        for block in blocks
        if function(block) not in (block, "")
        for character in block
        if (new := function(character)) != character
    }


def tokenized(add: Builder, texts: str, pattern: str) -> str:
    """Give a row with the longest matches for each text of a vector, filled up with "".

    The pattern "." gives each character, line breaks too.
    """
    add.require(MICROSOFT, 1)
    options = {"mark": 0, "mincharnum": 1, "pad_value": "", "tokenexp": pattern}
    return add("Tokenizer", texts, domain=MICROSOFT, **options)


def pieces_of(add: Builder, texts: str, pattern: str) -> str:
    """Tokenize the texts, and end each row with ""."""
    found = tokenized(add, texts, pattern)
    # One more column, since there may be no match at all.
    return add("Concat", found, _blanks(add, found), axis=1)


def matches(add: Builder, strings: str, pattern: str) -> str:
    return add("RegexFullMatch", strings, pattern=f"(?s){pattern}")


def joined(add: Builder, pieces: str) -> str:
    """A vector with each row as one text. Each round of a loop joins neighbours."""
    width, powers = add("Shape", pieces, start=1), add.integers(2 ** np.arange(62))
    rounds = add.along("ReduceSum", add.cast(add("Less", powers, width), np.dtype(np.int64)), [0])
    blanks = _blanks(add, pieces, add("Sub", add("Gather", powers, rounds), width))

    def halved(inner: Builder, _: str, rows: str) -> list[str]:
        left, right = (
            inner("Slice", rows, *(inner.integers([n]) for n in (start, _END, 1, 2)))
            for start in (0, 1)
        )
        return [inner("StringConcat", left, right)]

    kind = helper.make_tensor_type_proto(TensorProto.STRING, (None, None))
    texts = repeated(add, rounds, add("Concat", pieces, blanks, axis=1), [kind], halved)
    return add.reshape(texts, [-1])


def translated(add: Builder, texts: str, table: Mapping[str, str], kept: str) -> str:
    """Each character outside the class ``kept`` gives way to its entry, or else is dropped."""
    return joined(add, _replaced(add, pieces_of(add, texts, f"(?s){kept}+|."), table, kept))


def lowercased(add: Builder, texts: str) -> str:
    """Compute ``str.lower``, in which only a sigma at the end of a word depends on its
    neighbours.
    """
    table, kept, cased, ignored = _casing()
    pieces = pieces_of(add, texts, f"(?s){kept}+|.")
    # Two pieces reach past any characters that casing ignores, since each capital is a piece.
    blanks = _blanks(add, pieces)
    flat = add.reshape(add("Concat", blanks, pieces, blanks, axis=1), [-1])
    places = add.reshape(add("NonZero", add("Equal", flat, add.constant(_SIGMA, STRING))), [-1])
    before, after = (
        add("StringConcat", *(add("Gather", flat, add("Add", places, add.integers(n))) for n in ns))
        for ns in ((-2, -1), (1, 2))
    )
    ends_word = add(
        "And",
        matches(add, before, f".*{cased}{ignored}*"),
        add("Not", matches(add, after, f"{ignored}*{cased}.*")),
    )
    forms = add("Where", ends_word, *(add.constant(s, STRING) for s in (_FINAL_SIGMA, _SIGMA)))
    rows = add("Concat", add("Shape", pieces, end=1), add.integers([-1]), axis=0)
    pieces = add("Reshape", add("ScatterElements", flat, places, forms), rows)
    return joined(add, _replaced(add, pieces, table, kept))


def _replaced(add: Builder, pieces: str, table: Mapping[str, str], kept: str) -> str:
    add.require(ML, 2)
    entries = {"keys_strings": [*table], "values_strings": [*table.values()], "default_string": ""}
    new = add("LabelEncoder", pieces, domain=ML, **entries)
    return add("Where", matches(add, pieces, f"{kept}+"), pieces, new)


def _blanks(add: Builder, rows: str, width: str = "") -> str:
    shape = add("Concat", add("Shape", rows, end=1), width or add.integers([1]), axis=0)
    return add("Expand", add.constant("", STRING), shape)


@functools.cache
def _casing() -> tuple[dict[str, str], str, str, str]:
    """What lowercasing changes, and the classes of the rest, of cased and of ignored characters."""
    table = changed_by(str.lower)
    assigned = [each for each in all_characters() if unicodedata.category(each) not in ("Cn", "Co")]
    cased = [each for each in assigned if (each + _SIGMA).lower()[-1] == _FINAL_SIGMA]
    passed = {each for each in assigned if f"A{each}{_SIGMA}".lower()[-1] == _FINAL_SIGMA}
    ignored = "".join(sorted(passed - set(cased)))
    return table, class_of("".join(table), others=True), class_of("".join(cased)), class_of(ignored)
