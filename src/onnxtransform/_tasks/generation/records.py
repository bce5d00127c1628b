"""Write a record of typed fields for each row."""

import functools
from collections.abc import Sequence
from typing import Any

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.byte_sizes import format_bytes
from onnxtransform._core.columns import Piece
from onnxtransform._core.errors import ExecutionError, listing
from onnxtransform._core.message import Message, row_named, spec_call
from onnxtransform._engine.feeder import PROPAGATE
from onnxtransform._inputs.text.vocabulary import shared_vocabulary
from onnxtransform._tasks.generation.fields import memory
from onnxtransform._tasks.generation.fields.columns import field_columns
from onnxtransform._tasks.generation.fields.guides import SIMPLIFY, Guides
from onnxtransform._tasks.generation.job import Result
from onnxtransform._tasks.generation.text_jobs import WritingJob
from onnxtransform._tasks.generation.writing import Written


class Records(WritingJob):
    """A result is the record in JSON."""

    def __init__(self, *arguments: Any, description: dict[str, Any]) -> None:
        super().__init__(*arguments)
        self._description = description
        nbytes = memory.shared_bytes(description, self._decoder.vocabulary)
        grammar = Reserve(nbytes, f" The grammar takes {format_bytes(nbytes)}.")
        self.reserve = Reserve.total(self.reserve, grammar)
        more = spec_call("Generate", max_tokens=2 * self._rules.max_tokens)
        self.unfinished_hint = Message(
            "pass a larger max_tokens, as in " + more,
            ", or bound the length of the schema's texts and lists.",
        )

    @functools.cached_property
    def _guides(self) -> Guides:
        vocabulary = shared_vocabulary(self._shared, self._binding.options)
        size, rules = self._decoder.vocabulary, self._rules
        return Guides(self._description, vocabulary, size, rules.ends, rules.max_tokens)

    def check(self) -> None:
        _ = self._guides

    def _row_bytes(self, tokens: int) -> int:
        own = memory.row_bytes(self._description, self._decoder.vocabulary, self._rules.max_tokens)
        return super()._row_bytes(tokens) + own

    @property
    def _steering(self) -> dict[str, Any]:
        return {"guide": self._guides.start}

    def _result(self, written: Written, row: int) -> Result:
        fault = written.guide.fault
        if written.complete and not fault:
            return self._guides.text(written.tokens).encode()
        most, columns = self._rules.max_tokens, self._binding.columns
        return ExecutionError(
            Message(
                f"The record for column {listing(columns)} in " + row_named(row),
                f" cannot go on: {fault}." if fault else f" was not complete after {most} tokens.",
                f" It starts with {self._guides.text(written.tokens)[:200]!r}.",
            ),
            Message(SIMPLIFY if fault else self.unfinished_hint, " Or pass " + PROPAGATE),
            row=row,
            column=None if columns[1:] else columns[0],
        )

    def columns(self, results: Sequence[bytes | None], propagate: bool) -> list[Piece]:
        return [*field_columns(self._description, results, propagate)]
