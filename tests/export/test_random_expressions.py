"""Seeded random feature code, held against pandas and NumPy bit for bit."""

import random

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from onnxtransform import OnnxRegressor, to_onnx
from tests.export.feature_code import check_code, orders, side_by_side
from tests.export.sources import assert_near, fitted, lgbm

X, HARD = orders(30), orders(300, 1, hard=True)
CONSTANTS = ["0", "1", "-1", "2", "0.1", "-0.1", "2.5", "10", "0.0"]
FORMS = {
    "float": [
        *("X.a", "X.b", "X.f.astype(float)", "X.n.astype(float)"),
        *(f"({{float}} {symbol} {{number}})" for symbol in ("+", "-", "*", "/", "//", "%")),
        *(f"({{constant}} {symbol} {{float}})" for symbol in ("+", "-", "*", "/", "%")),
        *("({integer} / {number})", "(-{float})", "abs({float})", "({float} ** 2)"),
        *("np.sqrt({float})", "np.floor({float})", "np.trunc({float})", "{float}.round(1)"),
        *("{float}.fillna({number})", "{float}.clip(lower={constant})", "{float}.clip(-1, 0)"),
        *("{float}.where({boolean}, {number})", "{float}.mask({boolean})", "np.sign({float})"),
        *("{float}.replace({constant}, {constant})", "{single}.astype(float)"),
        "{float}.map({{0: 2.5, 1: 0.5, 0.1: -1.0}})",
        "pd.concat([{float}, {float}, {integer}], axis=1).sum(axis=1)",
        "pd.Series(np.where({boolean}, {float}, {number}), index=X.index)",
    ],
    "single": [
        *("X.f", "X.a.astype('float32')", "({single} * {constant})", "({single} - {single})"),
        *("({constant} / {single})", "{single}.round(2)", "{single}.fillna(0.1)"),
        *("({single} // 0.1)", "{single}.clip(upper=0.1)", "({single} * {boolean})"),
    ],
    "integer": [
        *("X.n", "X.k", "X.when.dt.month", "{boolean}.astype(int)", "({integer} + {integer})"),
        *("({integer} * -3)", "({integer} // 4)", "({integer} % 7)", "(X.n % -3)"),
        *("(-{integer})", "{integer}.abs()", "{integer}.clip(0, 5)", "{integer}.fillna(0)"),
        *("{integer}.where({boolean}, -1)", "{integer}.replace(0, 3)", "({integer} * {boolean})"),
        "pd.cut({float}, [-2.5, 0, 0.1, 10], labels=False)",
    ],
    "boolean": [
        *("X.flag", "(X.plan == 'pro')", "X.city.isna()", "(~{boolean})", "{float}.isna()"),
        *(f"({{float}} {symbol} {{number}})" for symbol in ("<", "<=", "==", "!=", ">")),
        *("({single} >= {constant})", "({single} == {constant})", "({integer} > {number})"),
        *("({boolean} & {boolean})", "({boolean} | {boolean})", "{float}.isin([0, 0.1, 1])"),
        *("{integer}.between(0, 4)", "{integer}.isin([0, 3])"),
    ],
}


class Draw(dict):
    def __init__(self, generator, depth):
        self.generator, self.depth = generator, depth

    def __missing__(self, kind):
        choice = self.generator.choice
        if kind == "number":
            kind = choice(["constant", "constant", "float", "integer"])
        if kind == "constant":
            return choice(CONSTANTS)
        forms = [each for each in FORMS[kind] if ("{" in each) == (self.depth > 0)]
        deeper = Draw(self.generator, self.depth - choice([1, 1, 2]))
        return choice(forms).format_map(deeper)


def expressions(seed, count):
    generator = random.Random(seed)
    texts = [Draw(generator, 3)[generator.choice(["float", *FORMS])] for _ in range(count)]
    return texts, [eval(f"lambda X: {text}", {"np": np, "pd": pd}) for text in texts]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_a_random_expression_gives_the_bits_of_pandas(seed):
    _, functions = expressions(seed, 30)
    check_code(side_by_side(*functions), X, HARD)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [10, 11])
def test_trees_behind_random_expressions_reach_the_same_leaves(seed):
    code = FunctionTransformer(side_by_side(*expressions(seed, 12)[1]))
    model = lgbm("Regressor", n_estimators=30, colsample_bytree=0.2)
    with np.errstate(all="ignore"):
        source = fitted(
            make_pipeline(code, model), HARD, np.random.default_rng(0).random(len(HARD))
        )
        later = orders(300, 2, hard=True)
        expected = source.predict(later)
    assert_near(OnnxRegressor(to_onnx(source, X)).predict(later), expected)
