"""Run one pass: the trunk on all its tokens, and the head on those whose logits are wanted."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxtransform import _native
from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.decoding.decoder import Chunk
from onnxtransform._execution.decoding.native.footprint import POSITION_BLOCK
from onnxtransform._execution.decoding.native.programs import Programs
from onnxtransform._execution.scheduler.step import FileRange
from onnxtransform._execution.transformer.layout import Layout
from onnxtransform._execution.transformer.linears import Kernel
from onnxtransform._execution.transformer.matrices import Matrix, MatrixKind
from onnxtransform._execution.transformer.timing import Timing

# Chosen columns are read in pieces of 64. So only a few are worth it.
_CHOSEN_SHARE, _ALWAYS_CHOSEN = 1 / 512, 8


class Loaded(NamedTuple):
    """The native programs, whose weights are held or read as the plan says."""

    held: tuple[int, ...]
    trunk: _native.TokenProgram
    head: _native.TokenProgram
    encoder: _native.TokenProgram | None
    projection: Kernel | None
    """The head's weight, if that is all there is to the head."""
    ahead: tuple[FileRange, ...]
    """The weights that are read ahead of each pass."""


class _Frame(NamedTuple):
    """Where a token program has its matrices, for some numbers of rows on its levels.

    It is kept while those stay the same. A pass pushes NumPy's own code out of the processor's
    cache, so that with few rows each call counts.
    """

    rows: tuple[int, ...]
    starts: list[Array]
    entries: list[Array]
    result: Array


def _frame(arena: Array, layout: Layout, result: Matrix, *rows: int) -> _Frame:
    """To a token program, a pass is one sequence with so many rows on each level from 1 on."""
    counts = 1, *rows

    def view(matrix: Matrix) -> Array:
        count, level = counts[matrix.level], matrix.level
        start = sum(n * floats for n, floats in zip(counts[:level], layout.floats, strict=False))
        start += layout.places[matrix] * count
        return arena[start : start + count * matrix.width].reshape(count, matrix.width)

    starts = list(np.array([(0, each) for each in counts], np.int64))
    return _Frame(rows, starts, [*map(view, layout.entries)], view(result))


class Trunk:
    def __init__(
        self,
        programs: Programs,
        loaded: Loaded,
        arena: Array,
        pool: _native.ThreadPool,
        positions: int,
    ) -> None:
        self._programs, self._native, self._arena, self._pool = programs, loaded.trunk, arena, pool
        self._program = program = programs.program
        self._tables = {
            each.array: np.empty((positions + POSITION_BLOCK, each.width), FLOAT32)
            for each in programs.trunk.entries
            if each.array in program.by_position
        }
        self._tabulated, self._frame = 0, self._new_frame(0, 0)

    def run(
        self, ids: Array, positions: Array, selected: int, cached: _native.Pass, timing: Timing
    ) -> Array:
        """Give what the head takes, for each of the selected tokens. It lies in the arena."""
        if self._frame.rows != (len(ids), selected):
            self._frame = self._new_frame(len(ids), selected)
        _, starts, entries, result = self._frame
        for entry, rows in zip(self._programs.trunk.entries, entries, strict=True):
            if (table := self._tables.get(entry.array)) is None:
                rows[...] = self._program.by_token[entry.array](ids)
            else:
                table.take(positions, 0, rows, "clip")
        timing.add(self._native.run(self._arena, starts, [], [], self._pool, timing.is_on, cached))
        return result

    def tabulate(self, positions: int) -> None:
        """Compute the tables for at least so many positions."""
        most = self._program.positions
        if most is not None and positions > most:
            raise ValueError(f"the model has no positions beyond {most}")
        while (start := self._tabulated) < positions:
            stop = min(start + POSITION_BLOCK, most or start + POSITION_BLOCK)
            for name, table in self._tables.items():
                table[start:stop] = self._program.by_position[name](start, stop)
            self._tabulated = stop

    def _new_frame(self, tokens: int, selected: int) -> _Frame:
        matrix, first, width = self._programs.hidden
        frame = _frame(self._arena, self._programs.trunk, matrix, tokens, selected)
        return frame._replace(result=frame.result[:, first : first + width])


class Head:
    def __init__(
        self, programs: Programs, loaded: Loaded, arena: Array, pool: _native.ThreadPool
    ) -> None:
        self._layout, self._logits = programs.head, programs.logits
        self._loaded, self._arena, self._pool = loaded, arena, pool
        most = max(programs.logits.width * _CHOSEN_SHARE, _ALWAYS_CHOSEN)
        self._most_chosen = most if loaded.projection else -1
        self._frame = _frame(arena, self._layout, self._logits, 0)

    def run(self, chunks: Sequence[Chunk], hidden: Array, timing: Timing) -> list[Array]:
        """Chunks that choose the same few tokens share a product, and all others share one."""
        groups: dict[bytes | None, list[int]] = defaultdict(list)
        places, row = [], 0
        for _, _, count, among in chunks:
            is_few = among is not None and len(among) <= self._most_chosen
            key = np.asarray(among, np.int64).tobytes() if is_few else None
            places.append((key, len(groups[key])))
            groups[key] += range(row, row + count)
            row += count
        whole = groups.pop(None, [])
        # The whole product comes last, since it writes over the arena, where `hidden` lies.
        logits: dict[bytes | None, Array] = {
            key: self._chosen(hidden[rows], np.frombuffer(key, np.int64), timing)
            for key, rows in groups.items()
            if key is not None
        }
        logits[None] = self._whole(hidden[whole] if groups else hidden, timing)
        results = []
        for (_, _, count, among), (key, first) in zip(chunks, places, strict=True):
            own = logits[key][first : first + count]
            results.append(own if among is None or key is not None else _taken_in_place(own, among))
        return results

    def _whole(self, hidden: Array, timing: Timing) -> Array:
        if self._frame.rows != (len(hidden),):
            self._frame = _frame(self._arena, self._layout, self._logits, len(hidden))
        _, starts, (entry,), logits = self._frame
        if len(hidden):
            entry[...] = hidden  # which NumPy copies first if the two overlap
            timing.add(self._loaded.head.run(self._arena, starts, [], [], self._pool, timing.is_on))
        return logits

    def _chosen(self, hidden: Array, among: Array, timing: Timing) -> Array:
        started, out = time.perf_counter(), np.empty((len(hidden), len(among)), FLOAT32)
        if out.size and (projection := self._loaded.projection):
            projection.multiply_chosen(hidden, out, among, self._logits.bias, self._pool)
        timing.add_one(MatrixKind.LINEAR, time.perf_counter() - started)
        return out


def _taken_in_place(logits: Array, among: Array) -> Array:
    """Many rows that each choose most of the vocabulary would otherwise take twice the memory."""
    if len(among) > logits.shape[1]:
        return logits[:, among]
    for row in logits:
        row[: len(among)] = row[among]
    return logits[:, : len(among)]
