"""Read from trial runs what each output's cell is, and whether rows may share a batch."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._core.errors import ExecutionError, SchemaError
from onnxtransform._core.message import Message, fix, option, spec_call
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._core.types import (
    STRING,
    MapType,
    OptionalType,
    SequenceType,
    Shape,
    TensorType,
    ValueType,
    passed_as,
)
from onnxtransform._engine.alignment import split_rows, trimmed
from onnxtransform._engine.prepared import Result
from onnxtransform._engine.probing.fixed_sizes import FixedSizes
from onnxtransform._engine.probing.trials import EXTRA_PADDING, Trial, Trials
from onnxtransform._engine.requests import row_shape

# Batching changes the order of sums, and so the last bits. Mixing rows changes far more.
_TOLERANCE = {2: 1e-2, 4: 1e-4, 8: 1e-5}


def same(a: Any, b: Any) -> bool:
    if not isinstance(a, np.ndarray):
        return len(a) == len(b) and all(
            x.keys() == y.keys() and same(np.array([*x.values()]), np.array([*y.values()]))
            for x, y in zip(a, b, strict=True)
        )
    if a.shape != b.shape or a.dtype.kind != "f":
        return np.array_equal(a, b)
    scale = np.abs(a[np.isfinite(a)]).max(initial=0)
    return bool(np.allclose(a, b, 0, _TOLERANCE[a.dtype.itemsize] * scale, equal_nan=True))


class OutputProbe:
    def __init__(
        self, result: Result, trials: Trials, sizes: FixedSizes, batched_inputs: bool
    ) -> None:
        self._result, self._trials, self._sizes = result, trials, sizes
        self._batched_inputs = batched_inputs
        self._value = trials.first.values[result.index]

    def settle(self) -> tuple[OutputColumn, str | None, bool]:
        """Give the output's column, any reason for a run per row, and whether rows mix."""
        name = self._result.name
        trials, shape_given = self._trials, self._result.spec.shape is not None

        def plausible(each: OutputColumn) -> bool:
            batches = [] if each.row_axis is None or shape_given else trials.together
            return self._lines_up(each, [*trials.alone.values(), *batches])

        readings = list(filter(plausible, self._readings()))
        if not readings:
            shapes = ", ".join(
                f"{np.shape(each.values[self._result.index])} for {each.count}"
                for each in [self._trials.first, *self._trials.together]
            )
            described = spec_call("Output", self._result.spec.tensor, shape=..., row_axis=...)
            raise SchemaError(
                f"Output {name!r} does not line up with the rows: its shape is {shapes} rows.",
                Message(
                    "describe it with " + fix(outputs={name: described}),
                    ". With " + option(row_axis=None) + ", each row runs alone and gets all of it.",
                ),
            )
        batched = [
            each
            for each in readings
            if each.row_axis is not None and self._lines_up(each, self._trials.together)
        ]
        agreeing = [each for each in batched if self._agrees(each)]
        column = (agreeing or batched or readings)[0]
        if not batched:
            return column, f"output {name!r} has no axis that runs over rows", False
        if column.fixed_shape is None and self._sizes.depend_on_values(self._result):
            return column, f"the shape of output {name!r} depends on the values", False
        if (
            column.reshape
            and self._result.spec.shape is None
            and not (agreeing and self._order_shows(column))
        ):
            return column, f"the order of rows in output {name!r} is unclear", False
        return column, None, not agreeing

    def _readings(self) -> Iterator[OutputColumn]:
        """Yield the ways in which the output may hold its rows, likeliest first."""
        is_tensor = isinstance(self._value, np.ndarray)
        if is_tensor and not isinstance(self._result.declared, OptionalType):
            return self._tensor_readings()
        return self._value_readings()

    def _value_readings(self) -> Iterator[OutputColumn]:
        name, axis = self._result.name, self._result.spec.row_axis
        kind = _cell_type(self._result.declared, self._value, name)
        match kind if self._batched_inputs else None:
            case SequenceType(MapType() as element) if axis is not None:
                yield OutputColumn(name, element, 0)
            case OptionalType(TensorType(dtype, shape)) if shape and axis == 0:
                yield OutputColumn(name, OptionalType(TensorType(dtype, shape[1:])), 0)
        yield OutputColumn(name, kind, None)

    def _tensor_readings(self) -> Iterator[OutputColumn]:
        result, spec, value = self._result, self._result.spec, self._value

        def column(shape: Shape, axis: int | None, reshape: bool = False) -> OutputColumn:
            keys, suffixes = (
                tuple(names) if names and (len(names),) == shape else None
                for names in (result.keys, result.suffixes)
            )
            kind = TensorType(value.dtype, shape)
            return OutputColumn(result.name, kind, axis, reshape, keys, suffixes=suffixes)

        trials = self._trials
        sample = (trials.together or [trials.first])[-1]
        whole = self._sizes.fixed(result, sample.values[result.index].shape)
        axis = None if spec.row_axis is None else spec.row_axis % max(len(whole), 1)
        if spec.shape is not None:
            yield column(
                row_shape(spec.shape), axis if self._batched_inputs else None, reshape=True
            )
            return
        if axis is not None and self._batched_inputs:
            # Other axes are tried only where no coincidence can make them look like the batch.
            by_value = self._sizes.depend_on_values(result)
            if whole and (trials.together or not by_value or whole[axis] == sample.count):
                others = (
                    range(1, len(whole)) if axis == 0 and trials.together and not by_value else ()
                )
                for each in (axis, *others):
                    yield column(whole[:each] + whole[each + 1 :], each)
            first, *rest = whole or (None,)
            if (
                trials.together
                and first
                and first > sample.count
                and first % sample.count == 0
                and None not in rest
            ):
                yield column(
                    (first // sample.count, *(size for size in rest if size != 1)), 0, reshape=True
                )
            if trials.first.count > 1 or (trials.together and by_value):
                return
        yield column(self._sizes.fixed(result, value.shape), None)

    def _cells(self, column: OutputColumn, trial: Trial) -> Any:
        return split_rows(column, trial.values[self._result.index], trial.count)

    def _lines_up(self, column: OutputColumn, trials: Any) -> bool:
        for trial in trials:
            try:
                cells = self._cells(column, trial)
            except ExecutionError:
                return False
            # A fixed batch is filled up with copies of a lone row, which must all come out alike.
            if len(trial.rows) == 1 and not all(
                same(cells[:1], cells[i : i + 1]) for i in range(1, len(cells))
            ):
                return False
        return True

    def _alone(self, column: OutputColumn, row: int) -> Any:
        return self._cells(column, self._trials.alone[row])[:1]

    def _agrees(self, column: OutputColumn) -> bool:
        """Whether rows get the same result in a batch as alone."""
        checks = [(t, at) for t in self._trials.together for at in range(len(t.rows))]
        checks += [(each, each.spared) for each in self._trials.distorted]
        try:
            return all(
                same(self._alone(column, t.rows[at]), self._cells(column, t)[at : at + 1])
                for t, at in checks
            )
        except ExecutionError:
            return False

    def _order_shows(self, column: OutputColumn) -> bool:
        """Whether the values tell rows laid end to end from rows that are interleaved."""
        cells = self._cells(column, self._trials.together[-1])
        interleaved = cells.reshape(cells.shape[1], len(cells), -1).swapaxes(0, 1)
        return not same(cells, interleaved.reshape(cells.shape))

    def with_padding(self, column: OutputColumn, length: int) -> tuple[OutputColumn, bool]:
        """Add the axes that padding lengthens to the column, and tell if it changes no more."""
        trial = self._trials.padded
        if (
            trial is None
            or not isinstance(column.type, TensorType)
            or not self._lines_up(column, [trial])
        ):
            return column, False
        plain, longer = self._alone(column, trial.rows[0]), self._cells(column, trial)[:1]
        sizes = enumerate(zip(plain.shape[1:], longer.shape[1:], strict=True))
        axes = tuple(axis for axis, pair in sizes if pair == (length, length + EXTRA_PADDING))
        # A free axis that three more positions left alone may still grow with more of them.
        settled = len(axes) == (column.type.shape or ()).count(None)
        column = replace(column, padded_axes=axes)
        return column, settled and same(plain, trimmed(column, longer, length))


def _cell_type(declared: ValueType | None, value: Any, name: str) -> ValueType:
    """Complete the declared type from a value. Sizes inside a sequence count as free."""
    match declared, value:
        case OptionalType(element), _:
            return OptionalType(_cell_type(element, value, name))
        case ((SequenceType() | None), list() | None) if declared or value:
            return SequenceType(
                _cell_type(declared and declared.element, value[0] if value else None, name)
            )
        case MapType(), _:
            return declared
        case None, dict() if value:
            key = next(iter(value))
            return MapType(
                STRING if isinstance(key, str) else np.dtype(np.int64),
                TensorType(np.dtype(np.float32), ()),
            )
        case _, np.ndarray():
            return TensorType(value.dtype, (None,) * value.ndim)
        case TensorType(dtype, shape), _:
            return TensorType(passed_as(dtype), (None,) * (1 if shape is None else len(shape)))
    raise SchemaError(
        f"The type of output {name!r} is unknown.", "fit on rows for which it has a value."
    )
