"""Join the scores of a token classifier into entities, over all the chunks of a text.

As in transformers' pipeline, each chunk gives its own entities, and of two that overlap the longer
one stays. Unlike there, a chunk knows only whole words, and an entity may run on through chunks.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from onnxtransform._core.columns import Column, Piece
from onnxtransform._core.errors import SchemaError
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._core.types import Array
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.call import Call
from onnxtransform._engine.engine import Engine
from onnxtransform._engine.fitting import Choices
from onnxtransform._engine.output import Output
from onnxtransform._engine.schema import Schema
from onnxtransform._execution.runtime import Runtime
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.text.binding import TextBinding
from onnxtransform._inputs.text.feeder import TextFeeder
from onnxtransform._inputs.text.tags import ASK_FOR_LOGITS, Tag, read_tags
from onnxtransform._inputs.text.words import Word, WordFinder
from onnxtransform._tasks.chunks import ChunkedRows, ScoredChunk
from onnxtransform._tasks.classify import Labelled
from onnxtransform._tasks.task import Score, Task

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
_COLUMN = "entities"


@dataclass(frozen=True, kw_only=True)
class Entities(Labelled):
    name = "entities"
    architectures, rank = ("ForTokenClassification",), 3
    overflow, pools_chunks = "chunk", False

    def with_outputs(self, choices: Choices, graph: Graph) -> tuple[Task, Choices]:
        scores = Output(self.logits(graph)[0], apply="softmax")
        return self, replace(choices, outputs={_COLUMN: scores})

    def columns(self, outputs: list[OutputColumn], bindings: list[Binding]) -> list[OutputColumn]:
        self.check_width(outputs[0])
        read_tags(self.labels)
        _check_bindings(bindings)
        return outputs

    def cell_types(self) -> dict[str, str]:
        return {_COLUMN: "a list of entities"}

    def scoring(
        self, engine: Engine, schema: Schema, graphs: Mapping[str, Graph], runtime: Runtime
    ) -> Score:
        _check_bindings(schema.bindings)  # an older pickle may have a second column

        def score(call: Call) -> list[Piece]:
            texts = ChunkedRows(engine, call, lambda chunk: len(self.labels) * chunk.length)
            assert isinstance(texts.feeder, TextFeeder)
            return [
                _entity_column(texts, texts.feeder, self.labels, call.table.rows, texts.missing)
            ]

        return score


def _check_bindings(bindings: Sequence[Binding]) -> None:
    text, *others = (each for each in bindings if each.columns)
    if others or not isinstance(text, TextBinding) or not _starts_with_its_text(text):
        raise SchemaError(
            "Entities need one column of Text, without a prompt, and cut only at its end.",
            ASK_FOR_LOGITS,
        )


def _starts_with_its_text(text: TextBinding) -> bool:
    options = text.options
    is_cut_left = options["overflow"] == "truncate_left" or (
        options["overflow"] == "truncate" and options["cut_side"] == "left"
    )
    return not (options["prompt"] or is_cut_left or text.texts > 1 or text.pad_left)


class _Entity(NamedTuple):
    words: list[Word]
    scores: list[float]
    number: int
    """The position of its first word among the words of the text."""
    kind: str | None
    begins: bool
    ends: bool
    """Its first tag says whether it ``begins``, and its last tag whether it ``ends``."""
    opens_chunk: bool
    closes_chunk: bool

    @property
    def stop(self) -> int:
        return self.number + len(self.words)

    @property
    def rank(self) -> tuple[int, float]:
        """An entity ranks by its length in characters, and then by its score."""
        return self.words[-1].end - self.words[0].start, sum(self.scores) / len(self.scores)

    def cell(self) -> tuple[Any, ...]:
        first, *others = self.words
        text = first.text + "".join(word.gap + word.text for word in others)
        return first.start, first.start + len(text), text, self.kind, self.rank[1]


def _entity_column(
    texts: Iterable[tuple[int, Iterator[ScoredChunk]]],
    feeder: TextFeeder,
    labels: Sequence[str],
    rows: int,
    missing: Array | None,
) -> Column:
    """``texts`` has the chunks of each row that is not missing, in the order of the rows."""
    tags, counts = read_tags(labels), np.zeros(rows + 1, np.int64)
    finder = WordFinder(feeder.encoder, ASK_FOR_LOGITS)
    before, after = map(len, feeder.encoder.tokenizer.surrounding)

    def token_scores(chunks: Iterator[ScoredChunk]) -> Iterator[tuple[int, Array]]:
        """Yield each chunk's start among the text's own tokens, and the scores of its tokens."""
        counted = 0
        for _, tokens, (cell,) in chunks:
            assert tokens.counted
            scores = cell.values.flatten().to_numpy().reshape(-1, len(labels))
            yield counted - tokens.counted[0], scores[before : tokens.length - after]
            counted += tokens.counted[1] - tokens.counted[0]

    def entities() -> Iterator[tuple[Any, ...]]:
        for row, chunks in texts:
            for entity in _without_overlaps(
                _in_order(feeder.words(row, finder), token_scores(chunks), tags)
            ):
                counts[row + 1] += 1
                yield entity.cell()

    found, parts = entities(), [pa.array([], _ENTITY)]
    while some := [*itertools.islice(found, _CONVERTED_AT_ONCE)]:
        parts.append(pa.array(some, _ENTITY))
    mask = None if missing is None else pa.array(missing)
    cells = pa.LargeListArray.from_arrays(np.cumsum(counts), pa.concat_arrays(parts), mask=mask)
    return Column(_COLUMN, cells)


def _in_order(
    words: Iterator[Word], chunks: Iterator[tuple[int, Array]], tags: list[Tag]
) -> Iterator[_Entity]:
    """Yield all chunks' entities in order of their starts. A word has its first token's class."""
    own: list[Word] = []
    pending: list[_Entity] = []
    passed, following = 0, next(words, None)
    for start, scores in chunks:
        gone = sum(word.token < start for word in own)
        own, passed = own[gone:], passed + gone
        while following and following.token < start + len(scores):
            own.append(following)
            following = next(words, None)
        yield from (each for each in pending if each.number < passed)
        firsts = scores[[word.token - start for word in own]]
        own_tags = [tags[each] for each in firsts.argmax(axis=1).tolist()]
        found = _grouped(own, own_tags, firsts.max(axis=1).tolist(), passed)
        pending = [*(each for each in pending if each.number >= passed), *found]
        pending.sort(key=lambda each: each.number)
    yield from pending


def _grouped(
    words: list[Word], tags: list[Tag], scores: list[float], passed: int
) -> Iterator[_Entity]:
    """Neighbours of one kind are one entity, unless a tag ends it or begins another."""
    pairs = enumerate(itertools.pairwise(tags), 1)
    breaks = [place for place, (a, b) in pairs if a.kind != b.kind or a.ends or b.begins]
    for start, stop in itertools.pairwise([0, *breaks, len(words)] if words else []):
        first, last = tags[start], tags[stop - 1]
        if first.kind is not None:
            yield _Entity(
                words[start:stop],
                scores[start:stop],
                number=passed + start,
                kind=first.kind,
                begins=first.begins,
                ends=last.ends,
                opens_chunk=start == 0,
                closes_chunk=stop == len(words),
            )


def _without_overlaps(entities: Iterator[_Entity]) -> Iterator[_Entity]:
    if (kept := next(entities, None)) is None:
        return
    for entity in entities:
        if _goes_on(kept, entity):
            kept.words.extend(entity.words[(shared := kept.stop - entity.number) :])
            kept.scores.extend(entity.scores[shared:])
            kept = kept._replace(ends=entity.ends, closes_chunk=entity.closes_chunk)
        elif entity.number >= kept.stop:
            yield kept
            kept = entity
        elif entity.rank > kept.rank:
            kept = entity
    yield kept


def _goes_on(first: _Entity, second: _Entity) -> bool:
    """Whether they are two parts of one entity, which neither chunk holds whole."""
    if not (first.closes_chunk and second.opens_chunk and first.kind == second.kind):
        return False
    if second.number == first.stop:
        return not (first.ends or second.begins)
    return first.number < second.number < first.stop < second.stop


TASK = Entities
