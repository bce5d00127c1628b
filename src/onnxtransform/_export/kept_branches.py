"""Leave steps out of a graph, for ``accelerate``.

A branch that stays in Python gives its result to the graph as further columns, so that the
other branches and the steps behind them are still one model.
"""

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from onnxtransform._core.errors import ExecutionError
from onnxtransform._core.types import FLOAT32, FLOAT64, Array, DType
from onnxtransform._export import steps
from onnxtransform._export.dependencies import Ancestry
from onnxtransform._export.features import Feature
from onnxtransform._export.fields import Field, matrix_fields
from onnxtransform._export.parts import parts_of
from onnxtransform._export.step import PipelineStep, Result, is_sparse
from onnxtransform._model.builder import element_type
from onnxtransform._tables import Table, read_table
from onnxtransform._tables.branches import (
    JoinedTable,
    Selection,
    as_matrix,
    columns_of,
    joined_names,
    require_columns,
)

WIDEST_SPARSE = 256
"""A sparse matrix with more columns takes longer to make dense than its source to use."""


class KeptBranch(NamedTuple):
    path: tuple[str, ...]
    estimator: Any
    selection: Selection
    dtype: DType
    """The type in which its result is fed."""
    columns: list[Hashable] | int | None
    """The names or the number of its result's columns."""
    width: int
    """The number of values in a row of its result."""

    def result(self, X: Any, rows: int) -> Array:
        result = self.estimator.transform(self.selection.of(X))
        require_columns(result, self.columns, "Its result")
        return as_matrix(result, self.dtype, rows, "Its result")


class Keeper:
    """``why_slower`` gives the reason for leaving out a step that could be converted, if any."""

    def __init__(
        self,
        paths: Collection[tuple[str, ...]] = (),
        why_slower: Callable[[PipelineStep], str | None] = lambda step: None,
        ancestry: Callable[[list[KeptBranch]], Ancestry] | None = None,
    ) -> None:
        """``ancestry`` describes the table's columns, and then the results of the branches."""
        self._paths, self._why_slower, self._ancestry = paths, why_slower, ancestry
        self.branches: list[KeptBranch] = []
        self.fields: list[Field] = []
        """The columns of the branches' results."""

    def begin(self, fields: Sequence[Field]) -> None:
        self._places = {field: place for place, field in enumerate(fields)}

    def append(self, step: PipelineStep) -> Result:
        if self._ancestry and not step.export.find_ancestry:
            step.export.find_ancestry = functools.partial(self._ancestry, self.branches)
        if step.path in self._paths:
            return self._as_input(step)
        if reason := self._why_slower(step):
            raise step.refusal(reason)
        return steps.append(step)

    def joined(self, X: Any) -> Any:
        """X with the results of the branches, as the source gives them."""
        if not self.branches:
            return X
        rows = read_table(X).rows
        try:
            results = [each.result(X, rows) for each in self.branches]
        except Exception as error:  # each library refuses in its own way
            raise ExecutionError(f"A step in Python refuses these rows: {error}") from error
        return JoinedTable(X, results)

    def joined_names(self, table: Table) -> list[Hashable]:
        return joined_names(table, len(self.fields))

    def _as_input(self, step: PipelineStep) -> list[Feature]:
        places = [self._places.get(each.field) for each in step.inputs if not each.operations]
        if not step.transforms or None in places or len(places) < len(step.inputs):
            raise step.refusal("it does not read its columns as the table has them")
        result, types = step.result.sample, step.result_types
        if not types or any(each.kind not in "biuf" for each in types):
            raise step.refusal("its result is not all numbers")
        # XGBoost tells a stored zero from an absent cell, and a graph's input does not.
        boosted = any(hasattr(each, "get_booster") for each in parts_of(step.export.estimator))
        if is_sparse(result) and (boosted or len(types) > WIDEST_SPARSE):
            raise step.refusal("its result is a sparse matrix")
        dtype, add = FLOAT32 if set(types) == {FLOAT32} else FLOAT64, step.add
        tensor = add.fresh("__".join(step.path))
        add.graph.input.append(
            helper.make_tensor_value_info(tensor, element_type(dtype), ["N", len(types)])
        )
        step.export.inputs.add(tensor)
        positions = [place for place in places if place is not None]
        selection = Selection.like(step.export.X, positions, np.ndim(step.data.sample) == 1)
        self.branches.append(
            KeptBranch(step.path, step.estimator, selection, dtype, columns_of(result), len(types))
        )
        fields = matrix_fields([f"{tensor}[{n}]" for n in range(len(types))], tensor, dtype)
        self.fields += fields
        step.export.joined += fields
        return [
            Feature(field).cast(FLOAT32) if own == FLOAT32 else Feature(field)
            for field, own in zip(fields, types, strict=True)
        ]
