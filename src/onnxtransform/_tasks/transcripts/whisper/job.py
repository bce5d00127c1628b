"""Transcribe each recording as a chain of windows. Those of different recordings share passes."""

import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.columns import Piece
from onnxtransform._core.errors import ExecutionError
from onnxtransform._core.message import Message, fix, row_named, spec_call
from onnxtransform._core.types import Array
from onnxtransform._engine.feeder import PROPAGATE, Feeder
from onnxtransform._execution.decoding.decoder import Demand
from onnxtransform._graph.decoder_signature import FEATURES
from onnxtransform._inputs.audio.mel import Mel
from onnxtransform._inputs.audio.spectrograms import (
    SpectrogramBinding,
    SpectrogramFeeder,
    open_bytes,
    reading_bytes,
)
from onnxtransform._tasks.generation.job import Deliver, Job, Result, Work
from onnxtransform._tasks.generation.request import Request
from onnxtransform._tasks.generation.rules import Rules
from onnxtransform._tasks.generation.text_jobs import text_columns
from onnxtransform._tasks.generation.writing import Writing, Written
from onnxtransform._tasks.transcripts.whisper.guide import Suppressed, WindowGuide
from onnxtransform._tasks.transcripts.whisper.settings import Opening
from onnxtransform._tasks.transcripts.whisper.spellings import Spellings
from onnxtransform._tasks.transcripts.whisper.timestamps import Timestamps

_Then = Callable[[Written], list[Request]]
_Windows = Generator[Callable[[_Then], Request], Written, None]
"""This yields what makes each window's request, and is sent what the window wrote."""


class Lengths(NamedTuple):
    """The limits on a window's tokens."""

    positions: int
    """The decoder has so many, for the opening and the text."""
    new: int | None
    total: int | None
    """This counts the opening, and holds only without a limit on the ``new`` tokens."""

    def most_new(self, opening: int, earlier_windows: int) -> int:
        """transformers adds the opening's length to ``max_length`` again for each window."""
        own = self.new or (self.total and self.total + opening * earlier_windows)
        return min(own or self.positions, self.positions - opening)


class Transcribing(Job):
    """A result is a byte that tells whether the text is complete, and then the text."""

    most_rows = 16  # more gain less from sharing the weights than it costs to clear their pages

    def __init__(
        self,
        binding: SpectrogramBinding,
        start: int,
        opening: Opening,
        rules: Rules,
        lengths: Lengths,
        spellings: Spellings,
        reports_cuts: bool,
        reserve: Reserve,
    ) -> None:
        """Unless it ``reports_cuts`` in a column, a text that a limit has cut is an error."""
        self._binding, self._mel = binding, Mel(*binding.mel)
        self._start, self._opening, self._lengths = start, opening, lengths
        self._spellings, self._reports_cuts = spellings, reports_cuts
        # A recording may wait for a place, beside the next window of another.
        waiting = reading_bytes(self._mel) + self._mel.window_bytes
        self.reserve = Reserve.total(reserve, Reserve(waiting + spellings.nbytes))
        self._timestamps = Timestamps(
            opening.no_timestamps + 1, rules.ends[0], opening.latest_start
        )
        # The guide suppresses these, since that comes after the language and before the timestamps.
        lists = rules.suppressed, rules.suppressed_first
        self._suppressed = Suppressed(*(np.array(each, np.intp) for each in lists))
        self._rules = rules._replace(suppressed=(), suppressed_first=())
        asked = fix(outputs=spec_call("Generate", max_tokens=lengths.positions))
        self._marked = asked + " to get the text, with a column that marks such rows"
        self.unfinished_hint = "pass " + self._marked + "."

    def bound(self, feeder: Feeder[Any], rows: int) -> Demand:
        positions, new, _ = self._lengths
        tokens = min((new or positions) + len(self._opening.tokens) + 3, positions)
        return Demand(1, tokens, source_length=self._mel.frames, row_bytes=open_bytes(self._mel))

    def work(self, feeder: Feeder[Any], rows: Array, deliver: Deliver) -> Work:
        assert isinstance(feeder, SpectrogramFeeder)
        least, largest = self.bound(feeder, 1), feeder.survey(rows)
        demand = least._replace(rows=len(rows), row_bytes=least.row_bytes + largest.nbytes)

        def requests() -> Iterator[Request]:
            for row in rows.tolist():
                yield from _next_of(self._windows(feeder, row, deliver), None)

        return Work(demand, requests(), reserve=largest)

    def _windows(self, feeder: SpectrogramFeeder, row: int, deliver: Deliver) -> _Windows:
        """Follow the sequential algorithm of transformers, without its fallbacks."""
        result: Result = None
        with feeder.reading_row(row):
            spectrogram = feeder.spectrogram(row)
            is_timed = self._opening.timed or spectrogram.is_long
            timestamps = self._timestamps if is_timed else None
            languages = self._opening.languages
            opening = [*self._opening.tokens, *[self._opening.no_timestamps] * (not is_timed)]
            place, texts, is_complete = 0, list[str](), True
            while place < spectrogram.frames:
                before = bool(languages) + len(opening)
                most = self._lengths.most_new(1 + before, len(texts))
                written = yield functools.partial(
                    Writing,
                    [self._start],
                    self._rules._replace(max_tokens=before + most),
                    source={FEATURES: spectrogram.window(place)},
                    guide=functools.partial(
                        WindowGuide, languages, opening, self._suppressed, timestamps
                    ),
                    row=row,
                )
                languages, opening = (), written.tokens[:before]
                tokens, covered = self._timestamps.settle(written.tokens[before:])
                texts.append(self._spellings.text(tokens))
                # What follows the last whole segment is heard again. With none, it would be lost.
                if not covered and not written.complete:
                    is_complete = False
                    if not self._reports_cuts:
                        result = self._cut(row, place, most, texts[-1])
                        break
                place += covered or self._mel.frames
            else:
                result = bytes([is_complete]) + "".join(texts).encode()
        deliver(row, result)

    def _cut(self, row: int, place: int, most: int, text: str) -> ExecutionError:
        (column,), seconds = self._binding.columns, place * self._mel.hop / self._mel.rate
        return ExecutionError(
            Message(
                f"The transcript of column {column!r} in " + row_named(row),
                f" is not complete: the text from {seconds:.0f} s on did not end within {most} ",
                f"tokens. Its last words are {text[-80:]!r}.",
            ),
            Message(
                "if those repeat, Whisper may have the language wrong, or hear no speech. Pass ",
                self._marked + ", or ",
                PROPAGATE,
            ),
            row=row,
            column=column,
        )

    def columns(self, results: Sequence[bytes | None], propagate: bool) -> list[Piece]:
        return text_columns(results, propagate)[: 1 + self._reports_cuts]


def _next_of(windows: _Windows, written: Any) -> list[Request]:
    try:
        make = windows.send(written)
    except StopIteration:
        return []
    return [make(functools.partial(_next_of, windows))]
