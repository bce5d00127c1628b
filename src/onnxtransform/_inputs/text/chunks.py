"""Cut the tokens of a long text into overlapping chunks, in which each token counts once."""

from collections.abc import Iterator

import numpy as np

from onnxtransform._inputs.text.cells import TextCell
from onnxtransform._inputs.text.encoder import MakeRoom, TextEncoder
from onnxtransform._inputs.text.tokenizer import ID, Tokens

_OVERLAP_SHARE = 4


def room_for_text(encoder: TextEncoder) -> int | None:
    """Count the tokens of a text that fit beside the special tokens and the prompt."""
    return (
        encoder.most and encoder.most - encoder.tokenizer.special_tokens(1) - encoder.prompt_tokens
    )


def chunks_of(cell: TextCell, encoder: TextEncoder, make_room: MakeRoom) -> Iterator[Tokens]:
    """Yield a text's chunks. All have the special tokens and the prompt, which count only once."""
    whole, too_long = encoder.encode([cell], make_room)
    if not too_long:
        yield whole._replace(counted=(0, whole.length))
        return
    room, repeated = room_for_text(encoder), encoder.prompt_tokens
    assert room
    overlap, lead = room // _OVERLAP_SHARE, len(encoder.tokenizer.surrounding[0]) + repeated
    # The pending ids start with the prompt's, and go on with those of the next chunk.
    pending, first = np.zeros(0, ID), 0
    for piece in encoder.pieces(cell, encoder.prompt, make_room):
        pending, start = np.concatenate([pending, piece.ids]), repeated
        while len(pending) - start > room:
            ids = np.concatenate([pending[:repeated], pending[start : start + room]])
            last = lead + room - overlap + overlap // 2
            yield encoder.framed([ids])._replace(counted=(first, last))
            start, first = start + room - overlap, lead + overlap // 2
        pending = np.delete(pending, slice(repeated, start))
    tokens = encoder.framed([pending])
    yield tokens._replace(counted=(first, tokens.length))
