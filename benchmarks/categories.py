"""Pipelines that one-hot encode strings, beside hand-written glue and scikit-learn.

Usage: python -m benchmarks.categories
"""

import functools
import warnings

import lightgbm
import numpy as np
import pandas as pd
import skl2onnx
from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.harness import THREADS, alternate, check_close, report, session
from onnxtransform import OnnxClassifier

ROWS, GLUE_BATCH, TRAINING_ROWS = 1_000_000, 2048, 20_000
NUMBERS = [f"n{i}" for i in range(10)]
TEXTS = {"s0": 3, "s1": 8, "s2": 20, "s3": 50, "s4": 200}


def frame_and_labels():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({name: random.standard_normal(ROWS) for name in NUMBERS})
    signal = frame.n0 + frame.n1 * frame.n2 + random.standard_normal(ROWS)
    for name, count in TEXTS.items():
        codes = random.integers(count, size=ROWS)
        frame[name] = np.array([f"{name} value {i}" for i in range(count)], object)[codes]
        signal += random.standard_normal(count)[codes]
    return frame, (signal > signal.median()).astype(int)


def exported(estimator, frame, labels):
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((StandardScaler(), NUMBERS), (encoder, list(TEXTS)))
    pipeline = make_pipeline(columns, estimator).fit(frame[:TRAINING_ROWS], labels[:TRAINING_ROWS])
    types = [(n, (FloatTensorType if n in NUMBERS else StringTensorType)([None, 1])) for n in frame]
    options, opsets = {id(estimator): {"zipmap": False}}, {"": 17, "ai.onnx.ml": 3}
    model = skl2onnx.convert_sklearn(
        pipeline, "pipeline", types, options=options, target_opset=opsets
    )
    return pipeline, model.SerializeToString()


def glue(opened, frame):
    columns = {n: frame[n].to_numpy(np.float32 if n in NUMBERS else object)[:, None] for n in frame}
    batches = (
        {name: values[start : start + GLUE_BATCH] for name, values in columns.items()}
        for start in range(0, len(frame), GLUE_BATCH)
    )
    return np.concatenate([opened.run(None, feeds)[1] for feeds in batches])


def measure(name, estimator, frame, labels):
    pipeline, model = exported(estimator, frame, labels)
    opened, ours = session(model), OnnxClassifier(model, threads=THREADS).fit(frame)
    on_ort = OnnxClassifier(model, threads=THREADS, backend="ort").fit(frame)
    check_close(ours.predict_proba(frame[:50_000]), glue(opened, frame[:50_000]), 1e-5)
    forms = {
        "text": frame,
        "object": frame.astype(dict.fromkeys(TEXTS, object)),
        "categorical": frame.astype(dict.fromkeys(TEXTS, "category")),
    }
    print(name)
    for form, table in forms.items():
        runs = {"ours": ours.predict_proba, "glue": functools.partial(glue, opened)}
        if form == "text":
            runs["scikit-learn"] = pipeline.predict_proba
        seconds = alternate({key: functools.partial(run, table) for key, run in runs.items()}, 3)
        print(f"  {form}:", ", ".join(f"{key} {value:.3f} s" for key, value in seconds.items()))
        report(f"{form} columns against glue", seconds["glue"] / seconds["ours"], 5)
    distinct = frame[:200_000].assign(s4=[f"id {i}" for i in range(200_000)])
    for what, table, calls in (("all distinct", distinct, 1), ("1 row", frame[:1], 50)):
        runs = {"ours": ours.predict_proba, "ort": on_ort.predict_proba}
        seconds = alternate({k: functools.partial(run, table) for k, run in runs.items()}, 5, calls)
        report(f"{what}, against backend='ort'", seconds["ort"] / seconds["ours"], 1)


def main():
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    skl2onnx.update_registered_converter(
        lightgbm.LGBMClassifier,
        "LightGbmLGBMClassifier",
        calculate_linear_classifier_output_shapes,
        convert_lightgbm,
        options={"nocl": [True, False], "zipmap": [True, False]},
    )
    frame, labels = frame_and_labels()
    measure("logistic regression", LogisticRegression(max_iter=500), frame, labels)
    measure(
        "LightGBM, 100 trees", lightgbm.LGBMClassifier(n_jobs=THREADS, verbose=-1), frame, labels
    )


if __name__ == "__main__":
    main()
