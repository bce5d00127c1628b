"""Results in the Arrow types that Spark takes: no unsigned, half, large or fixed-size ones."""

from typing import Any

import pyarrow as pa

from onnxtransform._core.columns import is_list, tensor_as_lists

_NEAREST = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.large_string(): pa.string(),
}


def spark_type(kind: Any) -> Any:
    if isinstance(kind, pa.FixedShapeTensorType):
        nested = spark_type(kind.value_type)
        for _ in kind.shape:
            nested = pa.list_(nested)
        return nested
    if pa.types.is_dictionary(kind):
        return spark_type(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(spark_type(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(spark_type(kind.key_type), spark_type(kind.item_type))
    return pa.list_(spark_type(kind.value_type)) if is_list(kind) else _NEAREST.get(kind, kind)


def for_spark(values: Any) -> Any:
    if isinstance(values.type, pa.FixedShapeTensorType):
        values = tensor_as_lists(values)
    return values.cast(spark_type(values.type))
