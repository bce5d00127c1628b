"""The one form that every schema is brought into, which is itself a plain JSON Schema.

Each part has a ``type``, which is a name, or a name and ``"null"``. It may have a ``description``,
and either an ``enum`` or the keywords of its type. All properties of an object are required.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

from onnxtransform._core.errors import SchemaError
from onnxtransform._core.message import Words

Description: TypeAlias = dict[str, Any]
Path: TypeAlias = tuple[str, ...]
"""The names that lead from the record to one of its parts."""

INT64 = range(-(2**63), 2**63)
MOST_PARTS, MOST_DEPTH = 2000, 24


def kind_of(part: Description) -> str:
    kind = part["type"]
    return str(kind if isinstance(kind, str) else kind[0])


def is_nullable(part: Description) -> bool:
    return not isinstance(part["type"], str)


def or_null(part: Description) -> Description:
    if is_nullable(part):
        return part
    choices = {"enum": [*part["enum"], None]} if "enum" in part else {}
    return {**part, "type": [part["type"], "null"], **choices}


def choices_of(part: Description) -> list[Any]:
    """Give the values of a literal, without null. Any other part has none."""
    return [value for value in part.get("enum", ()) if value is not None]


def is_free_text(part: Description) -> bool:
    return kind_of(part) == "string" and not part.keys() & {"enum", "format"}


def parts_of(part: Description, path: Path = ()) -> Iterator[tuple[Path, Description]]:
    yield path, part
    if "items" in part:
        yield from parts_of(part["items"], path)
    for name, field in part.get("properties", {}).items():
        yield from parts_of(field, (*path, name))


def refusal(path: Path, fault: str, hint: Words) -> SchemaError:
    subject = f"Field {'.'.join(path)!r} of the schema" if path else "The schema"
    return SchemaError(f"{subject} {fault}", hint, column=path[0] if path else None)


class Walk:
    """Bounds the reading of a schema, whose shared definitions can multiply at each level."""

    def __init__(self) -> None:
        self._parts = 0

    def count(self, path: Path, depth: int) -> None:
        self._parts += 1
        if depth > MOST_DEPTH:
            fault = f"is nested more than {MOST_DEPTH} levels deep."
            raise refusal(path, fault, "make the record flatter.")
        if self._parts > MOST_PARTS:
            fault = f"has more than {MOST_PARTS} parts."
            raise refusal((), fault, "share the fields among several estimators.")


def recursion(path: Path, name: str) -> SchemaError:
    return refusal(
        path,
        f"is recursive, through {name}, and a column's type cannot be.",
        "write out the levels that you need.",
    )
