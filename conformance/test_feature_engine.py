"""Each step of feature-engine is on a list with all its parameters, and equals its export."""

import importlib
import inspect

import numpy as np
import pandas as pd
import pytest
from feature_engine import creation as c
from feature_engine import datetime as t
from feature_engine import discretisation as d
from feature_engine import encoding as e
from feature_engine import imputation as i
from feature_engine import outliers, preprocessing, scaling, selection
from feature_engine import transformation as f
from feature_engine.pipeline import make_pipeline
from feature_engine.wrappers import SklearnTransformerWrapper as Wrapper
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from onnxtransform._export.converters.feature_engine.listed import TRANSFORMERS
from tests.export import other_libraries as o
from tests.export.sources import fitted

PACKAGES = """creation datetime discretisation encoding imputation outliers pipeline preprocessing
    scaling selection text timeseries.forecasting transformation wrappers"""
CLASSES = {
    name: kind
    for package in PACKAGES.split()
    for name, kind in vars(importlib.import_module(f"feature_engine.{package}")).items()
    if inspect.isclass(kind)
}
ON_NO_LIST = {"DecisionTreeFeatures", "GeoDistanceFeatures", "TextFeatures"}
CODED, NUMBERS = ["city", "floor", "rate"], ["income", "floor", "share"]
IGNORE, ANY_TYPE = {"missing_values": "ignore"}, {"variables": CODED, "ignore_format": True}
TREE = {"cv": 2, "param_grid": {"max_depth": [2]}}
BINS = {"income": [5, 10, 20.5, 50], "floor": [1, 2, 9]}
OPERATORS = ["add", "sub", "mul", "div", "truediv", "floordiv", "mod"]
AGGREGATES = ["sum", "mean", "min", "max", "prod", "std", "var"]


def test_every_step_is_listed_or_declined_by_name():
    assert {name for name in CLASSES if f"feature_engine.{name}" not in TRANSFORMERS} == ON_NO_LIST


@pytest.mark.parametrize("name", sorted(CLASSES.keys() - ON_NO_LIST))
def test_every_parameter_is_on_the_list(name):
    listed = TRANSFORMERS[f"feature_engine.{name}"].parameters
    names = inspect.signature(CLASSES[name]).parameters
    assert listed is None or [each for each in names if each not in listed] == []


def judge(source, text="str", nulls=False):
    X = o.shoppers(80, text=text, nulls=nulls)
    fitted(source, X, o.bought(X))
    later = o.shoppers(30, 1, text, unseen=True), o.shoppers(30, 2, text, nulls=True)
    o.check_rows(source, X[:5], *later)


def rare(**options):
    return e.RareLabelEncoder(tol=0.1, n_categories=2, **options)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (i.CategoricalImputer(), "category"),
        (i.CategoricalImputer("frequent", variables=["city"], return_object=True), "None"),
        (i.CategoricalImputer(fill_value=-1, variables=["rate"], ignore_format=True), "str"),
        (i.MeanMedianImputer("mean"), "str"),
        (i.EndTailImputer("iqr", "left"), "str"),
        (i.ArbitraryNumberImputer(imputer_dict={"floor": 0.5, "share": -9}), "str"),
        (i.AddMissingIndicator(), "None"),
        (e.OrdinalEncoder("arbitrary", **IGNORE), "None"),
        (e.CountFrequencyEncoder("frequency", unseen="encode", **IGNORE), "category"),
        (e.MeanEncoder(unseen="encode", smoothing="auto", **IGNORE), "str"),
        (rare(**IGNORE), "str"),
        (preprocessing.MatchCategories(**IGNORE), "str"),
        (preprocessing.MatchVariables(**IGNORE), "str"),
        (outliers.Winsorizer("iqr", "left", 0.2, add_indicators=True, **IGNORE), "str"),
        (c.MathFeatures(NUMBERS, AGGREGATES, **IGNORE), "str"),
        (Wrapper(SimpleImputer(), ["income", "share"]), "str"),
        (make_pipeline(rare(**IGNORE), e.OrdinalEncoder(**IGNORE)), "category"),
        (make_pipeline(i.CategoricalImputer(), rare(), e.OneHotEncoder(drop_last=True)), "None"),
    ],
    ids=repr,
)
def test_a_step_that_is_fitted_on_nulls(source, text):
    judge(source, text, nulls=True)


