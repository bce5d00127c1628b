"""Our estimators feed an export's date inputs from any table."""

import datetime
import json
import pickle
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder

from onnxtransform import (
    CastError,
    ModelError,
    OnnxRegressor,
    OnnxTransformer,
    SchemaError,
    to_onnx,
)
from onnxtransform._cli.main import main
from onnxtransform._export import dates
from tests.export.sources import lgbm
from tests.export.times import as_fed, model_of
from tests.helpers import plain_ort

DAYS = pd.Series(pd.to_datetime(["2024-02-29", None, "1955-11-05"])).dt.as_unit("us")
SECONDS = [1709164800, np.nan, -446774400]
OSLO = "Europe/Oslo"


def seconds_model(column):
    return model_of(column.to_frame("d"), lambda s, d: [dates.total_seconds(s, d)])


def scored(ours, table):
    return np.asarray(ours.transform(table), float).ravel()


@pytest.fixture(scope="module")
def naive():
    return OnnxTransformer(seconds_model(DAYS)).fit(DAYS.to_frame("d"))


@pytest.fixture(scope="module")
def in_oslo():
    column = DAYS.dt.tz_localize(OSLO)
    return OnnxTransformer(seconds_model(column)).fit(column.to_frame("d"))


TABLES = {
    **{unit: DAYS.dt.as_unit(unit).to_frame("d") for unit in ("s", "ms", "us", "ns")},
    "timestamps": DAYS.astype(object).to_frame("d"),
    "dates": DAYS.dt.date.to_frame("d"),
    "categories": DAYS.astype("category").to_frame("d"),
    "arrow in pandas": DAYS.astype("timestamp[ms][pyarrow]").to_frame("d"),
    "arrow": pa.table({"d": pa.chunked_array([pa.array(DAYS)[:1], pa.array(DAYS)[1:]])}),
    "date32": pa.table({"d": pa.array(DAYS).cast(pa.date32())}),
    "date64": pa.table({"d": pa.array(DAYS).cast(pa.date64())}),
    "polars": pl.DataFrame({"d": DAYS}),
    "polars dates": pl.DataFrame({"d": DAYS}).cast(pl.Date),
    "records": np.array(DAYS.to_numpy("M8[D]"), [("d", "M8[D]")]),
    "dicts": [
        {"d": datetime.datetime(2024, 2, 29)},
        {"d": None},
        {"d": np.datetime64("1955-11-05")},
    ],
}


@pytest.mark.parametrize("kind", TABLES)
def test_dates_of_any_table_and_unit_are_fed(naive, kind):
    np.testing.assert_array_equal(scored(naive, TABLES[kind]), SECONDS)


def test_a_lazy_table_a_dict_and_a_pickle_take_dates(naive):
    np.testing.assert_array_equal(naive.transform(TABLES["polars"].lazy()).collect()[:, 0], SECONDS)
    assert scored(pickle.loads(pickle.dumps(naive)), {"d": DAYS[0]}) == SECONDS[:1]


def test_a_long_table_is_fed_in_batches():
    column = pd.Series(pd.date_range("1969-12-01", periods=5000, freq="h")).mask(
        lambda d: d.dt.day == 3
    )
    ours = OnnxTransformer(seconds_model(column), batch_size=700).fit(column.to_frame("d"))
    expected = (column - pd.Timestamp(0)).dt.total_seconds()
    np.testing.assert_array_equal(scored(ours, column.to_frame("d")), expected)


def test_a_zoned_input_takes_its_zone_from_any_table(in_oslo):
    column = DAYS.dt.tz_localize(OSLO)
    second_time = datetime.datetime(2024, 10, 27, 2, 30, tzinfo=zoneinfo.ZoneInfo(OSLO), fold=1)
    for table in column.to_frame("d"), pl.DataFrame({"d": column}), pa.table({"d": column}):
        np.testing.assert_array_equal(scored(in_oslo, table), np.subtract(SECONDS, 3600))
    assert scored(in_oslo, {"d": second_time}) == [second_time.timestamp()]


def test_durations_are_fed_and_are_not_taken_for_dates(naive):
    gaps = DAYS - pd.Timestamp("1970-01-01")
    ours = OnnxTransformer(seconds_model(gaps)).fit(gaps.to_frame("d"))
    for column in gaps.dt.as_unit("s"), gaps.astype(object):
        np.testing.assert_array_equal(scored(ours, column.to_frame("d")), SECONDS)
    assert scored(ours, {"d": datetime.timedelta(minutes=-1)}) == [-60]
    with pytest.raises(CastError, match="takes dates without a zone"):
        naive.transform(gaps.to_frame("d"))


@pytest.mark.parametrize("objects", [False, True])
@pytest.mark.parametrize(
    ("column", "row", "words"),
    [
        (DAYS.dt.tz_localize("UTC"), 0, r"tz_localize\(None\)"),
        (DAYS.dt.as_unit("ns") + pd.to_timedelta([0, 0, 1]), 2, "in whole microseconds"),
        (pd.Series(np.array(["2000", "12000"], "M8[s]")), 1, "years 1 to 9999"),
        (pd.Series([1709164800]), 0, r"to_datetime\(column, unit="),
        (pd.Series([None, "2024-02-29"]), 1, r"to_datetime\(column\)"),
    ],
)
def test_what_would_be_guessed_or_lost_is_refused(naive, column, row, words, objects):
    with pytest.raises(CastError, match=words) as caught:
        naive.transform((column.astype(object) if objects else column).to_frame("d"))
    assert (caught.value.column, caught.value.row) == ("d", row)


