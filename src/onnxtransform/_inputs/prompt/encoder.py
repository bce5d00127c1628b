"""Turn a row's cells into the tokens of its prompt."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._inputs.prompt.chat import stripped
from onnxtransform._inputs.prompt.template import filled
from onnxtransform._inputs.text.cells import TextCell, characters_between
from onnxtransform._inputs.text.controls import Controls, Span, breaks_at_signs, split_at
from onnxtransform._inputs.text.encoder import PIECE_BYTES, MakeRoom, TextEncoder
from onnxtransform._inputs.text.tokenizer import ID, Tokens

_SAVED_TOKENS = 64
"""A text has at most so many fewer tokens than any start of it, whose last word is cut."""
_TEXT_BYTES = 20  # four copies of a character of four bytes, and its token
_UNCOUNTED_CHARACTERS = 2**16
_FIRST_WORD = re.compile(r"\s*\S*")


class HoldsControl(Exception):
    """The cells give a control token however they are broken."""


def no_room(nbytes: int) -> None:
    """The template's own texts are not counted."""


class CellGuard:
    """Tokenizes a text so that only the parts between its cells give control tokens."""

    def __init__(self, encoder: TextEncoder, controls: Sequence[str]) -> None:
        self._encoder, self._controls = encoder, Controls(controls)
        numbers = {*map(encoder.tokenizer.id_of, controls)} - encoder.tokenizer.unknown_ids
        self._ids = np.array(sorted(each for each in numbers if each is not None), ID)

    def ids(
        self, text: str, breaks: Sequence[int], make_room: MakeRoom, most: int | None = None
    ) -> Array:
        """Give the ids, or any number of them above ``most``."""
        first, *others = split_at(text, breaks)
        pieces: Iterator[Array] = itertools.chain(
            (piece.ids for piece in self._encoder.pieces(first, "", make_room)),
            (self._encoder.continuing(part, make_room) for part in others),
        )
        parts, count = [], 0
        for ids in pieces:
            parts.append(ids)
            if most is not None and (count := count + len(ids)) > most:
                break
        return np.concatenate(parts)

    def controls_in(self, ids: Array) -> Counter[int]:
        return Counter(ids[np.isin(ids, self._ids)].tolist())

    def guarded(
        self,
        text: str,
        cells: Sequence[Span],
        allowed: Counter[int],
        known: Sequence[int] = (),
        make_room: MakeRoom = no_room,
        most: int | None = None,
    ) -> tuple[Array, list[int]]:
        """Give the ids, and the breaks that they took, among them the ``known`` ones."""
        breaks = sorted({*known, *self._controls.breaks(text, cells)})
        if not self.controls_in(ids := self.ids(text, breaks, make_room, most)) <= allowed:
            breaks = sorted({*breaks, *breaks_at_signs(text, cells)})
            if not self.controls_in(ids := self.ids(text, breaks, make_room, most)) <= allowed:
                raise HoldsControl
        return ids, breaks


class PromptEncoder:
    """Encodes rows under one binding's frame. Calls share it."""

    def __init__(self, encoder: TextEncoder, frame: dict[str, Any]) -> None:
        self._frame, self._guard = frame, CellGuard(encoder, frame["controls"])
        self._lead, self._tail = ([], []) if frame["chat"] else encoder.tokenizer.surrounding
        added = len(self._lead) + len(self._tail)
        self._room = encoder.most and encoder.most - added
        first, *middle, last = frame["texts"]
        self._own = [frame["before"] + first, *middle, last + frame["after"]]
        breaks: list[list[int]] = [frame["breaks"], *[[]] * (len(self._own) - 1)]
        ids = np.concatenate([*map(self._guard.ids, self._own, breaks, itertools.repeat(no_room))])
        self._allowed = self._guard.controls_in(ids)
        self.own_tokens = added + len(ids)
        """The number of tokens in the template's texts, each taken alone."""

    @functools.cached_property
    def empty_tokens(self) -> int:
        """The number of tokens in a prompt whose cells are empty."""
        cells = [""] * len(self._frame["places"])
        return len(self._lead) + len(self._ids(cells, no_room, None)) + len(self._tail)

    @functools.cached_property
    def edge_bytes(self) -> int:
        """The size of the words beside the cells, whose tokens a cell may change."""
        texts = [*self._own[1:], *(text[::-1] for text in self._own[:-1])]
        return sum(len(_FIRST_WORD.findall(text)[0].encode()) + 1 for text in texts)

    def encode(self, cells: Sequence[TextCell], make_room: MakeRoom) -> tuple[Tokens, bool]:
        """Tokenize a row, and tell whether its cells had to be cut. No more is read than fits."""
        room = self._room

        def within(characters: int, most: int | None) -> Array:
            cut = [characters_between(cell, 0, characters) for cell in cells]
            return self._ids([cut[place] for place in self._frame["places"]], make_room, most)

        longest = max(map(len, cells))
        characters = longest if room is None else min(longest, PIECE_BYTES)
        while True:
            copied = sum(min(len(cells[place]), characters) for place in self._frame["places"])
            if copied > _UNCOUNTED_CHARACTERS:
                make_room(_TEXT_BYTES * copied)
            ids = within(characters, room and room + _SAVED_TOKENS)
            if room is None or characters >= longest or len(ids) > room + _SAVED_TOKENS:
                break
            characters *= 2
        if is_cut := room is not None and len(ids) > room:
            # The same steps for any table, since more characters may give fewer tokens.
            fitting, step = 0, 1 << characters.bit_length()
            while step := step // 2:
                if fitting + step < characters and len(within(fitting + step, room)) <= (room or 0):
                    fitting += step
            ids = within(fitting, None)
        whole = np.concatenate([self._lead, ids, self._tail]).astype(ID)
        return Tokens(whole.tobytes(), bytes(len(whole))), is_cut

    def _ids(self, cells: Sequence[str], make_room: MakeRoom, most: int | None) -> Array:
        frame = self._frame
        turn, spans = filled(frame["texts"], cells)
        turn, start = stripped(turn, frame["strips"])
        if not turn and frame["blank"] is not None:
            return self._guard.ids(frame["blank"], frame["breaks"], make_room)

        def moved(position: int) -> int:
            return len(frame["before"]) + min(max(position - start, 0), len(turn))

        text = frame["before"] + turn + frame["after"]
        spans = [(moved(first), moved(last)) for first, last in spans]
        return self._guard.guarded(text, spans, self._allowed, frame["breaks"], make_room, most)[0]
