"""Read the values of ``token_pattern`` for which the longest match is the one that Python finds."""

import functools
import itertools
import operator
import re
import sys
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from onnxtransform._export import strings
from onnxtransform._export.step import Declined

_CLASS = r"""\\[wWsSdD]|\\[^0-9A-Za-z]|\[\^?(?:[^\]\\]|\\.)+\]|[^\\\[\](){}|?*+.^$]"""
_REPEAT = r"[?*+]|\{\d{1,2}(?:,\d{0,2})?\}"
_ANY = r"[\s\S]"
_MOST_RANGES = 10_000
"""Beyond this many ranges of characters, with repeats spelled out, RE2 runs out of memory."""
_ITEM = re.compile(rf"({_CLASS})({_REPEAT})?")
_CHOICE = re.compile(rf"(\\b)?((?:(?:{_CLASS})(?:{_REPEAT})?)+)(\\b)?(\||\Z)")
_WRAPPED = re.compile(r"(?:\(\?u\))?(?:(\\b)?\((?:\?:)?([^|]*)\)(\\b)?|(.*))", re.DOTALL)


class _Item(NamedTuple):
    """A class of characters, and how often it is repeated."""

    pattern: str
    repeat: str

    @property
    def characters(self) -> int:
        return _members(self.pattern)

    @property
    def is_optional(self) -> bool:
        return self.repeat in ("?", "*") or bool(re.match(r"\{0+\b", self.repeat))

    @property
    def is_fixed(self) -> bool:
        return not self.repeat or self.repeat[1:-1].isdigit()


class TokenPattern(NamedTuple):
    expression: str
    """The longest matches of this are the tokens."""
    whole_word: str | None
    """If there is one, only those matches count that this also matches."""
    characters: int
    """A bit for each code point that a match may have."""

    def may_have(self, character: str) -> bool:
        return bool(self.characters >> ord(character) & 1)

    @classmethod
    def read(cls, pattern: str) -> "TokenPattern":
        choices, word = _choices(pattern), _members(r"\w")
        characters = _union(item for _, items in choices for item in items)
        if len(choices) == 1 and choices[0][0] and not characters & ~word:
            ((_, items),) = choices
            if not _is_any_word(items, word):
                # Within a word, any character is a word character.
                own = [i._replace(pattern=_ANY) if i.characters == word else i for i in items]
                return cls(_written([_Item(r"\w", "+")]), _written(own), word)
        starts = [_first_characters(items) for _, items in choices]
        with_words = [items for _, items in choices if _union(items) & word]
        # Between boundaries, a run of word characters is the same as without, if no other choice
        # takes a part of a word.
        if (
            choices
            and not any(first & second for first, second in itertools.combinations(starts, 2))
            and all(_never_backs_up(items) for _, items in choices)
            and all(_is_any_word(i, word) and with_words == [i] for whole, i in choices if whole)
        ):
            return cls("|".join(_written(items) for _, items in choices), None, characters)
        raise Declined(
            f"no converter handles token_pattern={pattern!r}",
            r"train with a pattern that repeats one character class, such as '\b\w+\b' or '\S+'",
        )


def _choices(pattern: str) -> list[tuple[bool, list[_Item]]]:
    """Each choice's items, and whether it stands between boundaries. Any other form gives none."""
    wrapped = _WRAPPED.fullmatch(pattern)
    assert wrapped
    body, choices, place = "".join(filter(None, wrapped.groups())), [], 0
    while (choice := _CHOICE.match(body, place)) and bool(choice[1]) == bool(choice[3]):
        found = _ITEM.findall(choice[2])
        items = [_Item(each, repeat) for each, repeat in found]
        if all(each.is_optional for each in items) or not all(each.characters for each in items):
            break
        choices.append((bool(choice[1]), items))
        if not choice[4]:
            return choices
        place = choice.end()
    return []


@functools.cache
def _members(pattern: str) -> int:
    """A bit for each code point of a class, which may have a million."""
    flags = np.zeros(sys.maxunicode + 1, bool)
    flags[np.frombuffer(strings.matching(pattern).encode("utf-32-le"), "<u4")] = True
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def _union(items: Iterable[_Item]) -> int:
    return functools.reduce(operator.or_, (each.characters for each in items), 0)


def _first_characters(items: list[_Item]) -> int:
    count = next((place + 1 for place, each in enumerate(items) if not each.is_optional), None)
    return _union(items[:count])


def _never_backs_up(items: list[_Item]) -> bool:
    """Whether the next character always decides if a repeat goes on."""
    return all(
        each.is_fixed or not each.characters & _first_characters(items[place + 1 :])
        for place, each in enumerate(items)
    )


def _is_any_word(items: list[_Item], word: int) -> bool:
    """Whether it matches all words from some length on."""
    *firsts, last = items
    is_open = last.repeat in ("*", "+") or last.repeat.endswith(",}")
    return is_open and all(i.is_fixed for i in firsts) and all(i.characters == word for i in items)


def _written(items: list[_Item]) -> str:
    classes = [strings.class_of(strings.matching(each.pattern)) for each in items]
    counts = [max(map(int, re.findall(r"\d+", each.repeat)), default=1) for each in items]
    if np.dot([each.count("-") for each in classes], counts) > _MOST_RANGES:
        raise Declined(
            "its token_pattern repeats a large class of characters too often",
            "train with a lower count between its braces",
        )
    repeats = (re.sub(r"\b0(\d)", r"\1", each.repeat) for each in items)
    return "".join(map(operator.add, classes, repeats))
