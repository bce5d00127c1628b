"""The limit holds by the operating system's own figure, in a process that has done nothing else."""

import re

import numpy as np
import pytest

from onnxtransform import MemoryLimitError, OnnxTransformer
from tests.execution.test_attention import PATTERNS, block
from tests.helpers import assert_close, mlp, model, plain_ort, rows_of, run_python, save, weights
from tests.marks import needs_linux

METER = """
import sys
import numpy as np
import pyarrow as pa
import onnxtransform
# Names load on first use, which must come before the baseline.
from onnxtransform import Image, OnnxTransformer, compress, describe
from tests.systems import peak, resident, start
"""
SCORE = """
path, folder, limit = sys.argv[1:]
feeds = dict(np.load(f"{folder}/feeds.npz"))
table = pa.table({name: pa.FixedShapeTensorArray.from_numpy_ndarray(x) for name, x in feeds.items()})
before = start()
step = OnnxTransformer(path, memory_limit=f"{limit}MiB", layout="nested", threads=2).fit(table)
step.transform(table[:1])
for _ in range(2):
    result = None
    result = step.transform(table)
print(step.backend_, peak() - before - result.nbytes / 2**20)
cells = result["y"].combine_chunks()
np.save(f"{folder}/result.npy", getattr(cells, "storage", cells).flatten())
"""


def check(tmp_path, proto, feeds, limit, backend="stream"):
    path = save(proto, tmp_path / "model.onnx")
    np.savez(tmp_path / "feeds.npz", **feeds)
    used, peak = run_python(METER + SCORE, path, tmp_path, limit).split()
    assert used == backend
    assert 10 < float(peak) <= limit
    assert_close(np.load(tmp_path / "result.npy"), plain_ort(path, feeds)[0])


@pytest.mark.slow
@pytest.mark.parametrize("limit", [64, 128])
def test_the_outputs_that_trials_keep_count(tmp_path, limit):
    """A row's output takes 6 MiB, and the trials of a batched model have twelve rows."""
    proto = model("(float[N,1] x) => (y) { y = Expand(x, s) }", s=np.array([1, 3 * 2**19]))
    script = """
before = start()
step = OnnxTransformer(sys.argv[1], memory_limit=sys.argv[2], layout="nested", threads=2)
step.fit(np.arange(3.0)[:, None])
print(peak() - before)
"""
    path = save(proto, tmp_path / "model.onnx")
    assert float(run_python(METER + script, path, f"{limit}MiB")) <= limit


@pytest.mark.slow
@pytest.mark.parametrize("limit", [48, 100])
def test_a_single_file_with_one_tensor_above_the_limit(tmp_path, limit):
    check(tmp_path, mlp(64, 1024, 6000, 6000, 1024, 8), {"x0": rows_of(700, 64)}, limit)


@pytest.mark.slow
def test_the_limit_that_the_error_names_is_enough(tmp_path):
    proto, x = mlp(64, 3000, 3000, 8), rows_of(20, 64)
    with pytest.raises(MemoryLimitError) as caught:
        OnnxTransformer(proto, memory_limit="1MiB", threads=2).fit(x)
    check(tmp_path, proto, {"x0": x}, int(re.search(r"'(\d+)MiB'", str(caught.value))[1]))


def test_a_limit_that_is_enough_for_one_thread_is_enough_for_any_number():
    proto, x = mlp(64, 3000, 3000, 8), rows_of(20, 64)
    with pytest.raises(MemoryLimitError) as caught:
        OnnxTransformer(proto, memory_limit="1MiB", threads=1).fit(x)
    limit = re.search(r"'(\d+MiB)'", str(caught.value))[1]
    step = OnnxTransformer(proto, memory_limit=limit, threads=64)
    assert_close(step.fit_transform(x), plain_ort(proto, {"x0": x})[0])
    assert step.plan_.threads < 64


