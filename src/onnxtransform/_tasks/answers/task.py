"""Answer each row's question with a span of its context, however long that is."""

import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.byte_sizes import MIB, format_bytes
from onnxtransform._core.columns import Piece
from onnxtransform._core.errors import CastError, ModelError, SchemaError, listing
from onnxtransform._core.message import COLUMN, Blank, Message, fix, option, row_named, spec_call
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._core.types import STRING, TensorType
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.call import Call
from onnxtransform._engine.collectors import make_collector
from onnxtransform._engine.engine import Engine
from onnxtransform._engine.feeder import PROPAGATE
from onnxtransform._engine.fitting import Choices
from onnxtransform._engine.output import Output
from onnxtransform._engine.schema import Schema
from onnxtransform._execution.runtime import Runtime
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.text.binding import TextBinding
from onnxtransform._inputs.text.cells import characters_between
from onnxtransform._inputs.text.cuts import word_ends
from onnxtransform._inputs.text.encoder import TextEncoder, shared_encoder
from onnxtransform._inputs.text.feeder import TextFeeder
from onnxtransform._inputs.text.tokenizer import Part, Tokens
from onnxtransform._inputs.text.words import WordFinder
from onnxtransform._source.configuration import Configuration
from onnxtransform._tasks.answers.spans import Proposals, Span
from onnxtransform._tasks.answers.spec import Answer
from onnxtransform._tasks.chunks import ChunkedRows, ScoredChunk
from onnxtransform._tasks.task import Score, Task
from onnxtransform._tasks.task_output import task_output_in

_MOST_TOKENS, _MOST_OVERLAP = 384, 128  # the defaults of transformers' pipeline
# These are named alike, but look at a table or a page, or do not choose the end on its own.
_OTHER_KINDS = (
    "Tapas",
    "Layout",
    "Lilt",
    "MarkupLM",
    "Lxmert",
    "Vilt",
    "Blip",
    "Splinter",
    "XLNet",
)
_CLASS_TOKENS = ("[CLS]", "<s>")
_COUNTED_STEP = MIB // 4
_PER_TOKEN = TensorType(np.dtype(np.float32), (None,))
_LOGITS = [
    OutputColumn(name, _PER_TOKEN, 0, padded_axes=(0,)) for name in ("start_logits", "end_logits")
]
_COLUMNS = [
    OutputColumn(name, TensorType(np.dtype(dtype), ()), 0)
    for name, dtype in {"answer": STRING.str, "start": "i8", "end": "i8", "score": "f4"}.items()
]
_ASK_FOR_LOGITS = Message(
    "name the tensors with " + fix(outputs=[each.name for each in _LOGITS]),
    " to get the scores of the tokens.",
)


