"""Join the scores of a token classifier into entities, over all the chunks of a text."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._bindings.text import TextFeeder
from onnxtransform._casters.words import Word
from onnxtransform._core.columns import Column
from onnxtransform._core.types import Array
from onnxtransform._scoring.chunking import ScoredChunk
from onnxtransform._scoring.labels import ENTITIES
from onnxtransform._scoring.tags import Tag, read_tags

_ENTITY = pa.struct(
    {
        "start": pa.int64(),
        "end": pa.int64(),
        "text": pa.large_string(),
        "label": pa.large_string(),
        "score": pa.float32(),
    }
)
_CONVERTED_AT_ONCE = 1024


def entity_column(
    texts: Iterable[tuple[int, Iterator[ScoredChunk]]],
    feeder: TextFeeder,
    labels: Sequence[str],
    rows: int,
    missing: Array | None,
) -> Column:
    """``texts`` has the chunks of each row that is not missing, in the order of the rows."""
    tags, counts = read_tags(labels), np.zeros(rows + 1, np.int64)
    before, after = map(len, feeder.encoder.tokenizer.surrounding)

    def token_scores(chunks: Iterator[ScoredChunk]) -> Iterator[tuple[int, float]]:
        """The best class of each token and its probability, from the chunk in which it counts."""
        for _, tokens, (cell,) in chunks:
            assert tokens.counted
            scores = cell.values.flatten().to_numpy().reshape(-1, len(labels))
            start, stop = (
                max(tokens.counted[0], before),
                min(tokens.counted[1], tokens.length - after),
            )
            own = scores[start:stop]
            yield from zip(own.argmax(axis=1).tolist(), own.max(axis=1).tolist(), strict=True)

    def entities() -> Iterator[tuple[Any, ...]]:
        for row, chunks in texts:
            for entity in _grouped(_tagged(feeder.words(row), token_scores(chunks), tags)):
                counts[row + 1] += 1
                yield entity

    found, parts = entities(), [pa.array([], _ENTITY)]
    while some := [*itertools.islice(found, _CONVERTED_AT_ONCE)]:
        parts.append(pa.array(some, _ENTITY))
    mask = None if missing is None else pa.array(missing)
    cells = pa.LargeListArray.from_arrays(np.cumsum(counts), pa.concat_arrays(parts), mask=mask)
    return Column(ENTITIES, cells)


def _tagged(
    words: Iterator[Word], scores: Iterator[tuple[int, float]], tags: list[Tag]
) -> Iterator[tuple[Word, Tag, float]]:
    """A word has the class of its first token. The scores of a truncated text end early."""
    read = 0
    for word in words:
        if (found := next(itertools.islice(scores, word.token - read, None), None)) is None:
            return
        read = word.token + 1
        yield word, tags[found[0]], found[1]


def _grouped(words: Iterator[tuple[Word, Tag, float]]) -> Iterator[tuple[Any, ...]]:
    """Neighbours of one kind are one entity, unless a tag ends it or begins another."""
    own: list[tuple[Word, float]] = []
    last = Tag(None)
    for word, tag, score in words:
        if own and (tag.kind != last.kind or tag.begins or last.ends):
            yield _entity(own, last)
            own = []
        if (last := tag).kind is not None:
            own.append((word, score))
    if own:
        yield _entity(own, last)


def _entity(own: list[tuple[Word, float]], tag: Tag) -> tuple[Any, ...]:
    (first, *others), scores = zip(*own, strict=True)
    text = first.text + "".join(word.gap + word.text for word in others)
    return first.start, first.start + len(text), text, tag.kind, sum(scores) / len(scores)
