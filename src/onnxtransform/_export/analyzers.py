"""A vectorizer's analyzers, as nodes that split one text into tokens."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sklearn.feature_extraction import text as sklearn_text

from onnxtransform._export import strings
from onnxtransform._export.step import Declined
from onnxtransform._export.token_patterns import TokenPattern
from onnxtransform._model.builder import Builder

UNKNOWN = -1
_DROPPED, _SEPARATOR, _END = -2, -3, 2**62
_SEPARATORS = "\x1e\x1f\n\t;|, "
"""Preprocessing keeps these and does not look past them. The first ones are the rarest in texts."""
Gram = tuple[str, ...]
"""The tokens of a term. It is empty for a term that the vectorizer never finds."""


class Tokens(NamedTuple):
    """Two vectors with an element for each token. Each text ends with an unknown one."""

    codes: str
    rows: str

    def where(self, add: Builder, kept: str) -> "Tokens":
        return Tokens(*(add("Compress", each, kept) for each in self))


class Analyzer:
    separator, margin = _SEPARATORS[0], ""
    """The separator is a token of its own. The margin goes on both sides of each text."""
    grams: list[Gram]
    """The tokens of each term, in the order of the vocabulary."""
    codes: dict[str, int]
    """The separator has a code that no other token has."""

    def __init__(self, vectorizer: Any) -> None:
        self._vectorizer, (self._shortest, self._longest) = vectorizer, vectorizer.ngram_range
        if self._shortest < 1:
            raise Declined(f"it has ngram_range={vectorizer.ngram_range}", "start that range at 1")
        self._terms: list[str] = sorted(vectorizer.vocabulary_, key=vectorizer.vocabulary_.get)

    def split(self, add: Builder, text: str) -> str:
        """Give the vector of tokens for a vector with one text."""
        raise NotImplementedError

    def tidied(self, add: Builder, tokens: Tokens) -> Tokens:
        """Give the tokens of which n-grams are made."""
        raise NotImplementedError

    def _preprocessed(self, add: Builder, text: str) -> str:
        accents = self._vectorizer.strip_accents
        if self._vectorizer.lowercase:
            text = strings.lowercased(add, text)
        if not accents:
            return text
        table = strings.changed_by(getattr(sklearn_text, f"strip_accents_{accents}"))
        if accents == "ascii":
            table, kept = {old: new for old, new in table.items() if new}, r"[\x00-\x7f]"
        else:
            kept = strings.class_of("".join(table), others=True)
        return strings.translated(add, text, table, kept)

    def _in_range(self, gram: Sequence[str]) -> Gram:
        return tuple(gram) if self._shortest <= len(gram) <= self._longest else ()

    def _coded(self, firsts: Sequence[str] = ()) -> dict[str, int]:
        tokens = dict.fromkeys([*firsts, *(token for gram in self.grams for token in gram)])
        return {token: code for code, token in enumerate(tokens)}


class _Words(Analyzer):
    def __init__(self, vectorizer: Any) -> None:
        super().__init__(vectorizer)
        self._pattern = TokenPattern.read(vectorizer.token_pattern)
        free = [each for each in _SEPARATORS if not self._pattern.may_have(each)]
        # Stripping accents makes a comma, a semicolon or a space of some other characters.
        free = [each for each in free if each < " " or not vectorizer.strip_accents]
        if not free or (self._pattern.may_have(" ") and self._longest > 1):
            raise Declined(
                f"no converter handles token_pattern={vectorizer.token_pattern!r}",
                "train with a pattern whose tokens have no spaces",
            )
        self.separator, dropped = free[0], {"", *(vectorizer.get_stop_words() or ())}
        grams = (term.split(" ") if self._longest > 1 else [term] for term in self._terms)
        never = {*dropped, self.separator}
        self.grams = [self._in_range(gram) if never.isdisjoint(gram) else () for gram in grams]
        self.codes = self._coded() | dict.fromkeys(sorted(dropped), _DROPPED)
        self.codes[self.separator] = _SEPARATOR

    def split(self, add: Builder, text: str) -> str:
        pattern, separator = self._pattern, strings.class_of(self.separator)
        found = strings.tokenized(
            add, self._preprocessed(add, text), f"{pattern.expression}|{separator}"
        )
        tokens = add.reshape(found, [-1])
        if not pattern.whole_word:
            return tokens
        return add(
            "Compress", tokens, strings.matches(add, tokens, f"{pattern.whole_word}|{separator}")
        )

    def tidied(self, add: Builder, tokens: Tokens) -> Tokens:
        """The words on both sides of a dropped one become neighbours."""
        return tokens.where(add, add("Greater", tokens.codes, add.integers(_DROPPED)))


class _Characters(Analyzer):
    def __init__(self, vectorizer: Any) -> None:
        super().__init__(vectorizer)
        self._spaces = strings.matching(r"\s")
        self.grams = [self._gram(term) for term in self._terms]
        self.codes = self._coded(self._spaces)

    def _gram(self, term: str) -> Gram:
        return self._in_range(term)

    def split(self, add: Builder, text: str) -> str:
        return add.reshape(strings.tokenized(add, self._preprocessed(add, text), "."), [-1])

    def tidied(self, add: Builder, tokens: Tokens) -> Tokens:
        """A run of several spaces of any kind counts as one plain space."""
        is_space = self._are_spaces(add, tokens.codes)
        before, after = _neighbours(add, is_space)
        codes = add(
            "Where", add("And", is_space, after), add.integers(self.codes[" "]), tokens.codes
        )
        return Tokens(codes, tokens.rows).where(add, add("Not", add("And", is_space, before)))

    def _are_spaces(self, add: Builder, codes: str) -> str:
        is_known = add("Greater", codes, add.integers(UNKNOWN))
        return add("And", is_known, add("Less", codes, add.integers(len(self._spaces))))


class _CharactersOfWords(_Characters):
    """Each word has a space at both ends, and is one term if it is shorter than any n-gram."""

    margin = " "

    def _gram(self, term: str) -> Gram:
        inside_one_word = " " not in term[1:-1] and term != "  "
        is_word = 2 < len(term) <= self._longest and term[0] == term[-1] == " "
        return (tuple(term) if is_word else self._in_range(term)) if inside_one_word else ()

    def tidied(self, add: Builder, tokens: Tokens) -> Tokens:
        """Two words can share the space between them, unless a space alone is a term."""
        is_space, space = self._are_spaces(add, tokens.codes), add.integers(self.codes[" "])
        if (" ",) not in self.grams:
            return Tokens(add("Where", is_space, space, tokens.codes), tokens.rows)
        next_rows = add("Concat", add.slice(tokens.rows, 1, _END, 0), add.integers([-1]), axis=0)
        is_letter = add("And", add("Not", is_space), add("Equal", tokens.rows, next_rows))
        opens, closes = (add("And", is_letter, each) for each in _neighbours(add, is_space))
        spaces = add("Expand", space, add("Shape", tokens.codes))
        spread = Tokens(
            _in_turn(add, spaces, tokens.codes, spaces), _in_turn(add, *[tokens.rows] * 3)
        )
        return spread.where(add, _in_turn(add, opens, add("Not", is_space), closes))


def _neighbours(add: Builder, flags: str) -> tuple[str, str]:
    """Each element's neighbour before it, and that after it."""
    padded = add("Concat", no := add.constant([False]), flags, no, axis=0)
    return add.slice(padded, 0, -2, 0), add.slice(padded, 2, _END, 0)


def _in_turn(add: Builder, *vectors: str) -> str:
    columns = (add.along("Unsqueeze", each, [1]) for each in vectors)
    return add.reshape(add("Concat", *columns, axis=1), [-1])


def analyzer_of(vectorizer: Any) -> Analyzer:
    kinds = {"word": _Words, "char": _Characters, "char_wb": _CharactersOfWords}
    return kinds[vectorizer.analyzer](vectorizer)
