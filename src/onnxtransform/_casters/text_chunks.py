"""Cut the tokens of a long text into overlapping chunks, in which each token counts once."""

from collections.abc import Iterator

import numpy as np

from onnxtransform._casters.tokenizer import Tokenizer, Tokens

_OVERLAP_SHARE = 4


def chunks_of(text: str, prompt: str, tokenizer: Tokenizer, most: int | None) -> Iterator[Tokens]:
    """Each has the special tokens and the prompt, which count in the first or the last alone."""
    whole = tokenizer.encode((prompt + text,), None)[0]
    if not most or whole.length <= most:
        yield whole._replace(counted=(0, whole.length))
        return
    lead, trail = repeated_tokens(prompt, tokenizer)
    room, end = most - lead - trail, whole.length - trail
    overlap = room // _OVERLAP_SHARE
    for start in range(lead, end - overlap, room - overlap):
        stop = min(start + room, end)
        places = np.r_[:lead, start:stop, end : whole.length]
        first = 0 if start == lead else lead + overlap // 2
        last = len(places) if stop == end else lead + room - overlap + overlap // 2
        yield Tokens(whole.ids[places].tobytes(), whole.types[places].tobytes(), (first, last))


def repeated_tokens(prompt: str, tokenizer: Tokenizer) -> tuple[int, int]:
    """How many come before the text in every chunk, and how many after it."""
    before, after = tokenizer.surrounding
    return len(before) + len(tokenizer.plain_ids(prompt.rstrip())), len(after)
