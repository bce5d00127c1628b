"""Rows whose answer in the source hangs on what a graph cannot know, such as the order of a search.

Such a row fails. A step is declined if they are common, and otherwise the check goes on without
them.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import TensorProto, helper
from sklearn.utils import check_array

from onnxtransform._core.types import FLOAT32, FLOAT64, Array
from onnxtransform._export.samples import EditableSample, rows_of
from onnxtransform._export.step import Declined, Export, PipelineStep, is_sparse
from onnxtransform._model.builder import Builder
from onnxtransform._scorer.table_scorer import TableScorer

T = TypeVar("T")
Search = Callable[[Builder, str], tuple[T, str]]
"""Appends nodes for a matrix of doubles. Gives what they find, and a column that is true for each
undecided row."""

_MOST_SHARE, _TRIED_ROWS = 0.02, 2000


def searched(
    step: PipelineStep, search: Search[T], rows: str, reason: str, training: Any = None
) -> T:
    """``reason`` describes an undecided row, and ``training`` has any rows that the step stores."""
    found, is_undecided = search(step.add, rows)
    step.guard(is_undecided, reason)
    flags = functools.partial(_flags, _flagging_model(step, search, len(step.features)))
    if training is not None:
        tried = training[:: -(-training.shape[0] // _TRIED_ROWS)]
        if problem := _too_many(flags(tried), reason):
            raise Declined(f"in its training data, {problem}")
    step.may_fail(reason)
    step.export.undecided.append((step, reason, flags))
    return found


def any_column(add: Builder, flags: str) -> str:
    most = add("ReduceMax", add.cast(flags, FLOAT32), add.integers([1]))
    return add.cast(most, np.dtype(bool))


def decided_rows(export: Export, X: Any) -> Any:
    """X with another of its rows in place of each undecided one, so that the numbers stay."""
    if not export.undecided:
        return X
    sample = EditableSample(X)
    kept = np.ones(sample.rows, bool)
    for step, reason, flags in export.undecided:
        own = flags(step.data.of(X))
        kept &= ~own
        if problem := _too_many(own if kept.any() else ~kept, reason):
            raise step.refusal(f"in X, {problem}")
    if kept.all():
        return X
    rows = np.where(kept, np.arange(sample.rows), kept.argmax())
    return sample.as_given(rows_of(sample.table, rows))


def _too_many(flags: Array, reason: str) -> str | None:
    if flags.sum() <= max(_MOST_SHARE * len(flags), 1) and not flags.all():
        return None
    return f"{flags.sum()} of {len(flags)} rows would get no answer, since each is {reason}"


def _flagging_model(step: PipelineStep, search: Search[Any], width: int) -> onnx.ModelProto:
    given = helper.make_tensor_value_info("rows", TensorProto.DOUBLE, ["N", width])
    add = Builder(onnx.GraphProto(name="undecided", input=[given]), step.add.opset)
    flags = add.cast(search(add, "rows")[1], FLOAT32)
    add.graph.output.append(helper.make_tensor_value_info(flags, TensorProto.FLOAT, ["N", 1]))
    opsets = [helper.make_opsetid("", add.opset)]
    return helper.make_model_gen_version(add.graph, opset_imports=opsets)


def _flags(model: onnx.ModelProto, data: Any) -> Array:
    data = data.toarray() if is_sparse(data) else data
    rows = check_array(data, dtype=FLOAT64, ensure_all_finite=False)
    scorer = TableScorer(model, backend="ort")._stand_in(rows)
    return np.asarray(scorer._transform(rows)).ravel() > 0
