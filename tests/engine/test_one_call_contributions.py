"""The contributions of a few rows come from the one native call too, with the bits of a batch."""

from random import Random

import pytest
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier, VotingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.tree import DecisionTreeRegressor

from onnxtransform import Contributions, OnnxClassifier, OnnxTransformer, to_onnx
from onnxtransform._execution.contributions.trees import TreeContributions
from onnxtransform._scorer.scorer import Scorer
from tests.engine.rows import (
    bits,
    check_like_a_batch,
    check_like_the_general_path,
    is_native,
    program_of,
)
from tests.tasks.contributions.cases import AMOUNT, NUMBERS, PEOPLE, THREE, boosted


def export_of(source, y=AMOUNT):
    return to_onnx(source.fit(NUMBERS, y), NUMBERS), NUMBERS


def tree():
    return DecisionTreeRegressor(max_depth=4)


def vote():
    boosting = GradientBoostingRegressor(n_estimators=4)
    return VotingRegressor([("line", LinearRegression()), ("tree", tree()), ("boost", boosting)])


def forest():
    return RandomForestClassifier(3, max_depth=4, random_state=0)


def from_skl2onnx():
    from skl2onnx import to_onnx as convert

    return convert(forest().fit(NUMBERS.to_numpy(), THREE), NUMBERS.to_numpy()[:1]), NUMBERS


def with_combinations():
    """A split on a pair of categories is a player that two columns share."""
    catboost = pytest.importorskip("catboost")
    X = PEOPLE.assign(rich=(PEOPLE.spend > 0).map(str))
    source = catboost.CatBoostClassifier(
        20, depth=4, cat_features=["city", "rich"], one_hot_max_size=1, max_ctr_complexity=2,
        thread_count=1, allow_writing_files=False, verbose=False,
    )  # fmt: skip
    return to_onnx(source.fit(X, (X.city == "Lima") ^ (X.spend > 0)), X), X


MODELS = {
    "combinations": with_combinations,
    "two classes": lambda: (boosted(2)[0], PEOPLE),
    "three classes": lambda: (boosted(3)[0], PEOPLE),
    "forest": lambda: export_of(forest(), THREE),
    "several parts": lambda: export_of(vote()),
    "products": lambda: export_of(make_pipeline(PolynomialFeatures(), tree())),
    "linear": lambda: export_of(LinearRegression()),
    "labels of text": from_skl2onnx,
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n == "three classes" else pytest.mark.slow) for n in MODELS],
)
def test_contributions_have_the_bits_and_the_errors_of_the_general_path(name):
    proto, X = MODELS[name]()
    outputs = Contributions(
        background=X if name in ("several parts", "linear", "labels of text") else None
    )
    step = OnnxTransformer(proto, outputs=outputs).fit(X)
    assert is_native(step, "transform", X[:1].to_dict("records")[0])
    check_like_the_general_path(step, X, Random(name), 40)
    check_like_a_batch(step, X, 20)
    if name == "combinations":
        assert program_of(step).steps[-1].share.game.shared


@pytest.mark.parametrize("target", [None, "low"])
def test_the_method_leaves_an_exports_trees_to_the_native_call(target, monkeypatch):
    classifier = OnnxClassifier(boosted(3)[0]).fit(PEOPLE)
    expected = classifier.contributions(PEOPLE, target=target).to_numpy()
    monkeypatch.delattr(Scorer, "_score")
    monkeypatch.setattr(TreeContributions, "compute", None)
    for at, row in enumerate(PEOPLE[:20].to_dict("records")):
        assert bits(classifier.contributions(row, target=target)) == bits(expected[[at]])
