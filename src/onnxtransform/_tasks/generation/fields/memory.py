"""Bound and estimate llguidance's memory.

A row's lexer builds an automaton as it goes, and a string with a length or a pattern needs new
states at each character. Their number is capped, since some patterns would need millions.
The factors come from the peak RSS of llguidance 1.9.
"""

import math
import re

from onnxtransform._core.byte_sizes import KIB, MIB
from onnxtransform._tasks.generation.fields.description import Description, is_free_text, parts_of
from onnxtransform._tasks.generation.fields.grammar import grammar_of

_LIBRARY_BYTES = 6 * MIB
_TRIE_BYTES, _SLICE_BYTES = 250, 70  # for each token of the vocabulary, while it is built
_COMPILING_BYTES, _GRAMMAR_BYTES = 100, 320  # for each character of the grammar
_MATCHER_BYTES, _TOKEN_BYTES, _MULTIPLE_BYTES = 64 * KIB, 512, MIB
# Each of these is for a record without a pattern, and with one.
_STATE_BYTES = {False: 640, True: 3584}
_CHARACTER_STATES = {False: 12, True: 24}
_SPARE_STATES = {False: 4096, True: 2048}
_INTEGER_PLACES = 20  # a multiple has a state for each remainder at each place
_FUEL, _REMAINDER_FUEL = 200_000, 3000
_TOKEN_CHARACTERS = 8  # twice what English text has
_REPEATS = re.compile(r"\{(?:\d*,)?(\d{1,9}),?\}")
_TEXT = r'[^"\\\x00-\x1F\x7F]'


def slices(description: Description) -> list[str]:
    """Name sets of tokens that llguidance may allow at one stroke. Each costs a trie of its own."""
    texts = _texts(description)
    short = [_TEXT + "{1,10}"] * any("maxLength" in part for part in texts)
    return short + [_TEXT + "+"] * any("maxLength" not in part for part in texts)


def shared_bytes(description: Description, size: int) -> int:
    """Estimate the peak of ``Guides`` for a vocabulary of this size, before it is built."""
    tries = size * (_TRIE_BYTES + _SLICE_BYTES * len(slices(description)))
    return _LIBRARY_BYTES + tries + _COMPILING_BYTES * len(grammar_of(description))


def most_states(description: Description, max_tokens: int) -> int:
    """Give the cap on the states of one row's lexer."""
    spare = _SPARE_STATES[_has_pattern(description)]
    return len(grammar_of(description)) + _counting_states(description, max_tokens) + spare


def most_fuel(description: Description) -> int:
    """Give the cap on the lexer's work for one token, which may hold three digits of a multiple."""
    return _FUEL + _REMAINDER_FUEL * max(_steps(description), default=0)


def row_bytes(description: Description, size: int, max_tokens: int) -> int:
    if _has_pattern(description):  # its states cannot be foreseen, so it may take all there are
        lexer = _STATE_BYTES[True] * most_states(description, max_tokens)
    else:
        lexer = _GRAMMAR_BYTES * len(grammar_of(description))
        lexer += _STATE_BYTES[False] * _counting_states(description, max_tokens)
    lexer += _MULTIPLE_BYTES * len(_steps(description))
    return _MATCHER_BYTES + size // 2 + lexer + _TOKEN_BYTES * max_tokens


def _counting_states(description: Description, max_tokens: int) -> int:
    """Give the number of states that count characters or keep remainders."""
    characters = min(sum(map(_counted, _texts(description))), _TOKEN_CHARACTERS * max_tokens)
    texts = _CHARACTER_STATES[_has_pattern(description)] * characters
    return texts + _INTEGER_PLACES * sum(_steps(description))


def _texts(description: Description) -> list[Description]:
    return [part for _, part in parts_of(description) if is_free_text(part)]


def _has_pattern(description: Description) -> bool:
    return any("pattern" in part for part in _texts(description))


def _steps(description: Description) -> list[int]:
    return [part["multipleOf"] for _, part in parts_of(description) if "multipleOf" in part]


def _counted(text: Description) -> int:
    """Count the characters of a string that each lead to new states."""
    repeats = math.prod(int(each) + 1 for each in _REPEATS.findall(text.get("pattern", "")))
    return int(text.get("maxLength") or max(text.get("minLength", 0), repeats - 1))
