"""The estimators behind the committed pickles, each with a table and its right result.

`python -m tests.estimators.saved` writes those that the current format lacks. A pickle that has
been released is never written again.
"""

import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from onnxtransform import Constant, Input, OnnxTransformer, Output
from onnxtransform._estimators.base import FORMAT_VERSION
from tests.helpers import model, save

FOLDER = Path(__file__).parent / "pickles"


def external_data(folder):
    proto = model(
        "(float[N,2] x) => (y) { m = MatMul(x, w) y = ReduceMax(m, axes) }",
        w=np.arange(600, dtype="f").reshape(2, 300),
        axes=[1],
    )
    step = OnnxTransformer(
        str(save(proto, folder / "m.onnx", location="data")), keep=["id"], backend="stream"
    )
    return (
        step,
        pd.DataFrame({"id": ["k"], "a": [1], "b": [2]}),
        {"id": ["k"], "y": [299 + 2 * 599]},
    )


def classifier(folder):
    proto = model(
        '(int64[N,2] x) => (p) { f = Cast<to=1>(x) p = ai.onnx.ml.ZipMap<classlabels_strings=["b", "a"]>(f) }'
    )
    source = Input(["n", "city"], categories={"city": ["u", "v"]})
    step = OnnxTransformer(proto.SerializeToString(), inputs=source, handle_missing="propagate")
    return (
        step,
        pd.DataFrame({"n": [5, None], "city": ["v", "u"]}),
        {"p_b": [5, None], "p_a": [1, None]},
    )


def ragged(folder):
    proto = model(
        "(float[N,T] x, float[N,T] mask, float k) => (y) { m = Mul(x, mask) y = Mul(m, k) s = SequenceConstruct(k) }"
    )
    inputs = {"x": Input("x", pad=0, mask="mask"), "k": Constant(2)}
    step = OnnxTransformer(
        proto, inputs=inputs, outputs={"twice": Output("y"), "s": "s"}, layout="nested"
    )
    return step, pd.DataFrame({"x": [[1, 2], [3]]}), {"twice": [[2, 4], [6]], "s": [[2], [2]]}


CASES = {case.__name__: case for case in (external_data, classifier, ragged)}


def current_folder():
    return FOLDER / f"format-{FORMAT_VERSION}"


if __name__ == "__main__":
    current_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name, case in CASES.items():
            if not (file := current_folder() / f"{name}.pickle").exists():
                step, data, _ = case(Path())
                file.write_bytes(pickle.dumps(step.fit(data)))
