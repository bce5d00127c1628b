"""The step that runs a transformer's layers in one native call."""

import functools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from onnxtransform import _native
from onnxtransform._core.amounts import NOTHING, Amount
from onnxtransform._core.types import FLOAT32, Array, DType
from onnxtransform._execution.scheduler.step import Cost, FileRange, Setup, Weights
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._execution.transformer.formulas import Formulas
from onnxtransform._execution.transformer.layout import Layout
from onnxtransform._execution.transformer.matrices import Matrix, MatrixKind, in_order
from onnxtransform._execution.transformer.packing import (
    Arena,
    TokenBatch,
    blank_empty_rows,
    without_padding,
)
from onnxtransform._execution.transformer.timing import OPERATORS, Timing
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes

SIZES = "\0sizes"
"""The name of the array with the numbers of rows and of tokens where a program first starts."""
# Bytes as they are laid out, per second: to be held, and tile by tile.
_HOLD_RATE, _TILE_RATE = 4e9, 8e9
_INTEGER_SPEEDUP = 3
_SMALLEST_WINNING_ELEMENTS = 2**20
_LEAST_BATCH_BYTES = 8 * 2**20
_BATCH_PER_TABLES = 4  # each batch projects its tables again, so it must outweigh them
_FORMULA_COPIES = 3  # of the largest array that NumPy computes
_ATTENTION_SCRATCH_BYTES = 128 * 1024


class Level(NamedTuple):
    """A run of tokens that each row has, such as an encoder's or a decoder's."""

    sizes: tuple[str, ...]
    """The arrays with its numbers of rows and of tokens, which must all agree."""
    measured: tuple[str, int]
    """A tensor of the graph with a vector for each token, and the width of that vector."""
    padding: str = ""
    """The input that marks the padding which we added, if no result needs that computed."""
    table_rows: int = 0
    """If its tokens are rows of a table that a batch shares, the most that there are."""
    fixed_tokens: int = 0
    """If both probes gave it this many tokens, the program was read for that number alone."""