@pytest.mark.parametrize(("zone", "method"), [(None, "tz_localize"), ("UTC", "tz_convert")])
def test_a_zoned_input_refuses_any_other_zone(in_oslo, zone, method):
    with pytest.raises(CastError, match=rf"(?s)Column 'd'.*{method}\('Europe/Oslo'\)"):
        in_oslo.transform(DAYS.dt.tz_localize(zone).to_frame("d"))


def test_a_source_that_reads_the_integers_takes_only_the_unit_of_x():
    X = DAYS.to_frame("d")
    ours = OnnxTransformer(model_of(X, lambda s, d: [dates.ticks(s, d)])).fit(X)
    assert ours.transform(X).iloc[:, 0].tolist() == DAYS.astype("int64").tolist()
    with pytest.raises(CastError, match=r"as_unit\('us'\)"):
        ours.transform(TABLES["ns"])


def run_in_shell(folder, column, source):
    (folder / "m.onnx").write_bytes(seconds_model(column).SerializeToString())
    code = main(["run", str(folder / "m.onnx"), str(source), str(folder / "out.parquet")])
    return code or pq.read_table(folder / "out.parquet")["y0"].to_numpy()


@pytest.mark.parametrize(
    ("zone", "texts"),
    [
        (None, ["2024-02-29", "", "1955-11-05T00:00:00.000"]),
        (OSLO, ["2024-02-29 01:00:00+01:00", "NaT", "1955-11-05T00:00Z"]),
    ],
)
@pytest.mark.slow
def test_the_shell_reads_iso_text_and_parquet(tmp_path, zone, texts):
    column = DAYS.dt.tz_localize(zone and "UTC").pipe(
        lambda d: d.dt.tz_convert(zone) if zone else d
    )
    pd.DataFrame({"n": range(3), "d": texts}).to_csv(tmp_path / "in.csv", index=False)
    column.to_frame("d").to_parquet(tmp_path / "in.parquet")
    for name in "in.csv", "in.parquet":
        np.testing.assert_array_equal(run_in_shell(tmp_path, column, tmp_path / name), SECONDS)
        (tmp_path / "out.parquet").unlink()


@pytest.mark.parametrize(
    ("unit", "text"),
    [
        ("us", "02/03/2024"),
        ("us", "2024-02-29T00:00Z"),
        ("us", "20240229"),
        ("ns", "9999-12-31"),
        ("s", "2024-02-29 00:00:00.5"),
    ],
)
@pytest.mark.slow
def test_the_shell_refuses_other_text(tmp_path, capsys, unit, text):
    (tmp_path / "in.csv").write_text(f"n,d\n0,2024-02-29\n1,{text}\n")
    assert run_in_shell(tmp_path, DAYS.dt.as_unit(unit), tmp_path / "in.csv") != 0
    assert text in capsys.readouterr().err


def orders(rows, seed):
    random = np.random.default_rng(seed)
    placed = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 10**8, rows), "s")
    X = pd.DataFrame({"unused": placed, "placed": placed, "price": random.random(rows)})
    X["placed"] = X.placed.dt.tz_localize("UTC").dt.tz_convert(OSLO).mask(X.price < 0.1)
    return X, X.price + X.placed.dt.hour.fillna(30)


def test_only_a_date_that_a_step_reads_becomes_an_input():
    (X, y), (later, _) = orders(200, 0), orders(200, 1)
    features = FunctionTransformer(lambda t: t[["price"]].assign(hour=t.placed.dt.hour))
    source = make_pipeline(features, lgbm("Regressor")).fit(X, y)
    proto = to_onnx(source, X)
    assert [each.name for each in proto.graph.input] == ["placed", "price"]
    time = {"kind": "timestamp", "unit": X.placed.dt.unit, "zone": OSLO}
    assert json.loads(proto.metadata_props[0].value)["times"] == {"placed": time}
    expected = source.predict(later)
    np.testing.assert_allclose(OnnxRegressor(proto).predict(later), expected, 1e-6)
    feeds = {name: as_fed(later[name])[:, None] for name in ("placed", "price")}
    np.testing.assert_allclose(plain_ort(proto, feeds)[0][:, 0], expected, 1e-6)


@pytest.mark.slow
def test_the_check_finds_a_calendar_that_is_wrong_only_on_dates_that_x_lacks(monkeypatch):
    X = pd.DataFrame({"d": pd.date_range("2023-05-01", periods=20)})
    source = FunctionTransformer(lambda t: t.d.dt.day_of_year.to_frame()).fit(X)
    monkeypatch.setattr(dates.gregorian, "first_of_year", lambda year: (year - 1970) * 365 + 13)
    with pytest.raises(ModelError, match=r"agrees with the estimator on X.*edge of the calendar"):
        to_onnx(source, X)


def test_a_step_that_wants_numbers_refuses_a_date_by_name():
    X = pd.DataFrame({"d": DAYS.dropna()})
    source = make_pipeline(make_column_transformer((OrdinalEncoder(), ["d"])), Ridge())
    with pytest.raises(SchemaError, match="Column 'd' holds dates") as caught:
        to_onnx(source.fit(X, [0, 1]), X)
    assert type(caught.value) is SchemaError


@pytest.mark.parametrize("time", [{"unit": "weeks"}, {"kind": "period"}, {"zone": 1}, {"more": 1}])
def test_a_type_that_this_release_does_not_know_is_an_error(time):
    proto = seconds_model(DAYS)
    recorded = json.loads(proto.metadata_props[0].value)
    recorded["times"]["d"] |= time
    proto.metadata_props[0].value = json.dumps(recorded)
    with pytest.raises(ModelError, match="this release cannot read"):
        OnnxTransformer(proto).fit(TABLES["us"])
