"""Whatever is wrong with a model's bytes, only our own errors come out."""

import warnings

import numpy as np
import onnx.inliner
import onnxruntime as ort
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from onnxtransform import ModelError, OnnxTransformer, OnnxTransformError, describe
from tests.helpers import assert_close, mlp, model, plain_ort, rows_of, weights

X = rows_of(6, 4)
COPIES = 1000


def with_functions(opset, inner="Relu(a)"):
    return model(f"""(float[N,4] x) => (float[N,4] y) {{ t = local.Outer(x) y = local.Inner(t) }}
        <domain: "local", opset_import: ["" : {opset}, "local" : 1]>
        Outer (a) => (b) {{ c = Neg(a) d = local.Inner(c) b = Add(d, a) }}
        <domain: "local", opset_import: ["" : {opset}]>
        Inner (a) => (b) {{ b = {inner} }}""")


def converted(estimator):
    proto = to_onnx(estimator.fit(X, [0, 1] * 3), X)
    proto.graph.name = "g"  # in place of a random one
    return proto


MODELS = {
    "mlp": lambda: mlp(4, 3, 2),
    "logistic": lambda: converted(make_pipeline(StandardScaler(), LogisticRegression())),
    "forest": lambda: converted(RandomForestClassifier(2, max_depth=2, random_state=0)),
    "functions": lambda: with_functions(21),
    "branches": lambda: model(
        """(float[N,4] x) => (y) { shape = Constant<value_ints=[-1,1,2,2]>()
        r = Reshape(x, shape) c = Conv<pads=[0,0,0,0]>(r, w)
        y = If<then_branch = a () => (float[N,2,2,2] p) { p = Softmax<axis=1>(c) },
               else_branch = b () => (float[N,2,2,2] q) { q = Neg(c) }>(yes) }""",
        w=weights(2, 1, 1, 1), yes=True,
    ),
}  # fmt: skip


def damaged(data, random):
    copy, place = bytearray(data), int(random.integers(len(data)))
    match random.integers(4):
        case 0:
            del copy[place:]
        case 1:
            del copy[place : place + int(random.integers(1, 9))]
        case 2:
            copy[place] ^= 1 << int(random.integers(8))
        case 3:
            copy[place] = int(random.integers(256))
    return bytes(copy)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_flipped_and_cut_bytes(name):
    data, random, foreign, scored = (
        MODELS[name]().SerializeToString(),
        np.random.default_rng(0),
        {},
        0,
    )
    for case in range(COPIES):
        copy = damaged(data, random)
        step = OnnxTransformer(
            copy, backend=("auto", "stream")[case % 2], memory_limit="256MiB", threads=1
        )
        try:
            with warnings.catch_warnings(action="ignore"):
                str(describe(copy))
                scored += len(step.fit_transform(pd.DataFrame(X).add_prefix("c"))) == len(X)
        except OnnxTransformError:
            pass
        except Exception as error:
            foreign[case] = repr(error)
    assert not foreign and 0 < scored < COPIES


def test_a_name_that_is_not_utf8():
    with pytest.raises(ModelError, match="not UTF-8"):
        OnnxTransformer(mlp(4, 2).SerializeToString().replace(b"Tanh", b"T\xffnh")).fit(X)


def test_a_file_in_onnx_runtimes_own_format_is_named(tmp_path):
    options = ort.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 4, str(tmp_path / "m.ort")
    ort.InferenceSession(mlp(4, 2).SerializeToString(), options)
    with pytest.raises(ModelError, match=r"\.ort format"):
        OnnxTransformer(tmp_path / "m.ort").fit(X)


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("inner", ["Relu(a)", "Softmax(a)"])
def test_nested_functions_at_an_older_opset(opset, inner, backend):
    proto = with_functions(opset, inner)
    expected = plain_ort(onnx.inliner.inline_local_functions(with_functions(21, inner)), {"x": X})[
        0
    ]
    assert_close(OnnxTransformer(proto, backend=backend).fit_transform(X), expected)
