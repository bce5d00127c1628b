"""The live sequences of a decoder that takes its keys and values as inputs, and gives new ones.

Each sequence runs alone, since a batch would pad it, and may quantize it with the others. Its
prompt is one run, and each later token another. Those are the uses that every exporter checks.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.errors import ModelError
from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.decoding.decoder import Chunk, Source
from onnxtransform._execution.scheduler.job import Job
from onnxtransform._execution.scheduler.memory import PooledMemory
from onnxtransform._graph.decoder_signature import FEATURES, IDS, Cache, Part, Role, Signature

Run = Callable[[Part, Iterable[Job]], None]
_LINE_BYTES = 64


def cache_bytes(signature: Signature, tokens: int, states: int) -> dict[Cache | None, int]:
    """Give the room for each cache of one sequence. None stands for the encoder's states."""
    sizes: dict[Cache | None, int] = {}
    for part in signature.parts:
        for cache, name in part.past.items():
            elements = math.prod(signature.heads[cache]) * (states if cache.cross else tokens)
            sizes[cache] = elements * part.dtype(name).itemsize
        if reader := part.inputs.get("states"):
            sizes[None] = states * signature.state_width * part.dtype(reader).itemsize
    return {key: -(-size // _LINE_BYTES) * _LINE_BYTES for key, size in sizes.items()}


@dataclass
class _Sequence:
    most_tokens: int
    source: Source | None = None
    """This is dropped once the encoder has run."""
    states: int = 0
    tokens: list[int] = field(default_factory=list)
    done: int = 0
    """So many of the tokens have been run."""
    held: dict[Cache | None, Array] = field(default_factory=dict)
    """Until it has run, these are the arrays of the sequence that it continues."""
    room: dict[Cache | None, Array] = field(default_factory=dict)


class _Job(NamedTuple):
    feeds: Callable[[], dict[str, Any]]
    finish: Callable[[list[Any]], None]


class OrtSession:
    """It has memory for so many ``places``, each of which takes one sequence."""

    pass_tokens = None

    def __init__(self, signature: Signature, run: Run, places: int, nbytes: int) -> None:
        self._signature, self._run, self._places = signature, run, places
        self._open: dict[int, _Sequence] = {}
        self._numbers = itertools.count()
        self._memory = PooledMemory()
        self._memory.set_limit(nbytes)

    def open(
        self,
        tokens: int,
        *,
        after: int | None = None,
        source: Source | None = None,
        least: int | None = None,
    ) -> int | None:
        new = _Sequence(tokens, source=source)
        if after is not None:
            old = self._open[after]
            own = [*old.tokens], old.done, {**old.held}
            new = _Sequence(len(old.tokens) + tokens, old.source, old.states, *own)
        if len(self._open) >= self._places:
            return None
        self._open[number := next(self._numbers)] = new
        return number

    def has_room(self, sequence: int, tokens: int) -> bool:
        return True

    def close(self, sequence: int) -> None:
        del self._open[sequence]

    def release(self) -> None:
        self._open.clear()
        self._memory.set_limit(0)

    def step(self, chunks: Sequence[Chunk]) -> list[Array]:
        signature, results = self._signature, []
        runs: list[list[tuple[_Sequence, int, Array | None, Array | None]]] = []
        for chunk in chunks:
            sequence = self._open[chunk.sequence]
            sequence.tokens += chunk.tokens
            assert len(sequence.tokens) <= sequence.most_tokens
            assert chunk.logits <= len(chunk.tokens)
            width = signature.vocabulary if chunk.among is None else len(chunk.among)
            results.append(logits := self._memory.empty((chunk.logits, width), FLOAT32))
            if not chunk.logits:
                continue  # its tokens wait, so that it does not matter how they were cut
            stop = len(sequence.tokens) + 1
            first = stop - chunk.logits
            by_token = signature.step and (sequence.done or signature.start.takes_one_token)
            start = sequence.done + 1 if by_token else first
            outs = [*[None] * (first - start), *logits]
            runs.append([(sequence, start + i, chunk.among, out) for i, out in enumerate(outs)])
        if signature.encoder and (fresh := [own[0][0] for own in runs if own[0][0].source]):
            self._run(signature.encoder, [*map(self._encoding, fresh)])
        for together in itertools.zip_longest(*runs):
            jobs: dict[bool, list[Job]] = {}
            for sequence, stop, among, out in filter(None, together):
                goes_on = bool(sequence.done and signature.step)
                jobs.setdefault(goes_on, []).append(self._decoding(sequence, stop, among, out))
            for goes_on, own in jobs.items():
                self._run((goes_on and signature.step) or signature.start, own)
        return results

    def _encoding(self, sequence: _Sequence) -> Job:
        part, source = self._signature.encoder, sequence.source
        assert part and source
        role: Role = "ids" if "ids" in part.inputs else "features"
        values = source[IDS if role == "ids" else FEATURES][None]
        given: Mapping[Role, Any] = {role: values, "mask": np.ones((1, values.shape[-1]))}

        def finish(results: list[Any]) -> None:
            keys: list[Cache | None] = [*[None] * bool(part.result), *part.present]
            sequence.source, sequence.states = None, results[0].shape[-2]
            self._keep(sequence, dict(zip(keys, results, strict=True)))

        return _Job(functools.partial(_feeds, part, given), finish)

    def _decoding(
        self, sequence: _Sequence, stop: int, among: Array | None, out: Array | None
    ) -> Job:
        """Run the sequence up to token ``stop``, whose logits go into ``out``."""
        signature = self._signature
        start = sequence.done if signature.step else 0
        part = (start and signature.step) or signature.start

        def feeds() -> dict[str, Any]:
            shapes = signature.shapes(part, stop - start, start, sequence.states)
            positions = np.arange(start, stop)
            given: Mapping[Role, Any] = {
                "ids": [sequence.tokens[start:stop]],
                "mask": np.ones((1, stop)),
                "positions": positions[None],
                "cache positions": positions,
                "states": sequence.held.get(None),
                "source mask": np.ones((1, sequence.states)),
            }
            held = sequence.held
            return _feeds(part, given) | {
                name: held[cache]
                if start or cache.cross
                else np.zeros(shapes[name], part.dtype(name))
                for cache, name in part.past.items()
            }

        def finish(results: list[Any]) -> None:
            logits, *present = results
            if logits.shape != (1, signature.vocabulary):
                raise _wrong_size(part, logits.shape)
            if out is not None:
                out[:] = logits[0] if among is None else logits[0, among]
            self._keep(sequence, dict(zip(part.present, present, strict=True)))
            sequence.done = stop

        return _Job(feeds, finish)

    def _keep(self, sequence: _Sequence, values: Mapping[Cache | None, Array]) -> None:
        """Copy them into one block, which lasts. Growing arrays would leave holes in the heap."""
        if values and not sequence.room:
            sizes = cache_bytes(self._signature, sequence.most_tokens, sequence.states)
            shared = [key for key in sequence.held if key is None or key.cross]
            sizes |= dict.fromkeys(shared, 0)
            block = self._memory.empty((sum(sizes.values()),), np.uint8)
            parts = np.split(block, np.cumsum([*sizes.values()])[:-1])
            sequence.room = dict(zip(sizes, parts, strict=True))
        for key, value in values.items():
            if value.nbytes > len(room := sequence.room[key]):
                raise _wrong_size(self._signature.start, value.shape)
            sequence.held[key] = held = room[: value.nbytes].view(value.dtype).reshape(value.shape)
            held[...] = value


def _feeds(part: Part, given: Mapping[Role, Any]) -> dict[str, Any]:
    return {name: np.asarray(given[role], part.dtype(name)) for role, name in part.inputs.items()}


def _wrong_size(part: Part, shape: tuple[int, ...]) -> ModelError:
    return ModelError(
        f"The model {part.graph.model.files} gave a tensor of shape {shape} for one row, which "
        "is not the size that it declares.",
        "export the model again.",
    )