@pytest.mark.parametrize(
    "source",
    [
        e.OrdinalEncoder(**ANY_TYPE),
        e.WoEEncoder(unseen="raise", fill_value=0.01),
        e.DecisionTreeEncoder(regression=False, unseen="encode", fill_value=0, precision=2, **TREE),
        e.OneHotEncoder(top_categories=2, drop_last_binary=True, **ANY_TYPE),
        rare(variables=["floor", "rate"], ignore_format=True, replace_with=-1),
        make_pipeline(rare(**ANY_TYPE), e.MeanEncoder()),
        preprocessing.MatchCategories(**ANY_TYPE),
        preprocessing.MatchVariables(),
        outliers.Winsorizer("quantiles", "both", 0.2, add_indicators=True),
        outliers.Winsorizer(fold=1, variables=["income"]),
        outliers.ArbitraryOutlierCapper({"floor": 2.5, "share": 0.7}, {"floor": 2}),
        f.LogTransformer(),
        f.LogCpTransformer(base="10"),
        f.LogCpTransformer(C={"rate": 2, "share": 0.1}),
        *(f.PowerTransformer(exp=exp) for exp in (0.5, 3, -0.3)),
        f.ReciprocalTransformer(),
        f.ArcsinTransformer(["rate", "share"]),
        f.ArcSinhTransformer(loc=2, scale=0.3),
        f.BoxCoxTransformer(),
        f.YeoJohnsonTransformer(),
        scaling.MeanNormalizationScaler(),
        d.EqualFrequencyDiscretiser(q=4),
        d.EqualWidthDiscretiser(return_boundaries=True, precision=2),
        make_pipeline(d.GeometricWidthDiscretiser(return_object=True), e.MeanEncoder()),
        make_pipeline(f.LogTransformer(["income"]), d.EqualFrequencyDiscretiser(["income"])),
        d.ArbitraryDiscretiser(BINS),
        d.ArbitraryDiscretiser({"rate": [0.1, 0.25, 1]}, errors="raise"),
        make_pipeline(
            d.ArbitraryDiscretiser({"rate": [0.1, 0.25, 1]}, return_boundaries=True),
            e.OrdinalEncoder(variables=["rate"]),
        ),
        *(
            d.DecisionTreeDiscretiser(NUMBERS, output, 3, regression=False, **TREE)
            for output in ("prediction", "bin_number", "boundaries")
        ),
        c.MathFeatures(NUMBERS, AGGREGATES),
        c.MathFeatures(["share", "rate"], "mean", ["both"], drop_original=True),
        c.RelativeFeatures(["income", "floor"], ["rate", "floor"], OPERATORS, fill_value=-1),
        c.RelativeFeatures(["share"], ["rate"], ["div", "pow"], None, "raise", drop_original=True),
        c.CyclicalFeatures(["floor", "share"], drop_original=True),
        selection.DropFeatures(["plan", "rate"]),
        selection.DropCorrelatedFeatures(["rate", "share"], threshold=0.001),
        Wrapper(StandardScaler()),
        Wrapper(OneHotEncoder(sparse_output=False, handle_unknown="ignore"), ["city"]),
        Wrapper(SelectKBest(k=2), ["income", "rate", "share"]),
    ],
    ids=repr,
)
def test_a_step_that_is_fitted_without_nulls(source):
    judge(source)


def dated(seed, nulls=False, zone=None):
    seconds = np.random.default_rng(seed).integers(-(10**8), 2 * 10**9, (2, 60))
    first, second = (pd.Series(pd.to_datetime(each, unit="s")) for each in seconds)
    frame = pd.DataFrame({"paid": first, "sent": second})
    if zone:
        frame = frame.apply(lambda column: column.dt.tz_localize("UTC").dt.tz_convert(zone))
    frame["day"], frame["count"] = first.dt.strftime("%Y-%m-%d"), np.arange(60.0)
    return frame.mask(np.eye(60, 4, dtype=bool) & nulls)


@pytest.mark.parametrize(
    ("source", "zone"),
    [
        (t.DatetimeFeatures(), None),
        (t.DatetimeFeatures(features_to_extract="all", **IGNORE), "Europe/Oslo"),
        (
            t.DatetimeFeatures(None, ["weekend", "semester", "month_end"], utc=True, **IGNORE),
            "Asia/Tokyo",
        ),
        (t.DatetimeOrdinal(start_date="2001-02-03"), "America/Lima"),
        (
            make_pipeline(
                t.DatetimeSubtraction("paid", ["sent", "day"], output_unit="h", drop_original=True)
            ),
            None,
        ),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_step_that_reads_dates(source, zone):
    fitted(source, dated(0, zone=zone))
    o.check_rows(source, dated(0, zone=zone), dated(1, True, zone), plain=False)
