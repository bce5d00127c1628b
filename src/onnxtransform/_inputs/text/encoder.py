"""Tokenize a text of any length, a piece at a time, into the tokens that the whole would give."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxtransform import _native
from onnxtransform._core.byte_sizes import KIB
from onnxtransform._core.types import Array
from onnxtransform._inputs.text.cells import TextCell, character_at, text_between, utf8_blocks
from onnxtransform._inputs.text.cuts import CONTEXT, CONTINUATION, possible_cuts, setting
from onnxtransform._inputs.text.tokenizer import ID, TYPE, Tokenizer, Tokens, shared_tokenizer
from onnxtransform._inputs.text.tokenizer_memory import encoding_bytes

PIECE_BYTES = 8 * KIB
"""Every plan leaves room to encode this much text at once."""
MakeRoom = Callable[[int], None]
"""This is told of any further bytes before they are taken, and raises if there is no room."""

_SEARCHED, _TRIES = 2 * KIB, 8
_KEPT_TOKEN_BYTES = 20  # its id and type, in pieces, joined, and as bytes
_UNCOUNTED_TOKENS = 2**14
_ANCHORS_TRIED = 1000


class TextPiece(NamedTuple):
    text: str
    ids: Array
    """The piece's ids, without the special tokens that are added to every text."""


