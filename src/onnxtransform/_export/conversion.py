"""One conversion of a fitted estimator: its inputs, its steps, its check and its metadata."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from sklearn.feature_extraction.text import CountVectorizer

from onnxtransform._core.errors import SchemaError
from onnxtransform._core.types import FLOAT32, STRING
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._export import outputs
from onnxtransform._export.checks import Checker, nullable_columns
from onnxtransform._export.dates.inputs import with_time_inputs
from onnxtransform._export.features import NONE_INTEGER, Feature
from onnxtransform._export.feeding import with_feeding_rules
from onnxtransform._export.fields import Field
from onnxtransform._export.hard_rows import Maker, positions_of
from onnxtransform._export.kept_branches import Keeper
from onnxtransform._export.known_categories import record_categories
from onnxtransform._export.limits import ANY_NUMBER, by_input
from onnxtransform._export.names import with_names
from onnxtransform._export.our_steps.inputs import TYPED_ROWS, add_inputs
from onnxtransform._export.our_steps.step import check_step
from onnxtransform._export.parts import our_steps, parts_of, step_at
from onnxtransform._export.record import record_of
from onnxtransform._export.samples import EditableSample
from onnxtransform._export.step import Classes, Data, Export, PipelineStep, Result, is_sparse
from onnxtransform._export.strings import TEXT_OPSET
from onnxtransform._export.undecided import decided_rows
from onnxtransform._model.additive import write_additive
from onnxtransform._model.builder import Builder
from onnxtransform._model.metadata import (
    MISSING_INTEGER,
    MISSING_TEXT,
    NONE_TEXT,
    Markers,
    Metadata,
    Width,
)
from onnxtransform._scorer.scorer import Scorer
from onnxtransform._tables import Table, first_rows, read_table

_LEAST_OPSET = 18
_ROWS_FOR_OURS = 64
_MOST_COLUMNS = 2**18
_CHECKED_ROWS, _CHECKED_CELLS = 10_000, 2_000_000


MakeModel = Callable[[PipelineStep, Result, dict[str, str]], onnx.ModelProto]


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The source is run many times, on rows that the user never gave it."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


class Conversion:
    """The constructor converts the steps, and ``checked_model`` gives the model."""

    def __init__(
        self, estimator: Any, X: Any, transforms: bool, keeper: Keeper | None = None
    ) -> None:
        """Only ``accelerate`` has a ``keeper``, which may leave steps in Python."""
        self._ours = [step for step in our_steps(estimator) if step.__sklearn_is_fitted__()]
        self._few = few = first_rows_of(X, TYPED_ROWS)
        self._table = table = read_table(few)
        if len(table.names) > _MOST_COLUMNS:
            raise SchemaError(
                f"X has {len(table.names):,} columns, but an export takes at most "
                f"{_MOST_COLUMNS:,}.",
                "train with fewer, such as with HashingVectorizer(n_features=2**18).",
            )
        if not table.rows or not table.names:
            raise SchemaError(
                "X is empty.", "pass a few rows, from which the inputs get their types."
            )
        ColumnIndex(table.names).positions(table.names)  # each needs a name of its own
        add = Builder(onnx.GraphProto(), _opset(estimator, self._ours))
        self._names = names = _fitted_names(estimator)
        typed = read_table(first_rows_of(X, _checked_rows(len(table.names))))
        self._fields = fields = add_inputs(add, typed, names)
        # Reserved first, so that no inner tensor takes them.
        self._reserved = {name: add.fresh(name) for name in outputs.NAMES}
        ordered = _in_fitted_order(estimator, names, table, fields)
        self._keeper = keeper or Keeper()
        self._keeper.begin(fields)
        export = Export(add, X, estimator, self._keeper.append, fields)
        root = PipelineStep(export, estimator, [], Data(lambda _: few), transforms)

        sample = EditableSample(few)
        self._nullable = nullable_columns(root, sample, fields)
        integers = _integer_markers(self._nullable, sample, fields)
        self.root = replace(root, inputs=[Feature(f, marked=integers.get(f, ())) for f in ordered])
        self.result = export.append(self.root)
        if not self.result:
            raise self.root.refusal("it gives no columns", "train it to keep at least one")
        marked = {fields[place] for places in self._nullable.values() for place in places}
        self._metadata = Metadata(
            {f.tensor: _markers(root, f, table, integers.get(f)) for f in fields if f in marked},
            stored_zero=export.stored_zero,
        )
        self._metadata = with_time_inputs(self._metadata, export, ordered)

    def checked_model(
        self,
        make_model: MakeModel = outputs.make_model,
        further: tuple[str, ...] = (),
        same_bits: bool = False,
        nan_may_pass: bool = True,
    ) -> onnx.ModelProto:
        """Make the model, and raise unless it equals the source.

        ``make_model`` also gives the results of the ``further`` methods. With ``nan_may_pass``, a
        NaN that the source refuses may be fed if it shows in the result, since that is no answer.
        """
        root, result, fields = replace(self.root, further=further), self.result, self._fields
        export, ours = root.export, self._ours

        def with_metadata(step: PipelineStep, result: Result) -> onnx.ModelProto:
            make = make_model if step is root else outputs.make_model
            proto = make(step, result, self._reserved)
            self._metadata.write(proto)
            return proto

        proto = with_metadata(root, result)
        blocks = export.sums.blocks
        # One of our steps may hold a large model, and a transformer may give many columns.
        widest = max((len(step.inputs) for step, _ in export.converted), default=1)
        most = _checked_rows(
            max(widest, 0 if isinstance(result, Classes) else len(result), len(fields))
        )
        checked = decided_rows(export, self._few if ours else first_rows_of(export.X, most))
        maker = Maker(export, EditableSample(checked), fields, _ROWS_FOR_OURS if ours else most)
        session = {k: v for step in ours for k, v in (step.session_options or {}).items()}
        # With one thread, ONNX Runtime adds up trees in their order, as their libraries do.
        options: dict[str, Any] = {"session_options": session} if ours else {"threads": 1}
        options |= {"inputs": self.inputs(), "joined": self._keeper.joined}
        checker = Checker(root, proto, with_metadata, checked, maker, options, same_bits)
        checker.check()

        unmarked, limits = checker.without_marker(self._nullable), dict(export.limits)
        floats = positions_of(fields, "f") if nan_may_pass else []
        refusing = [p for p in floats if not limits.get(fields[p], ANY_NUMBER).takes_nan]
        for position in checker.giving_nan(refusing) if refusing else ():
            limits[fields[position]] = limits[fields[position]]._replace(takes_nan=True)
        is_matrix = not self._table.named and fields[0].tensor == "X"
        final = replace(
            self._metadata,
            missing={k: v for k, v in self._metadata.missing.items() if k not in unmarked},
            limits=by_input(limits, [*fields, *self._keeper.fields]),
            columns=self._names if is_matrix and len(self._names) == len(fields) else None,
        )
        final = with_feeding_rules(final, root, result, proto, fields, self._keeper.fields)
        if same_bits:  # a step that reads the result may have a threshold anywhere
            numbers = (fields[position] for position in positions_of(fields, "iuf"))
            widths = {f.tensor: Width(32 if f.dtype == FLOAT32 else 64, True) for f in numbers}
            widths |= {name: own for name, own in (final.widths or {}).items() if own.integers}
            final = replace(final, widths=widths or None)
        write_additive(record_of(root, result, proto, blocks), proto)
        final = replace(final, margins=outputs.margins_in(proto, root, result))
        with_names(final, root, result, proto, checker.expected).write(proto)
        record_categories(root, proto, checked, options)
        return proto

    def inputs(self) -> dict[str, list[Any]]:
        """The columns of each input, in a table that the kept branches have been joined to."""
        inputs: dict[str, list[Any]] = {}
        columns = self._keeper.joined_names(self._table)
        for column, field in zip(columns, [*self._fields, *self._keeper.fields], strict=True):
            if field.dtype is not None or field.tensor in (self._metadata.times or ()):
                inputs.setdefault(field.tensor, []).append(column)
        return inputs


def _opset(estimator: Any, ours: list[Scorer]) -> int:
    has_texts = any(
        isinstance(each, CountVectorizer) or type(each).__module__.startswith("skrub.")
        for each in parts_of(estimator)
    )
    opset = TEXT_OPSET if has_texts else _LEAST_OPSET
    for step in ours:
        if step._task.other_graphs:
            raise SchemaError(
                "One graph cannot hold a model that runs several.",
                "call accelerate(estimator, X), which leaves that step as it is.",
            )
        prepared = step._reopen()[0]
        check_step(prepared, step._schema)
        opset = max(opset, prepared.graph.opset)
    return opset


def first_rows_of(X: Any, count: int) -> Any:
    """A sparse matrix stays one, since CatBoost takes no sparse array."""
    return X.tocsr()[:count] if is_sparse(X) else first_rows(X, count)


def _checked_rows(width: int) -> int:
    return int(np.clip(_CHECKED_CELLS // width, TYPED_ROWS, _CHECKED_ROWS))


def _fitted_names(estimator: Any) -> list[str]:
    """LightGBM goes by position. The names that it keeps have lost their spaces, or are made up."""
    if hasattr(first := step_at(estimator, 0), "booster_"):
        return []
    names = getattr(first, "feature_names_in_", None)
    # category_encoders and feature-engine make up a list of names for an array.
    if isinstance(names, list) and names in ([*range(len(names))], _made_up(len(names))):
        return []
    return [] if names is None else [str(name) for name in names]


def _made_up(count: int) -> list[str]:
    return [f"x{place}" for place in range(count)]


def _in_fitted_order(
    estimator: Any, names: list[str], table: Table, fields: list[Field]
) -> list[Field]:
    """A column that X lacks is an error only if a step reads it."""
    if names and table.named:
        by_name = {field.name: field for field in fields}
        return [by_name.get(name, Field(name, "", None)) for name in names]
    if len(fields) != (width := getattr(step_at(estimator, 0), "n_features_in_", 0) or len(fields)):
        raise SchemaError(
            f"X has {len(fields)} columns, and had {width} in fit.", "pass the same ones."
        )
    return fields


def _integer_markers(
    nullable: dict[Any, list[int]], sample: EditableSample, fields: list[Field]
) -> dict[Field, tuple[int, ...]]:
    return {
        fields[position]: (MISSING_INTEGER, NONE_INTEGER)[: 1 + sample.holds_objects(position)]
        for position in set().union(*nullable.values())
        if fields[position].dtype != STRING
    }


def _markers(
    root: PipelineStep, field: Field, table: Table, integers: tuple[int, ...] | None
) -> Markers:
    nan, none = (integers[0], integers[-1]) if integers else (MISSING_TEXT, NONE_TEXT)
    # scikit-learn reads the nulls of Arrow and Polars as None.
    as_none = field in root.export.takes_none or not table.has_two_nulls
    return Markers(nan, none, none if as_none else nan)
