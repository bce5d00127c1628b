"""Tables through scikit-learn exports, beside scikit-learn and hand-written glue.

Usage: python -m benchmarks.tables [dense] [dicts]
"""

import sys
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import MIB, THREADS, Child, alternate, check_close, report, session
from onnxtransform import OnnxTransformer

ROWS = 1_000_000


def dense_frame(rows):
    values = np.random.default_rng(0).standard_normal((50, rows)).T
    return pd.DataFrame(values, columns=[f"f{i}" for i in range(50)], copy=False)


def exports(pipeline, **how):
    """The default export, and one without ZipMap."""
    plain = to_onnx(pipeline, options={id(pipeline[-1]): {"zipmap": False}}, **how)
    return to_onnx(pipeline, **how).SerializeToString(), plain.SerializeToString()


def probabilities(result):
    return np.column_stack([result[f"output_probability_{key}"] for key in (0, 1)])


def scoring_memory(model, rows, library):
    frame = dense_frame(rows)
    table = pa.table(frame) if library == "Arrow" else frame

    def set_up():
        step = OnnxTransformer(model, threads=THREADS).fit(table)
        return lambda: len(step.transform(table)) * (8 + 2 * 4)

    return set_up


def dense_model(name, estimator, frame):
    train = frame[:5000]
    pipeline = make_pipeline(StandardScaler(), estimator).fit(
        train, train.f0 + train.f1 * train.f2 > 0
    )
    default, plain = exports(pipeline, X=train[:1].to_numpy(np.float32))
    zipped, glue, table = session(default), session(plain), pa.table(frame)
    step = OnnxTransformer(default, threads=THREADS).fit(frame)
    contenders = {
        "pandas": lambda: step.transform(frame),
        "Arrow": lambda: step.transform(table),
        "glue": lambda: glue.run(None, {"X": frame.to_numpy(np.float32)}),
        "glue with ZipMap": lambda: zipped.run(None, {"X": frame.to_numpy(np.float32)}),
        "scikit-learn": lambda: pipeline.predict_proba(frame),
    }
    for library in ("pandas", "Arrow"):
        check_close(probabilities(contenders[library]()), contenders["glue"]()[1], 1e-5)
    seconds = alternate(contenders, rounds=7)
    print(f"{name}:", ", ".join(f"{key} {value:.3f} s" for key, value in seconds.items()))
    targets = {"glue": 1.8, "scikit-learn": 1, "glue with ZipMap": 5}
    for library in ("pandas", "Arrow"):
        for baseline, target in targets.items():
            report(f"{library} against {baseline}", seconds[baseline] / seconds[library], target)

    row = frame[:1]
    one = alternate(
        {"ours": lambda: step.transform(row), "scikit-learn": lambda: pipeline.predict_proba(row)},
        5,
        500,
    )
    report(
        f"one row ({one['ours'] * 1e6:.0f} us) against scikit-learn",
        one["scikit-learn"] / one["ours"],
        5,
    )
    for rows, library in (
        (ROWS, "pandas"),
        (ROWS, "Arrow"),
        (10 * ROWS, "pandas"),
        (10 * ROWS, "Arrow"),
    ):
        child = Child(scoring_memory, default, rows, library)
        child()
        child.close()
        what = f"memory beyond input and result, model included: {rows:,} {library}"
        report(what, child.peak - child.result / MIB, 64, " MiB", at_most=True)


def dense():
    frame = dense_frame(ROWS)
    dense_model("scaler + logistic", LogisticRegression(), frame)
    dense_model("MLP 128-64", MLPClassifier((128, 64), max_iter=20, random_state=0), frame)


def dicts():
    random = np.random.default_rng(0)
    keys = [f"key {i}" for i in range(50)]
    cells = [
        {keys[i]: random.random() for i in random.choice(50, 8, replace=False)}
        for _ in range(100_000)
    ]
    pipeline = make_pipeline(DictVectorizer(), LogisticRegression())
    pipeline.fit(cells[:5000], [int(sum(cell.values()) > 4) for cell in cells[:5000]])
    kind = DictionaryType(StringTensorType([1]), FloatTensorType([1]))
    default, plain = exports(pipeline, initial_types=[("cell", kind)])
    frame = pd.DataFrame({"cell": cells})
    glue, step = session(plain), OnnxTransformer(default, threads=THREADS).fit(frame)

    def by_hand():
        return [glue.run(None, {"cell": cell})[1] for cell in cells]

    check_close(probabilities(step.transform(frame)), np.concatenate(by_hand()), 1e-5)
    seconds = alternate({"ours": lambda: step.transform(frame), "glue": by_hand}, rounds=5)
    print(f"dict cells: ours {seconds['ours']:.3f} s, a run per row {seconds['glue']:.3f} s")
    report("against a run per row", seconds["glue"] / seconds["ours"], 5)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    for benchmark in (dense, dicts):
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            benchmark()