class TextEncoder:
    """Encodes texts under one binding's options. Calls share it."""

    def __init__(self, tokenizer: Tokenizer, options: dict[str, Any]) -> None:
        self.tokenizer, self._definition = tokenizer, options["definition"]
        self.most: int | None = options["max_length"]
        self.prompt: str = options["prompt"]
        keeps_end = options["overflow"] == "truncate_left"
        self._side: str = "left" if keeps_end else options["cut_side"]
        self._keeps_prompt = keeps_end and bool(self.prompt)
        self._frames: dict[int, tuple[Tokens, list[Array]]] = {}
        self._characters: int | None = self.most and self.most * (options["token_characters"] or 0)
        """The most characters that are read, if the tokenizer cuts a text before it tokenizes."""

    @functools.cached_property
    def continuation_mark(self) -> str:
        """The prefix of a token inside a word, if the vocabulary marks such tokens."""
        return str(setting(self._definition, CONTINUATION, str))

    @functools.cached_property
    def anchor(self) -> str:
        """A word that has a token. It stands in for whatever came before a piece."""
        words = itertools.chain("a", map(self.tokenizer.token, range(_ANCHORS_TRIED)))
        return next((word for word in words if word.isalpha() and len(self.ids(word))), "a")

    @functools.cached_property
    def prompt_tokens(self) -> int:
        return len(self.ids(self.prompt.rstrip()))

    @functools.cached_property
    def _cuts(self) -> re.Pattern[str] | None:
        return possible_cuts(self._definition)

    def ids(self, text: str) -> Array:
        """Tokenize a text, without the special tokens that are added to every text."""
        before, after = self.tokenizer.surrounding
        tokens = self.tokenizer.encode((text,), None)[0]
        return tokens.ids[len(before) : tokens.length - len(after)]

    def ids_after(self, context: str, text: str) -> Array:
        """Tokenize a text that follows ``context``. Some tokenizers treat a text's start apart."""
        return self.ids(context + text)[len(self.ids(context)) :]

    def continuing(self, text: str, make_room: MakeRoom = lambda _: None) -> Array:
        """Tokenize a text that starts anywhere inside another, and so gets no leading space."""
        for anchor, lead in self._leads:
            ids = np.concatenate([piece.ids for piece in self.pieces(text, anchor, make_room)])
            if np.array_equal(ids[: len(lead)], lead):
                return ids[len(lead) :]
        return np.concatenate([piece.ids for piece in self.pieces(text, "", make_room)])

    @functools.cached_property
    def _leads(self) -> list[tuple[str, Array]]:
        """Texts of different kinds, so that one of them merges with nothing that follows it."""
        return [(each, self.ids(each)) for each in ("0", self.anchor, "!", "\u00e9", "\n")]

    def encode(self, cells: Sequence[TextCell], make_room: MakeRoom) -> tuple[Tokens, bool]:
        """Tokenize a text or a pair, and tell whether it had to be truncated."""
        if self._characters and not self._keeps_prompt:
            return self._whole([self._read_part(cell, make_room) for cell in cells])
        if _is_short(cells[0]) and _is_short(cells[-1]) and not self._keeps_prompt:
            return self._whole(cells)
        room = self.most and self.most - self.tokenizer.special_tokens(len(cells))
        streams = [
            (piece.ids for piece in self.pieces(cell, prompt, make_room))
            for cell, prompt in zip(cells, (self.prompt, ""), strict=False)
        ]
        kept, counts = zip(*(self._kept(each, room, make_room) for each in streams), strict=True)
        if not room or sum(counts) <= room:
            return self.framed(kept), False
        lengths = [room]
        if cells[1:]:
            if min(counts) > room // 2 and room % 2:  # the longer text gets the odd token
                counts = tuple(n + sum(map(len, s)) for n, s in zip(counts, streams, strict=True))
            lengths = _longest_first(counts, room)
        return self.framed([*map(self.cut, kept, lengths)]), True

    def first_ids(self, cell: TextCell, make_room: MakeRoom) -> Array:
        """Tokenize the prompt and a pair's first text, but no more than the model could take."""
        pieces = self.pieces(cell, self.prompt, make_room)
        return self._kept((piece.ids for piece in pieces), self.most, make_room)[0]

    def _whole(self, texts: Sequence[Any]) -> tuple[Tokens, bool]:
        own = (self.prompt + texts[0], *texts[1:]) if self.prompt else tuple(texts)
        return self.tokenizer.encode(own, self.most, self._side)

    def _read_part(self, cell: TextCell, make_room: MakeRoom) -> str:
        """Give the part that the tokenizer reads, and a character more to show that it is cut."""
        count = (self._characters or 0) + 1
        if self._side == "right":
            text = text_between(cell, 0, 4 * count)[:count]
        else:
            text = text_between(cell, max(len(cell) - 4 * count, 0), len(cell))[-count:]
        if not _is_short(text):
            make_room(encoding_bytes(len(text.encode())))
        return text

    def _kept(
        self, stream: Iterator[Array], room: int | None, make_room: MakeRoom
    ) -> tuple[Array, int]:
        """Give the ids that may be kept, and how many were read: all, or more than ``room``."""
        parts, count = [], 0
        for ids in stream:
            count += len(ids)
            if (held := min(count, room or count)) > _UNCOUNTED_TOKENS:
                make_room(_KEPT_TOKEN_BYTES * held)
            parts.append(ids)
            if room and count > room:
                parts = [self.cut(np.concatenate(parts), room)]
                if self._side == "right":
                    break
        return np.concatenate(parts), count

    def cut(self, ids: Array, length: int) -> Array:
        """Truncate one text's ids, on the side that the options say."""
        if self._side == "right" or len(ids) <= length:
            return ids[:length]
        lead = self.prompt_tokens if self._keeps_prompt else 0
        return np.concatenate([ids[:lead], ids[len(ids) - length + lead :]])

    def framed(self, texts: Sequence[Array]) -> Tokens:
        """Add the special tokens around the ids of a text or a pair."""
        frame, places = self._frame(len(texts))
        ids, types = [*frame.ids[:, None]], [*frame.types[:, None]]
        for own, (first, *others) in zip(texts, places, strict=True):
            ids[first], types[first] = own, types[first].repeat(len(own))
            for place in others:
                ids[place], types[place] = ids[place][:0], types[place][:0]
        return Tokens(
            np.concatenate(ids, dtype=ID).tobytes(), np.concatenate(types, dtype=TYPE).tobytes()
        )

    def place_of_second(self, first_length: int) -> int:
        """Find where a pair's second text starts, after a first text of so many tokens."""
        first, second = self._frame(2)[1]
        return int(second[0]) - len(first) + first_length

    def _frame(self, count: int) -> tuple[Tokens, list[Array]]:
        """Tokenize ``count`` anchors, and find where each lies among the special tokens."""
        if count not in self._frames:
            frame = self.tokenizer.encode((self.anchor,) * count, None)[0]
            places = np.flatnonzero(np.isin(frame.ids, self.ids(self.anchor)))
            self._frames[count] = frame, np.split(places, count)
        return self._frames[count]

    def pieces(self, cell: TextCell, prompt: str, make_room: MakeRoom) -> Iterator[TextPiece]:
        """Yield at least one piece. The ids of the first start with those of the prompt."""
        start = 0
        while True:
            stop = self._next_cut(cell, start)
            size = sum(map(len, utf8_blocks(cell, start, stop)))
            if size > PIECE_BYTES:
                make_room(encoding_bytes(size))
            text = text_between(cell, start, stop)
            ids = self.ids_after(self.anchor, text) if start else self.ids(prompt + text)
            if size > PIECE_BYTES:
                _native.trim_heap()
            yield TextPiece(text, ids)
            if (start := stop) == len(cell):
                return

    def _next_cut(self, cell: TextCell, start: int) -> int:
        """Find the first safe cut after half a piece, or else the end of the text."""
        is_wide = isinstance(cell, str) and not cell.isascii()
        first = start + PIECE_BYTES // (8 if is_wide else 2)
        if len(cell) - first < first - start or self._cuts is None:
            return len(cell)
        margin = CONTEXT if isinstance(cell, str) else 4 * CONTEXT
        for at in range(first, len(cell), _SEARCHED):
            before = text_between(cell, at - margin, at)
            window = before + text_between(cell, at, at + _SEARCHED + margin)
            searched = len(before) + len(text_between(cell, at, at + _SEARCHED))
            found = (each.start() for each in self._cuts.finditer(window, len(before), searched))
            for place in itertools.islice(found, _TRIES):
                if self._keeps_tokens(window[:place][-CONTEXT:], window[place:][:CONTEXT]):
                    passed = window[len(before) : place]
                    length = len(passed if isinstance(cell, str) else passed.encode())
                    return character_at(cell, at) + length
        return len(cell)

    def _keeps_tokens(self, left: str, right: str) -> bool:
        apart = np.concatenate([self.ids(left), self.ids_after(self.anchor, right)])
        return np.array_equal(self.ids(left + right), apart)


def _is_short(cell: TextCell) -> bool:
    if not isinstance(cell, str) or len(cell) > PIECE_BYTES:
        return False
    return cell.isascii() or len(cell.encode()) <= PIECE_BYTES


def _longest_first(counts: Sequence[int], room: int) -> list[int]:
    """Give the lengths to which the tokenizers library cuts two texts that do not fit together."""
    shorter = min(*counts, room // 2)
    return [room - shorter, shorter] if counts[0] > counts[1] else [shorter, room - shorter]


def shared_encoder(shared: dict[Any, Any], options: dict[str, Any]) -> TextEncoder:
    tokenizer = shared_tokenizer(shared, options)
    key = (tokenizer, *(options[name] for name in ("max_length", "prompt", "overflow")))
    if key not in shared:
        shared[key] = TextEncoder(tokenizer, options)
        _native.trim_heap()  # of what loading the tokenizer freed
    return shared[key]  # type: ignore[no-any-return]
