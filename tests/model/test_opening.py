import os
import pickle

import numpy as np
import onnx
import pytest
import skl2onnx
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper
from sklearn.impute import KNNImputer

from onnxtransform import (
    MapType,
    ModelError,
    OnnxTransformer,
    OptionalType,
    SequenceType,
    TensorType,
    describe,
)
from onnxtransform._model.model import open_model
from onnxtransform._source.locating import locate
from tests.helpers import assert_close, mlp, model, plain_ort, rows_of, save, weights
from tests.marks import needs_posix, needs_symlinks

NET, X = mlp(200, 200, 200), rows_of(4, 200)
EXPECTED = plain_ort(NET, {"x0": X})[0]
W = weights(200, 200)


@pytest.mark.parametrize(
    "source",
    [
        lambda folder: NET,
        lambda folder: NET.SerializeToString(),
        lambda folder: save(NET, folder / "my modèle.onnx"),
        lambda folder: str(save(NET, folder / "m.onnx", location="m.data", size_threshold=0)),
        lambda folder: save(NET, folder / "m.onnx", all_tensors_to_one_file=False),
    ],
)
def test_every_way_to_give_a_model(tmp_path, backend, source):
    assert_close(OnnxTransformer(source(tmp_path), backend=backend).transform(X), EXPECTED)


def test_more_data_files_than_stay_open(tmp_path, backend):
    proto, x = mlp(*[20] * 80), rows_of(3, 20)
    path = save(proto, tmp_path / "m.onnx", all_tensors_to_one_file=False)
    assert_close(
        OnnxTransformer(path, backend=backend).transform(x), plain_ort(proto, {"x0": x})[0]
    )


@needs_symlinks
def test_a_hugging_face_cache(tmp_path, backend):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "abc" / "onnx"
    save(NET, blobs / "model.onnx", location="model.onnx_data")
    snapshot.mkdir(parents=True)
    for name, blob in (("model.onnx", "1a"), ("model.onnx_data", "2b")):
        (blobs / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    assert_close(OnnxTransformer(snapshot / "model.onnx", backend=backend).transform(X), EXPECTED)


def with_external(folder, **entries):
    path = save(NET, folder / "m.onnx", location="data")
    proto = onnx.load(path, load_external_data=False)
    for entry in proto.graph.initializer[1].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(proto.SerializeToString())
    return path


def test_bytes_never_read_from_the_working_directory(tmp_path, monkeypatch, backend):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelError, match="pass the path"):
        OnnxTransformer(with_external(tmp_path).read_bytes(), backend=backend).fit(X)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../data"}, "outside its folder"),
        ({"location": "ABSOLUTE"}, "outside its folder"),
        pytest.param({"location": "link"}, "outside its folder", marks=needs_symlinks),
        ({"location": "missing"}, "No such file|Windows error 2"),
        pytest.param({"location": "pipe"}, "not a regular file", marks=needs_posix("mkfifo")),
        ({"location": "folder"}, "not a regular file"),
        ({"offset": 200_000}, "ends after"),
        ({"offset": -1}, "offset -1"),
        ({"offset": 2**70}, "offset"),
        ({"length": 8}, "needs 160000 bytes"),
        ({"length": "many"}, "not a number"),
    ],
)
def test_bad_external_data_is_refused(tmp_path, backend, entries, message):
    with_external(tmp_path)
    folder = tmp_path / "inner"
    if entries.get("location") == "ABSOLUTE":
        entries = {"location": folder / "data"}
    path = with_external(folder, **entries)
    make = {
        "link": lambda at: at.symlink_to(tmp_path / "data"),
        "pipe": lambda at: os.mkfifo(at),
        "folder": os.mkdir,
    }
    if (name := entries.get("location")) in make:
        make[name](folder / name)
    with pytest.raises(ModelError, match=message):
        OnnxTransformer(path, backend=backend).fit(X)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"a,b\n1,2\n", "not an ONNX model"),
        (pickle.dumps([1]), "not an ONNX model"),
        (NET.SerializeToString()[:-5000], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_model_is_named(tmp_path, content, message):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=f"(?s)bad.onnx.*{message}"):
        OnnxTransformer(tmp_path / "bad.onnx").fit(X)


