"""Export another library's encoder as the lookup tables that running it shows.

The caller vouches, from the library's source, that each result depends on one cell, and that all
values but the given categories and the nulls are treated alike.
"""

import itertools
import math
import sys
from collections.abc import Container, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from onnxtransform._cells.cells import is_null
from onnxtransform._core.errors import short
from onnxtransform._core.types import FLOAT32, FLOAT64, INT64, STRING, Array
from onnxtransform._export.decoding import Decode, decoded, mixing, null_text
from onnxtransform._export.features import Feature
from onnxtransform._export.fields import Field, matrix_fields
from onnxtransform._export.gates import Gate
from onnxtransform._export.lookups import as_text, look_up, note_categories, one_hot
from onnxtransform._export.operations import Cast, Function, Operation, Replace, ReplaceText
from onnxtransform._export.samples import EditableSample, cells_of
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._model.metadata import MISSING_TEXT, NONE_TEXT
from onnxtransform._tables import Edit

_MARKERS = (NONE_TEXT, MISSING_TEXT)

Rows = list[Array | None]
"""A step's results for some values of one column. None stands for a value that it refuses."""


def tabulated(
    step: PipelineStep,
    categories: Mapping[int, Iterable[Any]],
    owners: Sequence[int],
    partial: Container[int] = (),
) -> list[Feature]:
    """``categories`` has those that the step was fitted on, by the place of each encoded input.

    ``owners`` has the place of the input behind each column of the result. An input without
    categories is passed on as it is. The ``partial`` inputs had further categories in training,
    of which the step keeps no list.
    """
    if len(owners) != len(step.result_types):
        raise Declined("its result has other columns than its fitted attributes describe")
    features, run = step.features, _Runs(step, owners)
    categories = {place: [*own] for place, own in categories.items()}
    for place, listed in categories.items():
        note_categories(step, features[place], listed, "some" if place in partial else "all")
    known = {place: _possible(features[place], own) for place, own in categories.items()}
    unseen = {place: _unseen(features[place], own) for place, own in known.items()}
    objects = [place for place in known if run.sample.holds_objects(place)]
    nans = run({place: [math.nan] for place in known})
    nones = nans | run({place: [None] for place in objects})
    _require_one_kind_of_nan(step, run, {place: nans[place] for place in objects})
    rows, others, results = run(known), run(unseen), {}
    for place, own in known.items():
        table = [*rows[place], *(others[place] or rows[place][:1]), *nones[place], *nans[place]]
        results[place] = iter(_features(step, features[place], own, table))
    return [next(results[place]) if place in known else features[place] for place in owners]


