"""Cut the tokens of a long text into overlapping chunks, in which each token counts once.

Of a pair, the second text is cut, and each chunk repeats the first.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._inputs.text.cells import TextCell
from onnxtransform._inputs.text.encoder import MakeRoom, TextEncoder
from onnxtransform._inputs.text.tokenizer import ID, Part, Tokens

_OVERLAP_SHARE = 4
_SECOND_TEXT_SHARE = 4


class FirstTooLong(Exception):
    """A pair's first text leaves too little room for chunks of the second."""


def room_for_text(encoder: TextEncoder) -> int | None:
    """Count the tokens of a text that fit beside the special tokens and the prompt."""
    return (
        encoder.most and encoder.most - encoder.tokenizer.special_tokens(1) - encoder.prompt_tokens
    )


def longest_first_text(encoder: TextEncoder, overlap: int | None) -> int:
    """Count the most tokens that a pair's first text may have, if the second needs chunks."""
    assert encoder.most
    room = encoder.most - encoder.tokenizer.special_tokens(2)
    return room - 1 - (room // _SECOND_TEXT_SHARE if overlap is None else overlap)


def chunks_of(
    cells: Sequence[TextCell], encoder: TextEncoder, overlap: int | None, make_room: MakeRoom
) -> Iterator[Tokens]:
    """Yield the chunks of a text or a pair. What all of them repeat counts only once.

    Neighbours share ``overlap`` tokens, or by default a quarter of those that they have room for.
    """
    if cells[1:] and encoder.most:
        yield from _chunks_of_pair(cells, encoder, overlap, make_room)
        return
    whole, too_long = encoder.encode(cells, make_room)
    if not too_long:
        yield whole._replace(counted=(0, whole.length))
        return
    room, repeated = room_for_text(encoder), encoder.prompt_tokens
    assert room
    lead = len(encoder.tokenizer.surrounding[0]) + repeated
    stream = (piece.ids for piece in encoder.pieces(cells[0], encoder.prompt, make_room))
    for ids, _, counted in _runs(stream, repeated, room, overlap):
        yield _counting(encoder.framed([ids]), lead, *counted)


def _chunks_of_pair(
    cells: Sequence[TextCell], encoder: TextEncoder, overlap: int | None, make_room: MakeRoom
) -> Iterator[Tokens]:
    assert encoder.most
    first = encoder.first_ids(cells[0], make_room)
    room = encoder.most - encoder.tokenizer.special_tokens(2) - len(first)
    lead = encoder.place_of_second(len(first))
    stream: Iterator[Array] = (piece.ids for piece in encoder.pieces(cells[1], "", make_room))
    if len(first) > longest_first_text(encoder, overlap):
        stream = _at_most(stream, room)
    for ids, start, counted in _runs(stream, 0, room, overlap):
        tokens = _counting(encoder.framed([first, ids]), lead, *counted)
        yield tokens._replace(part=Part(lead, start, len(ids)))


def _at_most(stream: Iterator[Array], room: int) -> Iterator[Array]:
    for ids in stream:
        if (room := room - len(ids)) < 0:
            raise FirstTooLong
        yield ids


def _runs(
    stream: Iterator[Array], repeated: int, room: int, overlap: int | None
) -> Iterator[tuple[Array, int, tuple[int | None, int | None]]]:
    """Yield runs of ``room`` ids, each after the stream's first ``repeated`` ones.

    Each comes with its start in the text, and the part of it that counts. None is an open end.
    """
    overlap = room // _OVERLAP_SHARE if overlap is None else overlap
    step, margin = room - overlap, overlap // 2
    pending, passed = np.zeros(0, ID), 0
    for ids in stream:
        pending, start = np.concatenate([pending, ids]), repeated
        while len(pending) - start > room:
            run = np.concatenate([pending[:repeated], pending[start : start + room]])
            yield run, passed, (margin if passed else None, step + margin)
            start, passed = start + step, passed + step
        pending = np.delete(pending, slice(repeated, start))
    yield pending, passed, (margin if passed else None, None)


def _counting(tokens: Tokens, lead: int, start: int | None, stop: int | None) -> Tokens:
    """Mark what counts. The run comes after ``lead`` tokens, and an open end takes in the rest."""
    first = 0 if start is None else lead + start
    return tokens._replace(counted=(first, tokens.length if stop is None else lead + stop))