@pytest.mark.parametrize(
    ("source", "message"),
    [("missing.onnx", "does not exist"), (".", "has no ONNX file"), (None, "not a model")],
)
def test_what_is_no_file_is_refused(source, message):
    with pytest.raises(ModelError, match=message):
        describe(source)


SMALL = mlp(16, 16, 2).SerializeToString()


@settings(max_examples=1500)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 160) | st.integers(len(SMALL) - 300, len(SMALL) - 1), st.integers(0, 255)
        ),
        min_size=1,
        max_size=2,
    )
)
def test_a_damaged_file_is_described_or_refused(edits):
    data = bytearray(SMALL)
    for position, byte in edits:
        data[position] = byte
    try:
        assert describe(bytes(data)).weight_bytes >= 0
    except ModelError as error:
        assert "Hint" in str(error)


def hidden_weights():
    typed = model("(float[N,200] x) => (y) { y = MatMul(x, w) }")
    typed.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, W.shape, W.ravel()))
    yield typed
    varints = model("(float[N,200] x) => (y) { c = Cast<to=1>(w) y = MatMul(x, c) }")
    varints.graph.initializer.append(
        helper.make_tensor("w", TensorProto.FLOAT16, W.shape, W.ravel())
    )
    yield varints
    constant = model("(float[N,200] x) => (y) { y = MatMul(x, w) }")
    constant.graph.node.append(
        helper.make_node("Constant", [], ["w"], value=onnx.numpy_helper.from_array(W))
    )
    yield constant  # whose nodes are out of order, too
    branches = model(
        """(float[N,200] x) => (y) { y = If(c) <then_branch = t () => (float[N,200] p) { p = MatMul(x, w) },
        else_branch = e () => (float[N,200] q) { q = MatMul(x, w) }> }""",
        c=False,
    )
    then, otherwise = (each.g for each in branches.graph.node[0].attribute)
    then.node.insert(
        0, helper.make_node("Constant", [], ["w"], value=onnx.numpy_helper.from_array(-W))
    )
    otherwise.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    yield branches
    function = model(
        """(float[N,200] x) => (y) { a = local.F(x) y = local.F<slope=0.2>(a) }
        <domain: "local", opset_import: ["" : 21]>
        F <slope: float = 0.5> (i) => (o) { m = MatMul(i, w) o = LeakyRelu<alpha: float = @slope>(m) }"""
    )
    function.functions[0].node.insert(0, constant.graph.node[1])
    yield function


@pytest.mark.parametrize(
    "proto", list(hidden_weights()), ids=["typed", "varints", "constant", "branches", "function"]
)
def test_weights_wherever_they_hide(backend, proto):
    step = OnnxTransformer(proto, backend=backend).fit(X)
    assert_close(step.transform(X), plain_ort(proto, {"x": X})[0])
    assert step._engine().prepared.graph.to_proto().ByteSize() < 2000


def test_describe():
    proto = model(
        """(float[N,?,3] a, string[] b, seq(int64) c, optional(map(string, double)) d, float[2] w) => (y) {
        inner = Neg(a) y = Abs(inner) }""",
        w=np.ones(2, "f"),
    )
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_value = -1
    proto.producer_name = "<me>"
    helper.set_model_props(proto, {"key": "value"})
    info = describe(proto)
    assert info.inputs == {
        "a": TensorType(np.float32, ("N", None, 3)),
        "b": TensorType("string", None),
        "c": SequenceType(TensorType(np.int64, ())),
        "d": OptionalType(MapType("string", TensorType(np.float64, ()))),
    }
    assert info.outputs["y"].dtype == np.float32
    assert (info.tensors, info.opsets["ai.onnx"], info.weight_bytes) == (["inner", "y"], 21, 8)
    assert (info.metadata["producer"], info.metadata["custom"]) == ("<me>", {"key": "value"})
    assert "float32[N, ?, 3]" in str(info)
    assert "&lt;me&gt;" in info._repr_html_()


def function(text, opset=21):
    return onnx.parser.parse_function(
        f'<domain: "local", opset_import: ["" : {opset}, "local" : 1]> {text}'
    )


