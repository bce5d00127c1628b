"""Bound and estimate llguidance's memory.

Its lexer builds an automaton as it goes, and a string with a length or a pattern needs new states
at each character. Their number is capped, since some patterns would need millions.
The factors were measured with llguidance 1.9, on vocabularies of 50,000 and 250,000 tokens.
"""

import math
import re

from onnxtransform._core.byte_sizes import KIB, MIB
from onnxtransform._tasks.generation.fields.description import Description, is_free_text, parts_of
from onnxtransform._tasks.generation.fields.grammar import grammar_of

_LIBRARY_BYTES = 5 * MIB
_TRIE_BYTES, _SLICE_BYTES = 130, 70  # for each token of the vocabulary, while it is built
_GRAMMAR_BYTES = 100  # for each of its characters
_MATCHER_BYTES, _STATE_BYTES, _TOKEN_BYTES, _MULTIPLE_BYTES = 64 * KIB, 640, 512, 512 * KIB
_SPARE_STATES, _PATTERN_STATES = 4096, 512
_CHARACTER_STATES = {False: 12, True: 24}  # without a pattern, and with one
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
    return _LIBRARY_BYTES + tries + _GRAMMAR_BYTES * len(grammar_of(description))


def most_states(description: Description, max_tokens: int) -> int:
    """Give the cap on the states of one row's lexer."""
    texts = _texts(description)
    patterns = sum("pattern" in part for part in texts)
    characters = min(sum(map(_counted, texts)), _TOKEN_CHARACTERS * max_tokens)
    own = _PATTERN_STATES * patterns + _CHARACTER_STATES[patterns > 0] * characters
    return len(grammar_of(description)) + own + _SPARE_STATES


def row_bytes(description: Description, size: int, max_tokens: int) -> int:
    parts = [part for _, part in parts_of(description)]
    states = most_states(description, max_tokens)
    if not any("pattern" in part for part in parts):  # only a pattern's states cannot be foreseen
        states -= _SPARE_STATES
    lexer = _STATE_BYTES * states + _MULTIPLE_BYTES * sum("multipleOf" in part for part in parts)
    return _MATCHER_BYTES + size // 2 + lexer + _TOKEN_BYTES * max_tokens


def _texts(description: Description) -> list[Description]:
    return [part for _, part in parts_of(description) if is_free_text(part)]


def _counted(text: Description) -> int:
    """Count the characters of a string that each lead to new states."""
    repeats = math.prod(int(each) + 1 for each in _REPEATS.findall(text.get("pattern", "")))
    return int(text.get("maxLength") or max(text.get("minLength", 0), repeats - 1))
