"""Write from the text of each row."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._core.byte_sizes import KIB
from onnxtransform._core.columns import Column, Piece
from onnxtransform._execution.decoding.decoder import Decoder, Demand, Source
from onnxtransform._inputs.text.binding import TextBinding
from onnxtransform._tasks.generation.job import Result
from onnxtransform._tasks.generation.prompt_job import TOKEN_BYTES, Finish, PromptJob
from onnxtransform._tasks.generation.request import Request
from onnxtransform._tasks.generation.rules import Rules
from onnxtransform._tasks.generation.sampling import sampling_reserve
from onnxtransform._tasks.generation.texts import Detokenizer
from onnxtransform._tasks.generation.writing import Writing, Written

TEXT, COMPLETE = "text", "complete"
_ROW_BYTES = 6 * KIB


class WritingJob(PromptJob):
    def __init__(
        self,
        decoder: Decoder,
        binding: TextBinding,
        shared: dict[Any, Any],
        rules: Rules,
        start: Sequence[int],
    ) -> None:
        super().__init__(decoder, start)
        self._binding, self._shared, self._rules = binding, shared, rules
        self.reserve = sampling_reserve(rules, decoder.vocabulary)

    def _demand(self, rows: int, longest: int, shared: int) -> Demand:
        tokens = (len(self._start) or longest) + self._rules.max_tokens
        source = longest if self._start else 0
        return Demand(rows, tokens - shared, shared, source, self._row_bytes(tokens + source))

    def _row_bytes(self, tokens: int) -> int:
        return _ROW_BYTES + TOKEN_BYTES * tokens

    def _request(
        self, tokens: Sequence[int], source: Source | None, row: int, finish: Finish
    ) -> Request:
        return Writing(
            tokens,
            self._rules,
            lambda written: finish(self._result(written, row)),
            source=source,
            row=row,
            columns=self._binding.columns,
            **self._steering,
        )

    @property
    def _steering(self) -> dict[str, Any]:
        """Further arguments of each ``Writing``."""
        raise NotImplementedError

    def _result(self, written: Written, row: int) -> Result:
        raise NotImplementedError


class Texts(WritingJob):
    def __init__(self, *arguments: Any, stop: Sequence[str]) -> None:
        super().__init__(*arguments)
        self._stop = stop

    @functools.cached_property
    def _detokenizer(self) -> Detokenizer:
        return Detokenizer(self._shared, self._binding.options, self._stop)

    @property
    def _steering(self) -> dict[str, Any]:
        return {"stops": self._detokenizer.stops} if self._stop else {}

    def _result(self, written: Written, row: int) -> bytes:
        # An end token that is not special, such as a line break, is part of the text.
        ids = written.tokens if written.end is None else [*written.tokens, written.end]
        stop = self._detokenizer.stop_in(text := self._detokenizer.text(ids))
        return bytes([written.complete or stop is not None]) + text[:stop].encode()

    def columns(self, results: Sequence[bytes | None], propagate: bool) -> list[Piece]:
        return text_columns(results, propagate)


def text_columns(results: Sequence[bytes | None], propagate: bool) -> list[Piece]:
    """A result is a byte that tells whether the text is complete, and then the text."""
    texts = pa.array((each and each[1:] for each in results), pa.large_string(), size=len(results))
    complete = pa.array((each and bool(each[0]) for each in results), pa.bool_(), size=len(results))
    return [Column(TEXT, texts), Column(COMPLETE, complete if propagate else np.array(complete))]
