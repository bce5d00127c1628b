"""Write from the text of each row."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._core.byte_sizes import KIB
from onnxtransform._core.columns import Column, Piece
from onnxtransform._core.types import Array
from onnxtransform._engine.feeder import Feeder
from onnxtransform._execution.decoding.decoder import Decoder, Demand
from onnxtransform._graph.decoder_signature import IDS
from onnxtransform._inputs.text.binding import TextBinding
from onnxtransform._inputs.text.feeder import TextFeeder
from onnxtransform._tasks.generation.job import Deliver, Job, Result, Work
from onnxtransform._tasks.generation.prompts import Prompts
from onnxtransform._tasks.generation.request import Request
from onnxtransform._tasks.generation.rules import Rules
from onnxtransform._tasks.generation.sampling import sampling_reserve
from onnxtransform._tasks.generation.texts import Detokenizer
from onnxtransform._tasks.generation.writing import Writing, Written

TEXT, COMPLETE = "text", "complete"
# A live row's tokens are Python's integers, in up to three lists and an array.
_ROW_BYTES, _TOKEN_BYTES = 6 * KIB, 72


class WritingJob(Job):
    def __init__(
        self,
        decoder: Decoder,
        binding: TextBinding,
        shared: dict[Any, Any],
        rules: Rules,
        start: Sequence[int],
    ) -> None:
        """With a ``start``, the decoder begins with those tokens, and a row feeds its encoder."""
        self._decoder, self._binding, self._shared = decoder, binding, shared
        self._rules, self._start = rules, start
        self.reserve = sampling_reserve(rules, decoder.vocabulary)

    def _demand(self, rows: int, longest: int, shared: int) -> Demand:
        tokens = (len(self._start) or longest) + self._rules.max_tokens
        source = longest if self._start else 0
        return Demand(rows, tokens - shared, shared, source, self._row_bytes(tokens + source))

    def _row_bytes(self, tokens: int) -> int:
        return _ROW_BYTES + _TOKEN_BYTES * tokens

    def bound(self, feeder: Feeder[Any], rows: int) -> Demand:
        return self._demand(1, ((rows and feeder.bound_on_shape(rows)) or [1])[0], 0)

    def work(self, feeder: Feeder[Any], rows: Array, deliver: Deliver, propagate: bool) -> Work:
        assert isinstance(feeder, TextFeeder)
        prompts = Prompts.of(feeder, rows)
        shared = prompts.shared() if self._decoder.shares_prefixes and not self._start else []

        def finish(own: list[int], written: Written) -> None:
            result = self._result(written, own[0], propagate)
            for row in own:
                deliver(row, result)

        def requests() -> Iterator[Request]:
            for ids, own in zip(prompts.ids, prompts.rows, strict=True):
                yield Writing(
                    self._start or ids.tolist(),
                    self._rules,
                    functools.partial(finish, own),
                    source={IDS: ids.astype(np.int64)} if self._start else None,
                    row=own[0],
                    **self._steering,
                )

        demand = self._demand(len(prompts.ids), prompts.longest, len(shared))
        return Work(demand, requests(), shared, prompts.reserve)

    @property
    def _steering(self) -> dict[str, Any]:
        """Further arguments of each ``Writing``."""
        raise NotImplementedError

    def _result(self, written: Written, row: int, propagate: bool) -> Result:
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

    def _result(self, written: Written, row: int, propagate: bool) -> bytes:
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
