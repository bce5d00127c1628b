"""Parse the document in which XGBoost saves a model, as JSON or as UBJSON."""

import json
import re
from typing import Any, TypeVar

from onnxtransform._model.boosters import ubjson
from onnxtransform._model.boosters.saved import Unreadable, numbers

T = TypeVar("T")
UBJSON = re.compile(rb"\{[iUIlL#]")
_UNREAD_TABLES = ("loss_changes", "parents")


def parse_document(data: bytes) -> Any:
    if UBJSON.match(data):
        return ubjson.loads(data, _compact)
    try:
        return json.loads(data, object_hook=_compact)
    except RecursionError:
        raise Unreadable("its JSON is nested too deeply") from None
    except ValueError as error:
        raise Unreadable(f"its JSON is truncated or damaged ({error})") from None


def part(saved: Any, key: str, kind: type[T]) -> T:
    """Give an entry that every model has."""
    if not isinstance(saved, dict) or not isinstance(found := saved.get(key), kind):
        raise Unreadable(f"it lacks {key}, or has something else under that key")
    return found


def _compact(entries: dict[str, Any]) -> dict[str, Any]:
    """As lists of Python's numbers, all the trees would take ten times the size of their file."""
    if "left_children" not in entries:
        return entries
    return {
        key: numbers(key, value) if isinstance(value, list) else value
        for key, value in entries.items()
        if key not in _UNREAD_TABLES
    }
