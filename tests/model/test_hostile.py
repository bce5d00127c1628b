"""Files made to hurt. Each gives one of our errors, soon and in little memory."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from onnxtransform import ModelError, OnnxTransformer, OnnxTransformError, describe
from onnxtransform._model.limits import MOST_DEPTH, MOST_NODES, MOST_RANK
from tests.helpers import identity, model, rows_of, run_python
from tests.systems import IS_WINDOWS


def field(number, body):
    """A length-delimited protobuf field."""
    return (
        bytes([number << 3 | 2]) + onnx.TensorProto(dims=[len(body)]).SerializeToString()[1:] + body
    )


def nested(depth):
    body = "y0 = Neg(x)"
    for level in range(1, depth + 1):
        body = f"y{level} = If(yes) <then_branch = a () => (y{level - 1}) {{ {body} }}, else_branch = b () => (z{level}) {{ z{level} = Abs(x) }}>"
    return model(f"(float[N] x) => (float[N] y{depth}) {{ {body} }}", yes=True)


def with_functions(*bodies, defaults=""):
    proto = model("(float[N] x) => (y) { y = local.F0(x) }")
    for index, body in enumerate(bodies):
        text = f'<domain: "local", opset_import: ["" : 21, "local" : 1]> F{index} {defaults} (a) => (b) {{ {body} }}'
        proto.functions.append(onnx.parser.parse_function(text))
    return proto


def multiplying(levels):
    """Each function calls the next four times."""
    calls = "t = local.F{0}(a) u = local.F{0}(t) v = local.F{0}(u) b = local.F{0}(v)"
    return with_functions(*map(calls.format, range(1, levels + 1)), "b = Neg(a)")


def deep_graphs():
    graph = b""
    for _ in range(3000):
        graph = field(1, field(5, field(6, graph)))
    return field(7, graph)


PAST_THE_LIMITS = {
    "nodes": (lambda: field(7, field(1, field(4, b"Neg")) * (MOST_NODES * 20)), "500,000 nodes"),
    "nodes in small subgraphs": (
        lambda: field(7, field(1, field(5, field(6, field(1, b"") * 400))) * 20_000),
        "500,000 nodes",
    ),
    "nodes from functions": (lambda: multiplying(14).SerializeToString(), "500,000 nodes"),
    "lines": (lambda: b"n:Neg*input:x(1)*output:y(1)\n" * (MOST_NODES * 4), "500,000 nodes"),
    "subgraphs": (deep_graphs, "16 deep"),
    "one subgraph too many": (lambda: nested(MOST_DEPTH + 1).SerializeToString(), "16 deep"),
    "recursion": (lambda: with_functions("b = local.F0(a)").SerializeToString(), "16 deep"),
    "recursion by default": (
        lambda: with_functions(
            "b = Neg(a)", defaults="<k: graph = g () => (r) { r = local.F0(a) }>"
        ).SerializeToString(),
        "16 deep",
    ),
    "rank of a weight": (lambda: field(7, field(5, field(1, b"\x01" * 10**8))), "32 axes"),
    "rank of an input": (
        lambda: identity(f"float[{','.join('1' * (MOST_RANK + 1))}]").SerializeToString(),
        "32 axes",
    ),
}


@pytest.mark.slow
def test_past_a_limit_a_model_is_refused_in_little_memory(tmp_path):
    paths = [
        tmp_path / f"{name}.{'txt' if name == 'lines' else 'onnx'}" for name in PAST_THE_LIMITS
    ]
    for path, (make, _) in zip(paths, PAST_THE_LIMITS.values(), strict=True):
        path.write_bytes(make())
    code = """
        import sys, pytest, onnxtransform
        from benchmarks.harness import memory_meter
        peak = memory_meter()
        for path in sys.argv[1:]:
            print(pytest.raises(onnxtransform.ModelError, onnxtransform.describe, path).value.args[0].splitlines()[0])
        print(peak())
    """
    *messages, peak = run_python(code, *paths).splitlines()
    assert [
        cause in message
        for message, (_, cause) in zip(messages, PAST_THE_LIMITS.values(), strict=True)
    ] == [True] * len(paths)
    assert float(peak) < 256


def test_at_the_limits_a_model_runs(backend):
    assert OnnxTransformer(nested(MOST_DEPTH), backend=backend).transform([[2.0]]).tolist() == [
        [-2]
    ]
    assert OnnxTransformer(multiplying(3), backend=backend).transform([[2.0]]).tolist() == [[2]]
    widest = identity(f"float[N{',1' * (MOST_RANK - 1)}]")
    assert OnnxTransformer(widest, backend=backend).transform([[2.0]]).tolist() == [[2]]


def test_a_rank_that_grows_inside_the_graph(backend):
    body = " ".join(f"x{i + 1} = Unsqueeze(x{i}, last)" for i in range(MOST_RANK))
    with pytest.raises(ModelError, match="32 axes"):
        OnnxTransformer(
            model(f"(float[N] x0) => (x{MOST_RANK}) {{ {body} }}", last=[-1]), backend=backend
        ).fit([[1.0]])


@pytest.mark.parametrize("limit", [None, "128MiB"])
@pytest.mark.parametrize("size", [2**20, 2**31, 2**62])
@pytest.mark.parametrize(
    "body", ["e = Expand(x, shape)", "c = ConstantOfShape(shape) e = Add(x, c)"]
)
def test_sizes_that_overflow(backend, limit, size, body):
    if IS_WINDOWS and (backend, limit, size) == ("ort", None, 2**20) and "Expand" in body:
        pytest.skip("plain ONNX Runtime crashes on this one under Wine")
    proto = model(
        f"(float[N,1] x) => (y) {{ {body} y = ReduceSum<keepdims=0>(e, axes) }}",
        shape=[size, size, size, 1, 1],
        axes=[0, 1, 2],
    )
    with pytest.raises(OnnxTransformError):
        OnnxTransformer(proto, backend=backend, memory_limit=limit).fit([[1.0]])


def with_weight(tensor):
    proto = model("(float[N,300] x) => (y) { c = Cast<to=1>(w) y = Add(x, c) }")
    tensor.name = "w"
    proto.graph.initializer.append(tensor)
    return proto


@pytest.mark.parametrize(
    "tensor",
    [
        TensorProto(data_type=1, dims=[2**62] * 4, float_data=[1]),
        TensorProto(data_type=7, dims=[300], int64_data=range(-200, 0)),
        TensorProto(data_type=1, dims=[300], double_data=range(150)),
        TensorProto(data_type=1, dims=[300], float_data=range(300), segment={"begin": 1}),
    ],
    ids=["overflowing", "short", "in another type's field", "segment"],
)
def test_a_weight_that_is_not_what_it_says(backend, tensor):
    with pytest.raises(ModelError):
        OnnxTransformer(with_weight(tensor), backend=backend).fit(rows_of(1, 300))


@pytest.mark.parametrize(
    "attribute",
    [
        onnx.AttributeProto(name="value", type="TENSOR"),
        onnx.AttributeProto(name="value"),
        onnx.AttributeProto(name="value_int", type="INT", ref_attr_name="k"),
        helper.make_attribute("value_ints", "text"),
    ],
)
def test_a_malformed_constant(attribute):
    proto = model("(float[N] x) => (y) { y = Constant() }")
    proto.graph.node[0].attribute.append(attribute)
    with pytest.raises(ModelError, match="malformed attribute"):
        describe(proto)


def test_functions_in_an_impossible_opset():
    proto = with_functions("b = Neg(a)")
    proto.opset_import[0].version = -(2**63)
    with pytest.raises(ModelError, match="cannot be expanded"):
        describe(proto)


def test_a_size_in_a_model_txt_that_overflows(tmp_path):
    (tmp_path / "model.txt").write_text(f"n:Neg*input:x({2**64})*output:y(1)")
    with pytest.raises(ModelError, match="too large"):
        describe(tmp_path / "model.txt")


def test_an_index_outside_a_table_names_its_row_and_does_no_harm(backend):
    table = rows_of(100_000, 8)
    step = OnnxTransformer(
        model("(int64[N] i) => (y) { y = Gather(t, i) }", t=table), backend=backend
    ).fit([[0]])
    for index in (100_000, -100_001, 2**63 - 1, -(2**63)):
        with pytest.raises(OnnxTransformError, match="failed on row 2"):
            step.transform([[1], [2], [index], [3]])
    np.testing.assert_array_equal(step.transform([[-1], [5]]), table[[-1, 5]])


def test_external_data_is_checked_wherever_it_hides():
    proto = model("(float[N] x) => (y) { y = Constant<value=float {1}>() }")
    hidden = proto.graph.node[0].attribute[0].tensors.add(data_type=1, dims=[300], data_location=1)
    hidden.external_data.add(key="location", value="data")
    with pytest.raises(ModelError, match="given without a folder"):
        describe(proto)
