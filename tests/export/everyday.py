"""Pipelines as people write them, on one seeded table. The tests and a benchmark go through all."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import (
    cluster,
    decomposition,
    discriminant_analysis,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    svm,
    tree,
)
from sklearn import preprocessing as p
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline, make_union

from tests.export import sources as s

DENSE = [f"m{number}" for number in range(12)]
NUMBERS, TEXTS = ["income", "spend", "age", "calls"], ["city", "plan", "job"]
MIXED = NUMBERS + TEXTS
_WORDS = "the parcel came late and broken but support was très kind so I will order again never Köln refund fast cheap"


def customers(rows, seed):
    """A table of numbers with gaps, measurements without, categories, dates and reviews."""
    random, fixed = np.random.default_rng(seed), np.random.default_rng(0)
    measured = random.normal(size=(rows, len(DENSE))) @ fixed.normal(size=(len(DENSE),) * 2)
    words = np.array([*_WORDS.split(), *(f"item{number}" for number in range(300))])
    shares = 1 / np.arange(3, len(words) + 3)
    drawn = random.choice(words, (rows, 12), p=shares / shares.sum()).tolist()
    joined = pd.Timestamp("2015-01-01") + pd.to_timedelta(random.integers(0, 3e8, rows), "s")
    frame = pd.DataFrame(measured, columns=DENSE).assign(
        income=random.lognormal(10, 1, rows),
        spend=random.gamma(1, 30, rows).round(1),
        age=random.integers(18, 80, rows),
        calls=random.poisson(2, rows),
        city=random.choice(["Oslo", "Lima", "Köln", "Pune", "Kobe", "Nice"], rows),
        plan=random.choice(["basic", "plus", "pro"], rows),
        job=[f"job {number}" for number in random.zipf(1.5, rows) % 25],
        joined=joined,
        seen=joined + pd.to_timedelta(random.integers(0, 5e7, rows), "s"),
        review=[" ".join(own[: 4 + place % 9]) for place, own in enumerate(drawn)],
    )
    signal = np.log(frame.income) - 10 + frame.spend / 40 - frame.age / 30 + frame.m0 / 4
    signal += frame.m1 / 4 + (frame.city == "Lima") + frame.review.str.contains("late")
    signal += (frame.joined.dt.month > 6) + random.normal(size=rows)
    for name in ("income", "spend", "city"):
        frame[name] = frame[name].mask(random.random(rows) < 0.08)
    return frame, signal.to_numpy()


class Everyday(NamedTuple):
    make: Callable[[], object]
    columns: object = MIXED
    target: str = "two"
    whole: bool = True
    """Whether it becomes one ONNX file."""

    def fitted(self, rows=400, seed=0):
        frame, signal = customers(rows, seed)
        X = frame[self.columns]
        labels = np.column_stack([signal > np.median(signal), frame.age > 40, frame.m2 > 0])
        y = labels.astype(int) if self.target == "labels" else s.target(signal, self.target)
        y = pd.Series(y) if self.target == "words" else y
        np.random.seed(seed)  # for the estimators
        return s.fitted(self.make(), X, y), X


class CapAtQuantile(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.caps_ = X[["income", "spend"]].quantile(0.95)
        return self

    def transform(self, X):
        X = X.copy()
        for name, cap in self.caps_.items():
            X[name] = X[name].clip(upper=cap)
        return X


def with_dates(X):
    return X.assign(
        month=X.joined.dt.month,
        weekday=X.joined.dt.dayofweek,
        hour=X.seen.dt.hour,
        days=(X.seen - X.joined).dt.days,
        share=lambda d: d.spend / d.income,
    ).drop(columns=["joined", "seen"])


def with_flags(X):
    return X.assign(
        senior=(X.age >= 65).astype(int),
        northern=X.city.isin(["Oslo", "Köln"]).astype(int),
        income=X.income.fillna(0).clip(0, 1e5),
        spend=X.spend.where(X.spend > 1, 0).round(),
        plan=X.plan.map({"basic": 0, "plus": 1, "pro": 2}),
        band=pd.cut(X.age, [0, 30, 50, 120], labels=False),
    ).drop(columns=["city", "job"])


def ranked(X):
    return X.rank(pct=True).fillna(0.5)


def split_at_vowels(text):
    return re.split("[aeiou ]", text)


def mixed(numbers=None, texts=None, *others, **options):
    numbers = numbers or make_pipeline(impute.SimpleImputer(strategy="median"), p.StandardScaler())
    texts = texts or p.OneHotEncoder(handle_unknown="ignore")
    return make_column_transformer((numbers, NUMBERS), (texts, TEXTS), *others, **options)


def codes():
    return p.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)


def logistic():
    return linear_model.LogisticRegression(max_iter=300)


def forest(task="Classifier"):
    return getattr(ensemble, f"RandomForest{task}")(20, max_depth=8)


def scaled(*steps):
    return lambda: make_pipeline(p.StandardScaler(), *(step() for step in steps))


def _skrub(model):
    import skrub

    return (
        skrub.tabular_pipeline(model) if model else make_pipeline(skrub.TableVectorizer(), s.lgbm())
    )


def _category_encoders(name, model):
    import category_encoders

    return make_pipeline(getattr(category_encoders, name)(), model)


def _feature_engine():
    from feature_engine import encoding, imputation, outliers

    return make_pipeline(
        imputation.MeanMedianImputer(),
        imputation.CategoricalImputer(),
        encoding.RareLabelEncoder(tol=0.02, n_categories=4),
        encoding.MeanEncoder(unseen="encode"),
        outliers.Winsorizer(variables=["income", "spend"]),
        s.lgbm(),
    )


def _oversampled():
    from imblearn import over_sampling, pipeline

    return pipeline.make_pipeline(mixed(), over_sampling.SMOTE(), forest())


def _catboost():
    texts = p.FunctionTransformer(lambda X: X.fillna({"city": "unknown"}))
    return make_pipeline(texts, s.cat(cat_features=TEXTS))


DATED, FUNCTION = [*NUMBERS, "joined", "seen"], p.FunctionTransformer
PIPELINES = {
    "scaler, logistic": Everyday(scaled(logistic), DENSE),
    "scaler, logistic of three classes": Everyday(scaled(logistic), DENSE, "words"),
    "scaler, ridge": Everyday(scaled(linear_model.Ridge), DENSE, "number"),
    "logistic alone": Everyday(logistic, DENSE),
    "scaler, PCA, logistic": Everyday(scaled(lambda: decomposition.PCA(5), logistic), DENSE),
    "scaler, MLP": Everyday(scaled(lambda: neural_network.MLPClassifier(max_iter=30)), DENSE),
    "scaler, SVC": Everyday(scaled(svm.SVC), DENSE),
    "scaler, nearest neighbours": Everyday(scaled(neighbors.KNeighborsClassifier), DENSE),
    "scaler, k-means": Everyday(scaled(lambda: cluster.KMeans(4, n_init=1)), DENSE),
    "scaler, isolation forest": Everyday(scaled(lambda: ensemble.IsolationForest(n_estimators=20)), DENSE),
    "scaler alone": Everyday(p.StandardScaler, DENSE),
    "scaler, PCA": Everyday(scaled(lambda: decomposition.PCA(5)), DENSE),
    "normalizer, LDA": Everyday(lambda: make_pipeline(p.Normalizer(), discriminant_analysis.LinearDiscriminantAnalysis()), DENSE, "three"),
    "selection, naive Bayes": Everyday(lambda: make_pipeline(SelectKBest(k=5), naive_bayes.GaussianNB()), DENSE),
    "polynomials, lasso": Everyday(scaled(p.PolynomialFeatures, lambda: linear_model.Lasso(0.1)), DENSE, "number"),
    "splines, ridge": Everyday(lambda: make_pipeline(p.SplineTransformer(), linear_model.Ridge()), DENSE, "number"),
    "quantiles, logistic": Everyday(lambda: make_pipeline(p.QuantileTransformer(output_distribution="normal"), logistic()), DENSE),
    "powers, linear SVM": Everyday(lambda: make_pipeline(p.PowerTransformer(), svm.LinearSVC()), DENSE),
    "union, tree": Everyday(lambda: make_pipeline(make_union(decomposition.PCA(2), SelectKBest(k=3)), tree.DecisionTreeClassifier(max_depth=6)), DENSE),
    "KNN imputer, forest": Everyday(lambda: make_pipeline(impute.KNNImputer(), forest()), ["income", "spend", *DENSE[:3]]),
    "iterative imputer, ridge": Everyday(lambda: make_pipeline(impute.IterativeImputer(), linear_model.Ridge()), NUMBERS, "number"),
    "columns alone": Everyday(lambda: mixed(sparse_threshold=0)),
    "columns, logistic": Everyday(lambda: make_pipeline(mixed(), logistic()), target="words"),
    "columns, forest": Everyday(lambda: make_pipeline(mixed(), forest())),
    "columns, XGBoost": Everyday(lambda: make_pipeline(mixed(), s.xgb())),
    "columns, histogram boosting": Everyday(lambda: make_pipeline(mixed("passthrough", codes()), ensemble.HistGradientBoostingRegressor(max_iter=20)), target="number"),
    "target encoder, gradient boosting": Everyday(lambda: make_pipeline(mixed(None, p.TargetEncoder()), ensemble.GradientBoostingClassifier(n_estimators=20))),
    "search": Everyday(lambda: GridSearchCV(make_pipeline(mixed(), logistic()), {"logisticregression__C": [0.1, 1]}, cv=2, scoring="roc_auc")),
    "calibrated SVM": Everyday(lambda: make_pipeline(mixed(), CalibratedClassifierCV(svm.LinearSVC(), cv=2))),
    "stacking": Everyday(lambda: make_pipeline(mixed(sparse_threshold=0), ensemble.StackingClassifier([("a", forest()), ("b", logistic())], cv=2))),
    "logarithm of the target": Everyday(lambda: TransformedTargetRegressor(make_pipeline(mixed(), s.lgbm("Regressor")), func=np.log1p, inverse_func=np.expm1), target="number"),
    "several labels, one against the rest": Everyday(scaled(lambda: OneVsRestClassifier(logistic())), DENSE, "labels"),
    "several labels, forest": Everyday(lambda: make_pipeline(mixed(), forest()), target="labels"),
    "several labels, a booster for each": Everyday(lambda: make_pipeline(mixed(), MultiOutputClassifier(s.lgbm())), target="labels"),
    "dates and lambdas, LightGBM": Everyday(lambda: make_pipeline(FUNCTION(with_dates), s.lgbm()), DATED),
    "flags and bands, logistic": Everyday(lambda: make_pipeline(FUNCTION(with_flags), p.StandardScaler(), logistic())),
    "custom transformer, forest": Everyday(lambda: make_pipeline(CapAtQuantile(), mixed(), forest("Regressor")), target="number"),
    "TF-IDF, logistic": Everyday(lambda: make_pipeline(TfidfVectorizer(ngram_range=(1, 2), stop_words="english", sublinear_tf=True, strip_accents="unicode"), logistic()), "review"),
    "words, naive Bayes": Everyday(lambda: make_pipeline(CountVectorizer(), naive_bayes.MultinomialNB()), "review"),
    "characters, naive Bayes": Everyday(lambda: make_pipeline(CountVectorizer(analyzer="char_wb", ngram_range=(2, 4)), naive_bayes.MultinomialNB()), "review"),
    "text beside columns, LightGBM": Everyday(lambda: make_pipeline(mixed(None, None, (TfidfVectorizer(max_features=50), "review")), s.lgbm()), [*MIXED, "review"]),
    "CatBoost with categories": Everyday(_catboost),
    "skrub, LightGBM": Everyday(lambda: _skrub(None), [*MIXED, "joined"]),
    "skrub's own pipeline": Everyday(lambda: _skrub(ensemble.HistGradientBoostingClassifier(max_iter=20)), [*MIXED, "joined"]),
    "skrub's linear pipeline": Everyday(lambda: _skrub(linear_model.Ridge()), [*MIXED, "joined"], "number"),
    "category_encoders, LightGBM": Everyday(lambda: _category_encoders("TargetEncoder", s.lgbm())),
    "category_encoders, XGBoost": Everyday(lambda: _category_encoders("BinaryEncoder", s.xgb())),
    "feature-engine, LightGBM": Everyday(_feature_engine),
    "oversampling, forest": Everyday(_oversampled),
    "ranks in a branch, LightGBM": Everyday(lambda: make_pipeline(mixed(FUNCTION(ranked)), s.lgbm()), whole=False),
    "ranks in the middle, logistic": Everyday(lambda: make_pipeline(mixed(None, codes()).set_output(transform="pandas"), FUNCTION(ranked), logistic()), whole=False),
    "own tokenizer, logistic": Everyday(lambda: make_pipeline(TfidfVectorizer(tokenizer=split_at_vowels), logistic()), "review", whole=False),
    "hashing, SGD": Everyday(lambda: make_pipeline(HashingVectorizer(n_features=2**12), linear_model.SGDClassifier()), "review", whole=False),
}  # fmt: skip
