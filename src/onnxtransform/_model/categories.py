"""The record of the categories that a model's source knows, from which ``audit`` counts.

A graph cannot show them: its tables leave out what no result depends on, and also hold the values
that feature code only compares with. The record has a metadata key of its own, so that opening a
model does not parse it.
"""

import base64
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import onnx

from onnxtransform._core.errors import ModelError, short
from onnxtransform._model import protos
from onnxtransform._model.metadata import MISSING_INTEGER, MISSING_TEXT, NA_TEXT, NONE_TEXT

KEY = "onnxtransform.categories"
NULL_MARKERS = (MISSING_TEXT, NONE_TEXT, NA_TEXT, MISSING_INTEGER, MISSING_INTEGER + 1)
"""Inside an export, these stand for nulls."""
_FEW = 64
"""A longer list is not written again if a node of the graph has it among its keys."""

Cell = tuple[str, int]
"""An input of the graph, and a place in its rows."""


class Lookup(NamedTuple):
    """One value of each row that the source looks for among categories."""

    cells: tuple[Cell, ...]
    """All that the value is computed from."""
    known: Sequence[Any]
    """Strings or numbers, without nulls."""
    complete: bool = True
    """Whether these are all that training saw. If not, nothing is known of any other value."""
    tensor: str | None = None
    """The tensor that holds the value, or None if that is the one cell as it is fed."""
    place: int = 0
    """The value's place in a row of that tensor."""
    as_codes: bool = False
    """Whether LightGBM reads it as a code: without its fraction, and missing if negative."""


class KnownCategories(NamedTuple):
    lookups: list[Lookup]
    cleaning: bytes = b""
    """A model with the graph's inputs, whose outputs are the lookups' tensors."""
    closed: bool = True
    """Whether a number that no lookup reads is surely no category."""


def write_categories(record: KnownCategories, proto: onnx.ModelProto) -> None:
    tables: dict[Any, list[tuple[str, list[Any]]]] = {}
    if any(len(each.known) > _FEW for each in record.lookups):
        for node in proto.graph.node:
            if len(keys := keys_of(node)) > _FEW:
                tables.setdefault(keys[0], []).append((node.output[0], keys))

    def listed(known: Sequence[Any]) -> Any:
        for tensor, keys in tables.get(known[0], ()) if len(known) > _FEW else ():
            if keys[: len(known)] == known:
                return {"keys_of": tensor, "count": len(known)}
        return known

    given = {
        "lookups": [each._replace(known=listed(each.known)) for each in record.lookups],
        "cleaning": base64.b64encode(record.cleaning).decode(),
        "closed": record.closed,
    }
    entry = next((each for each in proto.metadata_props if each.key == KEY), None)
    text = json.dumps(given, separators=(",", ":"))
    (proto.metadata_props.add(key=KEY) if entry is None else entry).value = text


def read_categories(proto: onnx.ModelProto) -> KnownCategories | None:
    """Give None for a model that has no record, such as another converter's."""
    text = next((each.value for each in proto.metadata_props if each.key == KEY), None)
    if text is None:
        return None
    try:
        given, producers = json.loads(text), protos.producers(proto.graph.node)
        lookups = [_checked(Lookup(*each), producers) for each in given.pop("lookups")]
        cleaning = base64.b64decode(given.pop("cleaning"))
        if not cleaning and any(each.tensor for each in lookups):
            raise ValueError
        return KnownCategories(lookups, cleaning, **given)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise unreadable_record(f"is {short(text)}, which this release cannot read") from None


def unreadable_record(problem: str) -> ModelError:
    return ModelError(
        f"The model's metadata {KEY!r} {problem}.",
        "upgrade onnxtransform, or export the model again.",
    )


def _checked(lookup: Lookup, producers: dict[str, onnx.NodeProto]) -> Lookup:
    known: Any = lookup.known
    if isinstance(known, dict):
        known = keys_of(producers[known["keys_of"]])[: known["count"]]
    cells = tuple((name, place) for name, place in lookup.cells)
    places = [lookup.place, *(place for _, place in cells)]
    if not (
        isinstance(known, list)
        and _are_all(known, str | int | float)
        and _are_all([lookup.tensor or "", *(name for name, _ in cells)], str)
        and _are_all(places, int)
        and min(places) >= 0
        and (len(cells) == 1 or (cells and lookup.tensor))
    ):
        raise ValueError
    return lookup._replace(cells=cells, known=known)


def _are_all(values: Iterable[Any], kind: Any) -> bool:
    return all(issubclass(each, kind) for each in set(map(type, values)))


def keys_of(node: onnx.NodeProto) -> list[Any]:
    """The keys of a LabelEncoder of version 2 or later. Any other node has none."""
    for each in node.attribute if protos.standard_op(node) == "LabelEncoder" else ():
        if each.name == "keys_tensor":
            return list(onnx.numpy_helper.to_array(each.t).ravel().tolist())
        if each.name.startswith("keys_"):
            return [
                *(key.decode(errors="replace") for key in each.strings),
                *each.ints,
                *each.floats,
            ]
    return []
