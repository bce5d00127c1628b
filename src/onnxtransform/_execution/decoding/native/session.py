"""One call's live sequences on the native layers."""

import contextlib
from collections.abc import Sequence

import numpy as np

from onnxtransform import _native
from onnxtransform._core.errors import ExecutionError, OnnxTransformError
from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.decoding.decoder import Chunk, Demand, Source
from onnxtransform._execution.decoding.native.footprint import SessionPlan, positions_of
from onnxtransform._execution.decoding.native.pages import Cache, floats
from onnxtransform._execution.decoding.native.passes import Head, Loaded, Trunk
from onnxtransform._execution.decoding.native.programs import Programs
from onnxtransform._execution.decoding.native.read_ahead import reading_ahead
from onnxtransform._execution.decoding.native.sequences import Sequences
from onnxtransform._execution.decoding.native.sources import Sources
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.transformer.timing import Timing

_NONE, _NOTHING = np.zeros(0, np.int64), contextlib.nullcontext()


class NativeSession:
    def __init__(
        self, programs: Programs, loaded: Loaded, plan: SessionPlan, demand: Demand, work: Workspace
    ) -> None:
        self.pass_tokens, self._work = plan.pass_tokens, work
        self._encoder, self._ahead = loaded.encoder, loaded.ahead
        longest, slots = positions_of(demand), plan.slots + bool(demand.shared_tokens)
        biases = (programs.program.by_distance[name](longest) for name in programs.biases)
        self._biases = [np.array(each, FLOAT32, order="C") for each in biases]
        if programs.program.pair_bytes:
            _native.trim_heap()
        self._sources = sources = (
            Sources(programs, plan, slots, demand.source_length) if programs.encoder else None
        )
        own = Cache(programs.own_floats, plan.pages, slots, longest)
        self._sequences = Sequences(own, sources.cache if sources else None)
        self._arena = floats(plan.arena_floats)
        self._trunk = Trunk(programs, loaded, self._arena, work.pool, longest)
        self._head = Head(programs, loaded, self._arena, work.pool)

    def open(
        self,
        tokens: int,
        *,
        after: int | None = None,
        source: Source | None = None,
        least: int | None = None,
    ) -> int | None:
        sources, least = self._sources, tokens if least is None else min(least, tokens)
        if not sources or after is not None:
            slot = self._sequences.open(tokens, least, after, 0)
            if sources and after is not None and slot is not None:
                sources.share(slot, after)
            return slot
        source_tokens = sources.tokens_of(source)
        if sources.is_gathering:
            return None
        if (slot := self._sequences.open(tokens, least, None, source_tokens)) is None:
            sources.gather()
        elif source:
            sources.add(slot, source)
        return slot

    def has_room(self, sequence: int, tokens: int) -> bool:
        return self._sequences.has_room(sequence, tokens)

    def close(self, sequence: int) -> None:
        self._sequences.close(sequence)
        if self._sources:
            self._sources.remove(sequence)

    def step(self, chunks: Sequence[Chunk]) -> list[Array]:
        timing = Timing(self._work)
        try:
            if self._sources and self._encoder:
                slots = (each.sequence for each in chunks)
                self._sources.encode(slots, self._encoder, self._arena, self._work, timing)
            with reading_ahead(self._ahead) if self._ahead else _NOTHING:
                results = self._head.run(chunks, self._run_trunk(chunks, timing), timing)
        except OnnxTransformError:
            raise
        except (IndexError, ValueError) as error:
            raise ExecutionError(f"The decoder failed: {error}") from None
        timing.report()
        return results

    def _run_trunk(self, chunks: Sequence[Chunk], timing: Timing) -> Array:
        sequences, sources = self._sequences, self._sources
        ids: list[int] = []
        slots: list[int] = []
        positions: list[int] = []
        selected: list[int] = []
        for slot, tokens, logits, _ in chunks:
            if not 0 <= logits <= len(tokens) or not sequences.has_room(slot, len(tokens)):
                raise ValueError("a chunk does not fit its sequence")
            live = sequences.live[slot]
            ids.extend(tokens)
            slots += [slot] * len(tokens)
            positions += range(live.length, live.length + len(tokens))
            selected += range(len(ids) - logits, len(ids))
            live.length += len(tokens)
        if (count := len(ids)) > self.pass_tokens:
            raise ValueError(f"a pass has more than {self.pass_tokens} tokens")
        if not count:
            return np.empty((0, 0), FLOAT32)
        self._trunk.tabulate(max(positions) + 1)
        joined = np.array([*ids, *slots, *positions, *selected], np.int64)
        position_array = joined[2 * count : 3 * count]
        cached = _native.Pass(
            sequences.own.native,
            sources.cache.native if sources else None,
            joined[count : 2 * count],
            position_array,
            joined[3 * count :],
            sources.tokens if sources else _NONE,
            self._biases,
        )
        return self._trunk.run(joined[:count], position_array, len(selected), cached, timing)