class MaskShape(NamedTuple):
    heads: int
    queries: int
    """The level of its queries, or 0 if they all share one row of it."""
    keys: int
    """The level of its keys."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Layers(NativeStep[_native.TokenProgram]):
    """NumPy computes ``before``, the native program the ``results``, and NumPy again ``after``."""

    name = "Layers"
    threaded = times_itself = True
    takes_empty_batches: ClassVar[bool] = False

    node: Node
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    output_types: tuple[DType, ...]
    before: Formulas
    results: Mapping[str, Matrix]
    after: Formulas
    measured: tuple[str, int]
    """The tensor that ``SIZES`` counts, and the width of its vectors."""
    levels: tuple[Level, ...]
    """The levels from 1 on."""
    large_arrays: tuple[str, ...] = ()
    """The tensors of the graph that NumPy computes."""
    mask_shapes: Mapping[str, MaskShape] = field(default_factory=dict)

    @functools.cached_property
    def layout(self) -> Layout:
        return Layout(list(self.results.values()))

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return self.output_types

    @functools.cached_property
    def least_batch_bytes(self) -> int:  # type: ignore[override]
        own = zip(self.levels, self.layout.floats[1:], strict=True)
        return _LEAST_BATCH_BYTES + _BATCH_PER_TABLES * sum(4 * n * x.table_rows for x, n in own)

    @property
    def main_operators(self) -> tuple[tuple[str, int], ...]:
        """The numbers of its matrix multiplications and attentions."""
        counts = Counter(each.kind for each in self.layout.computed)
        return tuple(
            (OPERATORS[k], counts[k]) for k in (MatrixKind.LINEAR, MatrixKind.ATTEND) if counts[k]
        )

    @property
    def separates_rows(self) -> bool:
        """Whether it gives each row a scale of its own, where ONNX Runtime has one for a batch."""
        return any(each.kind == MatrixKind.QUANTIZE_SEQUENCES for each in self.layout.computed)

    @property
    def beats_ort(self) -> bool:
        """Whether it is faster than a resident session. For a tiny model, NumPy's calls are not."""
        elements = sum(linear.depth * linear.columns for linear in self.layout.linears)
        return elements >= _SMALLEST_WINNING_ELEMENTS or self.separates_rows

    @functools.cached_property
    def ranges(self) -> list[FileRange]:  # type: ignore[override]
        return [each for linear in self.layout.linears for each in linear.ranges]

    @functools.cached_property
    def _kernel_bytes(self) -> Array:
        """The bytes to hold each weight, for a slab of it, and for each thread that reads it."""
        kernels = (linear.kernel() for linear in self.layout.linears)
        return np.reshape([(k.held_bytes, k.slab_bytes, k.thread_bytes) for k in kernels], (-1, 3))

    @functools.cached_property
    def _own_bytes(self) -> int:
        """Gains and biases are held here, and by the native program."""
        vectors = [v for m in self.layout.computed for v in (m.gain, m.bias) if v is not None]
        constants = [*self.before.constants.values(), *self.after.constants.values()]
        scales = sum(linear.columns for linear in self.layout.linears if linear.integer)
        return 2 * sum(v.nbytes for v in vectors) + sum(v.nbytes for v in constants) + 16 * scales

    def weights(self) -> Weights:
        held, slab = self._kernel_bytes[:, 0].sum(), self._kernel_bytes[:, 1].max(initial=1)
        return Weights(
            held=held + self._own_bytes,
            seconds=held / _HOLD_RATE,
            pooled=True,
            tile_bytes=slab + self._own_bytes,
            tile_seconds=held / _TILE_RATE,
        )

    def thread_scratch_bytes(self) -> float:
        return float(self._kernel_bytes[:, 2].max(initial=_ATTENTION_SCRATCH_BYTES))

    def _matrix_rows(self, sizes: BatchSizes) -> tuple[list[Amount], list[float]]:
        """The rows that each level has in a batch, and in one sequence."""

        def length(name: str, width: int) -> float:
            return max(math.prod((sizes[name].shape or (1, width))[1:]) / width, 1)

        name, width = self.measured
        rows = sizes.total(name) * (1 / 4 / width / length(name, width))
        lengths = [1, *(length(*level.measured) for level in self.levels)]
        tables = [0, *(level.table_rows for level in self.levels)]
        pairs = zip(tables, lengths, strict=True)
        return [Amount(table) if table else rows * each for table, each in pairs], lengths

    def flops(self, sizes: BatchSizes) -> Amount:
        (matrix_rows, lengths), total = self._matrix_rows(sizes), NOTHING
        for matrix in self.layout.computed:
            attends = matrix.kind == MatrixKind.ATTEND
            depth = (
                (len(matrix.inputs) - 1) * lengths[matrix.inputs[1].matrix.level] if attends else 8
            )
            if linear := matrix.linear:
                depth = linear.depth / (_INTEGER_SPEEDUP if linear.integer else 1)
            total += matrix_rows[matrix.level] * (2 * depth * matrix.width)
        return total

    def scratch_bytes(self, sizes: BatchSizes) -> Amount:
        (matrix_rows, lengths), layout = self._matrix_rows(sizes), self.layout
        floats: list[float] = [*layout.floats]
        for matrix in [*layout.entries, *self.results.values()]:
            floats[matrix.level] += matrix.width
        for mask in self.mask_shapes.values():
            floats[mask.queries] += mask.heads * lengths[mask.keys]
        return sum((rows * (4 * n) for rows, n in zip(matrix_rows, floats, strict=True)), NOTHING)

    def cost(self, sizes: BatchSizes) -> Cost:
        largest = max(map(sizes.total, self.large_arrays), key=lambda a: a.at(4), default=NOTHING)
        return replace(super().cost(sizes), heap=largest * _FORMULA_COPIES)

    def load(self, setup: Setup, work: Workspace) -> _native.TokenProgram:
        layout, kernels = self.layout, [linear.kernel() for linear in self.layout.linears]
        if not setup.tiled:
            ends = np.cumsum([0, *(kernel.held_bytes // 4 for kernel in kernels)])
            buffers = np.split(work.memory.aligned(int(ends[-1])), ends[1:-1])
            for kernel, buffer in zip(kernels, buffers, strict=False):
                kernel.hold(buffer, work.pool)
        return _native.TokenProgram(layout.instructions(), kernels, layout.floats)

    def run_wave(
        self, loaded: _native.TokenProgram, wave: list[list[Any]], work: Workspace
    ) -> list[list[Any]]:
        return self._guarded(self._run_all, loaded, wave, work)

    def compute(
        self, loaded: _native.TokenProgram, inputs: list[Any], work: Workspace
    ) -> list[Any]:
        return self._run_all(loaded, [inputs], work)[0]

    def _run_all(
        self, program: _native.TokenProgram, wave: list[list[Any]], work: Workspace
    ) -> list[list[Any]]:
        timing, layout = Timing(work), self.layout
        batches = [self.prepared(inputs, work) for inputs in wave]
        arena = Arena(layout, batches)
        memory = work.memory.aligned(arena.size)
        arena.fill(memory)
        masks = [[batch.arrays[name] for batch in batches] for name in layout.masks]
        starts = arena.starts
        if self.takes_empty_batches:
            tokens = np.unique(starts[1])
            starts = [np.arange(len(tokens)), tokens]
        timing.add(program.run(memory, starts, arena.positions(), masks, work.pool, timing.is_on))
        results = []
        for number, batch in enumerate(batches):
            values = batch.arrays
            for name, matrix in self.results.items():
                shape = (*batch.shapes[matrix.level], matrix.width)
                arena.unpack(memory, matrix, number, out := work.memory.empty(shape, FLOAT32))
                blank_empty_rows(out, self._positions_behind[name], values)
                values[name] = out
            results.append([*map(self.after.compute(values).get, self.outputs)])
            values.clear()
        timing.report()
        return results

    def prepared(self, inputs: list[Any], work: Workspace) -> TokenBatch:
        """Compute all that the program reads of one batch."""
        arrays = self.before.compute(dict(zip(self.inputs, inputs, strict=True)))
        if work.memory.pooled:  # where they wait for the rest of the wave
            for entry in self.layout.entries:
                arrays[entry.array] = work.memory.copy(np.asarray(arrays[entry.array]), FLOAT32)
        shapes: list[tuple[int, ...]] = [(arrays[SIZES][0],)]
        for level in self.levels:
            if len(own := {tuple(arrays[name]) for name in level.sizes}) > 1:
                lengths = " and ".join(str(length) for _, length in sorted(own))
                raise ValueError(f"sequences of {lengths} tokens meet where they must be as long")
            shapes += own
            if level.fixed_tokens not in (0, shapes[-1][1]):
                raise ValueError(
                    f"the native layers were read for {level.fixed_tokens} tokens, and not for "
                    f"{shapes[-1][1]}. Give all rows one size, or use the backend 'ort'"
                )
        batch = TokenBatch(arrays, shapes, {})
        paddings = {n: arrays[x.padding] for n, x in enumerate(self.levels, 1) if x.padding}
        queries = {name: mask.queries for name, mask in self.mask_shapes.items()}
        return without_padding(batch, paddings, self.layout, queries) if paddings else batch

    @functools.cached_property
    def _positions_behind(self) -> dict[str, list[str]]:
        return {
            name: [] if matrix.per_token else list({m.position for m in in_order([matrix])} - {""})
            for name, matrix in self.results.items()
        }
