"""Each encoder of category_encoders is on a list with all its parameters, and equals its export."""

import inspect
import itertools
from numbers import Real

import category_encoders as ce
import pandas as pd
import pytest
from category_encoders import wrapper
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from onnxtransform._export.converters.category_encoders.listed import TRANSFORMERS
from tests.export import other_libraries as o
from tests.export.sources import fitted

CLASSES = {name: getattr(ce, name) for name in ce.__all__} | {
    name: getattr(wrapper, name) for name in ("NestedCVWrapper", "PolynomialWrapper")
}
LISTED = {
    name: entry.parameters
    for name in CLASSES
    if (entry := TRANSFORMERS.get(f"category_encoders.{name}")) and entry.parameters
}
ENCODERS = [name for name in LISTED if name.endswith("Encoder")]
COLUMNS = ["city", "floor", "rate"]
TEXTS = ("str", "None", "category")


def judge(source, text, nulls, y=None):
    X = o.shoppers(60, text=text, nulls=nulls)
    fitted(source, X, o.bought(X) if y is None else y)
    o.check_rows(source, X[:5], o.shoppers(30, 1, text, nulls=True, unseen=True))


def test_every_encoder_is_listed_or_declined_by_name():
    assert [name for name in CLASSES if f"category_encoders.{name}" not in TRANSFORMERS] == []
    assert CLASSES.keys() - LISTED.keys() == {"HashingEncoder", "MultiHotEncoder"}


@pytest.mark.parametrize("name", LISTED)
def test_every_parameter_is_on_the_list(name):
    assert [
        each for each in inspect.signature(CLASSES[name]).parameters if each not in LISTED[name]
    ] == []


def settings(name):
    """Each listed value of each parameter, in as few encoders as hold them all."""
    kind, choices = CLASSES[name], {}
    for parameter in ("handle_missing", "handle_unknown", "drop_invariant", "return_df"):
        valid = getattr(kind, f"_VALID_{parameter.upper()}", None)
        listed = [-7 if each in (Real, int) else each for each in LISTED[name].handled[parameter]]
        choices[parameter] = [
            {"city": "return_nan"} if each is dict else each
            for each in listed
            if not (valid and isinstance(each, str) and each not in valid)
            and not (each == -7 and name in WITHOUT_NUMBERS)
        ]
    choices["handle_unknown"].reverse()
    if issubclass(kind, ce.BaseNEncoder):  # it cannot be fitted with return_nan beside indicator
        choices["handle_unknown"].insert(0, choices["handle_unknown"].pop(1))
    turns = zip(*map(itertools.cycle, choices.values()), strict=False)
    count = max(map(len, choices.values()))
    return [dict(zip(choices, values, strict=True)) for values in itertools.islice(turns, count)]


WITHOUT_NUMBERS = ("OneHotEncoder", "RankHotEncoder")
"""These take only named ways to handle a null or an unseen category."""
ALIKE = """BinaryEncoder GrayEncoder BackwardDifferenceEncoder PolynomialEncoder SumEncoder
    GLMMEncoder JamesSteinEncoder MEstimateEncoder QuantileEncoder WOEEncoder"""
"""These differ from another encoder only in the numbers that they fit, so they take turns."""
CASES = [
    (name, options)
    for turn, name in enumerate(ENCODERS)
    for options in (settings(name)[turn % 4 :][:1] if name in ALIKE.split() else settings(name))
]


@pytest.mark.parametrize(("number", "case"), list(enumerate(CASES)), ids=map(str, CASES))
def test_every_listed_value(number, case):
    name, options = case
    text = "str" if name == "CatBoostEncoder" else TEXTS[number % 3]
    nulls = options["handle_missing"] != "error" and number % 2 == 0
    judge(CLASSES[name](cols=COLUMNS[: 1 if name == "GLMMEncoder" else 3], **options), text, nulls)


@pytest.mark.parametrize(
    "source",
    [
        ce.BaseNEncoder(base=1),
        ce.BaseNEncoder(base=3, min_group_size=5),
        ce.CountEncoder(normalize=True, min_group_size=0.1, combine_min_nan_groups="force"),
        ce.JamesSteinEncoder(model="binary", randomized=True),
        ce.LeaveOneOutEncoder(sigma=0.1, min_group_size=5),
        ce.OneHotEncoder(use_cat_names=True, min_group_size=5, min_group_name="other"),
        ce.OrdinalEncoder(cols=["floor"], min_group_size=15, index_start=0),
        ce.OrdinalEncoder(cols=["plan"], mapping=[{"col": "plan", "mapping": {"pro": 9, None: 4}}]),
        ce.SummaryEncoder(quantiles=[0.1, 0.5, 0.9], m=0.1),
        ce.TargetEncoder(cols="all", min_group_size=3),
        make_pipeline(wrapper.NestedCVWrapper(ce.WOEEncoder(), cv=2), FunctionTransformer()),
    ],
    ids=repr,
)
def test_the_parameters_that_steer_training(source):
    judge(source, "None", nulls=True)


def test_a_hierarchy():
    hierarchy = {"plan": {"cheap": ("basic",), "dear": ("plus", "pro")}}
    judge(ce.TargetEncoder(cols=["plan"], hierarchy=hierarchy), "str", nulls=False)


@pytest.mark.parametrize(
    "source", [wrapper.PolynomialWrapper(ce.TargetEncoder()), ce.CountTargetEncoder()], ids=repr
)
def test_a_target_of_three_classes(source):
    judge(
        make_pipeline(source, FunctionTransformer()), "str", nulls=True, y=pd.Series([0, 1, 2] * 20)
    )
