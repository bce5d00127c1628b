"""Dense layers, from a table's columns to the results. native/ops/dense.h describes the method."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from onnxtransform import _native
from onnxtransform._core.amounts import Amount
from onnxtransform._core.byte_sizes import KIB
from onnxtransform._core.feed_forms import FeedForm, OutOfBounds, TableRows
from onnxtransform._core.types import Array, DType
from onnxtransform._execution.dense.compiler import Instruction
from onnxtransform._execution.dense.layers import FirstLayer
from onnxtransform._execution.scheduler.rows import RowSteps, RowType
from onnxtransform._execution.scheduler.step import Setup, Weights
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._execution.trees.features import Features
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes

_BATCH_BYTES_PER_INPUT = 32 * KIB  # which repay a feed of its own
# The tiles take this much, unless so few rows of the registers take more.
_TILE_BYTES, _LEAST_TILE_ROWS = 1024 * KIB, 24
_FLOPS_PER_LOOKUP = 100  # it takes as long as that many in a product


class Result(NamedTuple):
    register: int
    shape: tuple[int, ...]
    """The shape of one row."""
    dtype: DType
    is_end: bool
    """Whether no node reads it, so that it may have any strides."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Dense(NativeStep[_native.DenseProgram]):
    name = "Dense"

    node: Node
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    replaces: tuple[str, ...] = ()
    features: Features
    columns: dict[int, range]
    """The program's columns for each input with numbers. The categories' codes follow them."""
    first: FirstLayer
    registers: list[tuple[int, bool]]
    instructions: list[Instruction]
    results: list[Result]

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return tuple(each.dtype for each in self.results)

    @property
    def feed_forms(self) -> dict[str, FeedForm]:
        return self.features.feed_forms

    @functools.cached_property
    def in_place(self) -> dict[str, range]:
        coded = {each.input for each in self.features.categories}
        return {self.inputs[at]: own for at, own in self.columns.items() if at not in coded}

    @property
    def least_batch_bytes(self) -> int:  # type: ignore[override]
        return len(self.inputs) * _BATCH_BYTES_PER_INPUT

    @functools.cached_property
    def _places(self) -> Array:
        return np.arange(sum(map(len, self.columns.values())) + len(self.features.categories))

    @functools.cached_property
    def _categories(self) -> tuple[list[int], Features]:
        """The inputs that have categories, and their part of the features."""
        features = self.features
        kept = sorted({each.input for each in features.categories})
        return kept, replace(
            features,
            inputs=tuple(features.inputs[at] for at in kept),
            numbers={},
            categories=tuple(replace(c, input=kept.index(c.input)) for c in features.categories),
            texts=tuple((kept.index(at), width) for at, width in features.texts if at in kept),
        )

    def weights(self) -> Weights:
        operands = sum(each.operands.nbytes for each in self.instructions)
        numbers = sum(512 + 48 * len(each.table) for each in self.first.numbers)
        return Weights(held=self.features.nbytes + 2 * operands + numbers, loading=operands)

    def flops(self, sizes: BatchSizes) -> Amount:
        first, *others = self.instructions
        lookups = len(self.first.categories) * _FLOPS_PER_LOOKUP
        terms = self.registers[first.target][0] * (len(self.first.numbers) + lookups)
        terms += sum(len(each.operands) for each in others)
        return Amount(0, terms * self.features.dtype.itemsize / 2)

    def scratch_bytes(self, sizes: BatchSizes) -> Amount:
        return Amount(0, 4 * len(self.features.categories))

    def thread_scratch_bytes(self) -> float:
        widths = sum(width for width, _ in self.registers)
        return _TILE_BYTES + 8 * _LEAST_TILE_ROWS * widths + 256 * len(self._places)

    def load(self, setup: Setup, work: Workspace) -> _native.DenseProgram:
        numbers, categories = _native.Features(self.first.numbers), self.first.categories
        return _native.DenseProgram(
            len(self._places), numbers, categories, self.registers, self.instructions
        )

    def compute(
        self, loaded: _native.DenseProgram, inputs: list[Any], work: Workspace
    ) -> list[Array]:
        table, pieces = None, []
        for position, own in self.columns.items():
            if type(given := inputs[position]) is TableRows:
                table = given
            elif given.size == len(given) * len(own):
                pieces.append((own.start, [given.reshape(len(given), len(own))]))
            else:
                raise ValueError("an input has the wrong width")
        if self.features.categories:
            positions, categories = self._categories
            codes = categories.read([inputs[position] for position in positions])[1]
            pieces += enumerate(([each] for each in codes), len(self._places) - len(codes))
        rows = table.rows if table else len(pieces[0][1][0])
        sources = [(table.columns, table.start)] if table else []
        if pieces:
            if any(len(chunk) != rows for _, (chunk,) in pieces):
                raise ValueError("its inputs differ in their rows")
            sources.append((_native.Columns(pieces, self._places), 0))
        matrices = []
        for name, (register, _, dtype, is_end) in zip(self.outputs, self.results, strict=True):
            shape = rows, self.registers[register][0]
            out = table.results.get(name) if table and is_end else None
            fits = out is not None and out.shape == shape and out.dtype == dtype
            matrices.append(out if fits and out is not None else work.memory.empty(shape, dtype))
        if not loaded.run(sources, rows, [each.register for each in self.results], matrices):
            raise OutOfBounds
        return [m if r.shape else m[:, 0] for m, r in zip(matrices, self.results, strict=True)]

    def add_to_rows(self, loaded: _native.DenseProgram, rows: RowSteps) -> list[int]:
        matrices, codes = self.features.add_to_rows(rows)
        widths = [*map(len, self.columns.values()), *[1] * len(codes)]
        step = _native.RowStep.multiplying(
            loaded, widths, [(each.register, each.dtype) for each in self.results]
        )
        inputs = [*(matrices[position] for position in self.columns), *codes]
        return rows.add(step, inputs, [RowType(each.dtype, each.shape) for each in self.results])
