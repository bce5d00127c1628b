"""Find the words of a text among its tokens, since tokenizers 1.0 gives no offsets."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from onnxtransform._casters.tokenizer import Tokenizer

# WordPiece marks where a word goes on, so any place but the inside of a plain run may end one.
_PIECES, _SPACED = re.compile(r"[A-Za-z0-9]+|\S"), re.compile(r"\S+")


class Word(NamedTuple):
    start: int
    end: int
    token: int
    """The position of its first token."""


def words_of(text: str, tokenizer: Tokenizer, count: int) -> Iterator[Word]:
    """Those that start among the first ``count`` tokens, special ones included.

    A word ends where the tokens of the text so far are the first of the whole text's.
    """
    ids, (before, after) = tokenizer.plain_ids(text), tokenizer.surrounding
    kept, mark = min(count - len(before) - len(after), len(ids)), tokenizer.continuation_mark
    done, start, word = 0, None, None
    for piece in (_PIECES if mark else _SPACED).finditer(text):
        own = tokenizer.plain_ids(text[: piece.end()])
        if own == ids[:done]:  # such as an accent, or a character that is normalized away
            if word and word.end == piece.start() and piece[0].isalnum():
                word = word._replace(end=piece.end())
            continue
        if done >= kept:
            break
        start = piece.start() if start is None else start
        following = ids[len(own) : min(len(own) + 1, kept)]
        if own != ids[: len(own)] or any(
            mark and tokenizer.token(i).startswith(mark) for i in following
        ):
            continue
        if word:
            yield word
        word = Word(start, piece.end(), len(before) + done)
        done, start = len(own), None
    if word:
        yield word
