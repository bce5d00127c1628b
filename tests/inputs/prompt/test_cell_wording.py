"""Equal values read the same in a prompt, whichever table they come from."""

import datetime as dt
import decimal
import io
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest

from onnxtransform import CastError, OnnxTransformer, Prompt
from onnxtransform._core.csv_text import CsvText
from tests.helpers import columns
from tests.prompts import echo, ids_of, library

MOMENT = dt.datetime(2024, 1, 2, 3, 4, 5)
VALUES = {
    "whole": (pa.array([5, -(2**62) - 1]), ["5", "-4611686018427387905"]),
    "float": (pa.array([5.0, 2.25]), ["5", "2.25"]),
    "single": (pa.array([0.1, -3], pa.float32()), ["0.1", "-3"]),
    "truth": (pa.array([True, False]), ["True", "False"]),
    "day": (pa.array([dt.date(2024, 1, 2), dt.date(1950, 12, 31)]), ["2024-01-02", "1950-12-31"]),
    "moment": (pa.array([MOMENT, dt.datetime(2024, 1, 2)]), ["2024-01-02 03:04:05", "2024-01-02"]),
    "zoned": (
        pa.array([MOMENT, MOMENT.replace(microsecond=250_000)], pa.timestamp("ns", "UTC")),
        ["2024-01-02 03:04:05+00:00", "2024-01-02 03:04:05.25+00:00"],
    ),
    "local": (
        pa.array([MOMENT, MOMENT.replace(month=7)], pa.timestamp("us", "Europe/Oslo")),
        ["2024-01-02 04:04:05+01:00", "2024-07-02 05:04:05+02:00"],
    ),
    "extreme": (pa.array([1e-7, -1.5e21]), ["1e-7", "-1.5e+21"]),
    "small": (pa.array([1.5e-6, 2e-5]), ["0.0000015", "0.00002"]),
    "large": (pa.array([1.25e12, 1e17]), ["1250000000000", "100000000000000000"]),
    "time": (pa.array([dt.time(3, 4), dt.time()]), ["03:04:00", "00:00:00"]),
    "money": (pa.array([decimal.Decimal("2.50"), decimal.Decimal("10.00")]), ["2.50", "10.00"]),
    "category": (pa.array(["b", "a"]).dictionary_encode(), ["b", "a"]),
    "code": (pa.array(["007", "1.10"]), ["007", "1.10"]),
    "part": (pa.array(["1e5", "12e-3"]), ["1e5", "12e-3"]),
}
TYPED = pa.table({name: values for name, (values, _) in VALUES.items()})


def as_csv(text, mark="."):
    types = dict.fromkeys(text.splitlines()[0].replace('"', "").split(","), pa.string())
    options = pyarrow.csv.ConvertOptions(column_types=types)
    cells = pyarrow.csv.read_csv(io.BytesIO(text.encode()), convert_options=options)
    return pa.table({name: CsvText(mark).wrap_array(cells[name]) for name in types})


def by_arrow():
    pyarrow.csv.write_csv(TYPED, file := io.BytesIO())
    return file.getvalue().decode()


TABLES = {
    "arrow": lambda: TYPED,
    "pandas": TYPED.to_pandas,
    "pandas with days as times": lambda: TYPED.to_pandas(date_as_object=False),
    "pandas objects": lambda: TYPED.to_pandas().astype(dict.fromkeys(VALUES.keys() - {"single"}, object)),
    "polars": lambda: pl.from_arrow(TYPED),
    "csv of pandas": lambda: as_csv(TYPED.to_pandas().to_csv(index=False)),
    "csv of polars": lambda: as_csv(pl.from_arrow(TYPED).write_csv()),
    "csv of arrow": lambda: as_csv(by_arrow()),
}  # fmt: skip


def words_of(tmp_path, data, *names):
    found = ids_of(echo(tmp_path), data, "~".join(f"{{{name}}}" for name in names))
    return [library("bytes").decode(ids).split("~") for ids in found]


@pytest.mark.parametrize("source", TABLES)
def test_values_are_worded_alike(tmp_path, source):
    expected = [[words[row] for _, words in VALUES.values()] for row in range(2)]
    assert words_of(tmp_path, TABLES[source](), *VALUES) == expected


def test_a_cell_is_worded_whatever_the_other_rows_hold(tmp_path):
    rows = [{"a": 5, "b": True, "c": 2**60 + 1}, {"a": 2.5, "b": 3, "c": 0.5}]
    assert words_of(tmp_path, rows, *"abc") == [["5", "True", str(2**60 + 1)], ["2.5", "3", "0.5"]]


def test_numpy_and_other_objects(tmp_path):
    days = np.array([["2024-01-02T03"]], "M8[h]")
    assert words_of(tmp_path, days, 0) == [["2024-01-02 03:00:00"]]
    data = pd.DataFrame({"a": [b"\xc3\xa9", uuid.UUID(int=1), np.inf, 1e-7]})
    assert words_of(tmp_path, data, "a") == [["é"], [str(uuid.UUID(int=1))], ["inf"], ["1e-7"]]


def test_only_a_csv_cell_is_respelt(tmp_path):
    cells = ["5.0", "true", "2,50", "1,2,3"]
    assert words_of(tmp_path, pa.table({"a": cells}), "a") == [[each] for each in cells]
    data = pa.table({"a": CsvText(",").wrap_array(pa.array(cells))})
    assert words_of(tmp_path, data, "a") == [["5"], ["True"], ["2.50"], ["1,2,3"]]


@pytest.mark.parametrize("source", ["arrow", "pandas", "polars"])
def test_a_null_of_any_type_gives_a_null_result(tmp_path, source):
    """Each column is null in another row, so pandas holds it in a type that has nulls."""
    names = [name for name in VALUES if name != "whole"]  # which pandas would round
    rows = np.arange(len(names) + 1)
    data = pa.table(
        {
            name: TYPED[name].take(pa.array(0 * rows, mask=rows == at))
            for at, name in enumerate(names)
        }
    )
    data = {"arrow": pa.table, "pandas": pa.Table.to_pandas, "polars": pl.from_arrow}[source](data)
    prompt = Prompt("~".join(f"{{{name}}}" for name in names))
    step = OnnxTransformer(echo(tmp_path), inputs=prompt, handle_missing="propagate")
    *nulls, ids = columns(step.fit_transform(data))["ids"]
    assert nulls == [None] * len(names)
    assert library("bytes").decode(ids).split("~") == [VALUES[name][1][0] for name in names]


@pytest.mark.parametrize(
    ("cell", "words"),
    [([1], "takes text, numbers"), (dt.timedelta(1), "takes text, numbers"), (b"\xff", "UTF-8")],
)
def test_any_other_cell_is_refused(tmp_path, table, cell, words):
    with pytest.raises(CastError, match=f"'a' has .* in row 0, .*{words}"):
        words_of(tmp_path, table({"a": [cell]}), "a")