class _Runs:
    """Runs a step on the first row of its sample, with other values in some columns."""

    def __init__(self, step: PipelineStep, owners: Sequence[int]) -> None:
        self._step, self._owners = step, np.array(owners)
        data = step.data.sample
        if hasattr(data, "iloc") and data.ndim == 2:  # the inputs are in the order of fit
            data = data[step.estimator.feature_names_in_]
        self.sample = EditableSample(data, rows=1)

    def __call__(self, values: Mapping[int, list[Any]]) -> dict[int, Rows]:
        """What the step refuses as a whole is split, until each refused value is alone."""
        if not any(values.values()):
            return {place: [] for place in values}
        try:
            return self._together(values)
        except (ValueError, TypeError, KeyError):
            if len(values) > 1:
                return {place: self({place: own})[place] for place, own in values.items()}
        ((place, own),) = values.items()
        if len(own) == 1:
            return {place: [None]}
        halves = own[: len(own) // 2], own[len(own) // 2 :]
        return {place: [row for half in halves for row in self({place: half})[place]]}

    def _together(self, values: Mapping[int, list[Any]]) -> dict[int, Rows]:
        # The last row stays as it is, since pandas gives a column of only nulls another type.
        rows = np.zeros(max(map(len, values.values())) + 1, int)
        edits = {place: Edit(np.arange(len(own)), own) for place, own in values.items() if own}
        given = self.sample.as_given(self.sample.edited(rows, edits))
        result = EditableSample(self._step.estimator.transform(given))
        columns, found = cells_of(result.table), {}
        for place, own in values.items():
            parts = [
                _cells(columns[each][: len(own)], result.holds_objects(each))
                for each in np.flatnonzero(self._owners == place).tolist()
            ]
            found[place] = list(np.stack(parts, axis=1) if parts else np.empty((len(own), 0)))
        return found


def _cells(column: Array, holds_none: bool) -> Array:
    if column.dtype.kind != "O" or holds_none:
        return column
    return np.array([math.nan if is_null(cell) else cell for cell in column], object)


def _possible(feature: Feature, categories: Iterable[Any]) -> list[Any]:
    """The categories in the form in which the column can hold them."""
    if (values := decoded(feature)) is not None:
        return [each for each in dict.fromkeys(values) if each not in _MARKERS]
    given = [each for each in categories if not is_null(each)]
    if odd := [each for each in given if not isinstance(each, str | Real | np.bool_)]:
        raise Declined(
            f"column {feature.field.name!r} has the category {short(odd[0])}, which is neither "
            "text nor a number",
            "convert that column to text before the pipeline",
        )
    numbers, dtype = [each for each in given if not isinstance(each, str)], feature.dtype
    if (text := null_text(feature)) is not None:
        return [*dict.fromkeys(numbers), text]
    if dtype == STRING:
        return [*dict.fromkeys(str(each) for each in given if isinstance(each, str))]
    if dtype.kind == "f":
        return [*dict.fromkeys(np.array(numbers, FLOAT64).astype(dtype).tolist())]
    if dtype.kind == "b":
        return [False, True]
    ends = np.iinfo(dtype)
    return [*dict.fromkeys(int(n) for n in numbers if ends.min <= n <= ends.max and n == int(n))]


def _unseen(feature: Feature, known: list[Any]) -> list[Any]:
    """One value that is no category, if the column can hold any."""
    dtype, taken = feature.dtype, set(known)
    candidates: Iterable[Any] = map(float, itertools.count())
    if dtype.kind == "b" or (known and decoded(feature) is not None):
        return []
    if dtype.kind in "iu":
        candidates = range(max(np.iinfo(dtype).min, -128), np.iinfo(dtype).max + 1)
    elif dtype == STRING and null_text(feature) is None:
        candidates = map("unseen {}".format, itertools.count())
    return list(itertools.islice((each for each in candidates if each not in taken), 1))


def _require_one_kind_of_nan(step: PipelineStep, run: _Runs, nans: Mapping[int, Rows]) -> None:
    """A graph is fed the same marker for NaN and for pandas' NA."""
    taken = [p for p, (row,) in nans.items() if row is not None and not step.features[p].operations]
    for place, (row,) in run({place: [sys.modules["pandas"].NA] for place in taken}).items():
        (nan,) = nans[place]
        if row is not None and nan is not None and [*map(as_text, row)] != [*map(as_text, nan)]:
            raise Declined(
                f"it tells pd.NA from NaN among the objects of {step.features[place].field.name!r}",
                "convert that column to str or category, or put an imputer before the step",
            )


def _features(step: PipelineStep, feature: Feature, known: list[Any], rows: Rows) -> list[Feature]:
    """``rows`` has one for each category, and then for any other value, for None and for NaN."""
    add, name, count = step.add, feature.field.name, len(known)
    refused = np.array([row is None for row in rows])
    usual = next(row for row in rows if row is not None)
    table = np.array([usual if row is None else row for row in rows])
    texts = table.dtype.kind == "O" and any(isinstance(each, str) for each in table.flat)
    if table.dtype.kind == "O" and not texts:
        table = np.where(np.vectorize(is_null, [bool])(table), math.nan, table).astype(FLOAT64)
    if refused[-2:].all() and not _has_nulls_of_its_own(step, feature):
        refused[-2:] = False  # the model's input takes no null
    codes = look_up(step, feature, known, range(count), count, (count + 1, count + 2))
    gate = Gate(add, name, codes, table)
    step.export.gates[gate.zeros] = gate
    gate.refuse(refused, step.export.guards, step.path)
    if not texts:
        return _numbers(step, name, gate, table)
    columns = (np.array([*map(as_text, column)], object) for column in table.T)
    coded = Feature(Field(name, gate.codes, INT64), output_type=STRING)
    return [coded.then(Decode(mixing(step, feature), each)) for each in columns]


def _numbers(step: PipelineStep, name: str, gate: Gate, table: Array) -> list[Feature]:
    add, width, is_one = step.add, table.shape[1], table == 1
    if width > 1 and (is_one | (table == 0)).all() and is_one.sum(axis=1).max() <= 1:
        places = np.where(is_one.any(axis=1), is_one.argmax(axis=1), -1)
        return one_hot(add, add("Gather", add.integers(places), gate.codes), width)
    if not width:
        return []
    values = add.reshape(add("Gather", add.constant(table, FLOAT64), gate.codes), [-1, width])
    step.export.gates[values] = gate
    if not np.isfinite(table).all():
        step.export.with_nan.add(values)
    exact = FLOAT32 if np.array_equal(table.astype(FLOAT32), table, equal_nan=True) else FLOAT64
    return [Feature(f, output_type=exact) for f in matrix_fields([name] * width, values, FLOAT64)]


def _has_nulls_of_its_own(step: PipelineStep, feature: Feature) -> bool:
    """Whether a null may arise inside the graph, where no marker and no limit keeps it out."""
    if (values := decoded(feature)) is not None:
        return any(each in _MARKERS for each in values)
    if null_text(feature) is not None:
        return False
    is_input = feature.field.tensor in step.export.inputs
    return not is_input or not all(map(_makes_no_null, feature.operations))


def _makes_no_null(operation: Operation) -> bool:
    if isinstance(operation, Replace | ReplaceText):
        return as_text(operation.new) not in _MARKERS
    if isinstance(operation, Function):
        return operation.increasing and operation.least == -math.inf
    return isinstance(operation, Cast)
