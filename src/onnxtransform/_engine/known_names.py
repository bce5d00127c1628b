"""Use the names that a model knows for its columns, for a table whose fit had none."""

import functools
from collections.abc import Hashable, Sequence

from onnxtransform._core.errors import SchemaError, listing
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.names import NameMatcher
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.schema import Schema

KnownNames = tuple[tuple[Hashable, str], ...]
"""Pairs of a fitted column, which is a position, and the model's name for it."""


def known_names(prepared: Prepared, schema: Schema) -> KnownNames:
    recorded = prepared.metadata.columns if prepared.metadata else None
    pairs: list[tuple[Hashable, str]] = []
    for binding in schema.bindings:
        if recorded and len(recorded) == len(binding.columns):
            pairs += zip(binding.columns, recorded, strict=True)
        elif len(binding.columns) == 1:
            pairs.append((binding.columns[0], binding.input))
    return tuple(pairs)


def index_by_known_names(
    names: Sequence[Hashable],
    known: KnownNames,
    schema: Schema,
    prepared: Prepared,
    keyed_rows: bool,
) -> ColumnIndex | None:
    """Index a table with these column names. None means that they bind by position."""
    are_recorded = bool(known and prepared.metadata and prepared.metadata.columns)
    width, row = len(schema.columns_in), 0 if keyed_rows else None
    return _index(tuple(names), known, schema.needed, width, are_recorded, row)


def names_that_bind(known: KnownNames, schema: Schema) -> list[str]:
    """Give the known names, if a table with just those binds by them in any order."""
    names, columns = [name for _, name in known], {column for column, _ in known}
    are_distinct = len(set(names)) == len(columns) == len(known)
    matcher = NameMatcher(names, names)
    are_clear = not matcher.has_twins or all(matcher.similar(name) == [name] for name in names)
    return names if are_distinct and are_clear and columns >= set(schema.needed) else []


@functools.lru_cache(maxsize=32)
def _index(
    names: tuple[Hashable, ...],
    known: KnownNames,
    needed: tuple[Hashable, ...],
    width: int,
    are_recorded: bool,
    row: int | None,
) -> ColumnIndex | None:
    """``row`` is the one at fault if a column is missing."""
    matcher, own = NameMatcher([name for _, name in known], names), ColumnIndex(names)
    found: dict[Hashable, int] = {}
    for column, name in known:
        matches = [name] if name in own and not matcher.has_twins else matcher.similar(name)
        if len(matches) == 1:
            found[column] = own.positions(matches)[0]
    in_place = all(column == position for column, position in found.items())
    lacking = [name for column, name in known if column not in found]
    needs_names = are_recorded or (row is not None and lacking and len(names) != width)
    if not found and needs_names and all(isinstance(name, str) for name in names):
        raise SchemaError(
            f"The table has none of the columns that the model was trained on: {listing(lacking)}.",
            "name its columns as in training, or pass an array in that order.",
            row=row,
            column=lacking[0],
        )
    if not found or (in_place and len(names) == width and not lacking):
        return None
    if found.keys() < set(needed) or len(set(found.values())) < len(found):
        where = "as the model does" if in_place else "in other places than the model does"
        raise SchemaError(
            "This estimator was fitted without column names, but the table has "
            f"{listing(names[position] for position in found.values())} {where}"
            + (f", and lacks {listing(lacking)}." if lacking else "."),
            "fit on a table with these columns, or pass an array in the order of fit.",
            row=row if lacking else None,
            column=next(iter(lacking), None),
        )
    columns = {position: column for column, position in found.items()}
    return ColumnIndex([columns.get(position, object()) for position in range(len(names))])
