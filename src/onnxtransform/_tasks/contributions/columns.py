"""Group what a model's features come from into the columns of the result, and name those."""

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from onnxtransform._core.columns import column_text
from onnxtransform._core.types import Array
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.names import NameMatcher
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.schema import Schema
from onnxtransform._inputs.tabular.maps import MapBinding
from onnxtransform._inputs.tabular.tensor import TensorBinding
from onnxtransform._model.additive import WHOLE
from onnxtransform._tasks.contributions.sums import Cell

BASE = "base"


class ResultColumns(NamedTuple):
    of_origins: Array
    """The position of the column to which each origin adds."""
    names: list[Hashable]
    """These are the columns of X as ``fit`` saw them, then further names, and last the base."""
    from_table: int
    """So many of the names are columns of X."""


class _Own(NamedTuple):
    """A name that is not a column of X, even if X has one like it."""

    name: str


def result_columns(
    origins: Sequence[Cell | str], prepared: Prepared, schema: Schema
) -> ResultColumns:
    feeding: dict[str, Sequence[Hashable]] = {}
    for binding in schema.bindings:
        feeding[binding.input] = _columns_by_place(binding, prepared, schema.named)
    unbound = {each.input for each in origins if isinstance(each, Cell)} - feeding.keys()
    feeding |= _unbound_inputs(unbound, prepared, schema)
    keys = [_Own(each) if isinstance(each, str) else _key(each, feeding) for each in origins]
    distinct = dict.fromkeys(keys)
    names = [name for name in dict.fromkeys(schema.columns_in) if name in distinct]
    own = [key for key in distinct if isinstance(key, _Own)]
    positions = {key: position for position, key in enumerate([*names, *own])}
    count, taken = len(names), {*names, *map(column_text, names)}
    for name in [*(each.name for each in own), BASE]:
        while name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return ResultColumns(np.array([positions[key] for key in keys], int), names, count)


def _key(cell: Cell, feeding: dict[str, Sequence[Hashable]]) -> Hashable:
    if not (columns := feeding.get(cell.input)):
        return _Own(cell.input)
    if len(columns) == 1:
        return columns[0]
    return _Own(cell.input) if cell.place == WHOLE else columns[cell.place]


def _columns_by_place(binding: Binding, prepared: Prepared, named: bool) -> Sequence[Hashable]:
    """List the column that feeds each place in a row of the input, or one for all places."""
    dense = prepared.dense_maps.get(binding.input)
    if isinstance(binding, MapBinding) and dense and dense.vocabulary:
        if binding.keyed_by_name:
            known = dict.fromkeys(binding.columns)
            return [_column_of_key(key, known) for key in dense.vocabulary]
        if not named:  # the rows are dicts, whose keys the user takes for the columns
            return [_Own(str(key).partition("=")[0]) for key in dense.vocabulary]
    if not isinstance(binding, TensorBinding) or len(binding.columns) == 1:
        return binding.columns
    owners = np.repeat(np.arange(len(binding.columns)), [width or 1 for width in binding.widths])
    order = binding.element_order()
    return [binding.columns[each] for each in (owners if order is None else owners[order]).tolist()]


def _column_of_key(key: Hashable, columns: Collection[Hashable]) -> Hashable:
    """A DictVectorizer's key is a column's name, or that name, a separator and a text."""
    if key in columns or not isinstance(key, str):
        return key if key in columns else _Own(str(key))
    cuts = [cut for cut in range(1, len(key)) if not key[cut].isalnum() and key[:cut] in columns]
    cuts = [cut for cut in cuts if key[cut] == "="] or cuts
    return key[: cuts[-1]] if cuts else _Own(key)


def _unbound_inputs(
    names: set[str], prepared: Prepared, schema: Schema
) -> dict[str, Sequence[Hashable]]:
    """Find the columns for inputs that no tree tests, and that ``fit`` therefore did not bind."""
    if not names:
        return {}
    declared = [each.name for each in prepared.graph.model.proto.graph.input]
    bound = {column for binding in schema.bindings for column in binding.columns}
    if schema.named:
        matcher, known = NameMatcher(declared, schema.columns_in), set(schema.columns_in)
        found = {name: [name] if name in known else matcher.similar(name) for name in names}
    elif len(declared) == len(schema.columns_in):
        found = {name: [column] for name, column in zip(declared, schema.columns_in, strict=True)}
    else:
        found = {}
    return {n: c for n, c in found.items() if n in names and len(c) == 1 and c[0] not in bound}
