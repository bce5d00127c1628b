"""Hold an exported model against its source: on the rows of X, and on rows made to be hard."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from sklearn.base import is_classifier

from onnxtransform._core.errors import CastError, ExecutionError, ModelError, OnnxTransformError
from onnxtransform._core.types import Array
from onnxtransform._estimators.export import hard_rows
from onnxtransform._estimators.export.comparison import (
    Comparison,
    columns_of,
    difference,
    source_columns,
)
from onnxtransform._estimators.export.hard_rows import HardRows, Maker, passing, positions_of
from onnxtransform._estimators.export.step import Result, Step
from onnxtransform._model.fields import Field
from onnxtransform._tables import can_edit, read_table

_EXACT, _FLOAT32, _GROSS = 1e-6, 1e-5, 1e-3
_MOST_SINGLE_PROBES = 64


def accepts(root: Step, make: Maker, positions: Sequence[int]) -> bool:
    """Whether the source gives a result for such rows."""
    try:
        source_columns(root, make(positions).data)
    except Exception:  # each library refuses in its own way
        return False
    return True


def nullable_columns(root: Step, sample: Any, fields: Sequence[Field]) -> dict[Any, list[int]]:
    """For NaN and for None, the columns of strings or integers in which the source takes it."""
    if not can_edit(sample):
        return {}
    rows, found = np.arange(read_table(sample).rows), {}
    for null, kinds in ((np.nan, "biuO"), (None, "O")):
        make = hard_rows.with_value(sample, rows, fields, null)
        test, positions = functools.partial(accepts, root, make), positions_of(fields, kinds)
        if len({field.tensor for field in fields}) == 1 and positions:  # one array, and one marker
            found[null] = positions * test(positions)
        else:
            found[null] = passing(positions, test)
    return found


class Checker:
    def __init__(
        self,
        root: Step,
        proto: onnx.ModelProto,
        make_model: Callable[[Step, Result], onnx.ModelProto],
        sample: Any,
        fields: Sequence[Field],
        options: Any,
    ) -> None:
        self._root, self._make_model, self._sample, self._fields = root, make_model, sample, fields
        sources: dict[str, list[Any]] = {}
        for column, field in zip(read_table(sample).names, fields, strict=True):
            if field.dtype is not None:
                sources.setdefault(field.tensor, []).append(column)
        self._compare = functools.partial(
            Comparison.of, sources=sources, options=options, sample=sample
        )
        self._tolerance = _FLOAT32 if root.export.in_float32 else _EXACT
        self.expected = source_columns(root, sample)
        self._whole, self._scores = self._compare(root, proto), proto.graph.output[1:]
        self._differences = self._whole.differences(sample, self.expected)
        self._good_rows = np.flatnonzero(self._differences <= self._tolerance)

    def problem(self) -> str | None:
        """The first that is found, as a warning's text. Raises if most rows are far off."""
        found = self._on_sample() or self._in_margins()
        if found or not can_edit(self._sample):
            return found
        sample, rows, fields, edges = (
            self._sample,
            self._good_rows,
            self._fields,
            self._root.export.edges,
        )
        floats = positions_of(fields, "f")
        trials = [
            (
                hard_rows.on_thresholds(sample, rows, fields, edges),
                [position for position, field in enumerate(fields) if field in edges],
            ),
            (hard_rows.with_value(sample, rows, fields, np.nan), floats),
            (
                hard_rows.with_value(sample, rows, fields, hard_rows.UNSEEN),
                positions_of(fields, "O"),
            ),
        ]
        return next(filter(None, (self._on_hard_rows(*trial) for trial in trials)), None)

    def without_marker(self, nullable: dict[Any, list[int]]) -> set[str]:
        """The inputs in which the graph does not take a marker as the source takes a null."""
        failed = set()
        for null, positions in nullable.items():
            rows = self._good_rows if len(self._good_rows) else np.zeros(1, int)
            make = hard_rows.with_value(self._sample, rows, self._fields, null)
            failed |= set(positions) - set(
                passing(positions, functools.partial(self._agrees, make))
            )
        return {self._fields[position].tensor for position in failed}

    def _agrees(self, make: Maker, positions: Sequence[int]) -> bool:
        try:
            return bool((self._whole.differences(make(positions).data) <= self._tolerance).all())
        except OnnxTransformError:
            return False

    def _on_sample(self) -> str | None:
        differences = self._differences
        if not len(wrong := np.flatnonzero(differences > self._tolerance)):
            return None
        problem = (
            f"The exported model differs from the estimator in {len(wrong)} of the first "
            f"{len(differences)} rows of X, starting with row {wrong[0]}"
        )
        message, hint = self._explained(problem, self._sample, differences)
        if (differences > _GROSS).mean() > 0.5:
            raise ModelError(message, hint)
        return f"{message}\nHint: {hint}"

    def _on_hard_rows(self, make: Maker, positions: list[int]) -> str | None:
        """All columns at once, or those that can be tried if some cannot."""
        if not positions:
            return None
        if (differences := self._tried(rows := make(positions))) is None:
            probed = positions[:_MOST_SINGLE_PROBES]
            positions = [each for each in probed if self._tried(make([each])) is not None]
            if not positions or (differences := self._tried(rows := make(positions))) is None:
                return None
        if not len(wrong := np.flatnonzero(differences > self._tolerance)):
            return None
        problem = (
            "The exported model agrees with the estimator on X, but differs in a row with "
            + rows.describe(int(wrong[0]))
        )
        return "\nHint: ".join(self._explained(problem, rows.data, differences))

    def _tried(self, rows: HardRows) -> Array | None:
        """None if either refuses the rows, since a refusal cannot be silently wrong."""
        try:
            expected = source_columns(self._root, rows.data)
        except Exception:  # each library refuses in its own way
            return None
        try:
            return self._whole.differences(rows.data, expected)
        except (CastError, ExecutionError):
            return None

    def _explained(self, problem: str, X: Any, differences: Array) -> tuple[str, str]:
        step = self._first_to_differ(X, differences > self._tolerance)
        sizes = differences[(self._tolerance < differences) & (differences < np.finfo(float).max)]
        size = f", by {sizes.max():.2g}" if len(sizes) else ""
        way = "in front of" if step.transforms else "behind"
        return (
            f"{problem}{size}. The first step that differs is {step}.",
            f"keep that step {way} ours and export the others, or train with another in its place.",
        )

    def _first_to_differ(self, X: Any, wrong: Array) -> Step:
        """A threshold may turn any rounding into a difference, so the rounding is to blame."""
        rounding = None
        for step, result in self._root.export.converted:
            if step.transforms and isinstance(result, list):
                result = [feature.giving(feature.dtype) for feature in result]
            try:
                found = self._compare(step, self._make_model(step, result)).differences(X)[wrong]
            except OnnxTransformError:
                continue
            if found.max() > self._tolerance:
                return rounding or step
            if step.transforms and found.max() > 0:
                rounding = rounding or step
        return rounding or self._root

    def _in_margins(self) -> str | None:
        estimator = self._root.estimator
        only_margins = hasattr(estimator, "decision_function") and not hasattr(
            estimator, "predict_proba"
        )
        if not (is_classifier(estimator) and only_margins and self._scores):
            return None
        runner = self._whole.runner._twin().set_params(outputs=self._scores[0].name)
        expected = columns_of(estimator.decision_function(self._sample))
        results = columns_of(runner.fit(self._sample).transform(self._sample))
        if len(expected) == 1:  # of two classes, converters give either sign, and the label decides
            expected, results = [np.abs(expected[0])], [np.abs(results[-1])]
        if len(expected) == len(results) and np.max([*map(difference, expected, results)]) < _GROSS:
            return None
        return (
            "The exported model gives the estimator's labels, but other scores than its "
            "decision_function.\nHint: use only the labels."
        )
