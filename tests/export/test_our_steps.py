import numpy as np
import onnx
import pandas as pd
import pytest
import skl2onnx
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union

from onnxtransform import (
    Constant,
    Image,
    Input,
    ModelError,
    OnnxClassifier,
    OnnxRegressor,
    OnnxTransformer,
    Output,
    SchemaError,
    Text,
    to_onnx,
)
from tests.estimators.test_zoo import TARGET, WORDS, X
from tests.helpers import assert_close, identity, mlp, model, plain_ort, save, weights
from tests.inputs.test_images import encoded
from tests.text_models import save_encoder

ARRAY = X.to_numpy()
Logistic = linear_model.LogisticRegression


def run(proto, data):
    onnx.checker.check_model(proto, full_check=True)
    if isinstance(data, np.ndarray):
        return plain_ort(proto, {"X": data})
    return plain_ort(proto, {v.name: data[[v.name]].to_numpy() for v in proto.graph.input})


def with_function():
    proto = model("(float[N,4] x) => (float[N,4] y) { y = local.Twice(x) }", 15)
    proto.functions.append(
        onnx.parser.parse_function(
            '<domain: "local", opset_import: ["" : 15]> Twice (a) => (b) { b = Add(a, a) }'
        )
    )
    return proto


AWKWARD = {
    "old-opset": model(
        "(float[N,4] x) => (float[N,4] y) { u = Unsqueeze<axes=[2]>(x) s = Softmax<axis=1>(u) y = ReduceSum<axes=[2], keepdims=0>(s) }",
        9,
    ),
    "function": with_function(),
    "subgraph": model(
        """(float[N,4] x) => (float[N,4] y) { t = Tanh(x) u = Neg(t) v = Identity(u) y = If(yes) <
            then_branch = a () => (float[N,4] r) { r = Add(v, x) }, else_branch = b () => (float[N,4] r) { r = Identity(x) }> }""",
        16,
        yes=True,
    ),
    "omitted-input": model(
        '(float[N,4] x) => (float[N,4] y) { y = Clip(x, "", top) }', 13, top=np.float32(1)
    ),
    "contrib": model("(float[N,4] x) => (float[N,4] y) { y = com.microsoft.Gelu(x) }", 12),
    "fixed-batch": model(
        "(float[3,4] x) => (float[3,4] y) { r = Reshape(x, all) y = Reshape(r, back) }",
        all=[12],
        back=[3, 4],
    ),
    "no-batch-axis": model("(float[4] x) => (float[4] y) { y = Softmax(x) }"),
    "mixes-rows": model("(float[N,4] x) => (float[N,4] y) { m = ReduceMax(x) y = Sub(x, m) }"),
    "double": identity("double[N,2,2]"),
    "skl2onnx": skl2onnx.to_onnx(
        make_pipeline(preprocessing.StandardScaler(), preprocessing.Normalizer()).fit(ARRAY),
        ARRAY[:1],
    ),
}


@pytest.mark.parametrize("export", [to_onnx, skl2onnx.to_onnx], ids=["ours", "skl2onnx"])
@pytest.mark.parametrize("name", AWKWARD)
def test_two_of_our_steps_between_scikit_learns(name, export):
    steps = (
        preprocessing.StandardScaler(),
        OnnxTransformer(AWKWARD[name]),
        OnnxTransformer(AWKWARD[name]),
    )
    pipeline = make_pipeline(*steps, linear_model.Ridge()).fit(ARRAY, TARGET)
    proto = export(pipeline, ARRAY[:2])
    for rows in (1, 7):
        assert_close(run(proto, ARRAY[:rows])[0], pipeline.predict(ARRAY[:rows]))


def test_an_opset_newer_than_skl2onnx_knows():
    newest = model(
        "(float[N,4] x) => (float[N,4] y) { y = RMSNormalization(x, w) }", 23, w=np.ones(4, "f")
    )
    pipeline = make_pipeline(
        OnnxTransformer(AWKWARD["old-opset"]), OnnxTransformer(newest), Logistic()
    ).fit(ARRAY, WORDS)
    labels, probabilities = run(to_onnx(pipeline, ARRAY), ARRAY)
    assert labels.tolist() == pipeline.predict(ARRAY).tolist()
    assert_close(probabilities, pipeline.predict_proba(ARRAY))
    with pytest.raises(
        ModelError, match=r"from opset 23 to 22.*\nHint: call onnxtransform.to_onnx"
    ):
        skl2onnx.to_onnx(pipeline, ARRAY)


