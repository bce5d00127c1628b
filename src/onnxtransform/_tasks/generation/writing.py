"""The request that writes a text, one token after another."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.errors import ExecutionError, listing
from onnxtransform._core.message import row_named
from onnxtransform._core.types import Array
from onnxtransform._execution.decoding.decoder import Source
from onnxtransform._graph.decoder_signature import IDS
from onnxtransform._tasks.generation.guide import Guide
from onnxtransform._tasks.generation.processors import Processor, processors_of
from onnxtransform._tasks.generation.request import Request
from onnxtransform._tasks.generation.rules import Rules
from onnxtransform._tasks.generation.sampling import Sampler


class Written(NamedTuple):
    tokens: list[int]
    """The new tokens, with the forced ones, and without an end token."""
    complete: bool
    """This is false if ``max_tokens`` cut the text."""
    guide: Any = None
    end: int | None = None
    """The end token that came last, if one did."""


class Writing(Request):
    def __init__(
        self,
        tokens: Sequence[int],
        rules: Rules,
        then: Callable[[Written], Iterable[Request] | None],
        *,
        source: Source | None = None,
        guide: Callable[[], Guide] | None = None,
        stops: Callable[[list[int]], bool] | None = None,
        row: int | None = None,
        columns: Sequence[Hashable] = (),
    ) -> None:
        """``stops`` tells whether the new tokens end the text. Errors name the last two."""
        self.tokens, self.source, self.room = tokens, source, rules.max_tokens - 1
        self._rules, self._then, self._make_guide = rules, then, guide
        self._stops, self._row, self._columns = stops, row, columns
        self._new: list[int] = []
        self._all: list[int] = []
        """All of the sequence's tokens, if a processor needs them."""
        self._processors: list[Processor] = []
        self._guide: Guide | None = None
        self._sampler: Sampler | None = None
        self._allowed: Array | None = None
        self._first, self._complete = len(tokens), False
        self._end: int | None = None

    def start(self) -> None:
        rules, source = self._rules, self.source
        prompt = source.get(IDS) if source else self.tokens
        self._processors = processors_of(rules, len(self.tokens), prompt)
        if self._processors:
            self._all = list(self.tokens)
        if rules.temperature:
            self._sampler = Sampler(rules, self.tokens, source)
        if self._make_guide:
            self._guide = self._make_guide()
            forced = self._guided([])
            self.tokens = () if forced is None else [*self.tokens, *forced]

    def advance(self, logits: Array) -> Sequence[int] | None:
        token, rules, new = self._choose(logits[0]), self._rules, self._new
        is_last, ends = len(new) + 1 == rules.max_tokens, token in rules.ends
        if (is_forced := is_last and rules.forced_last is not None) or ends:
            self._complete, self._end = ends, rules.forced_last if is_forced else token
            return None
        new.append(token)
        if self._stops and self._stops(new):
            self._complete = True
            return None
        if self._guide:
            self._guide.accept(token)
            return self._guided([token])
        return None if is_last else [token]

    def _guided(self, tokens: list[int]) -> list[int] | None:
        """Add the forced tokens to these. None means that the text has ended."""
        assert self._guide
        guide, new, most = self._guide, self._new, self._rules.max_tokens
        new += (forced := guide.forced())
        if len(new) >= most or guide.done:
            self._complete = len(new) <= most and guide.done
            del new[most:]
            return None
        # The processors go by a token's id, and so take all the logits.
        self._allowed = guide.allowed()
        self.among = None if self._processors else self._allowed
        return [*tokens, *forced]

    def _choose(self, logits: Array) -> int:
        among = self._allowed
        if self._processors:
            self._all += self._new[len(self._all) - self._first :]
            for change in self._processors:
                change(logits, self._all)
            logits = logits if among is None else logits[among]
        if self._guide and among is None:
            self._guide.change(logits)
        place = int(logits.argmax())  # the first of equal ones, as in PyTorch
        if not math.isfinite(best := logits[place]):
            if np.isnan(best) or self._sampler:
                raise self._no_token(best)
        elif self._sampler:
            place = self._sampler.choose(logits)
        return place if among is None else int(among[place])

    def _no_token(self, best: float) -> ExecutionError:
        columns = f"column {listing(self._columns)} in " if self._columns else ""
        where = "" if self._row is None else f" for {columns}" + row_named(self._row)
        return ExecutionError(
            f"The model's best logit is {best} after {len(self._new)} new tokens" + where + ".",
            "if it computes in float16, use a variant in float32 or with integer weights.",
            row=self._row,
            column=self._columns[0] if len(self._columns) == 1 else None,
        )

    def finish(self) -> Iterable[Request]:
        return self._then(Written(self._new, self._complete, self._guide, self._end)) or ()
