"""What every engine is asked to do."""

import numpy as np
import pyarrow as pa

from onnxtransform import OnnxTransformer
from tests.helpers import model

DOUBLE = model("(float[N,1] x) => (float[N,1] y) { y = Add(x, x) }")
AWKWARD = model(
    """(int64[N,1] n, float[N,T] v, string[N,1] s) => (grid, probabilities, same, word, small, half, large) {
        f = Cast<to=1>(n) four = Concat<axis=1>(f, f, f, f) scaled = Mul(four, steps) grid = Reshape(scaled, shape)
        two = Concat<axis=1>(f, f) probabilities = ai.onnx.ml.ZipMap<classlabels_strings=["b", "a"]>(two)
        same = Identity(v) word = Identity(s) small = Cast<to=2>(n) half = Cast<to=10>(n) large = Cast<to=13>(n)
    }""",
    steps=np.arange(4, dtype="f"),
    shape=[-1, 2, 2],
)
ROWS = pa.table(
    {
        "an id.`": [7, 8, 9],
        "n": [1, None, 200],
        "v": [[1.0], [2.0], [3.0, 4.0]],
        "s": ["é", "b", ""],
        "unused": [0.5] * 3,
    }
)
RESULT = {
    "an id.`": [7, 8, 9],
    "grid": [[[0, 1], [2, 3]], None, [[0, 200], [400, 600]]],
    "probabilities": [{"b": 1, "a": 1}, None, {"b": 200, "a": 200}],
    "same": [[1], None, [3, 4]],
    "word": ["é", None, ""],
    **{name: [1, None, 200] for name in ("small", "half", "large")},
}


def awkward(**options):
    return OnnxTransformer(
        AWKWARD, keep=["an id.`"], layout="nested", handle_missing="propagate", **options
    )


def numbers(count):
    return pa.table({"id": np.arange(count), "x": np.arange(count, dtype="f")})


def loaded_here():
    """On a worker: for each estimator that it holds, its sessions' identity, threads and limit."""
    import os

    from onnxtransform._scorer.shipping import _kept

    return [
        (os.getpid(), id(step._engine()), step.threads, step.memory_limit)
        for step in (_kept.value._estimators.values() if _kept.value else ())
    ]
