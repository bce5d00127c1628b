"""Each parameter of a listed step of skrub is on its list, and each listed value agrees."""

import datetime
import inspect
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skrub
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

from onnxtransform import ModelError, OnnxTransformer, to_onnx
from onnxtransform._export.converters.skrub.listed import TRANSFORMERS
from tests.export.skrub_tables import assert_agrees, assert_same_bits, staff
from tests.export.sources import fitted

CLASSES = {
    f"skrub.{name}": kind
    for module in [each for name, each in sys.modules.items() if name.startswith("skrub")]
    for name, kind in vars(module).items()
    if inspect.isclass(kind) and kind.__module__.startswith("skrub.")
}
NOT_LISTED = """AggJoiner AggTarget InterpolationJoiner Joiner MultiAggJoiner OptunaParamSearch
    ParamSearch SessionEncoder SkrubLearner""".split()  # noqa: SIM905
OUTSIDE = [*range(1800, 1901), *range(2037, 2200)]
"""The years in which the libraries or an export lack the rules of a zone."""
ORDINAL = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
LIBRARIES = pytest.mark.parametrize("text", ["str", "polars"])


def agrees(step, columns, text="str", compare=assert_same_bits):
    (X, y), (later, _) = staff(text=text), staff(seed=1, later=True, text=text)
    compare(fitted(step, X[columns], y), X[columns], later[columns])


@pytest.mark.parametrize("name", [name for name, e in TRANSFORMERS.items() if e.parameters])
def test_every_parameter_is_on_a_list(name):
    names = inspect.signature(CLASSES[name]).parameters
    assert [each for each in names if each not in TRANSFORMERS[name].parameters] == []


def test_every_public_estimator_is_listed_or_known_to_be_left_out():
    public = {name: getattr(skrub, name) for name in skrub.__all__}
    names = {n for n, k in public.items() if inspect.isclass(k) and issubclass(k, BaseEstimator)}
    assert {each for each in names if f"skrub.{each}" not in TRANSFORMERS} <= set(NOT_LISTED)


@pytest.mark.parametrize(
    ("encoder", "reason"),
    [
        (skrub.GapEncoder(n_components=2, max_iter=1), "GapEncoder"),
        (skrub.MinHashEncoder(n_components=2), "MinHashEncoder"),
        (skrub.SimilarityEncoder(), "SimilarityEncoder"),
        (skrub.StringEncoder(2, vectorizer="hashing"), "vectorizer='hashing'"),
        (skrub.ToFloat(decimal=","), "separators"),
    ],
)
def test_what_cannot_be_exact_is_refused_by_name(encoder, reason):
    X = pd.DataFrame({"price": ["1,5", "22,25", "3,125", "47,5"]})
    with pytest.raises(ModelError, match=reason):
        to_onnx(fitted(skrub.ApplyToCols(encoder), X), X)


@pytest.mark.parametrize(
    "options",
    [
        {"null_strings": ["Lima", "day"], "low_cardinality": ORDINAL},
        {"drop_null_fraction": 0.1, "drop_if_constant": True, "numeric": StandardScaler()},
        {"cardinality_threshold": 3, "high_cardinality": "drop", "numeric": "drop"},
        {"low_cardinality": skrub.CatEncoder(3)},
    ],
    ids=lambda options: "-".join(options),
)
@LIBRARIES
def test_the_vectorizers_options(options, text):
    agrees(skrub.TableVectorizer(**options), ["city", "shift", "income"], text)


@pytest.mark.parametrize("text", ["str", "object", "polars"])
@pytest.mark.parametrize("flag", [False, True])
def test_the_cleaners_options(flag, text):
    cleaner = skrub.Cleaner(parse_numbers=flag, cast_to_float32=flag, cast_to_str=flag)
    encoder = skrub.ApplyToCols(ORDINAL, ~skrub.selectors.numeric())
    agrees(make_pipeline(cleaner, encoder), ["city", "remote", "age"], text)


@pytest.mark.parametrize(
    "options",
    [
        {"analyzer": "char", "ngram_range": (1, 3)},
        {"analyzer": "word", "ngram_range": (1, 2), "stop_words": ["lead"], "n_components": 1},
        {"ngram_range": (1, 2), "n_components": 4},
        {"ngram_range": (4, 6), "n_components": 4},
        {"vocabulary": [" se", "eer", "r e", "ine"], "n_components": 4},
        {"n_components": 200},
    ],
    ids=str,
)
def test_the_string_encoders_options(options):
    agrees(skrub.TableVectorizer(high_cardinality=skrub.StringEncoder(**options)), ["title"])


def moments(unit, zone):
    random = np.random.default_rng(0)
    ticks = random.integers(-(2**61), 2**62, 200)
    ticks[::2] -= ticks[::2] % (64 * 10**9)  # many of these lie midway between two float32
    column = pd.Series(ticks.astype("M8[ns]")).dt.as_unit(unit).mask(ticks % 7 == 0)
    return column.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else column


def as_table(frame, text):
    return pl.from_pandas(frame) if text == "polars" else frame


@pytest.mark.parametrize(
    ("options", "unit", "zone"),
    [
        *(({"resolution": each}, "ms", None) for each in (None, "year", "minute")),
        ({"resolution": "nanosecond", "add_weekday": True, "add_day_of_year": True}, "ns", None),
        ({"periodic_encoding": "circular", "add_weekday": True}, "us", "UTC"),
        ({"periodic_encoding": "spline", "add_total_seconds": False}, "s", None),
        ({}, "us", "America/New_York"),
    ],
    ids=str,
)
@LIBRARIES
def test_the_datetime_encoders_options(options, unit, zone, text):
    column = moments(unit, zone)
    X = as_table(pd.DataFrame({"at": column.mask(column.dt.year.isin(OUTSIDE) & bool(zone))}), text)
    assert_same_bits(skrub.TableVectorizer(datetime=skrub.DatetimeEncoder(**options)).fit(X), X)


@pytest.mark.parametrize("layout", ["%m/%d/%Y", "%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%d %H:%M:%S+01:00"])
@LIBRARIES
def test_dates_as_text(layout, text):
    X = as_table(pd.DataFrame({"at": moments("us", None).dt.strftime(layout)}), text)
    vectorizer = skrub.TableVectorizer().fit(X)
    assert vectorizer.column_to_kind_ == {"at": "datetime"}
    assert_same_bits(vectorizer, X)


@LIBRARIES
def test_durations(text):
    X = as_table(pd.DataFrame({"for": moments("us", None) - pd.Timestamp("1970-01-01")}), text)
    assert_same_bits(skrub.TableVectorizer().fit(X), X)


@pytest.mark.parametrize("library", [pd, pl])
def test_dates_without_a_time_of_day(library):
    X = library.DataFrame({"on": [datetime.date(2024, 2, 29), None, datetime.date(1950, 1, 3)]})
    vectorizer = skrub.TableVectorizer().fit(X)
    found = OnnxTransformer(to_onnx(vectorizer, X)).fit(X).transform(X)
    np.testing.assert_array_equal(found, vectorizer.transform(X))


@pytest.mark.parametrize("limit", [1, 2.5, np.float64(0.3)])
def test_the_squashing_scalers_options(limit):
    scaler = skrub.SquashingScaler(limit, (10, 80))
    agrees(
        make_pipeline(skrub.TableVectorizer(), scaler), ["income", "city"], compare=assert_agrees
    )
