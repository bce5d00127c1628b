"""Compile a fitted model into one native call, from a few rows of Python's to the result.

The call reads dicts, lists of rows and small arrays. It runs the steps of the usual plan, with the
code that runs them for a batch. It takes no lock, and declines whatever is unusual.
"""

import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxtransform import _native
from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.errors import SchemaError
from onnxtransform._core.types import DType, TensorType, passed_as
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.booster_tables import as_its_library_reads, integers_read_exactly
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.feeds import InputLayout
from onnxtransform._engine.known_names import known_names, names_that_bind
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.reuse.identity import most_hashed_elements
from onnxtransform._engine.row_fields import ARRAY_TYPES, NumberField, RowField
from onnxtransform._engine.schema import Schema
from onnxtransform._execution.executor import Executor
from onnxtransform._execution.scheduler.rows import RowSteps, RowType
from onnxtransform._tables import read_table

_MOST_LIMITED_CHARACTERS = 256  # under a memory limit, longer strings have to be planned for


class _Source(NamedTuple):
    """One way to find the fitted columns in a row."""

    keys: Sequence[Hashable] | None
    """The key of each column in a dict, or None if the columns bind by position."""
    columns: Sequence[Hashable]
    takes_other_keys: bool = False


def result_types(schema: Schema) -> list[RowType] | None:
    """Give the type of each output, if all are flat columns that a row program can write."""
    types = [
        RowType(passed_as(each.type.dtype), each.fixed_shape or ())
        for each in schema.outputs
        if isinstance(each.type, TensorType) and each.width and each.row_axis == 0
    ]
    return types if schema.layout == "flat" and len(types) == len(schema.outputs) else None


def compile_rows(
    prepared: Prepared, schema: Schema, layout: InputLayout, executor: Executor
) -> _native.RowProgram | None:
    """Give None if the bindings, the outputs or the plan do not allow it."""
    results = result_types(schema)
    if not results or any(each.dtype not in ARRAY_TYPES for each in results):
        return None
    if schema.keep or schema.one_column or layout.least_rows > 1 or (layout.fixed_rows or 1) > 1:
        return None
    by_name, by_position = (_fields(layout, two_nulls) for two_nulls in (False, True))
    if not by_name or not by_position:
        return None
    plan = executor.plan(BatchShape.from_plain(schema.sample[0]), 1, layout.standing)
    if not plan.brief_rows or executor.profiles:
        return None
    steps = RowSteps({binding.input: field.type for binding, field in by_name.items()})
    for planned, loaded in zip(plan.stages[0].steps, executor.loaded(plan), strict=True):
        step = planned.step
        steps.computed.update(zip(step.outputs, step.add_to_rows(loaded, steps), strict=True))
    outputs = [steps.slot(plan.program.outputs[each.index]) for each in prepared.results]
    for name, slots in steps.feeds.items():
        if not slots:
            steps.slot(name)  # an input that no step reads is checked all the same
    readers = [
        _reader(source, fields, steps, prepared, layout)
        if source and _library_takes(source, prepared, schema)
        else None
        for source, fields in (
            (_named_source(prepared, schema), by_name),
            (_Source(None, schema.columns_in), by_position),
        )
    ]
    if not any(readers):
        return None
    # Equal rows of a costly model are scored once, which only the general path does.
    alone = layout.fixed_rows or schema.batching.alone_because
    most_rows = 1 if alone or most_hashed_elements(prepared.graph) else plan.brief_rows
    return _native.RowProgram(
        steps.types,
        readers[0],
        readers[1],
        steps.steps,
        [*zip(outputs, results, strict=True)],
        frozenset(prepared.metadata.text_markers if prepared.metadata else ()),
        min(most_rows, _native.MOST_FEW_ROWS),
    )


def _fields(layout: InputLayout, two_nulls: bool) -> dict[Binding, RowField] | None:
    fields = {}
    for binding, slots, *_ in layout.inputs:
        if (field := binding.row_field(slots[two_nulls])) is None:
            return None
        fields[binding] = field
    return fields


def _named_source(prepared: Prepared, schema: Schema) -> _Source | None:
    if schema.named:
        return _Source(schema.needed, schema.needed, takes_other_keys=True)
    known = known_names(prepared, schema)
    keys = names_that_bind(known, schema)
    return _Source(keys, [column for column, _ in known]) if keys else None


def _library_takes(source: _Source, prepared: Prepared, schema: Schema) -> bool:
    """Whether such a table has each column once, and the model's source reads it as it is."""
    blank = [dict.fromkeys(source.keys)] if source.keys else np.zeros((1, len(source.columns)))
    try:
        (index := ColumnIndex(source.columns)).positions(schema.needed)
        as_its_library_reads(read_table(blank), index, schema, prepared.metadata)
    except SchemaError:
        return False
    return True


def _reader(
    source: _Source,
    fields: Mapping[Binding, RowField],
    steps: RowSteps,
    prepared: Prepared,
    layout: InputLayout,
) -> _native.RowReader:
    index, named = ColumnIndex(source.columns), source.keys is not None
    array_types: frozenset[DType] = ARRAY_TYPES.intersection(
        *(field.array_types for field in fields.values())
    )
    reader = _native.RowReader(
        source.keys,
        len(source.columns),
        source.takes_other_keys,
        [*array_types],
        integers_read_exactly(prepared.metadata, named),
        [np.float64, np.float32] if named else [np.float64],  # only a dict's cells have no width
        [np.int64],
    )
    longest = _MOST_LIMITED_CHARACTERS if layout.settings.limit_given else sys.maxsize
    for binding, field in fields.items():
        columns = index.positions(binding.columns)
        for vocabularies, slot in steps.feeds[binding.input].items():
            if isinstance(field, NumberField):
                cells = [(at, *cell) for at, cell in zip(columns, field.cells, strict=True)]
                reader.add_numbers(slot, field.type.dtype, cells)
            else:
                nulls, own = (field.for_nan, field.for_none), [v.native for v in vocabularies]
                reader.add_texts(slot, columns, *nulls, field.reserved, longest, own)
    return reader