@pytest.mark.slow
def test_an_embedding_table_above_the_limit(tmp_path):
    proto = model(
        "(int64[N,9] x) => (y) { e = Gather(t, x) y = ReduceMax<keepdims=0>(e, a) }",
        t=weights(100_000, 256),
        a=[2],
    )
    check(tmp_path, proto, {"x": np.random.default_rng(0).integers(0, 100_000, (30_000, 9))}, 40)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "backend", "widths"),
    [
        (48, "stream", (4, 2000, 2000, 4)),
        (48, "ort", (4, 20_000, 4)),
        (128, "ort", (4, 2000, 2000, 4)),
    ],
)
def test_memory_does_not_grow_with_the_rows(tmp_path, limit, backend, widths):
    check(tmp_path, mlp(*widths), {"x0": rows_of(10_000, 4)}, limit, backend)


@pytest.mark.slow
def test_weights_that_only_onnx_runtime_can_use(tmp_path):
    body = " ".join(
        f"c{i} = Conv<group=2, pads=[1,1,1,1]>(x{i}, w{i}) x{i + 1} = Tanh(c{i})" for i in range(16)
    )
    constants = {f"w{i}": weights(512, 256, 3, 3, seed=i) / 2 for i in range(16)}
    proto = model(f"(float[N,512,6,6] x0) => (y) {{ {body} y = Flatten(x16) }}", **constants)
    check(tmp_path, proto, {"x0": rows_of(30, 512, 6, 6)}, 64)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [64, 96])
def test_native_convolutions_between_those_of_onnx_runtime(tmp_path, limit):
    """Sessions come and go, and what they leave in the heap must not add up."""
    shapes = {"p": (256, 512, 1, 1), "w": (256, 256, 3, 3), "q": (512, 256, 1, 1)}
    blocks = " ".join(
        f"a{i} = Conv(x{i}, p{i}) b{i} = Conv<pads=[1,1,1,1]>(a{i}, w{i}) "
        f"c{i} = Conv(b{i}, q{i}) d{i} = Add(c{i}, x{i}) x{i + 1} = Tanh(d{i})"
        for i in range(16)
    )
    proto = model(
        f"(float[N,8,28,28] x) => (y) {{ x0 = Conv(x, s) {blocks} z = GlobalAveragePool(x16) y = Flatten(z) }}",
        s=weights(512, 8, 1, 1),
        **{f"{n}{i}": weights(*s, seed=i) / 4 for n, s in shapes.items() for i in range(16)},
    )
    check(tmp_path, proto, {"x": rows_of(6, 8, 28, 28)}, limit)


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["plain", "expanded mask", "causal"])
def test_attention_is_linear_in_the_length(tmp_path, pattern):
    proto = block(f"{PATTERNS[pattern]} y = MatMul(p, v)")
    check(tmp_path, proto, {"x": rows_of(1, 5000, 8), "mask": np.ones((1, 5000), "f")}, 56)


@pytest.mark.slow
def test_describe_and_compress_do_not_load_the_weights(tmp_path):
    code = """
before = start()
size = describe(sys.argv[1]).weight_bytes
described = peak() - before
compress(sys.argv[1], sys.argv[2], weights="int8")
print(size, described, peak() - before)
"""
    path = save(mlp(6000, 6000), tmp_path / "model.onnx")
    size, described, compressed = map(
        float, run_python(METER + code, path, tmp_path / "int8.onnx").split()
    )
    assert size == 6000 * 6000 * 4
    assert described < 4
    assert compressed < 32


@pytest.mark.slow
@needs_linux("a limit on data")
def test_the_default_limit_follows_an_rlimit(tmp_path):
    code = """
import psutil, resource
room = psutil.Process().memory_info().data + 250 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (room, room))
step = OnnxTransformer(sys.argv[1], threads=1).fit(np.ones((2, 8000)))
print(step.backend_, step.transform(np.zeros((2, 8000))).sum())
"""
    assert run_python(METER + code, save(mlp(8000, 8000), tmp_path / "model.onnx")) == "stream 0.0"


@pytest.mark.parametrize(("backend", "suggested"), [("ort", True), ("auto", False)])
def test_streaming_is_suggested_only_where_it_was_ruled_out(backend, suggested):
    with pytest.raises(MemoryLimitError) as caught:
        OnnxTransformer(mlp(2, 2), backend=backend, memory_limit="16MiB").fit(rows_of(1, 2))
    assert ("backend='auto'" in str(caught.value)) == suggested
