"""Score a candidate by how strongly an NLI model finds that the text entails its wording."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.columns import Rows
from onnxtransform._core.errors import CastError, SchemaError, counted, listing, short
from onnxtransform._core.message import InPython, Message, fix, option, row_named
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array
from onnxtransform._engine.call import Call
from onnxtransform._engine.engine import Engine
from onnxtransform._engine.feeder import Chunk
from onnxtransform._engine.schema import Schema
from onnxtransform._execution.runtime import Runtime
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.text.binding import TextBinding
from onnxtransform._inputs.text.encoder import shared_encoder
from onnxtransform._inputs.text.tokenizer import Tokens
from onnxtransform._tasks.candidates.task import AfterModel, Scores
from onnxtransform._tasks.candidates.wordings import CANDIDATES, too_long
from onnxtransform._tasks.chunks import ChunkedRows
from onnxtransform._tasks.task import ReadyTask

HYPOTHESIS = "This example is ", "."
"""transformers' pipeline puts a class between these words."""
_SCORES_AT_ONCE = 2**12


@dataclass(frozen=True, kw_only=True)
class Entailment(AfterModel):
    name = "entailment"

    hypotheses: tuple[str, ...]
    entailment: int
    """The position of that class among the model's logits."""

    def schema_of_pairs(self, fitted: ReadyTask) -> Schema:
        """Check that the hypotheses fit, and have a usual table planned as the pairs it becomes."""
        schema, binding = fitted.schema, text_binding(fitted.schema)
        pairs = _Pairs(self, fitted.engine)
        if pairs.least_room is not None and pairs.least_room < 1:
            lengths = [*map(len, pairs.hypotheses)]
            raise too_long(self.classes[lengths.index(max(lengths))], pairs.encoder.most)
        shape, rows = BatchShape.from_plain(schema.sample[0]), schema.sample[1]
        inputs = tuple(
            each._replace(row=(pairs.longest(each.row[0]),))
            if each.name in binding.fed_inputs and not binding.shape[0]
            else each
            for each in shape.inputs
        )
        sample = shape._replace(inputs=inputs).to_plain(), rows * len(self.classes)
        return replace(schema, sample=sample)

    def scores(
        self, engine: Engine, schema: Schema, graphs: Mapping[str, Graph], runtime: Runtime
    ) -> Scores:
        pairs, width = _Pairs(self, engine), schema.outputs[0].width

        def scores(call: Call, missing: Array | None) -> Iterator[tuple[Rows, Array]]:
            paired = _PairedRows(engine, call, pairs, width)
            rows = (
                (row, [pair.values[0][self.entailment] for pair in scored])
                for row, scored in paired
            )
            while some := [*itertools.islice(rows, 1 + _SCORES_AT_ONCE // len(self.classes))]:
                numbers, logits = zip(*some, strict=True)
                yield np.array(numbers), np.array(logits, np.float64)
            if missing is not None:
                missing[:] = paired.missing

        return scores


class _Pairs:
    """Joins a text's tokens with each hypothesis, so that a text is tokenized only once."""

    def __init__(self, task: Entailment, engine: Engine) -> None:
        self.binding = text_binding(engine.schema)
        self.encoder = shared_encoder(engine.prepared.shared, self.binding.options)
        self.hypotheses = [*map(self.encoder.ids, task.hypotheses)]
        self._added = self.encoder.tokenizer.special_tokens(2)
        self._most_beside = self._added + max(map(len, self.hypotheses))
        most = self.encoder.most
        self.least_room = None if most is None else most - self._most_beside
        """A text of more tokens than this is truncated, beside the longest hypothesis at least."""

    def longest(self, alone: int) -> int:
        """Give the length of the longest pair of a text that has this length on its own."""
        length = alone - self.encoder.tokenizer.special_tokens(1) + self._most_beside
        return min(length, self.encoder.most or length)

    def premise(self, tokens: Tokens) -> Array:
        before, after = self.encoder.tokenizer.surrounding
        return tokens.ids[len(before) : tokens.length - len(after)]

    def of(self, premise: Array) -> Iterator[Tokens]:
        encoder, most = self.encoder, self.encoder.most
        for hypothesis in self.hypotheses:
            own = encoder.cut(premise, most - self._added - len(hypothesis)) if most else premise
            # A text may hold a separator, so the ids alone do not show the cache where it ends.
            yield encoder.framed([own, hypothesis])._replace(counted=(0, len(own)))


class _PairedRows(ChunkedRows):
    """Each row runs once for each candidate."""

    def __init__(self, engine: Engine, call: Call, pairs: _Pairs, width: int) -> None:
        super().__init__(engine, call, lambda _: width)
        self._pairs, self._notices, (self._column,) = pairs, call.notices, pairs.binding.columns
        self.feeder.notices = Notices()  # it would count only texts that are too long on their own

    def chunks(self, window: Rows) -> Iterator[tuple[int, Chunk]]:
        pairs = self._pairs
        for row, tokens in self.feeder.chunks(window):
            assert isinstance(tokens, Tokens)
            premise = pairs.premise(tokens)
            if pairs.least_room is not None and len(premise) > pairs.least_room:
                self._note_truncated(row)
            yield from zip(itertools.repeat(row), pairs.of(premise))

    def _note_truncated(self, row: int) -> None:
        column, most = self._column, self._pairs.encoder.most
        if self._pairs.binding.refuses_long_rows:
            raise CastError(
                Message(
                    f"Column {column!r} has a text in " + row_named(row),
                    f" that does not fit into {most} tokens beside a candidate's wording.",
                ),
                "shorten it, or pass " + option(overflow="truncate") + " to keep its start.",
                row=row,
                column=column,
            )
        counts, subject = self._notices.counts, (column, "truncated")
        count = counts[subject] = counts.get(subject, 0) + 1
        self._notices.messages[subject] = (
            f"{counted(count, 'text')} in column {column!r} {'was' if count == 1 else 'were'} "
            f"truncated, to fit into {most} tokens beside a candidate's wording.\n"
            "Hint: split long texts."
        )


def text_binding(schema: Schema) -> TextBinding:
    fed = [each for each in schema.bindings if each.columns]
    if len(fed) != 1 or not isinstance(fed[0], TextBinding) or fed[0].texts != 1:
        columns = [column for each in fed for column in each.columns]
        raise SchemaError(
            CANDIDATES + f" needs one column of text, but the model is fed {listing(columns)}.",
            "name that column with " + fix(inputs=...) + ".",
        )
    if fed[0].in_chunks:
        raise SchemaError(
            option(overflow="chunk") + " does not say how the entailments of chunks add up.",
            "pass " + option(overflow="truncate") + ", or split the texts into rows.",
        )
    return fed[0]


def entailment_position(labels: Sequence[Any], others: Sequence[int] = ()) -> int:
    """Find the one class that means entailment. ``others`` are what ``label2id`` says it is."""
    found = {*others, *(i for i, label in enumerate(labels) if means_entailment(label))}
    if len(found) != 1 or not found <= {*range(len(labels))}:
        names = fix(classes=["contradiction", "neutral", "entailment"])
        raise SchemaError(
            CANDIDATES + " needs to know which class of the model means entailment, and its "
            f"classes {short(list(labels))} do not settle that.",
            Message(
                "if it is an NLI model, look up their order in its card. Then write their names ",
                "into id2label and label2id of its config.json",
                InPython(", or pass them in that order, as in " + names) + ".",
            ),
        )
    return found.pop()


def means_entailment(label: Any) -> bool:
    return str(label).lower().startswith("entail")


TASK = Entailment
