"""Find the words of a text among its tokens, since tokenizers 1.0 gives no offsets.

Each word is tokenized on its own, and has to give the next tokens of the text.
"""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from onnxtransform._cells.cells import Refusal
from onnxtransform._core.errors import short
from onnxtransform._core.message import Words
from onnxtransform._inputs.text.cuts import CONTEXT
from onnxtransform._inputs.text.encoder import TextEncoder, TextPiece

# A word in the classes of _CharacterClasses. It does not end in a character that is left out.
_CLASSED_WORD = re.compile(r"w(?:[wm]|d++(?=[wm]))*|pm*|r+")
_SPACED_WORD, _LINE_BREAKS = re.compile(r"\S+"), re.compile(r"[\r\n]*")
# GPT-2's words in the classes of _LettersAndDigits, without those that are only spaces.
_BYTE_LEVEL_WORD = re.compile(r"(?<! )'(?:[stmd]|re|ve|ll)|[a-zA-Z]+|[0-9]+|[^\sa-zA-Z0-9]+")
_MOST_JOINED = 64
_REMEMBERED_WORDS, _LONGEST_REMEMBERED = 1024, 32


class Word(NamedTuple):
    start: int
    text: str
    token: int
    """The position of its first token, among those of the text without special ones."""
    stop: int
    """The position after its last token."""
    gap: str
    """The text between the word before and this one."""

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class _CharacterClasses(dict[int, str]):
    """A table for ``str.translate``, which asks a WordPiece tokenizer how it treats a character.

    It is part of a word (w), a word of its own (p), a word with its like (r) or a space (s). Or the
    normalizer drops it (d), which leaves a combining mark (m) with its letter all the same.
    """

    def __init__(self, encoder: TextEncoder) -> None:
        self._encoder = encoder

    def _words_in(self, text: str) -> int:
        tokens = map(self._encoder.tokenizer.token, self._encoder.ids(text).tolist())
        return sum(not each.startswith(self._encoder.continuation_mark) for each in tokens)

    def __missing__(self, code: int) -> str:
        character, anchor = chr(code), self._encoder.anchor
        words = self._words_in(anchor + character + anchor)
        if not self._words_in(character):
            is_mark = unicodedata.category(character).startswith("M")
            self[code] = "s" if words > 1 else "m" if is_mark else "d"
        elif words > 2:
            self[code] = "p" if self._words_in(character * 2) > 1 else "r"
        else:
            self[code] = "w"
        return self[code]


class _LettersAndDigits(dict[int, str]):
    """A table for ``str.translate``, which puts an ASCII character of its class for each other."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        kind = unicodedata.category(character)[0]
        if "\x1c" <= character <= "\x1f":  # only Python takes these for spaces
            character = "."
        elif not character.isascii():
            character = "\t" if character.isspace() else {"L": "x", "N": "0"}.get(kind, ".")
        self[code] = character
        return character


class WordFinder:
    """WordPiece marks where a word goes on. With any other tokenizer, words end at spaces.

    With ``byte_level``, they are those of GPT-2's pattern, which also ends them at punctuation.
    """

    def __init__(self, encoder: TextEncoder, hint: Words, byte_level: bool = False) -> None:
        """The ``hint`` ends the error for a text whose words cannot be found."""
        self._encoder, self._hint = encoder, hint
        self._classes: dict[int, str] | None = None
        self._pattern = _SPACED_WORD
        if encoder.continuation_mark:
            self._classes, self._pattern = _CharacterClasses(encoder), _CLASSED_WORD
        elif byte_level:
            self._classes, self._pattern = _LettersAndDigits(), _BYTE_LEVEL_WORD
        self._remembered = functools.lru_cache(_REMEMBERED_WORDS)(self._tokenized)

    def _tokenized(self, context: str, text: str) -> list[int]:
        ids = self._encoder.ids_after(context, text) if context else self._encoder.ids(text)
        return ids.tolist()  # type: ignore[no-any-return]

    def _ids(self, context: str, text: str) -> list[int]:
        is_short = len(context) + len(text) <= _LONGEST_REMEMBERED
        return (self._remembered if is_short else self._tokenized)(context, text)

    def words(self, pieces: Iterable[TextPiece]) -> Iterator[Word]:
        """Yield a text's words. It raises Refusal if their tokens are not those of the text."""
        word, gap, offset, tokens = None, "", 0, 0
        for piece in pieces:
            text, done = piece.text, 0
            for start, end, token, stop in self._spans(piece, is_first=not offset):
                gap += text[done:start]
                if word and not gap and not start and self._classes is None:
                    # It was cut at a comma, say.
                    word = word._replace(text=word.text + text[:end], stop=tokens + stop)
                else:
                    yield from [word] if word else ()
                    word = Word(offset + start, text[start:end], tokens + token, tokens + stop, gap)
                gap, done = "", end
            gap, offset, tokens = gap + text[done:], offset + len(text), tokens + len(piece.ids)
        yield from [word] if word else ()

    def _spans(self, piece: TextPiece, is_first: bool) -> Iterator[tuple[int, int, int, int]]:
        """Yield where each word lies in characters and tokens. An added token may join words."""
        text, ids, marked = piece.text, piece.ids.tolist(), bool(self._encoder.continuation_mark)
        classed = text if self._classes is None else text.translate(self._classes)
        read, token, starts = 0, 0, []
        for each in self._pattern.finditer(classed):
            starts.append(each.start())
            read = starts[0] if marked else read
            contexts = [""] if marked or (is_first and not read) else self._contexts(text, read)
            breaks = _LINE_BREAKS.match(text, each.end())
            assert breaks  # one token may hold both a full stop and those
            for context, stop in itertools.product(contexts, (each.end(), breaks.end())):
                own = self._ids(context, text[read:stop])
                if own == ids[token : token + len(own)]:
                    if own:
                        spaces = self._space_tokens(context, text[read : starts[0]], own)
                        yield starts[0], each.end(), token + spaces, token + len(own)
                    read, token, starts = stop, token + len(own), []
                    break
            if len(starts) > _MOST_JOINED:
                break
        if starts:
            raise Refusal(
                0,
                f"the words {short(text[starts[0] :][:80])}",
                "whose tokenizer does not show where they lie among its tokens",
                self._hint,
            )

    def _contexts(self, text: str, position: int) -> list[str]:
        """List the contexts to try. The anchor can be cached, but fails after an added token."""
        anchor = self._encoder.anchor
        real = anchor + text[max(position - CONTEXT, 0) : position]
        return [anchor, real] if text[position].isspace() else [real]

    def _space_tokens(self, context: str, gap: str, own: list[int]) -> int:
        """Count the tokens before the word's own. The last space is part of the word."""
        spaces = self._ids(context, gap.removesuffix(" ")) if gap not in ("", " ") else []
        return len(spaces) if spaces == own[: len(spaces)] and spaces != own else 0
