"""Memory that no input's shape shows counts against the limit too."""

import numpy as np
import PIL.Image
import pytest

from onnxtransform import MemoryLimitError, OnnxTransformer
from tests.execution.test_memory_limit import METER
from tests.helpers import mlp, model, run_python, save

ENCODER = model(
    '(string[N] x) => (int64[N] y) { y = ai.onnx.ml.LabelEncoder<keys_strings=["a"], values_int64s=[1]>(x) }'
)
STRINGS = """
import pandas as pd
path, short, library = sys.argv[1:]
texts = ["a"] * int(short) + [f"{i:2048}" for i in range(50_000)]
table = pa.table({"x": texts}) if library == "arrow" else pd.DataFrame({"x": texts}, dtype=object)
before = start()
result = OnnxTransformer(path, memory_limit="64MiB").fit_transform(table)
assert np.array_equal(result["y"], [1] * int(short) + [-1] * 50_000)
print(peak() - before - 8 * len(texts) / 2**20)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("short", "library"), [(0, "arrow"), (100_000, "arrow"), (100_000, "objects")]
)
def test_long_strings(tmp_path, short, library):
    assert (
        float(run_python(METER + STRINGS, save(ENCODER, tmp_path / "m.onnx"), short, library)) < 64
    )


def test_one_string_that_is_too_large(table):
    step = OnnxTransformer(ENCODER, memory_limit="64MiB").fit(table({"x": ["a"]}))
    with pytest.raises(MemoryLimitError, match=r"row 2.*column 'x'"):
        step.transform(table({"x": ["a", "b", "c" * 40_000_000]}))


IMAGES = """
import PIL.Image
path, small, large, method = sys.argv[1:]
before = start()
step = OnnxTransformer(path, inputs=Image(0), memory_limit="64MiB")
try:
    step.fit([large]) if method == "fit" else step.fit([small]).transform([small, large])
except onnxtransform.MemoryLimitError as error:
    assert "Decoding the largest image" in str(error), error
    print(peak() - before)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "sides", "method"),
    [
        ((9000, 9000), "8,8", "fit"),
        ((9000, 9000), "H,W", "fit"),
        ((3_000_000, 1), "8,8", "transform"),
        ((1, 3_000_000), "8,8", "transform"),
    ],
)
def test_a_large_image_is_refused_from_its_header(tmp_path, size, sides, method):
    net = model(f"(float[N,3,{sides}] x) => (y) {{ y = GlobalAveragePool(x) }}")
    paths = save(net, tmp_path / "m.onnx"), tmp_path / "small.png", tmp_path / "large.png"
    PIL.Image.new("1", (8, 8)).save(paths[1])
    PIL.Image.new("1", size).save(paths[2], compress_level=1)
    assert float(run_python(METER + IMAGES, *paths, method)) < 64


def test_constants_inside_branches_are_counted_in_the_name_of_their_node():
    def branch(name):
        body = f"{name}c = ConstantOfShape(shape) {name}g = Gather({name}c, x)"
        return f"{name}_branch = {name} () => (float[N] {name}g) {{ {body} }}"

    body = f"m = ReduceMax<keepdims=0>(x) c = Cast<to=9>(m) [choice] y = If<{branch('then')}, {branch('else')}>(c)"
    net = model(f"(int64[N] x) => (float[N] y) {{ {body} }}", shape=[2**26])
    with pytest.raises(MemoryLimitError, match="choice"):
        OnnxTransformer(net, memory_limit="64MiB").fit(np.ones((2, 1), int))


def test_what_cannot_be_known_beforehand_is_named_in_the_plan():
    body = "[where] found = NonZero(x) n = Size(found) f = Cast<to=1>(n) y = Mul(x, f)"
    step = OnnxTransformer(model(f"(float[N,3] x) => (y) {{ {body} }}")).fit(np.ones((2, 3)))
    assert "NonZero" in step.plan_.unknown_size


INTERRUPTS = """
import gc, signal, threading
X = np.ones((20_000, 1500), "f")
before = start()
step = OnnxTransformer(sys.argv[1], memory_limit="64MiB", backend="stream").fit(X)
gc.disable()
signal.signal(signal.SIGINT, signal.default_int_handler)
for _ in range(10):
    try:
        threading.Timer(0.15, signal.raise_signal, [signal.SIGINT]).start()
        while True:
            step.transform(X)
    except KeyboardInterrupt as error:
        kept = error
print(peak() - before)
"""


@pytest.mark.slow
def test_an_interrupted_call_lets_go_of_its_buffers(tmp_path):
    assert (
        float(run_python(METER + INTERRUPTS, save(mlp(*[1500] * 8, 4), tmp_path / "m.onnx"))) < 64
    )
