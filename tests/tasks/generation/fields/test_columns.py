import datetime
import json
import math
from typing import Annotated, Literal

import pandas as pd
import pyarrow as pa
from pydantic import Field

from onnxtransform._tables.arrow_table import ArrowTable
from onnxtransform._tables.pandas_table import PandasTable
from onnxtransform._tables.polars_table import PolarsTable
from onnxtransform._tasks.generation.fields.columns import field_columns, field_types
from onnxtransform._tasks.generation.fields.schema import describe

BIG = 2**62 + 1
PLACE = {"since": datetime.date | None, "floors": list[int | None]}
SCHEMA = describe(
    {"id": int | None, "kind": Literal["b", "a", None], "size": float, "place": PLACE}
)
TEXTS = [
    f'{{"id": {BIG}, "kind": "a", "size": {10**29}, "place": {{"since": "2024-02-29", "floors": [{BIG}, null]}}}}',
    None,
    '{"id": null, "kind": null, "size": 1e-3, "place": {"since": null, "floors": []}}',
]
ROWS = [
    {"id": BIG, "kind": "a", "size": 1e29, "place": {"since": datetime.date(2024, 2, 29), "floors": [BIG, None]}},
    dict.fromkeys(["id", "kind", "size", "place"]),
    {"id": None, "kind": None, "size": 0.001, "place": {"since": None, "floors": []}},
]  # fmt: skip


def test_values_and_nulls_reach_each_library_whole():
    columns, like = field_columns(SCHEMA, TEXTS, True), ArrowTable(pa.table({"x": TEXTS}))
    assert ArrowTable.build(columns, like).to_pylist() == ROWS
    assert PolarsTable.build(columns, like).to_dicts() == ROWS
    frame = PandasTable.build(columns, like)
    assert frame["id"].tolist() == [BIG, pd.NA, pd.NA]
    assert frame.kind.cat.codes.tolist() == [1, -1, -1]
    assert frame.place.tolist() == [row["place"] for row in ROWS]


def test_many_records_keep_their_order():
    texts = [json.dumps({"n": n}).encode() for n in range(2500)]
    ((_, values),) = field_columns(describe({"n": int}), texts, False)
    assert values.tolist() == list(range(2500))


def test_a_decimal_inside_an_exclusive_bound_stays_inside_as_a_double():
    schema = describe({"p": Annotated[float, Field(lt=1)]})
    ((_, values),) = field_columns(schema, ['{"p": 0.99999999999999999999}'], False)
    assert values.to_pylist() == [math.nextafter(1, 0)]


def test_types_in_words():
    expected = ["int64", "category", "float64", "{since, floors}"]
    assert list(field_types(SCHEMA).values()) == expected
