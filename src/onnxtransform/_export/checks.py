"""Hold an exported model against its source: on the rows of X, and on rows made to be hard."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from onnxtransform._core.errors import CastError, ExecutionError, ModelError, OnnxTransformError
from onnxtransform._core.message import Words, row_named
from onnxtransform._core.types import FLOAT32, FLOAT64, Array
from onnxtransform._export.comparison import (
    GROSS,
    ExportRunner,
    Results,
    differences,
    source_results,
    usual_sizes,
)
from onnxtransform._export.fields import Field
from onnxtransform._export.hard_rows import HardRows, Maker, positions_of, with_value
from onnxtransform._export.parts import parts_of
from onnxtransform._export.samples import EditableSample, passing, rows_of
from onnxtransform._export.step import PipelineStep, Result, blame

OTHER_BITS = "a Python step reads its result, and a graph would give other last bits"
_EXACT, _FLOAT32 = 1e-6, 1e-5
_UNCHANGED_ROWS = 32  # of which some are not null themselves
_LAST_BITS = 1e-12
_NUDGES, _NUDGED_STEPS = 6, 16
_MOST_TRIES, _COLUMNS_AT_ONCE, _MOST_TRIED_COLUMNS = 64, 128, 512


def nullable_columns(
    root: PipelineStep, sample: EditableSample, fields: Sequence[Field]
) -> dict[Any, list[int]]:
    """Find the string and integer columns in which the source takes NaN, and those for None."""

    def accepts(null: Any, positions: Sequence[int]) -> bool:
        try:
            source_results(root, sample.as_given(_with_null(sample, positions, null)))
        except Exception:  # each library refuses in its own way
            return False
        return True

    marked, found = positions_of(fields, "biuO"), {}
    # CatBoost takes no null as a category, and one in a Polars Enum crashes the process.
    if any(getattr(each, "get_cat_feature_indices", list)() for each in _fitted_parts(root)):
        marked = [position for position in marked if not sample.is_enum(position)]
    objects = [p for p in marked if fields[p].dtype == object or sample.holds_objects(p)]
    for null, positions in ((np.nan, marked), (None, objects)):
        test = functools.partial(accepts, null)
        if len({field.tensor for field in fields}) == 1 and positions:  # one array, and one marker
            found[null] = positions * test(positions)
        else:
            found[null] = passing(positions, test)
    return found


def _fitted_parts(root: PipelineStep) -> list[Any]:
    """An ensemble also holds the unfitted estimators that it was given."""
    return [each for each in parts_of(root.estimator) if getattr(each, "is_fitted", bool)()]


def _with_null(sample: EditableSample, positions: Sequence[int], null: Any) -> Any:
    return with_value(
        sample, positions, null, 4 if len(positions) < _COLUMNS_AT_ONCE else 1, _UNCHANGED_ROWS
    )


class Checker:
    """``options`` are those of ``ExportRunner``. With ``same_bits``, no rounding is excused."""

    def __init__(
        self,
        root: PipelineStep,
        proto: onnx.ModelProto,
        make_model: Callable[[PipelineStep, Result], onnx.ModelProto],
        X: Any,
        maker: Maker,
        options: dict[str, Any],
        same_bits: bool,
    ) -> None:
        self._root, self._make_model, self._X, self._maker = root, make_model, X, maker
        self._runner_for: Callable[[PipelineStep, onnx.ModelProto], ExportRunner] = (
            lambda step, proto: ExportRunner(step, proto, X, **options)
        )
        self._proto, self._sample = proto, maker.sample
        self._tolerance = 0 if same_bits else _FLOAT32 if root.export.in_float32 else _EXACT
        self.expected = [source_results(root, X)]
        """What the source gives for X, and after the check also for rows like those of training."""
        self._usual = usual_sizes(self.expected[0])

    @functools.cached_property
    def _runner(self) -> ExportRunner:
        return self._runner_for(self._root, self._proto)

    def check(self) -> None:
        """Raise at the first difference."""
        try:
            found = self._runner.results(self._X)
        except (CastError, ExecutionError) as error:
            problem = "The exported model cannot score X. " + error.cause
            raise self._error(problem, self._X, error.column) from error
        trials = [(rows, list(self._outcomes(rows))) for rows in self._maker.all()]
        if trials and trials[0][1]:  # the first are rows like those of training
            _, expected, _ = trials[0][1][0]
            self.expected.append(expected)
            if len(usual := usual_sizes(expected)) == len(self._usual):
                self._usual = np.maximum(self._usual, usual)

        table = self._sample.table
        wrong, size = self._wrong(table, self.expected[0], found)
        if len(wrong):
            raise self._error(
                f"The exported model differs from the estimator in {len(wrong)} of the first "
                f"{self._sample.rows} rows of X, starting with " + row_named(wrong[0]) + f"{size}.",
                self._sample.as_given(rows_of(table, wrong)),
            )
        for rows, outcomes in trials:
            for places, expected, found in outcomes:
                table = rows_of(rows.table, places)
                wrong, size = self._wrong(table, expected, found, rows.far_out)
                if len(wrong):
                    raise self._error(
                        "The exported model agrees with the estimator on X, but differs in a row "
                        f"with {rows.reasons[places[wrong[0]]]}{size}.",
                        self._sample.as_given(rows_of(table, wrong[:1])),
                    )

    def without_marker(self, nullable: dict[Any, list[int]]) -> set[str]:
        """The inputs in which the graph does not take a marker as the source takes a null."""

        def agrees(null: Any, positions: Sequence[int]) -> bool:
            table = _with_null(self._sample, positions, null)
            outcome = self._outcome(table)
            return outcome is not None and not len(self._wrong(table, *outcome)[0])

        return {
            self._maker.fields[position].tensor
            for null, positions in nullable.items()
            for position in set(positions) - {*passing(positions, functools.partial(agrees, null))}
        }

    def giving_nan(self, positions: Sequence[int]) -> list[int]:
        """The columns in which a NaN shows in the model's result.

        Of very many, a sample is tried, and stands for all if the NaN shows in each of them.
        """
        tried, found = positions[:: len(positions) // _MOST_TRIED_COLUMNS + 1], list[int]()
        for start in range(0, len(tried), _COLUMNS_AT_ONCE):
            some = tried[start : start + _COLUMNS_AT_ONCE]
            try:
                X = self._sample.as_given(with_value(self._sample, some, np.nan, 2))
                values = self._runner.results(X).values[:-1]
            except (CastError, ExecutionError):
                continue
            found += itertools.compress(some, (values != values).any(axis=1).reshape(-1, 2).all(1))
        return list(positions) if len(found) == len(tried) else found

    def _outcome(self, table: Any) -> tuple[Results, Results] | None:
        """Give None if either refuses the rows, since a refusal cannot be silently wrong."""
        X = self._sample.as_given(table)
        try:
            found = self._runner.results(X)
        except (CastError, ExecutionError):
            return None
        try:
            return source_results(self._root, X), found
        except Exception:  # each library refuses in its own way
            return None

    def _outcomes(self, rows: HardRows) -> Iterator[tuple[Array, Results, Results]]:
        """Rows that are refused together are halved, so that one of them hides few others."""
        pending = deque([np.arange(len(rows.reasons))])
        for _ in range(_MOST_TRIES):
            if not pending:
                return
            places = pending.popleft()
            if outcome := self._outcome(rows_of(rows.table, places)):
                yield places, *outcome
            elif len(places) > 1:
                pending += np.array_split(places, 2)

    def _wrong(
        self, table: Any, expected: Results, found: Results, far_out: bool = False
    ) -> tuple[Array, str]:
        """Find the rows that differ, and say by how much."""
        in_float32 = self._root.export.in_float32
        tie = {"tie": _EXACT} if in_float32 else {}
        sizes = differences(expected, found, self._usual, **tie)
        wrong = np.flatnonzero(sizes > self._tolerance)
        if len(wrong) and self._tolerance and (in_float32 or far_out):
            noise = self._noise(rows_of(table, wrong), expected.at(wrong))
            # Elsewhere, a large change is a row that crosses a threshold, and excuses nothing.
            wrong = wrong[sizes[wrong] > (noise if far_out else np.where(noise < GROSS, noise, 0))]
        finite = sizes[wrong][sizes[wrong] < np.finfo(float).max]
        return wrong, f", by {finite.max():.2g}" if len(finite) else ""

    def _noise(self, table: Any, expected: Results) -> Array:
        """How far the source's own result moves when the last four bits of its input change.

        A sum whose terms cancel has no single right value within that range.
        """
        dtype = FLOAT32 if self._root.export.in_float32 else FLOAT64
        noise, size = np.zeros(len(expected.values)), _NUDGED_STEPS * float(np.finfo(dtype).eps)
        for _ in range(_NUDGES):
            try:
                X = self._sample.as_given(self._maker.nudged(table, size))
                moved = source_results(self._root, X)
            except Exception:  # each library refuses in its own way
                break
            noise = np.maximum(noise, differences(expected, moved, self._usual))
        return noise

    def _error(self, problem: Words, X: Any, column: Hashable | None = None) -> ModelError:
        step = self._first_to_differ(X)
        cause = problem + f" The first step that differs is {step}."
        reason = OTHER_BITS
        if self._tolerance or column is not None:
            reason = str(problem).replace("The", "the", 1)
        return blame(ModelError(cause, step.hint(), column=column), step.path, reason)

    def _first_to_differ(self, X: Any) -> PipelineStep:
        """A threshold may turn any rounding into a difference, so the rounding is to blame."""
        rounding = None
        for step, result in self._root.export.converted:
            if isinstance(result, list) and any(each.field.dtype is None for each in result):
                continue  # no output can hold its dates
            if step.transforms and isinstance(result, list):
                result = [feature.giving(feature.dtype) for feature in result]
            try:
                expected = source_results(step, X)
                found = self._runner_for(step, self._make_model(step, result)).results(X)
            except (CastError, ExecutionError):
                return step
            except OnnxTransformError:
                continue
            size = differences(expected, found, usual_sizes(expected)).max()
            if size > self._tolerance:
                return step if step.transforms else rounding or step
            if step.transforms and size > _LAST_BITS:
                rounding = rounding or step
        return rounding or self._root