@pytest.mark.parametrize("last", [Logistic(), ensemble.RandomForestClassifier(5, random_state=0)])
def test_a_mixed_frame_gives_an_input_per_column(tmp_path, last):
    frame = X.assign(
        **{
            "home.dest": WORDS,
            "n": np.arange(120),
            "a": X.a.astype(float).where(X.b > -2),
            "day": pd.Timestamp(0),
        }
    )
    network = OnnxTransformer(save(mlp(3, 300, 2), tmp_path / "m.onnx", location="data"))
    features = ColumnTransformer(
        [
            ("net", make_pipeline(SimpleImputer(), network), ["n", "c", "a"]),
            ("words", preprocessing.OneHotEncoder(), ["home.dest"]),
            ("same", "passthrough", slice("c", "d")),
        ],
        transformer_weights={"same": 0.5},
    )
    pipeline = make_pipeline(features, last).fit(frame, TARGET > 0)
    proto = to_onnx(pipeline, frame[frame.columns[::-1]])
    assert {v.name: onnx.helper.printable_type(v.type).removesuffix(", Nx1") for v in proto.graph.input} == {
        "a": "DOUBLE", "b": "FLOAT", "c": "FLOAT", "d": "FLOAT", "home.dest": "STRING", "n": "INT64",
    }  # fmt: skip
    assert [value.name for value in proto.graph.output] == ["label", "probabilities"]
    assert_close(run(proto, frame)[1], pipeline.predict_proba(frame))


def test_any_table_library_types_the_inputs(table):
    data = table({"id": ["k", "l"], "n": [1, 2], "v": [[1.0, 2.0], [3.0, 4.0]]})
    proto = to_onnx(OnnxTransformer(identity("float[N,3]"), keep=["id"]).fit(data), data)
    feeds = {"id": np.array([["m"]], object), "n": np.array([[5]]), "v": np.array([[6.0, 7.0]])}
    assert [each.tolist() for each in plain_ort(proto, feeds)] == [[["m"]], [[5, 6, 7]]]


@pytest.mark.parametrize("export", [to_onnx, skl2onnx.to_onnx], ids=["ours", "skl2onnx"])
def test_unions_and_column_transformers(export):
    union = make_union(OnnxTransformer(mlp(2, 3)), preprocessing.MinMaxScaler())
    both = make_column_transformer(
        (union, ["d", "a"]), (OnnxTransformer(mlp(1, 2), keep="all"), ["b"])
    ).fit(X)
    assert_close(run(export(both, X), X)[0], both.transform(X))


def test_kept_columns_are_selected_by_name_later():
    frame = X.assign(word=WORDS)
    later = make_column_transformer(
        (preprocessing.OneHotEncoder(), ["word"]), (preprocessing.StandardScaler(), ["y_1"])
    )
    pipeline = make_pipeline(OnnxTransformer(mlp(4, 2), keep=["word"]), later).fit(frame)
    assert_close(run(to_onnx(pipeline, frame), frame)[0], pipeline.transform(frame))


def test_input_options_heads_and_constants():
    proto = model(
        "(float[2,N,1] x, float[N,1] state, float k) => (y) { s = Add(x, state) y = Mul(s, k) }"
    )
    inputs = {
        "x": Input(
            ["word", "a"], row_axis=1, categories={"word": ["low", "high"]}, unknown=-1, fill=9
        ),
        "state": Constant([1], row_axis=0),
        "k": Constant(2),
    }
    frame = pd.DataFrame({"word": ["high", "other"], "a": [3, np.nan]})
    step = OnnxTransformer(
        proto,
        inputs=inputs,
        outputs={"y": Output("y", row_axis=1), "m": Output("y", row_axis=1, pool="max")},
    )
    assert run(to_onnx(step.fit(frame), frame), frame)[0].tolist() == [[4, 8, 8], [0, 20, 20]]


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [(Input("a", categories={"a": ["u"]}), "u", "v"), ("a", 2.0, 1.9), ("a", 1, 2**31)],
)
def test_a_value_that_we_would_refuse_fails_the_graph_too(source, good, bad):
    frame = pd.DataFrame({"a": [good]})
    proto = to_onnx(OnnxTransformer(identity("int32[N,1]"), inputs=source).fit(frame), frame)
    with pytest.raises(Exception, match="out of"):
        run(proto, pd.DataFrame({"a": [bad]}))