@dataclass(frozen=True, kw_only=True)
class Answers(Task):
    name = "answers"
    overflow, pools_chunks = "chunk", False

    architecture: str = ""
    """It is empty for a model that ``Answer`` was given for, but that is not known to suit it."""
    optional: bool = Answer.optional
    max_tokens: int = Answer.max_tokens

    @classmethod
    def of_model(cls, configuration: Configuration) -> Self | None:
        name = configuration.architecture
        is_own = name.endswith("ForQuestionAnswering") and not name.startswith(_OTHER_KINDS)
        return cls(architecture=name) if is_own and not configuration.modules else None

    def with_outputs(self, choices: Choices, graph: Graph) -> tuple[Task, Choices]:
        spec = task_output_in(choices.outputs) or Answer()
        assert isinstance(spec, Answer)
        _check_options(spec)
        if not self.architecture:
            raise SchemaError(
                f"{spec!r} needs a model by name that finds an answer's start and end in a text.",
                "pass a folder or a repository whose config.json names an architecture such as "
                "BertForQuestionAnswering.",
            )
        outputs = {each.name: Output(each.name) for each in _LOGITS}
        if not outputs.keys() <= set(graph.outputs):
            raise SchemaError(
                f"The model answers questions, but its outputs are {listing(graph.outputs)}, and "
                f"not {listing(outputs)}.",
                "export it with those names, or name the tensors that you want.",
            )
        if choices.inputs is None:
            raise _needs_a_pair()
        task = replace(self, optional=bool(spec.optional), max_tokens=int(spec.max_tokens))
        return task, replace(choices, outputs=outputs)

    def with_own_bindings(self, bindings: list[Binding]) -> list[Binding]:
        text, *others = (each for each in bindings if each.columns)
        if others or not isinstance(text, TextBinding) or text.texts != 2:
            raise _needs_a_pair()
        options = _checked(text.options)
        most = options["max_length"] or _MOST_TOKENS
        most = most if options["length_given"] else min(most, _MOST_TOKENS)
        overlap = min(most // 2, _MOST_OVERLAP)
        own = replace(text, options={**options, "max_length": most}, overlap=overlap)
        return [own if each is text else each for each in bindings]

    def columns(self, outputs: list[OutputColumn], bindings: list[Binding]) -> list[OutputColumn]:
        (text,) = (each for each in bindings if isinstance(each, TextBinding))
        for found in outputs:
            if found.type not in (_PER_TOKEN, TensorType(_PER_TOKEN.dtype, text.shape)):
                raise ModelError(
                    f"Output {found.name!r} is {found.type} for a row, and not a float32 for each "
                    "of its tokens.",
                    _ASK_FOR_LOGITS,
                )
        return _COLUMNS

    def _schema_of_runs(self, schema: Schema) -> Schema:
        return replace(schema, outputs=_LOGITS)

    def scoring(
        self, engine: Engine, schema: Schema, graphs: Mapping[str, Graph], runtime: Runtime
    ) -> Score:
        (text,) = (each for each in schema.bindings if isinstance(each, TextBinding))
        encoder = shared_encoder(engine.prepared.shared, text.options)
        if problem := text.why_not_in_chunks(engine.prepared, 1):
            raise SchemaError(
                f"Question answering {problem}.",
                "shorten the question, or pass a larger max_length if the model takes one.",
            )
        if text.first_text is not None and not len(encoder.ids(text.first_text)):
            raise SchemaError("The question is empty.", "pass its text as the Constant.")
        has_class_token = _has_class_token(encoder)
        is_byte_level = _word_ends(text.options["definition"]) == "byte level"

        def score(call: Call) -> list[Piece]:
            rows = ChunkedRows(engine, call, lambda chunk: len(_LOGITS) * chunk.length)
            finder = WordFinder(encoder, _ASK_FOR_LOGITS, is_byte_level)
            collectors = [
                make_collector(each, [each.name], "flat", call.table.rows, call.table.row_major)
                for each in _COLUMNS
            ]
            feeder = rows.feeder
            assert isinstance(feeder, TextFeeder)
            for row, chunks in rows:
                proposals = Proposals(feeder.words(row, finder), self.max_tokens, has_class_token)
                if span := self._best(proposals, _unless_empty(chunks, rows, feeder), rows):
                    answer = characters_between(feeder.last_text(row), span.start, span.end)
                    for collector, value in zip(collectors, (answer, *span), strict=True):
                        collector.add(slice(row, row + 1), np.array([value], object))
            return [piece for each in collectors for piece in each.finish(rows.missing)]

        return score

    def _best(
        self, proposals: Proposals, chunks: Iterator[tuple[Part, ScoredChunk]], rows: ChunkedRows
    ) -> Span | None:
        """Give None for a row without any chunk, which is missing."""
        part = None
        for part, chunk in chunks:
            proposals.add(part, *(cell.values.to_numpy() for cell in chunk.values))
            if (nbytes := proposals.nbytes // _COUNTED_STEP * _COUNTED_STEP) > rows.held.nbytes:
                reason = f" The possible answers in a long context take {format_bytes(nbytes)}."
                rows.held = Reserve(nbytes, reason)
        best, none = proposals.best(), Span(0, 0, proposals.no_answer)
        return part and (none if not best or (self.optional and none.score > best.score) else best)


def _unless_empty(
    chunks: Iterator[ScoredChunk], rows: ChunkedRows, feeder: TextFeeder
) -> Iterator[tuple[Part, ScoredChunk]]:
    """A question or a context without a token counts as a null."""
    for each in chunks:
        assert isinstance(each.chunk, Tokens) and each.chunk.part
        part, encoder = each.chunk.part, feeder.encoder
        has_question = part.place > encoder.place_of_second(encoder.prompt_tokens)
        if has_question and part.length:
            yield part, each
            continue
        if rows.missing is not None:
            rows.missing[each.row] = True
            return
        column = feeder.binding.columns[-1 if has_question else 0]
        raise CastError(
            Message(
                f"Column {column!r} has an empty {'context' if has_question else 'question'} in ",
                row_named(each.row) + ", so there is no answer to find.",
            ),
            "pass " + PROPAGATE,
            column=column,
        )


def _check_options(spec: Answer) -> None:
    most = spec.max_tokens
    if not isinstance(most, numbers.Integral) or isinstance(most, bool) or most < 1:
        raise SchemaError(f"{spec!r} is not valid.", "pass a positive integer for max_tokens.")
    if not isinstance(spec.optional, bool | np.bool_):
        raise SchemaError(f"{spec!r} is not valid.", "pass True or False for optional.")


def _needs_a_pair() -> SchemaError:
    pair = fix(inputs=[Blank("question"), Blank("context")])
    constant = fix(inputs=[spec_call("Constant", "Who signed?"), COLUMN])
    return SchemaError(
        "Question answering needs a question and a context, and no other column.",
        "pass " + pair + ", or " + constant + " to ask the same of each row.",
    )


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    if options["overflow"] not in ("auto", "chunk"):
        raise SchemaError(
            "Question answering reads all of a context, so it takes no "
            + option(overflow=options["overflow"])
            + ".",
            "leave that out.",
        )
    if options["pad_side"] == "left":
        raise ModelError(
            "The tokenizer pads on the left, so the model may expect the context before the "
            "question.",
            _ASK_FOR_LOGITS,
        )
    return options


def _word_ends(definition: str) -> str:
    if not (found := word_ends(definition)):
        raise ModelError(
            "An answer is made of whole words, but the tokenizer's pre_tokenizer is not one whose "
            "words are known.",
            _ASK_FOR_LOGITS,
        )
    return found


def _has_class_token(encoder: TextEncoder) -> bool:
    before = [*map(encoder.tokenizer.token, encoder.tokenizer.surrounding[0])]
    if before and before[0] not in _CLASS_TOKENS:
        raise ModelError(
            f"The tokenizer starts a text with {before[0]!r}, which may or may not stand for no "
            "answer.",
            _ASK_FOR_LOGITS,
        )
    return bool(before)


TASK = Answers
