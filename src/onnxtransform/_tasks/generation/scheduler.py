"""Continuous batching: all live sequences take each pass together, and a free place is refilled."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._execution.decoding.decoder import Chunk, Session
from onnxtransform._tasks.generation.request import Request


def run(
    session: Session,
    requests: Iterable[Request],
    shared: Sequence[int] = (),
    most_rows: int | None = None,
    tick: Callable[[int], None] = lambda _: None,
) -> None:
    """Run the requests, which all start with the ``shared`` tokens, and those that follow them.

    After each pass, ``tick`` gets the number of new tokens. After an error, sequences stay open.
    """
    _Scheduler(session, iter(requests), shared, most_rows or math.inf, tick).run()


@dataclass(slots=True)
class _Stem:
    """A sequence that others continue. It is closed when the last of them is."""

    sequence: int
    users: int = 1
    stem: "_Stem | None" = None


@dataclass(slots=True)
class _Row:
    request: Request
    stem: _Stem | None
    started: bool = False
    pending: Sequence[int] = ()
    """The tokens that are still to run before the request is asked again."""
    most_tokens: int = 0
    sequence: int = -1
    spare: int | None = None
    """An empty sequence that holds a place for the branches, so that stems never take all."""
    parts: list[Array] = field(default_factory=list)
    """The logits from earlier passes, if those that are wanted did not fit in one."""


class _Scheduler:
    def __init__(
        self,
        session: Session,
        requests: Iterator[Request],
        shared: Sequence[int],
        most_rows: float,
        tick: Callable[[int], None],
    ) -> None:
        self._session, self._requests, self._shared = session, requests, shared
        self._most_rows, self._tick = most_rows, tick
        self._pass_tokens = session.pass_tokens or math.inf
        self._prefix: _Stem | None = None
        self._live: list[_Row] = []
        self._waiting: deque[_Row] = deque()
        self._is_full = False
        """Whether the first waiting row was refused, and no sequence was closed since."""

    def run(self) -> None:
        self._run_prefix()
        while True:
            self._admit()
            if not self._live:
                break
            self._run_pass()
        assert not self._waiting, "a session has room for any one of the rows of its demand"
        self._release(self._prefix)

    def _run_prefix(self) -> None:
        if not (tokens := self._shared):
            return
        sequence = self._session.open(len(tokens))
        assert sequence is not None
        step = self._session.pass_tokens or len(tokens)
        for start in range(0, len(tokens), step):
            self._session.step([Chunk(sequence, tokens[start : start + step], 0)])
            self._tick(0)
        self._prefix = _Stem(sequence)

    def _admit(self) -> None:
        """Open sequences for as long as the next pass has room for their tokens."""
        if self._is_full:
            return
        live, waiting = self._live, self._waiting
        room = self._pass_tokens - sum([len(row.pending) for row in live])
        while room > 0 and len(live) < self._most_rows:
            if not waiting:
                if (request := next(self._requests, None)) is None:
                    return
                waiting.append(self._row(request))
            row = waiting[0]
            if not row.started:
                self._start(row)
            if not len(row.pending):
                waiting.popleft()
                self._follow([self._row(each) for each in row.request.finish()])
                self._release(row.stem)
            elif self._open(row):
                live.append(waiting.popleft())
                room -= len(row.pending)
            else:
                self._is_full = True
                return

    def _row(self, request: Request, stem: _Stem | None = None) -> _Row:
        if stem := stem or self._prefix:
            stem.users += 1
        return _Row(request, stem)

    def _start(self, row: _Row) -> None:
        request, skipped = row.request, len(self._shared) if row.stem is self._prefix else 0
        row.most_tokens, row.started = len(request.tokens) - skipped + request.room, True
        request.start()
        row.pending = request.tokens[skipped:]

    def _follow(self, rows: list[_Row]) -> None:
        """These go ahead of a new row that waits, which may be waiting for their stem's place."""
        self._waiting.extendleft(reversed(rows))

    def _open(self, row: _Row) -> bool:
        session, request = self._session, row.request
        after = row.stem.sequence if row.stem else None
        # A stem keeps its memory until its branches are done, so none of them may wait for more.
        least = None if request.branch_room or row.stem is not self._prefix else len(row.pending)
        sequence = session.open(row.most_tokens, after=after, source=request.source, least=least)
        if sequence is None:
            return False
        if request.branch_room:
            row.spare = session.open(request.branch_room, after=after, source=request.source)
            if row.spare is None:
                session.close(sequence)
                return False
        row.sequence, request.source = sequence, None
        return True

    def _run_pass(self) -> None:
        """Older rows go first, so those that decode take a token each, and prefill the rest."""
        rows, chunks, room, has_room = [], [], self._pass_tokens, self._session.has_room
        for row in self._live:
            request, tokens = row.request, row.pending
            count = len(tokens) if len(tokens) <= room else self._cut(row, int(room))
            if not count or not has_room(row.sequence, count):
                continue
            rows.append(row)
            wanted = min(max(request.logits - (len(tokens) - count), 0), count)
            tokens, row.pending = tokens[:count], tokens[count:]
            chunks.append(Chunk(row.sequence, tokens, wanted, request.among if wanted else None))
            if not (room := room - count):
                break
        assert chunks, "one of a session's open sequences can always go on"
        written, finished = 0, False
        for row, chunk, logits in zip(rows, chunks, self._session.step(chunks), strict=True):
            if len(row.pending):
                row.parts += [logits.copy()] if chunk.logits else []
                continue
            if row.parts:
                logits, row.parts = np.concatenate([*row.parts, logits]), []
            if (tokens_after := row.request.advance(logits)) is not None:
                row.pending = tokens_after
            else:
                self._finish(row)
                finished = True
            written += len(row.pending) or 1
        if finished:
            self._live = [row for row in self._live if len(row.pending)]
        self._tick(written)

    def _cut(self, row: _Row, room: int) -> int:
        """Tokens whose logits are wanted stay in one pass if they can, to save copying those."""
        logits = min(row.request.logits, len(row.pending))
        return min(room, len(row.pending) - logits) if logits <= self._pass_tokens else room

    def _finish(self, row: _Row) -> None:
        own = _Stem(row.sequence, 1, row.stem)
        if row.spare is not None:
            self._session.close(row.spare)
        stem = own if row.request.branch_room else None
        self._follow([self._row(each, stem) for each in row.request.finish()])
        self._release(own)
        self._is_full = False

    def _release(self, stem: _Stem | None) -> None:
        while stem:
            stem.users -= 1
            if stem.users:
                return
            self._session.close(stem.sequence)
            stem = stem.stem
