"""The logical values of Arrow's extension types, whose storage would read as something else."""

import uuid
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._core.columns import object_array, tensor_as_lists

_WIDE_INTEGERS = {"hugeint": True, "uhugeint": False}  # DuckDB's, and whether they have a sign


@dataclass(frozen=True)
class OpaqueValue:
    """A placeholder for a value that only its own library can read. No caster takes it."""

    type_name: str


def logical_values(cells: Any) -> Any:
    """Cells of an extension type as cells without one. A tensor becomes nested lists."""
    kind = cells.type
    if isinstance(kind, pa.FixedShapeTensorType):
        empty = not kind.storage_type.list_size
        return np.empty((len(cells), *kind.shape)) if empty else tensor_as_lists(cells)
    if kind.extension_name.startswith("pandas."):
        return np.asarray(cells.to_pandas(), object)  # a period's storage is only an ordinal
    if kind.extension_name == "arrow.bool8":
        return cells.storage.cast(pa.bool_())
    if kind.extension_name == "arrow.uuid":
        texts = [each and str(uuid.UUID(bytes=each)) for each in cells.storage.to_pylist()]
        return pa.array(texts, pa.string())
    if kind.extension_name == "arrow.opaque":
        stored = cells.storage.to_pylist()
        return object_array(
            None if each is None else _opaque(each, kind.type_name) for each in stored
        )
    return cells.storage


def _opaque(stored: Any, type_name: str) -> Any:
    if type_name in _WIDE_INTEGERS:
        return int.from_bytes(stored, "little", signed=_WIDE_INTEGERS[type_name])
    return OpaqueValue(type_name)
