"""What all jobs share that make one request of each distinct prompt."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._engine.feeder import Feeder
from onnxtransform._execution.decoding.decoder import Decoder, Demand, Source
from onnxtransform._graph.decoder_signature import IDS
from onnxtransform._inputs.text.feeder import TextFeeder
from onnxtransform._tasks.generation.job import Deliver, Job, Result, Work
from onnxtransform._tasks.generation.prompts import Prompts
from onnxtransform._tasks.generation.request import Request

TOKEN_BYTES = 72
"""A live row's tokens are Python's integers, in up to three lists and an array."""
Finish = Callable[[Result], None]
"""This hands a result to all rows that have the request's prompt."""


class PromptJob(Job):
    def __init__(self, decoder: Decoder, start: Sequence[int]) -> None:
        """With a ``start``, the decoder begins with those tokens, and a row feeds its encoder."""
        self._decoder, self._start = decoder, start

    @abstractmethod
    def _demand(self, rows: int, longest: int, shared: int) -> Demand:
        """The ``longest`` prompt's tokens include the ``shared`` ones."""

    @abstractmethod
    def _request(
        self, tokens: Sequence[int], source: Source | None, row: int, finish: Finish
    ) -> Request:
        """``row`` is the first with this prompt."""

    def bound(self, feeder: Feeder[Any], rows: int) -> Demand:
        return self._demand(1, ((rows and feeder.bound_on_shape(rows)) or [1])[0], 0)

    def work(self, feeder: Feeder[Any], rows: Array, deliver: Deliver) -> Work:
        assert isinstance(feeder, TextFeeder)
        prompts, start = Prompts.of(feeder, rows), self._start
        shared = prompts.shared() if self._decoder.shares_prefixes and not start else []

        def finish(own: list[int], result: Result) -> None:
            for row in own:
                deliver(row, result)

        def requests() -> Iterator[Request]:
            for ids, own in zip(prompts.ids, prompts.rows, strict=True):
                source = {IDS: ids.astype(np.int64)} if start else None
                then = functools.partial(finish, own)
                yield self._request(start or ids.tolist(), source, own[0], then)

        demand = self._demand(len(prompts.ids), prompts.longest, len(shared))
        return Work(demand, requests(), shared, prompts.reserve)
