"""The converters of a FunctionTransformer and of a transformer of the user's own."""

import traceback
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion
from sklearn.utils import check_array

from onnxtransform._export.features import Feature
from onnxtransform._export.parts import parts_of
from onnxtransform._export.step import Declined, PipelineStep, is_sparse
from onnxtransform._export.tracing.columns import exactness
from onnxtransform._export.tracing.columns.column import Column, Workspace
from onnxtransform._export.tracing.isolation import Isolation
from onnxtransform._export.tracing.libraries import is_library
from onnxtransform._export.tracing.rules.conversions import holds_intervals
from onnxtransform._export.tracing.shadows import conformed, with_one_null
from onnxtransform._export.tracing.stand_ins import StandIn
from onnxtransform._export.tracing.trace import IS_TRACED, Trace, TraceEnded, declined_at, line_at
from onnxtransform._export.tracing.values import Traced, has_na, plain_type, types_of

_FIRST_LABEL = 10**6
_MEMBERS = ("estimators_", "calibrated_classifiers_")


def is_custom(estimator: Any) -> bool:
    """Whether its ``transform`` is the user's own code."""
    kinds = (kind for kind in type(estimator).__mro__ if "transform" in vars(kind))
    return not is_library(next(kinds, object))


def traced_transformer(step: PipelineStep) -> list[Feature]:
    return _traced(step, lambda of, X: of(step.estimator).transform(X))


def traced_function(step: PipelineStep) -> list[Feature]:
    model = step.estimator

    def run(of: Any, X: Any) -> Any:
        if model.validate:
            X = of(check_array)(X)
        return of(model.func)(X, **of(model.kw_args or {}))

    return _traced(step, run)


def _traced(step: PipelineStep, run: Any) -> list[Feature]:
    space = Workspace(step)
    table = _input(space, step.data.sample)
    trace, given = Trace(space, len(table.real)), list(table.columns)
    trace.tables.add(table)
    table.has_any_columns = table.is_frame and not _is_inside(step, ColumnTransformer)
    isolation, result = Isolation(trace), None
    try:
        result = run(isolation.of, StandIn(trace, table))
        isolation.require_unchanged()
        if type(result) is StandIn:
            trace.require_named(result._inner)
    except TraceEnded:
        pass
    except Exception as error:  # the user's code may raise anything
        frames = [f for f in traceback.walk_tb(error.__traceback__) if IS_TRACED in f[0].f_globals]
        line = line_at(frames[-1][0].f_code.co_filename, frames[-1][1]) if frames else None
        trace.ending = trace.ending or declined_at(
            line, f"it raises {type(error).__name__}: {error}"
        )
    if trace.ending:
        raise trace.ending
    if (table.is_stale or table.columns != given) and (other := _sharer(trace, table, given)):
        raise Declined(f"it changes its input, which {other}", "copy X first")
    return _features(trace, result)


def _input(space: Workspace, sample: Any) -> Traced:
    step, library = space.step, type(sample).__module__.partition(".")[0]
    if library == "polars":
        raise Declined("its code works on Polars, which is not traced", "write it for pandas")
    if not (type(sample) is np.ndarray or library == "pandas") or sample.ndim not in (1, 2):
        kind = "sparse matrix" if is_sparse(sample) else type(sample).__name__
        raise Declined(f"its code gets a {kind}, which is not traced", "pass a frame or an array")
    rows = np.arange(len(sample) + 2) % len(sample)
    real = sample[rows] if library == "numpy" else sample.iloc[rows].copy()
    if library == "pandas":  # code that is right only for the default index must show
        real.index = _FIRST_LABEL + np.arange(len(rows))
    types = types_of(real)
    features = step.inputs if len(step.inputs) == len(types) else step.features
    columns = []
    for place, (feature, dtype) in enumerate(zip(features, types, strict=True)):
        column = space.column(feature, plain_type(dtype))
        if feature.field.place is None:  # a cell holds a tensor
            column = replace(column, dtype=np.dtype("V"))
        elif has_na(dtype):
            column = replace(column, nullable=True)
        elif dtype.kind in "iu":
            cells = real if real.ndim == 1 else getattr(real, "iloc", real)[:, place]
            column = exactness.with_window(column, np.asarray(cells))
        columns.append(column)
    return Traced(real, columns)


def _sharer(trace: Trace, table: Traced, given: list[Column]) -> str | None:
    """Say what else would see how the code has changed its input."""
    step = trace.space.step
    if trace.line():  # of an outer trace
        return "the code that calls it may read again"
    if _is_inside(step, FeatureUnion):
        return "a FeatureUnion also gives to other steps"
    wholes = [*parts_of(step.export.estimator)]
    branches = [
        e
        for w in wholes
        if isinstance(w, ColumnTransformer)
        for e in getattr(w, "transformers_", ())
    ]
    if keys := [key for _, each, key in branches if _holds(each, step)]:
        is_view = table.is_array and any(isinstance(each, slice | int) for each in keys)
        return "is a view of what other steps get" if is_view else None
    if table.is_stale or table.columns[: len(given)] != given:
        members = (getattr(w, name, ()) for w in wholes for name in _MEMBERS)
        if any(_holds(each, step) and len(each) > 1 for each in members):
            return "an ensemble also gives to its other members"
    return None


def _holds(whole: Any, step: PipelineStep) -> bool:
    return any(part is step.estimator for part in parts_of(whole))


def _is_inside(step: PipelineStep, kind: type) -> bool:
    wholes = (each for each in parts_of(step.export.estimator) if isinstance(each, kind))
    return any(_holds(each, step) for each in wholes)


def _features(trace: Trace, result: Any) -> list[Feature]:
    step = trace.space.step
    if type(result) is not StandIn or result._inner.mask is not None or result._inner.is_stale:
        raise declined_at(None, "it returns no table with a row for each row of its input")
    table, given = result._inner, step.result.sample
    if len(table.real) != trace.rows or len(step.result_types) != len(table.columns):
        raise declined_at(None, "its result has another shape in the trace than for X")
    if any(map(holds_intervals, table.types)):
        raise Declined("it returns intervals, which no tensor holds", "pass labels= to pd.cut")
    columns = table.columns
    if hasattr(given, "iloc"):  # set_output may have made that frame
        columns = with_one_null(conformed(trace.space, columns, given), table.types, given)
    own = {id(each) for each in (*step.inputs, *vars(step).get("features", ()))}
    return [each.feature if id(each.feature) in own else _feature(trace, each) for each in columns]


def _feature(trace: Trace, column: Column) -> Feature:
    if column.dtype.kind == "V":
        raise Declined(f"it returns lists in column {column.name!r}", "take one item with .str[0]")
    if column.is_time:
        return column.feature
    if column.is_rounded and not exactness.can_be_split(column):
        line, column = trace.rounded_at.get(column.key), exactness.settled(column)
        if column.is_rounded and exactness.splits_somewhere(trace.space.step):
            raise declined_at(
                line,
                "ONNX Runtime rounds this result in its own way, and its last bit may decide a "
                "split of a later step",
                "give that step the function's arguments in its place",
            )
    return column.feature.giving(column.feature.dtype)
