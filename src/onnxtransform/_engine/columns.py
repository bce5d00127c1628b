"""Find columns in a table, at ``fit`` and afterwards."""

import functools
import numbers
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from onnxtransform._core.errors import SchemaError, listing, suggestion
from onnxtransform._tables import Table


class ColumnIndex:
    def __init__(self, names: Sequence[Hashable]) -> None:
        self._names = names
        self._positions = {name: position for position, name in enumerate(names)}
        repeats = len(self._positions) < len(names)
        self._repeated = {name for name, n in Counter(names).items() if n > 1} if repeats else set()
        self._found: dict[tuple[Hashable, ...], Sequence[int]] = {}

    def __contains__(self, name: Hashable) -> bool:
        return name in self._positions

    def positions(self, names: Iterable[Hashable]) -> Sequence[int]:
        """Find the columns, as a range if they are adjacent. A missing one raises KeyError."""
        names = tuple(names)
        if (found := self._found.get(names)) is None:
            for name in self._repeated.intersection(names):
                raise SchemaError(
                    f"The table has several columns named {name!r}.",
                    "rename or drop all but one.",
                    column=name,
                )
            found = [self._positions[name] for name in names]
            if found and found == list(span := range(found[0], found[-1] + 1)):
                found = span
            self._found[names] = found
        return found

    def resolve(self, given: Iterable[Hashable], purpose: str) -> list[Hashable]:
        """Give the names of columns that a user listed by name or by position."""
        names = []
        by_position = not any(isinstance(name, numbers.Integral) for name in self._names)
        for name in given:
            if name in self._positions:
                names.append(name)
            elif (
                isinstance(name, int)
                and -len(self._names) <= name < len(self._names)
                and (by_position or name < 0)
            ):
                names.append(self._names[name])
            else:
                raise SchemaError(
                    f"The table has no column {name!r} {purpose}.",
                    suggestion(name, self._names),
                    column=name,
                )
        return names


_index_of = functools.lru_cache(maxsize=32)(ColumnIndex)


def index_like_fitted(
    table: Table, fitted: Sequence[Hashable], named: bool, needed: tuple[Hashable, ...], owner: str
) -> ColumnIndex:
    """Index columns by name if both this table and the fitted one have names, else by position."""
    if not (named and table.named):
        if len(table.names) != len(fitted):
            raise SchemaError(
                f"X has {len(table.names)} features, but {owner} is expecting {len(fitted)} "
                "features as input.",
                "without names, columns bind by position, so pass the same ones as in fit.",
            )
        return _index_of(tuple(fitted))
    index = _index_of(tuple(table.names))
    if table.names == fitted:
        return index
    if missing := [name for name in needed if name not in index]:
        known = set(fitted)
        new = [name for name in table.names if name not in known]
        raise SchemaError(
            f"The table lacks {listing(missing)}, which it had in fit.",
            f"add or rename those columns; {suggestion(missing[0], new)}"
            if new
            else "add those columns.",
            row=0 if table.keyed_rows else None,
            column=missing[0],
        )
    return index
