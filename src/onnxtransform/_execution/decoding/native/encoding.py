"""Run the encoder on some rows together, and store what the decoder attends to."""

import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onnxtransform import _native
from onnxtransform._core.types import Array
from onnxtransform._execution.decoding.decoder import Source
from onnxtransform._execution.decoding.native.pages import Cache
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.transformer.matrices import MatrixKind
from onnxtransform._execution.transformer.packing import Arena
from onnxtransform._execution.transformer.step import Layers

_FORMULA_COPIES = 2  # of the largest array that NumPy computes, beside the one that it keeps
_PAIR_BYTES = 32  # for the integers from which it computes a mask
_NONE = np.zeros(0, np.int64)


def length_of(source: Source) -> int:
    return int(max(each.shape[-1] for each in source.values()))


class EncoderSizes(NamedTuple):
    """What one row of some length takes in the encoder."""

    tokens: int
    """The number of keys that the encoder gives."""
    arena_floats: int
    row_bytes: int
    """Its entries and masks take this much, until its group has run."""
    passing_bytes: int
    """NumPy takes this much more while it computes them."""
    source_bytes: int
    """Its source takes this much while it waits."""


class Encoding:
    def __init__(self, layers: Layers) -> None:
        self._layers, self._layout = layers, layers.layout
        (self._level,) = {each.level for each in layers.results.values()}
        self._unfolds = [each for each in self._layout.computed if each.kind == MatrixKind.UNFOLD]

    def _lengths(self, length: int) -> list[int]:
        lengths = [1, *(level.fixed_tokens or length for level in self._layers.levels)]
        for matrix in self._unfolds:
            kernel, stride, pad = matrix.sizes
            before = lengths[matrix.inputs[0].matrix.level]
            lengths[matrix.level] = max((before + 2 * pad - kernel) // stride + 1, 0)
        return lengths

    def tokens(self, length: int) -> int:
        """Give the number of keys for a source of so many tokens or frames."""
        return self._lengths(length)[self._level]

    def _arena_floats(self, length: int) -> int:
        return sum(map(operator.mul, self._lengths(length), self._layout.floats))

    def sizes(self, length: int) -> EncoderSizes:
        lengths, masks = self._lengths(length), self._layers.mask_shapes.values()
        pairs = [(each.heads, lengths[each.queries] * lengths[each.keys]) for each in masks]
        arrays = [4 * lengths[each.level] * each.width for each in self._layout.entries]
        arrays += [4 * heads * count for heads, count in pairs]
        indices = _PAIR_BYTES * max((count for _, count in pairs), default=0)
        # A source is token ids, or else the frames that the first convolution reads.
        width = self._unfolds[0].inputs[0].width if self._unfolds else 2
        return EncoderSizes(
            tokens=self.tokens(length),
            arena_floats=self._arena_floats(length),
            row_bytes=sum(arrays),
            passing_bytes=_FORMULA_COPIES * max(arrays) + indices,
            source_bytes=4 * width * length,
        )

    def groups(
        self, sources: dict[int, Source], most_length: int, most_floats: int
    ) -> Iterator[dict[int, Source]]:
        """Cut the rows into groups whose lengths and arenas add up to no more than these."""
        group: dict[int, Source] = {}
        length = floats = 0
        for slot, source in sources.items():
            own_floats = self._arena_floats(own_length := length_of(source))
            if group and (length + own_length > most_length or floats + own_floats > most_floats):
                yield group
                group, length, floats = {}, 0, 0
            group[slot], length, floats = source, length + own_length, floats + own_floats
        yield group

    def run(
        self,
        program: _native.TokenProgram,
        sources: dict[int, Source],
        cache: Cache,
        memory: Array,
        work: Workspace,
    ) -> Sequence[float]:
        """Each row is a batch of its own to NumPy, so no other row can change its bits."""
        layers, layout = self._layers, self._layout
        batches = [layers.prepared(self._inputs(each), work) for each in sources.values()]
        arena = Arena(layout, batches)
        lengths = np.diff(arena.starts[self._level])
        if (expected := [self.tokens(length_of(e)) for e in sources.values()]) != lengths.tolist():
            raise ValueError(f"the encoder gives {lengths.tolist()} states, and not {expected}")
        arena.fill(memory)
        slots = np.repeat(list(sources), lengths)
        positions = np.concatenate([np.arange(each) for each in lengths])
        stored = _native.Pass(cache.native, None, slots, positions, _NONE, _NONE, [])
        masks = [[batch.arrays[name] for batch in batches] for name in layout.masks]
        timed = work.profiler is not None
        return program.run(memory, arena.starts, arena.positions(), masks, work.pool, timed, stored)

    def _inputs(self, source: Source) -> list[Array]:
        """A source is one array. The other input, if there is one, is its mask."""
        (values,) = (each for name, each in source.items() if name != "attention_mask")
        mask = np.ones((1, values.shape[-1]), np.int64)
        return [mask if name == "attention_mask" else values[None] for name in self._layers.inputs]
