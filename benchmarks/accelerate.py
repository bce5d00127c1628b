"""Pipelines through accelerate, beside their own methods, from a pandas frame.

Usage: python -m benchmarks.accelerate [targets | everyday] [a pattern for the names]
"""

import functools
import re
import statistics
import sys
import time
import timeit
import warnings

import category_encoders
import lightgbm
import numpy as np
import pandas as pd
import skrub
from feature_engine import encoding, imputation, outliers
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from benchmarks.harness import THREADS, alternate, report
from onnxtransform import accelerate
from tests.export import everyday
from tests.export.sources import target

ROWS, TRAINING_ROWS, LEAST_SECONDS = 100_000, 10_000, 0.05


def measurements(width, dtype):
    random = np.random.default_rng(0)
    values = random.normal(random.normal(0, 5, width), random.uniform(0.5, 3, width), (ROWS, width))
    signal = (values - values.mean(0)) @ random.normal(size=width) / width**0.5
    frame = pd.DataFrame(values.astype(dtype)).add_prefix("x")
    return frame, signal + random.normal(size=ROWS) > 0


def many_categories():
    """Each of the 20,000 categories is among the rows of training."""
    random = np.random.default_rng(0)
    codes = np.append(np.arange(20_000), random.integers(20_000, size=ROWS - 20_000))
    frame = pd.DataFrame(
        {"product": [f"product {each}" for each in codes], "price": random.random(ROWS)}
    )
    return frame, random.normal(size=20_000)[codes] + frame.price + random.normal(size=ROWS) > 0.5


def customers(columns):
    frame, signal = _customers()
    return frame[columns], target(signal, "two")


@functools.cache
def _customers():
    return everyday.customers(ROWS, 1)


def booster():
    return lightgbm.LGBMClassifier(n_jobs=THREADS, verbose=-1)


def workloads():
    """Each one's name, its steps, a function that makes its table, and its target."""
    for dtype in ("float64", "float32"):
        for width in (20, 300, 1000):
            table = functools.partial(measurements, width, dtype)
            yield (
                f"scaler, logistic, {width} x {dtype}",
                [StandardScaler(), LogisticRegression()],
                table,
                3,
            )
    for width in (20, 300):
        table = functools.partial(measurements, width, "float64")
        steps = [StandardScaler(), PCA(min(width // 2, 50)), LogisticRegression()]
        yield f"scaler, PCA, logistic, {width} columns", steps, table, 3
        yield (
            f"scaler, MLP, {width} columns",
            [StandardScaler(), MLPClassifier(max_iter=5)],
            table,
            2,
        )
    one_hot = (OneHotEncoder(handle_unknown="ignore"), ["product"]), (StandardScaler(), ["price"])
    steps = [make_column_transformer(*one_hot), LogisticRegression()]
    yield "one-hot of 20,000, logistic", steps, many_categories, 5
    steps = [FunctionTransformer(everyday.with_dates), booster()]
    yield "dates and lambdas, LightGBM", steps, functools.partial(customers, everyday.DATED), 15
    dated = functools.partial(customers, [*everyday.MIXED, "joined"])
    yield "skrub, LightGBM", [skrub.TableVectorizer(), booster()], dated, 8
    mixed = functools.partial(customers, everyday.MIXED)
    yield "category_encoders, LightGBM", [category_encoders.TargetEncoder(), booster()], mixed, 8
    steps = [
        imputation.MeanMedianImputer(),
        imputation.CategoricalImputer(),
        encoding.RareLabelEncoder(tol=0.02, n_categories=4),
        encoding.MeanEncoder(unseen="encode"),
        outliers.Winsorizer(variables=["income", "spend"]),
        booster(),
    ]
    yield "feature-engine, LightGBM", steps, mixed, 8


def compare(what, source, fast, table, least, rounds):
    method = next(m for m in ("predict_proba", "predict", "transform") if hasattr(source, m))
    runs = {
        name: functools.partial(getattr(each, method), table)
        for name, each in {"ours": fast, "source": source}.items()
    }
    found, start = runs["ours"](), time.perf_counter()
    expected, once = runs["source"](), time.perf_counter() - start
    np.testing.assert_allclose(found, expected, 1e-5, 1e-5)
    if len(table) == 1:
        seconds = call_by_call(runs)
    else:
        seconds = alternate(runs, rounds if once < 2 else 1, calls=int(LEAST_SECONDS / once) + 1)
    times = " against ".join(f"{seconds[name] * 1e3:.4g} ms" for name in runs)
    report(f"{what}: {times}", seconds["source"] / seconds["ours"], least)


def call_by_call(runs):
    """One row starts no threads, so the contenders need no pause between their turns."""
    times, start = {name: [] for name in runs}, time.perf_counter()
    while time.perf_counter() - start < 0.6:
        for name, run in runs.items():
            times[name] += timeit.repeat(run, number=1, repeat=3)
    return {name: statistics.median(each) for name, each in times.items()}


def targets(pattern):
    for name, steps, make_table, least in workloads():
        if re.search(pattern, name):
            frame, labels = make_table()
            rows = 40_000 if make_table is many_categories else TRAINING_ROWS
            source = make_pipeline(*steps).fit(frame[:rows], labels[:rows])
            fast = accelerate(source, frame)
            compare(name, source, fast, frame, least, rounds=7)
            compare("  one row", source, fast, frame[:1].copy(), 0.95, rounds=3)


def everyday_pipelines(pattern):
    for name, each in everyday.PIPELINES.items():
        if re.search(pattern, name):
            source, X = each.fitted(rows=2000)
            fast, frame = accelerate(source, X), _customers()[0][each.columns]
            kept = [step.estimator for step in fast.plan_.steps if step.runs_in == "Python"]
            # With steps in Python the ratio is near 1, and takes more rounds to tell from noise.
            compare(name, source, fast, frame, 0.95, rounds=15 if kept else 3)
            compare(
                f"  one row; in Python: {', '.join(kept) or 'nothing'}",
                source,
                fast,
                frame[:1].copy(),
                0.95,
                rounds=3,
            )


def main():
    warnings.simplefilter("ignore")
    part, pattern = (*sys.argv[1:], "", "")[:2]
    if part != "everyday":
        targets(pattern)
    if part != "targets":
        everyday_pipelines(pattern)


if __name__ == "__main__":
    main()