def test_a_default_holds_where_a_function_passes_on_an_attribute_that_it_was_not_given(backend):
    proto = model("(float[N] x) => (y, z) { y = local.Outer(x) z = local.Outer<q=0.25>(x) }")
    proto.functions.append(function("Outer <q> (a) => (b) { b = local.Inner<k: float = @q>(a) }"))
    proto.functions.append(
        function("Inner <k: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @k>(a) }")
    )
    assert OnnxTransformer(proto, backend=backend).transform([[-1.0]]).tolist() == [[-0.5, -0.25]]


@pytest.mark.parametrize("external", [False, True])
def test_a_weight_inside_a_graph_that_is_a_functions_default(tmp_path, backend, external):
    weight = onnx.numpy_helper.from_array(W, "w")
    if external:
        (tmp_path / "w").write_bytes(weight.raw_data)
        onnx.external_data_helper.set_external_data(weight, "w")
        weight.ClearField("raw_data")
    branch = onnx.parser.parse_graph("b () => (float[200,?] v) { v = Identity(w) }")
    branch.initializer.append(weight)
    proto = model("(float[N,200] x) => (float[N,?] y) { y = local.F(x, c) }", c=True)
    body = "u = If<then_branch: graph = @g, else_branch: graph = @g>(c) b = MatMul(a, u)"
    proto.functions.append(function(f"F (a, c) => (b) {{ {body} }}"))
    proto.functions[0].attribute_proto.append(helper.make_attribute("g", branch))
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    assert_close(OnnxTransformer(tmp_path / "m.onnx", backend=backend).fit_transform(X), X @ W)
    assert open_model(locate(tmp_path / "m.onnx")).proto.ByteSize() < W.nbytes / 10


def test_chained_functions_of_an_older_opset(backend):
    proto = model("(float[N] x) => (float[N] y) { u = local.F(x) y = local.F(u) }", 17)
    proto.functions.append(function("F (a) => (b) { b = Relu(a) }", 14))
    assert OnnxTransformer(proto, backend=backend).transform([[-1.0], [2.0]]).tolist() == [[0], [2]]


def test_the_highest_import_of_a_domain_holds():
    proto = model("(float[N] x) => (float[N] y) { y = Neg(x) }", 11)
    proto.opset_import.add(domain="ai.onnx", version=13)
    proto.opset_import.add(domain="", version=12)
    assert describe(proto).opsets["ai.onnx"] == 13


def test_a_subgraphs_weight_that_is_also_its_input(backend):
    body = "b (int64 i, bool go, float[N,300] a, float[300] w) => (bool on, float[N,300] r) { on = Identity(go) r = Add(a, w) }"
    proto = model(
        f"(float[N,300] x) => (y) {{ y = Loop(two, yes, x) <body = {body}> }}", 9, two=2, yes=True
    )
    proto.graph.node[0].attribute[0].g.initializer.append(
        onnx.numpy_helper.from_array(np.ones(300, "f"), "w")
    )
    proto.ir_version = 3
    assert_close(
        OnnxTransformer(proto, backend=backend).transform(np.ones((2, 300))), np.full((2, 300), 3)
    )


def test_functions_inside_branches_at_another_opset_as_skl2onnx_writes_them(backend):
    rows = np.where(np.eye(8, 3) > 0, np.float32("nan"), rows_of(8, 3))
    source = KNNImputer(n_neighbors=2).fit(rows)
    step = OnnxTransformer(skl2onnx.to_onnx(source, rows[:1]), backend=backend)
    assert_close(step.fit_transform(rows), source.transform(rows), 1e-6)


def test_a_function_keeps_the_meaning_that_its_own_opset_gives_it():
    """Before opset 13, Softmax runs over all axes but the first."""
    proto = model("""(float[N,2,2] x) => (float[N,2,2] y) { y = local.Old(x) }
        <domain: "local", opset_import: ["" : 11]> Old (a) => (b) { b = Softmax(a) }""")
    assert_close(OnnxTransformer(proto).fit_transform(np.ones((3, 2, 2))), np.full((3, 4), 0.25))
