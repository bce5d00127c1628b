"""A ModelProto that is too large for protobuf to serialize."""

import pickle

import onnx
import pytest
from google.protobuf.message import EncodeError
from sklearn.base import clone

from onnxtransform import OnnxTransformer
from tests.helpers import assert_close, model, plain_ort, rows_of, run_python, weights


def test_weights_become_files_wherever_they_stand(monkeypatch, backend):
    proto = model(
        """(float[N,40] x) => (float[N,40] y) { a = MatMul(x, w) c = Constant<value_float=0.0>()
        b = MatMul(a, c)
        y = If<then_branch = t () => (float[N,40] p) { p = MatMul(b, inner) },
               else_branch = e () => (float[N,40] q) { q = Neg(b) }>(yes) }""",
        w=weights(40, 40),
        yes=True,
    )
    as_floats = onnx.helper.make_tensor(
        "c", onnx.TensorProto.FLOAT, [40, 40], weights(40, 40, seed=1)
    )
    proto.graph.node[1].attribute[0].CopyFrom(onnx.helper.make_attribute("value", as_floats))
    inner = onnx.numpy_helper.from_array(weights(40, 40, seed=2), "inner")
    proto.graph.node[3].attribute[0].g.initializer.append(inner)
    (expected,) = plain_ort(proto, {"x": (rows := rows_of(3, 40))})
    serialize = onnx.ModelProto.SerializeToString

    def with_a_limit_of_6_kb(self):
        if len(data := serialize(self)) > 6000:
            raise EncodeError
        return data

    monkeypatch.setattr(onnx.ModelProto, "SerializeToString", with_a_limit_of_6_kb)
    unfitted = OnnxTransformer(proto, backend=backend)
    for step in (unfitted, clone(unfitted).fit(rows)):
        copy = pickle.loads(pickle.dumps(step))
        assert_close(step.transform(rows), expected)
        assert_close(copy.transform(rows), expected)
        assert_close(OnnxTransformer(copy.model).fit_transform(rows), expected)


@pytest.mark.slow
def test_a_model_of_over_two_gigabytes():
    """It takes about 7 GiB, and so has a process of its own."""
    code = """
        import numpy as np, onnx
        from onnxtransform import OnnxTransformer
        from tests.helpers import model

        proto = model("(int64[N] x) => (y) { p = Gather(a, x) q = Gather(b, x) y = Add(p, q) }")
        for name, factor in ("a", 1), ("b", 2):
            table = proto.graph.initializer.add(name=name, data_type=onnx.TensorProto.INT32)
            table.dims[:] = 2**18 + 9, 2**10
            table.raw_data = (np.arange(2**18 + 9, dtype="i") * factor).repeat(2**10).tobytes()
        result = OnnxTransformer(proto).fit_transform(np.array([[5], [2**18 + 8]]))
        print(result[:, -1].tolist())
    """
    assert run_python(code, timeout=600) == str([15, 3 * (2**18 + 8)])