def test_token_ids_stay_a_free_axis():
    proto = model(
        "(int64[N,T] ids, float[N,T] mask) => (y) { f = Cast<to=1>(ids) y = Mul(f, mask) }"
    )
    frame = pd.DataFrame({"ids": [[1, 2], [6]]})
    step = OnnxTransformer(
        proto, inputs={"ids": Input("ids", pad=0, mask="mask")}, outputs=Output("y", pool="mean")
    )
    assert plain_ort(to_onnx(step.fit(frame), frame), {"ids": np.array([[1, 2, 6]])})[
        0
    ].tolist() == [[3]]


@pytest.mark.parametrize("export", [to_onnx, skl2onnx.to_onnx], ids=["ours", "skl2onnx"])
@pytest.mark.parametrize(
    "ours",
    [
        OnnxClassifier(
            model("(float[N,4] x) => (float[N,3] y) { y = MatMul(x, w) }", w=weights(4, 3)),
            classes=["mid", "low", "high"],
        ),
        OnnxClassifier(skl2onnx.to_onnx(Logistic().fit(ARRAY, WORDS), ARRAY[:1])),
    ],
    ids=["logits", "zipmap"],
)
def test_our_classifier_ends_a_pipeline(export, ours):
    pipeline = make_pipeline(preprocessing.StandardScaler(), ours).fit(ARRAY, WORDS)
    labels, probabilities = run(export(pipeline, ARRAY), ARRAY)
    assert labels.tolist() == pipeline.predict(ARRAY).tolist()
    assert_close(probabilities, pipeline.predict_proba(ARRAY))


def test_our_regressor_inside_an_ensemble():
    members = [("onnx", OnnxRegressor(mlp(4, 1))), ("ridge", linear_model.Ridge())]
    stack = ensemble.StackingRegressor(members, cv=2).fit(ARRAY, TARGET)
    assert_close(run(to_onnx(stack, ARRAY), ARRAY)[0], stack.predict(ARRAY))


@pytest.mark.parametrize("export", [to_onnx, skl2onnx.to_onnx], ids=["ours", "skl2onnx"])
def test_text_and_images_cannot_be_exported(tmp_path, export):
    (tmp_path / "a.png").write_bytes(encoded())
    frame = pd.DataFrame({"c": [str(tmp_path / "a.png")]})
    text = OnnxTransformer(
        save_encoder(tmp_path),
        inputs=Text("c", max_length=40),
        outputs=Output("hidden", pool="mean"),
    )
    for step in (text, OnnxTransformer(identity("float[N,3,2,2]"), inputs=Image("c"))):
        with pytest.raises(SchemaError, match=r"cannot hold (Text|Image)\('c'\).*\nHint: pickle"):
            export(make_pipeline(step).fit(frame), frame)


def test_a_step_without_a_converter_is_named():
    pipeline = make_pipeline(OnnxTransformer(mlp(4, 2)), preprocessing.FunctionTransformer(np.i0))
    with pytest.raises(ModelError, match="cannot convert the step FunctionTransformer"):
        to_onnx(pipeline.fit(ARRAY), ARRAY)
    with pytest.raises(NotFittedError):
        to_onnx(OnnxTransformer(mlp(4, 2)), ARRAY)


def test_a_graph_that_differs_from_the_pipeline_is_not_returned(monkeypatch):
    scaler = preprocessing.MinMaxScaler().fit(ARRAY)
    monkeypatch.setattr(scaler, "transform", lambda data: data)
    with pytest.raises(ModelError, match="differs from the estimator in 120 of the first 120 rows"):
        to_onnx(scaler, ARRAY)


