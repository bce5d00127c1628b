"""Read ``Output(take=)``: positions along the last axis, or the words that stand there."""

import numbers
from collections.abc import Callable, Collection, Mapping, Sequence, Set

import numpy as np

from onnxtransform._core.errors import SchemaError, counted, short
from onnxtransform._engine.output import Output

IdsOf = Callable[[str], Sequence[int]]


def taken_positions(spec: Output, size: int, ids_of: IdsOf | None) -> tuple[int, ...]:
    take = spec.take
    if (
        not isinstance(take, Collection)
        or isinstance(take, str | bytes | Set | Mapping)
        or not len(take)
    ):
        raise SchemaError(f"take={short(take)} is not valid.", "pass a list of positions or words.")
    positions = [_token_of(each, ids_of) if isinstance(each, str) else each for each in take]
    for each in positions:
        is_integer = isinstance(each, numbers.Integral) and not isinstance(each, bool | np.bool_)
        if not is_integer or not -size <= each < size:
            raise SchemaError(
                f"take has {short(each)}, but the last axis of {spec.tensor!r} has "
                f"{size} positions.",
                f"pass integers from 0 to {size - 1}, or words of the model's vocabulary.",
            )
    return tuple(int(each) % size for each in positions)


def _token_of(word: str, ids_of: IdsOf | None) -> int:
    if ids_of is None:
        raise SchemaError(
            f"take has the word {word!r}, but no single Text feeds that output, so there is no "
            "tokenizer to look it up in.",
            "pass its token id.",
        )
    ids = ids_of(word)
    if len(ids) != 1:
        raise SchemaError(
            f"take has the word {word!r}, which is {counted(len(ids), 'token')} of the "
            "model's vocabulary.",
            "choose a word that is one token. A space in front, and letter case, count.",
        )
    return ids[0]
