"""Keep a control token that stands in a cell from being read as one.

The text is broken inside the token, and its parts are tokenized one after the other. The library's
own switch would not do: it passes over special tokens alone, and a unigram model finds even those.
"""

import itertools
import re
from collections.abc import Iterable, Sequence

Span = tuple[int, int]
"""The start and the stop of a cell in a text."""
_INSIDE_WORD = re.compile(r"(?<=\S)(?=\S)")
_AT_SIGN = re.compile(r"(?<=[^\w\s])(?=\S)|(?<=\S)(?=[^\w\s])")


class Controls:
    def __init__(self, tokens: Iterable[str]) -> None:
        self._tokens = frozenset(filter(None, tokens))
        self._lengths = sorted({*map(len, self._tokens)})
        starts = {re.escape(token[:2]) for token in self._tokens}
        self._starts = re.compile(f"(?={'|'.join(sorted(starts)) or '(?!)'})")

    def breaks(self, text: str, cells: Sequence[Span]) -> list[int]:
        """Give a position inside each control token of which a cell is a part."""
        found, reach = set(), max(self._lengths, default=0)
        for first, last in cells:
            for match in self._starts.finditer(text, max(first - reach, 0), last + 1):
                start = match.start()
                for stop in (start + length for length in self._lengths):
                    if (
                        first < stop <= len(text)
                        and start < last
                        and text[start:stop] in self._tokens
                    ):
                        # Beside a space, a tokenizer that strips its texts would lose that.
                        inside = _INSIDE_WORD.search(text, start + 1, stop)
                        found.add(inside.start() if inside else start + 1)
        return sorted(found)


def breaks_at_signs(text: str, cells: Sequence[Span]) -> list[int]:
    """Break the cells around each sign. No normalizer can then make a control token of them."""
    found = (_AT_SIGN.finditer(text, first, last + 1) for first, last in cells)
    return sorted({match.start() for matches in found for match in matches})


def split_at(text: str, breaks: Sequence[int]) -> list[str]:
    return [text[start:stop] for start, stop in itertools.pairwise([0, *breaks, len(text)])]
