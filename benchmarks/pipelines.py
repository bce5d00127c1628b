"""Exported pipelines with imputers, encoders and a booster, beside their own predict_proba.

Usage: python -m benchmarks.pipelines
"""

import functools
import warnings

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from benchmarks.harness import THREADS, alternate, check_close, report
from onnxtransform import OnnxClassifier, to_onnx

ROWS, TRAINING_ROWS, MISSING = 1_000_000, 20_000, 0.05
FLOATS, INTEGERS = [f"f{i}" for i in range(16)], [f"i{i}" for i in range(4)]
TEXTS = {f"s{i}": count for i, count in enumerate([2, 3, 5, 8, 12, 20, 30, 50])}


def frame_and_labels(rows=ROWS):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({name: random.standard_normal(rows) for name in FLOATS})
    signal = frame.to_numpy() @ random.normal(0, 0.4, len(FLOATS)) + frame.f0 * frame.f1
    for name in INTEGERS:
        frame[name] = random.poisson(20, rows)
        signal += (frame[name] - 20) / 10
    for name, count in TEXTS.items():
        codes = random.integers(count, size=rows)
        frame[name] = np.array([f"{name} value {i}" for i in range(count)], object)[codes]
        signal += random.normal(0, 0.5, count)[codes]
    for name in [*FLOATS, *TEXTS]:
        frame[name] = frame[name].mask(random.random(rows) < MISSING)
    signal += random.standard_normal(rows)
    return frame, (signal > signal.median()).astype(int)


def pipelines():
    def around(model, encoder):
        numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
        texts = make_pipeline(SimpleImputer(strategy="most_frequent"), encoder)
        columns = make_column_transformer((numbers, FLOATS + INTEGERS), (texts, list(TEXTS)))
        return make_pipeline(columns, model)

    one_hot = functools.partial(OneHotEncoder, handle_unknown="ignore")
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    histograms = HistGradientBoostingClassifier(
        early_stopping=False, categorical_features=list(range(20, 28))
    )
    return {
        "LightGBM, one-hot": around(lightgbm.LGBMClassifier(n_jobs=THREADS, verbose=-1), one_hot()),
        "XGBoost, one-hot": around(xgboost.XGBClassifier(n_jobs=THREADS), one_hot()),
        "HistGradientBoosting, native categories": around(histograms, codes),
    }


def compare(what, pipeline, ours, table, target, rounds, calls=1):
    contenders = {"pipeline": pipeline.predict_proba, "ours": ours.predict_proba}
    seconds = alternate(
        {name: functools.partial(run, table) for name, run in contenders.items()}, rounds, calls
    )
    times = " against ".join(f"{seconds[name] * 1e3:.3g} ms" for name in ("ours", "pipeline"))
    report(f"{what}: {times}", seconds["pipeline"] / seconds["ours"], target)


def main():
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    frame, labels = frame_and_labels()
    objects = frame.astype(dict.fromkeys(TEXTS, object))
    for name, pipeline in pipelines().items():
        pipeline.fit(frame[:TRAINING_ROWS], labels[:TRAINING_ROWS])
        ours = OnnxClassifier(to_onnx(pipeline, frame)).fit(frame)
        error = check_close(ours.predict_proba(frame), pipeline.predict_proba(frame), 1e-6)
        flipped = (ours.predict(frame) != pipeline.predict(frame)).sum()
        print(f"{name}: {flipped} other labels, probabilities within {error:.1g}")
        for strings, table in (("str", frame), ("object", objects)):
            compare(f"1M rows, {strings}", pipeline, ours, table, 8, rounds=3)
            row = table[table.isna().any(axis=1)][:1].copy()
            compare(f"one row, {strings}", pipeline, ours, row, 20, rounds=5, calls=100)


if __name__ == "__main__":
    main()