def test_our_classifier_inside_an_ensemble():
    ours = OnnxClassifier(skl2onnx.to_onnx(Logistic().fit(ARRAY, WORDS), ARRAY[:1]))
    stack = ensemble.StackingClassifier([("onnx", ours)], cv=2).fit(ARRAY, WORDS)
    assert_close(run(to_onnx(stack, ARRAY), ARRAY)[1], stack.predict_proba(ARRAY))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda ours: CalibratedClassifierCV(ours, cv=2),
        lambda ours: ensemble.VotingClassifier(
            [("a", ours), ("b", Logistic())], voting="soft", flatten_transform=False
        ),
    ],
)
def test_ensembles_leave_skl2onnx_working(wrap):
    ours = OnnxClassifier(skl2onnx.to_onnx(Logistic().fit(ARRAY, WORDS), ARRAY[:1]))
    wrapped = wrap(ours).fit(ARRAY, WORDS)
    assert_close(run(to_onnx(wrapped, ARRAY), ARRAY)[1], wrapped.predict_proba(ARRAY))
    assert (
        run(skl2onnx.to_onnx(wrapped, ARRAY[:1]), ARRAY)[0].tolist()
        == wrapped.predict(ARRAY).tolist()
    )
    regressor = OnnxRegressor(mlp(4, 1)).fit(ARRAY)
    to_onnx(ensemble.VotingRegressor([("a", regressor)]).fit(ARRAY, TARGET), ARRAY)
    assert_close(run(skl2onnx.to_onnx(regressor, ARRAY[:1]), ARRAY)[0], regressor.predict(ARRAY))


def test_float_categories_stay_apart():
    frame = pd.DataFrame({"a": [2.0**24 + 1, 2.0**24, 2.0**24 + 2, np.nan, 0]})
    source = Input("a", categories={"a": [2**24, 2**24 + 1]}, unknown=-1, fill=7)
    proto = to_onnx(OnnxTransformer(identity("float[N,1]"), inputs=source).fit(frame), frame)
    assert run(proto, frame)[0].ravel().tolist() == [1, 0, -1, 7, -1]


def test_a_fixed_length_is_padded_in_the_graph():
    proto = model("(float[N,3] x, float[N,3] mask) => (y) { y = Add(x, mask) }")
    frame = pd.DataFrame({"x": [[1.0], [2.0, 3.0]]})
    proto = to_onnx(
        OnnxTransformer(proto, inputs={"x": Input("x", pad=9, mask="mask")}).fit(frame), frame
    )
    assert plain_ort(proto, {"x": np.array([[5.0]])})[0].tolist() == [[6, 9, 9]]
    with pytest.raises(Exception, match="Expand"):
        plain_ort(proto, {"x": np.ones((1, 4))})


def test_the_first_label_encoder_beside_later_ones():
    old = model(
        '(string[N,1] w) => (y) { y = ai.onnx.ml.LabelEncoder<classes_strings=["mid", "low"]>(w) }'
    )
    old.opset_import[1].version = 1
    frame = pd.DataFrame({"w": WORDS})
    union = make_union(OnnxTransformer(old), preprocessing.OrdinalEncoder()).fit(frame)
    assert_close(run(to_onnx(union, frame), frame)[0], union.transform(frame))


@pytest.mark.parametrize("make", [svm.LinearSVC, svm.SVC])
def test_binary_margins_keep_their_sign(make):
    source = make().fit(ARRAY, (TARGET > 0).astype(int))
    ours = OnnxClassifier(skl2onnx.to_onnx(source, ARRAY[:1])).fit(ARRAY)
    assert_close(run(to_onnx(ours, ARRAY), ARRAY)[1][:, 1], source.decision_function(ARRAY))


@pytest.mark.parametrize(
    "proto",
    [
        model("(float[N,4] x) => (y) { y = Clip(x, , top) }", 18, top=np.float32(0.1)),
        model("(float[2,4] x) => (y) { n = Neg(x) y = Mul(n, w) }", 18, w=weights(4)),
    ],
    ids=["omitted input", "loop"],
)
def test_skl2onnx_sorts_our_nodes_without_being_patched(monkeypatch, proto):
    from skl2onnx.common._container import ModelComponentContainer as Container

    sorts, sort = [], Container.ensure_topological_order
    monkeypatch.setattr(
        Container, "ensure_topological_order", lambda self: sorts.append(sort(self))
    )
    scaler = preprocessing.StandardScaler
    pipeline = make_pipeline(scaler(), OnnxTransformer(proto), scaler()).fit(ARRAY)
    assert_close(run(skl2onnx.to_onnx(pipeline, ARRAY), ARRAY)[0], pipeline.transform(ARRAY))
    assert sorts
