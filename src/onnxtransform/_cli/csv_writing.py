"""Write CSV that a spreadsheet shows as text, and does not run."""

from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from onnxtransform._core.errors import OnnxTransformError, counted
from onnxtransform._core.notices import warn

_FORMULA = r"^(\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|[\t\r])"
_NUMBER = r"^\s*[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?\s*$"


class CsvWriter:
    def __init__(self, file: BinaryIO, schema: pa.Schema, separator: str, escape: bool) -> None:
        self._escape, self._escaped = escape, 0
        names = self._plain(pa.array(schema.names, pa.string())).to_pylist()
        self._schema = pa.schema(zip(names, map(_plain_type, schema), strict=True))
        options = pyarrow.csv.WriteOptions(delimiter=separator)
        self._file, self._options = file, options
        pyarrow.csv.write_csv(self._schema.empty_table(), file, options)
        options.include_header = False

    def _plain(self, values: Any) -> Any:
        if not self._escape or not pa.types.is_string(values.type):
            return values
        risky = pc.and_not(
            *(pc.match_substring_regex(values, each) for each in (_FORMULA, _NUMBER))
        )
        self._escaped += risky.true_count
        return pc.if_else(risky, pc.binary_join_element_wise("'", values, ""), values)

    def write_batch(self, batch: pa.RecordBatch) -> None:
        columns = map(_cast, batch.columns, self._schema)
        batch = pa.record_batch([*map(self._plain, columns)], self._schema)
        if batch.num_columns == 1 and batch[0].null_count:  # readers would skip its empty line
            batch = pa.record_batch([batch[0].cast(pa.string()).fill_null("")], batch.schema.names)
        pyarrow.csv.write_csv(batch, self._file, self._options)

    def close(self) -> None:
        if count := self._escaped:
            warn(
                f"Put ' before {counted(count, 'cell')} that a spreadsheet would run as a "
                "formula.\nHint: pass --no-escape-formulas to write text unchanged."
            )


def _cast(values: Any, field: pa.Field) -> Any:
    try:
        return values.cast(field.type)
    except pa.ArrowInvalid:
        raise OnnxTransformError(
            f"CSV cannot hold column {field.name!r}, whose bytes are no text.",
            "write Parquet or Arrow, or leave that column out.",
            column=field.name,
        ) from None


def _value_type(field: pa.Field) -> pa.DataType:
    kind = getattr(field.type, "storage_type", field.type)
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def can_always_hold(field: pa.Field) -> bool:
    kind = _value_type(field)
    return not pa.types.is_nested(kind) and "binary" not in str(kind)


def _plain_type(field: pa.Field) -> pa.DataType:
    kind = _value_type(field)
    if pa.types.is_nested(kind):
        hint = "write Parquet or Arrow, by a name that ends in .parquet or .arrow"
        if not pa.types.is_struct(getattr(kind, "value_type", kind)):  # records have no flat form
            hint += ", or make the column flat, with --layout flat or by pooling"
        raise OnnxTransformError(
            f"CSV cannot hold column {field.name!r}, which is {field.type}.",
            hint + ".",
            column=field.name,
        )
    if pa.types.is_float16(kind):
        return pa.float32()
    return pa.string() if "string" in str(kind) or "binary" in str(kind) else kind
