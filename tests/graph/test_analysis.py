import numpy as np
import onnx
import pytest

from onnxtransform import OnnxTransformer, Output
from onnxtransform._core.batch_shape import BatchShape, InputShape
from onnxtransform._graph import operators
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.graph import Graph
from onnxtransform._model.model import open_model
from onnxtransform._source.locating import locate
from tests.helpers import model, plain_ort, rows_of


def test_every_operator_with_traits_exists():
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    schemas = [*onnx.defs.get_all_schemas(), *get_all_operator_schema()]
    known = {(s.domain, s.name) for s in schemas} | {(operators.OWN, "Contributions")}
    # The lowest supported versions lack the newest operators.
    assert set(operators._TABLE) - known <= {("", "CumProd")}


def test_shapes_and_row_axes_through_a_dynamic_reshape():
    proto = model(
        """(float[N,6] x) => (y, z) { n = Shape<end=1>(x) s = Concat<axis=0>(n, rest) r = Reshape(x, s)
        t = Transpose<perm=[1,0,2]>(r) y = Add(t, bias) big = Greater(x, one) z = NonZero(big) }""",
        rest=[2, 3],
        bias=np.ones(3, "f"),
        one=np.float32(1),
    )
    analysis = Analysis(Graph.of(open_model(locate(proto))))
    assert (
        analysis.shapes({"x": (5, 6)})["y"].shape == plain_ort(proto, {"x": rows_of(5, 6)})[0].shape
    )
    sizes = analysis.sizes(BatchShape((InputShape("x", (6,), 0),)))
    assert [sizes.row_axes(name) for name in ("x", "y", "bias", "z")] == [[0], [1], [], [1]]
    assert sizes.total("y", "bias", "big").at(10) == 240 + 12 + 60
    assert analysis.constants == {"rest", "bias", "one"}


@pytest.mark.parametrize("backend", ["auto", "stream"])
def test_rewrites_leave_the_opened_model_as_it_was(backend):
    proto = model(
        """(bfloat16[N,2] x, map(string, float) m) => (float[7,7] y, unused) { f = Cast<to=1>(x) unused = Neg(f)
        d = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b"]>(m) a = Add(f, d)
        y = ai.onnx.ml.Scaler<offset=[1.0, 2.0], scale=[2.0, 2.0]>(a) }"""
    )
    step = OnnxTransformer(proto, outputs=Output("y", apply="softmax"), backend=backend)
    assert step.fit_transform([{"x": [1, 1], "m": {"b": 1}}]).tolist() == [[0.5, 0.5]]
    assert step._engine().prepared.graph.model.proto == open_model(locate(proto)).proto
